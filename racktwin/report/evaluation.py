"""The report of an evaluation: who won, by how much, and what each policy did."""

import numpy as np
import pandas as pd

from racktwin.agents.evaluation import Evaluation
from racktwin.report import tables
from racktwin.report.page import Page
from racktwin.report.plots import Panel, time_plot
from racktwin.twin import meter


def _episode_frame(evaluation: Evaluation, episode: int) -> tuple[pd.DataFrame, list[Panel]]:
    task, names = evaluation.task, [policy["name"] for policy in evaluation.summary["policies"]]
    columns: dict[str, np.ndarray] = {}
    for at, rollout in enumerate(evaluation.rollouts):
        assert rollout.actions is not None and rollout.readings is not None
        readings = rollout.readings[episode]
        columns[f"cooling and server fans, kW {at}"] = (
            (meter.figure(readings, "cooling_kwh") + readings["server_fan_kwh"]) * 3600 / readings["seconds"]
        )
        columns[f"hottest inlet, °C {at}"] = readings["max_inlet_c"]
        for scale, action in zip(task.actions, rollout.actions[episode].T, strict=True):
            columns[f"{scale.name} {at}"] = scale.low + (action + 1) / 2 * (scale.high - scale.low)
    seconds = evaluation.starts_s[episode] + evaluation.summary["step_s"] * np.arange(len(readings))
    frame = pd.DataFrame(
        {"time": evaluation.inputs.start + pd.to_timedelta(seconds, unit="s"), "wet": readings["wet_bulb_c"], **columns}
    )
    units = dict.fromkeys(column.rpartition(" ")[0] for column in columns)
    return frame, [
        Panel("°C", {"Wet bulb": "wet"}),
        *(Panel(unit, {name: f"{unit} {at}" for at, name in enumerate(names)}) for unit in units),
    ]


def add_evaluation(page: Page, evaluation: Evaluation) -> None:
    """Add the scores, and the episode in which the weather changes most."""
    s = evaluation.summary
    page.warnings(s["warnings"])
    text = (
        f"{s['verdict']} Means over {s['episodes']} episodes of {s['episode_days']:.3g} days, "
        "the same for every policy. The objective is "
        "facility energy plus prices on water, lost work and overheating; lower is better. ± is a paired 95% interval."
    )
    page.section("Scores", text, table=tables.policies_table(s))
    readings = evaluation.rollouts[0].readings
    assert readings is not None
    frame, panels = _episode_frame(evaluation, int(readings["wet_bulb_c"].std(axis=1).argmax()))
    page.section("What each policy did", "In the episode whose weather changes most.", time_plot(frame, panels))
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))


def evaluation_report(evaluation: Evaluation) -> str:
    """Return the report of one evaluation."""
    inputs = evaluation.inputs
    page = Page(
        f"{evaluation.task.name.capitalize()} policies on {evaluation.task.site.name}",
        f"Simulated from {inputs.start:%d %B %Y} to {inputs.end:%d %B %Y}.",
    )
    add_evaluation(page, evaluation)
    return page.html()
