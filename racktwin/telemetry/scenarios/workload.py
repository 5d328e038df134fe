"""Fitting a job trace to a run: filling in what it lacks, and shifting, looping or thinning it."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa

from racktwin.errors import InputError
from racktwin.twin.job_table import numbers, texts
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.workloads import SENSITIVITY_SPREAD, UTIL_SPREAD, figure_of, numbers_of
from racktwin.wording import counted

WEEK_S = 7 * DAY_S
MAX_JOBS = 20_000_000
DEMANDS_W = (350.0, 500.0, 650.0)
"""A job without a stated demand draws one of these on an H100, and the same part of any GPU's range."""
PRETRAIN_GPUS = 8
_LEAD_IN_SHARE = 0.25


def _with_workloads(jobs: pd.DataFrame, seed: int, infer: bool) -> tuple[pd.DataFrame, list[str]]:
    """Fill in the kinds and demands of jobs with a workload. With `infer` all get one, spread about its figures."""
    names, kinds, notes = texts(jobs, "workload"), texts(jobs, "kind"), list[str]()
    inferred = (names == "").to_numpy() & (numbers(jobs, "gpus") > 0) & infer
    draws = np.random.default_rng([seed, *b"workloads"]).normal(size=(2, len(jobs))) * inferred
    if inferred.any():
        by_size = np.where(jobs["gpus"] >= PRETRAIN_GPUS, "pretrain", "finetune")
        names = names.mask(inferred, "llm-" + kinds.mask(kinds == "", by_size))
        jobs = jobs.assign(workload=names, cap_sensitivity=np.exp(SENSITIVITY_SPREAD * draws[0]))
        notes.append(
            f"workload taken from the kind, or as pre-training from {PRETRAIN_GPUS} GPUs and else fine-tuning, with "
            f"a drawn demand and response to a cap, for {'all' if inferred.all() else f'{inferred.sum():,}'} jobs"
        )
    usual, given = (numbers_of(names, "gpu_util") + UTIL_SPREAD * draws[1]).clip(0.0, 1.0), numbers(jobs, "gpu_util")
    kinds = kinds.mask(kinds == "", figure_of(names, "kind").astype("str"))
    return jobs.assign(gpu_util=np.where(np.isnan(given), usual, given), kind=kinds), notes


def with_defaults(jobs: pd.DataFrame, seed: int, infer_workloads: bool = False) -> tuple[pd.DataFrame, list[str]]:
    """Draw the GPU demands and requested times that a trace lacks, and infer missing kinds from size."""
    rng, notes = np.random.default_rng([seed, *b"defaults"]), list[str]()
    if infer_workloads or "workload" in jobs:
        jobs, notes = _with_workloads(jobs, seed, infer_workloads)
    filled = {
        "gpu_util": (
            (rng.choice(DEMANDS_W, len(jobs)) - 70.0) / 630.0,
            "GPU demand drawn from 350, 500 and 650 W of 700",
        ),
        "limit_s": (
            jobs["duration_s"] * 3.0 ** rng.random(len(jobs)),
            "requested time drawn as 1 to 3 times the true one",
        ),
        "kind": (
            pd.array(["finetune", "pretrain"], "str")[(jobs["gpus"] >= PRETRAIN_GPUS).to_numpy(int)],
            f"kind taken as pre-training from {PRETRAIN_GPUS} GPUs",
        ),
    }
    jobs = jobs.copy()
    for name, (values, note) in filled.items():
        given = jobs[name].replace("", None) if name in jobs else pd.Series(np.nan, jobs.index)
        if given.isna().any():
            jobs[name] = given.where(given.notna(), values) if given.notna().any() else values
            notes.append(f"{note}, for {'all' if given.isna().all() else f'{given.isna().sum():,}'} jobs")
    if "id" not in jobs:
        jobs["id"] = pd.array(pa.array(np.arange(1, len(jobs) + 1)).cast(pa.large_string()), "str")
    if "deadline" in jobs:
        jobs["slack_s"] = (jobs.pop("deadline") - jobs["submit"]).dt.total_seconds()
    return jobs, notes


