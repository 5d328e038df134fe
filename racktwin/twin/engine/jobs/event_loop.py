"""The job side of a step: every arrival, end, boot and failure at its exact time, in order."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import FINETUNE, INFERENCE, PRETRAIN
from racktwin.twin.engine.fabric.sharing import share_links
from racktwin.twin.engine.jobs.arrivals import arrive, gate_opens_s, open_inbox
from racktwin.twin.engine.jobs.cap_response import site_swing_w
from racktwin.twin.engine.jobs.caps import budget_w, caps_act, settle_caps
from racktwin.twin.engine.jobs.class_caps import apply_kind_caps
from racktwin.twin.engine.jobs.classes import leave_classes
from racktwin.twin.engine.jobs.inference import serve
from racktwin.twin.engine.jobs.preemption import carry_out_decisions
from racktwin.twin.engine.jobs.priority import rank_all
from racktwin.twin.engine.jobs.queue import collect_completions, pop_completion, retest
from racktwin.twin.engine.jobs.running import count_time, finish
from racktwin.twin.engine.jobs.scheduler import schedule
from racktwin.twin.engine.jobs.server_states import fire_timers, manage_sleep
from racktwin.twin.engine.reliability.maintenance import apply_maintenance
from racktwin.twin.engine.reliability.server_failures import try_failure
from racktwin.twin.engine.state.world import World

_COMPLETION_HORIZON_S = 3600.0


@inlined
def _take_controls(w: World) -> None:
    sched, jobs, inference = w.sched, w.jobs, w.inference
    control = w.control
    if sched.backfill != int(control.backfill) or sched.placement != int(control.placement):
        sched.backfill, sched.placement = int(control.backfill), int(control.placement)
        retest(w)
    most = w.power.emergency_cap if w.power.emergency else 1.0
    caps = (min(control.cap_pretrain, most), min(control.cap_finetune, most), min(control.cap_inference, most))
    if control.hold_limit or jobs.budget_w < math.inf or w.power.has_budgets:
        jobs.budget_w, jobs.checked_w = budget_w(w) if control.hold_limit else math.inf, 0.0
        if jobs.budget_w == math.inf and jobs.cap_scale < 1.0:
            jobs.cap_scale, jobs.caps_stale = 1.0, 1
    if most != jobs.most_cap:
        jobs.most_cap, jobs.caps_stale = most, 1
    if caps[0] != jobs.caps[PRETRAIN] or caps[1] != jobs.caps[FINETUNE] or caps[2] != jobs.caps[INFERENCE]:
        jobs.caps[PRETRAIN], jobs.caps[FINETUNE], jobs.caps[INFERENCE] = caps
        for slot in range(len(jobs.known_demand)):
            jobs.known_demand[slot] = -1.0
        if w.power.cap_delay_s > 0.0 or w.power.has_budgets:
            jobs.caps_stale = 1
        elif not sched.decided:
            apply_kind_caps(w)
        if inference.active:
            inference.update_s, inference.reload = w.clock.now_s, 1


@inlined
def _move_clock(w: World, time_s: float) -> None:
    jobs, hours = w.jobs, (time_s - w.clock.now_s) / 3600.0
    jobs.drawn_j += w.cluster.drawn_w * (time_s - w.clock.now_s)
    if hours > 0.0 and w.cluster.drawn_w + jobs.swing_w > jobs.highest_w:
        jobs.highest_w = max(jobs.highest_w, w.cluster.drawn_w + site_swing_w(jobs))
    w.meter.served_gpu_h += w.inference.served_gpus * hours
    w.meter.unserved_gpu_h += w.inference.unserved_gpus * hours
    w.clock.now_s = time_s
    count_time(w)


@kernel
def run_jobs(w: World, stop_s: float) -> None:
    """Move the clock to `stop_s`, or less far if the list of ended jobs fills up first."""
    clock, sched, jobs, inference, cluster = w.clock, w.sched, w.jobs, w.inference, w.cluster
    for word in range(len(w.coolest_c)):
        w.coolest_c[word] = -math.inf
    _take_controls(w)
    if jobs.classed and (jobs.caps_stale or sched.decided or cluster.maintenance_pending):
        leave_classes(w)
    if cluster.maintenance_pending:
        apply_maintenance(w)
    if sched.inbox_length:
        open_inbox(w)
    if sched.decided:
        carry_out_decisions(w)
    sleeps = w.control.sleep_after_s < math.inf or cluster.asleep > 0
    may_sleep = True
    while True:
        if jobs.completions_until_s < stop_s:
            collect_completions(jobs, w.completion, w.end_s, stop_s + _COMPLETION_HORIZON_S * (not jobs.classed))
        end_s = w.completion[0].time_s if jobs.completions > 0 else math.inf
        submit_s = gate_s = math.inf
        if sched.queue_length < sched.queue_window:
            if sched.next_job < sched.arrivals:
                submit_s = w.trace[sched.next_job].submit_s + sched.job_shift_s
            if sched.gated:
                gate_s = gate_opens_s(w)
        # What ends at `stop_s` belongs to this step, and what arrives then to the next.
        arrival_s = min(submit_s, gate_s, inference.update_s, w.faults.failure_s, sched.priorities_s)
        next_s = min(end_s, cluster.timer_s, arrival_s if arrival_s < stop_s else math.inf)

        if next_s > clock.now_s:
            if sched.changed and (sched.queue_length or sched.as_recorded):
                schedule(w)
                continue
            if jobs.flows_changed:
                share_links(w)
                continue
            if sleeps and (may_sleep or sched.queue_length > 0 or inference.unserved_gpus > 0.0):
                manage_sleep(w, may_sleep)
                may_sleep = False
                next_s = min(next_s, cluster.timer_s)
            if jobs.caps_stale or jobs.budget_w < math.inf or w.power.has_budgets or jobs.caps_due_s < math.inf:
                if caps_act(w) and settle_caps(w):
                    continue
                next_s = min(next_s, jobs.caps_due_s)
            crowded = len(w.ledger) > 0 and jobs.usage_length + len(w.allocation) > len(w.usage)
            if crowded and clock.now_s > clock.step_start_s:
                return
            _move_clock(w, min(next_s, stop_s))
            if next_s > stop_s:
                return

        if end_s <= clock.now_s:
            finish(w, pop_completion(jobs, w.completion))
        elif cluster.timer_s <= clock.now_s:
            fire_timers(w)
        elif inference.update_s <= clock.now_s:
            serve(w, inference.reload != 0)
            inference.reload = 0
        elif w.faults.failure_s <= clock.now_s:
            try_failure(w)
        elif min(submit_s, gate_s) <= clock.now_s:
            arrive(w, gate_s <= clock.now_s)
        elif sched.priorities_s <= clock.now_s:
            rank_all(w)
