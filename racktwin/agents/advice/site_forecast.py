"""What is expected at a site from the present hour on, and what a job would cause there."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.agents.advice.capacity import Pool
from racktwin.agents.advice.jobs import HORIZON_H, iso
from racktwin.telemetry.live.feeds import LiveSite
from racktwin.telemetry.live.series import Ahead
from racktwin.telemetry.scenarios.grid_terms import currency_under_tariff, has_rates_alone
from racktwin.twin.marginal_energy import MarginalEnergy
from racktwin.twin.physics.chip import capped_speed, gpu_demand_w

NEEDS = {"carbon": ("carbon", "weather"), "cost": ("price", "weather"), "energy": ("weather",)}
_DELAY_KW = 2.0
"""What an hour's delay of a job is worth, as in the scheduling task."""
_CAP_STEP_W, _RATE_STEP_S = 10, 300.0
_PRICE = "price_per_mwh"


class CappedRun(NamedTuple):
    """How a job runs on a pool: its cap, its seconds, and the kW that it adds to the IT."""

    cap_w: float
    seconds: float
    it_kw: float


@lru_cache(maxsize=4096)
def best_cap(pool: Pool, gpus: float, gpu_util: float, slowest: float) -> tuple[float, float, float]:
    """Return the cap with the least energy and delay for a job's work, its speed, and the watts that a GPU adds.

    The choice counts all that a held GPU draws, since no other job can have it meanwhile. The site's own cap is the
    highest, and `slowest` is the least speed that a lower one may leave.
    """
    gpu = pool.gpu
    demand_w = gpu_demand_w(gpu_util, gpu.idle_w, gpu.tdp_w)
    drawn_w = min(demand_w, pool.cap_w)
    options = [(pool.cap_w, capped_speed(pool.cap_w, demand_w, gpu.cap_stall_w, gpu.cap_exponent), drawn_w)]
    for cap_w in range(int(drawn_w // _CAP_STEP_W) * _CAP_STEP_W, int(gpu.min_cap_w) - 1, -_CAP_STEP_W):
        if (
            cap_w < drawn_w
            and slowest < 1
            and (speed := capped_speed(cap_w, demand_w, gpu.cap_stall_w, gpu.cap_exponent)) >= slowest
        ):
            options.append((float(cap_w), speed, cap_w))
    best = min(options, key=lambda one: (gpus * (pool.own_w + one[2] - gpu.idle_w) / 1000.0 + _DELAY_KW) / one[1])
    return best[0], best[1], pool.held_w + best[2] - gpu.idle_w


@dataclass(eq=False)
class SiteForecast:
    """`sums` holds, for each objective, running sums of what a kWh more of IT causes in each hour."""

    live: LiveSite
    marginal_energy: MarginalEnergy
    now_s: float

    def __post_init__(self) -> None:
        self.hour = int(self.now_s // 3600)
        series = {name: one for feed in self.live.inputs.values() for name, one in feed.series.items()}
        providers = {"carbon_g_per_kwh": self.live.forecast.issued} if self.live.forecast else {}
        self.series = series
        self.ahead = {name: one.ahead(self.now_s, HORIZON_H, providers.get(name)) for name, one in series.items()}
        entry, prices = self.live.entry, self.live.inputs["price"]
        if entry.tariff:
            known = self._rates(3600.0 * self.hour, 3600.0 * (self.hour + HORIZON_H), HORIZON_H)
            self.ahead[_PRICE] = Ahead.certain(known) if has_rates_alone(entry) else self.ahead[_PRICE].plus(known)
        overhead = self.marginal_energy.overhead(self.ahead["wet_bulb_c"].values)
        self.grams = overhead * self.ahead["carbon_g_per_kwh"].values.clip(0.0)
        rates = {"carbon": self.grams, "cost": overhead * self.ahead[_PRICE].values, "energy": 1000.0 * overhead}
        self.sums: dict[str, NDArray] = {name: np.concatenate([[0.0], rate.cumsum()]) for name, rate in rates.items()}
        self.stale = self.stale_at(self.now_s)
        self.currency = currency_under_tariff(entry, prices.unit or "unstated", prices.name)

    def _rates(self, start_s: float, end_s: float, parts: int) -> NDArray[np.float64]:
        """Return the mean of the tariff's time-of-use rates in each of so many equal parts of a span."""
        assert self.live.entry.tariff is not None
        count = parts * max(math.ceil((end_s - start_s) / (parts * _RATE_STEP_S)), 1)
        times = pd.to_datetime(start_s + (np.arange(count) + 0.5) * (end_s - start_s) / count, unit="s", utc=True)
        return self.live.entry.tariff.rates_per_mwh(times).reshape(parts, -1).mean(axis=1)

    def stale_at(self, now_s: float) -> list[str]:
        return [kind for kind, feed in self.live.inputs.items() if feed.is_stale(now_s)]

    def figures(self, run: CappedRun, start_s: float, moved: tuple[float, float]) -> dict[str, Any]:
        """Return what a run is expected to add to the site's meter, with 90% intervals. `moved` is kWh and kg."""
        span = (start_s / 3600.0 - self.hour, run.seconds / 3600.0)
        kwh = (run.it_kw * span[1] * self.marginal_energy.overhead(self.ahead["wet_bulb_c"].window(*span))).tolist()
        grams, price = (self.ahead[name].window(*span) for name in ("carbon_g_per_kwh", _PRICE))
        each = {
            "energy_kwh": [one + moved[0] for one in kwh],
            "co2e_kg": [kwh[0] * max(one, 0.0) / 1000.0 + moved[1] for one in grams],
            "cost": [kwh[0] * one / 1000.0 for one in price],
        }
        figures: dict[str, Any] = {
            "start": iso(start_s),
            "finish": iso(start_s + run.seconds),
            "currency": self.currency,
        }
        for name, (mean, *ends) in each.items():
            figures[name], figures[f"{name}_interval"] = mean, [min(mean, *ends), max(mean, *ends)]
        return figures

    def measured(self, start_s: float, end_s: float, it_kwh: float, moved: list[float]) -> dict[str, Any] | None:
        """Return what so much IT energy caused in a span that has passed, or None until that is known."""
        wet_c, grams, price = (self.series[n].mean(start_s, end_s) for n in ("wet_bulb_c", "carbon_g_per_kwh", _PRICE))
        if wet_c is None or grams is None or end_s > 3600.0 * self.hour:
            return None
        price = 0.0 if has_rates_alone(self.live.entry) else price
        if self.live.entry.tariff and price is not None:
            price += float(self._rates(start_s, end_s, 1)[0])
        kwh = it_kwh * float(self.marginal_energy.overhead(wet_c))
        return {
            "start": iso(start_s),
            "finish": iso(end_s),
            "energy_kwh": kwh + moved[0],
            "co2e_kg": kwh * grams / 1000.0 + moved[1],
            "cost": None if price is None else kwh * price / 1000.0,
            "currency": self.currency,
        }
