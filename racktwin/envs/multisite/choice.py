"""The choice of a job's site and start, for `Placement-v1`, `simulate` and the service.

A start needs room for the job's whole time limit, so nothing is ever overbooked. It is scored over the hours that the
job will likely run: grams for each GPU-hour, of its forecast carbon and of the prices on GPUs and on waiting. No start
is chosen that is expected to do worse than running now.

`sums` are running sums, by site and hour, of what a kWh more of IT causes in the job's objective.
"""

import math

from racktwin.envs.multisite.calendar import first_start_s, next_full, slot_after, slots_per_hour
from racktwin.envs.multisite.prices import length_class, outlived
from racktwin.envs.multisite.schedule import (
    CARBON_WEIGHT,
    DELAY_PRICE,
    LAST_MINUTE_PRICE,
    NEVER,
    OTHERWISE,
    QUANTILES,
    SHORT_DELAY_PRICE,
    Option,
    Schedule,
)
from racktwin.jit import inlined, kernel
from racktwin.jit.records import Array, Records
from racktwin.twin.physics.curves import area_over, area_until

BY_POLICY, LEAST, SOONEST = range(3)
"""What a score goes by: the policy's prices, the objective alone, or the wait alone."""
WORTH_MOVING = 0.002
"""A booking moves only if that improves its score by this share."""
_WAIT_SHARE = 1e-4
"""Without a policy, an hour's wait must gain this share of the objective."""
_SHORT_S = 10 * 3600.0
"""A job with this limit pays half of `short_delay_price`."""
_LAST_S, _SERVER_MILLI_GPUS = 6 * 3600.0, 8000.0
"""`last_minute_price` sets in this long before the latest start, and in full for a job that needs a whole server.

The calendar counts GPUs, so such a job may have to wait at its site until they are free on one server.
"""
_APART_S = 3 * 3600.0
_TIE = 1e-9


@inlined
def _caused(schedule: Schedule, w: int, sums: Array, option: Option, start_s: float) -> float:
    """Return what a job causes if it runs to its limit."""
    own, first_h = sums[schedule.pools[option.pool].site], (start_s - schedule.origin_s[w]) / 3600.0
    return option.it_kw * area_over(own, first_h, option.seconds / 3600.0) + option.moving


@inlined
def _score(schedule: Schedule, w: int, sums: Array, option: Option, start_s: float, now_s: float, goal: int) -> float:
    s, wait_h = schedule.pools[option.pool].site, (start_s - now_s) / 3600.0
    if goal == SOONEST:
        return wait_h
    own, price, action = sums[s], schedule.price[w, s], schedule.action[w, s]
    first_h, limit_s = (start_s - schedule.origin_s[w]) / 3600.0, option.seconds + option.done_s
    shares = schedule.shares[w, length_class(limit_s)]
    first = outlived(shares, option.done_s / limit_s)
    caused = charged = hours = 0.0
    caused_before, charged_before = area_until(own, first_h), area_until(price, first_h)
    for at in range(min(first, QUANTILES - 1), QUANTILES):
        run_h = (option.seconds if first == QUANTILES else shares[at] * limit_s - option.done_s) / 3600.0
        caused += option.it_kw * (area_until(own, first_h + run_h) - caused_before) + option.moving
        charged += area_until(price, first_h + run_h) - charged_before
        hours += run_h
    used = hours * 3600.0 / option.seconds
    if goal == LEAST:
        return (caused + _WAIT_SHARE * abs(caused) * wait_h) / used
    grams = action[CARBON_WEIGHT] * caused + option.milli_gpus / 1000.0 * charged
    per_wait_h = action[DELAY_PRICE] + action[SHORT_DELAY_PRICE] * _SHORT_S / (_SHORT_S + option.seconds)
    tight = max(1.0 - (option.latest_s - start_s) / _LAST_S, 0.0) * min(option.milli_gpus / _SERVER_MILLI_GPUS, 1.0)
    return grams / (used * option.gpu_h) + per_wait_h * wait_h + action[LAST_MINUTE_PRICE] * tight


