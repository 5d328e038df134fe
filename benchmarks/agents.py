"""The agents' table in docs/results.md, and the shipped policies: train on 2022, score on 2023.

    RACKTWIN_DATA=... python benchmarks/agents.py [--ship] [CASE ...]

All cases take about 70 minutes on two cores. Each is kept in runs/agents as it ends, so a second call goes on where
the first stopped; remove that folder to start anew.
`--ship` copies the first seed's policies into the package.
The data folder holds jobs/philly.csv.gz, weather/open-meteo_ZONE_YEAR.json and carbon/ZONE_YEAR_hourly.csv.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import json
import sys
import time
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from real_sites import ZONES, write_scenario
from results_page import lead_cell, write_tables

from racktwin.agents import evaluate, load_policy, rival, save_policy, train, tune
from racktwin.agents.evaluation.scores import lead
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.envs import load_task
from racktwin.report.tables import number

ROOT = Path(__file__).parent.parent
RUNS = ROOT / "runs/agents"
PRESETS, SEEDS = ("air-12kw", "hybrid-40kw", "liquid-100kw"), (0, 1, 2)
CASES = {
    "placement": ("placement", "hybrid-40kw", tuple(ZONES)),
    **{f"scheduling-{preset}": ("scheduling", preset, ("texas",)) for preset in PRESETS},
    **{f"cooling-{p}-{zone}": ("cooling", p, (zone,)) for zone in ("texas", "germany") for p in PRESETS},
}
LOADS = {"cooling": 0.7, "scheduling": 0.6, "placement": 0.7}
COLUMNS = {
    "cooling": {
        "Cooling and fans saved": ("cooling_and_fan_saving", ".1%"),
        "Facility saved": ("facility_saving", ".2%"),
        "Overheating, K·h": ("overheat_c_h", ".4f"),
        "Fell back": ("fallback_share", ".2%"),
    },
    "scheduling": {
        "Facility saved": ("facility_saving", ".1%"),
        "Idle saved": ("idle_saving", ".0%"),
        "Completion time": ("completion_change", "+.1%"),
        "Work done": ("work_done_share", ".1%"),
    },
    "placement": {
        "Facility carbon saved": ("carbon_saving", ".2%"),
        "Of the LP's": ("share_of_bound", ".0%"),
        "Job carbon saved": ("job_carbon_saving", ".1%"),
        "Of the LP's, linear": ("linear_share_of_bound", ".0%"),
        "Late": ("late_share", ".2%"),
        "Completion time": ("completion_change", "+.0%"),
    },
}


def load(case, part, **options):
    name, preset, zones = CASES[case]
    path, start = RUNS / case / f"{part}-{os.getpid()}.toml", "2022-01-01" if part == "train" else "2023-01-01"
    named = {zone if len(zones) > 1 else preset: ZONES[zone] for zone in zones}
    write_scenario(path, start, 365, zones=named, preset=preset, load=LOADS[name])
    try:
        return load_task(name, path, part, **options)
    finally:
        path.unlink()


def kept(path, make):
    if not path.exists():
        text = json.dumps(make())
        path.write_text(text)
    return json.loads(path.read_text())


def tuned(case):
    def make():
        began = time.process_time()
        return {"rivals": tune(*load(case, "train")), "seconds": time.process_time() - began}

    return kept(RUNS / case / "rivals.json", make)


def trained(case, seed):
    def make():
        rivals, began = tuned(case)["rivals"], time.process_time()
        save_policy(train(*load(case, "train"), seed=seed, rivals=rivals), RUNS / case / f"seed {seed}")
        return {"seconds": time.process_time() - began}

    return kept(RUNS / case / f"seed {seed}.json", make)


def scored(case, pausing=False):
    def make():
        task, period = load(case, "test", **({"pausing": True} if pausing else {}))
        rivals = [rival(task, tuned(case)["rivals"], kind) for kind in ("constant", "rule", "optimiser")]
        networks = [load_policy(RUNS / case / f"seed {seed}", task) for seed in SEEDS]
        return evaluate(task, period, rivals + networks).summary

    minutes = [(tuned(case)["seconds"] + trained(case, seed)["seconds"]) / 60 for seed in SEEDS]
    return kept(RUNS / case / f"scores{'-pausing' * pausing}.json", make) | {"minutes": minutes}


def mean_of(seeds):
    """The seeds as one policy: in each episode, their mean."""
    numbers = [key for key, value in seeds[0].items() if isinstance(value, float) or key == "objective_by_episode"]
    return {key: np.mean([seed[key] for seed in seeds], axis=0) for key in numbers} | {
        "name": "**PPO**",
        "kind": "learned",
    }


def rows(label, summary):
    seeds = [policy for policy in summary["policies"] if policy["kind"] == "learned"]
    agent = mean_of(seeds)
    others = [policy for policy in summary["policies"][1:] if policy["kind"] != "learned"]
    for policy in sorted([*others, agent], key=lambda policy: policy["kind"] == "bound"):
        cells = [number(policy.get(key), spec) for key, spec in COLUMNS[summary["task"]].values()]
        if policy is agent:
            gap = " to ".join(dict.fromkeys(f"{end(summary['minutes']):.0f}" for end in (min, max))) + " min to train"
        elif policy["kind"] != "bound":
            mean, wins = lead(agent, policy), sum(lead(seed, policy)["interval"][0] > 0 for seed in seeds)
            gap = f"{lead_cell(mean, 3)} ({wins})"
        yield [label, policy["name"], *cells, "" if policy["kind"] == "bound" else gap]
        label = ""


def tables(summaries):
    return {
        task: (
            ["Case", "Policy", *columns, "PPO's lead (seeds that win)"],
            [row for label, summary in summaries if summary["task"] == task for row in rows(label, summary)],
        )
        for task, columns in COLUMNS.items()
    }


def ship(cases):
    for case in cases:
        name, preset, zones = CASES[case]
        if zones[0] == "texas":
            task = load_task(name, None if name == "placement" else preset, days=1)[0]
            save_policy(load_policy(RUNS / case / "seed 0", task), SHIPPED / f"{name}-{preset}")


def main():
    cases = [case for case in CASES if case in sys.argv] or list(CASES)
    with Parallel(int(os.environ.get("WORKERS", os.cpu_count())), batch_size=1, verbose=20) as parallel:
        parallel(delayed(tuned)(case) for case in cases)
        parallel(delayed(trained)(case, seed) for seed in SEEDS for case in cases)
        runs = [(case, pausing) for case in cases for pausing in (False, True)[: 1 + (case == "placement")]]
        summaries = parallel(delayed(scored)(*run) for run in runs)
    if "--ship" in sys.argv:
        ship(cases)
    labels = [
        ("with pausing" if pausing else case.partition("-")[2].replace("kw-", "kw, ") or "no pausing")
        for case, pausing in runs
    ]
    write_tables(__file__, tables(list(zip(labels, summaries, strict=True))), keep=len(cases) == len(CASES))


if __name__ == "__main__":
    main()
