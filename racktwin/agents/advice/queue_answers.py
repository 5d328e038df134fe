"""A queue's plan as an answer: for each job what to do and why, and for the site a verdict."""

import math
from typing import Any

import numpy as np
import pandas as pd

from racktwin.agents.advice.jobs import iso
from racktwin.agents.advice.queue_jobs import MOST_WAITING, runs
from racktwin.agents.advice.queue_plan import Course, QueuePlan
from racktwin.agents.advice.squeue import SlurmJob
from racktwin.envs.dispatch.snapshot import LEAD_S
from racktwin.twin import meter
from racktwin.twin.site.catalogue import Accelerator
from racktwin.twin.site.constraints import groups_of_type
from racktwin.twin.site.layout import Layout
from racktwin.wording import counted

_NOTICED_SHARE = 0.01
"""A cap that is lower than it would be without the limit, by this share of TDP, is put down to the limit."""


def gpu_of(layout: Layout, job: SlurmJob) -> Accelerator:
    """Return the GPU that a job names, or else the first of its partition, or else of the site."""
    named = [group for kind in job.gpus_by_type if kind for group in groups_of_type(layout, kind)]
    groups = layout.gpu_groups
    return (named or [group for group in groups if job.partition in group.spec.partitions] or groups)[0].gpu


