"""The linear program of placement: share jobs out over sites and hours, within capacity, for the least carbon.

It has a variable for each job, site and start, which is millions in a fortnight, but few constraints that bind
jobs together. So it is solved through its dual: a price on each site's GPUs in each hour, at which every job takes
its cheapest start. L-BFGS finds the prices, on a dual whose minimum is smoothed less and less.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from racktwin.envs.multisite.state import Place
from racktwin.jit import jit_entry, vectorised
from racktwin.jit.records import Array, Record, Records, parameter

DEAREST_G = 1000.0
"""A site may be overfilled at this price for a GPU-hour, so that there always is a solution."""
_LENGTH_STEP, _DEMAND_STEP = 1.25, 0.1
_NO_START, _WIDEST_GAP = 1e300, 30.0


class JobClass(Record):
    """Alike jobs, which the program places together."""

    hours: float = parameter("h", "Their length on the first site")
    gpus: float = parameter("GPUs", "Their total size")
    demand: float = parameter("share", "Their GPUs' draw, from idle to TDP")
    first: int = parameter("h", "The first hour in which they may start")
    last: int = parameter("h", "The last")
    allowed: int = parameter("bits", "The sites that they may run on")


def job_classes(
    first: NDArray, last: NDArray, hours: NDArray, gpus: NDArray, demand: NDArray, allowed: NDArray
) -> NDArray:
    """Merge jobs that differ only a little in length and demand. Their GPU-hours and their energy are kept."""
    work = gpus * hours
    keys = [
        first,
        last,
        allowed,
        np.rint(np.log(np.maximum(hours, 1.0)) / np.log(_LENGTH_STEP)),
        np.rint(demand / _DEMAND_STEP),
    ]
    sums = pd.DataFrame({"gpus": gpus, "work": work, "demand": work * demand})[work > 0]
    sums = sums.groupby([np.asarray(key)[work > 0] for key in keys]).sum()
    merged = np.zeros(len(sums), JobClass.dtype)
    for level, name in enumerate(("first", "last", "allowed")):
        merged[name] = sums.index.get_level_values(level)
    merged["gpus"], merged["hours"], merged["demand"] = (
        sums["gpus"],
        sums["work"] / sums["gpus"],
        sums["demand"] / sums["work"],
    )
    return merged


@vectorised
def _fill_costs(carbon: Array, price: Array, kw: float, first: int, hours: float, costs: Array) -> float:
    """Write what a GPU pays for each start from `first` on, and return the least. The curves are running sums."""
    start, end, part, least = np.uint64(first), np.uint64(first + int(hours)), hours - int(hours), _NO_START
    after = end + np.uint64(1)
    for t in range(np.uint64(len(costs))):
        to_end, to_after = (kw * carbon[end + t] + price[end + t]), (kw * carbon[after + t] + price[after + t])
        costs[t] = to_end + part * (to_after - to_end) - (kw * carbon[start + t] + price[start + t])
        least = min(least, costs[t])
    return least


@vectorised
def _weigh(costs: Array, least: float, width: float) -> float:
    """Turn costs into the weights exp((least - cost) / width), and return their sum."""
    total = 0.0
    for t in range(np.uint64(len(costs))):
        gap = min((costs[t] - least) / width, _WIDEST_GAP)
        # The library's exp cannot use SIMD. This series for the 256th root is right to 1e-8.
        x = gap / -256.0
        weight = 1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720)))))
        for _ in range(8):
            weight *= weight
        costs[t] = weight if gap < _WIDEST_GAP else 0.0
        total += costs[t]
    return total


@vectorised
def _add(weights: Array, gpus: float, first: int, changes: Array) -> None:
    for t in range(np.uint64(len(weights))):
        changes[np.uint64(first) + t] += gpus * weights[t]


@jit_entry
def _dual(
    job_classes: Records[JobClass],
    places: Records[Place],
    carbon: Array,
    price: Array,
    horizon: int,
    smooth: float,
    costs: Array,
    changes: Array,
    early: Array,
) -> float:
    """Return what all jobs pay at their cheapest starts, and note in `changes` how the GPUs in use then change.

    `early` gets the GPUs that start, by class, site and hour, for as many hours as it has.
    """
    total = 0.0
    for number, job_class in enumerate(job_classes):
        first, least, used = job_class.first, math.inf, 0
        starts = max(min(job_class.last + 1, horizon) - first, 0)
        for s in range(len(places)):
            if (job_class.allowed >> s) & 1:
                kw, hours = places[s].gpu_kw + job_class.demand * places[s].range_kw, job_class.hours / places[s].speed
                least = min(least, _fill_costs(carbon[s], price[s], kw, first, hours, costs[used : used + starts]))
                used += starts
        width = max(smooth * job_class.hours, 1e-12)
        weights, used = _weigh(costs[:used], least, width), 0
        total += job_class.gpus * (least - width * math.log(weights))
        for s in range(len(places)):
            if (job_class.allowed >> s) & 1:
                own, gpus, hours = (
                    costs[used : used + starts],
                    job_class.gpus / weights,
                    job_class.hours / places[s].speed,
                )
                _add(own, gpus, first, changes[s])
                _add(own, -gpus * (1.0 - hours % 1.0), first + int(hours), changes[s])
                _add(own, -gpus * (hours % 1.0), first + int(hours) + 1, changes[s])
                for t in range(first, min(first + starts, early.shape[2])):
                    early[number, s, t] = gpus * own[t - first]
                used += starts
    return total


@dataclass(frozen=True)
class PlacementLp:
    """`carbon` is grams for a kWh of IT and `capacity` is GPUs, by site and hour. The last hour's go on."""

    job_classes: NDArray
    places: NDArray
    carbon: NDArray
    capacity: NDArray

    @cached_property
    def _reach_h(self) -> int:
        """Return the hours by which every job has ended."""
        return self.carbon.shape[1] + int(self.job_classes["hours"].max(initial=0.0) / self.places["speed"].min()) + 1

    def _sums(self, curves: NDArray) -> NDArray[np.float64]:
        sums = np.zeros((len(curves), self._reach_h + 1))
        sums[:, 1:] = curves[:, -1:]
        sums[:, 1 : curves.shape[1]] = curves[:, :-1]
        return sums.cumsum(axis=1)

    def _at(self, prices: NDArray, smooth: float, early_h: int) -> tuple[float, NDArray, NDArray]:
        carbon, horizon, costs = self._sums(self.carbon), self.carbon.shape[1], np.empty(self.carbon.size)
        changes, early = np.zeros_like(carbon), np.zeros((len(self.job_classes), len(self.places), early_h))
        paid = _dual(self.job_classes, self.places, carbon, self._sums(prices), horizon, smooth, costs, changes, early)
        used = changes.cumsum(axis=1)
        used[:, horizon - 1] = used[:, horizon - 1 :].sum(axis=1)
        return paid, used[:, :horizon], early

    def value(self, prices: NDArray, smooth: float = 0.0) -> tuple[float, NDArray[np.float64]]:
        """Return the dual's grams at these prices, which no schedule can beat, and the GPUs then in use."""
        paid, used, _ = self._at(prices, smooth, 0)
        return paid - float((prices * self.capacity).sum()), used

    def first_starts(self, prices: NDArray, smooth: float, hours: int) -> NDArray[np.float64]:
        """Return the GPUs that start in the first so many hours at these prices, by class, site and hour."""
        return self._at(prices, smooth, hours)[2]

    def prices(self, smooths: tuple[float, ...], iterations: int, guess: NDArray | None = None) -> NDArray[np.float64]:
        """Return the price of a GPU-hour, in grams by site and hour."""
        shape, unit = self.carbon.shape, float(self.places["gpus"].mean())
        prices = np.zeros(shape) if guess is None else guess
        # What runs past the horizon meets no limit.
        highest = np.full(shape, DEAREST_G)
        highest[:, -1] = 0.0

        def negated(flat: NDArray, smooth: float) -> tuple[float, NDArray]:
            value, used = self.value(flat.reshape(shape), smooth)
            return -value / unit, (self.capacity - used).ravel() / unit

        for smooth in smooths:
            options = {"maxiter": iterations, "ftol": 1e-12, "gtol": 1e-3}
            bounds = scipy.optimize.Bounds(0.0, highest.ravel())
            found = scipy.optimize.minimize(
                negated, prices.ravel(), (smooth,), "L-BFGS-B", jac=True, bounds=bounds, options=options
            )
            prices = found.x.reshape(shape)
        return prices
