"""A recording twin's ledgers as tables: a row for each job, team and rack."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.twin import codes
from racktwin.twin.job_table import numbers, texts
from racktwin.twin.twin import Twin

_CHARGES = ["server_kwh", "overhead_kwh", "co2e_kg", "cost", "server_co2e_kg", "server_cost"]


def job_rows(twin: Twin, end_s: float, due_here: NDArray | bool = True) -> pd.DataFrame:
    """`due_here` says which jobs count as waiting here if they have not reached the queue; others go to other sites."""
    inputs, ledger = twin.inputs, twin.state.ledger[0, :-2]
    hours, core_hours = ledger["gpu_hours"].copy(), ledger["core_hours"].copy()
    runs = twin.state.running[0, : twin.state.jobs["runs_used"][0]]
    runs = runs[runs["job"] >= 0]
    hours[runs["job"]] += runs["milli_gpus"] / codes.MILLI_PER_GPU * (end_s - runs["start_s"]) / 3600.0
    core_hours[runs["job"]] += runs["cores"] * (end_s - runs["start_s"]) / 3600.0
    submit_s, arrival_s = numbers(inputs.jobs, "submit_s"), inputs.trace["submit_s"]
    # Jobs that a full queue kept in the trace are waiting all the same.
    state = np.where(
        (ledger["status"] == codes.UNSEEN) & (arrival_s >= 0) & (submit_s < end_s) & due_here,
        codes.QUEUED,
        ledger["status"],
    )
    waited_s = np.where(np.isnan(ledger["start_s"]), end_s, ledger["start_s"]) - submit_s

    def times(seconds: NDArray) -> pd.Series:
        return inputs.start + pd.to_timedelta(np.rint(seconds * 1e3), unit="ms")

    types = [groups[0].gpu_type for groups in twin.design.layout.pools]
    table = pd.DataFrame(
        {
            "id": inputs.jobs["id"].astype(str),
            "team": inputs.jobs["team"].fillna("").astype(str),
            "kind": inputs.jobs["kind"],
            "gpus": inputs.jobs["gpus"].astype(float),
            "state": pd.Categorical.from_codes(state, codes.JOB_STATES),
            "submit": times(submit_s),
            "start": times(ledger["start_s"]),
            "end": times(ledger["end_s"]),
            "wait_s": np.where((arrival_s >= 0) & (state != codes.TOO_BIG), waited_s, np.nan),
            "stops": ledger["stops"],
            "gpu_hours": hours,
            "core_hours": core_hours,
            **{name: ledger[name] for name in _CHARGES},
            "gpu_type": pd.array([*types, ""], "str").take(ledger["pool"]),
            **{name: texts(inputs.jobs, name) for name in ("user", "partition") if name in inputs.jobs},
            **{name: numbers(inputs.jobs, name) for name in ("cpus", "priority") if name in inputs.jobs},
        }
    )
    if twin.design.topology:
        lost_s = ledger["congested_s"].copy()
        lost_s[runs["job"]] += (1.0 - runs["network"]) * end_s
        table["congested_s"] = lost_s.round(3).clip(0.0)
    if "start_s" in inputs.jobs:
        table["recorded_wait_s"] = numbers(inputs.jobs, "start_s") - submit_s
    return table[state != codes.UNSEEN].reset_index(drop=True)


def team_rows(twin: Twin, jobs: pd.DataFrame, gpu_hours: float) -> pd.DataFrame:
    teams = (
        jobs.assign(jobs=1, team=jobs["team"].replace("", "(no team)"))
        .groupby("team")[["jobs", "gpu_hours", "core_hours", *_CHARGES]]
        .sum()
    )
    teams = teams.sort_values("server_kwh", ascending=False).reset_index()
    idle, unqueued = twin.state.ledger[0, -2:]
    rows = [
        {"team": "(idle)", "jobs": 0, "gpu_hours": 0.0, "core_hours": 0.0, **{name: idle[name] for name in _CHARGES}}
    ]
    if twin.state.inference["active"][0]:
        name = "(inference)" if twin.inputs.outside["it_load"][0] < 0 else "(fixed load)"
        rows.insert(
            0,
            {
                "team": name,
                "jobs": 0,
                "gpu_hours": gpu_hours - jobs["gpu_hours"].sum(),
                **{n: unqueued[n] for n in _CHARGES},
            },
        )
    table = pd.DataFrame([*teams.to_dict("records"), *rows]).fillna({"core_hours": 0.0})
    return table.assign(facility_kwh=table["server_kwh"] + table["overhead_kwh"])


def rack_rows(twin: Twin, seconds: float) -> pd.DataFrame:
    layout, ledger = twin.design.layout, twin.state.server_ledger[0]
    servers = pd.DataFrame(
        {
            "rack": layout.rack_of + 1,
            "hall": np.array([hall.name for hall in twin.site.halls])[layout.hall_of],
            "group": np.array([group.spec.name for group in layout.groups])[layout.group_of],
            "mean_kw": ledger["kwh"] * 3600.0 / seconds,
            "gpu_c": ledger["gpu_c_s"] / seconds,
            "inlet_c": ledger["inlet_c_s"] / seconds,
            "max_gpu_c": ledger["max_gpu_c"],
            "max_inlet_c": ledger["max_inlet_c"],
        }
    )
    how = {"mean_kw": "sum", "gpu_c": "mean", "inlet_c": "mean", "max_gpu_c": "max", "max_inlet_c": "max"}
    return servers.groupby(["rack", "hall", "group"]).agg(how).reset_index()
