"""Areas under hourly curves, such as a carbon forecast over a job's run."""

from racktwin.jit import formula
from racktwin.jit.records import Array


@formula
def area_until(sums: Array, hours: float) -> float:
    """Return an hourly curve's area from its start, given its running sums from 0. Its last hour goes on for ever."""
    at = min(int(hours), len(sums) - 2)
    return sums[at] + (hours - at) * (sums[at + 1] - sums[at])


@formula
def area_over(sums: Array, first_h: float, hours: float) -> float:
    """Return the same curve's area over so many hours from `first_h`."""
    return area_until(sums, first_h + hours) - area_until(sums, first_h)
