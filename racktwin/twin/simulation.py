"""Running a site over its inputs, and what comes of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.twin import codes, meter
from racktwin.twin.checks import rack_findings
from racktwin.twin.event_log import timeline
from racktwin.twin.inputs import Inputs
from racktwin.twin.site.schema import Site
from racktwin.twin.twin import Twin

MAX_STEPS = 5_000_000
_HOTTEST_HALL_C = 100.0
_WASTE = ("lost", "checkpoint", "throttled", "stalled", "unserved")
"""The kinds of GPU-hours that goodput counts against the useful ones."""
_CHARGES = ["server_kwh", "overhead_kwh", "co2e_kg", "cost"]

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


def _job_table(twin: Twin, end_s: float) -> pd.DataFrame:
    inputs, ledger = twin.inputs, twin.state.ledger[0, :-2]
    hours = ledger["gpu_hours"].copy()
    runs = twin.state.running[0, : twin.state.jobs["runs_used"][0]]
    runs = runs[runs["job"] >= 0]
    hours[runs["job"]] += runs["milli_gpus"] / codes.MILLI_PER_GPU * (end_s - runs["start_s"]) / 3600.0
    submit_s = inputs.jobs["submit_s"].to_numpy()
    # Jobs that a full queue kept in the trace are waiting all the same.
    state = np.where(
        (ledger["status"] == codes.UNSEEN) & (submit_s >= 0) & (submit_s < end_s), codes.QUEUED, ledger["status"]
    )
    waited_s = np.where(np.isnan(ledger["start_s"]), end_s, ledger["start_s"]) - submit_s

    def times(seconds: NDArray) -> pd.Series:
        return inputs.start + pd.to_timedelta(np.rint(seconds * 1e3), unit="ms")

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
            "wait_s": np.where((submit_s >= 0) & (state != codes.TOO_BIG), waited_s, np.nan),
            "stops": ledger["stops"],
            "gpu_hours": hours,
            **{name: ledger[name] for name in _CHARGES},
        }
    )
    return table[state != codes.UNSEEN].reset_index(drop=True)


def _team_table(twin: Twin, jobs: pd.DataFrame, gpu_hours: float) -> pd.DataFrame:
    teams = (
        jobs.assign(jobs=1, team=jobs["team"].replace("", "(no team)"))
        .groupby("team")[["jobs", "gpu_hours", *_CHARGES]]
        .sum()
    )
    teams = teams.sort_values("server_kwh", ascending=False).reset_index()
    idle, unqueued = twin.state.ledger[0, -2:]
    rows = [{"team": "(idle)", "jobs": 0, "gpu_hours": 0.0, **{name: idle[name] for name in _CHARGES}}]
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
    table = pd.DataFrame([*teams.to_dict("records"), *rows])
    return table.assign(facility_kwh=table["server_kwh"] + table["overhead_kwh"])


def _rack_table(twin: Twin, seconds: float) -> pd.DataFrame:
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
        **hours,
        **service_figures(hours, jobs["wait_s"]),
        "unplanned_stops": round(total["jobs_stopped"]),
        "server_failures": round(total["server_failures"]),
        "thermal_shutdowns": round(total["thermal_shutdowns"]),
    }


def _warnings(summary: dict[str, Any], jobs: pd.DataFrame) -> list[str]:
    big = jobs[jobs["state"] == "too big"]
    messages = {
        "jobs_too_big": f"{len(big):,} jobs are too big for this site and were not run (the first is job "
        f"{next(iter(big['id']), '')}; the largest wants {big['gpus'].max():,.0f} GPUs). "
        "A job runs on one type of server, and beside the peak of inference.",
        "jobs_queued": f"{summary['jobs_queued']:,} jobs were still waiting at the end; their waits count until then.",
        "unserved_gpu_hours": f"{summary['unserved_gpu_hours']:,.1f} GPU-hours of inference or fixed load went "
        "unserved.",
        "overheat_c_h": f"The site overheated: inlets reached {summary['max_inlet_c']:.1f} °C and GPUs "
        f"{summary['max_gpu_c']:.1f} °C.",
        "unserved_kwh": f"Servers were off for lack of power or cooling for {summary['downtime_s'] / 60:,.1f} minutes.",
    }
    beyond = (
        f"No real hall reaches {summary['max_inlet_c']:,.0f} °C, so the model has left its range. The idle losses of "
        "the power chain and the pumps overwhelm the cooling: check the ratings in the site file, and their units."
    )
    return [message for key, message in messages.items() if summary[key] > 0] + [beyond] * (
        summary["max_inlet_c"] > _HOTTEST_HALL_C
    )


def _over_limit(readings: NDArray) -> list[str]:
    over = readings[readings["over_limit_kwh"] > 0]
    if not len(over):
        return []
    return [
        f"The site drew {over['over_limit_kwh'].sum():,.1f} kWh above its power limit, in steps that last "
        f"{over['seconds'].sum() / 3600.0:,.1f} hours and by up to {meter.per_hour(over, 'over_limit_kwh').max():,.1f} "
        "kW. The limit is metered, not enforced: lower scheduler.gpu_cap_w, or use a scheduling policy."
    ]


def _unused_scheduling(twin: Twin) -> list[str]:
    """Name the scheduler's settings that a fixed load leaves with nothing to act on."""
    if twin.inputs.outside["it_load"].min() < 0:
        return []
    changed = twin.site.scheduler.model_dump(exclude_defaults=True, exclude={"gpu_cap_w"})
    keys = [f"scheduler.{key}" for key in changed]
    if "sleep_after_minutes" not in changed and twin.controls["sleep_after_s"][0] < math.inf:
        keys.append("the policy's sleep")
    if not keys:
        return []
    return [
        f"The load is spread evenly over all GPUs, so no server ever sleeps and no job queues: {' and '.join(keys)} "
        "had no effect. Give jobs with --jobs or --load."
    ]


