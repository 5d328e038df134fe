"""An evaluation's scores as tables of text."""

from racktwin.envs.task import Task
from racktwin.report.tables import Summary, Table, number

_ALWAYS = {"Work done": ("work_done_share", ".2%"), "Fell back": ("fallback_share", ".2%")}


def difference(policy: Summary) -> str:
    """Return a policy's objective less the default's, with the half-width of the paired interval."""
    if policy["kind"] == "default":
        return ""
    return f"{number(policy['difference'], '+,.0f')} ± {policy['difference_interval'][1] - policy['difference']:,.0f}"


def _label(policy: Summary) -> str:
    return policy["name"] + " (saw the future)" * bool(policy.get("saw_future") and policy["kind"] != "bound")


def policies_table(summary: Summary, task: Task | type[Task]) -> Table:
    """Return a row for each policy, with the columns that the task asks for."""
    policies = summary["policies"]
    always = {"Clipped" if task.clips and label == "Fell back" else label: column for label, column in _ALWAYS.items()}
    columns = {
        label: (key, spec)
        for label, (key, spec) in (task.score_columns | always).items()
        if key in policies[0] and (key != "over_limit_kwh" or any(policy[key] for policy in policies))
    }
    rows = [
        [_label(p), number(p["objective"]), difference(p), *(number(p[key], spec) for key, spec in columns.values())]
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


def remarks(summary: Summary) -> list[str]:
    """Say which team the best dispatch policy served worst, what the planner saves, and if the safety layer was off."""
    best = min(summary["policies"], key=lambda policy: policy["objective"])
    lines = [] if summary["safety"] else ["Only the default had the safety layer."]
    if (planner := summary.get("planner")) and planner["share_of_bound"] is not None:
        lines.append(
            f"A planner that knows every job, but only the forecast of carbon, saves {planner['carbon_saving']:.2%}: "
            f"{planner['share_of_bound']:.0%} of the hindsight LP's saving."
        )
    if best.get("worst_team") is not None:
        lines.append(
            f"Under '{best['name']}' the worst-served team is {best['worst_team']}, whose jobs wait "
            f"{60 * best['worst_team_wait_h']:,.0f} minutes on average."
        )
    return lines
