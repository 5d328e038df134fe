"""How long jobs take."""

from racktwin.jit import formula

USED_SHARE = 0.6
"""The part of its requested time that a job is expected to use, where nothing better is known (an assumption)."""


@formula
def expected_left_s(expected_s: float, limit_s: float, done_s: float) -> float:
    """Return the work that a job is thought to have left. One that outlives its guess gets half way to its limit."""
    return max(expected_s - done_s, 0.5 * (limit_s - done_s), 60.0)
