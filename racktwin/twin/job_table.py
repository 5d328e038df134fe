"""The columns of `Inputs.jobs`: their defaults, and the checks that a table passes before the engine sees it."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import InputError, suggest
from racktwin.twin.codes import JOB_KINDS
from racktwin.twin.engine.state.fabric import Traffic
from racktwin.twin.engine.state.jobs import CapResponse
from racktwin.twin.site.constraints import Constraint
from racktwin.twin.site.workloads import figure_of, numbers_of

_FARTHEST_S = 1e12
_NUMBERS = {
    "submit_s": (-_FARTHEST_S, _FARTHEST_S),
    "duration_s": (0.0, math.inf),
    "gpus": (0.0, math.inf),
    "limit_s": (0.0, math.inf),
    "gpu_util": (0.0, 1.0),
}
"""Every job has these, between these bounds."""
_OPTIONAL_NUMBERS = {
    "cpus": (0.0, 1e9),
    "start_s": (-_FARTHEST_S, _FARTHEST_S),
    "priority": (-math.inf, math.inf),
    "slack_s": (-math.inf, math.inf),
    "cap_sensitivity": (0.0, 100.0),
    "flex": (0.0, 3.0),
    "network_share": (0.0, 1.0),
    "all_to_all_share": (0.0, 1.0),
}
"""A job may leave these empty."""
_MOST_TEAMS = 2**15 - 1
_ALWAYS = {*_NUMBERS, "id", "kind", "team"}


def numbers(jobs: pd.DataFrame, name: str) -> NDArray[np.float64]:
    """Return a column as floats, with NaN where a job has no value or the table no such column."""
    return jobs[name].to_numpy(dtype=float, na_value=np.nan) if name in jobs else np.full(len(jobs), np.nan)


def texts(jobs: pd.DataFrame, name: str) -> pd.Series:
    """Return a column as text, which is empty where a job has no value or the table no such column."""
    return jobs[name].astype("str").fillna("") if name in jobs else pd.Series("", jobs.index, "str")


def _refuse(jobs: pd.DataFrame, wrong: NDArray, name: str, rule: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(f"Job {jobs['id'].iloc[row]} has {name} = {jobs[name].iloc[row]}, but {rule}.")


def _with_numbers(jobs: pd.DataFrame, name: str, low: float, high: float) -> pd.DataFrame:
    column = jobs[name]
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "fi"):
        try:
            if column.dtype.kind in "mMc":
                raise TypeError(column.dtype)
            jobs = jobs.assign(**{name: numbers(jobs, name)})
        except (TypeError, ValueError):
            raise InputError(f"The jobs' column {name!r} must hold plain numbers, not {column.dtype}.") from None
    values = numbers(jobs, name)
    wrong = (values < low) | (values > high) | (~np.isfinite(values) if name in _NUMBERS else False)
    _refuse(jobs, wrong, name, f"that must be a finite number from {low:g}" + f" to {high:g}" * (high < math.inf))
    return jobs


def completed(jobs: pd.DataFrame, start: pd.Timestamp) -> pd.DataFrame:
    """Return a table with its defaults, or raise `InputError`. A table that lacks nothing is returned itself."""
    if not isinstance(jobs, pd.DataFrame) or not jobs.columns.is_unique:
        raise InputError("The jobs must be a pandas DataFrame, with each column once.")
    for name in sorted({"submit_s", "duration_s", "gpus"} - set(jobs.columns)):
        raise InputError(f"The jobs table has no column {name!r}.")
    if not set(jobs.columns) >= _ALWAYS:
        defaults = {"id": jobs.index, "limit_s": jobs["duration_s"], "gpu_util": 1.0, "kind": "finetune", "team": ""}
        if "workload" in jobs:
            names = texts(jobs, "workload")
            defaults |= {key: figure_of(names, key).fillna(defaults[key]) for key in ("gpu_util", "kind")}
        jobs = jobs.assign(**{name: value for name, value in defaults.items() if name not in jobs})
    if jobs.empty:
        return jobs
    if "start" in jobs and "start_s" not in jobs:
        recorded = jobs["start"]
        if recorded.dtype.kind == "M":
            recorded = (pd.to_datetime(recorded, utc=True) - start).dt.total_seconds()
        jobs = jobs.assign(start_s=recorded)
    for name, bounds in (_NUMBERS | _OPTIONAL_NUMBERS).items():
        jobs = _with_numbers(jobs, name, *bounds) if name in jobs else jobs
    idle = (numbers(jobs, "gpus") == 0) & ~(numbers(jobs, "cpus") > 0)
    _refuse(jobs, idle, "gpus", "a job needs positive gpus, or else positive cpus")
    for kind in set(jobs["kind"].unique()) - set(JOB_KINDS):
        raise InputError(f"{kind!r} is not a kind of job. {suggest(str(kind), JOB_KINDS)}")
    return jobs


def in_order(jobs: pd.DataFrame, arrival_s: NDArray[np.float64]) -> pd.DataFrame:
    """Return jobs by their arrival, numbered from 0. Those of one moment go by their old numbers, if they have any."""
    if jobs.index.equals(pd.RangeIndex(len(jobs))) and (np.diff(arrival_s) >= 0).all():
        return jobs
    ties = jobs.index.to_numpy() if jobs.index.dtype.kind == "i" else np.arange(len(jobs))
    return jobs.iloc[np.lexsort((ties, arrival_s))].reset_index(drop=True)


def arrivals_s(jobs: pd.DataFrame, as_recorded: bool) -> NDArray[np.float64]:
    """Return when each job reaches the scheduler: at its submit, or else at its recorded start."""
    if not as_recorded:
        return numbers(jobs, "submit_s")
    if (unknown := np.isnan(starts_s := numbers(jobs, "start_s"))).any():
        raise InputError(
            f"{unknown.sum():,} of {len(jobs):,} jobs have no recorded start, so they cannot run as recorded. A trace "
            "needs a column of starts or of waits, and loses it when it is looped to a load."
        )
    return starts_s


def constraints(jobs: pd.DataFrame) -> tuple[NDArray[np.intp], list[Constraint]]:
    """Return each job's place in a list of the different things that jobs ask for, and that list."""
    cpu_only = numbers(jobs, "gpus") == 0
    if jobs.empty or not (cpu_only.any() or "gpu_type" in jobs or "partition" in jobs):
        return np.zeros(len(jobs), np.intp), [Constraint()]
    asked = pd.MultiIndex.from_arrays([texts(jobs, "gpu_type"), texts(jobs, "partition"), cpu_only])
    places, distinct = asked.factorize()
    return places, [Constraint(*one) for one in distinct]


