"""What the reader of an account has to be told: where it is incomplete or implausible, and what it rests on."""

from typing import Any

from racktwin.telemetry.accounts.contracts import Contracts
from racktwin.telemetry.accounts.teams import UNALLOCATED
from racktwin.wording import counted

Summary = dict[str, Any]
_MOST_PUE, _NOTABLE_SHARE = 3.0, 0.01
_NONE_IN_A_GAP = ("onsite_kw", "generator_kw")


def _gaps(s: Summary) -> list[str]:
    """Return a warning for each set of inputs that have the same gaps."""
    inputs, found = dict[tuple[Any, ...], list[str]](), []
    for name in s["step_s"]:
        if gaps := [(gap["hours"], gap["start"]) for gap in s["gaps"] if gap["input"] == name]:
            inputs.setdefault((name in _NONE_IN_A_GAP, *gaps), []).append(name)
    for (is_none, *gaps), names in inputs.items():
        hours, (longest_h, start) = sum(gap[0] for gap in gaps), max(gaps)
        start = start[:16].replace("T", " ")
        where = f"in {len(gaps):,} gaps, the longest of {longest_h:,.1f} h from" if len(gaps) > 1 else "from"
        found.append(
            f"There is no {', '.join(names)} for {hours:,.1f} h, {hours / s['hours']:.2%} of the period, {where} "
            f"{start}. {'It counts as none then.' if is_none else 'What rests on it leaves that time out.'}"
        )
    return found


def _implausible(s: Summary) -> list[str]:
    limits = {
        "pue": (1.0, _MOST_PUE, f"PUE lies outside 1 to {_MOST_PUE:g}", "facility_kw and it_kw"),
        "erf": (0.0, 1.0, "More heat is reused than the site draws", "reused_kw"),
    }
    found = []
    for key, (low, high, what, channels) in limits.items():
        if odd := [m["month"] for m in s["months"] if m[key] is not None and not low <= round(m[key], 6) <= high]:
            found.append(
                f"{what} in {counted(len(odd), 'month')}, first in {odd[0]}. Check the columns and units of {channels}."
            )
    return found


def _of_contracts(s: Summary, listed: Contracts) -> list[str]:
    found = []
    for use in s["contracts"]:
        if use["surplus_kwh"] > 0:
            found.append(
                f"{use['surplus_kwh'] / 1e3:,.1f} MWh of {use['name']!r} exceed the site's use, and do not count."
            )
        elif not use["used_kwh"]:
            found.append(f"The contract {use['name']!r} lies outside the metered time.")
    covered_kwh = sum(use["used_kwh"] for use in s["contracts"])
    years = [str(year["year"]) for year in s["years"] if listed.residual_mix(year["year"]) is None]
    if years and covered_kwh < (1.0 - 1e-9) * s["grid_kwh"]:
        instead = "takes the grid's average, which is usually lower" if s["carbon_basis"] else "is left out"
        found.append(
            f"There is no residual_mix_g_per_kwh for {', '.join(years)}, so in market-based emissions what no "
            f"contract covers {instead}."
        )
    return found


def doubts(s: Summary, listed: Contracts | None) -> tuple[list[str], list[str]]:
    """Return an account's notes and its warnings."""
    warnings, notes = _gaps(s) + _implausible(s) + (_of_contracts(s, listed) if listed else []), []
    left = next((team["share"] or 0.0 for team in s["teams"] if team["team"] == UNALLOCATED), 0.0)
    if left > _NOTABLE_SHARE:
        warnings.append(f"{left:.1%} of the energy lies outside the job trace's time, and is {UNALLOCATED}.")
    if (s["carbon_basis"] or "").startswith("life-cycle"):
        warnings.append(
            "The carbon intensity is over the life cycle. Scope 2 counts direct emissions alone: for that, name "
            "their column with --map carbon_g_per_kwh=COLUMN."
        )
    for name, what in (("carbon_g_per_kwh", "emissions"), ("price_per_mwh", "costs")):
        if s["step_s"].get(name, float("inf")) < 0.5 * s["step_s"]["facility_kw"] > 1800:
            notes.append(f"the meter is read less often than {name}, so {what} take the load as even between readings")
    if s["generator_kwh"]:
        notes.append("the generators' electricity has no emissions or cost here: their fuel is scope 1")
    return notes, warnings
