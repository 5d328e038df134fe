"""An account's ledger: a row for each stretch of time in which no input changes, and the figures of any rows."""

from typing import Any

import numpy as np
import pandas as pd

from racktwin.telemetry.accounts.meters import RATES, Meters
from racktwin.telemetry.accounts.steps import HOUR_US, Times, micros, stamps

AMOUNTS = (
    "facility_kwh", "it_kwh", "grid_kwh", "onsite_kwh", "generator_kwh", "reused_kwh", "water_m3", "potable_water_m3",
    "renewable_kwh", "ppa_kwh", "certificates_kwh", "co2e_kg", "market_co2e_kg", "cost",
)  # fmt: skip
_RATIOS = {
    "pue": ("facility_kwh", "it_kwh", 1.0),
    "wue": ("water_m3", "it_kwh", 1000.0),
    "cue": ("co2e_kg", "it_kwh", 1.0),
    "erf": ("reused_kwh", "facility_kwh", 1.0),
    "renewable_share": ("renewable_kwh", "facility_kwh", 1.0),
}
_ESTIMATED = ("facility_kwh", "it_kwh", "water_m3", "co2e_kg", "market_co2e_kg", "cost")


def ledger_of(meters: Meters, start: pd.Timestamp, end: pd.Timestamp, cuts_us: list[int]) -> pd.DataFrame:
    """Return the amounts by each row's start. None reaches across a month or a cut, and what is not known is NaN."""
    months = pd.date_range(start.tz_localize(None).normalize().replace(day=1), end.tz_localize(None), freq="MS")
    local = months.tz_localize(meters.zone, ambiguous=np.ones(len(months), bool), nonexistent="shift_forward")
    months_us, (start_us, end_us) = micros(local), micros([start, end])
    edges_us: Times = np.unique(
        np.concatenate(
            [np.array([start_us, end_us, *cuts_us]), months_us, *(one.edges_us for one in meters.steps.values())]
        )
    )
    edges_us = edges_us[(edges_us >= start_us) & (edges_us <= end_us)]
    starts_us, hours = edges_us[:-1], np.diff(edges_us) / HOUR_US
    month = pd.Categorical.from_codes(months_us.searchsorted(starts_us, "right") - 1, months.strftime("%Y-%m"))
    ledger = pd.DataFrame({"month": month, "hours": hours}, starts_us)
    for name, steps in meters.steps.items():
        if name in RATES:
            ledger[name.removesuffix("_per_h").replace("_kw", "_kwh")] = steps.at(starts_us) * hours
        else:
            ledger[name] = steps.at(starts_us)

    # What the site makes beyond its own use is not its consumption. In those meters' gaps, all came from the grid.
    ledger["grid_kwh"] = ledger["facility_kwh"]
    for name in (name for name in ("generator_kwh", "onsite_kwh") if name in ledger):
        ledger[name] = np.minimum(ledger[name], ledger["grid_kwh"])
        ledger["grid_kwh"] -= ledger[name].fillna(0.0)
    for name, rate in (("co2e_kg", "carbon_g_per_kwh"), ("cost", "price_per_mwh")):
        if rate in ledger:
            ledger[name] = ledger["grid_kwh"] * ledger[rate] / 1e3
    return ledger


def with_renewables(ledger: pd.DataFrame) -> pd.DataFrame:
    """Add the renewable energy, if anything says how much there was. The grid's own mix does not count."""
    parts = [name for name in ("onsite_kwh", "ppa_kwh", "certificates_kwh") if name in ledger]
    return (
        ledger.assign(renewable_kwh=ledger[parts].sum(axis=1).where(ledger["facility_kwh"].notna()))
        if parts
        else ledger
    )


def _estimate(rows: pd.DataFrame, name: str) -> float | None:
    """Return an amount with each month's gaps at that month's mean, or None if a month has no reading at all."""
    sums = rows[["hours", name]].assign(known=rows["hours"].where(rows[name].notna(), 0.0))
    months = sums.groupby(rows["month"], observed=True).sum()
    return float((months[name] * months["hours"] / months["known"]).sum()) if months["known"].all() else None


def figures(rows: pd.DataFrame, meters: Meters) -> dict[str, Any]:
    """Return the sums and ratios of some rows, each with the share of their time that it rests on.

    A ratio is of two sums over the time in which both are known.
    """
    hours, given = rows["hours"], [name for name in AMOUNTS if name in rows]
    found: dict[str, float | None] = dict.fromkeys([*AMOUNTS, *_RATIOS])
    known = {name: rows[name].notna() for name in given}
    found |= {name: float(rows[name].sum()) for name in given if known[name].any()}
    for name, (part, whole, scale) in _RATIOS.items():
        if part in rows and whole in rows:
            known[name] = both = known[part] & known[whole]
            below = rows.loc[both, whole].sum()
            found[name] = scale * float(rows.loc[both, part].sum() / below) if below > 0 else None
    start, end = stamps(np.array([rows.index[0], rows.index[-1] + round(hours.iloc[-1] * HOUR_US)]), meters.zone)
    return {
        "start": start.isoformat(),
        "end": end.isoformat(),
        "hours": round(float(hours.sum()), 6),
        **found,
        "coverage": {name: round(float(hours[own].sum() / hours.sum()), 9) for name, own in known.items()},
        "estimated": {name: _estimate(rows, name) for name in _ESTIMATED if name in rows},
    }
