"""The reports of `headroom` and `shed`, and the tables that the commands print."""

import pandas as pd

from racktwin.report import tables
from racktwin.report.page import Page
from racktwin.report.plots import Panel, curves, time_plot
from racktwin.report.tables import Summary, Table, energy, number
from racktwin.twin import Headroom, Shed
from racktwin.wording import counted

_PARTS = {
    "feed": "The feed",
    "ups": "The UPS",
    "pdu": "The fullest PDU",
    "rack": "The fullest rack",
    "cooling": "Cooling",
}


def _kw(kw: float) -> str:
    return number(kw, unit=" kW")


def headroom_verdict(s: Summary) -> str:
    how = "With caps that follow the load" if s["controlled"] else "Caps add nothing here. Without any"
    return (
        f"{how}, {s['servers']:,} servers fit under {_kw(s['limit_kw'])}. They do {s['work_gain_share']:.0%} more work "
        f"than the {s['at_tdp']['servers']:,} that fit with every GPU at full power. {_PARTS[s['binds']]} binds."
    )


def sizes_table(s: Summary) -> Table:
    cases = {"All GPUs at TDP": s["at_tdp"], "These jobs, no control": s["without_control"], "With caps": s}
    rows = [
        [
            name,
            *(number(one[key]) for key in ("servers", "gpus")),
            *(number(one[key], "+.1%") for key in ("work_gain_share", "slowdown_share")),
            *(_kw(one[key]) for key in ("mean_kw", "peak_kw", "transient_kw")),
            number(one["breaker_trips"]),
        ]
        for name, one in cases.items()
    ]
    figures = ["Servers", "GPUs", "Work", "Jobs' run time", "Mean", "Highest 15 min", "Highest seconds", "Trips"]
    return Table(["Sized for", *figures], rows)


def loads_table(s: Summary) -> Table:
    rated = {part: _kw(kw) for part, kw in s["ratings_kw"].items()} | {"rack": "80% of its breaker"}
    rated["cooling"] += " of IT"
    rows = [[_PARTS[part], rated[part], f"{share:.1%}"] for part, share in s["loads"].items()]
    return Table(["Part", "May carry", "Highest 15 min"], rows)


def headroom_report(found: Headroom) -> str:
    """Return an HTML page of how many servers fit, and of what stops more.

    Args:
        found: From `headroom`.
    """
    s = found.summary
    days = (pd.Timestamp(s["end"]) - pd.Timestamp(s["start"])) / pd.Timedelta(days=1)
    page = Page(f"Headroom of {s['site']}", f"The site has {s['servers_now']:,} GPU servers. {headroom_verdict(s)}")
    page.warnings(s["warnings"])
    text = (
        f"Each size was simulated for {counted(days, 'day', spec='.3g')} with a queue that never empties. Jobs may run "
        f"{s['allowed_slowdown_share']:.0%} longer on average, with up to {counted(s['allowed_trips'], 'trip')}. A cap "
        f"takes {s['cap_delay_s']:g} s to act. Further servers go into {'the same' if s['same_racks'] else 'new'} "
        "racks, and the power chain and the cooling plant stay as they are."
    )
    page.section("Three ways to size the site", text, table=sizes_table(s))
    text = "Ratings are without the spare units. Cooling's is for the period's hottest hour."
    page.section("What binds", text, table=loads_table(s))
    lines = {"Highest for seconds": "max_transient_kw", "Mean of 5 minutes": "facility_kw", "Limit": "limit_kw"}
    page.section(f"Facility power with {s['servers']:,} servers", plot=time_plot(found.series, [Panel("kW", lines)]))
    trials = pd.DataFrame([trial for trial in s["trials"] if not trial["objection"]] or [s["at_tdp"]])
    gains = {
        "With caps" if controlled else "No control": (
            own["servers"].tolist(),
            (100.0 * own["work_gain_share"]).round(1).tolist(),
        )
        for controlled, own in trials.groupby("controlled")
    }
    rows = [
        [number(t["servers"]), "caps" if t["controlled"] else "none", number(t["work_gain_share"], "+.1%"), verdict]
        for t in s["trials"]
        for verdict in [f"no: {t['objection']}" if t["objection"] else "yes"]
    ]
    plot = curves(gains, "servers", "more work, %")
    page.section(
        "Every size that was tried",
        "The plot has those that fit.",
        plot,
        Table(["Servers", "Control", "Work", "Does it fit?"], rows),
    )
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))
    return page.html()


