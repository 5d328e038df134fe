"""The network between servers: what each job sends, its share of each link, and placing jobs close together."""
