"""The reports of an evaluation and of a training run: who won, by how much, and what each policy did."""

from typing import Any

import numpy as np
import pandas as pd

from racktwin.agents.evaluation.runner import Evaluation
from racktwin.report import calibration, scores, tables
from racktwin.report.page import Page
from racktwin.report.plots import Panel, time_plot
from racktwin.wording import counted

_CONTROLS = {
    "supply_air_c": "supply air, °C",
    "chilled_water_c": "chilled water, °C",
    "liquid_supply_c": "liquid supply, °C",
    "air_flow": "air flow, share of what racks draw",
    "chilled_flow": "chilled water flow, share of design",
    "liquid_flow": "liquid flow, share of design",
    "tower_effort": "tower fans' top speed, share of full",
    "cap_pretrain": "cap on pre-training, share of TDP",
    "cap_finetune": "cap on fine-tuning, share of TDP",
    "cap_inference": "cap on inference, share of TDP",
    "spare_share": "kept awake and idle, share of servers",
    "admit_share": "flexible jobs let in up to, share of GPUs",
}


def _episode_plot(evaluation: Evaluation) -> Any:
    task, usual = evaluation.task, evaluation.rollouts[0].steps["readings"]
    episode = int(usual[task.plotted_by].std(axis=1).sum(axis=1).argmax())
    lines = task.plotted_inputs(usual[episode])
    for policy, rollout in zip(evaluation.summary["policies"], evaluation.rollouts, strict=False):
        actions = task.middle + task.half * rollout.steps["actions"][episode, :, : len(task.actions)]
        controls = dict(zip((variable.name for variable in task.actions), actions.T, strict=True))
        for unit, values in task.plotted(rollout.steps["readings"][episode], controls).items():
            lines.setdefault(_CONTROLS.get(unit, unit), {})[policy["name"]] = values
    columns = {f"{unit}: {label}": values for unit, each in lines.items() for label, values in each.items()}
    panels = {unit: {label: f"{unit}: {label}" for label in each} for unit, each in lines.items()}
    seconds = evaluation.starts_s[episode] + evaluation.summary["step_s"] * np.arange(usual.shape[1])
    frame = pd.DataFrame({"time": evaluation.period.start + pd.to_timedelta(seconds, unit="s"), **columns})
    return time_plot(frame, [Panel(unit, lines) for unit, lines in panels.items()])


def add_evaluation(page: Page, evaluation: Evaluation) -> None:
    """Add the scores, those under shifts, and one episode."""
    s = evaluation.summary
    page.warnings(s["warnings"])
    text = (
        f"{s['verdict']} Means over {counted(s['episodes'], 'episode')} of "
        f"{counted(s['episode_days'], 'day', spec='.3g')}, the same for every policy. The objective is "
        f"{evaluation.task.objective_text}; lower is better. ± is a paired 95% interval. "
        + " ".join(policy["relaxes"] for policy in s["policies"] if policy["kind"] == "bound")
    )
    text += "".join(f" {line}" for line in scores.remarks(s))
    text += " ".join(["", *calibration.what_if(s["what_if"])]) if "what_if" in s else ""
    page.section("Scores", text, table=scores.policies_table(s, evaluation.task))
    for shift in s["shifts"]:
        text = (
            f"{shift['meaning'].capitalize()}; {counted(shift['episodes'], 'episode')} of "
            f"{counted(shift['episode_days'], 'day', spec='.3g')}. {shift['verdict']}"
        )
        page.section(f"Shift: {shift['name']}", text, table=scores.policies_table(s | shift, evaluation.task))
    page.section("What each policy did", "In the episode that changes most.", _episode_plot(evaluation))
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))


def evaluation_report(evaluation: Evaluation) -> str:
    """Return an HTML page of each policy's scores, and of what it did in one episode.

    Args:
        evaluation: From `evaluate`.
    """
    period = evaluation.period
    page = Page(
        f"{evaluation.task.name.capitalize()} policies on {evaluation.task.title}",
        f"Simulated from {period.start:%d %B %Y} to {period.end:%d %B %Y}.",
    )
    add_evaluation(page, evaluation)
    return page.html()


def training_report(record: dict[str, Any]) -> str:
    """Return a training run's learning curve, beside its baselines."""
    name = record["algorithm"].upper()
    page = Page(
        f"{name} on {record['site']}", f"Trained on the twin from {record['start'][:10]} to {record['end'][:10]}."
    )
    frame = pd.DataFrame(record["curve"]).assign(**record["rivals_validation"])
    lines = {name: "objective", "best constant": "constant", "tuned rule": "rule", "optimiser": "optimiser"}
    panel = Panel(f"objective, {record['unit']}", {label: column for label, column in lines.items() if column in frame})
    text = (
        f"The mean objective of held-out episodes; lower is better. The agent began as the {record['base']}, and its "
        f"weights are those at {record['best_at_steps']:,} steps."
    )
    page.section("Learning curve", text, time_plot(frame, [panel], "steps", "env steps"))
    page.section("Inputs", table=tables.inputs_table(record["inputs"]))
    return page.html()
