"""Sweeps: the same question for every combination of some keys."""
