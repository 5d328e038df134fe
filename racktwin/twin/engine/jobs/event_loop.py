"""The job side of a step: every arrival, end, boot and failure at its exact time, in order."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.codes import FINETUNE, INFERENCE, PRETRAIN
from racktwin.twin.engine.jobs.arrivals import arrive, gate_opens_s, open_inbox
from racktwin.twin.engine.jobs.inference import serve
from racktwin.twin.engine.jobs.queue import collect_due, pop_due
from racktwin.twin.engine.jobs.running import apply_caps, count_time, finish
from racktwin.twin.engine.jobs.scheduler import schedule
from racktwin.twin.engine.jobs.server_states import fire_timers, manage_sleep
from racktwin.twin.engine.reliability.maintenance import tend
from racktwin.twin.engine.reliability.server_failures import try_failure
from racktwin.twin.engine.state import World

_DUE_HORIZON_S = 3600.0


@inlined
def _take_controls(w: World) -> None:
    site, control = w.site, w.control
    if site.backfill != int(control.backfill) or site.placement != int(control.placement):
        site.backfill, site.placement, site.queue_tested = int(control.backfill), int(control.placement), 0
    most = site.emergency_cap if site.emergency else 1.0
    caps = (min(control.cap_pretrain, most), min(control.cap_finetune, most), min(control.cap_inference, most))
    if caps[0] != site.caps[PRETRAIN] or caps[1] != site.caps[FINETUNE] or caps[2] != site.caps[INFERENCE]:
        site.caps[PRETRAIN], site.caps[FINETUNE], site.caps[INFERENCE] = caps
        apply_caps(w)
        if site.has_service:
            site.service_s, site.reload_service = site.now_s, 1


@inlined
def _move_clock(w: World, time_s: float) -> None:
    site = w.site
    hours = (time_s - site.now_s) / 3600.0
    w.meter.served_gpu_h += site.served_gpus * hours
    w.meter.unserved_gpu_h += site.serving_short_gpus * hours
    site.now_s = time_s
    count_time(site, w.meter)


@kernel
def run_jobs(w: World, stop_s: float) -> None:
    """Move the clock to `stop_s`, or less far if the list of ended jobs fills up first."""
    site = w.site
    _take_controls(w)
    if site.tending:
        tend(w)
    if site.inbox_length:
        open_inbox(w)
    sleeps = w.control.sleep_after_s < math.inf or site.asleep > 0
    may_sleep = True
    while True:
        if site.due_until_s < stop_s:
            collect_due(site, w.due, w.end_s, stop_s + _DUE_HORIZON_S)
        end_s = w.due[0].time_s if site.due_length > 0 else math.inf
        submit_s = gate_s = math.inf
        if site.queue_length < site.queue_window:
            if site.next_job < site.arrivals:
                submit_s = w.trace[site.next_job].submit_s + site.job_shift_s
            if site.gated:
                gate_s = gate_opens_s(w)
        # What ends at `stop_s` belongs to this step, and what arrives then to the next.
        arrival_s = min(submit_s, gate_s, site.service_s, site.failure_s)
        next_s = min(end_s, site.timer_s, arrival_s if arrival_s < stop_s else math.inf)

        if next_s > site.now_s:
            if site.queue_tested < site.queue_length:
                schedule(w)
                continue
            if sleeps and (may_sleep or site.queue_length > 0 or site.serving_short_gpus > 0.0):
                manage_sleep(w, may_sleep)
                may_sleep = False
                next_s = min(next_s, site.timer_s)
            crowded = len(w.ledger) > 0 and site.usage_length + len(w.share) > len(w.usage)
            if crowded and site.now_s > site.step_start_s:
                return
            _move_clock(w, min(next_s, stop_s))
            if next_s > stop_s:
                return

        if end_s <= site.now_s:
            finish(w, pop_due(site, w.due))
        elif site.timer_s <= site.now_s:
            fire_timers(w)
        elif site.service_s <= site.now_s:
            serve(w, site.reload_service != 0)
            site.reload_service = 0
        elif site.failure_s <= site.now_s:
            try_failure(w)
        else:
            arrive(w, gate_s <= site.now_s)
