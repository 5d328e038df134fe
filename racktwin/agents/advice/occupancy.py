"""GPUs that others hold: from `squeue --json`, or as plain counts."""

import math
import re
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

from racktwin.agents.advice.jobs import MAX_GPUS
from racktwin.errors import InputError
from racktwin.telemetry.readers.slurm import counts, plain_number, whole_gpus

COMMENT = "racktwin:"
FOREVER_S = 1e11
_HOLDING = {"RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING"}
_READY = ("", "None", "Resources", "Priority", "BeginTime", "Cleaning", "Prolog", "SchedDefer", "WaitingForScheduling")
"""The reasons of a pending job that starts when it gets its turn. With any other, something has to change first."""


class Held(NamedTuple):
    """`booking` names one that this job may have, which then counts in its place."""

    start_s: float
    end_s: float
    gpus: float
    gpu_type: str | None = None
    booking: str | None = None


def beyond_booking(held: list[Held], booking: Any) -> list[Held]:
    """Return what all the jobs that name one booking hold outside its time, or together on top of its GPUs."""
    changes: dict[float, float] = defaultdict(float)
    for start_s, end_s, gpus, *_ in (*held, (booking["start_s"], booking["end_s"], -booking["gpus"])):
        changes[start_s] += gpus
        changes[end_s] -= gpus
    parts, gpus = [], 0.0
    for start_s, end_s in pairwise(sorted(changes)):
        gpus += changes[start_s]
        parts += [Held(start_s, end_s, gpus, booking["gpu_type"])] if gpus > 1e-6 else []
    return parts


def _number(job: Any, key: str) -> float:
    return float(plain_number(job.get(key)) or 0)


def _gpus_by_type(job: Any) -> dict[str, float]:
    """Return what a job has, or else what it asked for, which is all that a Slurm without GPU accounting says."""
    nodes, tasks = max(_number(job, "node_count"), 1), max(_number(job, "tasks"), 1)
    times = {"job": 1, "node": nodes, "task": tasks, "socket": nodes * max(_number(job, "sockets_per_node"), 1)}
    asked = [
        {kind: count * times[per] for kind, count in counts(job.get(f"tres_per_{per}") or "").items()} for per in times
    ]
    listed = [job.get("tres_alloc_str"), ",".join(job.get("gres_detail") or ()), job.get("tres_req_str")]
    found = [*(counts(text or "") for text in listed), max(asked, key=lambda own: sum(own.values()))]
    gpus = next(filter(None, found), {})
    # A Slurm that accounts for GPUs but not for their types still says which type was asked for.
    types = next(filter(None, ([kind for kind in own if kind] for own in found)), [])
    return whole_gpus({types[0]: gpus[""]} if list(gpus) == [""] and len(types) == 1 else gpus)


def _waiting_tasks(job: Any) -> int:
    """Return how many tasks of a pending array, such as 1-9:2,12%4, may run at once."""
    listed, _, most = str(job.get("array_task_string") or "").partition("%")
    spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", listed)
    count = sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
    return max(min(count, int(most or 0) or int(_number(job, "array_max_tasks")) or count), 1)


def _span(job: Any, now_s: float) -> tuple[float, float] | None:
    """Return when a job holds its GPUs: a pending one from when Slurm expects it to start, or else from now."""
    states = set([job["job_state"]] if isinstance(job["job_state"], str) else job["job_state"])
    start_s, end_s, minutes = (_number(job, key) for key in ("start_time", "end_time", "time_limit"))
    if states & _HOLDING:
        return now_s, max(end_s, now_s + 60.0) if end_s else FOREVER_S
    reason = str(job.get("state_reason") or "")
    held_back = job.get("hold") is True or reason.startswith(("JobHeld", "Dependency"))
    if "PENDING" not in states or held_back or (reason not in _READY and start_s <= now_s):
        return None
    start_s = max(start_s, _number(job, "eligible_time"), now_s)
    return start_s, start_s + 60.0 * minutes if minutes else FOREVER_S


def from_squeue(jobs: list[Any], now_s: float) -> list[Held]:
    """Return what running jobs hold until their limits, and what pending ones that can start will hold."""
    held = []
    try:
        for job in jobs:
            if span := _span(job, now_s):
                comment, tasks = str(job.get("comment") or ""), _waiting_tasks(job)
                booking = comment.split(":")[1][:64] if comment.startswith(COMMENT) and comment.isascii() else None
                held += [
                    Held(*span, min(gpus * tasks, MAX_GPUS), kind[:200] or None, booking)
                    for kind, gpus in _gpus_by_type(job).items()
                ]
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(f"These jobs are not as `squeue --json` writes them ({type(error).__name__}).") from None
    return [one for one in held if math.isfinite(one.gpus)]
