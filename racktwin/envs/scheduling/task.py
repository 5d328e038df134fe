"""`racktwin/Scheduling-v0`: caps, sleep, packing and admission. Its spaces and reward are described in docs/envs.md."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.task import SiteTask, Variable
from racktwin.errors import ConfigError, suggest
from racktwin.jit import jit_entry
from racktwin.jit.records import Record
from racktwin.telemetry.forecasting.rolling import forecast_table
from racktwin.twin import Inputs, Site, Twin
from racktwin.twin.engine.codes import COOLEST, FINETUNE, PACKED, PRETRAIN, SPREAD
from racktwin.twin.engine.initial_state import design_controls
from racktwin.twin.marginal_energy import MarginalEnergy

OBJECTIVES = {"energy": ("kWh", 1.0), "carbon": ("kg CO2e", 0.4), "cost": ("in money", 0.06)}
"""Each choice's unit, and what a kWh is taken to be worth in it where delays and faults are priced."""
NEVER_MINUTES = 60.0
NO_LIMIT_SHARE = 1.5
NOTICE_S = 3600.0
_PACKING = {PACKED: 1.0, COOLEST: 0.0, SPREAD: -1.0}
_AHEAD = 9


@jit_entry
def _set_controls(actions: Record, middle: Record, half: Record, servers: int, controls: Record) -> bool:
    for value in actions.flat:
        if math.isnan(value):
            return False
    for world in range(len(actions)):
        row, control = actions[world], controls[world]
        for at in range(len(middle)):
            row[at] = middle[at] + half[at] * min(max(row[at], -1.0), 1.0)
        control.cap_pretrain, control.cap_finetune, control.cap_inference = row[0], row[1], row[2]
        control.sleep_after_s = 60.0 * row[3] if row[3] < NEVER_MINUTES - 1e-4 else math.inf
        control.spare_servers = math.floor(row[4] * servers + 0.5)
        control.placement = PACKED if row[5] > 1 / 3 else SPREAD if row[5] < -1 / 3 else COOLEST
        control.admit = row[6] if row[6] < 1.0 - 1e-6 else 1.0
    return True


@jit_entry
def _read(sites: Record, pools: Record, meters: Record, ahead: Record, nameplate_kw: float, out: Record) -> None:
    for world in range(len(sites)):
        site, meter, row = sites[world], meters[world, 0], out[world]
        per_gpu, free, asleep = 1.0 / site.gpus, 0, 0
        for pool in pools[world]:
            free, asleep = free + pool.free_gpus, asleep + pool.asleep * pool.gpus
        row[0], row[1], row[2] = meter.gpus_busy * per_gpu, free * per_gpu, asleep * per_gpu
        row[3], row[4] = math.sqrt(max(site.queued_gpus, 0.0) * per_gpu), math.sqrt(site.queue_length * per_gpu)
        row[5], row[6] = math.sqrt(max(site.gated_gpus, 0.0) * per_gpu), math.sqrt(site.recent_jobs * per_gpu)
        for at, kind in ((7, PRETRAIN), (11, FINETUNE)):
            jobs, gpus = max(site.mix[kind, 0], 0.01), max(site.mix[kind, 1], 0.01)
            row[at], row[at + 1] = gpus * per_gpu, jobs / gpus
            row[at + 2], row[at + 3] = site.mix[kind, 3] / gpus, site.mix[kind, 2] / jobs
        row[15], row[16] = site.serving_gpus * per_gpu, site.serving_short_gpus * per_gpu
        row[17], row[18] = meter.grid_kwh * 3600.0 / (meter.seconds * nameplate_kw), meter.wet_bulb_c
        row[19], row[20] = meter.carbon_g_per_kwh, meter.price_per_mwh
        cell = min(max(int(site.now_s / site.cell_s + 1e-9), 0), len(ahead) - 1)
        for at in range(_AHEAD):
            row[21 + at] = ahead[cell, at]


