"""The reports of drills and of availability."""

from typing import Any

from racktwin.report import tables
from racktwin.report.page import Page
from racktwin.report.plots import Panel, time_plot
from racktwin.twin import Drill
from racktwin.twin.reliability.availability_study import COMPARED_IT_LOAD


def when(s: dict[str, Any]) -> str:
    """Describe a drill's time and weather."""
    return (
        f"Simulated for {s['minutes']:g} minutes from {tables.to_minute(s['at'])} UTC, "
        f"at {s['dry_bulb_c']:.1f} °C (wet bulb {s['wet_bulb_c']:.1f} °C)."
    )


def drill_report(drill: Drill) -> str:
    """Return an HTML page of a drill: power, then temperature, then work.

    Args:
        drill: From `drill` or `drill_swing`.
    """
    s = drill.summary
    what = ", ".join([*(["load swing"] if "stages" in s else []), *s["failed"]])
    page = Page(f"Drill on {s['site']}: {what}", f"Outcome: {s['outcome']}. {when(s)}")
    page.cards(tables.drill_headlines(s))
    if "stages" in s:
        page.section("Load against rating", table=tables.swing_table(s))
    series = drill.series.assign(
        minutes=drill.series["seconds"] / 60,
        battery=100 * drill.series["battery_share"],
        battery_kw=drill.series["battery_kw"].clip(lower=0),
    )
    water = {"Chilled water": "chilled_water_c"} | (
        {"Coolant to the racks": "coolant_c"} if series["coolant_c"].any() else {}
    )
    panels = [
        Panel(
            "kW supplied", {"Utility": "grid_kw", "Generators": "generator_kw", "Batteries": "battery_kw"}, stacked=True
        ),
        Panel("kW used", {"IT": "it_kw", "Cooling": "cooling_kw", "Load without power": "unserved_kw"}),
        Panel("%", {"Battery charge": "battery"}),
        Panel("°C", {"Hottest inlet": "max_inlet_c", "Hottest GPU": "max_gpu_c", **water}),
        Panel("GPUs", {"Work done, in GPUs at full speed": "gpus_working", "Lost to throttling": "gpus_throttled"}),
    ]
    page.section("Power, temperature and work", plot=time_plot(series, panels, "minutes", "minutes after the event"))
    if s["timeline"]:
        page.section("Timeline", table=tables.timeline_table(s["timeline"], most=200))
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))
    return page.html()


def each_report(s: dict[str, Any]) -> str:
    """Return an HTML page of the single points of failure and the unsafe maintenance.

    Args:
        s: The result of `drill_each`.
    """
    page = Page(f"Every failure on {s['site']}", f"{len(s['cases']):,} cases. {when(s)}")
    for title, key in (
        ("Single points of failure", "single_points_of_failure"),
        ("Failures that do harm during maintenance", "unsafe_maintenance"),
    ):
        page.section(title, "" if s[key] else "None.", table=tables.cases_table(s[key]))
    page.section(
        "Each unit alone", table=tables.cases_table([case for case in s["cases"] if case["maintenance"] is None])
    )
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))
    return page.html()


def availability_report(s: dict[str, Any]) -> str:
    """Return an HTML page of availability by design and by cause.

    Args:
        s: The result of `compare_redundancy`.
    """
    page = Page(
        f"Availability of {s['site']}",
        f"{s['years']:,} simulated years. The site is up while it can power and cool its full load.",
    )
    page.section(
        "Designs side by side", f"Power loss is at {COMPARED_IT_LOAD:.0%} GPU load.", table=tables.availability_table(s)
    )
    page.section(
        "Downtime by cause, as built",
        "" if s["outages"] else "No outage was seen; the interval says how many could still occur.",
        table=tables.causes_table(s),
    )
    designs = [s, *s["compared"]]
    rows = [[kind, *(str(design["units"].get(kind, 0)) for design in designs)] for kind in s["units"]]
    page.section(
        "Units installed",
        table=tables.Table(["Unit", "As built", *(design["redundancy"] for design in s["compared"])], rows),
    )
    return page.html()
