"""What each job was measured to use: telemetry joined to jobs by their labels, or else by node and time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.storage import to_records
from racktwin.telemetry.calibration.gpu_waste import IDLE_UTIL
from racktwin.telemetry.measured.tenancy import short_name
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.readers.slurm import expand_hosts
from racktwin.twin.job_table import numbers, texts

SUMS = ["gpu_hours", "idle_gpu_hours", "gpu_kwh", "server_kwh"]
_GPU_SUMS = SUMS[:3]


def _readings(telemetry: Reading, channel: str) -> pd.DataFrame:
    """Return a channel's rows by device and time, each with the hours that it stands for: its device's usual step."""
    frame = telemetry.frame
    rows = frame.reindex(columns=["time", "device", channel, "gpu_util"]).dropna(subset=[channel, "device"])
    rows = rows.astype({"device": "str"}).sort_values("device", kind="stable", ignore_index=True)
    gaps_h = rows.groupby("device")["time"].diff().dt.total_seconds() / 3600.0
    return rows.assign(
        time_us=rows["time"].astype("int64"),
        hours=gaps_h.groupby(rows["device"]).transform("median").fillna(0.0),
        host=telemetry.tenancy.hosts_of(rows["device"]),
        idle=(rows["gpu_util"] <= IDLE_UTIL).astype(float),
    )


def _covering(length: int, first: NDArray, end: NDArray, weights: NDArray | None = None) -> NDArray:
    """Return, for each row, the sum of the weights of the ranges [first, end) that hold it."""
    return (np.bincount(first, weights, length + 1) - np.bincount(end, weights, length + 1)).cumsum()[:length]


def _sums(values: NDArray, first: NDArray, end: NDArray) -> NDArray:
    totals = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(axis=0)])
    return totals[end] - totals[first]


def _by_label(gpus: pd.DataFrame, spans: pd.DataFrame) -> pd.DataFrame:
    """Return the sums for each job label. A reading that several jobs have, as MIG slices do, is shared equally."""
    parts, rows_of = [pd.DataFrame(columns=_GPU_SUMS, dtype=float)], gpus.groupby("device").indices
    for device, own in spans[spans["device"].isin(rows_of)].groupby("device"):
        rows = gpus.iloc[rows_of[device]]
        first, end = rows["time_us"].searchsorted(own["first"]), rows["time_us"].searchsorted(own["last"], "right")
        hours = rows["hours"].to_numpy() / _covering(len(rows), first, end).clip(1)
        values = np.column_stack([hours, hours * rows["idle"], hours * rows["gpu_w"] / 1000.0])
        parts.append(pd.DataFrame(_sums(values, first, end), own["job"], _GPU_SUMS))
    return pd.concat(parts).groupby(level=0).sum()


def _stays(jobs: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each job and each of its nodes, with its times and what it held there."""
    if not {"node_list", "start"} <= set(jobs):
        return pd.DataFrame(columns=["host"])
    jobs = jobs[jobs["start"].notna()]
    lists = texts(jobs, "node_list")
    hosts = lists.map({text: [short_name(host) for host in expand_hosts(text)] for text in lists.unique()})
    nodes, start_us = hosts.map(len).clip(lower=1), jobs["start"].dt.as_unit("us").astype("int64")
    stays = pd.DataFrame({
        "host": hosts, "start_us": start_us, "end_us": start_us + 1e6 * jobs["duration_s"],
        "gpus": np.nan_to_num(numbers(jobs, "gpus")) / nodes,
        "cpus": np.nan_to_num(numbers(jobs, "cpus"), nan=1.0) / nodes,
    })  # fmt: skip
    return stays.explode("host").dropna(subset="host")


