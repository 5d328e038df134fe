"""The table and the report of a sweep."""

from typing import Any

from racktwin.report.page import Page
from racktwin.report.plots import trade_off
from racktwin.report.tables import Summary, Table, number

_SHOWN = {
    "facility_kwh": ("Facility kWh", ",.0f"),
    "pue": ("PUE", ".3f"),
    "water_l": ("Water, L", ",.0f"),
    "downtime_minutes_per_year": ("Down, min a year", ",.1f"),
    "cost_per_useful_gpu_hour": ("{} a useful GPU-hour", ".3f"),
    "sci_g_per_gpu_hour": ("g CO2e a useful GPU-hour", ",.1f"),
}
_MOST_ROWS = 200


def _axes(s: Summary) -> list[str]:
    return [axis for axis in s["axes"] if axis != "seed"]


def _title(s: Summary, key: str) -> str:
    return _SHOWN.get(key, (key,))[0].format(s["currency"])


def _name(row: dict[str, Any], axes: list[str]) -> str:
    return ", ".join(f"{axis} = {row[axis]}" for axis in axes)


def designs_table(s: Summary) -> Table:
    """Return a row for each design. Where they are very many, the front comes first."""
    keys, designs = list(dict.fromkeys([*_SHOWN, *s["goals"]])), s["designs"]
    if len(designs) > _MOST_ROWS:
        designs = sorted(designs, key=lambda design: not design["front"])[:_MOST_ROWS]
    rows = [
        [
            *(str(design[axis]) for axis in _axes(s)),
            *(number(design[key], _SHOWN.get(key, ("", ",.6g"))[1]) for key in keys),
            "front"
            if design["front"]
            else ""
            if design["sound"]
            else "failed"
            if design["facility_kwh"] is None
            else "unsound",
        ]
        for design in designs
    ]
    return Table([*_axes(s), *(_title(s, key) for key in keys), ""], rows)


def notes(s: Summary) -> list[str]:
    """Say what the table stands for, and what went wrong in which cases."""
    goals = " and ".join(f"{'lower' if how == 'minimise' else 'higher'} {goal}" for goal, how in s["goals"].items())
    synthetic = next((case["synthetic"] for case in s["cases"] if case["synthetic"]), "")
    lines = [f"The front holds the sound designs that no other beats on {goals}."]
    lines += ["Figures are means over the seeds."] * ("seed" in s["axes"])
    lines += [f"Synthetic inputs: {synthetic}."] * bool(synthetic)
    lines += [f"The table shows {_MOST_ROWS} designs; the CSV file has all."] * (len(s["designs"]) > _MOST_ROWS)
    troubles: dict[str, list[dict[str, Any]]] = {}
    for case in s["cases"]:
        if not case["sound"]:
            troubles.setdefault(case["error"] or case["warnings"], []).append(case)
    troubled = [
        f"{'Failed' if first['error'] else 'Unsound'}, {_name(first, s['axes'])}"
        f"{f' and {len(more):,} more' if more else ''}: {text}"
        for text, (first, *more) in troubles.items()
    ]
    warned = sum(bool(case["sound"] and case["warnings"]) for case in s["cases"])
    lines += troubled[:10] + [f"The CSV file has {len(troubled) - 10:,} more such messages."] * (len(troubled) > 10)
    return lines + [f"{warned:,} sound cases have warnings, which the CSV file gives."] * bool(warned)


def sweep_report(s: Summary) -> str:
    page = Page("Sweep", f"{len(s['cases']):,} simulated cases of {', '.join(s['axes'])}.")
    page.warnings(s["warnings"])
    x, y = list(dict.fromkeys([*s["goals"], *_SHOWN]))[:2]
    groups = {
        "front": [d for d in s["designs"] if d["front"]],
        "beaten": [d for d in s["designs"] if d["sound"] and not d["front"]],
        "unsound": [d for d in s["designs"] if not d["sound"]],
    }
    points = {
        group: sorted((d[x], d[y], _name(d, _axes(s))) for d in designs if None not in (d[x], d[y]))
        for group, designs in groups.items()
    }
    first, *rest = notes(s)
    page.section("Trade-off", first, plot=trade_off(points, _title(s, x), _title(s, y)))
    page.section("Designs", table=designs_table(s))
    if rest:
        page.section("Notes", table=Table([""], [[line] for line in rest]))
    return page.html()
