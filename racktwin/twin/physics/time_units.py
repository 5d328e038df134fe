"""Lengths of time, in seconds."""

DAY_S = 86_400.0
YEAR_S = 365.0 * DAY_S