@kernel
def _best_start(
    schedule: Schedule, w: int, sums: Array, option: Option, now_s: float, goal: int, most: float, avoid_s: float
) -> tuple[float, float]:
    """Return the best score and its start: the first that has room, or a whole hour after it that has."""
    best, best_s = math.inf, math.inf
    start_s, each = first_start_s(schedule, w, option, option.latest_s), slots_per_hour(schedule)
    if start_s == math.inf:
        return best, best_s
    last_end = slot_after(schedule, w, option.latest_s + option.seconds)
    h, full = int((start_s - schedule.origin_s[w]) / 3600.0), -1
    length = slot_after(schedule, w, schedule.origin_s[w] + option.seconds)
    has_room = True
    while start_s <= option.latest_s:
        if has_room and abs(start_s - avoid_s) >= _APART_S:
            score = _score(schedule, w, sums, option, start_s, now_s, goal)
            if score < best - _TIE and _caused(schedule, w, sums, option, start_s) <= most:
                best, best_s = score, start_s
        h += 1
        start_s = schedule.origin_s[w] + 3600.0 * h
        if full < h * each and start_s <= option.latest_s:
            full = next_full(schedule, w, option, h * each, last_end)
        has_room = full >= h * each + length
    return best, best_s


@kernel
def at_once(schedule: Schedule, w: int, options: Records[Option]) -> int:
    """Return how a job would run without advice: the first such option that has room as soon as it is ready, or -1."""
    for at in range(len(options)):
        option = options[at]
        in_time = option.unadvised and option.ready_s <= option.latest_s
        if in_time and first_start_s(schedule, w, option, option.ready_s) < math.inf:
            return at
    return -1


@kernel
def choose(schedule: Schedule, w: int, sums: Array, options: Records[Option], now_s: float, goal: int, two: int) -> int:
    """Give each option its best start, and with `two` a second one. Return the best, or -1. A tie goes to the first."""
    most, best, unadvised = math.inf, -1, at_once(schedule, w, options)
    if unadvised >= 0:
        most = _caused(schedule, w, sums, options[unadvised], options[unadvised].ready_s)
        most += _TIE * abs(most)
    for at in range(len(options)):
        option = options[at]
        option.score = option.second_score = math.inf
        if option.offered == NEVER or (option.offered == OTHERWISE and options[at - 1].score < math.inf):
            continue
        option.score, option.start_s = _best_start(schedule, w, sums, option, now_s, goal, most, -math.inf)
        if option.score == math.inf:
            continue
        if two:
            second = _best_start(schedule, w, sums, option, now_s, goal, most, option.start_s)
            option.second_score, option.second_s = second
        if best < 0 or option.score < options[best].score - _TIE:
            best = at
    return best


@kernel
def review(
    schedule: Schedule, w: int, sums: Array, options: Records[Option], now_s: float, goal: int, two: int, gain: float
) -> int:
    """Return the best option for a job whose reservation has been released. The last is the booked one, at `ready_s`.

    That one stands unless another improves its score by the share `gain`.
    """
    last = len(options) - 1
    best, booked = choose(schedule, w, sums, options, now_s, goal, two), options[last]
    booked.start_s, booked.score = booked.ready_s, _score(schedule, w, sums, booked, booked.ready_s, now_s, goal)
    moves = best >= 0 and goal != SOONEST and options[best].score < booked.score - gain * abs(booked.score) - _TIE
    return best if moves else last


@kernel
def earliest(schedule: Schedule, w: int, options: Records[Option]) -> int:
    """Return the unadvised option that can start first, whatever the deadline, and give it that start. Or -1."""
    best, best_s = -1, math.inf
    for at in range(len(options)):
        if options[at].unadvised:
            options[at].start_s = first_start_s(schedule, w, options[at], best_s)
            if options[at].start_s < best_s:
                best, best_s = at, options[at].start_s
    return best
