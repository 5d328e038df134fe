"""GPUs that others hold: from `squeue --json`, or as plain counts."""

import math
import re
from typing import Any, NamedTuple

import pandas as pd

from racktwin.agents.advice.jobs import MAX_GPUS
from racktwin.errors import InputError
from racktwin.telemetry.readers.slurm import counts, plain_number

COMMENT = "racktwin:"
FOREVER_S = 1e11


class Held(NamedTuple):
    """`booking` names one that this job may have, which then counts in its place."""

    start_s: float
    end_s: float
    gpus: float
    gpu_type: str | None = None
    booking: str | None = None

    def beyond(self, booking: Any) -> list["Held"]:
        """Return what it holds before or after the time of its booking, or on top of its GPUs."""
        if booking is None:
            return [self]
        first_s, last_s = max(self.start_s, booking["start_s"]), min(self.end_s, booking["end_s"])
        parts = (
            self._replace(end_s=min(self.end_s, first_s)),
            self._replace(start_s=max(self.start_s, last_s)),
            self._replace(start_s=first_s, end_s=last_s, gpus=self.gpus - math.ceil(booking["gpus"])),
        )
        return [part for part in parts if part.end_s > part.start_s and part.gpus > 0]


def _asked_gpus(job: Any) -> float:
    """Return what a job asked for, which is all that a Slurm says that does not account for GPUs."""
    counts = {"job": 1, "node": job.get("node_count"), "task": job.get("tasks")}
    each = {
        per: re.search(r"gpu(?::[A-Za-z][\w.-]*)?(?:[:=](\d+))?", job.get(f"tres_per_{per}") or "") for per in counts
    }
    return max(
        (float(found[1] or 1) * float(plain_number(counts[per]) or 1) for per, found in each.items() if found),
        default=0.0,
    )


def _waiting_tasks(job: Any) -> int:
    """Return how many tasks of a pending array, such as 1-9:2,12%4, may run at once."""
    listed, _, most = str(job.get("array_task_string") or "").partition("%")
    spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", listed)
    count = sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans)
    return max(min(count, int(most or count)), 1)


def from_squeue(jobs: list[Any], now_s: float) -> list[Held]:
    """Return running jobs until their limits, and pending ones from when Slurm expects them to start, or else now."""
    try:
        tres = pd.Series([job.get("tres_alloc_str") or job.get("tres_req_str") or "" for job in jobs], dtype="str")
        held, types = [], tres.str.extract(r"gres/gpu:([\w.-]+)=")[0]
        for job, gpus, gpu_type in zip(jobs, (sum(counts(text).values()) for text in tres), types, strict=True):
            states = set([job["job_state"]] if isinstance(job["job_state"], str) else job["job_state"])
            start_s, end_s, minutes = (
                float(plain_number(job.get(key)) or 0) for key in ("start_time", "end_time", "time_limit")
            )
            gpus = (gpus or _asked_gpus(job)) * _waiting_tasks(job)
            blocked = str(job.get("state_reason", "")).startswith(("JobHeld", "Dependency"))
            if states & {"RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING"}:
                start_s, end_s = now_s, max(end_s, now_s + 60.0) if end_s else FOREVER_S
            elif "PENDING" in states and not blocked:
                start_s = max(start_s, now_s)
                end_s = start_s + 60.0 * minutes if minutes else FOREVER_S
            else:
                continue
            comment = str(job.get("comment") or "")
            booking = comment.split(":")[1][:64] if comment.startswith(COMMENT) and comment.isascii() else None
            if gpus:
                held.append(Held(start_s, end_s, min(gpus, MAX_GPUS), None if pd.isna(gpu_type) else gpu_type, booking))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(f"These jobs are not as `squeue --json` writes them ({type(error).__name__}).") from None
    return [one for one in held if math.isfinite(one.gpus)]
