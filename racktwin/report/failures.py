"""Failure models, risk lists and maintenance as tables and pages."""

import pandas as pd

from racktwin.report import plots
from racktwin.report.page import Page
from racktwin.report.tables import Summary, Table, inputs_table, number
from racktwin.wording import counted

_SPLITS = {
    "devices": "each scored by a fit that never saw it",
    "time": "from {test_from:.10}, scored by a model of the time before",
    "given model": "scored by the given model",
}


def opening(s: Summary) -> str:
    simulated = " The data is simulated, so these scores say nothing of real devices." * s["simulated"]
    return (
        f"{s['data']}: {counted(s['devices'], 'device')} with {counted(s['failures'], 'failure')}, "
        f"{_SPLITS[s['split']].format(**s)}. A row is positive if its device fails within "
        f"{counted(s['horizon_days'], 'day')}.{simulated}"
    )


def _with_interval(figures: Summary, name: str, spec: str) -> str:
    low, high = figures[f"{name}_interval"]
    return f"{figures[name]:{spec}} ({low:{spec}} to {high:{spec}})"


def _rankings(s: Summary) -> dict[str, Summary]:
    return {"model": s, **({"trees": s["trees"]} if s["trees"] else {}), **s["rules"]}


def ranking_table(s: Summary) -> Table:
    rows = [
        [
            name,
            _with_interval(one, "pr_auc", ".3f"),
            _with_interval(one, "recall_at_budget", ".0%"),
            f"{one['roc_auc']:.2f}",
            number(one["share_in_riskiest_hosts"], ".0%"),
        ]
        for name, one in _rankings(s).items()
    ]
    recall = f"Recall at {100 * s['false_alarms']:g}% false alarms"
    chance = ["chance", f"{s['chance']:.4f}", f"{s['false_alarms']:.0%}", "0.50", "5%"]
    return Table(["", "PR-AUC (95%)", recall, "ROC-AUC", "In the top 5% of hosts"], [*rows, chance])


def alarm_cards(s: Summary) -> list[list[str]]:
    alarms = s["at_threshold"]
    chosen = "chosen on these scores" if s["split"] == "devices" else "chosen before this data was seen"
    return [
        ["Alarm above", f"{s['threshold']:.2%}", f"risk; {chosen}"],
        ["Failures found", f"{alarms['found']:,} of {alarms['failures']:,}", _with_interval(alarms, "recall", ".0%")],
        [
            "False alarms",
            number(alarms["false_alarms"]),
            f"{alarms['false_alarm_share']:.2%} of sound devices, at any time",
        ],
        ["Warning", number(alarms["median_lead_days"], ".3g", " days"), "median, counted within the horizon"],
    ]


def verdict(s: Summary) -> str:
    """Say whether the model earns its place beside the best rule."""
    if not s["rules"]:
        return "The data has no error counters, ages or repeated failures, so there is no rule to compare with."
    name, rule = max(s["rules"].items(), key=lambda item: item[1]["pr_auc"])
    if s["chosen"] in s["rules"]:
        name, rule = max(_rankings(s).items(), key=lambda item: item[1]["pr_auc"])
        beaten = f" On these rows, '{name}' ranks better." * (name not in ("model", s["chosen"]))
        return f"The model is the rule '{s['chosen']}': in training it beat the trees on held-out rows.{beaten}"
    if rule["pr_auc"] >= s["pr_auc"]:
        return f"The rule '{name}' ranks better than the model."
    clear = s["pr_auc_interval"][0] > rule["pr_auc_interval"][1]
    return f"The model ranks better than the best rule, '{name}'{'' if clear else ', but their intervals overlap'}."


def risk_table(devices: pd.DataFrame | list[Summary]) -> Table:
    listed = devices.to_dict("records") if isinstance(devices, pd.DataFrame) else devices
    name, spec = ("risk", ".1%") if listed and "risk" in listed[0] else ("score", ".1f")
    hosts = any(one["host"] != one["device"] for one in listed)
    rows = [
        [
            one["device"],
            *[one["host"]] * hosts,
            number(one[name], spec),
            "drain" * one.get("alarm", False),
            one["reasons"],
        ]
        for one in listed
    ]
    return Table(["Device", *["Host"] * hosts, name.capitalize(), "", "Why"], rows)


