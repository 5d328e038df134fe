"""The dispatch task's observations and actions: the site's first, and then a row for each job."""

import math

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.task import OBSERVATION_LIMIT, Variable, record_of
from racktwin.jit import inlined, jit_entry
from racktwin.jit.records import Array, Records
from racktwin.twin import Twin
from racktwin.twin.codes import PRETRAIN
from racktwin.twin.engine.jobs.utilisation import write_utilisation
from racktwin.twin.engine.state.inputs import Clock, Control, Exogenous
from racktwin.twin.engine.state.jobs import Inference, Jobs, Scheduler
from racktwin.twin.physics.time_units import DAY_S

NEVER_MINUTES = 60.0
"""The value of `sleep_after_minutes` at which servers never sleep."""
NEVER_MARGIN = 32.0
"""The value of `preempt_margin` from which no job pre-empts: no two priorities lie further apart."""
NO_LIMIT_SHARE = 1.5
"""The value of `limit_share` where the site has no power limit."""
HOLD_ABOVE = 0.9
_SHORTEST_H = 1.0 / 60.0
"""Times count as at least this before their logarithm is taken."""
_TOP_PRIORITY, _CAP_MIDDLE, _CAP_HALF = NEVER_MARGIN / 2, 0.6, 0.4

OBSERVATIONS = (
    Variable("busy_share", 0.4, 1),
    Variable("free_share", 0, 0.2),
    Variable("asleep_share", 0, 0.6),
    Variable("queued_root", 0, 1),
    Variable("jobs_queued_root", 0, 0.4),
    Variable("arrivals_root", 0, 0.6),
    Variable("serving_share", 0, 0.5),
    Variable("power_share", 0.2, 0.9),
    Variable("limit_share", 0, NO_LIMIT_SHARE),
    Variable("headroom_share", 0, 0.3),
    Variable("cap_scale", 0.5, 1),
    Variable("hour_sin", -1, 1),
    Variable("hour_cos", -1, 1),
)
JOB_OBSERVATIONS = (
    Variable("waiting", -1, 1),
    Variable("running", -1, 1),
    Variable("pretrain", -1, 1),
    Variable("gpus_log2", -8, 8),
    Variable("limit_left_log2_h", -8, 8),
    Variable("predicted_left_log2_h", -8, 8),
    Variable("done_log2_h", -8, 8),
    Variable("waited_h", -24, 24),
    Variable("unsaved_h", -4, 4),
    Variable("cap", -1, 1),
    Variable("draw", -1, 1),
    Variable("speed", -1, 1),
    Variable("full_draw", -1, 1),
    Variable("lowest_cap", -1, 1),
    Variable("lowest_speed", -1, 1),
    Variable("tdp_ratio", -1, 1),
    Variable("cap_slope", -1, 1),
    Variable("cap_knee", -2, 2),
    Variable("span", -3, 3),
    Variable("network_loss", -1, 1),
)
"""Every range is even about zero, so an empty row is all zeros, scaled or not."""
ACTIONS = (
    Variable("new_job_cap", 0.25, 1),
    Variable("cap_inference", 0.25, 1),
    Variable("sleep_after_minutes", 0, NEVER_MINUTES),
    Variable("spare_share", 0, 0.125),
    Variable("preempt_margin", 0, 2 * NEVER_MARGIN),
)
JOB_ACTIONS = (Variable("priority", -_TOP_PRIORITY, _TOP_PRIORITY), Variable("cap", 0.2, 1), Variable("hold", -1, 1))
_OBSERVED = record_of(OBSERVATIONS)
SEEN_JOB = record_of(JOB_OBSERVATIONS, "f4")
_JOB_HALVES = np.array([one.high for one in JOB_OBSERVATIONS], np.float32)
_SEEN, _SEEN_EACH, _SET, _SET_EACH = len(OBSERVATIONS), len(JOB_OBSERVATIONS), len(ACTIONS), len(JOB_ACTIONS)


@jit_entry
def _read(
    clocks: Records[Clock],
    scheds: Records[Scheduler],
    all_jobs: Records[Jobs],
    inferences: Records[Inference],
    pools: Array,
    meters: Array,
    outside: Records[Exogenous],
    headroom_w: Array,
    start_s: float,
    gpus: int,
    nameplate_kw: float,
    tdp_w: float,
    out: Array,
) -> None:
    for world in range(len(clocks)):
        clock, row = clocks[world], out[world].view(_OBSERVED)[0]
        write_utilisation(row, scheds[world], inferences[world], pools[world], meters[world, 0], gpus, nameplate_kw)
        cell = min(max(int(clock.now_s / clock.cell_s + 1e-9), 0), len(outside) - 1)
        row.limit_share = min(outside[cell].limit_kw / nameplate_kw, NO_LIMIT_SHARE)
        row.headroom_share, row.cap_scale = min(headroom_w[world] / (gpus * tdp_w), 0.5), all_jobs[world].cap_scale
        turn = 2.0 * math.pi * (start_s + clock.now_s) / DAY_S
        row.hour_sin, row.hour_cos = math.sin(turn), math.cos(turn)


