"""The scheduling task's observations and actions: their ranges, and how they are read from and set on a twin."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.envs.task import Variable, record_of
from racktwin.jit import inlined, jit_entry
from racktwin.jit.records import Array, Records
from racktwin.telemetry.forecasting.rolling import forecast_table
from racktwin.twin.codes import COOLEST, FINETUNE, PACKED, PRETRAIN, SPREAD
from racktwin.twin.engine.constants import MIX_DEMAND, MIX_GPU_DEMAND, MIX_GPUS, MIX_JOBS
from racktwin.twin.engine.jobs.utilisation import write_utilisation
from racktwin.twin.engine.state.inputs import Clock, Control
from racktwin.twin.engine.state.jobs import Inference, Jobs, Scheduler
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.twin import Twin

NEVER_MINUTES = 60.0
"""The value of `sleep_after_minutes` at which servers never sleep."""
NO_LIMIT_SHARE = 1.5
"""The value of `limit_share` where the site has no power limit."""
NOTICE_S = 3600.0
"""A power limit is announced this long ahead."""

OBSERVATIONS = (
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
ACTIONS = (
    Variable("cap_pretrain", 0.25, 1),
    Variable("cap_finetune", 0.25, 1),
    Variable("cap_inference", 0.25, 1),
    Variable("sleep_after_minutes", 0, NEVER_MINUTES),
    Variable("spare_share", 0, 0.125),
    Variable("packing", -1, 1),
    Variable("admit_share", 0, 1),
)
_OBSERVED, _SET = record_of(OBSERVATIONS), record_of(ACTIONS)


def look_ahead(inputs: Inputs, gpus: int, nameplate_kw: float) -> NDArray:
    """Return, for each cell, the observations that no action changes: forecasts, the power limit and the hour."""
    seconds = np.arange(len(inputs.outside) + 1) * inputs.cell_s
    hourly = {"inference_ahead_share": forecast_table(inputs, "inference_gpus")[:, :2].max(axis=1).clip(0.0) / gpus}
    for short, name in (("carbon", "carbon_g_per_kwh"), ("price", "price_per_mwh")):
        hourly |= {f"{short}_{hours}h": forecast_table(inputs, name)[:, :hours].mean(axis=1) for hours in (6, 24)}
    hour = (seconds // 3600).astype(int)
    columns = {name: values[np.minimum(hour, len(values) - 1)] for name, values in hourly.items()}
    limit = np.minimum(np.pad(inputs.outside["limit_kw"], (0, 1), "edge") / nameplate_kw, NO_LIMIT_SHARE)
    announced = pd.Series(limit[::-1]).rolling(max(int(NOTICE_S / inputs.cell_s), 1), min_periods=1).min()[::-1]
    turn = 2.0 * np.pi * (inputs.start.timestamp() + seconds) / DAY_S
    columns |= {
        "limit_share": limit,
        "limit_ahead_share": announced,
        "hour_sin": np.sin(turn),
        "hour_cos": np.cos(turn),
    }
    return np.column_stack([columns[name] for name in _AHEAD])


_AHEAD = [one.name for one in OBSERVATIONS[-9:]]
"""`look_ahead` gives the last nine observations, and `_read` copies them to the end of each row."""


@inlined
def _job_mix(jobs: Jobs, kind: int, per_gpu: float) -> tuple[float, float, float, float]:
    """Return a kind of job's share of the GPUs, its jobs for each GPU, and its mean demand by GPU and by job."""
    count, gpus = max(jobs.mix[kind, MIX_JOBS], 0.01), max(jobs.mix[kind, MIX_GPUS], 0.01)
    return gpus * per_gpu, count / gpus, jobs.mix[kind, MIX_GPU_DEMAND] / gpus, jobs.mix[kind, MIX_DEMAND] / count


@jit_entry
def _read(
    clocks: Records[Clock],
    scheds: Records[Scheduler],
    all_jobs: Records[Jobs],
    inferences: Records[Inference],
    pools: Array,
    meters: Array,
    ahead: Array,
    gpus: int,
    nameplate_kw: float,
    out: Array,
) -> None:
    per_gpu = 1.0 / gpus
    for world in range(len(clocks)):
        sched, jobs, meter, row = scheds[world], all_jobs[world], meters[world, 0], out[world].view(_OBSERVED)[0]
        write_utilisation(row, sched, inferences[world], pools[world], meter, gpus, nameplate_kw)
        row.gated_root = math.sqrt(max(sched.gated_gpus, 0.0) * per_gpu)
        mix = _job_mix(jobs, PRETRAIN, per_gpu)
        row.pretrain_share, row.pretrain_jobs_per_gpu, row.pretrain_demand, row.pretrain_job_demand = mix
        mix = _job_mix(jobs, FINETUNE, per_gpu)
        row.finetune_share, row.finetune_jobs_per_gpu, row.finetune_demand, row.finetune_job_demand = mix
        row.unserved_share = inferences[world].unserved_gpus * per_gpu
        row.wet_bulb_c = meter.wet_bulb_c
        row.carbon_g_per_kwh, row.price_per_mwh = meter.carbon_g_per_kwh, meter.price_per_mwh
        cell = min(max(int(clocks[world].now_s / clocks[world].cell_s + 1e-9), 0), len(ahead) - 1)
        for at in range(ahead.shape[1]):
            out[world, out.shape[1] - ahead.shape[1] + at] = ahead[cell, at]


def read_twin(twin: Twin, ahead: NDArray, nameplate_kw: float) -> NDArray[np.float64]:
    """Return a row of `OBSERVATIONS` in their own units for each world. `ahead` is from `look_ahead`."""
    out, w, gpus = np.empty((twin.worlds, len(OBSERVATIONS))), twin.state, twin.design.layout.gpus
    _read(w.clock, w.sched, w.jobs, w.inference, w.pool, w.meter, ahead, gpus, nameplate_kw, out)
    return out


@jit_entry
def _set(values: Array, servers: int, controls: Records[Control]) -> None:
    for world in range(len(values)):
        given, control = values[world].view(_SET)[0], controls[world]
        control.cap_pretrain, control.cap_finetune = given.cap_pretrain, given.cap_finetune
        control.cap_inference = given.cap_inference
        sleeps = given.sleep_after_minutes < NEVER_MINUTES - 1e-4
        control.sleep_after_s = 60.0 * given.sleep_after_minutes if sleeps else math.inf
        control.spare_servers = math.floor(given.spare_share * servers + 0.5)
        control.placement = PACKED if given.packing > 1 / 3 else SPREAD if given.packing < -1 / 3 else COOLEST
        control.admit = given.admit_share if given.admit_share < 1.0 - 1e-6 else 1.0


def set_controls(twin: Twin, values: NDArray[np.float64]) -> None:
    """Set each world's controls from its row of `ACTIONS` in their own units."""
    _set(values, twin.design.layout.servers, twin.state.control)
