"""Telemetry, replays and calibrations as tables and sentences, shared by the pages and the terminal."""

from racktwin.report.tables import Summary, Table, duration, energy, number, to_minute
from racktwin.wording import counted

_MODELS = {
    "before": "Before",
    "constant_ratio": "Constant ratio",
    "linear": "Linear",
    "boosting": "Boosting",
    "after": "Fitted twin",
    "with_residual": "With residual",
}
_MOST_TEAMS = 20
_USED = ["GPU-hours", "Of which idle", "GPU kWh", "Server kWh"]
_UNIDENTIFIED = {
    "not told apart": "The data cannot tell these from others, so trust only their joint effect",
    "not seen": "It says nothing of these",
}


def unit(channel: str) -> str:
    return {"kw": "kW", "w": "W", "c": "°C"}[channel.rpartition("_")[2]]


def coverage(s: Summary) -> list[str]:
    """Return sentences on a summary's devices, step and gaps."""
    gaps = s["gaps"]
    step = f"a reading every {duration(s['step_s'])}" if s["step_s"] else "one reading"
    longest = [
        f"{gap['hours']:.3g} h until {gap['end'][:16]}{f' on {name}' if (name := gap['device']) else ''}"
        for gap in gaps["longest"][:3]
    ]
    return [f"{counted(s['devices'], 'device')}, {step}" if s["devices"] else step] + [
        f"{gaps['count']:,} gaps; the longest: {'; '.join(longest)}"
    ] * bool(longest)


def channels_table(s: Summary) -> Table:
    return Table(
        ["Channel", "From", "Readings"],
        [[name, c["source"], number(c["readings"])] for name, c in s["channels"].items()],
    )


def errors_table(s: Summary) -> Table:
    rows = []
    for name, own in s["errors"].items():
        for label, e in ((name, own), ("  physics alone", own.get("physics_alone"))):
            if e:
                inside = number(e["interval"]["coverage"], ".0%") if "interval" in e else ""
                rows.append(
                    [
                        label,
                        number(e["rows"]),
                        number(e["mean"], ",.1f"),
                        number(e["mae"], ",.2f", f" {unit(name)}"),
                        number(e["cv_rmse"], ".1%"),
                        number(e["bias"], "+.1%"),
                        inside,
                    ]
                )
    width = 7 if any(row[-1] for row in rows) else 6
    return Table(
        ["Channel", "Rows", "Measured mean", "MAE", "CV(RMSE)", "Bias", "Inside the interval"][:width],
        [row[:width] for row in rows],
    )


def drift_warnings(s: Summary) -> list[str]:
    return [
        f"Drift: since {to_minute(d['since']).removesuffix(' 00:00')}, {d['channel']} has "
        f"{'stepped' if d['shape'] == 'step' else 'crept'} {abs(d['change']):,.3g} {unit(d['channel'])} "
        f"{'up' if d['change'] > 0 else 'down'} against the twin."
        for d in s["drift"]
    ]


def replay_headlines(s: Summary) -> list[list[str]]:
    rows = [
        [f"Twin's {'IT' if name == 'it' else name} energy", energy(kwh), "simulated, over the rows"]
        for name, kwh in s["twin_kwh"].items()
    ]
    waste = s["waste"] or {}
    if waste.get("idle_gpu_hours") is not None:
        rows.append(
            [
                "Idle GPU-hours",
                number(waste["idle_gpu_hours"]),
                f"of {waste['gpu_hours']:,.0f}; those GPUs drew {energy(waste['idle_kwh'])}",
            ]
        )
    if waste.get("hot_gpu_hours") is not None:
        rows.append(["Hot GPU-hours", number(waste["hot_gpu_hours"], ",.1f"), f"at {waste['hot_from_c']:g} °C or more"])
    if waste.get("throttled_gpu_hours") is not None:
        rows.append(
            ["Throttled GPU-hours", number(waste["throttled_gpu_hours"], ",.1f"), "by heat or hardware, not by a cap"]
        )
    return rows


def gpus_table(gpus: list[Summary]) -> Table:
    keys = ("idle_gpu_hours", "idle_kwh", "hot_gpu_hours", "throttled_gpu_hours", "max_gpu_c")
    return Table(
        ["GPU", "Idle h", "Idle kWh", "Hot h", "Throttled h", "Hottest °C"],
        [[gpu["device"], *(number(gpu[key], ",.1f") for key in keys)] for gpu in gpus],
    )