def _owners(jobs: pd.DataFrame, name: str, otherwise: str) -> tuple[NDArray[np.intp], pd.Index]:
    names = texts(jobs, name).replace("", None)
    return pd.factorize(names.fillna(texts(jobs, otherwise).replace("", None)) if otherwise in jobs else names)


def users(jobs: pd.DataFrame) -> NDArray[np.intp]:
    """Return a number for each job's user, or else for its team; -1 where it has neither."""
    return _owners(jobs, "user", "team")[0]


def teams(jobs: pd.DataFrame) -> tuple[NDArray[np.intp], list[str]]:
    """Return a number for each job's team, or else for its user, and their names; -1 where it has neither."""
    places, distinct = _owners(jobs, "team", "user")
    return np.where(places < _MOST_TEAMS, places, -1), list(distinct[:_MOST_TEAMS])


def cap_responses(jobs: pd.DataFrame) -> NDArray:
    """Return how each job responds to a cap, or no rows if none has a workload.

    A job that draws less than its workload usually does has peaks that are lower in proportion.
    """
    names = texts(jobs, "workload") if "workload" in jobs else pd.Series([], dtype="str")
    slope = np.nan_to_num(numbers_of(names, "cap_slope"))
    rows = CapResponse.array(len(jobs) if slope.any() else 0)
    if len(rows):
        rows["slope"], rows["knee"] = slope, np.nan_to_num(numbers_of(names, "cap_knee"))
        rows["peak_share"] = np.fmin(numbers(jobs, "gpu_util") / numbers_of(names, "gpu_util"), 1.0)
        rows["sensitivity"] = np.nan_to_num(numbers(jobs, "cap_sensitivity"), nan=1.0)
    return rows


def traffic(jobs: pd.DataFrame, as_listed: NDArray[np.int64]) -> tuple[NDArray, NDArray[np.int64]]:
    """Return what each job sends, and all the servers that jobs name, in the engine's numbering.

    A job's own columns go first, then its workload's figures, and then those of its kind's workload.
    """
    rows, sources = Traffic.array(len(jobs)), ["llm-" + texts(jobs, "kind")]
    sources += [texts(jobs, "workload")] if "workload" in jobs else []
    for key in ("network_share", "all_to_all_share"):
        for shares in (*(numbers_of(names, key) for names in sources), numbers(jobs, key)):
            rows[key] = np.where(np.isnan(shares), rows[key], shares)
    named = [own if np.ndim(own) else () for own in jobs.get("servers", ())]
    if not named:
        return rows, as_listed[:0]
    every = set(range(1, len(as_listed) + 1))
    wrong = [
        len(own) > max(gpus, 1) or len(every & set(own)) < len(own)
        for own, gpus in zip(named, jobs["gpus"], strict=True)
    ]
    _refuse(
        jobs, np.array(wrong), "servers", f"those are different numbers from 1 to {len(every):,}, no more than its GPUs"
    )
    rows["servers"] = [len(own) for own in named]
    rows["first_server"] = rows["servers"].cumsum() - rows["servers"]
    return rows, as_listed[np.array([number for own in named for number in own], np.int64) - 1]
