"""A queue's advice as changes to waiting jobs. None can keep a job from starting or from ending in its time."""

import math
from typing import Any, NamedTuple

from racktwin.agents.advice.squeue import COMMENT, SlurmJob
from racktwin.watch.record import Change

_CAP_STEP_W = 10
_TOP_PRIORITY = 0xFFFFFFFD
_WITHDRAWN = "no advice stands for it"


def _fields(job: SlurmJob) -> dict[str, str]:
    return {"Nice": str(job.nice), "TimeLimit": f"{job.limit_s / 60:.0f}", "Comment": job.comment}


class LiveJob(NamedTuple):
    """A job that waits or runs, and its fields as its owner set them: any value that `watch` never wrote."""

    job: SlurmJob
    original: dict[str, str]

    @classmethod
    def of(cls, job: SlurmJob, originals: dict[tuple[str, str], str]) -> "LiveJob":
        return cls(job, {field: originals.get((field, value), value) for field, value in _fields(job).items()})

    @property
    def own_priority(self) -> int:
        return self.job.priority + self.job.nice - int(self.original["Nice"])

    def as_submitted(self) -> dict[str, Any]:
        """Return the fields of `squeue --json` without the changes, so that advice does not feed on itself."""
        limit = int(self.original["TimeLimit"])
        return {"priority": self.own_priority, "time_limit": limit, "comment": self.original["Comment"]}


def _order(waiting: dict[str, LiveJob], ranked: list[str], first_jobs: int) -> dict[str, int]:
    """Return the nice values that put the first jobs in order ahead of the others. No job's priority falls."""
    nice, below = {}, max((waiting[job].own_priority for job in ranked[first_jobs:]), default=0)
    for job in reversed(ranked[:first_jobs]):
        own = waiting[job].own_priority
        below = max(min(below + 1, _TOP_PRIORITY), own)
        nice[job] = max(own - below, -(2**31 - 3))
    return nice


def _cap(one: LiveJob, advice: dict[str, Any]) -> dict[str, str]:
    """Return the comment that the prolog reads, and a time limit that covers the cap. An owner's comment stays."""
    cap_w, set_w = advice["gpu_cap_w"], one.job.booked_cap_w
    if one.original["Comment"] or not cap_w:
        return {}
    minutes = math.ceil((advice["time_limit_s"] or 0) / 60)
    if set_w and 0 < abs(cap_w - set_w) < _CAP_STEP_W:
        return {"TimeLimit": f"{max(minutes, one.job.limit_s / 60):.0f}", "Comment": one.job.comment}
    return {"TimeLimit": str(minutes), "Comment": f"{COMMENT}:cap={cap_w}"}


def _steps(one: LiveJob, wanted: dict[str, str], reason: str) -> list[Change]:
    """Return the changes in an order after each of which the job may start.

    A time limit grows before the cap is set. It shrinks only a round after the cap was lifted, since the job may
    have started under the old cap in between.
    """
    now, target = _fields(one.job), one.original | wanted
    if target["Comment"] != now["Comment"] and int(target["TimeLimit"]) < int(now["TimeLimit"]):
        target["TimeLimit"] = now["TimeLimit"]
    if not one.job.priority:
        # A hold is a priority of 0, which priority/basic would add the new nice value to.
        target["Nice"] = now["Nice"]
    return [
        Change(one.job.id, one.job.submit_s, field, one.original[field], value, reason)
        for field, value in target.items()
        if value != now[field]
    ]


def changes(live: dict[str, LiveJob], advice: list[dict[str, Any]], first_jobs: int) -> list[list[Change]]:
    """Return for each job the changes that follow the advice, and that undo earlier ones where it no longer stands.

    Only `first_jobs` at the head of the order are changed, which bounds the load on Slurm's controller. Arrays,
    heterogeneous jobs, and jobs with a nice value of their owner's are left alone.
    """
    waiting = {job: one for job, one in live.items() if one.job.pending}
    advised = {one["id"]: one for one in advice if one["position"] and one["id"] in waiting}
    ranked = [job for job in advised if waiting[job].job.single and waiting[job].original["Nice"] == "0"]
    nice = _order(waiting, ranked, first_jobs)
    steps = [
        _steps(one, {"Nice": str(nice[job]), **_cap(one, advised[job])}, advised[job]["reason"])
        if job in nice
        else _steps(one, {}, _WITHDRAWN)
        for job, one in waiting.items()
    ]
    return [own for own in steps if own]
