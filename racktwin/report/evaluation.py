"""The reports of an evaluation and of a training run: who won, by how much, and what each policy did."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.agents.evaluation.runner import Evaluation
from racktwin.report import calibration, scores, tables
from racktwin.report.page import Page
from racktwin.report.plots import Panel, time_plot
from racktwin.twin import meter

_OBJECTIVES = {
    "cooling": "facility energy plus prices on water, lost work and overheating",
    "scheduling": "the facility's energy, carbon or cost plus a price on delay, "
    "with work left at the end drained and charged",
    "placement": "all sites' carbon and that of moving data, with a late job's charged twice more",
}
_SHOWN = {"cooling": "wet_bulb_c", "scheduling": "gpus_busy", "placement": "carbon_g_per_kwh"}
"""The reading whose spread chooses the episode that is drawn."""


def _kw(readings: NDArray, *names: str) -> NDArray:
    return sum(meter.figure(readings, name) for name in names) * 3600.0 / readings["seconds"]


def _lines(evaluation: Evaluation, readings: NDArray, actions: NDArray) -> dict[str, NDArray]:
    """Return one policy's line in each panel, from an episode's readings by step and site."""
    task, first = evaluation.task, readings[:, 0]
    if task.name == "placement":
        busy = {f"GPUs busy, {site}": readings["gpus_busy"][:, at] for at, site in enumerate(list(task.sites)[:6])}
        return busy | {"kg CO2e an hour": _kw(readings, "co2e_kg").sum(axis=1)}
    controls = dict(zip((scale.name for scale in task.actions), (task.middle + task.half * actions).T, strict=True))
    if task.name == "cooling":
        return {
            "cooling and fans, kW": _kw(first, "cooling_kwh", "server_fan_kwh"),
            "hottest inlet, °C": first["max_inlet_c"],
            **controls,
        }
    counts = {"GPUs busy": "gpus_busy", "servers asleep": "servers_asleep", "jobs queued": "jobs_queued"}
    return {"facility, kW": _kw(first, "facility_kwh"), **{label: first[name] for label, name in counts.items()}} | {
        name: controls[name] for name in ("cap_pretrain", "cap_finetune", "spare_share", "admit_share")
    }


def _episode_plot(evaluation: Evaluation) -> Any:
    task, usual = evaluation.task, evaluation.rollouts[0].steps["readings"]
    episode = int(usual[_SHOWN[task.name]].std(axis=1).sum(axis=1).argmax())
    columns, panels = dict[str, NDArray](), dict[str, dict[str, str]]()

    def draw(unit: str, label: str, values: NDArray) -> None:
        panels.setdefault(unit, {})[label] = column = str(len(columns))
        columns[column] = values

    if task.name == "cooling":
        draw("°C", "Wet bulb", usual["wet_bulb_c"][episode, :, 0])
    for at, site in enumerate(list(task.sites)[:6] if task.name == "placement" else ()):
        draw("grid, g/kWh", site, usual["carbon_g_per_kwh"][episode, :, at])
    for policy, rollout in zip(evaluation.summary["policies"], evaluation.rollouts, strict=False):
        for unit, values in _lines(
            evaluation, rollout.steps["readings"][episode], rollout.steps["actions"][episode]
        ).items():
            draw(unit, policy["name"], values)
    seconds = evaluation.starts_s[episode] + evaluation.summary["step_s"] * np.arange(usual.shape[1])
    frame = pd.DataFrame({"time": evaluation.period.start + pd.to_timedelta(seconds, unit="s"), **columns})
    return time_plot(frame, [Panel(unit, lines) for unit, lines in panels.items()])


def add_evaluation(page: Page, evaluation: Evaluation) -> None:
    """Add the scores, those under shifts, and one episode."""
    s = evaluation.summary
    page.warnings(s["warnings"])
    text = (
        f"{s['verdict']} Means over {s['episodes']} episodes of {s['episode_days']:.3g} days, the same for every "
        f"policy. The objective is {_OBJECTIVES[s['task']]}; lower is better. ± is a paired 95% interval. "
        + " ".join(policy["relaxes"] for policy in s["policies"] if policy["kind"] == "bound")
    )
    text += " ".join(["", *calibration.what_if(s["what_if"])]) if "what_if" in s else ""
    page.section("Scores", text, table=scores.policies_table(s))
    for shift in s["shifts"]:
        text = (
            f"{shift['meaning'].capitalize()}; {shift['episodes']} episodes of {shift['episode_days']:.3g} "
            f"days. {shift['verdict']}"
        )
        page.section(f"Shift: {shift['name']}", text, table=scores.policies_table(s | shift))
    page.section("What each policy did", "In the episode that changes most.", _episode_plot(evaluation))
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))


def evaluation_report(evaluation: Evaluation) -> str:
    """Return the report of one evaluation."""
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
    panel = Panel(
        f"objective, {record['unit']}", {name: "objective", "best constant": "constant", "tuned rule": "rule"}
    )
    text = (
        f"The mean objective of held-out episodes; lower is better. The agent began as the {record['base']}, and its "
        f"weights are those at {record['best_at_steps']:,} steps."
    )
    page.section("Learning curve", text, time_plot(frame, [panel], "steps", "env steps").update_layout(height=380))
    page.section("Inputs", table=tables.inputs_table(record["inputs"]))
    return page.html()
