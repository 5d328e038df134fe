"""GPUs that others hold: from `squeue --json`, or as plain counts."""

import math
from typing import Any, NamedTuple

import pandas as pd

from racktwin.agents.advice.jobs import MAX_GPUS
from racktwin.errors import InputError
from racktwin.telemetry.slurm import count_gpus, plain_number

COMMENT = "racktwin:"
FOREVER_S = 1e11


class Held(NamedTuple):
    """`booking` names one that this job may have, which then counts in its place."""

    start_s: float
    end_s: float
    gpus: float
    gpu_type: str | None = None
    booking: str | None = None


def from_squeue(jobs: list[Any], now_s: float) -> list[Held]:
    """Return running jobs until their limits, and pending ones from when Slurm expects them to start, or else now."""
    try:
        tres = pd.Series([job.get("tres_alloc_str") or job.get("tres_req_str") or "" for job in jobs], dtype="str")
        held, types = [], tres.str.extract(r"gres/gpu:([\w.-]+)=")[0]
        for job, gpus, gpu_type in zip(jobs, count_gpus(tres), types, strict=True):
            states = set([job["job_state"]] if isinstance(job["job_state"], str) else job["job_state"])
            start_s, end_s, minutes = (
                float(plain_number(job.get(key)) or 0) for key in ("start_time", "end_time", "time_limit")
            )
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
