"""The report of a simulation."""

from collections.abc import Mapping
from typing import Any

from racktwin.report import calibration, comparison, tables
from racktwin.report.fabric import add_fabric
from racktwin.report.page import Page
from racktwin.report.plots import Panel, bars, rack_map, time_plot
from racktwin.report.tables import Table, energy, number
from racktwin.twin import Run
from racktwin.wording import counted

_MOST_TEAMS = 20


def _where_power_goes(s: dict[str, Any]) -> dict[str, dict[str, float]]:
    hosts_kwh = s["it_kwh"] - s["gpu_kwh"] - s["server_fan_kwh"] - s["server_supply_kwh"] - s["shared_it_kwh"]
    return {
        "IT": {
            "GPUs": s["gpu_kwh"],
            "CPUs and memory": hosts_kwh,
            "Network and storage": s["shared_it_kwh"],
            "Server power supplies": s["server_supply_kwh"],
            "Server fans": s["server_fan_kwh"],
        },
        "Cooling": {
            "Chillers": s["chiller_kwh"],
            "Facility pumps": s["pump_kwh"],
            "CDU pumps": s["cdu_kwh"],
            "Tower fans": s["tower_kwh"],
            "CRAH fans": s["crah_kwh"],
        },
        "Power chain": {"UPS losses": s["ups_loss_kwh"], "Distribution losses": s["distribution_loss_kwh"]},
        "Other": {"Lights, heaters and the rest": s["other_kwh"]},
    }


def _teams(run: Run) -> Table:
    teams = run.teams.set_index("team")
    small = teams[teams["jobs"] > 0].index[_MOST_TEAMS:]
    if len(small):
        teams.loc[counted(len(small), "other team")] = teams.loc[small].sum()
        teams = teams.drop(small)
    teams.loc["Total"] = teams.sum()
    rows = [
        [
            str(team),
            number(t["jobs"]),
            number(t["gpu_hours"]),
            *(number(t[key]) for key in ("server_kwh", "overhead_kwh", "facility_kwh", "co2e_kg", "cost")),
        ]
        for team, t in teams.iterrows()
    ]
    return Table(
        [
            "Team",
            "Jobs",
            "GPU-hours",
            "Servers kWh",
            "Overhead kWh",
            "Total kWh",
            "CO2e kg",
            f"Cost ({tables.currency(run.summary)})",
        ],
        rows,
    )


def _describe(run: Run) -> str:
    synthetic = [name for name, origin in run.inputs.origins.items() if origin.synthetic]
    period = f"{run.inputs.start:%d %B %Y} to {run.inputs.end:%d %B %Y}"
    what = run.site.description or f"{run.summary['gpus']:,} GPUs"
    return f"{what}. Simulated from {period}." + (f" Synthetic inputs: {', '.join(synthetic)}." if synthetic else "")


def _add_bill(page: Page, run: Run) -> None:
    """Add the tariff's charges, and what solar and the battery did."""
    s, battery = run.summary, bool(run.site.battery.kw and run.site.battery.kwh)
    parts = {
        "Energy": "cost",
        "Demand charge": "demand_cost",
        "Coincident peaks": "coincident_cost",
        "Energy above a limit": "over_limit_cost",
        "The whole bill": "bill",
        "Battery wear, beside the bill": "wear_cost",
    }
    lines, text = {"Facility": "facility_kw", "From the grid": "grid_kw"}, []
    if run.site.solar_kw:
        lines["Solar"] = "solar_kw"
        text.append(f"Solar gave {energy(s['solar_kwh'])}; {energy(s['curtailed_kwh'])} more found no use.")
    if battery:
        lines["From the battery"] = "bess_kw"
        hours = run.series["time"].diff().dt.total_seconds().bfill().fillna(0.0) / 3600.0
        given_kwh = float((run.series["bess_kw"].clip(lower=0.0) * hours).sum())
        text.append(
            f"The battery gave {energy(given_kwh)}, which is {given_kwh / run.site.battery.kwh:,.1f} full cycles, and "
            f"lost {energy(s['bess_loss_kwh'])}."
        )
    series = run.series.assign(charge=100.0 * run.series["bess_share"])
    panels = [Panel("kW", lines), *[Panel("% full", {"Battery": "charge"})] * battery]
    table = Table(["Charge", "Cost"], [[label, tables.money(s, key)] for label, key in parts.items() if s[key]])
    page.section("The bill", " ".join(text), time_plot(series, panels), table)


