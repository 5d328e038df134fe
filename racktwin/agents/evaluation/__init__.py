"""Scoring policies on the same episodes, with paired intervals."""
