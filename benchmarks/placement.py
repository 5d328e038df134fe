"""The table of `Placement-v1` in docs/results.md, and its shipped policies: train on 2022, score on 2023.

    RACKTWIN_DATA=... python benchmarks/placement.py [--ship] [CASE ...]

Each step is kept in runs/placement as it ends, so a second call goes on where the first stopped. The sites that sleep
keep the policy and the settings that were found on those that do not.
"""

import sys
from functools import partial

from agents import ROOT, kept
from real_sites import write_scenario
from results_page import lead_cell, write_tables

from racktwin.agents import evaluate, load_policy, rival, save_policy, train, tune
from racktwin.agents.evaluation.scores import lead
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.envs import load_task
from racktwin.report.tables import number

RUNS = ROOT / "runs/placement"
CASES = {
    "awake": (False, "{}"),
    "sleeping": (False, "{ 'scheduler.sleep_after_minutes' = 10 }"),
    "pausing": (True, "{}"),
}
COLUMNS = {
    "Facility carbon saved": ("carbon_saving", ".2%"),
    "Of the LP's": ("share_of_bound", ".0%"),
    "Of the planner's": ("share_of_planner", ".0%"),
    "Late": ("late_share", ".2%"),
    "Completion time": ("completion_change", "+.0%"),
}
PAUSING_STEPS = 160_000
"""A step with pausing takes three times as long."""


def load(case, part):
    (pausing, changes), start = CASES[case], "2022-01-01" if part == "train" else "2023-01-01"
    path = write_scenario(RUNS / case / f"{part}.toml", start, 365, changes=changes)
    return load_task("placement-v1", path, part, pausing=pausing)


def trained(case):
    """Return the folder of the case's policy."""
    folder = RUNS / ("pausing" if case == "pausing" else "awake")
    if not (folder / "policy.json").exists():
        task, period = load(folder.name, "train")
        rivals = kept(folder / "rivals.json", lambda: tune(task, period, effort=0.35 if task.pausing else 1.0))
        steps, state = PAUSING_STEPS if task.pausing else None, folder / "state"
        save_policy(train(task, period, algorithm="es", steps=steps, rivals=rivals, checkpoint=state), folder)
    return folder


def scored(case):
    task, period = load(case, "test")
    agent = load_policy(trained(case), task)
    agent.name = "**agent**"
    rivals = [rival(task, agent.record["rivals"], kind) for kind in ("constant", "rule", "optimiser")]
    return evaluate(task, period, [*rivals, agent]).summary


def rows(case, summary):
    (agent,) = (policy for policy in summary["policies"] if policy["kind"] == "learned")
    for policy in summary["policies"][1:]:
        gap = ""
        if policy["kind"] not in ("learned", "bound"):
            gap = lead_cell(lead(agent, policy), 2)
        yield [case, policy["name"], *(number(policy.get(key), spec) for key, spec in COLUMNS.values()), gap]
        case = ""


def main():
    cases = [case for case in CASES if case in sys.argv] or list(CASES)
    scores = {case: kept(RUNS / case / "scores.json", partial(scored, case)) for case in cases}
    head, body = ["Case", "Policy", *COLUMNS, "The agent's lead"], [row for one in scores.items() for row in rows(*one)]
    write_tables(__file__, {"scores": (head, body)}, keep=len(cases) == len(CASES))
    for case in cases if "--ship" in sys.argv else ():
        task = load_task("placement-v1", days=1, pausing=case == "pausing")[0]
        save_policy(load_policy(trained(case), task), SHIPPED / f"placement-v1{'-pausing' * task.pausing}")


if __name__ == "__main__":
    main()