class SchedulingTask(SiteTask):
    """Minimise facility energy, carbon or cost, plus a price on every hour that a job ends later than it could."""

    name = "scheduling"
    env_id = "racktwin/Scheduling-v0"
    observations = (
        Variable("busy_share", 0.2, 1),
        Variable("free_share", 0, 0.2),
        Variable("asleep_share", 0, 0.6),
        Variable("queued_root", 0, 0.5),
        Variable("jobs_queued_root", 0, 0.5),
        Variable("gated_root", 0, 0.5),
        Variable("arrivals_root", 0, 0.5),
        Variable("pretrain_share", 0, 0.8),
        Variable("pretrain_jobs_per_gpu", 0, 0.2),
        Variable("pretrain_demand", 0.5, 0.85),
        Variable("pretrain_job_demand", 0.5, 0.85),
        Variable("finetune_share", 0, 0.6),
        Variable("finetune_jobs_per_gpu", 0.3, 1),
        Variable("finetune_demand", 0.5, 0.85),
        Variable("finetune_job_demand", 0.5, 0.85),
        Variable("serving_share", 0, 0.5),
        Variable("unserved_share", 0, 0.05),
        Variable("power_share", 0.2, 0.9),
        Variable("wet_bulb_c", -5, 27),
        Variable("carbon_g_per_kwh", 0, 800),
        Variable("price_per_mwh", 0, 400),
        Variable("inference_ahead_share", 0, 0.5),
        Variable("carbon_6h", 0, 800),
        Variable("carbon_24h", 0, 800),
        Variable("price_6h", 0, 400),
        Variable("price_24h", 0, 400),
        Variable("limit_share", 0, NO_LIMIT_SHARE),
        Variable("limit_ahead_share", 0, NO_LIMIT_SHARE),
        Variable("hour_sin", -1, 1),
        Variable("hour_cos", -1, 1),
    )
    actions = (
        Variable("cap_pretrain", 0.25, 1),
        Variable("cap_finetune", 0.25, 1),
        Variable("cap_inference", 0.25, 1),
        Variable("sleep_after_minutes", 0, NEVER_MINUTES),
        Variable("spare_share", 0, 0.125),
        Variable("packing", -1, 1),
        Variable("admit_share", 0, 1),
    )
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "energy": ("facility_kwh",),
        "carbon": ("co2e_kg",),
        "cost": ("cost",),
        "delay": ("delay_job_h",),
        "late": ("jobs_late",),
        "unserved": ("unserved_gpu_h",),
        "over_limit": ("over_limit_kwh",),
    }
    default_name = "always on"

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None, objective: str = "energy") -> None:
        if objective not in OBJECTIVES:
            raise ConfigError(f"{objective!r} is not an objective. {suggest(objective, OBJECTIVES)}")
        self.objective, (self.unit, self.per_kwh) = objective, OBJECTIVES[objective]
        self.overhead = self.drain_overhead = float(MarginalEnergy.of(site).overheads.mean())
        super().__init__(site, weights)
        self._inputs: Inputs | None = None
        self._ahead = np.zeros((0, _AHEAD))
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
        """Work earns what it would cost to drain, so putting it off gains nothing, even for a short-sighted agent."""
        return {name: ("work_kwh", self.overhead * per_kwh) for name, (_, per_kwh) in OBJECTIVES.items()}

    def _look_ahead(self, inputs: Inputs) -> NDArray[np.float64]:
        """Return the last observations for each cell: forecasts, the power limit as announced, and the clock."""
        seconds = np.arange(len(inputs.outside) + 1) * inputs.cell_s
        hour = (seconds // 3600).astype(int)
        columns = [forecast_table(inputs, "inference_gpus")[:, :2].max(axis=1).clip(0.0) / self.gpus]
        for name in ("carbon_g_per_kwh", "price_per_mwh"):
            columns += [forecast_table(inputs, name)[:, :hours].mean(axis=1) for hours in (6, 24)]
        limit = np.minimum(np.pad(inputs.outside["limit_kw"], (0, 1), "edge") / self.nameplate_kw, NO_LIMIT_SHARE)
        announced = pd.Series(limit[::-1]).rolling(max(int(NOTICE_S / inputs.cell_s), 1), min_periods=1).min()[::-1]
        turn = 2.0 * np.pi * (inputs.start.timestamp() + seconds) / 86_400.0
        by_cell = [column[np.minimum(hour, len(column) - 1)] for column in columns]
        return np.column_stack([*by_cell, limit, announced, np.sin(turn), np.cos(turn)])

    def observe(self, twin: Twin) -> NDArray[np.float32]:
        if twin.inputs is not self._inputs:
            self._inputs, self._ahead = twin.inputs, self._look_ahead(twin.inputs)
        values, state = np.empty((twin.worlds, len(self.observations))), twin.state
        _read(state.site, state.pool, state.meter, self._ahead, self.nameplate_kw, values)
        return self.scaled(values)

    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        given = np.array(actions, np.float64, order="C")
        fits = given.shape == (twin.worlds, len(self.actions))
        if not (fits and _set_controls(given, self.middle, self.half, self.servers, twin.state.control)):
            raise self.refusal(given)
