"""`racktwin/Scheduling-v0` and `-v1`: choose power caps, sleep, packing and admission."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.config import read_toml
from racktwin.envs.rule import Observed
from racktwin.envs.scheduling.mpc import SchedulingMpc
from racktwin.envs.scheduling.rule import IdleTimeout
from racktwin.envs.scheduling.spaces import (
    ACTIONS,
    NEVER_MINUTES,
    NO_LIMIT_SHARE,
    OBSERVATIONS,
    look_ahead,
    read_twin,
    set_controls,
)
from racktwin.envs.shifts import FAILED_CHILLER, GRID_REQUEST, HEAT_WAVE, OTHER_GRID, WORSE_FORECAST
from racktwin.envs.task import SiteTask, positions
from racktwin.errors import ConfigError, suggest
from racktwin.twin import Inputs, Site, Twin, meter
from racktwin.twin.codes import COOLEST, PACKED, SPREAD
from racktwin.twin.engine.initial_state import design_controls
from racktwin.twin.marginal_energy import MarginalEnergy

OBJECTIVES = {"energy": ("kWh", 1.0), "carbon": ("kg CO2e", 0.4), "cost": ("in money", 0.06)}
"""Each choice's unit, and what a kWh is taken to be worth in it where delays and faults are priced."""
_NEAR_LIMIT = 0.9
"""The safety layer takes over above this share of a power limit."""
_PACKING = {PACKED: 1.0, COOLEST: 0.0, SPREAD: -1.0}