def cut_at(jobs: pd.DataFrame, hours: float | None) -> tuple[pd.DataFrame, list[str]]:
    """End longer jobs after so many hours. Their requested times stay, as a sign that they will use all of it."""
    if hours is None or not (longer := int((jobs["duration_s"] > 3600.0 * hours).sum())):
        return jobs, []
    return jobs.assign(duration_s=jobs["duration_s"].clip(upper=3600.0 * hours)), [
        f"cut {counted(longer, 'job')} at {hours:g} h"
    ]


def _timed(jobs: pd.DataFrame, start: pd.Timestamp) -> pd.DataFrame:
    times = [name for name in ("submit", "start") if name in jobs]
    return jobs.assign(**{f"{name}_s": (jobs[name] - start).dt.total_seconds() for name in times}).drop(columns=times)


def last_end_s(jobs: pd.DataFrame) -> pd.Series:
    """Return when each job ended in the record, or else when it would end without a wait."""
    started_s = jobs["start_s"].fillna(jobs["submit_s"]) if "start_s" in jobs else jobs["submit_s"]
    return started_s + jobs["duration_s"]


def _inside_s(submit_s: np.ndarray, duration_s: np.ndarray, run_s: float) -> np.ndarray:
    """Return how long each job would run within the run, if it never waited."""
    return np.clip(submit_s + duration_s, 0.0, run_s) - np.clip(submit_s, 0.0, run_s)


def shifted(jobs: pd.DataFrame, start: pd.Timestamp, run_s: float, relative: bool) -> tuple[pd.DataFrame, list[str]]:
    """Place a trace once. One whose dates lie elsewhere moves by whole weeks, which keeps its weekdays."""
    jobs, notes = _timed(jobs, start), []
    first_s, last_s = jobs["submit_s"].min(), last_end_s(jobs).max()
    times = [name for name in ("submit_s", "start_s") if name in jobs]
    if relative:
        jobs[times] -= (pd.Timestamp(0, tz="UTC") - start).total_seconds()
    elif last_s < 0 or first_s >= run_s:
        # A run shorter than a week may hold no job on the trace's own weekday.
        unit_s, unit = next(
            ((s, word) for s, word in ((WEEK_S, "weeks"), (DAY_S, "days")) if first_s % s < run_s), (1.0, "seconds")
        )
        jobs[times] -= first_s // unit_s * unit_s
        notes.append(f"shifted by {-first_s // unit_s + (first_s % unit_s > 0):,.0f} whole {unit}")
    inside = (jobs["submit_s"] < run_s) & ((jobs["submit_s"] >= 0) | (last_end_s(jobs) > 0))
    if not inside.all():
        notes.append(f"{counted((~inside).sum(), 'job lies', 'jobs lie')} outside the run")
    if jobs["submit_s"].max() < run_s - DAY_S:
        notes.append(
            f"the last job arrives {(run_s - jobs['submit_s'].max()) / DAY_S:.1f} days before the run ends; "
            "--load loops a trace"
        )
    return jobs[inside], notes


