"""Real jobs sent through the API for a fortnight, beside `evaluate placement` on the same jobs and hours.

    RACKTWIN_DATA=... python benchmarks/fortnight.py [START ...]

Each job is booked as it is submitted, uncapped, and finished when it ends. The twins then meter what was advised.
The API is told each job's duration, and in a second run its time limit, which is 1 to 3 times that and all that
`evaluate` knows. Each site has SERVERS servers, 32 by default.
"""

import heapq
import math
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from racktwin.agents import shipped_policy
from racktwin.agents.policies import default_policy
from racktwin.agents.rollouts import roll_out
from racktwin.envs import load_task
from racktwin.envs.episodes import drained
from racktwin.envs.making import episodes_for
from racktwin.twin import Twin, meter

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.serving import serving

DATA = Path(os.environ["RACKTWIN_DATA"]).resolve()
ZONES, TICK_S = {"texas": "US-TEX-ERCO", "pjm": "US-MIDA-PJM", "germany": "DE-LU"}, 300


def write_scenario(path, start, servers):
    lines = [f"start = {start}", "days = 19", "[jobs]", f"file = '{DATA}/jobs/philly.csv.gz'", "load = 0.7"]
    for name, zone in ZONES.items():
        lines += ["[[sites]]", f"name = '{name}'", "site = 'hybrid-40kw'", f"set = {{ 'racks.1.servers' = {servers} }}"]
        for kind, pattern in (("weather", "open-meteo_{}_{}.json"), ("carbon", "{}_{}_hourly.csv")):
            lines.append(f"{kind} = {[str(DATA / kind / pattern.format(zone, year)) for year in (2022, 2023)]}")
    path.write_text("\n".join(lines))


def advised(client, jobs, start, told):
    """Return each job's site and start. One that does not fit asks again, for the earliest start that does."""
    names, placed, ending, ticks = list(ZONES), {}, [], np.ceil(jobs["submit_s"].clip(0.0) / TICK_S) * TICK_S

    def at(seconds):
        return (start + pd.Timedelta(seconds=seconds)).isoformat()

    for now_s, batch in jobs.groupby(ticks):
        client.put("/v1/clock", json={"now": at(now_s)}).raise_for_status()
        while ending and ending[0][0] <= now_s:
            client.post(f"/v1/bookings/{heapq.heappop(ending)[1]}/finish").raise_for_status()
        asked = []
        for job in batch.itertuples():
            hours = max(getattr(job, told) + min(job.submit_s, 0.0), 1.0) / 3600
            wait_s = max(job.latest_s - now_s - 600, 0) * (job.submit_s >= 0)
            asked.append({
                "gpus": job.gpus, "duration_h": hours, "gpu_util": job.demand, "home": names[job.home], "book": True,
                "deadline": at(now_s + wait_s + math.ceil(3600 * hours) + 1), "max_slowdown": 0,
            })  # fmt: skip
        answers = [
            answer
            for first in range(0, len(asked), 1000)
            for answer in client.post("/v1/recommendations", json=asked[first : first + 1000]).raise_for_status().json()
        ]
        for job, one, answer in zip(batch.itertuples(), asked, answers, strict=True):
            if not answer["fits"] and answer["earliest_start"]:
                end = pd.Timestamp(answer["earliest_start"]) + pd.Timedelta(hours=one["duration_h"], seconds=61)
                answer = client.post("/v1/recommendations", json=one | {"deadline": end.isoformat()}).json()
            start_s = (pd.Timestamp(answer["start"]) - start).total_seconds() if answer["fits"] else now_s
            start_s = job.submit_s if job.submit_s < 0 and start_s == 0 else start_s
            placed[job.Index] = (names.index(answer["site"]) if answer["fits"] else job.home, start_s)
            if (
                answer["fits"]
                and start_s + job.work_s
                < pd.Timestamp(answer["expected"]["finish"]).timestamp() - start.timestamp() - TICK_S
            ):
                heapq.heappush(ending, (start_s + job.work_s, answer["booking_id"]))
    return pd.DataFrame.from_dict(placed, orient="index", columns=["site", "start_s"]).sort_index()


def fortnight(start, servers, told):
    """Return the share of the facilities' carbon that `evaluate` saves and the API does, and the API's late share."""
    with tempfile.TemporaryDirectory() as folder:
        write_scenario(path := Path(folder, "sites.toml"), start, servers)
        task, scenario = load_task("placement", path, "test")
        episodes, zero = episodes_for(task, scenario, 1, episode_days=14), np.zeros(1, int)
        usual, steered = (
            roll_out(episodes, policy, zero, zero).totals["co2e_kg"][0]
            for policy in (default_policy(task), shipped_policy(task))
        )
        tables = episodes.fleet.tables
        jobs = pd.DataFrame(tables.jobs)
        jobs = jobs[(jobs["submit_s"] < episodes.arrivals_s) & (jobs["submit_s"] + jobs["work_s"] > 0)]
        with serving(folder, path, "--at", start) as client:
            placed = advised(client, jobs, scenario.start, told)
    kg = 0.0
    for site, (twin, inputs) in enumerate(zip(episodes.fleet.twins, tables.inputs, strict=True)):
        own = placed[placed["site"] == site]
        moved = inputs.jobs.loc[own.index].assign(submit_s=own["start_s"]).sort_values("submit_s", ignore_index=True)
        twin = Twin(twin.site, replace(inputs, jobs=moved, posted=False))
        total = meter.totals(twin.run(round(episodes.length * episodes.step_s / TICK_S), TICK_S)[0])
        # Work that is still left is charged, as in `evaluate`.
        kg += total["co2e_kg"] + drained(twin, tables.overheads[site])["co2e_kg"][0]
    late = (placed["start_s"] > np.maximum(jobs["latest_s"], jobs["submit_s"] + 3600)).mean()
    return 1 - steered / usual, 1 - kg / usual, late, len(jobs)


if __name__ == "__main__":
    for start in sys.argv[1:] or ("2023-03-06", "2023-09-04"):
        for told, name in (("work_s", "durations"), ("limit_s", "time limits")):
            said, saved, late, count = fortnight(start, int(os.environ.get("SERVERS", 32)), told)
            print(
                f"{start}, told {name}: evaluate {said:.2%}, API {saved:.2%}: {saved / said:.2f} x "
                f"(target 0.9 to 1.1); {late:.1%} of {count:,} jobs late",
                flush=True,
            )
