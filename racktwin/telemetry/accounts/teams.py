"""Sharing an account out to the teams of a job trace."""

from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.storage import to_records
from racktwin.telemetry.accounts.steps import HOUR_US, Times, micros
from racktwin.twin.job_table import numbers, texts

UNALLOCATED = "(unallocated)"
_SHARED = ("facility_kwh", "it_kwh", "water_m3", "co2e_kg", "market_co2e_kg", "cost")


def job_times_us(jobs: pd.DataFrame, where: str) -> tuple[pd.DataFrame, Times, Times]:
    """Return the jobs that ran, with their starts and ends."""
    if "start" not in jobs or jobs["start"].isna().all():
        raise InputError(
            f"{where}: it does not say when its jobs started, so they cannot be set against the meters. "
            "Name that column with --map start=COLUMN."
        )
    jobs = jobs[jobs["start"].notna()]
    starts_us = micros(jobs["start"])
    return jobs, starts_us, starts_us + (1e6 * jobs["duration_s"].to_numpy()).astype(np.int64)


def _month(rows: pd.DataFrame, jobs: pd.DataFrame, starts_us: Times, ends_us: Times, unit: str) -> pd.DataFrame:
    """Return each team's part of a month. What lies outside the trace's time is nobody's."""
    edges_us = np.append(rows.index, rows.index[-1] + round(rows["hours"].iloc[-1] * HOUR_US))
    metered_h = np.append(0.0, rows["hours"].where(rows["facility_kwh"].notna(), 0.0).cumsum())
    hours = np.interp(ends_us, edges_us, metered_h) - np.interp(starts_us, edges_us, metered_h)
    size = numbers(jobs, "gpus" if unit == "gpu_hours" else "nodes")
    held = pd.Series(size * hours).groupby(texts(jobs, "team").replace("", "(no team)").to_numpy()).sum()
    held, amounts = held[held > 0], rows[[name for name in _SHARED if name in rows]]
    traced = (rows.index >= starts_us.min()) & (rows.index < ends_us.max()) & (len(held) > 0)
    table = pd.DataFrame(np.outer(held / held.sum(), amounts[traced].sum()), held.index, amounts.columns)
    if not traced.all():
        table = pd.concat([table, amounts[~traced].sum().to_frame(UNALLOCATED).T]).groupby(level=0).sum()
    table[amounts.columns[amounts.isna().all()]] = np.nan
    return table.assign(**{unit: held.reindex(table.index, fill_value=0.0)})


def by_team(ledger: pd.DataFrame, jobs: pd.DataFrame, starts_us: Times, ends_us: Times) -> list[dict[str, Any]]:
    """Return each team's part, in all and by month. A month goes by the GPU-hours held in its metered time.

    So idle hardware and overhead are shared too. A trace that counts no GPUs goes by node-hours.
    """
    unit = "gpu_hours" if "gpus" in jobs else "node_hours"
    months = {
        month: _month(rows, jobs, starts_us, ends_us, unit) for month, rows in ledger.groupby("month", observed=True)
    }
    table, whole_kwh = pd.concat(months, names=["month", "team"]), ledger["facility_kwh"].sum()
    totals = table.groupby("team").sum(min_count=1).sort_values("facility_kwh", ascending=False)
    totals["share"] = totals["facility_kwh"].fillna(0.0) / whole_kwh if whole_kwh else np.nan
    own_months = {team: to_records(rows.droplevel("team").reset_index()) for team, rows in table.groupby("team")}
    teams = [row | {"months": own_months[row["team"]]} for row in to_records(totals.reset_index())]
    return sorted(teams, key=lambda row: row["team"] == UNALLOCATED)