def without_lead_in(jobs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Drop the first calendar weeks while they hold under a quarter as many jobs as the typical job's week."""
    week = (jobs["submit"] - pd.Timestamp("1970-01-05", tz="UTC")).dt.days // 7
    counts = week.value_counts().sort_index()
    first = counts.index[counts >= _LEAD_IN_SHARE * week.map(counts).median()][0]
    if week.max() - week.min() < 4 or first == week.min():
        return jobs, []
    kept = jobs[week >= first]
    return kept, [
        f"dropped a nearly empty lead-in of {counted(len(jobs) - len(kept), 'job')}, before "
        f"{kept['submit'].min():%Y-%m-%d}"
    ]


def half_of(jobs: pd.DataFrame, part: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the earlier half of a trace for `train` and the rest for `test`, cut at a whole week where it can be."""
    if part == "all":
        return jobs, []
    first = jobs["submit"].min().floor("D")
    half = (jobs["submit"].max() - first) / 2
    cut = first + (half.floor("7D") if half.days >= 7 else half)
    chosen = jobs[(jobs["submit"] < cut) == (part == "train")]
    if chosen.empty or len(chosen) == len(jobs):
        return jobs, ["too few jobs to keep training and test apart"]
    return chosen, [f"the {part} part: jobs {'before' if part == 'train' else 'from'} {cut:%Y-%m-%d}"]


def jobs_needed(jobs: pd.DataFrame, run_s: float, mean_gpus: float) -> float:
    """Return about how many of a trace's jobs it takes to offer `mean_gpus` over a run."""
    return mean_gpus * (run_s + jobs["duration_s"].mean()) / (jobs["gpus"] * jobs["duration_s"]).mean()


def loop_s(jobs: pd.DataFrame) -> tuple[float, float]:
    """Return the time after which a looped trace comes again, and the week, day or hour that this is a multiple of."""
    span_s = (jobs["submit"].max() - jobs["submit"].min()).total_seconds() + 1.0
    unit_s = WEEK_S if span_s > 4 * WEEK_S else DAY_S if span_s > DAY_S / 2 else 3600.0
    return math.ceil(span_s / unit_s) * unit_s, unit_s


def looped(
    jobs: pd.DataFrame, start: pd.Timestamp, run_s: float, mean_gpus: float, largest_gpus: float, seed: int
) -> tuple[pd.DataFrame, list[str]]:
    """Loop a trace over the run, then thin or repeat it until it offers `mean_gpus` on average.

    Each repeat is the loop at another phase, by whole weeks or days. Jobs above `largest_gpus` stay
    in the trace but do not count as load. The recorded starts are dropped, since this load never ran.
    """
    (period_s, unit_s), wanted = loop_s(jobs), mean_gpus * run_s
    rng, jobs = np.random.default_rng([seed, *b"loop"]), _timed(jobs.drop(columns="start", errors="ignore"), start)
    submit_s, duration_s = jobs["submit_s"].to_numpy(), jobs["duration_s"].to_numpy()
    weight = np.where(jobs["gpus"] <= largest_gpus, jobs["gpus"], 0.0)
    offered = float(weight @ duration_s) / period_s
    if offered == 0:
        raise InputError("No job in the trace both fits the site and takes any time, so it cannot be scaled to a load.")
    if mean_gpus / offered * len(jobs) * (run_s + duration_s.mean()) / period_s > MAX_JOBS or mean_gpus / offered > 1e5:
        raise InputError(
            f"This load needs more than {MAX_JOBS:,} jobs from so small a trace. Shorten the run, "
            "or give a fuller trace."
        )

    rows, times, copies, total = list[np.ndarray](), list[np.ndarray](), 0.0, 0.0
    base_s = submit_s - submit_s.min() // unit_s * unit_s
    while total < wanted * (1.0 - 1e-4):
        phase_s = rng.integers(round(period_s / unit_s)) * unit_s + rng.uniform(-1800.0, 1800.0) if copies else 0.0
        # Every turn of the loop in which a job touches the run.
        first = np.ceil((-duration_s - base_s - phase_s) / period_s)
        turns = np.maximum(np.ceil((run_s - base_s - phase_s) / period_s) - first, 0).astype(int)
        row = np.repeat(np.arange(len(jobs)), turns)
        time_s = (
            base_s[row]
            + phase_s
            + period_s * (first[row] + np.arange(len(row)) - np.repeat(np.cumsum(turns) - turns, turns))
        )
        work = weight[row] * _inside_s(time_s, duration_s[row], run_s)
        copies += 1
        if total + work.sum() > wanted:
            order = rng.permutation(len(row))
            reached = total + np.cumsum(work[order])
            keep = int(np.searchsorted(reached, wanted))
            keep += wanted - (reached[keep - 1] if keep else total) > reached[min(keep, len(row) - 1)] - wanted
            rows, times = [*rows, row[order[:keep]]], [*times, time_s[order[:keep]]]
            total += work[order[:keep]].sum()
            copies += keep / len(row) - 1
            break
        rows, times, total = [*rows, row], [*times, time_s], total + work.sum()
    placed = jobs.iloc[np.concatenate(rows)].assign(submit_s=np.concatenate(times))
    return placed, [
        f"looped every {counted(period_s / DAY_S, 'day', spec='.3g')} and taken {copies:.2f} times, "
        f"offering {total / run_s:,.0f} GPUs on average"
    ]
