"""Running a site over its inputs, and what comes of it."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.twin import codes, meter
from racktwin.twin.congestion import forecast_congestion, link_rows
from racktwin.twin.event_log import timeline
from racktwin.twin.inputs import Inputs, Origin
from racktwin.twin.job_table import numbers
from racktwin.twin.run_tables import job_rows, rack_rows, team_rows
from racktwin.twin.run_warnings import job_notes, warnings_of
from racktwin.twin.site.schema import Site
from racktwin.twin.twin import Twin

MAX_STEPS = 5_000_000
_WASTE = ("lost", "checkpoint", "throttled", "stalled", "unserved")
"""The kinds of GPU-hours that goodput counts against the useful ones."""

Controller = Callable[[Twin], None]
"""Called before each step, to read the twin and set its controls."""


@dataclass(frozen=True, eq=False)
class Run:
    """A finished simulation. A column's unit is the end of its name.

    Attributes:
        site: The data center that was run.
        inputs: What it was run on.
        summary: Totals and ratios, as `racktwin simulate --json` prints them.
        series: A row for each step, timed at its start, with mean powers in kW, temperatures and the queue.
        jobs: A row for each job: its state, times, wait, energy, carbon and cost.
        teams: The same summed by team. Idle hardware and inference have rows too, so it adds up to the total.
        racks: A row for each rack: mean power, and mean and highest temperatures.
        events: Failures and switchings in order, each with `time_s`, `event` and `text`.
    """

    site: Site
    inputs: Inputs
    summary: dict[str, Any]
    series: pd.DataFrame
    jobs: pd.DataFrame
    teams: pd.DataFrame
    racks: pd.DataFrame
    events: list[dict[str, Any]]


def service_figures(hours: dict[str, Any], waits_s: pd.Series) -> dict[str, float | None]:
    """Return goodput and the waits' statistics, from a summary's `_gpu_hours` figures and the jobs' waits."""
    waits_s, useful = waits_s.dropna(), hours["useful_gpu_hours"]
    return {
        "goodput": meter.share(useful, useful + sum(hours[f"{name}_gpu_hours"] for name in _WASTE)),
        "wait_mean_s": float(waits_s.mean()) if len(waits_s) else 0.0,
        "wait_p95_s": float(waits_s.quantile(0.95)) if len(waits_s) else 0.0,
    }


def _work(total: dict[str, float], jobs: pd.DataFrame) -> dict[str, Any]:
    states = jobs["state"].value_counts()
    hours = {f"{name}_gpu_hours": round(max(total[f"{name}_gpu_h"], 0.0), 6) for name in _WASTE}
    hours["useful_gpu_hours"] = meter.useful_gpu_h(total)
    return {
        "jobs_submitted": len(jobs),
        "jobs_carried_in": int((jobs["wait_s"].isna() & (jobs["state"] != "too big")).sum()),
        **{f"jobs_{state.replace(' ', '_')}": int(states[state]) for state in codes.JOB_STATES[1:]},
        "jobs_late": round(total["jobs_late"]),
        "jobs_preempted": round(total["jobs_preempted"]),
        "gpu_hours": total["gpu_hours"],
        "gpu_hours_by_type": jobs[jobs["gpu_type"] != ""].groupby("gpu_type")["gpu_hours"].sum().to_dict(),
        "core_hours": total["core_hours"],
        **hours,
        **service_figures(hours, jobs["wait_s"]),
        "max_wait_s": float(np.nanmax([total["max_wait_s"], *jobs["wait_s"].nlargest(1)])),
        **recorded_waits(jobs),
        "unplanned_stops": round(total["jobs_stopped"]),
        "server_failures": round(total["server_failures"]),
        "thermal_shutdowns": round(total["thermal_shutdowns"]),
        "breaker_trips": round(total["breaker_trips"]),
    }


def recorded_waits(jobs: pd.DataFrame) -> dict[str, float]:
    """Return the statistics of the waits in the trace, for the jobs whose simulated waits count."""
    waits_s = jobs.loc[jobs["wait_s"].notna(), "recorded_wait_s"].dropna() if "recorded_wait_s" in jobs else jobs[:0]
    if not len(waits_s):
        return {}
    return {"recorded_wait_mean_s": float(waits_s.mean()), "recorded_wait_p95_s": float(waits_s.quantile(0.95))}


def _overlap(readings: NDArray, series: pd.DataFrame) -> dict[str, Any]:
    """Return when jobs that started as recorded held more than the site has. A period is a run of whole steps."""
    names = {"overlap_s": "hours", "missing_gpu_h": "gpu_hours", "missing_core_h": "core_hours"}
    steps = pd.DataFrame(
        {new: readings[old] for old, new in names.items()} | {"most_gpus": readings["max_missing_gpus"]}
    )
    steps = steps.assign(
        hours=steps["hours"] / 3600.0,
        start=series["time"],
        end=series["time"] + pd.to_timedelta(readings["seconds"], unit="s"),
    )
    how = dict.fromkeys(names.values(), "sum") | {"most_gpus": "max"}
    periods = (
        steps[steps["hours"] > 0].groupby((steps["hours"] == 0).cumsum()).agg({"start": "min", "end": "max"} | how)
    )
    listed = periods.assign(**{end: [time.isoformat() for time in periods[end]] for end in ("start", "end")})
    return {**{name: float(value) for name, value in steps.agg(how).items()}, "periods": listed.to_dict("records")}


