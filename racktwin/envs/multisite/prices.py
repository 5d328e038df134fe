"""The grams that a policy's action charges for a GPU-hour: more where the hour is clean, and where it will be full.

Room is reserved for a job's whole limit, but prices go by the GPUs that jobs are expected to use.
"""

import math

from racktwin.envs.multisite.calendar import set_aside
from racktwin.envs.multisite.schedule import (
    AHEAD_H,
    CROWDING,
    FIRST_PRICE,
    LONG_S,
    PRICE,
    PRICE_EDGES_H,
    QUANTILES,
    SCARCE_BELOW,
    SCARCITY,
    Reservation,
    Schedule,
)
from racktwin.jit import inlined, kernel
from racktwin.jit.records import Array

TYPICAL_DEMAND = 0.68
"""The draw, from idle to TDP, of the job by which scarcity is priced."""
_USUAL_H = 72
"""Hours of the forecast over which its mean and spread are taken."""
_CROWDED_H = 24
"""Later hours count as being as full as this one, since the jobs that will fill them have not arrived."""
_REPRICE_H = 0.02
"""A site's prices are set anew when its bookings have changed by so many hours of all its GPUs."""


@inlined
def length_class(limit_s: float) -> int:
    """Return the row of `Schedule.shares` for a job with this limit."""
    return 1 if limit_s >= LONG_S else 0


@inlined
def outlived(shares: Array, done_share: float) -> int:
    """Return how many of the shares a job has run past."""
    count = 0
    while count < QUANTILES and shares[count] <= done_share:
        count += 1
    return count


@inlined
def _step(use: Array, at_h: float, gpus: float) -> None:
    at_h = min(max(at_h, 0.0), AHEAD_H)
    h = int(at_h)
    use[h] += gpus * (1.0 - (at_h - h))
    use[h + 1] += gpus * (at_h - h)


@kernel
def expect(schedule: Schedule, w: int, reservation: Reservation, sign: int) -> None:
    """Count in the GPUs that a reservation's job is expected to use, or with a `sign` of -1 count them out."""
    start_h = (reservation.start_s - schedule.origin_s[w]) / 3600.0
    limit_s, gpus = max(reservation.end_s - reservation.start_s, 1.0), sign * reservation.milli_gpus / 1000.0
    use = schedule.use[w, schedule.pools[reservation.pool].site, 1 if start_h > 0.0 else 0]
    shares, hours = schedule.shares[w, length_class(limit_s)], limit_s / 3600.0
    first = QUANTILES if reservation.certain else outlived(shares, -start_h / hours)
    _step(use, start_h, gpus)
    # A job that has outlived every share runs to its limit.
    if first == QUANTILES:
        _step(use, start_h + hours, -gpus)
    for at in range(first, QUANTILES):
        _step(use, start_h + shares[at] * hours, -gpus / (QUANTILES - first))


@kernel
def reprice(schedule: Schedule, w: int, s: int) -> None:
    """Sum up the price of a site's GPU-hours, as its bookings stand."""
    action, use, price, site = schedule.action[w, s], schedule.use[w, s], schedule.price[w, s], schedule.sites[w, s]
    clean, gpus, block = schedule.clean[w, s], 0.0, 0
    for h in range(AHEAD_H):
        block += h >= PRICE_EDGES_H[block + 1]
        if h <= _CROWDED_H:
            gpus += use[0, h] + use[1, h]
        full = min(gpus / site.gpus, 1.0) ** 2
        grams = action[PRICE] + action[FIRST_PRICE + block] + action[CROWDING] * full + action[SCARCITY] * clean[h]
        price[h + 1] = price[h] + grams
    for h in range(AHEAD_H + 1, len(price)):
        price[h] = price[h - 1] + price[h - 24] - price[h - 25]
    site.unpriced_gpu_h = 0.0


@kernel
def set_prices(schedule: Schedule, w: int) -> None:
    """Price every site's GPU-hours under a new action or a new forecast."""
    carbon = schedule.carbon[w]
    sites, mean, square = len(carbon), 0.0, 0.0
    for s in range(sites):
        for h in range(_USUAL_H):
            grams = carbon[s, h + 1] - carbon[s, h]
            mean += grams / (sites * _USUAL_H)
            square += grams * grams / (sites * _USUAL_H)
    spread = math.sqrt(max(square - mean * mean, 0.0))
    for s in range(sites):
        level = mean + schedule.action[w, s, SCARCE_BELOW] * spread
        for h in range(AHEAD_H):
            schedule.clean[w, s, h] = max(level - carbon[s, h + 1] + carbon[s, h], 0.0) * schedule.sites[w, s].job_kw
        reprice(schedule, w, s)


@kernel
def book(schedule: Schedule, w: int, reservation: Reservation, sign: int) -> None:
    """Reserve GPUs, or with a `sign` of -1 release them. Call `catch_up` before the next choice."""
    set_aside(schedule, w, reservation, sign)
    expect(schedule, w, reservation, sign)
    hours = max(reservation.end_s - max(reservation.start_s, schedule.origin_s[w]), 0.0) / 3600.0
    schedule.sites[w, schedule.pools[reservation.pool].site].unpriced_gpu_h += reservation.milli_gpus / 1000.0 * hours


@kernel
def catch_up(schedule: Schedule, w: int) -> None:
    """Reprice the sites whose bookings have changed enough to matter."""
    for s in range(schedule.sites.shape[1]):
        if schedule.sites[w, s].unpriced_gpu_h > _REPRICE_H * schedule.sites[w, s].gpus:
            reprice(schedule, w, s)
