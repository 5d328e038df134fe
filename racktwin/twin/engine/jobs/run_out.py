"""The end of an episode: the scheduler alone runs every job to its end, on a healthy and uncapped site.

The readings keep only what the episode left behind. The part of each job that lay beyond the episode's end even
had it never waited is taken off, since it is the same under any policy and would only thin out their differences.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.constants import OFF, WAKING
from racktwin.twin.engine.jobs.arrivals import first_job_from
from racktwin.twin.engine.jobs.classes import leave_classes
from racktwin.twin.engine.jobs.queue import forget_completions, queued, retest, set_held
from racktwin.twin.engine.jobs.running import catch_up, count_run, nominal_w, schedule_end
from racktwin.twin.engine.jobs.scheduler import can_hold
from racktwin.twin.engine.jobs.server_states import change_state
from racktwin.twin.engine.state.world import World


@inlined
def _subtract_unavoidable_work(w: World) -> None:
    job = w.sched.arrivals - 1
    while job >= 0:
        asked = w.trace[job]
        left_s = asked.submit_s + w.sched.job_shift_s + asked.work_s - w.clock.now_s
        if left_s > 0.0 and can_hold(w, job):
            w.meter.completion_s -= left_s
            w.meter.gpu_hours -= asked.milli_gpus / MILLI_PER_GPU * left_s / 3600.0
            w.meter.work_gpu_h -= asked.milli_gpus / MILLI_PER_GPU * left_s / 3600.0
            w.meter.work_kwh -= nominal_w(w.jobs, asked.milli_gpus, asked.power_share) * left_s / 3.6e6
        job = job - 1 if left_s > 0.0 else asked.earlier_longer


@inlined
def _drop_decisions(w: World) -> None:
    """Lift jobs' own caps and their holds. The queue keeps its order."""
    w.control.hold_limit, w.sched.decided = 0.0, 0
    w.power.has_budgets, w.power.cap_delay_s, w.jobs.caps_due_s = 0, 0.0, math.inf
    for r in range(w.jobs.runs_used):
        w.jobs.caps_stale |= w.running[r].cap > 0.0 or w.running[r].feed_cap < 1.0
        w.running[r].cap, w.running[r].feed_cap = 0.0, 1.0
    for q in range(len(w.queues)):
        for position in range(w.queues[q].length):
            entry = queued(w, w.queues[q], position)
            entry.cap = 0.0
            if entry.held:
                set_held(w, entry, 0)
                retest(w)


@kernel
def begin_run_out(w: World) -> None:
    """Stop arrivals and faults, and lift all that holds jobs back."""
    jobs, inference = w.jobs, w.inference
    control = w.control
    w.sched.arrivals = max(first_job_from(w, w.clock.now_s), w.sched.next_job)
    _subtract_unavoidable_work(w)
    if jobs.classed:
        leave_classes(w)
    jobs.may_class = 0
    _drop_decisions(w)
    control.cap_pretrain = control.cap_finetune = control.cap_inference = control.admit = 1.0
    control.sleep_after_s = w.faults.failure_s = inference.update_s = w.sched.priorities_s = math.inf
    inference.active = w.faults.server_faults = w.power.emergency = w.sched.prioritised = 0
    inference.serving_gpus = inference.served_gpus = inference.unserved_gpus = 0.0
    for s in range(len(w.server)):
        if w.server[s].status == OFF:
            w.server[s].off_for = 0
            change_state(w, s, WAKING)
    for n in range(len(w.switch)):
        w.switch[n].working, jobs.flows_changed = 1.0, 1
    for r in range(jobs.runs_used):
        run = w.running[r]
        if run.job >= 0:
            catch_up(w.clock, run)
            count_run(jobs, run, -1.0)
            run.left_s, run.efficiency, run.throttle = run.left_s * run.efficiency, 1.0, 1.0
            count_run(jobs, run, 1.0)
            schedule_end(w, r)
    forget_completions(jobs)


@kernel
def run_out_until_s(w: World) -> float:
    """Return how far to run next; that is now once nothing runs or boots."""
    until_s = w.cluster.timer_s + 1.0 if w.cluster.timer_s < math.inf else w.clock.now_s
    for r in range(w.jobs.runs_used):
        if w.running[r].job >= 0:
            until_s = max(until_s, w.end_s[r] + 1.0)
    return until_s
