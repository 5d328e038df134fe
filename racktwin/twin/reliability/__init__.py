"""Studies of what can fail: drills, availability, and the health of GPUs."""
