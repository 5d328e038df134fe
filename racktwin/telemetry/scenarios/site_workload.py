"""The work of each site in a scenario: its jobs and its inference demand."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from racktwin.errors import InputError, suggest
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.scenarios import synthetic, workload
from racktwin.telemetry.scenarios.job_hardware import on_hardware
from racktwin.telemetry.scenarios.schema import Jobs, ScenarioFile
from racktwin.telemetry.scenarios.sources import Source
from racktwin.twin.inputs import Origin
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.layout import Layout

_LEAST_SERVING_POOL = 8
"""Inference takes whole servers, so the synthetic mix has none where the first type has fewer than this."""
MAX_SYNTHETIC_JOBS = 2_000_000
"""A site or a run that would need more gets larger jobs instead, which bounds the memory."""


@dataclass(frozen=True)
class Work:
    jobs: pd.DataFrame | None
    inference_gpus: float
    origin: Origin
    it_load: float | None = None
    repeats_every_s: float = math.inf


def _held(it_load: float) -> Work:
    return Work(None, 0.0, Origin(f"every GPU held at {it_load:.0%} of its range", True), it_load)


def _pool_gpus(layout: Layout) -> list[int]:
    return [sum(group.spec.servers * group.server.gpus for group in pool) for pool in layout.pools]


def _synthetic(
    layout: Layout, jobs_spec: Jobs, inference: float | None, start: pd.Timestamp, run_s: float, seed: int, part: str
) -> Work:
    """Return the work that a site's own `[workload]` describes."""
    usual, pools, load = layout.site.workload, _pool_gpus(layout), jobs_spec.load
    if usual.it_load is not None and load is None and inference is None:
        return _held(usual.it_load)
    if usual.training_gpus and load is None:
        endless = {"submit_s": -1.0, "duration_s": 1e10, "gpus": usual.training_gpus, "gpu_util": 580 / 630}
        jobs = pd.DataFrame([{**endless, "kind": "pretrain", "id": "training", "team": "pre-training"}])
        return Work(
            jobs,
            inference or 0.0,
            Origin("synthetic", True, (f"one pre-training job on {usual.training_gpus:,} GPUs",)),
        )
    load = load or usual.load
    if inference is None:
        can_serve = pools[0] >= _LEAST_SERVING_POOL * layout.groups[0].server.gpus
        inference = usual.inference_share * min(load, 1.0) * pools[0] * can_serve
    notes = [f"{load:.0%} of capacity is offered"]
    batch_gpus = load * layout.capacity_gpus - inference
    if batch_gpus <= 0:
        return Work(None, inference, Origin("synthetic", True, tuple(notes)))
    trace = synthetic.jobs(seed, max(max(pools) // 8, 1))
    trace = workload.with_defaults(trace, seed, bool(jobs_spec.infer_workloads))[0]
    trace = workload.cut_at(workload.half_of(trace, part)[0], jobs_spec.longest_hours)[0]
    if (surplus := workload.jobs_needed(trace, run_s, batch_gpus) / MAX_SYNTHETIC_JOBS) > 1:
        factor = 2 ** math.ceil(math.log2(surplus))
        trace = trace.assign(gpus=(trace["gpus"] * float(factor)).clip(upper=max(pools)))
        notes.append(f"jobs take {factor:,} times their usual GPUs, to keep their number under {MAX_SYNTHETIC_JOBS:,}")
    jobs = workload.looped(trace, start, run_s, batch_gpus, max(pools), seed)[0]
    return Work(jobs, inference, Origin("synthetic", True, tuple(notes)), None, workload.loop_s(trace)[0])


def _left_out(spec: ScenarioFile, trace: pd.DataFrame, jobs: pd.DataFrame, run_s: float) -> tuple[str, ...]:
    """Warn where a run misses nearly all of a trace, or misses any of it at an end that the user did not choose."""
    if len(jobs) < 0.02 * len(trace):
        return (
            f"Only {len(jobs):,} of the trace's {len(trace):,} jobs fall in this run. "
            "Change --start and --days, or use --load.",
        )
    later = int((trace["submit"] > trace["submit"][jobs.index].max()).sum())
    earlier = len(trace) - len(jobs) - later
    missed = later * (spec.days is None) + earlier * (spec.start is None)
    if not missed:
        return ()
    span_days = math.ceil((trace["submit"].max() - trace["submit"].min().floor("D")).total_seconds() / DAY_S + 1e-9)
    return (
        f"The trace spans {span_days:,} days and the run {run_s / DAY_S:,.4g}, which leaves out {missed:,} of its "
        f"{len(trace):,} jobs. A run lasts at most 366 days, and keeps to the dates of its other files, unless you "
        "give --start and --days.",
    )


def _homes(jobs: pd.DataFrame, names: list[str], layouts: list[Layout]) -> np.ndarray:
    """Return each job's site: the one that it names, or else the next in turn by capacity, if that can hold it."""
    capacity = np.cumsum([layout.capacity_gpus for layout in layouts])
    largest = np.array([max(_pool_gpus(layout)) for layout in layouts])
    turn = (np.argsort(np.argsort(jobs["submit_s"].to_numpy(), kind="stable")) * (math.sqrt(5) - 1) / 2) % 1.0
    homes = np.searchsorted(capacity, turn * capacity[-1], side="right")
    homes = np.where(jobs["gpus"] > largest[homes], largest.argmax(), homes)
    cores = np.array([layout.cores for layout in layouts])
    homes = np.where((jobs["gpus"] == 0) & (cores[homes] == 0), cores.argmax(), homes)
    if "site" in jobs and len(names) > 1:
        asked = jobs["site"].fillna("")
        for name in set(asked.unique()) - {"", *names}:
            raise InputError(f"A job asks for the site {name!r}, which the scenario lacks. {suggest(name, names)}")
        homes = np.where(asked == "", homes, pd.Index(names).get_indexer(asked))
    return homes


def share_out(
    spec: ScenarioFile,
    source: Source,
    names: list[str],
    layouts: list[Layout],
    start: pd.Timestamp,
    run_s: float,
    seed: int,
    part: str,
    telemetry: list[Reading],
) -> list[Work]:
    """Return each site's part of the scenario's trace and inference, or else its own synthetic work."""
    if spec.it_load is not None:
        return [_held(spec.it_load)] * len(layouts)
    serving = [_pool_gpus(layout)[0] for layout in layouts]
    inference = [spec.inference.mean_gpus * gpus / sum(serving) if spec.inference else None for gpus in serving]
    if not source.readings:
        return [
            _synthetic(layout, spec.jobs, inference[at], start, run_s, seed + at, part)
            for at, layout in enumerate(layouts)
        ]

    trace, whole = on_hardware(source.frame, layouts, telemetry)
    if trace.empty:
        raise InputError(f"{source.name}: no job is left ({whole[-1]}).")
    trace, notes = workload.with_defaults(trace, seed, bool(spec.jobs.infer_workloads))
    trace, cuts = workload.cut_at(trace, spec.jobs.longest_hours)
    warnings: tuple[str, ...] = ()
    if spec.jobs.load is None:
        jobs, placed = workload.shifted(trace, start, run_s, source.readings[0].relative)
        warnings = _left_out(spec, trace, jobs, run_s)
    else:
        batch_gpus = spec.jobs.load * sum(layout.capacity_gpus for layout in layouts) - sum(filter(None, inference))
        if batch_gpus <= 0:
            raise InputError("Inference alone exceeds the load, which leaves no room for the jobs. Raise the load.")
        trace, dropped = workload.without_lead_in(trace)
        trace, halved = workload.half_of(trace, part)
        jobs, placed = workload.looped(
            trace, start, run_s, batch_gpus, max(max(_pool_gpus(layout)) for layout in layouts), seed
        )
        placed = [*dropped, *halved, *placed]
    origin, homes = (
        Origin(source.name, False, (*source.account, *whole, *notes, *cuts, *placed), warnings),
        _homes(jobs, names, layouts),
    )
    every_s = math.inf if spec.jobs.load is None else workload.loop_s(trace)[0]
    return [Work(jobs[homes == at], gpus or 0.0, origin, None, every_s) for at, gpus in enumerate(inference)]
