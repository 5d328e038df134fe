"""What topology-aware allocation gains on Lingjun's topology, how well congestion is foreseen, and what a fabric costs.

    RACKTWIN_DATA=... python benchmarks/fabric.py [allocation] [forecast] [speed]

All of it is simulated. The site is `hybrid-40kw` with Lingjun's 847 hosts, at 3:1 on the leaves and between pods.
Lingjun publishes no traffic, so jobs come from other traces, looped to a load of 80%.
"""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy
from results_page import write_tables

from racktwin.telemetry import load_scenario
from racktwin.telemetry.readers.topologies import leaves_of, read_topology
from racktwin.twin import Twin, forecast_congestion, load_site, simulate
from racktwin.twin.congestion import LIKELY, link_rows

DATA = Path(os.environ["RACKTWIN_DATA"])
TRACES = {"Polaris": "polaris_jobs_2023.csv.gz", "ThetaGPU": "thetagpu_jobs_2023.csv.gz", "Philly": "philly.csv.gz"}
WEEKS, WEEK_S = 8, 7 * 86_400


def lingjun(in_order=True, aware=False, ratio=3):
    """With `in_order`, servers are numbered leaf by leaf, as node names usually are. The file's order is shuffled."""
    path = DATA / "network/lingjun_topology.csv.gz"
    hosts, site = read_topology(path), load_site("hybrid-40kw", {"racks.servers": 847})
    leaves = leaves_of(site, hosts.sort_values(["pod", "leaf"]) if in_order else hosts, path)
    fabric = {"leaves": [leaf.model_dump() for leaf in leaves], "leaf_oversubscription": ratio}
    return load_site(
        site, {"network.fabric": fabric, "network.oversubscription": ratio, "scheduler.topology_aware": aware}
    )


def inputs_of(trace):
    scenario = load_scenario(lingjun(), jobs=DATA / "jobs" / TRACES[trace], load=0.8, days=7 * WEEKS)
    return scenario.only()[1]


def allocation():
    rows = []
    cases = [(trace, {}) for trace in TRACES] + [("Polaris", {"network_share": 0.4, "all_to_all_share": 1.0})]
    for trace, traffic in cases:
        inputs = inputs_of(trace)
        inputs, lost = replace(inputs, jobs=inputs.jobs.assign(**traffic)), {}
        ways = {"shuffled": lingjun(False), "in order": lingjun(), "**aware**": lingjun(aware=True)}
        for name, site in ways.items():
            run = simulate(site, inputs)
            s, weeks = run.summary, np.arange(len(run.series)) * WEEKS // len(run.series)
            by_week = run.series.groupby(weeks)[["gpus_congested", "gpus_busy"]].sum()
            lost[name] = 100 * by_week["gpus_congested"] / by_week["gpus_busy"]
            gain = lost.get("in order", lost[name]) - lost[name]
            half = scipy.stats.t.ppf(0.975, WEEKS - 1) * gain.sem()
            rows.append([
                (trace + ", heavy traffic" * bool(traffic)) * (name == "shuffled"), name,
                f"{s['fabric']['congested_gpu_hours'] / s['gpu_hours']:.2%}", f"{s['wait_mean_s'] / 3600:.1f}",
                f"{s['facility_kwh'] / s['useful_gpu_hours']:.3f}",
                f"{gain.mean():.2f} ± {half:.2f}" * ("aware" in name),
            ])  # fmt: skip
            print(*rows[-1], file=sys.stderr)
    return ["Jobs", "Allocation", "GPU-hours lost", "Mean wait, h", "kWh a useful GPU-hour", "Points gained"], rows


def forecast():
    """Forecast every six hours, and hold each hour ahead against the simulation's own course and against no change."""
    rows = []
    for trace in TRACES:
        twin, said, now, true = Twin(lingjun(), inputs_of(trace)), [], [], []
        for _ in range(WEEKS * WEEK_S // (6 * 3600)):
            twin.step(2 * 3600)
            found, hours = forecast_congestion(twin), [link_rows(twin)["saturated_hours"]]
            for _ in range(4):
                twin.step(3600)
                hours.append(link_rows(twin)["saturated_hours"])
            said.append(found.saturated_share)
            now.append(found.links["saturated"].to_numpy(float)[:, None].repeat(4, axis=1))
            true.append(np.diff(hours, axis=0).T)
        said, now, true = map(np.concatenate, (said, now, true))
        errors = [np.sqrt(np.mean((one - true) ** 2, axis=0)) for one in (said, now)]
        begins, warned = (now == 0) & (true >= LIKELY), (now == 0) & (said >= LIKELY)
        rows.append([
            trace, f"{true.mean():.1%}", *(f"{errors[0][h]:.3f}, {errors[1][h]:.3f}" for h in (0, 3)),
            f"{(begins & warned).sum() / begins.sum():.0%}", f"{(begins & warned).sum() / max(warned.sum(), 1):.0%}",
        ])  # fmt: skip
        print(*rows[-1], file=sys.stderr)
    return [
        "Jobs",
        "Links saturated",
        "RMSE in hour 1",
        "In hour 4",
        "New saturation foreseen",
        "Such warnings right",
    ], rows


def speed():
    """Time a week of `simulate` on 16,384 GPUs, its closing forecast included. Each is the best of five, in turns."""
    rows, fabric = [], {"network.fabric": {"servers_per_leaf": 8, "leaf_oversubscription": 3}}
    plain = load_site(
        "hybrid-40kw", {"racks.servers": 2048, "network.racks_per_pod": 64, "network.oversubscription": 3}
    )
    sites = [plain, load_site(plain, fabric), load_site(plain, fabric | {"scheduler.topology_aware": True})]
    for trace in ("synthetic", *TRACES):
        jobs = {"jobs": DATA / "jobs" / TRACES[trace]} if trace in TRACES else {}
        inputs, seconds = load_scenario(plain, load=0.8, days=7, **jobs).only()[1], np.zeros((5, len(sites)))
        for turn, at in np.ndindex(seconds.shape):
            began = time.process_time()
            simulate(sites[at], inputs)
            seconds[turn, at] = time.process_time() - began
        best = seconds.min(axis=0)
        rows.append([trace, f"{best[0]:.2f} s", *(f"{one / best[0]:.2f}" for one in best[1:])])
    return ["Jobs", "Without a fabric", "With one, times that", "And topology-aware"], rows


if __name__ == "__main__":
    for part in (allocation, forecast, speed):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            write_tables(__file__, {part.__name__: part()})
