"""Other ways to learn the two tasks on which PPO misses its targets, under the conditions of agents.py.

    RACKTWIN_DATA=... python benchmarks/other_learners.py [CASE ...]

SAC learns off-policy, for its usual steps. The evolution strategy learns from whole episodes' objectives, for as many
steps as PPO has. Each has one seed, and starts from the baselines that agents.py tuned.
"""

import os
import sys

from agents import RUNS, kept, load, tuned
from joblib import Parallel, delayed
from results_page import lead_cell, write_tables

from racktwin.agents import evaluate, rival, train
from racktwin.agents.evaluation.scores import lead
from racktwin.envs.settings import settings_of
from racktwin.report.tables import number

CASES = {"placement": "carbon_saving", "scheduling-hybrid-40kw": "facility_saving"}
LEARNERS = {"sac": "SAC", "es": "evolution strategy"}


def scored(case, algorithm):
    def make():
        (task, period), rivals = load(case, "train"), tuned(case)["rivals"]
        steps = settings_of(type(task))["ppo"]["steps"] if algorithm == "es" else None
        agent = train(task, period, algorithm=algorithm, steps=steps, rivals=rivals)
        summary = evaluate(*load(case, "test"), [rival(task, rivals, "rule"), agent]).summary
        return summary | {"best_at_steps": agent.record["best_at_steps"]}

    return kept(RUNS / case / f"{algorithm}.json", make)


def row(case, algorithm, summary):
    by_kind = {policy["kind"]: policy for policy in summary["policies"]}
    agent, ahead = by_kind["learned"], lead(by_kind["learned"], by_kind["rule"])
    return [
        case,
        LEARNERS[algorithm],
        "yes" if summary["best_at_steps"] else "no",
        number(agent[CASES[case]], ".2%"),
        number(agent.get("share_of_bound"), ".0%"),
        lead_cell(ahead, 2),
    ]


def main():
    cases = [case for case in CASES if case in sys.argv] or list(CASES)
    runs = [(case, algorithm) for case in cases for algorithm in LEARNERS]
    with Parallel(int(os.environ.get("WORKERS", os.cpu_count()))) as parallel:
        parallel(delayed(tuned)(case) for case in cases)
        summaries = parallel(delayed(scored)(*run) for run in runs)
    head = ["Case", "Learner", "Beats its start", "Carbon or energy saved", "Of the LP's", "Lead over the rule"]
    body = [row(*run, summary) for run, summary in zip(runs, summaries, strict=True)]
    write_tables(__file__, {"scores": (head, body)}, keep=len(cases) == len(CASES))


if __name__ == "__main__":
    main()
