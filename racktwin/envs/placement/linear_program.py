"""The linear program of placement: share jobs out over sites and hours, within capacity, for the least carbon.

It has a variable for each job, site and start, which is millions in a fortnight, but few constraints that bind
jobs together. So it is solved through its dual: a price on each site's GPUs in each hour, at which every job takes
its cheapest start. L-BFGS finds the prices, on a dual whose minimum is smoothed less and less.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from racktwin.envs.multisite.state import Place
from racktwin.jit import jit_entry
from racktwin.jit.records import Array, Record, Records, parameter
from racktwin.twin.physics.curves import area_until

DEAREST_G = 1000.0
"""A site may be overfilled at this price for a GPU-hour, so that there always is a solution."""
_LENGTH_STEP, _DEMAND_STEP = 1.25, 0.1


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


@jit_entry
def _dual(
    job_classes: Records[JobClass],
    places: Records[Place],
    carbon: Array,
    price: Array,
    smooth: float,
    costs: Array,
    starts: Array,
    early: Array,
) -> float:
    """Return what all jobs pay at their cheapest starts, and note in `starts` how the GPUs in use then change.

    `early` gets the GPUs that start, by class, site and hour, for as many hours as it has.
    """
    total, horizon = 0.0, carbon.shape[1] - 1
    for number, job_class in enumerate(job_classes):
        least, last = math.inf, min(job_class.last, horizon - 1)
        for s in range(len(places)):
            kw, hours = places[s].gpu_kw + job_class.demand * places[s].range_kw, job_class.hours / places[s].speed
            for t in range(job_class.first, last + 1):
                costs[s, t] = math.inf
                if (job_class.allowed >> s) & 1:
                    costs[s, t] = kw * (area_until(carbon[s], t + hours) - carbon[s, t])
                    costs[s, t] += area_until(price[s], t + hours) - price[s, t]
                least = min(least, costs[s, t])
        width, weights = max(smooth * job_class.hours, 1e-12), 0.0
        for s in range(len(places)):
            for t in range(job_class.first, last + 1):
                gap = (costs[s, t] - least) / width
                costs[s, t] = math.exp(-gap) if gap < 30.0 else 0.0
                weights += costs[s, t]
        total += job_class.gpus * (least - width * math.log(weights))
        for s in range(len(places)):
            for t in range(job_class.first, last + 1):
                if costs[s, t] > 0.0:
                    gpus, end = job_class.gpus * costs[s, t] / weights, t + job_class.hours / places[s].speed
                    at = min(int(end), horizon - 1)
                    starts[s, t] += gpus
                    if t < early.shape[2]:
                        early[number, s, t] = gpus
                    starts[s, at] -= gpus * (1.0 - (end - at))
                    starts[s, at + 1] -= gpus * (end - at)
    return total


def _sums(curves: NDArray) -> NDArray[np.float64]:
    sums = np.zeros((len(curves), curves.shape[1] + 1))
    np.cumsum(curves, axis=1, out=sums[:, 1:])
    return sums


@dataclass(frozen=True)
class PlacementLp:
    """`carbon` is grams for a kWh of IT and `capacity` is GPUs, by site and hour. The last hour's go on."""

    job_classes: NDArray
    places: NDArray
    carbon: NDArray
    capacity: NDArray

    def _at(self, prices: NDArray, smooth: float, early_h: int) -> tuple[float, NDArray, NDArray]:
        starts, costs = np.zeros((len(self.places), self.carbon.shape[1] + 1)), np.empty(self.carbon.shape)
        early = np.zeros((len(self.job_classes), len(self.places), early_h))
        paid = _dual(self.job_classes, self.places, _sums(self.carbon), _sums(prices), smooth, costs, starts, early)
        return paid, starts, early

    def value(self, prices: NDArray, smooth: float = 0.0) -> tuple[float, NDArray[np.float64]]:
        """Return the dual's grams at these prices, which no schedule can beat, and the GPUs then in use."""
        paid, starts, _ = self._at(prices, smooth, 0)
        return paid - float((prices * self.capacity).sum()), np.cumsum(starts, axis=1)[:, :-1]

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
