"""A served site's queue: what Slurm last reported, and the dispatch policy's advice on it."""

import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from racktwin.agents import Network, Policy, load_policy, shipped_policy
from racktwin.agents.advice import Advisor, queue_answers
from racktwin.agents.advice.jobs import NotFoundError, iso
from racktwin.agents.advice.queue_congestion import congestion_answer, servers_of
from racktwin.agents.advice.queue_jobs import job_table, runs
from racktwin.agents.advice.queue_plan import QueuePlan
from racktwin.agents.advice.squeue import SlurmJob
from racktwin.envs.dispatch.shadow_price import ShadowPrice
from racktwin.envs.dispatch.snapshot import LEAD_S
from racktwin.envs.dispatch.task import DispatchTask
from racktwin.errors import ConfigError
from racktwin.studies.live_sites import MOST_SERVER_HOURS, SERIES, with_firm_limits
from racktwin.telemetry.live.feeds import moment
from racktwin.telemetry.readers.topologies import server_numbers
from racktwin.twin import Inputs
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import gpu_cap_share
from racktwin.twin.site.variants import without_failures
from racktwin.wording import counted

LATEST_REQUEST_H, STALE_S = 24, 600.0
_REMEMBERED, _LEAST_ROWS, _MOST_ROWS = 5000, 256, 65_536
_SHORTEST_PLAN_S, _AFTER_REQUEST_S = 3600.0, 900.0


