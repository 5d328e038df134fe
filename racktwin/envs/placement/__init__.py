"""The placement task, with its rule, its rolling LP and its training settings."""
