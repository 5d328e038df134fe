"""The GPUs that are reserved in each slot ahead, and the search for room.

A search reads these tables alone, so it takes as long with ten thousand bookings as with none.
"""

import math

from racktwin.envs.multisite.schedule import Option, Reservation, Schedule
from racktwin.jit import inlined, kernel

_ROUNDING = 1e-9


@inlined
def slots_per_hour(schedule: Schedule) -> int:
    return schedule.slots.shape[2] // schedule.whole.shape[2]


@inlined
def _slots_from_origin(schedule: Schedule, w: int, time_s: float) -> float:
    slots = (time_s - schedule.origin_s[w]) * slots_per_hour(schedule) / 3600.0
    return min(max(slots, 0.0), schedule.slots.shape[2] + 1.0)


@inlined
def slot_at(schedule: Schedule, w: int, time_s: float) -> int:
    """Return the slot in which a time lies."""
    return int(_slots_from_origin(schedule, w, time_s) + _ROUNDING)


@inlined
def slot_after(schedule: Schedule, w: int, time_s: float) -> int:
    """Return the first slot that is untouched by a span which ends at this time."""
    return math.ceil(_slots_from_origin(schedule, w, time_s) - _ROUNDING)


@kernel
def set_aside(schedule: Schedule, w: int, reservation: Reservation, sign: int) -> None:
    """Enter a reservation, or with a `sign` of -1 take it out."""
    p, each, milli_gpus = reservation.pool, slots_per_hour(schedule), sign * reservation.milli_gpus
    whole, slots, peak = schedule.whole[w, p], schedule.slots[w, p], schedule.peak[w, p]
    first, end = slot_at(schedule, w, reservation.start_s), min(slot_after(schedule, w, reservation.end_s), len(slots))
    for h in range(first // each, (end + each - 1) // each):
        if first <= h * each and (h + 1) * each <= end:
            whole[h] += milli_gpus
            continue
        most = -(1 << 62)
        for slot in range(h * each, (h + 1) * each):
            slots[slot] += milli_gpus * (first <= slot < end)
            most = max(most, slots[slot])
        peak[h] = most


@kernel
def next_full(schedule: Schedule, w: int, option: Option, first: int, end: int) -> int:
    """Return the first slot from `first` that has no room for a job, or `end`. There is none past the calendar."""
    p, each = option.pool, slots_per_hour(schedule)
    whole, slots, peak = schedule.whole[w, p], schedule.slots[w, p], schedule.peak[w, p]
    most, end = schedule.pools[p].milli_gpus - option.milli_gpus, min(end, len(slots))
    for h in range(first // each, (end + each - 1) // each):
        if whole[h] + peak[h] > most:
            for slot in range(max(first, h * each), min(end, (h + 1) * each)):
                if whole[h] + slots[slot] > most:
                    return slot
    return end


@kernel
def first_start_s(schedule: Schedule, w: int, option: Option, latest_s: float) -> float:
    """Return the first time, up to `latest_s`, from which an option has room for all of its limit; or infinity."""
    p, each, start_s = option.pool, slots_per_hour(schedule), option.ready_s
    whole, slots = schedule.whole[w, p], schedule.slots[w, p]
    most, last = schedule.pools[p].milli_gpus - option.milli_gpus, slot_at(schedule, w, latest_s)
    while start_s <= latest_s:
        end = slot_after(schedule, w, start_s + option.seconds)
        slot = next_full(schedule, w, option, slot_at(schedule, w, start_s), end)
        if slot == end:
            return start_s
        h = slot // each
        while slot < min(last + 1, len(slots)) and whole[h] + slots[slot] > most:
            slot += 1
            h += slot == (h + 1) * each
        if slot > last or end > len(slots):
            break
        start_s = schedule.origin_s[w] + slot * 3600.0 / each
    return math.inf


@kernel
def turn_hour(schedule: Schedule, w: int) -> None:
    """Drop the hour that has passed. No reservation may reach past the calendar, since the new last hour is empty."""
    each = slots_per_hour(schedule)
    for p in range(len(schedule.pools)):
        whole, slots, peak = schedule.whole[w, p], schedule.slots[w, p], schedule.peak[w, p]
        for h in range(len(whole) - 1):
            whole[h], peak[h] = whole[h + 1], peak[h + 1]
        for slot in range(len(slots) - each):
            slots[slot] = slots[slot + each]
        whole[len(whole) - 1] = peak[len(whole) - 1] = 0
        for slot in range(len(slots) - each, len(slots)):
            slots[slot] = 0
    schedule.origin_s[w] += 3600.0