def _span(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def _left_alone(job: SlurmJob, now_s: float, weighed: bool) -> str:
    if job.pending and not job.waits_its_turn:
        return f"Slurm keeps it back ({job.reason or 'held'}), so it has no place in the order."
    if job.pending and job.eligible_s > now_s:
        return f"It may not start for another {_span(job.eligible_s - now_s)}."
    if weighed:
        return "The site file has no servers that could hold it."
    return f"It is not among the first {MOST_WAITING:,} jobs and tasks that wait."


def _action(job: SlurmJob, row: Any) -> str:
    if runs(job):
        return "preempt" if not row.waiting and not row.running else "run"
    return "start" if row.running else "hold" if row.held else "wait"


def _cap_w(row: Any, gpu: Accelerator) -> int:
    return math.floor(max(row.cap * (row.tdp_w or gpu.tdp_w), gpu.min_cap_w) + 1e-3)


def _time_limit_s(job: SlurmJob, cap_w: int, gpu: Accelerator) -> float | None:
    """Return a limit that covers a cap. At worst, a job's speed falls as the power that it has above idle does."""
    own_w = min(job.booked_cap_w or gpu.tdp_w, gpu.tdp_w)
    if not (job.limit_s and gpu.idle_w < cap_w < own_w):
        return None
    return 60.0 * math.ceil(job.limit_s / 60.0 * (own_w - gpu.idle_w) / (cap_w - gpu.idle_w))


def _why_there(job: SlurmJob, row: Any, action: str, place: str, stopped: bool) -> str:
    left_s = max(row.predicted_s - row.done_s, 0.0)
    facts = counted(job.gpus, "GPU")
    facts += f" for a likely {_span(left_s)}" if job.limit_s else " with no time limit"
    if action == "preempt":
        why = "the lowest caps do not meet the request" if stopped else "a waiting job's delay costs more"
        return f"Pre-empt it: {why}. It loses the {_span(row.unsaved_s)} since its last checkpoint."
    if action == "run":
        return "Keep it running."
    if action == "hold":
        why = "the lowest caps do not meet the request" if stopped else "its progress is worth less than its power"
        return f"Hold it back: {why}."
    ranked = "it has waited too long to be passed" if row.priority == math.inf else facts
    return f"{place}: {ranked}, after {_span(row.waited_s)} in the queue. " + (
        "There is room to start it." if action == "start" else "It waits for GPUs."
    )


def _why_capped(job: SlurmJob, row: Any, cap_w: int, tdp_w: float) -> str:
    if cap_w >= tdp_w:
        return "No cap: one would cost more in delay than it saves."
    if row.cap < row.free_cap - _NOTICED_SHARE:
        why = "to hold the power limit"
    elif job.booked_cap_w and cap_w >= job.booked_cap_w - 1:
        why = "as its comment asks"
    else:
        why = "where the energy saved outweighs the delay"
    return f"Cap it at {cap_w:,} W, {why}" + f"; it keeps {row.speed:.0%} of its speed" * bool(row.running) + "."


def _by_job(plan: QueuePlan, table: pd.DataFrame | None) -> dict[int, Any]:
    """Return a row for each of Slurm's jobs, with its `position`. Of an array's tasks, the first stands for all."""
    if table is None or table.empty:
        return {}
    table = table.assign(listed=plan.inputs.jobs["listed"], stopped=table.index.isin(plan.stopped) & (table.held > 0))
    table = table.sort_index().sort_values("priority", ascending=False, kind="stable").drop_duplicates("listed")
    return {row.listed: row for row in table.itertuples()}


def job_answers(plan: QueuePlan, jobs: list[SlurmJob], now_s: float) -> list[dict[str, Any]]:
    """Return the advice for each job with GPUs: waiting ones in their order, then running ones, then the rest."""
    layout, now, later = Layout(plan.task.site), _by_job(plan, plan.advised.now), _by_job(plan, plan.advised.in_request)
    positions = {at: place for place, at in enumerate((at for at in now if jobs[at].pending), 1)}
    answers, weighed = [], set(plan.inputs.jobs["listed"])
    others = [at for at, job in enumerate(jobs) if at not in now and job.gpus and (job.pending or runs(job))]
    for at in [*positions, *(at for at in now if at not in positions), *others]:
        job, row, gpu = jobs[at], now.get(at), gpu_of(layout, jobs[at])
        answer: dict[str, Any] = {
            **{key: getattr(job, key) for key in ("id", "name", "user", "gpus", "tasks")},
            "state": "waiting" if job.pending else "running",
            "position": positions.get(at),
            **{"action": "leave", "gpu_cap_w": None, "speed": None, "time_limit_s": None, "in_request": None},
            "reason": _left_alone(job, now_s, at in weighed),
        }
        if row:
            action, cap_w, tdp_w = _action(job, row), _cap_w(row, gpu), row.tdp_w or gpu.tdp_w
            reason = _why_there(job, row, action, f"Number {positions.get(at)} of {len(positions):,}", row.stopped)
            if action not in ("preempt", "hold"):
                answer |= {"gpu_cap_w": cap_w if cap_w < tdp_w else None, "speed": row.speed if row.running else None}
                answer["time_limit_s"] = _time_limit_s(job, cap_w, gpu)
                reason += f" {_why_capped(job, row, cap_w, tdp_w)}"
            answer |= {"action": action, "reason": reason}
        if then := later.get(at):
            action = "run" if then.running else "preempt" if not then.waiting else "hold" if then.held else "wait"
            answer["in_request"] = {"action": action, "gpu_cap_w": _cap_w(then, gpu) if then.running else None}
        answers.append(answer)
    return answers


def _share(advised: Course, as_is: Course, steps: Any) -> float | None:
    whole = as_is.readings["work_gpu_h"][steps].sum()
    return float(advised.readings["work_gpu_h"][steps].sum() / whole) if whole > 0 else None


def power_answer(plan: QueuePlan) -> dict[str, Any]:
    """Return the first step's figures. Work that the advice leaves undone is charged at the env's price for it."""
    advised, as_is = plan.advised, plan.as_is
    undone_kw = (meter.per_hour(as_is.readings, "work_kwh") - meter.per_hour(advised.readings, "work_kwh"))[0]
    return {
        "as_is_kw": float(as_is.kw[0]),
        "advised_kw": float(advised.kw[0]),
        "work_share": _share(advised, as_is, slice(1)),
        "saved_kw": float(as_is.kw[0] - advised.kw[0] - plan.task.overhead * undone_kw),
    }


def request_answer(plan: QueuePlan, limit_kw: float, now_s: float) -> dict[str, Any]:
    steps, edges_s = plan.requested, plan.edges_s - LEAD_S + now_s
    then = plan.advised.in_request
    assert then is not None
    stopped = then[then.index.isin(plan.stopped)]
    return {
        "limit_kw": limit_kw,
        "start": iso(edges_s[:-1][steps][0]),
        "end": iso(edges_s[1:][steps][-1]),
        "met": not plan.over_limit(plan.advised)[steps].any(),
        "peak_kw": float(plan.advised.kw[steps].max()),
        "work_share": _share(plan.advised, plan.as_is, steps),
        "jobs_held": int(stopped["waiting"].sum()),
        "jobs_preempted": int((stopped["waiting"] == 0).sum()),
    }


def timeline(plan: QueuePlan, now_s: float) -> list[dict[str, Any]]:
    columns = zip(plan.edges_s, np.diff(plan.edges_s), plan.limit_kw, plan.as_is.kw, plan.advised.kw, strict=False)
    return [
        {
            "time": iso(now_s + start_s - LEAD_S),
            "seconds": float(seconds),
            "limit_kw": float(limit_kw) if limit_kw < math.inf else None,
            "as_is_kw": float(as_is_kw),
            "advised_kw": float(advised_kw),
        }
        for start_s, seconds, limit_kw, as_is_kw, advised_kw in columns
    ]


def _work(share: float | None) -> str:
    return "" if share is None else f" Jobs do {share:.0%} of the work that they would without advice."


def verdict(plan: QueuePlan, power: dict[str, Any], request: dict[str, Any] | None) -> str:
    if request and request["met"]:
        held, stopped = request["jobs_held"], request["jobs_preempted"]
        means = (
            f"with caps, {counted(held, 'job')} held and {stopped:,} pre-empted"
            if held + stopped
            else "without stopping jobs"
        )
        return (
            f"The request for {request['limit_kw']:,.0f} kW is met {means}: the site draws at most "
            f"{request['peak_kw']:,.0f} kW.{_work(request['work_share'])}"
        )
    if request:
        return (
            f"The request for {request['limit_kw']:,.0f} kW cannot be met "
            f"{'even with every job stopped' if plan.preempt else 'by caps alone'}. With the lowest caps the site "
            f"draws up to {request['peak_kw']:,.0f} kW."
        )
    limit_kw, text = (
        plan.limit_kw[0],
        f"The advice draws {power['advised_kw']:,.0f} kW against {power['as_is_kw']:,.0f}",
    )
    if limit_kw == math.inf:
        text += " without it. The site has no power limit now."
    else:
        broken = plan.over_limit(plan.advised)[0]
        text += f" without it, and {'still breaks' if broken else 'holds'} the limit of {limit_kw:,.0f} kW."
    return text + _work(power["work_share"])