def _by_host(rows: pd.DataFrame, stays: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    rows_of = rows.groupby("host").indices
    for host, own in stays[stays["host"].isin(rows_of)].groupby("host"):
        yield rows.iloc[rows_of[host]], own


def _gpus_by_node(gpus: pd.DataFrame, stays: pd.DataFrame) -> pd.DataFrame:
    """Return the sums for each job. Which of a node's GPUs it had is not known, so jobs share those that draw most."""
    parts = [pd.DataFrame(columns=_GPU_SUMS, dtype=float)]
    for rows, own in _by_host(gpus, stays):
        step_us = max(round(rows["hours"].median() * 3.6e9), 1)
        rows = rows.assign(slot=(rows["time_us"] + step_us // 2) // step_us * step_us).drop_duplicates(
            ["slot", "device"]
        )
        slots_us, at = np.unique(rows["slot"], return_inverse=True)
        first, end = slots_us.searchsorted(own["start_us"]), slots_us.searchsorted(own["end_us"])
        held = _covering(len(slots_us), first, end, own["gpus"].to_numpy())
        taken = rows.groupby("slot")["gpu_w"].rank("first", ascending=False).to_numpy() < held[at] + 1 - 1e-6
        means = rows[taken].groupby("slot")[["idle", "gpu_w"]].mean().reindex(slots_us)
        hours = means["gpu_w"].notna() * step_us / 3.6e9
        values = np.nan_to_num(np.column_stack([hours, hours * means["idle"], hours * means["gpu_w"] / 1000.0]))
        parts.append(pd.DataFrame(_sums(values, first, end) * own[["gpus"]].to_numpy(), own.index, _GPU_SUMS))
    return pd.concat(parts).groupby(level=0).sum()


def _servers_by_node(servers: pd.DataFrame, stays: pd.DataFrame) -> pd.Series:
    """Return each job's part of its nodes' metered energy, which goes by GPUs or, where no job has any, by CPUs."""
    parts = [pd.Series(dtype=float)]
    for rows, own in _by_host(servers, stays):
        rows, weights = rows.sort_values("time_us"), own["gpus" if own["gpus"].any() else "cpus"].to_numpy()
        first, end = rows["time_us"].searchsorted(own["start_us"]), rows["time_us"].searchsorted(own["end_us"])
        held = _covering(len(rows), first, end, weights)
        kwh = np.where(held > 1e-6, rows["server_w"] * rows["hours"] / 1000.0 / held.clip(1e-6), 0.0)
        parts.append(pd.Series(_sums(kwh, first, end) * weights, own.index)[end > first])
    return pd.concat(parts).groupby(level=0).sum()


def _labels_of(jobs: pd.DataFrame, spans: pd.DataFrame) -> pd.Series:
    """Return the row of the job that each span names by number or id; of a requeued job, the run at that time."""
    starts = jobs["start"].fillna(jobs["submit"]) if "start" in jobs else jobs["submit"]
    runs = pd.DataFrame({"row": jobs.index, "first": starts.dt.as_unit("us").astype("int64").to_numpy()})
    found = pd.Series(np.nan, spans.index)
    for column in filter(jobs.__contains__, ("job_id", "id")):
        named = runs.assign(job=texts(jobs, column).to_numpy()).sort_values("first").astype({"job": "str"})
        for labels in (spans["job"], spans["job"].str.rpartition("/")[2]):
            asked = spans.assign(job=labels, first=(spans["first"] + spans["last"]) // 2).sort_values("first")
            for direction in ("backward", "forward"):
                rows = pd.merge_asof(asked, named, on="first", by="job", direction=direction)["row"]
                found = found.fillna(rows.set_axis(asked.index))
    return found


def measured_jobs(telemetry: Reading, jobs: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return a row for each job that the telemetry shows, with the index that it has in `jobs`.

    Without `jobs`, each label is a job, and a pod's namespace its team. The columns are `id`, `team`, `matched_by`,
    `mean_gpu_w` and those of `SUMS`, which count only measured time and are empty where nothing was measured.
    """
    gpus = _readings(telemetry, "gpu_w")
    spans = pd.DataFrame(telemetry.tenancy.spans, columns=["device", "job", "first", "last"])
    spans = spans.astype({"device": "str", "job": "str", "first": "int64", "last": "int64"})
    if jobs is None:
        table = _by_label(gpus, spans).assign(matched_by="label", server_kwh=np.nan)
        table = table.assign(id=table.index, team=[label.rpartition("/")[0] for label in table.index])
    else:
        named = spans.assign(job=_labels_of(jobs, spans) if len(spans) else np.nan).dropna().astype({"job": int})
        labelled, stays = _by_label(gpus, named), _stays(jobs)
        by_node = _gpus_by_node(gpus[~gpus["host"].isin(telemetry.tenancy.hosts_of(named["device"]))], stays)
        by_node = by_node.drop(labelled.index, errors="ignore")
        table = pd.concat([labelled.assign(matched_by="label"), by_node]).loc[lambda rows: rows["gpu_hours"] > 0]
        table = table.join(_servers_by_node(_readings(telemetry, "server_w"), stays).rename("server_kwh"), how="outer")
        own = jobs.loc[table.index]
        table = table.fillna({"matched_by": "node and time"}).assign(id=texts(own, "id"), team=texts(own, "team"))
    table["mean_gpu_w"] = 1000.0 * table["gpu_kwh"] / table["gpu_hours"]
    table["idle_gpu_hours"] = table["idle_gpu_hours"] if gpus["gpu_util"].notna().any() else np.nan
    return table[["id", "team", "matched_by", *SUMS, "mean_gpu_w"]].sort_index()


def summary_of(table: pd.DataFrame, jobs: int | None) -> dict[str, Any]:
    """Return the totals of `measured_jobs`, in all and by team, and the jobs that left most GPU-hours idle."""
    counted = table.assign(jobs=1, team=table["team"].replace("", "(no team)"))
    teams = (
        counted.groupby("team")[["jobs", *SUMS]]
        .sum(min_count=1)
        .sort_values(["gpu_kwh", "server_kwh"], ascending=False)
    )
    return {
        "jobs": len(table),
        "jobs_unmatched": 0 if jobs is None else jobs - len(table),
        "matched_by": table["matched_by"].value_counts().to_dict(),
        **to_records(table[SUMS].astype(float).sum(min_count=1).to_frame().T)[0],
        "teams": to_records(teams.reset_index()),
        "most_idle": to_records(table[table["idle_gpu_hours"] > 0].nlargest(10, "idle_gpu_hours")),
    }
