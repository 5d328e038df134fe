"""A world's waiting and running jobs as a table, and decisions for its rows. `Twin` offers both.

The table holds what a real scheduler could know. It never holds a job's true duration, nor how it would respond to
a cap at which no earlier table showed it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from racktwin.jit import by_reference, inlined, jit_entry, prefetch
from racktwin.jit.records import Array, Float32, Int8, Int32, Record, Records, scratch
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.fabric.placement import most_idle
from racktwin.twin.engine.jobs.cap_response import cap_w
from racktwin.twin.engine.jobs.caps import budget_w
from racktwin.twin.engine.jobs.checkpoints import checkpoints
from racktwin.twin.engine.jobs.classes import catch_up_member
from racktwin.twin.engine.jobs.occupancy import shape
from racktwin.twin.engine.jobs.prefetch import fetch_entry
from racktwin.twin.engine.jobs.queue import queued, set_held
from racktwin.twin.engine.jobs.running import waited_s
from racktwin.twin.engine.jobs.stopping import checkpointed_s
from racktwin.twin.engine.state.jobs import QueuedJob, RunningJob
from racktwin.twin.engine.state.world import Batch, World, world_of
from racktwin.twin.run_times import SCRIPT, USER, RunTimeHistory, group_evidence, site_used_share

_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0
_AHEAD = 8
"""A job's data is requested so many rows before it is read."""


class ActiveJob(Record):
    """A job with GPUs that waits or runs. A row that has neither flag set is empty, and all zeros."""

    waiting: Int8 = scratch("flag", "Whether it waits")
    running: Int8 = scratch("flag", "Whether it runs")
    held: Int8 = scratch("flag", "Whether it is held back")
    kind: Int8 = scratch("code", "0 pre-training, 1 fine-tuning, 2 inference")
    span: Int8 = scratch("code", "How far up a fabric it reaches, or would on the idle servers: one of `SPANS`")
    job: Int32 = scratch("index", "Its row in `Inputs.jobs`")
    user: Int32 = scratch("index", "A number for its user, or else its team; -1 if it has neither")
    gpus: Float32 = scratch("GPUs", "Its size")
    limit_s: Float32 = scratch("s", "Its requested time")
    predicted_s: Float32 = scratch("s", "Its whole run time without a cap, as finished jobs suggest")
    done_s: Float32 = scratch("s", "The work that it has done, in seconds without a cap")
    unsaved_s: Float32 = scratch("s", "The part of that since its last checkpoint, which pre-emption would lose")
    waited_s: Float32 = scratch("s", "Its time in the queue so far")
    priority: Float32 = scratch("number", "Its present priority")
    cap: Float32 = scratch("share", "The cap in force over TDP, if it runs")
    draw: Float32 = scratch("share", "What each of its GPUs draws over TDP, if it runs")
    speed: Float32 = scratch("share", "Its present speed over that without a cap, if it runs")
    network_loss: Float32 = scratch("share", "What the network takes of its speed beside that, if it runs")
    full_draw: Float32 = scratch("share", "Its draw when it was last seen at full speed in this run; else 0")
    lowest_cap: Float32 = scratch("share", "The lowest cap at which it has been seen in this run")
    lowest_speed: Float32 = scratch("share", "Its speed at that cap")
    tdp_w: Float32 = scratch("W", "Of the GPUs that it runs on")
    cap_slope: Float32 = scratch("ratio", "The catalogue's figure for its workload; 0 if it has none")
    cap_knee: Float32 = scratch("ratio", "The same")


