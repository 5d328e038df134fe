"""A real queue on the site's fabric: the servers that its jobs hold, and the congestion that they will meet."""

import math
from typing import Any

import pandas as pd

from racktwin.agents.advice.queue_jobs import runs
from racktwin.agents.advice.squeue import SlurmJob
from racktwin.telemetry.readers.slurm import expand_hosts
from racktwin.twin import Congestion
from racktwin.wording import counted


def servers_of(job: SlurmJob, numbers: dict[str, int]) -> list[int] | None:
    """Return the numbers of a running job's servers, or None unless the site file names them all."""
    hosts = dict.fromkeys(expand_hosts(job.nodes) if runs(job) else ())
    known = hosts and len(hosts) <= math.ceil(job.gpus) and all(host in numbers for host in hosts)
    return [numbers[host] for host in hosts] if known else None


def congestion_answer(forecast: Congestion, table: pd.DataFrame, jobs: list[SlurmJob]) -> dict[str, Any]:
    """Return a forecast under Slurm's ids. `table` is the twin's jobs. An array's worst task stands for all."""
    ids = pd.Series([jobs[at].id if at >= 0 else "" for at in table["listed"]], dtype="str")
    found = Congestion(forecast.links, forecast.saturated_share, forecast.jobs.assign(id=ids)).summary()
    crossing = dict(zip(forecast.links["link"], forecast.links["jobs"], strict=True))
    links = [one | {"jobs": list(ids[crossing[one["link"]]])} for one in found["links"]]
    slowed = list({one["id"]: one for one in reversed(found["jobs"])}.values())[::-1]
    verdict = (
        f"In the next {found['hours']} hours, {counted(len(links), 'link')} will likely saturate, and "
        f"{counted(len(slowed), 'job')} slow down."
    )
    calm = f"No link is likely to saturate in the next {found['hours']} hours."
    return found | {"verdict": verdict if links or slowed else calm, "links": links, "jobs": slowed}