def shed_verdict(s: Summary) -> str:
    return (
        f"Asked to shed {s['share']:.0%} for {s['minutes']:g} minutes from {pd.Timestamp(s['at']):%Y-%m-%d %H:%M} UTC, "
        f"the site {'sheds' if s['met'] else 'sheds only'} {s['achieved_share']:.1%}."
    )


def shed_cards(s: Summary) -> list[list[str]]:
    put_off = f"{s['work_put_off_gpu_hours']:,.0f} GPU-hours are put off"
    cost = tables.money(s | {"cost": s["energy_cost_change"] + s["coincident_cost_change"] + s["wear_cost_change"]})
    battery = f"{energy(s['from_battery_kwh'])} of it from the battery" if s["from_battery_kwh"] else "in the event"
    return [
        [
            "Power in the event",
            _kw(s["shed_kw"]),
            f"{_kw(s['usual_kw'])} without it; the limit is {_kw(s['limit_kw'])}",
        ],
        ["Highest 15 minutes", _kw(s["highest_quarter_kw"]), "in the event"],
        ["Work done", number(s["performance_share"], ".1%"), put_off],
        ["Delay", number(s["delay_job_hours"], ",.1f", " h"), f"over all jobs; {s['jobs_held']:,} were held back"],
        ["Energy not drawn", energy(s["shed_kwh"]), battery],
        ["Rebound", _kw(s["rebound_kw"]), "the most that 15 minutes afterwards lie above the usual"],
        ["Change in cost", cost, "without demand charges, and the work that is put off"],
    ]


def classes_table(s: Summary) -> Table:
    keys = ("allowed_speed", "least_speed", "speed", "work_share")
    rows = [
        [f"Flex {one['flex']}", number(one["gpus"]), *(number(one[key], ".0%") for key in keys)] for one in s["classes"]
    ]
    return Table(["Class", "GPUs", "Least speed allowed", "Slowest job", "Mean speed", "Work done"], rows)


def shed_report(played: Shed) -> str:
    """Return an HTML page of a grid request: the power, and what it cost the jobs.

    Args:
        played: From `shed`.
    """
    s = played.summary
    page = Page(f"A grid request at {s['site']}", f"{shed_verdict(s)} All is against the same run without the request.")
    page.warnings(s["warnings"])
    page.cards(shed_cards(s))
    speeds = {f"Flex {one['flex']}": f"speed_flex_{one['flex']}" for one in s["classes"]}
    series = played.series.assign(**{column: 100.0 * played.series[column] for column in speeds.values()})
    panels = [
        Panel("kW from the grid", {"Without the request": "usual_grid_kw", "With it": "grid_kw", "Limit": "limit_kw"}),
        *[Panel("% of full speed", speeds)] * bool(speeds),
        Panel("servers asleep", {"Without the request": "usual_servers_asleep", "With it": "servers_asleep"}),
    ]
    text = "Idle servers sleep, a battery gives what it has, and jobs are capped. If need be, new jobs wait."
    page.section("Through the event", text, time_plot(series, panels))
    text = "A job's class is the trace's column flex. Without that, inference is 0, fine-tuning 2 and pre-training 3."
    page.section("Jobs by class", text, table=classes_table(s))
    page.section("Inputs", table=tables.inputs_table(s["inputs"]))
    return page.html()
