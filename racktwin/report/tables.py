"""Results as tables of text, shared by the pages and the terminal."""

import re
from dataclasses import dataclass
from typing import Any

from racktwin.wording import counted

Summary = dict[str, Any]


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]

    @property
    def numeric(self) -> list[bool]:
        """Return, for each column, whether it holds figures and so aligns to the right."""
        cells = ([row[at] for row in self.rows if row[at]] for at in range(len(self.columns)))
        return [bool(column) and all(re.fullmatch(r"[-+\d\u2013].{0,24}", cell) for cell in column) for column in cells]


def number(value: float | None, spec: str = ",.0f", unit: str = "") -> str:
    """Format a figure; one that is undefined shows as a dash."""
    return "\u2013" if value is None else f"{value:z{spec}}{unit}" if spec[0] != "+" else f"{value:+z{spec[1:]}}{unit}"


def energy(kwh: float) -> str:
    return (
        number(kwh / 1e6, ",.2f", " GWh")
        if kwh >= 1e7
        else number(kwh / 1e3, ",.1f", " MWh")
        if kwh >= 1e4
        else number(kwh, unit=" kWh")
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "never"
    return (
        f"{seconds / 3600:,.1f} h"
        if abs(seconds) >= 7200
        else f"{seconds / 60:.1f} min"
        if abs(seconds) >= 120
        else f"{seconds:.0f} s"
    )


def currency(summary: Summary) -> str:
    return "no stated currency" if summary["currency"] in (None, "unstated") else str(summary["currency"])


def currency_suffix(summary: Summary) -> str:
    return "" if summary["currency"] in (None, "unstated") else f" {summary['currency']}"


def money(summary: Summary, key: str = "cost") -> str:
    return number(summary[key], unit=currency_suffix(summary))


def to_minute(iso_time: str) -> str:
    return iso_time[:16].replace("T", " ")


def units_table(s: Summary) -> Table:
    rows = [[u["name"], str(u["needed"]), str(u["installed"]), number(u["unit_kw"])] for u in s["units"]]
    return Table(["Units", "Needed", "Installed", "kW each"], rows)


def _congestion(s: Summary) -> list[list[str]]:
    if "fabric" not in s:
        return []
    lost, links = s["fabric"]["congested_gpu_hours"], len(s["fabric"]["links"])
    return [["Lost to the fabric", number(lost), f"GPU-hours; {counted(links, 'link')} saturated"]]


def headlines(s: Summary) -> list[list[str]]:
    """Return a run's main figures as label, value and note."""
    onsite = f"solar gave {energy(s['solar_kwh'])}, and the battery lost {energy(s['bess_loss_kwh'])}"
    return [
        ["Facility energy", energy(s["facility_kwh"]), f"of which IT {energy(s['it_kwh'])}"],
        ["PUE", number(s["pue"], ".3f"), f"TUE {number(s['tue'], '.3f')}, with server fans and supplies"],
        [
            "Peak power",
            number(s["peak_kw"], unit=" kW"),
            f"hottest GPU {s['max_gpu_c']:.0f} °C, inlet {s['max_inlet_c']:.1f} °C",
        ],
        [
            "Carbon",
            number(s["co2e_kg"] and s["co2e_kg"] / 1e3, ",.1f", " t"),
            f"CO2e, {s['carbon_basis'] or 'bases differ'}; CUE {number(s['cue'], '.3f')}",
        ],
        ["Electricity cost", money(s), "at the given prices, energy only" if s["currency"] else "currencies differ"],
        *([["From the grid", energy(s["grid_kwh"]), onsite]] if s["solar_kwh"] or s["bess_loss_kwh"] else []),
        *([["The whole bill", money(s, "bill"), "with the tariff's charges"]] if s["bill"] != s["cost"] else []),
        ["Water", number(s["water_l"] / 1e3, unit=" m³"), f"WUE {number(s['wue'], '.2f')} L/kWh"],
        ["GPU-hours", number(s["gpu_hours"]), f"goodput {number(s['goodput'], '.1%')}"],
        *([["Core-hours", number(s["core_hours"]), f"on {s['cores']:,} cores of CPU nodes"]] if s.get("cores") else []),
        ["Jobs finished", number(s["jobs_finished"]), f"of {s['jobs_submitted']:,}; {s['jobs_running']:,} still run"],
        ["Queue wait", duration(s["wait_p95_s"]), f"95th percentile; mean {duration(s['wait_mean_s'])}"],
        *_congestion(s),
        ["Idle hardware", energy(s["idle_kwh"]), f"{s['idle_kwh'] / max(s['it_kwh'], 1e-9):.0%} of IT energy"],
    ]


def recorded_waits(s: Summary) -> list[str]:
    """Return a sentence that sets the trace's waits beside the simulated ones, if it has them and they differ."""
    if s.get("recorded_wait_mean_s") is None or "overlap" in s:
        return []
    return [
        f"The trace's own waits were {duration(s['recorded_wait_mean_s'])} on average and "
        f"{duration(s['recorded_wait_p95_s'])} at the 95th percentile, against {duration(s['wait_mean_s'])} and "
        f"{duration(s['wait_p95_s'])} here. They are not fitted, because a trace leaves out holds, dependencies and "
        "reservations. Judge a change against the simulated baseline, not against the record."
    ]


def reliability(s: Summary) -> list[list[str]]:
    """Return what faults cost a run, or nothing if there were none."""
    if not (
        s["unplanned_stops"] or s["server_failures"] or s["downtime_s"] or s["fuel_l"] or s["checkpoint_gpu_hours"]
    ):
        return []
    return [
        ["Unplanned job stops", number(s["unplanned_stops"]), f"{s['server_failures']:,} server failures"],
        ["Work lost", number(s["lost_gpu_hours"]), "GPU-hours redone or spent restarting"],
        ["Checkpoints", number(s["checkpoint_gpu_hours"]), "GPU-hours spent writing them"],
        ["Downtime", duration(s["downtime_s"]), f"{energy(s['unserved_kwh'])} unserved"],
        ["Diesel", number(s["fuel_l"], unit=" L"), f"{energy(s['generator_kwh'])} generated"],
    ]


def inputs_table(origins: Summary) -> Table:
    rows = [
        [name, origin["source"], "synthetic" if origin["synthetic"] else "given", "; ".join(origin["notes"])]
        for name, origin in origins.items()
    ]
    return Table(["Input", "Source", "Nature", "How it was used"], rows)


def runs_table(summaries: dict[str, Summary]) -> Table:
    rows = [
        [
            name,
            energy(s["facility_kwh"]),
            energy(s["cooling_kwh"]),
            energy(s["server_fan_kwh"]),
            number(s["pue"], ".3f"),
            number(s["water_l"] / 1e3),
            number(s["co2e_kg"] / 1e3, ",.1f"),
            money(s),
            number(s["gpu_hours"]),
        ]
        for name, s in summaries.items()
    ]
    return Table(["Site", "Facility", "Cooling", "Server fans", "PUE", "Water m³", "CO2e t", "Cost", "GPU-hours"], rows)


def timeline_table(events: list[Summary], most: int = 60) -> Table:
    rows = [[duration(event["time_s"]), event["text"]] for event in events[:most]]
    return Table(["After", "Event"], rows + ([["", f"and {len(events) - most:,} more"]] if len(events) > most else []))


def drill_headlines(s: Summary) -> list[list[str]]:
    if "stages" in s:
        return [
            ["Swing", number(s["swing_kw"], unit=" kW"), "at the utility, within one second"],
            ["Load lost", number(s["load_lost_kw"], unit=" kW"), ""],
        ]
    return [
        ["Load lost", number(s["load_lost_kw"], unit=" kW"), f"of {s['it_kw_before']:,.0f} kW"],
        ["First throttling", duration(s["first_throttle_s"]), f"first shutdown: {duration(s['first_shutdown_s'])}"],
        ["Hottest GPU", number(s["max_gpu_c"], unit=" °C"), f"hottest inlet {s['max_inlet_c']:.1f} °C"],
        ["Lowest battery", number(s["lowest_battery_share"], ".0%"), f"{s['fuel_l']:,.0f} L of diesel burnt"],
        [
            "Jobs stopped",
            number(s["jobs_stopped"]),
            f"GPU-hours: {s['lost_gpu_hours']:,.0f} lost, {s['throttled_gpu_hours']:,.0f} throttled",
        ],
    ]


def swing_table(s: Summary) -> Table:
    rows = [
        [
            r["on"],
            r["stage"],
            *(number(r[key], ".0%") for key in ("lowest_share", "peak_share", "step_share")),
            r["verdict"],
        ]
        for r in s["stages"]
    ]
    return Table(["Running on", "Stage", "Lowest", "Peak", "Step in 1 s", "Verdict"], rows)


def cases_table(cases: list[Summary]) -> Table:
    rows = [
        [
            c["maintenance"] or "nothing",
            c["failed"],
            c["outcome"],
            number(c["load_lost_kw"]),
            number(c["max_gpu_c"]),
            number(c["max_inlet_c"], ".1f"),
        ]
        for c in cases
    ]
    return Table(["Already out", "Fails", "Outcome", "Load lost kW", "GPU °C", "Inlet °C"], rows)


def availability_table(s: Summary) -> Table:
    rows = [
        [
            name,
            f"{r['availability']:.5%}",
            f"{r['interval'][0]:.5%} to {r['interval'][1]:.5%}",
            number(r["downtime_minutes_per_year"], ",.1f"),
            number(r["planned_minutes_per_year"], ",.1f"),
            number(r["power_loss_kw"], ",.1f"),
            number(sum(r["units"].values())),
        ]
        for name, r in [
            (f"as built: power {s['power']}, cooling {s['cooling']}", s),
            *((f"all {r['redundancy']}", r) for r in s["compared"]),
        ]
    ]
    return Table(
        ["Design", "Availability", "95% interval", "Down min/year", "Of which planned", "Power loss kW", "Units"], rows
    )


def causes_table(s: Summary) -> Table:
    rows = [[c["cause"], number(c["outages"]), number(c["minutes_per_year"], ",.3f")] for c in s["downtime_by_cause"]]
    return Table(["Outage begun by", f"Outages in {s['years']:,} years", "Down min/year"], rows)