def _cautions(twin: Twin) -> list[str]:
    """Return what is doubtful about the site or its inputs, whatever happened in the run."""
    inputs = twin.inputs
    idle = [f for f in inputs.faults if f.at_s >= inputs.duration_s or f.at_s + 60.0 * f.minutes <= 0]
    return [
        *(finding.text for finding in rack_findings(twin.design) if finding.level == "fault"),
        *_unused_scheduling(twin),
        *(warning for origin in inputs.origins.values() for warning in origin.warnings),
        *(
            f"The fault {f.fail!r} at {inputs.start + pd.Timedelta(seconds=f.at_s):%Y-%m-%d %H:%M} lies outside "
            "the run."
            for f in idle
        ),
    ]


def collect(twin: Twin, readings: NDArray, stored_before_kwh: float) -> Run:
    """Turn a recording twin and its readings since it started into a `Run`."""
    inputs, total = twin.inputs, meter.totals(readings)
    jobs, seconds = _job_table(twin, float(twin.now_s[0])), total["seconds"]
    teams = _team_table(twin, jobs, total["gpu_hours"])
    kept = [name for name in total if name.endswith("_kwh") and name not in meter.NOT_DRAWN]
    kept += [
        "water_l",
        "fuel_l",
        "co2e_kg",
        "cost",
        "peak_kw",
        "max_gpu_c",
        "max_inlet_c",
        "overheat_c_h",
        "downtime_s",
    ]
    causes = zip(twin.site.faults.causes, twin.state.faults["cause_count"][0].tolist(), strict=False)
    summary = {
        "site": twin.site.name,
        "figures": "simulated",
        "start": inputs.start.isoformat(),
        "end": (inputs.start + pd.Timedelta(seconds=round(seconds, 3))).isoformat(),
        "gpus": twin.design.layout.gpus,
        **{name: total[name] for name in kept},
        "currency": inputs.currency,
        "carbon_basis": inputs.carbon_basis,
        **meter.ratios(total),
        **_work(total, jobs),
        "failures_by_cause": {cause: count for cause, count in causes if count},
        "energy_balance_error": meter.balance_error(total, float(twin.stored_heat_kwh()[0]) - stored_before_kwh),
        "teams": teams.to_dict("records"),
        "inputs": inputs.described(),
    }
    summary["warnings"] = _cautions(twin) + _warnings(summary, jobs) + _over_limit(readings)
    series = meter.series(readings, inputs.start, twin.design.layout.gpus)
    return Run(twin.site, inputs, summary, series, jobs, teams, _rack_table(twin, seconds), timeline(twin))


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
