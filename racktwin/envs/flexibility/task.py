"""`racktwin/Flexibility-v0`: dispatch the jobs and the battery together, against the whole bill."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from racktwin.config import read_toml
from racktwin.envs.dispatch.task import DispatchTask
from racktwin.envs.episodes import TaskInputs
from racktwin.envs.flexibility.price_mpc import PriceMpc
from racktwin.envs.flexibility.rule import ThresholdRule
from racktwin.envs.flexibility.spaces import ACTIONS, NO_PEAK_SHARE, OBSERVATIONS, GridView
from racktwin.envs.shifts import HEAT_WAVE, OTHER_GRID, WORSE_FORECAST
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs, Site, Twin, meter

_IN_KWH = ("delay", "gpu_delay", "late", "unserved", "over_limit")


class FlexibilityTask(DispatchTask):
    """Minimise the bill, the battery's wear and the jobs' delay, by deciding for each job and for the battery.

    Observations: the battery's charge, the month's peak so far, the announced request, the price and a day of its
    forecast, and then all of `DispatchTask`'s. Actions: `battery`, what it gives over its rating and negative to charge
    it; `peak_share`, the grid's power over the nameplate that the battery holds, whatever `battery` says; and then all
    of `DispatchTask`'s. The battery always holds a power limit. docs/power.md defines each.

    Reward: minus the weighted `terms`, with a refund for work done. Steps are 15 minutes, and episodes are cut off
    after 10 days.

    Args:
        site: The site to control.
        weights: What a unit of each term counts for, in the currency of the prices. `energy`, `demand` and `battery`
            are money already. The others are `DispatchTask`'s at 0.06 a kWh; a tariff may set `over_limit`.
        **options: As for `DispatchTask`.
    """

    name = "flexibility"
    env_id = "racktwin/Flexibility-v0"
    observations = (*OBSERVATIONS, *DispatchTask.observations)
    actions = (*ACTIONS, *DispatchTask.actions)
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "energy": ("cost",),
        "demand": ("demand_cost", "coincident_cost"),
        "battery": ("wear_cost", "stored_cost"),
        **{term: DispatchTask.terms[term] for term in _IN_KWH},
    }
    unit, per_kwh = "money", 0.06
    default_name = "FIFO, battery in reserve"
    default_source = "flexible-site"
    step_s, episode_days, evaluation_days = 900.0, 10.0, 30.0
    rule = ThresholdRule
    optimiser = PriceMpc
    settings = read_toml(Path(__file__).with_name("settings.toml"))
    shifts = (HEAT_WAVE, WORSE_FORECAST, OTHER_GRID)
    objective_text = "the bill and the battery's wear, plus prices on delay"
    score_columns: ClassVar = {
        "Bill saved": ("bill_saving", ".1%"),
        "Peak, kW": ("peak_grid_kw", ",.0f"),
        "Completion time": ("completion_change", "+.0%"),
        "Longest wait, h": ("longest_wait_h", ".1f"),
        "Over limit": ("over_limit_share", ".3%"),
        "Of the battery's bound": ("share_of_bound", ".0%"),
    }
    plotted_by = "price_per_mwh"

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None, **options: Any) -> None:
        super().__init__(site, weights, **options)
        in_kwh = {term: self.weights[term] / self.per_kwh for term in _IN_KWH}
        self.dispatch = DispatchTask(site, in_kwh | {"energy": self.weights["energy"]}, **options)
        """The task that the later part of the observations and actions belongs to."""
        self._view: GridView | None = None

    @classmethod
    def from_scenario(cls, scenario: Scenario, **options: Any) -> tuple[Self, Inputs]:
        site, inputs = scenario.only()
        if inputs.tariff and "over_limit_per_kwh" in inputs.tariff.model_fields_set:
            options["weights"] = {"over_limit": inputs.tariff.over_limit_per_kwh, **(options.get("weights") or {})}
        task = cls(site, **options)
        task.unit = cls.unit if inputs.currency == "unstated" else inputs.currency
        return task, inputs

    def default_weights(self) -> dict[str, float]:
        return {term: self.per_kwh * weight for term, weight in super().default_weights().items()}

    def default_controls(self) -> dict[str, float]:
        """The dispatch task's, with a battery that is kept for power limits and otherwise stands still."""
        return super().default_controls() | {"battery": 0.0, "peak_share": NO_PEAK_SHARE}

    def credits(self) -> dict[str, tuple[str, float]]:
        return {"energy": ("work_kwh", self.per_kwh * self.overhead)}

    def scored_s(self, period: TaskInputs) -> float:
        """Prices make each month another, even where the jobs repeat."""
        return period.duration_s

    def _read_site(self, twin: Twin) -> NDArray[np.float64]:
        if self._view is None or self._view.inputs is not twin.inputs:
            self._view = GridView(twin.inputs, self.nameplate_kw)
        return np.concatenate([self._view.read(twin), super()._read_site(twin)], axis=1)

    def _carry_out(self, twin: Twin, site: NDArray[np.float64], jobs: NDArray[np.float32]) -> None:
        super()._carry_out(twin, site[:, len(ACTIONS) :], jobs)
        battery, peak_share = site.T[: len(ACTIONS)]
        control = twin.state.control
        control["battery"], control["battery_rule"] = battery, 0.0
        control["peak_kw"] = np.where(peak_share < NO_PEAK_SHARE - 1e-4, peak_share * self.nameplate_kw, math.inf)

    def plotted_inputs(self, readings: NDArray) -> dict[str, dict[str, NDArray]]:
        return {f"price, {self.unit}/MWh": {"price": readings["price_per_mwh"][:, 0]}}

    def plotted(self, readings: NDArray, controls: Mapping[str, NDArray]) -> dict[str, NDArray]:
        return {
            "from the grid, kW": meter.per_hour(readings[:, 0], "grid_kwh"),
            "battery's charge, %": 100.0 * readings["bess_share"][:, 0],
            "GPUs queued": readings["gpus_queued"][:, 0],
        }
