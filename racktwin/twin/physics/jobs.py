"""How long jobs take."""

from racktwin.jit import formula

USED_SHARE = 0.6
"""The part of its requested time that a job is expected to use, where nothing better is known (an assumption)."""


def cross_pod_slowdown(cross_pod_share: float, oversubscription: float) -> float:
    """Return a job's run time across pods over that inside one.

    The share of its time that goes to traffic between pods grows by the oversubscription of the links above them, as in
    Amdahl's law. There is no contention between jobs (an assumption).
    """
    return 1.0 + cross_pod_share * (oversubscription - 1.0)


@formula
def expected_left_s(expected_s: float, limit_s: float, done_s: float) -> float:
    """Return the work that a job is thought to have left. One that outlives its guess gets half way to its limit."""
    return max(expected_s - done_s, 0.5 * (limit_s - done_s), 60.0)
