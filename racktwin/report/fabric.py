"""The fabric's part of a run's report."""

from typing import Any

from racktwin.report.page import Page
from racktwin.report.plots import Panel, time_plot
from racktwin.report.tables import Table, duration, number
from racktwin.twin import Run

_MOST_ROWS = 10


def _first_of(count: int, what: str) -> str:
    return f" These are the worst {_MOST_ROWS} of {count:,} {what}." if count > _MOST_ROWS else ""


def _add_forecast(page: Page, forecast: dict[str, Any]) -> None:
    links, jobs = forecast["links"], forecast["jobs"]
    text = f"The {forecast['hours']} hours after the run, from the jobs that then ran or waited."
    rows = [[one["link"], *(number(share, ".0%") for share in one["saturated_share"])] for one in links[:_MOST_ROWS]]
    page.section(
        "Congestion ahead",
        text + (" A cell is the share of an hour in which a link is saturated." if links else " No link is likely to "
                "saturate.") + _first_of(len(links), "links"),
        table=Table(["Link", *(f"Hour {h + 1}" for h in range(forecast["hours"]))], rows) if links else None,
    )  # fmt: skip
    rows = [
        [one["id"], one["user"] or one["team"], number(one["gpus"])]
        + [number(one[key], ".0%") for key in ("speed", "expected_speed", "chance")]
        for one in jobs[:_MOST_ROWS]
    ]
    if rows:
        page.section(
            "Jobs that are likely to slow",
            "A waiting job has no speed yet." + _first_of(len(jobs), "jobs"),
            table=Table(["Job", "Whose", "GPUs", "Speed now", "Expected", "Chance"], rows),
        )


def add_fabric(page: Page, run: Run) -> None:
    """Add what the fabric cost, where and whom, and what it is about to."""
    fabric, held = run.summary["fabric"], run.summary["gpu_hours"]
    links, lost = fabric["links"], fabric["congested_gpu_hours"]
    text = (
        f"Jobs lost {lost:,.0f} GPU-hours waiting for the fabric, or {lost / max(held, 1e-9):.1%} of all that were "
        "held. A load is what jobs would send at full speed, over the link's capacity. Contention between jobs is "
        "simulated, and has not been held against a measurement."
    )
    rows = [
        [one["link"], number(one["gbit_per_s"]), number(one["saturated_hours"], ",.1f")]
        + [number(one[key], ".0%") for key in ("mean_load", "max_load")]
        for one in links[:_MOST_ROWS]
    ]
    page.section(
        "The fabric",
        text + (_first_of(len(links), "links that saturated") if links else " No link saturated."),
        time_plot(run.series, [Panel("GPUs", {"Lost to the fabric": "gpus_congested"})]) if lost else None,
        Table(["Link", "Gbit/s", "Saturated, h", "Mean load", "Highest load"], rows) if rows else None,
    )
    slowed = run.jobs.assign(lost=run.jobs["congested_s"] * run.jobs["gpus"] / 3600.0).query("congested_s >= 1")
    rows = [
        [
            job["id"],
            job.get("user") or job["team"],
            number(job["gpus"]),
            duration(job["congested_s"]),
            number(job["lost"]),
        ]
        for job in slowed.nlargest(_MOST_ROWS, "lost").to_dict("records")
    ]
    if rows:
        table = Table(["Job", "Whose", "GPUs", "Time lost", "GPU-hours lost"], rows)
        page.section("Jobs that the fabric slowed", _first_of(len(slowed), "jobs").strip(), table=table)
    if fabric["forecast"]:
        _add_forecast(page, fabric["forecast"])