def read_site(twin: Twin, nameplate_kw: float, tdp_w: float) -> NDArray[np.float64]:
    """Return a row of `OBSERVATIONS` in their own units for each world."""
    out, w = np.empty((twin.worlds, len(OBSERVATIONS))), twin.state
    arrays = (w.clock, w.sched, w.jobs, w.inference, w.pool, w.meter, w.exogenous, twin.headroom_w)
    _read(*arrays, twin.inputs.start.timestamp(), twin.design.layout.gpus, nameplate_kw, tdp_w, out)
    return out


@inlined
def _log2_h(seconds: float) -> float:
    return math.log2(np.float32(max(seconds / 3600.0, _SHORTEST_H)))


@jit_entry
def write_job_rows(table: Array, tdp_w: float, out: Array, first: int) -> None:
    """Write `Twin.active_jobs` as scaled `JOB_OBSERVATIONS` to each world's observations, from `first` on."""
    for world in range(len(table)):
        out[world, first:] = 0.0
        for at in range(table.shape[1]):
            job = table[world, at]
            if not (job.waiting or job.running):
                break
            values = out[world][first + at * _SEEN_EACH : first + (at + 1) * _SEEN_EACH]
            row, limit_left_s = values.view(SEEN_JOB)[0], job.limit_s - job.done_s
            # A job that outlives its prediction is taken to run as long again, but at most half way to its limit.
            left_s = max(job.predicted_s - job.done_s, min(job.done_s, 0.5 * abs(limit_left_s)))
            row.waiting, row.running, row.pretrain = job.waiting, job.running, job.kind == PRETRAIN
            row.gpus_log2, row.limit_left_log2_h = math.log2(job.gpus), _log2_h(limit_left_s)
            row.predicted_left_log2_h, row.done_log2_h = _log2_h(left_s), _log2_h(job.done_s)
            row.waited_h, row.unsaved_h = job.waited_s / 3600.0, job.unsaved_s / 3600.0
            row.cap, row.draw, row.speed, row.tdp_ratio = job.cap, job.draw, job.speed, job.tdp_w / tdp_w
            row.full_draw, row.lowest_cap, row.lowest_speed = job.full_draw, job.lowest_cap, job.lowest_speed
            row.cap_slope, row.cap_knee = job.cap_slope, job.cap_knee
            row.span, row.network_loss = job.span, job.network_loss
            for column in range(_SEEN_EACH):
                values[column] = min(max(values[column] / _JOB_HALVES[column], -OBSERVATION_LIMIT), OBSERVATION_LIMIT)


@inlined
def unscale_job(observations: Array, at: int, values: Array) -> bool:
    """Write a row of one world's observations to `values`, in its own units. Say whether it holds a job."""
    first = _SEEN + at * _SEEN_EACH
    if first >= len(observations) or observations[first] + observations[first + 1] < 0.5:
        return False
    for column in range(_SEEN_EACH):
        values[column] = observations[first + column] * _JOB_HALVES[column]
    return True


@inlined
def set_priority(actions: Array, at: int, priority: float) -> None:
    """Write a job's priority to one world's scaled actions."""
    actions[_SET + _SET_EACH * at] = min(max(priority / _TOP_PRIORITY, -1.0), 1.0)


@inlined
def set_cap(actions: Array, at: int, cap: float, hold: bool) -> None:
    """Write a job's cap, and whether to hold it, to one world's scaled actions."""
    actions[_SET + _SET_EACH * at + 1] = min(max((cap - _CAP_MIDDLE) / _CAP_HALF, -1.0), 1.0)
    actions[_SET + _SET_EACH * at + 2] = 1.0 if hold else -1.0


@jit_entry
def set_site(values: Array, servers: int, hold_limit: bool, controls: Records[Control], margins: Array) -> None:
    """Set each world's controls and margin from its row of `ACTIONS` in their own units."""
    for world in range(len(values)):
        cap, cap_inference, sleep_minutes, spare_share, margin = values[world]
        control = controls[world]
        control.cap_pretrain, control.cap_finetune, control.cap_inference = cap, cap, cap_inference
        control.sleep_after_s = 60.0 * sleep_minutes if sleep_minutes < NEVER_MINUTES - 1e-4 else math.inf
        control.spare_servers, control.hold_limit = math.floor(spare_share * servers + 0.5), hold_limit
        margins[world] = margin if margin < NEVER_MARGIN - 1e-4 else math.inf


@jit_entry
def read_job_actions(actions: Array, first: int, out: Array) -> None:
    """Turn scaled actions, from `first` on, into priorities, caps and holds: by world, by those three, and by row."""
    for world in range(len(actions)):
        for at in range(out.shape[2]):
            own = first + _SET_EACH * at
            priority, cap, hold = actions[world, own], actions[world, own + 1], actions[world, own + 2]
            out[world, 0, at] = _TOP_PRIORITY * min(max(priority, -1.0), 1.0)
            out[world, 1, at] = min(_CAP_MIDDLE + _CAP_HALF * max(cap, -1.0), 1.0)
            out[world, 2, at] = hold > HOLD_ABOVE