def add_run(page: Page, run: Run) -> None:
    """Add one site's figures, plots and inputs to a page."""
    s, series = run.summary, run.series
    page.warnings(s["warnings"])
    if "what_if" in s:
        page.section("Against the measurements", " ".join(calibration.what_if(s["what_if"])))
    page.cards(tables.headlines(s))
    page.cards(tables.reliability(s))
    heat_kwh = max(s["free_cooling_kwh"] + s["chilled_kwh"] + s["reused_kwh"], 1e-9)
    text = f"Economisers removed {s['free_cooling_kwh'] / heat_kwh:.0%} of the heat without a chiller."
    text += f" {energy(s['reused_kwh'])} of heat was reused (ERF {s['erf']:.2f})." if s["reused_kwh"] else ""
    page.section("Where the power goes", text, bars(_where_power_goes(s), "kWh"))
    water = {"Chilled water": "chilled_water_c"} | (
        {"Coolant to the racks": "coolant_c"} if series["coolant_c"].any() else {}
    )
    panels = [
        Panel(
            "kW",
            {"IT": "it_kw", "Cooling": "cooling_kw", "Power chain": "power_loss_kw", "Other": "other_kw"},
            stacked=True,
        ),
        Panel(
            "kW",
            {
                "Chillers": "chiller_kw",
                "Facility pumps": "pump_kw",
                "CDU pumps": "cdu_kw",
                "Tower fans": "tower_kw",
                "CRAH fans": "crah_kw",
            },
            stacked=True,
        ),
        Panel("°C outdoors", {"Wet bulb": "wet_bulb_c", "Dry bulb": "dry_bulb_c"}),
        Panel("°C indoors", {"Hottest inlet": "max_inlet_c", "Hottest GPU": "max_gpu_c", **water}),
    ]
    page.section(
        "Power and temperature", "Drag across a plot to zoom; double-click to return.", time_plot(series, panels)
    )
    page.section("Racks", "Mean and hottest GPU refer to each server's hottest one.", rack_map(run.racks))
    if len(run.jobs):
        gpus = {"In use": "gpus_busy", "Wanted by waiting jobs": "gpus_queued"}
        text = (
            f"{counted(s['jobs_carried_in'], 'job was', 'jobs were')} running at the start; "
            f"{s['jobs_running']:,} running and {s['jobs_queued']:,} waiting at the end."
        )
        cores = [Panel("CPU nodes' cores", {"In use": "cores_busy"})] * bool(s["cores"])
        plot = time_plot(series, [Panel("GPUs", gpus), *cores, Panel("jobs", {"Waiting": "jobs_queued"})])
        page.section("The queue", " ".join([text, *tables.recorded_waits(s)]), plot)
    if "fabric" in s:
        add_fabric(page, run)
    if len(by_type := s["gpu_hours_by_type"]) > 1:
        rows = [[name, number(hours)] for name, hours in by_type.items()]
        page.section("Jobs by GPU type", table=Table(["GPU", "GPU-hours"], rows))
    grid = [
        Panel("g CO2e/kWh", {"Carbon intensity": "carbon_g_per_kwh"}),
        Panel(f"{tables.currency(s)} per MWh", {"Price": "price_per_mwh"}),
    ]
    page.section("The grid", plot=time_plot(series, grid))
    if run.inputs.tariff or s["solar_kwh"] or s["bess_loss_kwh"]:
        _add_bill(page, run)
    text = "Overhead is cooling, power losses, network and storage, shared out in each step by server energy."
    page.section("Energy and carbon by team", text, table=_teams(run))
    if run.events:
        page.section("Events", table=tables.timeline_table(run.events))
    page.section(
        "Inputs",
        f"Energy in and heat out agree to {s['energy_balance_error']:.0e}.",
        table=tables.inputs_table(s["inputs"]),
    )


def _add_change(page: Page, s: dict[str, Any] | None) -> None:
    if s:
        text = f"The baseline is {s['baseline']}. {comparison.EQUAL_WORK_NOTE}"
        page.section("Against the baseline", text, table=comparison.change_table(s, s["change"]))
        comparison.add_levers(page, s)


def run_report(runs: Run | Mapping[str, Run], policy: str = "", compared: dict[str, Any] | None = None) -> str:
    """Return an HTML page of a simulation.

    Args:
        runs: One run, or several by name, which are shown side by side and then each in full.
        policy: The name of the policy that ran, if any.
        compared: The summary that `save_runs` returns when it is given a baseline.
    """
    named = {runs.site.name: runs} if isinstance(runs, Run) else runs
    control = f" It is run by the policy '{policy}'." if policy else ""
    if len(named) == 1:
        ((name, run),) = named.items()
        page = Page(name, _describe(run) + control)
        _add_change(page, compared)
        add_run(page, run)
        return page.html()
    page = Page(", ".join(named), f"{len(named)} simulated sites.{control}")
    _add_change(page, compared)
    page.section("Side by side", table=tables.runs_table({name: run.summary for name, run in named.items()}))
    add_runs(page, named)
    return page.html()


def add_runs(page: Page, runs: Mapping[str, Run]) -> None:
    """Add each site under a heading of its own."""
    for name, run in runs.items():
        page.heading(name, _describe(run))
        add_run(page, run)
