"""The placer's decisions for one world, as Python calls them. The service uses these."""

from racktwin.envs.multisite import choice, prices
from racktwin.envs.multisite.schedule import Option, Reservation, Schedule
from racktwin.jit import by_reference, jit_entry
from racktwin.jit.records import Array, Records


@jit_entry
def book(schedule: Schedule, reservations: Records[Reservation], sign: int) -> None:
    """Reserve GPUs, or with a `sign` of -1 release them."""
    schedule = by_reference(schedule)
    for reservation in reservations:
        prices.book(schedule, 0, reservation, sign)
    prices.catch_up(schedule, 0)


@jit_entry
def set_prices(schedule: Schedule) -> None:
    """Price the GPU-hours under the schedule's action and forecast."""
    prices.set_prices(by_reference(schedule), 0)


@jit_entry
def decide(
    schedule: Schedule, sums: Array, options: Records[Option], now_s: float, goal: int, booked: bool
) -> tuple[int, int]:
    """Return a job's best option and the one that it would take without advice, each -1 if there is none.

    With `booked`, this is a review, and the last option is the one that is booked.
    """
    schedule = by_reference(schedule)
    if booked:
        best = choice.review(schedule, 0, sums, options, now_s, goal, 1, choice.WORTH_MOVING)
    else:
        best = choice.choose(schedule, 0, sums, options, now_s, goal, 1)
    return best, choice.at_once(schedule, 0, options)


@jit_entry
def earliest(schedule: Schedule, options: Records[Option]) -> int:
    """Return the unadvised option that can start first, whatever the deadline, and give it that start. Or -1."""
    return choice.earliest(by_reference(schedule), 0, options)
