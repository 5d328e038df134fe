"""The dispatch tables in docs/results.md, and the shipped policy: train on a trace's first weeks, score on the rest.

    RACKTWIN_DATA=... python benchmarks/dispatch.py [--ship]

It takes over an hour on two cores. Each part is kept in runs/dispatch as it ends, so a second call goes on where the
first stopped; remove that folder to start anew. `--ship` copies each trace's first seed into the package.
The data folder holds jobs/philly.csv.gz, jobs/polaris_jobs_2023.csv.gz and weather/open-meteo_US-TEX-ERCO_YEAR.json.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import math
import sys
import time
from dataclasses import replace

import numpy as np
from agents import ROOT, kept, mean_of
from joblib import Parallel, delayed
from real_sites import DATA
from results_page import lead_cell, write_tables

from racktwin.agents import evaluate, load_policy, rival, save_policy, train, tune
from racktwin.agents.evaluation.scores import lead
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.agents.rollouts import roll_out
from racktwin.envs import load_task
from racktwin.report.tables import number

RUNS, SEEDS = ROOT / "runs/dispatch", (0, 1, 2)
CASES = {
    "Philly": {"site": "hybrid-40kw", "jobs": "philly.csv.gz", "limit_kw": 668},
    "Polaris": {"site": ROOT / "examples/polaris.toml", "jobs": "polaris_jobs_2023.csv.gz", "limit_kw": 1555},
}
PARTS = {
    # At 60% Philly's first weeks hardly ever queue, which leaves nothing to learn an order from.
    ("Philly", "train"): {"start": "2022-01-03", "days": 336, "load": 0.8},
    ("Philly", "test"): {"start": "2023-01-02", "days": 56, "load": 0.6},
    ("Polaris", "train"): {"start": "2022-01-03", "days": 336, "load": 0.75},
    # The later weeks as they came, without a loop.
    ("Polaris", "test"): {"start": "2023-10-06", "days": 41},
}
USUAL = "usual"
PRICES = {f"`gpu_delay` at {price}": {"weights": {"gpu_delay": price}} for price in (0, 8)}
CONDITIONS = {"Philly": {USUAL: {}, "a limit of 753 kW": {"limit_kw": 753}, **PRICES}, "Polaris": {USUAL: {}, **PRICES}}
COLUMNS = {
    "Objective, kWh": ("objective", ",.0f"),
    "Facility saved": ("facility_saving", ".1%"),
    "Completion time": ("completion_change", "+.0%"),
    "Longest wait, h": ("longest_wait_h", ".0f"),
    "Worst team's wait, h": ("worst_team_wait_h", ".1f"),
    "Over limit": ("over_limit_share", ".3%"),
    "Clipped": ("fallback_share", ".0%"),
}


def load(case, part, limit_kw=None, **options):
    own, period = CASES[case], PARTS[case, part] | options
    weather = DATA / f"weather/open-meteo_US-TEX-ERCO_{period['start'][:4]}.json"
    task, inputs = load_task("dispatch", own["site"], part, jobs=DATA / "jobs" / own["jobs"], weather=weather, **period)
    return task, inputs.with_power_limit(limit_kw or own["limit_kw"])


def tuned(case):
    def make():
        began = time.process_time()
        return {"rivals": tune(*load(case, "train")), "seconds": time.process_time() - began}

    (RUNS / case).mkdir(parents=True, exist_ok=True)
    return kept(RUNS / case / "rivals.json", make)


def retuned_rule(case, label, options):
    """The rule, tuned on the training weeks for just the conditions that it is scored under."""
    options = options | {"load": PARTS[case, "test"].get("load", PARTS[case, "train"]["load"])}
    (RUNS / case).mkdir(parents=True, exist_ok=True)
    return kept(RUNS / case / f"rule, {label}.json", lambda: tune(*load(case, "train", **options), only="rule"))


def trained(case, algorithm, seed):
    def make():
        began, (task, period) = time.process_time(), load(case, "train")
        network = train(task, period, algorithm=algorithm, seed=seed, rivals=tuned(case)["rivals"])
        save_policy(network, RUNS / case / f"{algorithm} {seed}")
        return {"seconds": time.process_time() - began}

    return kept(RUNS / case / f"{algorithm} {seed}.json", make)


def agent(case, task, algorithm, seed, name=None):
    trained(case, algorithm, seed)
    network = load_policy(RUNS / case / f"{algorithm} {seed}", task)
    network.name = name or f"{algorithm} {seed}"
    return network


def scored(case, label):
    """All policies on the later weeks. The rule is the better there of its two tunings, which favours it."""

    def make():
        (task, period), rivals = load(case, "test", **CONDITIONS[case][label]), tuned(case)["rivals"]
        other = next(name for name in CASES if name != case)
        policies = [rival(task, rivals, kind) for kind in ("constant", "rule", "optimiser")]
        if (case, label) != ("Polaris", USUAL):
            policies.append(rival(task, retuned_rule(case, label, CONDITIONS[case][label]), "rule"))
        policies += [agent(case, task, "es", seed) for seed in SEEDS]
        if label == USUAL:
            policies += [agent(other, task, "es", seed, f"other {seed}") for seed in SEEDS]
            policies += [agent(case, task, "ppo", 0), rival(task, rivals, "optimiser")]
            policies[-1].name, policies[-1].settings.preempt_margin = "no pre-emption", math.inf
        return evaluate(task, period, policies, episodes=12).summary["policies"]

    return kept(RUNS / case / f"scores, {label}.json", make)


def checks(case):
    """The first seed's objective with what no real policy has, and all test weeks as a single episode."""

    def make():
        task, period = load(case, "test")
        exact = replace(period, jobs=period.jobs.assign(limit_s=period.jobs["duration_s"]))
        free = {"faults.restart_minutes": 0, "faults.checkpoint_minutes": 0.1}
        worlds = {
            "as scored": (task, period),
            "true run times": (task, exact),
            "pre-emption at no cost": load(case, "test", settings=free),
            "no power limit": load(case, "test", limit_kw=1e6),
        }
        oracles = {
            name: evaluate(own, inputs, [agent(case, own, "es", 0)], episodes=12).summary["policies"][1]["objective"]
            for name, (own, inputs) in worlds.items()
        }
        rules = [tuned(case)["rivals"], *([retuned_rule(case, USUAL, {})] if case == "Philly" else [])]
        whole = task.episodes(period, episode_days=task.scored_s(period) / 86_400)
        *ruled, learned = (
            roll_out(whole, policy, np.zeros(1), np.zeros(1, int)).objective.item()
            for policy in (*(rival(task, one, "rule") for one in rules), agent(case, task, "es", 0))
        )
        return {"oracles": oracles, "one episode": 1 - learned / min(ruled)}

    return kept(RUNS / case / "checks.json", make)


