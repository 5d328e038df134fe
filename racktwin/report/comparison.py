"""A comparison of two runs as tables and sentences, and as a page."""

from collections.abc import Callable

import pandas as pd

from racktwin.report import calibration, tables
from racktwin.report.page import Page
from racktwin.report.plots import Panel, time_plot
from racktwin.report.tables import Summary, Table, duration, number
from racktwin.wording import counted

TEAMS_NOTE = (
    "A team has its jobs' servers alone. Idle hardware and overhead (cooling, power losses, network and storage) stand "
    "apart, so that no fixed part moves between teams. A team's peak takes each job at its mean power."
)
EQUAL_WORK_NOTE = "For equal work, the GPU work that one run leaves undone is charged at the baseline's mean rate."
_MOST_TEAMS = 20
_ONLY_IF_ANY = ("jobs_preempted", "over_limit_kwh", "wear_cost")
Shown = Callable[[float], str]


def _kwh(kwh: float) -> str:
    return number(kwh, unit=" kWh")


def _figures(s: Summary) -> dict[str, tuple[str, Shown]]:
    currency = tables.currency_suffix(s)
    cores: dict[str, tuple[str, Shown]] = {"core_hours": ("Core-hours", number)} if s["cores"] else {}
    bill: dict[str, tuple[str, Shown]] = {"bill": ("The whole bill", lambda cost: number(cost, unit=currency))}
    return {
        "facility_kwh": ("Facility energy", _kwh),
        "equal_work_kwh": ("The same, for equal work", _kwh),
        "it_kwh": ("IT energy", _kwh),
        "peak_kw": ("Peak power", lambda kw: number(kw, ",.1f", " kW")),
        "co2e_kg": ("Carbon", lambda kg: number(kg, unit=" kg")),
        "equal_work_co2e_kg": ("Carbon, for equal work", lambda kg: number(kg, unit=" kg")),
        "cost": ("Electricity cost", lambda cost: number(cost, unit=currency)),
        **(bill if s["bill"] != s["cost"] else {}),
        "wear_cost": ("Battery wear", lambda cost: number(cost, unit=currency)),
        "water_l": ("Water", lambda litres: number(litres / 1e3, ",.1f", " m³")),
        "jobs_finished": ("Jobs finished", number),
        "useful_gpu_hours": ("Useful GPU-hours", number),
        **cores,
        "wait_mean_s": ("Mean wait", duration),
        "wait_p95_s": ("95th percentile wait", duration),
        "max_wait_s": ("Longest wait", duration),
        "turnaround_mean_s": ("Mean time from submit to end", duration),
        "jobs_preempted": ("Jobs pre-empted", number),
        "over_limit_kwh": ("Energy above the power limit", _kwh),
    }


def change_table(s: Summary, change: Summary) -> Table:
    """Return each figure of a run without and with a change. `s` is either run's summary."""
    rows = [
        [label, shown(own["baseline"]), shown(own["changed"]), number(own["share"], "+.1%")]
        for key, (label, shown) in _figures(s).items()
        if (own := change[key])["baseline"] is not None and own["changed"] is not None
        if key not in _ONLY_IF_ANY or own["baseline"] or own["changed"]
    ]
    return Table(["Simulated", "Baseline", "Changed", "Change"], rows)


def levers_table(levers: list[Summary]) -> Table:
    rows = [
        [
            one["lever"],
            *(number(one[key], "+.1%") for key in ("energy_share", "co2e_share")),
            number(one["delay_s"] / 60, "+,.0f", " min"),
        ]
        for one in levers
    ]
    return Table(["What each adds, in turn", "Energy", "Carbon", "Mean time from submit to end"], rows)


def add_levers(page: Page, s: Summary) -> None:
    if "levers" in s:
        text = "Each is added to those above it. Shares are of the baseline, for equal work."
        page.section("What each policy adds", text, table=levers_table(s["levers"]))


def teams_table(s: Summary) -> Table:
    """Return the largest teams and the rows that are no team, each with its baseline and its change."""
    named = [team for team in s["teams"] if team["baseline"]["peak_kw"] is not None]
    shown, rest = named[:_MOST_TEAMS] + [team for team in s["teams"] if team not in named], named[_MOST_TEAMS:]

    def cell(team: Summary, key: str, spec: str = ",.0f") -> str:
        known = team["baseline"][key] is not None and (team["baseline"][key] or team["change"][key])
        return f"{number(team['baseline'][key], spec)} ({number(team['change'][key], f'+{spec}')})" if known else ""

    def waits(team: Summary) -> str:
        both = [team[run]["wait_mean_s"] for run in ("baseline", "changed")]
        return "" if None in both else " to ".join(map(duration, both))

    sums = ("kwh", "co2e_kg", "cost", "jobs_finished")
    rows = [
        [team["team"], *(cell(team, key) for key in sums), cell(team, "peak_kw", ",.1f"), waits(team)] for team in shown
    ]
    if rest:
        others = {
            part: {key: sum(team[part][key] or 0 for team in rest) for key in sums} for part in ("baseline", "change")
        }
        rows.insert(_MOST_TEAMS, [counted(len(rest), "other team"), *(cell(others, key) for key in sums), "", ""])
    return Table(["Baseline (change)", "kWh", "CO2e kg", "Cost", "Jobs finished", "Peak kW", "Mean wait"], rows)


def heading(s: Summary) -> str:
    before = s["baseline"]
    period = f"from {before['start'][:10]} to {before['end'][:10]}"
    return f"{before['site']} as it stands, against {'; '.join(s['changes'])}, {period}"


def comparison_report(s: Summary, series: pd.DataFrame) -> str:
    """Return the page of a comparison. `series` has both runs' steps, told apart by its column `run`."""
    before = s["baseline"]
    page = Page(f"{before['site']}: what if", f"{heading(s)}. Both runs are simulated, on the same inputs.")
    page.warnings(s["warnings"])
    text = " ".join([EQUAL_WORK_NOTE, *tables.recorded_waits(before)])
    page.section("The whole site", text, table=change_table(before, s["change"]))
    add_levers(page, s)
    page.section("By team", TEAMS_NOTE, table=teams_table(s))
    lines = {"facility_kw": "kW", "gpus_busy": "GPUs in use", "jobs_queued": "jobs waiting"}
    wide = series.pivot_table(list(lines), "time", "run", "sum")
    wide = wide.set_axis([f"{run} {name}" for name, run in wide.columns], axis="columns").reset_index()
    panels = [
        Panel(unit, {"Baseline": f"baseline {name}", "Changed": f"changed {name}"}) for name, unit in lines.items()
    ]
    page.section("Power and jobs", plot=time_plot(wide, panels))
    if "what_if" in before:
        page.section("The baseline against the measurements", " ".join(calibration.what_if(before["what_if"])))
    for own in s["changed"].get("sites", [s["changed"]]):
        page.section(f"Inputs of {own['site']}", table=tables.inputs_table(own["inputs"]))
    return page.html()