def matched_jobs(s: Summary) -> str:
    """Say how the jobs of a replay were found in the telemetry."""
    how = " and ".join(f"{count:,} by {way}" for way, count in s["matched_by"].items())
    rest = f" It shows nothing of the other {s['jobs_unmatched']:,}." * bool(s["jobs_unmatched"])
    return f"The telemetry has {counted(s['jobs'], 'job')}: {how}.{rest} These figures are measured."


def _used(row: Summary) -> list[str]:
    return [number(row[key], ",.1f") for key in ("gpu_hours", "idle_gpu_hours", "gpu_kwh", "server_kwh")]


def measured_teams_table(s: Summary) -> Table:
    rows = [[team["team"], number(team["jobs"]), *_used(team)] for team in s["teams"][:_MOST_TEAMS]]
    return Table(["Team", "Jobs", *_USED], [*rows, [f"All {len(s['teams']):,} teams", number(s["jobs"]), *_used(s)]])


def idle_jobs_table(s: Summary) -> Table:
    return Table(["Job", "Team", *_USED], [[job["id"], job["team"], *_used(job)] for job in s["most_idle"]])


def split_sentence(s: Summary) -> str:
    return (
        f"Fitted from {s['start'][:10]} and scored from {to_minute(s['split'])} to {s['end'][:10]}: "
        "CV(RMSE), or MAE for a temperature. The site file was then fitted to all of the data."
    )


def scores_table(s: Summary) -> Table:
    models = {key: label for key, label in _MODELS.items() if any(key in e for e in s["errors"].values())}
    rows = []
    for name, e in s["errors"].items():
        figure = ("mae", ".2f", " K") if name.endswith("_c") else ("cv_rmse", ".1%", "")
        cells = [number(e[key][figure[0]], *figure[1:]) if key in e else "" for key in models]
        interval = (
            [number(e["interval"]["half_width"], ",.3g", f" {unit(name)}"), number(e["interval"]["coverage"], ".0%")]
            if "interval" in e
            else ["", ""]
        )
        rows.append([name, *cells, number(e["after"]["bias"], "+.1%"), *interval])
    return Table(["Channel", *models.values(), "Twin's bias", "90% interval, ±", "It held"], rows)


def parameters_table(s: Summary) -> Table:
    """Return the parameters that moved, or that the data pins down."""
    rows = [
        [p["key"], *(str(v).lower() if isinstance(v, bool) else f"{v:z,.4g}" for v in (p["before"], p["after"])),
         f"{p['standard_error']:,.2g}" if "standard_error" in p else "",
         p["status"] + (", at its bound" if p.get("at_bound") else "")]
        for p in s["parameters"]
        if p["before"] != p["after"] or p["status"] == "identified"
    ]  # fmt: skip
    return Table(["Parameter", "Before", "After", "±", "Status"], rows)


def unidentified(s: Summary) -> str:
    """Say which parameters the data could not identify."""
    keys = {status: [p["key"] for p in s["parameters"] if p["status"] == status] for status in _UNIDENTIFIED}
    learned = [f"A replay adds a learned residual to {' and '.join(s['learned_residuals'])}."] * bool(
        s["learned_residuals"]
    )
    return " ".join([*(f"{_UNIDENTIFIED[status]}: {'; '.join(own)}." for status, own in keys.items() if own), *learned])


def what_if(s: Summary) -> list[str]:
    """Return a what-if's saving beside the twin's own error, in sentences."""
    lines = []
    if s.get("saving") is not None:
        lines.append(
            f"What if: {s['policy']} would have saved {s['saving']:.1%} of facility energy "
            f"({energy(s['saved_kwh'])}) against the default, both simulated."
        )
    if s["channel"] is None:
        return [*lines, "The telemetry has no facility or cooling power, so the twin's own error is not known."]
    error = s["errors"][s["channel"]]
    lines.append(
        f"The twin's own error on {s['channel']} in this period: CV(RMSE) {number(error['cv_rmse'], '.1%')} and bias "
        f"{number(error['bias'], '+.1%')}, which is {energy(abs(s['error_kwh']))}."
    )
    if s.get("default_bias") is not None:
        lines.append(f"The default run's facility energy lies {s['default_bias']:+.1%} from the measured.")
    return lines