def lead_text(seeds, other):
    mean, wins = lead(mean_of(seeds), other), sum(lead(seed, other)["interval"][0] > 0 for seed in seeds)
    return f"{lead_cell(mean, 1)} ({wins})"


def grouped(policies):
    """Return the baselines to show, the best rule, the optimiser, and the learned policies by their kind."""
    rule = min((one for one in policies if one["kind"] == "rule"), key=lambda one: one["objective"])
    optimiser, *others = (one for one in policies if one["kind"] == "optimiser")
    learned = {way: [one for one in policies if one["name"].startswith(f"{way} ")] for way in ("es", "other", "ppo")}
    return [*policies[:2], rule, *others, optimiser], rule, optimiser, learned


def main_rows():
    for case in CASES:
        baselines, rule, optimiser, learned = grouped(scored(case, USUAL))
        labels = {"es": "**the agent**", "other": "the agent of the other trace", "ppo": "PPO, one seed"}
        groups = [([one], one["name"]) for one in baselines] + [(learned[way], labels[way]) for way in labels]
        for at, (seeds, name) in enumerate(groups):
            mean = mean_of(seeds) | {"longest_wait_h": max(seed["longest_wait_h"] for seed in seeds)}
            leads = [lead_text(seeds, one) if seeds[0]["kind"] == "learned" else "" for one in (rule, optimiser)]
            yield [case * (not at), name, *(number(mean.get(key), spec) for key, spec in COLUMNS.values()), *leads]


def condition_rows():
    for case, conditions in CONDITIONS.items():
        for label in list(conditions)[1:]:
            baselines, rule, optimiser, learned = grouped(scored(case, label))
            yield [case, label, *(lead_text(learned["es"], one) for one in (baselines[0], rule, optimiser))]


def oracle_rows():
    for case in CASES:
        (_, usual), *oracles = checks(case)["oracles"].items()
        yield [case, *(f"{1 - objective / usual:.1%}" for _, objective in oracles)]


def tables():
    return {
        "scores": (["Trace", "Policy", *COLUMNS, "Lead over the rule", "Over the optimiser"], main_rows()),
        "conditions": (["Trace", "With", "Lead over FIFO", "Over the rule", "Over the optimiser"], condition_rows()),
        "oracles": (["Trace", "True run times", "Pre-emption at no cost", "No power limit"], oracle_rows()),
    }


def main():
    learners = [("es", seed) for seed in SEEDS] + [("ppo", 0)]
    with Parallel(int(os.environ.get("WORKERS", os.cpu_count())), batch_size=1, verbose=20) as parallel:
        parallel(delayed(tuned)(case) for case in CASES)
        parallel(delayed(trained)(case, *learner) for learner in learners for case in CASES)
        parallel(delayed(scored)(case, label) for case in CASES for label in CONDITIONS[case])
        parallel(delayed(checks)(case) for case in CASES)
    write_tables(__file__, tables())
    for case in CASES:
        minutes = [round((tuned(case)["seconds"] + trained(case, *one)["seconds"]) / 60) for one in learners]
        print(f"{case}: {minutes} minutes of one core to train; {checks(case)['one episode']:+.1%} in one episode")
        _, rule, _, learned = grouped(scored(case, USUAL))
        wins = [
            sum(np.less(seed["objective_by_episode"], rule["objective_by_episode"]).tolist()) for seed in learned["es"]
        ]
        print(f"{case}: the seeds beat the rule in {wins} episodes")
        if "--ship" in sys.argv:
            task = load(case, "test")[0]
            save_policy(agent(case, task, "es", 0), SHIPPED / f"dispatch-{task.title}")


if __name__ == "__main__":
    main()
