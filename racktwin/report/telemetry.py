"""The reports of a replay and of a calibration."""

import pandas as pd

from racktwin.report import calibration
from racktwin.report.page import Page
from racktwin.report.plots import Panel, scatter, time_plot
from racktwin.report.tables import Table
from racktwin.telemetry import Calibrated, Replay

_MEANS = {"gpu": "Means over the GPUs.", "server": "Means over the servers."}


def _by_time(frame: pd.DataFrame) -> pd.DataFrame:
    """Return means over devices, with an empty row in each long gap so that no line crosses it."""
    means = frame.groupby(frame["time"].to_numpy()).mean(numeric_only=True).rename_axis("time")
    steps = means.index.to_series().diff()
    holes = (
        means.index[steps > max(5 * steps.median(), (means.index[-1] - means.index[0]) / 200)] - steps.median()
        if len(means) > 2
        else []
    )
    return means.reindex(means.index.union(holes)).rename_axis("time").reset_index()


def _notes(page: Page, notes: list[str]) -> None:
    page.section("How the telemetry was read", table=Table(["Note"], [[note] for note in notes]))


def replay_report(replay: Replay) -> str:
    """Return the report of a replay."""
    s = replay.summary
    page = Page(
        f"{s['site']} against {s['telemetry']}",
        f"From {s['start'][:10]} to {s['end'][:10]}, driven by {', '.join(s['driven_by'])}.",
        measured=True,
    )
    page.warnings(calibration.drift_warnings(s) + s["warnings"])
    page.cards(calibration.replay_headlines(s))
    if s["errors"]:
        page.section("Errors", "A positive bias is a twin that says too much.", table=calibration.errors_table(s))
    for name, frame in replay.channels.items():
        rows = _by_time(frame.assign(error=frame["twin"] - frame["measured"]))
        panels = [
            Panel(calibration.unit(name), {"Measured": "measured", "Twin": "twin"}),
            Panel(calibration.unit(name), {"Twin less measured": "error"}),
        ]
        page.section(name, _MEANS.get(name.partition("_")[0], ""), time_plot(rows, panels))
    lines = {
        "kW": {"Facility": "facility_kw", "IT": "it_kw", "Plant's load": "heat_kw"},
        "cooling, kW": {"Cooling": "cooling_kw", "Chillers": "chiller_kw"},
        "°C": {"Dry bulb": "dry_bulb_c", "Wet bulb": "wet_bulb_c"},
    }
    panels = [
        Panel(unit, {label: name for label, name in own.items() if name in replay.whole}) for unit, own in lines.items()
    ]
    page.section("The whole site, in the twin", plot=time_plot(_by_time(replay.whole), panels))
    if jobs := s["jobs"]:
        page.section("By team", calibration.matched_jobs(jobs), table=calibration.measured_teams_table(jobs))
        if jobs["most_idle"]:
            page.section("The jobs that left their GPUs idle longest", table=calibration.idle_jobs_table(jobs))
    for what in ("idle", "hot", "throttled"):
        if gpus := (s["waste"] or {}).get(f"{what}_gpus"):
            page.section(f"The GPUs that were {what} longest", table=calibration.gpus_table(gpus))
    _notes(page, s["notes"])
    return page.html()


def calibration_report(calibrated: Calibrated) -> str:
    """Return the report of a calibration."""
    s = calibrated.summary
    page = Page(f"{s['site']} fitted to {s['telemetry']}", calibration.split_sentence(s), measured=True)
    page.section(
        "Errors on later data", "The simple models were fitted to the same rows.", table=calibration.scores_table(s)
    )
    page.section("Parameters", calibration.unidentified(s), table=calibration.parameters_table(s))
    for name, frame in calibrated.channels.items():
        plot = time_plot(
            _by_time(frame),
            [Panel(calibration.unit(name), {"Measured": "measured", "Fitted twin": "after", "Before": "before"})],
        )
        plot.add_vline(s["split"][:19].replace("T", " "), line_dash="dot")
        page.section(name, "The twin's physics alone. Nothing right of the dotted line was fitted.", plot)
        later = frame[frame["time"] >= s["split"]].dropna()
        page.section(
            f"{name}, on the later rows", plot=scatter(later["measured"], later["after"], calibration.unit(name))
        )
    _notes(page, s["notes"])
    return page.html()
