"""Real jobs sent through the API for a fortnight, beside `evaluate placement-v1` on the same jobs and hours.

    RACKTWIN_DATA=... python benchmarks/fortnight.py [START ...]

Each job is booked as it is submitted, uncapped, and finished when it ends. The twins then meter what was advised.
Both sides know the same of a job: a time limit of 1 to 3 times its true duration, or that duration. Waiting bookings
are reviewed each hour, as in `evaluate`, in all cases but one. Each site has SERVERS servers, 32 by default.
"""

import math
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from real_sites import ZONES, write_scenario

from racktwin.agents import shipped_policy
from racktwin.agents.advice.jobs import LATEST_START_H
from racktwin.agents.policies import default_policy
from racktwin.agents.rollouts import roll_out
from racktwin.envs import load_task
from racktwin.envs.episodes import run_out
from racktwin.envs.multisite.booking import REVIEWED_GPU_S
from racktwin.twin import Twin, meter

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.serving import serving

TICK_S = 300
CASES = (
    ("padded limits, reviewed", True, True),
    ("padded limits", True, False),
    ("true durations, reviewed", False, True),
)


class Scheduler:
    """A client that books jobs, finishes them, and may have the large ones reviewed while they wait."""

    def __init__(self, client, start):
        self.client, self.start, self.placed, self.ending, self.waiting = client, start, {}, {}, {}

    def at(self, seconds):
        return (self.start + pd.Timedelta(seconds=seconds)).isoformat()

    def seconds(self, time):
        return (pd.Timestamp(time) - self.start).total_seconds()

    def post(self, path, body=None):
        return self.client.post(f"/v1/{path}", json=body).raise_for_status().json()

    def note(self, job, answer):
        start_s, booking = self.seconds(answer["start"]), answer["booking_id"]
        start_s = job.submit_s if job.submit_s < 0 and start_s == 0 else start_s
        self.placed[job.Index] = (list(ZONES).index(answer["site"]), start_s)
        if start_s + job.work_s < self.seconds(answer["expected"]["finish"]) - TICK_S:
            self.ending[booking] = start_s + job.work_s
        if job.gpus * job.limit_s >= REVIEWED_GPU_S:
            self.waiting[booking] = job

    def book(self, jobs, now_s):
        """One that does not fit asks again, for the earliest start that does, until it gets one."""
        asked = []
        for job in jobs:
            hours = max(job.limit_s + min(job.submit_s, 0.0), 1.0) / 3600
            wait_s = max(job.latest_s - now_s - 600, 0) * (job.submit_s >= 0)
            asked.append({
                "gpus": job.gpus, "duration_h": hours, "gpu_util": job.demand, "home": list(ZONES)[job.home],
                "deadline": self.at(now_s + wait_s + math.ceil(3600 * hours) + 1), "max_slowdown": 0, "book": True,
            })  # fmt: skip
        answers = [one for at in range(0, len(asked), 1000) for one in self.post("recommendations", asked[at:][:1000])]
        for job, one, answer in zip(jobs, asked, answers, strict=True):
            while not answer["fits"]:
                assert self.seconds(answer["earliest_start"]) < now_s + 3600 * LATEST_START_H, answer["reason"]
                end_s = self.seconds(answer["earliest_start"]) + 3600 * one["duration_h"] + 61
                (answer,) = self.post("recommendations", [one | {"deadline": self.at(end_s)}])
            self.note(job, answer)

    def review(self, now_s):
        self.waiting = {booking: job for booking, job in self.waiting.items() if self.placed[job.Index][1] > now_s}
        for booking, job in list(self.waiting.items()):
            self.note(job, self.post(f"bookings/{booking}/review"))

    def run(self, jobs, reviewing):
        """Return each job's site and start."""
        hour = 0
        for now_s, batch in jobs.groupby(np.ceil(jobs["submit_s"].clip(0.0) / TICK_S) * TICK_S):
            self.client.put("/v1/clock", json={"now": self.at(now_s)}).raise_for_status()
            for booking in [booking for booking, end_s in self.ending.items() if end_s <= now_s]:
                self.post(f"bookings/{booking}/finish", {"end": self.at(self.ending.pop(booking))})
            if reviewing and now_s // 3600 > hour:
                hour = now_s // 3600
                self.review(now_s)
            self.book(list(batch.itertuples()), now_s)
        return pd.DataFrame.from_dict(self.placed, orient="index", columns=["site", "start_s"]).sort_index()


def exact(scenario):
    """Return the scenario with time limits that are the jobs' true durations."""
    sites = {
        name: (site, replace(inputs, jobs=inputs.jobs.assign(limit_s=inputs.jobs["duration_s"])))
        for name, (site, inputs) in scenario.sites.items()
    }
    return replace(scenario, sites=sites)


def fortnight(start, servers, padded, reviewing):
    """Return the share of the facilities' carbon that `evaluate` saves and the API does, and the API's late share."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_scenario(Path(folder, "sites.toml"), start, 19, changes=f"{{ 'racks.1.servers' = {servers} }}")
        task, scenario = load_task("placement-v1", path, "test")
        scenario = scenario if padded else exact(scenario)
        episodes, zero = task.episodes(scenario, 1, episode_days=14), np.zeros(1, int)
        usual, steered = (
            roll_out(episodes, policy, zero, zero).totals["co2e_kg"][0]
            for policy in (default_policy(task), shipped_policy(task))
        )
        tables = episodes.multisite.tables
        jobs = pd.DataFrame(tables.jobs)
        jobs = jobs[(jobs["submit_s"] < episodes.arrivals_s) & (jobs["submit_s"] + jobs["work_s"] > 0)]
        with serving(folder, path, "--at", start) as client:
            placed = Scheduler(client, scenario.start).run(jobs, reviewing)
    kg = 0.0
    for site, (twin, inputs) in enumerate(zip(episodes.multisite.twins, tables.inputs, strict=True)):
        own = placed[placed["site"] == site]
        moved = inputs.jobs.loc[own.index].assign(submit_s=own["start_s"]).sort_values("submit_s", ignore_index=True)
        twin = Twin(twin.site, replace(inputs, jobs=moved, posted=False))
        total = meter.totals(twin.run(round(episodes.length * episodes.step_s / TICK_S), TICK_S)[0])
        # Work that is still left is charged, as in `evaluate`.
        kg += total["co2e_kg"] + run_out(twin, tables.overheads[site])["co2e_kg"][0]
    late = (placed["start_s"] > np.maximum(jobs["latest_s"], jobs["submit_s"] + 3600)).mean()
    return 1 - steered / usual, 1 - kg / usual, late, len(jobs)


if __name__ == "__main__":
    for start in sys.argv[1:] or ("2023-03-06", "2023-09-04"):
        for name, *how in CASES:
            said, saved, late, count = fortnight(start, int(os.environ.get("SERVERS", 32)), *how)
            print(
                f"{start}, {name}: evaluate {said:.2%}, API {saved:.2%}: {saved / said:.2f} x "
                f"(target 0.95 to 1.05); {late:.1%} of {count:,} jobs late",
                flush=True,
            )
