"""An evaluation's scores as tables of text."""

from racktwin.report.tables import Summary, Table, number

_COLUMNS = {
    "cooling": {
        "Facility saved": ("facility_saving", ".1%"),
        "Cooling and fans saved": ("cooling_and_fan_saving", ".1%"),
        "Water L": ("water_l", ",.0f"),
        "Overheat K·h": ("overheat_c_h", ".3f"),
    },
    "scheduling": {
        "Facility saved": ("facility_saving", ".1%"),
        "Idle saved": ("idle_saving", ".1%"),
        "Carbon saved": ("carbon_saving", ".1%"),
        "Completion time": ("completion_change", "+.1%"),
        "Over limit kWh": ("over_limit_kwh", ",.0f"),
    },
    "placement": {
        "Carbon saved": ("carbon_saving", ".2%"),
        "Of the LP's": ("share_of_bound", ".0%"),
        "Completion time": ("completion_change", "+.0%"),
        "Late": ("late_share", ".2%"),
    },
}
_ALWAYS = {"Work done": ("work_done_share", ".2%"), "Fell back": ("fallback_share", ".2%")}


def difference(policy: Summary) -> str:
    """Return a policy's objective less the default's, with the half-width of the paired interval."""
    if policy["kind"] == "default":
        return ""
    return f"{number(policy['difference'], '+,.0f')} ± {policy['difference_interval'][1] - policy['difference']:,.0f}"


def policies_table(summary: Summary) -> Table:
    policies = summary["policies"]
    columns = {
        label: (key, spec)
        for label, (key, spec) in (_COLUMNS[summary["task"]] | _ALWAYS).items()
        if key in policies[0] and (key != "over_limit_kwh" or any(policy[key] for policy in policies))
    }
    rows = [
        [p["name"], number(p["objective"]), difference(p), *(number(p[key], spec) for key, spec in columns.values())]
        for p in policies
    ]
    return Table(["Policy", f"Objective, {summary['unit']}", "Against default", *columns], rows)


def shifts_table(summary: Summary) -> Table:
    """Return each policy's objective against the default's under each shift."""
    shifts = summary["shifts"]
    rows = [
        [
            row[0]["name"],
            *(
                number(p["difference"] / abs(shift["policies"][0]["objective"] or 1.0), "+.2%")
                for p, shift in zip(row, shifts, strict=True)
            ),
        ]
        for row in zip(*(shift["policies"][1:] for shift in shifts), strict=True)
    ]
    return Table(["Objective under", *(shift["name"] for shift in shifts)], rows)