class SchedulingTask(SiteTask):
    """Minimise facility energy, carbon or cost, plus a price on every hour that a job ends later than it could.

    Actions: 7 numbers from -1 to 1, which stand for the ranges in `actions`. They are a power cap for each kind of job
    (share of TDP), the idle time before a server sleeps (minutes), the share of servers kept awake, how tightly jobs
    are packed, and the share of busy GPUs up to which flexible jobs are let in.

    Observations: 30 numbers, scaled by the ranges in `observations`. They are the shares of GPUs that are busy, free
    and asleep; the queue; the mix of running jobs; inference; power and its limit; wet bulb, carbon and price with
    forecasts; and the time of day. docs/envs.md defines each.

    Reward: minus the weighted `terms`, with a refund for work done. Steps are 5 minutes, and episodes are cut off after
    2 days; the jobs that are left are then run to their end and charged.

    Args:
        site: The site to control.
        weights: What a unit of `energy` (kWh), `carbon` (kg), `cost`, `delay` (job-hours), `late` (jobs), `unserved`
            (GPU-hours) or `over_limit` (kWh) counts for.
        objective: "energy", "carbon" or "cost": the term that has a weight of 1, and in which the others are priced.
    """

    name = "scheduling"
    env_id = "racktwin/Scheduling-v0"
    observations = OBSERVATIONS
    actions = ACTIONS
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "energy": ("facility_kwh",),
        "carbon": ("co2e_kg",),
        "cost": ("cost",),
        "delay": ("delay_job_h",),
        "late": ("jobs_late",),
        "unserved": ("unserved_gpu_h",),
        "over_limit": ("over_limit_kwh",),
    }
    constraints = ("over_limit_kwh", "overheat_c_h", "unserved_gpu_h", "jobs_late", "delay_job_h")
    # Its trajectories are fixed, down to which of two equally cool servers rounding prefers.
    job_classes = False
    default_name = "always on"
    rule = IdleTimeout
    optimiser = SchedulingMpc
    settings = read_toml(Path(__file__).with_name("settings.toml"))
    carries_over = True
    shifts = (HEAT_WAVE, FAILED_CHILLER, WORSE_FORECAST, OTHER_GRID, GRID_REQUEST)
    objective_text = (
        "the facility's energy, carbon or cost plus a price on delay, with unfinished work run out and charged"
    )
    score_columns: ClassVar = {
        "Facility saved": ("facility_saving", ".1%"),
        "Idle saved": ("idle_saving", ".1%"),
        "Carbon saved": ("carbon_saving", ".1%"),
        "Completion time": ("completion_change", "+.1%"),
        "Over limit kWh": ("over_limit_kwh", ",.0f"),
    }
    plotted_by = "gpus_busy"

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None, objective: str = "energy") -> None:
        if objective not in OBJECTIVES:
            raise ConfigError(f"{objective!r} is not an objective. {suggest(objective, OBJECTIVES)}")
        self.objective, (self.unit, self.per_kwh) = objective, OBJECTIVES[objective]
        self.overhead = self.drain_overhead = float(MarginalEnergy.of(site).overheads.mean())
        super().__init__(site, weights)
        self._inputs: Inputs | None = None
        self._ahead = np.zeros((0, 0))
        controls = design_controls(site)
        sleep_minutes = min(controls["sleep_after_s"] / 60.0, NEVER_MINUTES)
        if sleep_minutes < NEVER_MINUTES or controls["cap_pretrain"] < 1.0:
            self.default_name = "site's settings"
        self._defaults = {name: controls[name] for name in controls if name.startswith("cap_")} | {
            "sleep_after_minutes": sleep_minutes,
            "spare_share": controls["spare_servers"] / self.servers,
            "packing": _PACKING[controls["placement"]],
            "admit_share": 1.0,
        }
        self._default_row = np.array([[self._defaults[one.name] for one in ACTIONS]], np.float64)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inputs": None, "_ahead": self._ahead[:0]}

    def default_weights(self) -> dict[str, float]:
        """An hour of a job's delay is worth 2 kWh. A missed deadline, lost inference and a broken limit cost more."""
        kwh = {"delay": 2.0, "late": 50.0, "unserved": 20.0, "over_limit": 50.0}
        return {name: float(name == self.objective) for name in OBJECTIVES} | {
            name: weight * self.per_kwh for name, weight in kwh.items()
        }

    def default_controls(self) -> dict[str, float]:
        return self._defaults

    def credits(self) -> dict[str, tuple[str, float]]:
        """Work earns what it would cost to run out, so putting it off gains nothing, even for a short-sighted agent."""
        return {name: ("work_kwh", self.overhead * per_kwh) for name, (_, per_kwh) in OBJECTIVES.items()}

    def near_limit(self, seen: Observed) -> NDArray[np.bool_]:
        """Say where power is above 90% of a limit that holds or is announced, or where inference goes unserved."""
        limit = seen["limit_ahead_share"]
        near = (limit < NO_LIMIT_SHARE - 1e-3) & (seen["power_share"] > _NEAR_LIMIT * limit)
        return near | (seen["unserved_share"] > 1e-4)

    @cached_property
    def _observed_columns(self) -> NDArray[np.int64] | slice:
        if self.observations is OBSERVATIONS:
            return slice(None)
        return positions(self.observations, [one.name for one in OBSERVATIONS], "`observe`")

    @cached_property
    def _action_columns(self) -> NDArray[np.int64]:
        return positions(self.actions, [one.name for one in ACTIONS], "`apply` and `default_controls`")

    def observe(self, twin: Twin) -> NDArray[np.float32]:
        if twin.inputs is not self._inputs:
            self._inputs, self._ahead = twin.inputs, look_ahead(twin.inputs, self.gpus, self.nameplate_kw)
        return self.scaled(read_twin(twin, self._ahead, self.nameplate_kw)[:, self._observed_columns])

    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        values = self._default_row.repeat(twin.worlds, axis=0)
        self._unscale(actions, self._action_columns, values)
        set_controls(twin, values)

    def plotted(self, readings: NDArray, controls: Mapping[str, NDArray]) -> dict[str, NDArray]:
        counts = {"GPUs busy": "gpus_busy", "servers asleep": "servers_asleep", "jobs queued": "jobs_queued"}
        shown = ("cap_pretrain", "cap_finetune", "spare_share", "admit_share")
        return {
            "facility, kW": meter.per_hour(readings[:, 0], "facility_kwh"),
            **{label: readings[name][:, 0] for label, name in counts.items()},
            **{name: controls[name] for name in shown if name in controls},
        }


class SchedulingTaskV1(SchedulingTask):
    """The same task, in which no job's true duration shows and the last reward is that of one step."""

    env_id = "racktwin/Scheduling-v1"
    drain_in_reward = False
    flexible_by_limit = True
    job_classes = True