def scores_report(s: Summary, riskiest: pd.DataFrame | None = None) -> str:
    page = Page("Failure prediction", opening(s), measured=not s["simulated"])
    page.warnings(s["warnings"])
    page.cards(alarm_cards(s))
    lines = {name: (one["curve"]["recall"], one["curve"]["precision"]) for name, one in _rankings(s).items()}
    page.section(
        "Precision and recall",
        f"{verdict(s)} Intervals resample whole devices. {s['censored_rows']:,} of {s['rows']:,} rows are left out, "
        "since their device was not seen to the end of the horizon.",
        plots.curves(lines, "recall of rows", "precision", rangemode="tozero"),
        ranking_table(s),
    )
    bands = pd.DataFrame(s["calibration"])
    seen, ends = bands[bands["failed"] > 0], [bands["risk"].min(), bands["risk"].max()]
    rows = [[f"{band.risk:.3%}", f"{band.failed:.3%}", number(band.rows)] for band in bands.itertuples()]
    page.section(
        "Calibration",
        "Rows in bands of risk, and the share of them that failed.",
        plots.curves({"model": (seen["risk"], seen["failed"]), "perfect": (ends, ends)}, "risk", "failed", type="log"),
        Table(["Mean risk", "Failed", "Rows"], rows),
    )
    if leads := s["at_threshold"]["lead_days"]:
        page.section("Lead times", plot=plots.histogram(leads, "days from the first alarm to the failure", "failures"))
    if riskiest is not None and len(riskiest):
        page.section("The riskiest devices at the end of the data", table=risk_table(riskiest))
    page.section("How the data was read", "; ".join([f"Signals: {', '.join(s['signals'])}", *s["notes"]]))
    return page.html()


def _saving(policy: Summary, other: str) -> str:
    share, (low, high) = policy["saving"][other]["share"], policy["saving"][other]["interval"]
    return "" if policy["name"] == other else f"{share:.1%} ({low:.1%} to {high:.1%})"


def maintenance_opening(s: Summary) -> str:
    return (
        f"{s['site']}: means of {counted(s['runs'], 'simulated run')} of {counted(s['days'], 'day')}, in which every "
        f"policy meets the same failures. {s['warning_share']:.0%} of GPU failures give warning. That, and the signs "
        "themselves, are assumptions. In two small public logs of real GPUs, 13 and 14% of failures followed an "
        "earlier error: try --set faults.warning_share=0.13."
    )


def maintenance_table(s: Summary) -> Table:
    counts = ("unplanned_stops", "mended", "false_alarms")
    rows = [
        [
            p["name"],
            number(p["lost_gpu_hours"]),
            _saving(p, "no prediction"),
            _saving(p, "counter rule"),
            *(number(p[c], ",.1f") for c in counts),
        ]
        for p in s["policies"]
    ]
    columns = ["Policy", "GPU-hours lost", "Saved (95%)", "Against the rule", "Failure stops", "Mended", "False alarms"]
    return Table(columns, rows)


def maintenance_report(s: Summary) -> str:
    page = Page("Acting on failure predictions", maintenance_opening(s))
    page.section(
        "GPU-hours lost", f"The counter rule is '{s['rule']}'. Intervals are paired.", table=maintenance_table(s)
    )
    parts = {
        "lost": "Redone and restarting",
        "checkpoint": "Checkpoints",
        "stalled": "Waiting for servers",
        "inspection": "Needless inspections",
    }
    rows = [
        [p["name"], *(number(p[f"{part}_part"]) for part in parts), number(p["useful_gpu_hours"])]
        for p in s["policies"]
    ]
    page.section("Where they go", table=Table(["Policy", *parts.values(), "Useful work"], rows))
    page.section("Inputs", table=inputs_table(s["inputs"]))
    return page.html()
