"""Random failures of servers and plant, maintenance, and the availability study's Monte Carlo."""
