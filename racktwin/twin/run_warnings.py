"""What a reader of a run has to be told: where it is doubtful, and what was assumed about its jobs."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.twin import meter
from racktwin.twin.checks import rack_findings
from racktwin.twin.site.constraints import match
from racktwin.twin.twin import Twin
from racktwin.wording import counted

_HOTTEST_HALL_C, _MOST_NOTES, ROUNDING_KWH = 100.0, 8, 1e-9


def _warnings(summary: dict[str, Any], jobs: pd.DataFrame) -> list[str]:
    big = jobs[jobs["state"] == "too big"]
    messages = {
        "jobs_too_big": f"{counted(len(big), 'job is', 'jobs are')} too big for this site and did not run (the first "
        f"is job {next(iter(big['id']), '')}; the largest wants {big['gpus'].max():,.0f} GPUs). A job runs on one type "
        "of server, within its partition and its user's limits, and beside the peak of inference.",
        "jobs_queued": f"{counted(summary['jobs_queued'], 'job was', 'jobs were')} still waiting at the end; waits "
        "count until then.",
        "unserved_gpu_hours": f"{summary['unserved_gpu_hours']:,.1f} GPU-hours of inference or fixed load went "
        "unserved.",
        "overheat_c_h": f"The site overheated: inlets reached {summary['max_inlet_c']:.1f} °C and GPUs "
        f"{summary['max_gpu_c']:.1f} °C.",
        "breaker_trips": f"Breakers or power units tripped {counted(summary['breaker_trips'], 'time')} on overload.",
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
    over = readings[readings["over_limit_kwh"] > ROUNDING_KWH]
    if not len(over):
        return []
    return [
        f"The site drew {over['over_limit_kwh'].sum():,.1f} kWh above its power limit, in steps that last "
        f"{over['seconds'].sum() / 3600.0:,.1f} hours and by up to {meter.per_hour(over, 'over_limit_kwh').max():,.1f} "
        "kW."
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


def _overlap_warnings(overlap: dict[str, Any] | None) -> list[str]:
    if not (overlap and overlap["periods"]):
        return []
    lacking = [
        f"{overlap[f'{unit}_hours']:,.1f} {name}-hours"
        for unit, name in (("gpu", "GPU"), ("core", "core"))
        if overlap[f"{unit}_hours"]
    ]
    worst = max(overlap["periods"], key=lambda period: period["gpu_hours"] + period["core_hours"])
    return [
        f"The record holds more than the site has for {overlap['hours']:,.2f} hours, in "
        f"{counted(len(overlap['periods']), 'period')}, the worst from {worst['start'][:16].replace('T', ' ')} UTC. "
        f"Its {' and '.join(lacking)} without room count as busy, but draw no power. Check the site's servers and "
        "partitions; summary.json has the periods."
    ]


def warnings_of(twin: Twin, summary: dict[str, Any], jobs: pd.DataFrame, readings: NDArray) -> list[str]:
    """Return all of a run's warnings."""
    found = _cautions(twin) + _warnings(summary, jobs) + _over_limit(readings)
    if bool(twin.site.battery.kw) != bool(twin.site.battery.kwh):
        found.append("The site has no battery, since that needs both battery.kw and battery.kwh.")
    if twin.site.solar_kw and twin.inputs.solar_share is None:
        found.append("The site has solar_kw, but its inputs have no solar output, so it made none.")
    return found + _overlap_warnings(summary.get("overlap"))


def job_notes(twin: Twin) -> list[str]:
    """Say where jobs did not run as their trace has it."""
    (places, constraints), layout, counts = twin.inputs._constraints, twin.design.layout, Counter[str]()
    for constraint, count in zip(constraints, np.bincount(places), strict=False):
        counts[match(layout, constraint, twin.inputs.as_recorded).note] += int(count)
    del counts[""]
    notes = [f"{counted(count, 'job')} {note}" for note, count in counts.most_common(_MOST_NOTES)]
    notes += [f"and {len(counts) - _MOST_NOTES} more such notes"] * (len(counts) > _MOST_NOTES)
    if layout.cores and len(places) and not any(one.cpu_only for one in constraints):
        notes.append("no job is for the CPU nodes, so they stand idle")
    return notes + ["each job starts when it really did, and lasts its recorded time"] * twin.inputs.as_recorded
