"""The jobs of `squeue --json`, as Slurm 22.05 and later releases write them."""

import math
import re
from typing import Any, NamedTuple

from racktwin.errors import InputError
from racktwin.telemetry.readers.slurm import counts, plain_number, whole_gpus

COMMENT = "racktwin:"
_HOLDING = {"RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING"}
_READY = ("", "None", "Resources", "Priority", "BeginTime", "Cleaning", "Prolog", "SchedDefer", "WaitingForScheduling")
"""The reasons of a pending job that starts when it gets its turn. With any other, something has to change first."""
_LONGEST_TEXT = 200
FIELDS = (
    "job_id", "array_job_id", "het_job_id", "name", "user_name", "user_id", "partition", "job_state", "state_reason",
    "hold", "priority", "nice", "comment", "submit_time", "eligible_time", "start_time", "end_time", "time_limit",
    "nodes", "node_count", "tasks", "cpus", "sockets_per_node", "array_task_string", "array_max_tasks", "gres_detail",
    "tres_alloc_str", "tres_req_str", "tres_per_job", "tres_per_node", "tres_per_task", "tres_per_socket",
)  # fmt: skip
"""All that is read of a job."""


class SlurmJob(NamedTuple):
    """A job, or all the pending tasks of an array. A time or a limit that Slurm does not state is 0."""

    id: str
    name: str
    user: str
    partition: str
    states: frozenset[str]
    reason: str
    held: bool
    gpus_by_type: dict[str, float]
    """Of one task. GPUs of no stated type are under ""."""
    cpus: float
    tasks: int
    """How many may run at once."""
    single: bool
    """It is no part of an array or of a heterogeneous job."""
    priority: int
    nice: int
    submit_s: float
    eligible_s: float
    start_s: float
    end_s: float
    limit_s: float
    booking: str | None
    booked_cap_w: float | None
    comment: str
    nodes: str
    """The host list of those that it has or had."""

    @property
    def gpus(self) -> float:
        return sum(self.gpus_by_type.values())

    @property
    def holds_gpus(self) -> bool:
        return bool(self.states & _HOLDING)

    @property
    def pending(self) -> bool:
        return "PENDING" in self.states and not self.holds_gpus

    @property
    def ended(self) -> bool:
        return not (self.holds_gpus or self.pending or any("REQUEUE" in state for state in self.states))

    @property
    def ran(self) -> bool:
        """Say whether it has ended after a run. One that was cancelled while it waited has a start, but no nodes."""
        return self.ended and bool(self.nodes) and 0 < self.start_s <= self.end_s

    @property
    def waits_its_turn(self) -> bool:
        return self.pending and not self.held and self.reason in _READY


def _number(job: Any, key: str) -> float:
    value = job.get(key)
    return float(plain_number(int(value) if isinstance(value, str) and value.isdecimal() else value) or 0)


def _text(job: Any, key: str) -> str:
    return str(job.get(key) or "")[:_LONGEST_TEXT].encode("utf-8", "replace").decode()


def _nice(job: Any) -> int:
    """Slurm 22.05 writes a negative one as an unsigned number of 32 bits."""
    nice = job.get("nice")
    return (int(nice if isinstance(nice, int) else _number(job, "nice")) + 2**31) % 2**32 - 2**31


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
    whole = whole_gpus({types[0]: gpus[""]} if list(gpus) == [""] and len(types) == 1 else gpus)
    return {kind[:_LONGEST_TEXT]: count for kind, count in whole.items() if math.isfinite(count)}


def _waiting_tasks(job: Any) -> int:
    """Return how many tasks of a pending array, such as 1-9:2,12%4, may run at once."""
    listed, _, most = str(job.get("array_task_string") or "").partition("%")
    spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", listed)
    count = sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
    return max(min(count, int(most or 0) or int(_number(job, "array_max_tasks")) or count), 1)


def _job(job: Any) -> SlurmJob:
    comment, reason = str(job.get("comment") or ""), _text(job, "state_reason")
    ours = comment.startswith(COMMENT) and comment.isascii()
    cap = re.search(r":cap=([1-9]\d{0,4})(?::|$)", comment) if ours else None
    return SlurmJob(
        id=f"{_number(job, 'job_id'):.0f}",
        name=_text(job, "name"),
        user=_text(job, "user_name") or plain_number(job.get("user_id")),
        partition=_text(job, "partition"),
        states=frozenset(map(str, [job["job_state"]] if isinstance(job["job_state"], str) else job["job_state"])),
        reason=reason,
        held=job.get("hold") is True or reason.startswith(("JobHeld", "Dependency")),
        gpus_by_type=_gpus_by_type(job),
        cpus=_number(job, "cpus"),
        tasks=_waiting_tasks(job),
        single=not (_number(job, "array_job_id") or _number(job, "het_job_id")),
        priority=int(_number(job, "priority")),
        nice=_nice(job),
        submit_s=_number(job, "submit_time"),
        eligible_s=_number(job, "eligible_time"),
        start_s=_number(job, "start_time"),
        end_s=_number(job, "end_time"),
        limit_s=60.0 * _number(job, "time_limit"),
        booking=comment.split(":")[1][:64] if ours else None,
        booked_cap_w=float(cap[1]) if cap else None,
        comment=_text(job, "comment"),
        nodes=str(job.get("nodes") or ""),
    )


def read_squeue(jobs: list[Any]) -> list[SlurmJob]:
    """Return the entries of its list `jobs`, or raise `InputError`."""
    read: list[SlurmJob] = []
    try:
        read.extend(map(_job, jobs))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Entry {len(read) + 1} of the jobs is not as `squeue --json` writes it ({type(error).__name__})."
        ) from None
    return read