def _recorded_queue(inputs: Inputs, ends_s: NDArray) -> dict[str, NDArray]:
    """Return the jobs that waited at the end of each step, and their GPUs. As recorded, the engine never sees them."""
    came, left = (np.searchsorted(ends_s, numbers(inputs.jobs, name), "right") for name in ("submit_s", "start_s"))
    weights = {"jobs_queued": np.ones(len(came)), "gpus_queued": numbers(inputs.jobs, "gpus")}
    size = len(ends_s) + 1
    return {
        name: (np.bincount(came, own, size) - np.bincount(left, own, size)).cumsum()[:-1].round(6)
        for name, own in weights.items()
    }


def _fabric(twin: Twin, total: dict[str, float]) -> dict[str, Any]:
    links = link_rows(twin).drop(columns=["load", "saturated"]).query("saturated_hours > 0")
    return {
        "congested_gpu_hours": round(max(total["congested_gpu_h"], 0.0), 6),
        "links": links.sort_values("saturated_hours", ascending=False, kind="stable").to_dict("records"),
        "forecast": None if twin.inputs.as_recorded else forecast_congestion(twin).summary(),
    }


def collect(twin: Twin, readings: NDArray, stored_before_kwh: float, due_here: NDArray | bool = True) -> Run:
    """Turn a recording twin and its readings since it started into a `Run`. `due_here` is as for `job_rows`."""
    inputs, total = twin.inputs, meter.totals(readings)
    jobs, seconds = job_rows(twin, float(twin.now_s[0]), due_here), total["seconds"]
    teams = team_rows(twin, jobs, total["gpu_hours"])
    kept = [name for name in total if name.endswith("_kwh") and name not in meter.NOT_DRAWN]
    kept += [
        "water_l",
        "fuel_l",
        "co2e_kg",
        "peak_kw",
        "transient_kw",
        "max_gpu_c",
        "max_inlet_c",
        "overheat_c_h",
        "downtime_s",
    ]
    causes = zip(twin.site.faults.causes, twin.state.faults["cause_count"][0].tolist(), strict=False)
    summary: dict[str, Any] = {
        "site": twin.site.name,
        "figures": "simulated",
        "start": inputs.start.isoformat(),
        "end": (inputs.start + pd.Timedelta(seconds=round(seconds, 3))).isoformat(),
        "gpus": twin.design.layout.gpus,
        "cores": twin.design.layout.cores,
        **{name: total[name] for name in kept},
        **meter.bill(total, inputs.tariff.over_limit_per_kwh if inputs.tariff else 0.0),
        "currency": inputs.currency,
        "carbon_basis": inputs.carbon_basis,
        **meter.ratios(total),
        **_work(total, jobs),
        "failures_by_cause": {cause: count for cause, count in causes if count},
        "energy_balance_error": meter.balance_error(total, float(twin.stored_heat_kwh()[0]) - stored_before_kwh),
        "teams": teams.to_dict("records"),
        "inputs": inputs.described(),
    }
    series = meter.series(readings, inputs.start, twin.design.layout.gpus)
    if notes := job_notes(twin):
        origin = inputs.origins.get("jobs", Origin("a table"))
        summary["inputs"]["jobs"] = asdict(replace(origin, notes=(*origin.notes, *notes)))
    if twin.design.topology:
        summary["fabric"] = _fabric(twin, total)
        series["gpus_congested"] = meter.per_hour(readings, "congested_gpu_h").round(6).clip(0.0)
    if inputs.as_recorded:
        summary["overlap"] = _overlap(readings, series)
        series = series.assign(**_recorded_queue(inputs, readings["seconds"].cumsum()))
    summary["warnings"] = warnings_of(twin, summary, jobs, readings)
    return Run(twin.site, inputs, summary, series, jobs, teams, rack_rows(twin, seconds), timeline(twin))


def simulate(
    site: Site,
    inputs: Inputs,
    *,
    step_s: float = 300.0,
    seed: int = 0,
    controller: Controller | None = None,
    progress: Progress | None = None,
) -> Run:
    """Run a site over the whole of its inputs.

    Args:
        site: The data center.
        inputs: Its weather, grid, jobs and scheduled faults, from `load_scenario` or `Inputs.build`.
        step_s: Seconds between readings, and between calls of the controller.
        seed: Of the random failures.
        controller: Called with the twin before each step, to set its controls; see `racktwin.agents.Controller`.
            Without one the site keeps its design setpoints.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        The totals, and tables by step, job, team and rack.
    """
    if not 0.001 <= step_s < math.inf or inputs.duration_s / step_s > MAX_STEPS:
        raise ConfigError(
            f"A run has at most {MAX_STEPS:,} steps, each longer than zero. Change the step ({step_s:g} s) or the days."
        )
    twin = Twin(site, inputs, seed=seed, record=True)
    stored_kwh = float(twin.stored_heat_kwh()[0])
    whole = int(inputs.duration_s / step_s + 1e-9)
    rest_s = inputs.duration_s - whole * step_s
    readings = np.zeros(whole + (rest_s >= 0.001), meter.READING)
    if not len(readings):
        raise ConfigError("A run must last at least a millisecond.")
    stride = max(len(readings) // 100, 1)
    for first in range(0, whole, stride):
        last = min(first + stride, whole)
        if controller is None:
            readings[first:last] = twin.run(last - first, step_s)[0]
        else:
            for at in range(first, last):
                controller(twin)
                readings[at] = twin.step(step_s)[0]
        if progress:
            progress(last / len(readings))
    if len(readings) > whole:
        readings[-1] = twin.step(rest_s)[0]
    return collect(twin, readings, stored_kwh)