@dataclass(frozen=True)
class GridRequest:
    """A lower limit for a time. Without `start_s` it begins now."""

    limit_kw: float
    minutes: int
    start_s: float | None = None

    def span_s(self, now_s: float) -> tuple[float, float]:
        """Return the whole minutes that cover what is left of it, in the twin's time."""
        start_s = (now_s if self.start_s is None else self.start_s) - now_s
        end_s = start_s + 60.0 * self.minutes
        if end_s <= 0 or start_s > 3600.0 * LATEST_REQUEST_H:
            raise ConfigError(
                f"A grid request must not be over, and must start within {LATEST_REQUEST_H} h. It is now {iso(now_s)}."
            )
        return LEAD_S + 60.0 * max(start_s // 60, 0), LEAD_S + 60.0 * math.ceil(end_s / 60)


class Queues:
    """Reports and finished jobs are kept in memory, since the next report replaces the one and refills the other."""

    def __init__(self, advisor: Advisor) -> None:
        self.advisor, self._planning = advisor, threading.Lock()
        self._reported: dict[int, tuple[float, list[SlurmJob]] | None] = {}
        self._finished: dict[int, dict[tuple[str, float], SlurmJob]] = {}
        self._policies: dict[int, tuple[DispatchTask, Policy]] = {}
        if advisor.spec.service.dispatch_policy:
            self._policy(0, 0)

    def report(self, site: int, jobs: list[SlurmJob] | None) -> None:
        """Take a site's queue, or None where its occupancy is now a plain count."""
        self._reported[site] = None if jobs is None else (self.advisor.now_s, jobs)
        self._finished[site] = self._with_finished(site, jobs or [])

    def _with_finished(self, site: int, jobs: list[SlurmJob]) -> dict[tuple[str, float], SlurmJob]:
        ended = sorted((job for job in jobs if job.ran and job.gpus), key=lambda job: job.end_s)
        known = self._finished.get(site, {}) | {(job.id, job.start_s): job for job in ended}
        return dict(list(known.items())[-_REMEMBERED:])

    def reported_at(self, site: int) -> str | None:
        reported = self._reported.get(site)
        return iso(reported[0]) if reported else None

    def _policy(self, site: int, jobs: int) -> tuple[DispatchTask, Policy]:
        if jobs > _MOST_ROWS:
            raise ConfigError(f"Advice on a queue has a limit of {_MOST_ROWS:,} jobs that run or wait.")
        if site not in self._policies or self._policies[site][0].rows < jobs:
            advisor, folder = self.advisor, self.advisor.spec.service.dispatch_policy
            task = DispatchTask(
                without_failures(advisor.sites[site].site), rows=max(1 << (jobs - 1).bit_length(), _LEAST_ROWS)
            )
            policy = load_policy(advisor.folder / folder, task) if folder else shipped_policy(task)
            self._policies[site] = task, policy or ShadowPrice(task)
        return self._policies[site]

    def _inputs(self, site: int, jobs: list[SlurmJob], now_s: float, until_s: float) -> Inputs:
        live, view = self.advisor.sites[site], self.advisor.scene().forecasts[site]
        layout, most = Layout(live.site), gpu_cap_share(live.site)
        if layout.servers * until_s / 3600.0 > MOST_SERVER_HOURS / 4:
            most_h = MOST_SERVER_HOURS // 4 // layout.servers
            raise ConfigError(f"At a site of this size, a grid request must end within {most_h} h.")
        table = job_table(jobs, self._with_finished(site, jobs).values(), now_s, layout.cores > 0)
        booked = {
            at: min(job.booked_cap_w / queue_answers.gpu_of(layout, job).tdp_w, most)
            for at, job in enumerate(jobs)
            if job.booked_cap_w
        }
        table["most_cap"] = table["listed"].map(booked).fillna(most)
        if live.site.network.fabric:
            numbers = server_numbers(live.site)
            table["servers"] = [servers_of(jobs[at], numbers) if at >= 0 else None for at in table["listed"]]
        days = until_s / 86_400
        minutes_s = now_s - LEAD_S + 60.0 * np.arange(Inputs.cells(days, 60.0))
        hours = (minutes_s // 3600 - view.hour).clip(0).astype(int)
        series: dict[str, Any] = {name: view.ahead[name].values[hours] for name in SERIES}
        inputs = Inputs.build(days, start=moment(now_s - LEAD_S), cell_s=60.0, jobs=table, **series)
        return with_firm_limits(self.advisor, site, inputs)

    def advise(
        self, site: int, jobs: list[SlurmJob] | None, request: GridRequest | None = None, preempt: bool = True
    ) -> dict[str, Any]:
        """Return the order and caps for these jobs, or for those that were last reported, as docs/service.md says."""
        live, now_s = self.advisor.sites[site], self.advisor.now_s
        told_s, jobs = (now_s, jobs) if jobs is not None else self._reported.get(site) or (now_s, None)
        if jobs is None:
            raise NotFoundError(f"No queue has been reported for {live.name}. Run `racktwin watch` beside its Slurm.")
        request_s = request.span_s(now_s) if request else None
        until_s = max(LEAD_S + _SHORTEST_PLAN_S, request_s[1] + _AFTER_REQUEST_S if request_s else 0.0)
        inputs = self._inputs(site, jobs, now_s, until_s)
        if request and request_s:
            # A request that has begun also holds while the caps settle.
            first_s = request_s[0] * (request_s[0] > LEAD_S)
            inputs = inputs.with_power_limit(request.limit_kw, first_s, (request_s[1] - first_s) / 60.0)
        with self._planning:
            task, policy = self._policy(site, int((inputs.jobs["listed"] >= 0).sum()))
            plan = QueuePlan(task, policy, inputs, request_s, preempt)
        power, steps = queue_answers.power_answer(plan), queue_answers.timeline(plan, now_s)
        asked = queue_answers.request_answer(plan, request.limit_kw, now_s) if request else None
        return {
            "site": live.name,
            "now": iso(now_s),
            "reported": iso(told_s),
            "stale": now_s - told_s > STALE_S,
            "policy": policy.name,
            "figures": "simulated",
            "synthetic": any(feed.synthetic for feed in live.inputs.values()),
            "verdict": queue_answers.verdict(plan, power, asked),
            "limit_kw": steps[0]["limit_kw"],
            "carbon_g_per_kwh": float(inputs.outside["carbon_g_per_kwh"][1]),
            **power,
            "request": asked,
            "jobs": queue_answers.job_answers(plan, jobs, now_s),
            "timeline": steps,
            "congestion": plan.congestion and congestion_answer(plan.congestion, inputs.jobs, jobs),
            "warnings": self._warnings(site, plan, policy, jobs, now_s - told_s),
        }

    def _warnings(self, site: int, plan: QueuePlan, policy: Policy, jobs: list[SlurmJob], age_s: float) -> list[str]:
        live, now = self.advisor.sites[site], plan.advised.now
        placed = set(plan.inputs.jobs["listed"].iloc[now.index[now["waiting"] == 0]])
        lost = [job for at, job in enumerate(jobs) if runs(job) and job.gpus and at not in placed]
        stale = [kind for kind in ("weather", "carbon") if live.inputs[kind].is_stale(self.advisor.now_s)]
        unnamed = [
            at
            for at, servers in zip(plan.inputs.jobs["listed"], plan.inputs.jobs.get("servers", ()), strict=False)
            if servers is None and at in placed and jobs[at].gpus
        ]
        found = {
            f"racks.nodes does not name the nodes of {counted(len(unnamed), 'running job')}, so the forecast of "
            "congestion guesses where they are.": bool(unnamed),
            f"This queue was reported {age_s / 60:,.0f} min ago. Is `racktwin watch` running?": age_s > STALE_S,
            f"The site file's servers have no room for {counted(len(lost), 'running job')} with "
            f"{counted(sum(job.gpus for job in lost), 'GPU')}, so the true power is higher. "
            "Correct the site file.": bool(lost),
            f"The {' and '.join(stale)} at {live.name} is stale, so the figures rest on its last values.": bool(stale),
            f"{live.name} has not been calibrated, so its power is a typical site's.": live.site.calibration is None,
        }
        return [text for text in found if found[text]] + (policy.misfits() if isinstance(policy, Network) else [])
