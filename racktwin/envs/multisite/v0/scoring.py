"""What it costs to start a job on a site at some hour.

A score is grams for each GPU-hour of the job: its forecast carbon, plus the prices that the action puts on GPUs and on
waiting.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from racktwin.envs.multisite.state import PlacerClock
from racktwin.envs.multisite.v0.state import Booking, PlacerState
from racktwin.jit import formula, inlined, kernel
from racktwin.jit.records import Array
from racktwin.twin.physics.curves import area_over

STARTS = 25
"""Hours in which a job can be booked, this one included."""
CURVE_H = 96 + STARTS + 1
"""Curves run on past the forecast, repeating its last day. A job is judged by at most its first 96 hours."""
PRICE_EDGES_H = (*range(0, 49, 3), 72, 96)
SPAN_PRICES = tuple(f"price_{first}_{end}h" for first, end in pairwise(PRICE_EDGES_H))
ACTIONS = (
    "carbon_weight", "delay_price", "overbooking", "scarcity", "scarce_below", "crowding_price", "price", *SPAN_PRICES
)  # fmt: skip
"""One site's action, in the order of the columns that the next line names."""
CARBON_WEIGHT, DELAY_PRICE, OVERBOOKING, SCARCITY, SCARCE_BELOW, CROWDING, PRICE, FIRST_PRICE = range(8)
TYPICAL_DEMAND = 0.68
"""The draw, from idle to TDP, of the job by which scarcity is priced."""
USUAL_H = 72
"""Hours of the forecast over which its mean and spread are taken."""
_AWAY = 1e-6
"""Breaks a tie in favour of the site where a job's data is."""


@formula
def gpu_hour_price(action: Array, block: Any, grams: Any, mean: float, spread: float, taken: Any, job_kw: float) -> Any:
    """Return the grams that an action charges for a GPU-hour, which are more where it is clean or crowded."""
    cleaner = action[SCARCITY] * np.maximum(mean + action[SCARCE_BELOW] * spread - grams, 0.0)
    return action[PRICE] + action[FIRST_PRICE + block] + action[CROWDING] * taken * taken + cleaner * job_kw


@kernel
def set_curves(state: PlacerState, w: int) -> None:
    """Sum up each site's forecast carbon, and the price of a GPU-hour there."""
    sites, forecast = (
        len(state.places),
        state.forecast[min(max(int(state.clock[w].now_s / 3600.0 + 1e-9), 0), len(state.forecast) - 1)],
    )
    block, mean, square, count = 0, 0.0, 0.0, sites * USUAL_H
    for s in range(sites):
        for h in range(USUAL_H):
            mean, square = mean + forecast[s, h] / count, square + float(forecast[s, h]) ** 2 / count
    spread = math.sqrt(max(square - mean * mean, 0.0))
    for h in range(forecast.shape[1]):
        block += h >= PRICE_EDGES_H[block + 1]
        for s in range(sites):
            place, grams = state.places[s], forecast[s, h]
            taken, job_kw = (
                state.booked[w, s, min(h, STARTS - 1)] / place.gpus,
                place.gpu_kw + TYPICAL_DEMAND * place.range_kw,
            )
            price = gpu_hour_price(state.action[w, s], block, grams, mean, spread, taken, job_kw)
            state.carbon[w, s, h + 1] = state.carbon[w, s, h] + grams
            state.price[w, s, h + 1] = state.price[w, s, h] + price
    for sums in (state.carbon[w], state.price[w]):
        for s in range(sites):
            for h in range(forecast.shape[1] + 1, sums.shape[1]):
                sums[s, h] = sums[s, h - 1] + sums[s, h - 24] - sums[s, h - 25]


@inlined
def hour_start_s(clock: PlacerClock) -> float:
    return math.floor(clock.now_s / 3600.0 + 1e-9) * 3600.0


@inlined
def moving_g(state: PlacerState, w: int, booking: Booking, s: int) -> float:
    kwh = state.jobs[booking.job].data_gb * state.rules[0].kwh_per_gb if s != booking.origin else 0.0
    return kwh * 0.5 * (state.carbon[w, s, 1] + state.carbon[w, booking.origin, 1])


@inlined
def score_rates(state: PlacerState, w: int, booking: Booking, s: int) -> tuple[float, float, float, float]:
    """Return the hours by which a job is judged on a site, the weights of carbon and price, and what is fixed."""
    job, place, weight = state.jobs[booking.job], state.places[s], state.action[w, s, CARBON_WEIGHT]
    hours = min(booking.expected_s / place.speed / 3600.0, CURVE_H - STARTS - 1)
    per_gpu_h = 1.0 / (hours * place.speed)
    fixed = (
        weight * moving_g(state, w, booking, s) * 3600.0 / (job.gpus * booking.expected_s) + _AWAY
        if s != booking.origin
        else 0.0
    )
    return hours, weight * (place.gpu_kw + job.demand * place.range_kw) * per_gpu_h, per_gpu_h, fixed


@inlined
def score_now(state: PlacerState, w: int, booking: Booking, s: int, now_h: float) -> float:
    (hours, of_carbon, of_price, fixed), carbon, price = (
        score_rates(state, w, booking, s),
        state.carbon[w, s],
        state.price[w, s],
    )
    grams = of_carbon * area_over(carbon, now_h, hours)
    return grams + of_price * area_over(price, now_h, hours) + fixed