@inlined
def _list_slots(w: World, slots: Array) -> int:
    """Fill `slots` with the table's jobs: runs by their row, and then -1 less the row of each queued job.

    Where there are too many, waiting jobs get at least a quarter of the rows, and each kind is shown from a place that
    moves on with the clock. Return the rows that are used.
    """
    running = waiting = used = 0
    for q in range(len(w.queues)):
        # A queue is for GPU jobs or for CPU jobs.
        waiting += w.queues[q].length * (not queued(w, w.queues[q], 0).cores)
    if w.jobs.runs_used + waiting <= len(slots):
        running = w.jobs.runs_used  # All fit, so an upper bound will do.
    else:
        for r in range(w.jobs.runs_used):
            running += w.running[r].job >= 0 and not w.running[r].cores
    shown = min(running, len(slots) - min(waiting, len(slots) // 4))
    turn = (w.clock.now_s / 300.0 * _GOLDEN) % 1.0
    at = int(turn * running) if shown < running else 0
    for r in range(w.jobs.runs_used):
        if w.running[r].job >= 0 and not w.running[r].cores:
            if at < shown:
                slots[used], used = r, used + 1
            at = at + 1 if at + 1 < running else 0
    shown = min(waiting, len(slots) - used)
    at = int(turn * waiting) if shown < waiting else 0
    for q in range(len(w.queues)):
        queue = w.queues[q]
        for position in range(0 if queued(w, queue, 0).cores else queue.length):
            if at < shown:
                slots[used], used = -1 - queue.first - ((queue.head + position) & queue.mask), used + 1
            at = at + 1 if at + 1 < waiting else 0
    return used


@inlined
def _fetch_job(w: World, history: RunTimeHistory, slot: int) -> None:
    """Request a job's entries in the arrays that are as long as the trace, and so are seldom in the cache."""
    job = w.running[slot].job if slot >= 0 else w.queue[-1 - slot].job
    fetch_entry(w.trace, job)
    fetch_entry(w.cap_response, job)
    for level in (USER, SCRIPT):
        fetch_entry(history.group[level], job)
        fetch_entry(history.earlier[level], job)


@inlined
def _describe_run(w: World, run: RunningJob, row: ActiveJob) -> None:
    pool = w.pool[run.pool]
    left_s = max(run.left_s - (w.clock.now_s - run.since_s) * run.speed * run.throttle, 0.0)
    done_s = max(run.total_s - left_s - run.restart_s, 0.0) * run.efficiency
    row.running, row.held, row.job, row.priority = 1, run.held, run.job, run.priority
    row.done_s, row.waited_s = w.trace[run.job].work_s - run.work_s + done_s, waited_s(run)
    row.unsaved_s = done_s - checkpointed_s(run, done_s, checkpoints(w.faults, pool, run)[0])
    row.cap, row.draw = cap_w(w, run, w.jobs.cap_scale) / pool.tdp_w, (run.dynamic_w + pool.idle_w) / pool.tdp_w
    row.speed, row.tdp_w = run.speed / (run.pool_speed * run.network), pool.tdp_w
    row.span, row.network_loss = run.span, 1.0 - run.network
    if row.speed > 1.0 - 1e-6:
        run.full_draw = row.draw
    if row.cap < run.lowest_cap:
        run.lowest_cap, run.lowest_speed = row.cap, row.speed
    row.full_draw, row.lowest_cap, row.lowest_speed = run.full_draw, run.lowest_cap, run.lowest_speed


@inlined
def _queued_s(w: World, entry: QueuedJob) -> float:
    return w.clock.now_s - entry.submit_s - entry.ran_s


@inlined
def _describe_queued(w: World, entry: QueuedJob, row: ActiveJob) -> None:
    row.waiting, row.held, row.job, row.priority = 1, entry.held, entry.job, entry.priority
    row.done_s, row.waited_s = w.trace[entry.job].work_s - entry.work_s, _queued_s(w, entry)


@inlined
def _foresee_spans(w: World, rows: Records[ActiveJob]) -> None:
    """Give each waiting job the lowest level under which enough servers are idle, counted as the first pool's."""
    in_domain, on_leaf, in_pod = most_idle(w)
    for row in rows:
        if row.waiting:
            servers = shape(w.pool[0], w.trace[row.job].milli_gpus)[0]
            row.span = int(servers > in_domain) + int(servers > on_leaf) + int(servers > in_pod)


@inlined
def _mark(w: World, unfinished: Array, value: bool) -> None:
    for r in range(w.jobs.runs_used):
        if w.running[r].job >= 0:
            unfinished[w.running[r].job] = value
    for q in range(len(w.queues)):
        for position in range(w.queues[q].length):
            unfinished[queued(w, w.queues[q], position).job] = value


@inlined
def _predict(w: World, rows: Records[ActiveJob], history: RunTimeHistory, unfinished: Array, groups: Array) -> None:
    """`groups` holds each group's newest job in the table, or 0, and then its evidence. It is left all zeros."""
    _mark(w, unfinished, True)
    # Jobs at the gate have arrived, and are in no queue.
    usual = site_used_share(history, unfinished, w.sched.next_gated if w.sched.gated else w.sched.next_job)
    for row in rows:
        for level in (USER, SCRIPT):
            group = history.group[level, row.job]
            groups[group, 0] = max(groups[group, 0], row.job)
    for row in rows:
        share = usual
        for level in (USER, SCRIPT):
            group = history.group[level, row.job]
            if groups[group, 2] == 0.0:
                groups[group, 1], groups[group, 2] = group_evidence(history, unfinished, level, int(groups[group, 0]))
            share = groups[group, 1] + groups[group, 2] * share
        row.predicted_s = share * row.limit_s
    for row in rows:
        for level in (USER, SCRIPT):
            groups[history.group[level, row.job], 0] = groups[history.group[level, row.job], 2] = 0.0
    _mark(w, unfinished, False)


@jit_entry
def read_jobs(
    batch: Batch, history: RunTimeHistory, unfinished: Array, groups: Array, slots: Array, table: Array
) -> None:
    """Fill a zeroed table, by world and row. The arguments between are from `prediction_scratch`, and a row of ints."""
    b = by_reference(batch)
    for i in range(len(table)):
        w = by_reference(world_of(b, i, 0))
        used = _list_slots(w, slots)
        for at in range(min(used, _AHEAD)):
            _fetch_job(w, history, slots[at])
        for at in range(used):
            if at + _AHEAD < used:
                _fetch_job(w, history, slots[at + _AHEAD])
            row = table[i, at]
            if slots[at] >= 0:
                catch_up_member(w, slots[at])
                _describe_run(w, w.running[slots[at]], row)
            else:
                _describe_queued(w, w.queue[-1 - slots[at]], row)
            asked = w.trace[row.job]
            row.kind, row.user, row.gpus = asked.kind, asked.user, asked.milli_gpus / MILLI_PER_GPU
            row.limit_s = asked.limit_s
            prefetch(groups, history.group[SCRIPT, row.job] * groups.strides[0])
            if len(w.cap_response):
                row.cap_slope, row.cap_knee = w.cap_response[row.job].slope, w.cap_response[row.job].knee
        if len(w.fabric):
            _foresee_spans(w, table[i, :used])
        _predict(w, table[i, :used], history, unfinished, groups)


def prediction_scratch(history: RunTimeHistory) -> tuple[NDArray, NDArray]:
    """Return the arrays `unfinished` and `groups` of `read_jobs`."""
    return np.zeros(len(history.used), bool), np.zeros((history.group.max(initial=0) + 1, 3))


@jit_entry
def write_decisions(batch: Batch, slots: Array, decisions: Array, margins: Array, max_wait_s: float) -> None:
    """Note each world's `decisions`: priorities, caps and holds, each by row. NaN leaves one as it is."""
    b = by_reference(batch)
    for i in range(len(margins)):
        w = by_reference(world_of(b, i, 0))
        w.sched.decided, w.sched.preempt_margin = 1, margins[i]
        for at in range(_list_slots(w, slots)):
            priority, cap, hold, runs = decisions[i, 0, at], decisions[i, 1, at], decisions[i, 2, at], slots[at] >= 0
            run, entry = w.running[slots[at] if runs else 0], w.queue[0 if runs else -1 - slots[at]]
            if (waited_s(run) if runs else _queued_s(w, entry)) >= max_wait_s:
                priority, hold = np.float32(math.inf), np.float32(0.0)
            if not math.isnan(priority):
                w.sched.prioritised, w.sched.priorities_s = 0, math.inf
            if runs:
                run.priority = run.priority if math.isnan(priority) else priority
                run.cap, run.held = run.cap if math.isnan(cap) else cap, run.held if math.isnan(hold) else hold > 0.0
            else:
                entry.priority = entry.priority if math.isnan(priority) else priority
                entry.cap = entry.cap if math.isnan(cap) else cap
                set_held(w, entry, entry.held if math.isnan(hold) else int(hold > 0.0))


@jit_entry
def read_headroom(batch: Batch, headroom_w: Array) -> None:
    """Write what each world's servers may add to their draw under its power limit."""
    b = by_reference(batch)
    for i in range(len(headroom_w)):
        w = by_reference(world_of(b, i, 0))
        headroom_w[i] = budget_w(w) - w.cluster.drawn_w
