"""Drills: breaking things on purpose, and watching second by second."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.twin import codes, meter
from racktwin.twin.checks import hottest_cells
from racktwin.twin.event_log import timeline
from racktwin.twin.faults import Fault, plan
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.schema import Site
from racktwin.twin.site.variants import without_failures
from racktwin.twin.twin import Twin

MAX_MINUTES = 7 * 24 * 60
LEAD_IN_S, SHOWN_BEFORE_S = 1800.0, 60
"""The site runs this long before the failure, and the last minute of that is shown."""
_SWING_AT_S, _SWING_S, _SWING_RUN_S = 900, 30, 1200


@dataclass(frozen=True, eq=False)
class Drill:
    """What came of a drill.

    Attributes:
        site: The data center.
        summary: The outcome, the load lost and a timeline, as `racktwin drill --json` prints them.
        series: A row for each second, with powers in kW and temperatures in °C.
    """

    site: Site
    summary: dict[str, Any]
    series: pd.DataFrame


def hottest_s(site: Site, inputs: Inputs) -> float:
    """Return the time of the highest wet bulb, or of the highest dry bulb where no tower cools the cold loop."""
    loop = site.cooling.cold_loop
    wet = loop.rejection != "dry-cooler" and (
        loop.chiller == "none" or site.find("chillers", loop.chiller).condenser == "water"
    )
    return hottest_cells(inputs)[0 if wet else 1] * inputs.cell_s


def _setting(site: Site, inputs: Inputs, at_s: float | None, minutes: float) -> tuple[Site, float, dict[str, Any]]:
    """Return the site without chance failures, the drill's time, and the facts that every drill reports."""
    if not 0 < minutes <= MAX_MINUTES:
        raise ConfigError(f"A drill lasts more than 0 and at most {MAX_MINUTES:,} minutes, not {minutes:g}.")
    latest_s = inputs.duration_s - 60.0 * minutes
    at_s = max(min(hottest_s(site, inputs), latest_s), 0.0) if at_s is None else at_s
    time = inputs.start + pd.Timedelta(seconds=at_s)
    if not 0 <= at_s <= latest_s:
        raise ConfigError(
            f"A drill of {minutes:g} minutes at {time:%Y-%m-%d %H:%M} does not fit the inputs, which run from "
            f"{inputs.start:%Y-%m-%d %H:%M} to {inputs.end:%Y-%m-%d %H:%M} UTC."
        )
    weather = inputs.outside[int(at_s // inputs.cell_s)]
    facts = {"site": site.name, "figures": "simulated", "at": time.isoformat(), "minutes": minutes}
    facts |= {"dry_bulb_c": float(weather.dry_bulb_c), "wet_bulb_c": float(weather.wet_bulb_c)}
    facts["inputs"] = {name: origin for name, origin in inputs.described().items() if name in ("jobs", "weather")}
    return without_failures(site), at_s, facts


def _outcome(total: dict[str, float]) -> str:
    if total["unpowered_kw"] > 0:
        return "load lost"
    if total["thermal_shutdowns"] > 0:
        return "servers shut down"
    if total["throttled_gpu_h"] > 1e-9:
        return "throttled"
    if total["jobs_stopped"] > 0:
        return "jobs stopped"
    if total["max_servers_down"] > 0 and total["unserved_gpu_h"] > 0:
        return "load unserved"
    return "inlets too warm" if total["overheat_c_h"] > 0 else "rode through"


def _load_lost_kw(twin: Twin, total: dict[str, float], before: Any) -> float:
    """Return the most load that was off at once, for lack of power or of cooling."""
    servers_kw = (before["it_kwh"] - before["shared_it_kwh"]) * 3600.0 / before["seconds"]
    # Fans race just before a thermal shutdown, and what they then draw is no load that anyone misses.
    most_kw = before["it_kwh"] * 3600.0 / before["seconds"] if total["thermal_shutdowns"] else math.inf
    off = max(total["max_servers_down"] - before["servers_down"], 0.0)
    off_kw = servers_kw * off / max(twin.design.layout.servers - before["servers_down"], 1)
    return float(max(min(total["lost_kw"], most_kw), off_kw, total["unpowered_kw"]))


def _lead_in(twin: Twin, until_s: float, at_s: float) -> None:
    """Start half an hour before the drill, or at the inputs' first fault, whose effects may last."""
    start_s = min([at_s - LEAD_IN_S, *(max(fault.at_s, 0.0) for fault in twin.inputs.faults)])
    twin.reset(start_s=start_s)
    twin.step(until_s - start_s)


def _seconds(twin: Twin, count: int) -> tuple[NDArray, float]:
    stored_kwh = float(twin.stored_heat_kwh()[0])
    readings = twin.run(count, 1.0)[0]
    return readings, meter.balance_error(meter.totals(readings), float(twin.stored_heat_kwh()[0]) - stored_kwh)


def _series(twin: Twin, readings: NDArray, start: pd.Timestamp, first_s: int) -> pd.DataFrame:
    series = meter.series(readings, start + pd.Timedelta(seconds=first_s), twin.design.layout.gpus)
    work = np.maximum(readings["work_gpu_h"] + readings["served_gpu_h"], 0.0) * 3600.0
    return series.assign(seconds=np.arange(len(series)) + first_s, gpus_working=work)


def drill(
    site: Site,
    inputs: Inputs,
    fail: Sequence[str],
    *,
    at_s: float | None = None,
    minutes: float = 30.0,
    repair_minutes: float = math.inf,
) -> Drill:
    """Fail some units together, and follow the site second by second.

    Args:
        site: The data center.
        inputs: Its weather and load.
        fail: The units, named as for `Fault`, such as `["utility", "generator:1"]`.
        at_s: When they fail, in seconds from the start of the inputs; by default in the hottest hour. The result's
            times count from then.
        minutes: How long to watch.
        repair_minutes: When the units come back; by default never.
    """
    site, at_s, facts = _setting(site, inputs, at_s, minutes)
    twin = Twin(site, inputs.with_faults(*(Fault(text, at_s, repair_minutes) for text in fail)), record=True)
    _lead_in(twin, at_s - SHOWN_BEFORE_S, at_s)
    readings, error = _seconds(twin, SHOWN_BEFORE_S + math.ceil(60.0 * minutes))
    total, events = meter.totals(readings[SHOWN_BEFORE_S:]), timeline(twin, at_s)

    def first(event: str) -> float | None:
        return next((entry["time_s"] for entry in events if entry["event"] == event and entry["time_s"] >= 0), None)

    summary = {
        **facts,
        "failed": list(fail),
        "outcome": _outcome(total),
        "it_kw_before": float(readings["it_kwh"][SHOWN_BEFORE_S - 1] * 3600.0),
        "load_lost_kw": _load_lost_kw(twin, total, readings[SHOWN_BEFORE_S - 1]),
        "unpowered_kw": total["unpowered_kw"],
        "first_unpowered_s": first("load_lost"),
        "first_throttle_s": first("throttling"),
        "first_shutdown_s": first("thermal_shutdown"),
        "lowest_battery_share": float(readings["battery_share"].min()),
        **{
            name: total[name]
            for name in ("max_gpu_c", "max_inlet_c", "unserved_kwh", "downtime_s", "fuel_l", "co2e_kg")
        },
        "jobs_stopped": round(total["jobs_stopped"]),
        "lost_gpu_hours": total["lost_gpu_h"] + total["stalled_gpu_h"] + total["unserved_gpu_h"],
        "stalled_gpu_hours": total["stalled_gpu_h"],
        "unserved_gpu_hours": total["unserved_gpu_h"],
        "throttled_gpu_hours": max(total["throttled_gpu_h"], 0.0),
        "energy_balance_error": error,
        "timeline": events,
    }
    return Drill(site, summary, _series(twin, readings, pd.Timestamp(facts["at"]), -SHOWN_BEFORE_S))


def drill_each(
    site: Site, inputs: Inputs, *, at_s: float | None = None, minutes: float = 60.0, progress: Progress | None = None
) -> dict[str, Any]:
    """Fail every unit alone, and then a unit of every bank while one of every bank is out for maintenance.

    A bank's units are interchangeable, so one pair stands for all pairs from the same two banks.

    Args:
        site: The data center.
        inputs: Its weather and load.
        at_s: When each failure comes, in seconds from the start of the inputs; by default in the hottest hour.
        minutes: How long to watch each.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        `single_points_of_failure`, `unsafe_maintenance` and all `cases`, each with its outcome and `load_lost_kw`.
    """
    site, at_s, facts = _setting(site, inputs, at_s, minutes)
    twin = Twin(site, inputs)
    banks = twin.design.banks
    cases: list[tuple[str | None, str]] = [(None, name) for name in twin.design.unit_names]
    cases += [
        (out.unit_names[0], bank.unit_names[bank is out])
        for out in banks
        for bank in banks
        if bank.installed > (bank is out)
    ]
    results: list[dict[str, Any]] = []
    for done, (maintained, failed) in enumerate(cases):
        faults = [
            *inputs.faults,
            *([Fault(maintained, at_s - LEAD_IN_S + 1.0)] if maintained else []),
            Fault(failed, at_s),
        ]
        twin.state = twin.state._replace(fault_schedule=plan(twin.design, faults))
        _lead_in(twin, at_s - LEAD_IN_S + 1.0, at_s)
        before = twin.readings.copy()
        total = meter.totals(np.concatenate([twin.step(LEAD_IN_S - 1.0).copy(), twin.step(60.0 * minutes)]))
        effects = {
            "outcome": _outcome(total),
            "load_lost_kw": _load_lost_kw(twin, total, before[0]),
            "max_gpu_c": total["max_gpu_c"],
            "max_inlet_c": total["max_inlet_c"],
        }
        results.append({"maintenance": maintained, "failed": failed, **effects})
        if progress:
            progress((done + 1) / len(cases))
    harmful = [result for result in results if result["outcome"] != "rode through"]
    singles = [result for result in harmful if result["maintenance"] is None]
    alone = {result["failed"] for result in singles}
    return {
        **facts,
        "single_points_of_failure": singles,
        "unsafe_maintenance": [
            r for r in harmful if r["maintenance"] is not None and not {r["maintenance"], r["failed"]} & alone
        ],
        "load_lost_kw": max(result["load_lost_kw"] for result in results),
        "cases": results,
    }


def _swing_once(
    site: Site, inputs: Inputs, fail: Sequence[str], source: str
) -> tuple[list[dict[str, Any]], Twin, NDArray]:
    twin = Twin(site, inputs.with_faults(*(Fault(text) for text in fail)), record=True)
    twin.step(_SWING_AT_S - SHOWN_BEFORE_S)
    layout, shares, readings = twin.design.layout, [], []
    breaker_w = np.bincount(layout.rack_of, layout.per_server([g.breaker_w for g in layout.groups])) / np.bincount(
        layout.rack_of
    )
    stage = codes.GENERATOR if source == "generators" else codes.TRANSFORMER
    for _ in range(_SWING_RUN_S - _SWING_AT_S + SHOWN_BEFORE_S):
        readings.append(twin.step(1.0)[0].copy())
        sides = twin.state.side[0]
        by_stage = sides["load_w"] / np.maximum(sides["up"] * sides["rating_w"], 1.0)
        racks = np.bincount(layout.rack_of, twin.server_w[0]) / breaker_w
        shares.append((racks.max(), by_stage[:, codes.UPS].max(), by_stage[:, stage].max()))
    rows = []
    for name, share in zip(("rack feeds", "UPS", codes.UNIT_KINDS[stage] + "s"), np.array(shares).T, strict=True):
        step = float(np.abs(np.diff(share)).max())
        verdict = "overloaded" if share.max() > 1 else "without power" if share.min() == 0 else "within limits"
        if name == "generators" and verdict == "within limits" and step > site.power.generator_step_share:
            verdict = f"a larger step than the {site.power.generator_step_share:.0%} that they accept"
        rows.append(
            {
                "on": source,
                "stage": name,
                "lowest_share": float(share.min()),
                "peak_share": float(share.max()),
                "step_share": step,
                "verdict": verdict,
            }
        )
    return rows, twin, np.array(readings)


def drill_swing(site: Site, inputs: Inputs, fail: Sequence[str] = (), *, at_s: float | None = None) -> Drill:
    """Drop every GPU from full power to idle and bring it back, as a checkpoint or restart of one large job does.

    It is tried on the utility, and again on the generators.

    Args:
        site: The data center.
        inputs: Its weather.
        fail: Units that are out meanwhile, named as for `Fault`.
        at_s: The moment whose weather is taken, in seconds from the start of the inputs; by default the hottest hour.
    """
    site, _, facts = _setting(site, inputs, at_s, _SWING_RUN_S / 60.0)
    load = np.ones(_SWING_RUN_S)
    load[_SWING_AT_S : _SWING_AT_S + _SWING_S] = 0.0
    swing = Inputs.build(
        _SWING_RUN_S / DAY_S, cell_s=1.0, it_load=load, dry_bulb_c=facts["dry_bulb_c"], wet_bulb_c=facts["wet_bulb_c"]
    )
    rows, twin, readings = _swing_once(site, swing, fail, "the utility")
    if site.power.generators:
        rows += _swing_once(site, swing, [*fail, "utility"], "generators")[0]
    series, total = (_series(twin, readings, pd.Timestamp(facts["at"]), -SHOWN_BEFORE_S), meter.totals(readings))
    facts["inputs"]["jobs"] = {
        "source": f"every GPU from full power to idle for {_SWING_S} s",
        "synthetic": True,
        "notes": (),
    }
    summary = {
        **facts,
        "minutes": (_SWING_RUN_S - _SWING_AT_S) / 60.0,
        "failed": list(fail),
        "outcome": next(
            (f"{row['stage']}: {row['verdict']}" for row in rows if row["verdict"] != "within limits"), _outcome(total)
        ),
        "swing_kw": float(series["facility_kw"].diff().abs().max()),
        "load_lost_kw": total["lost_kw"],
        "first_throttle_s": next((float(s) for s in series["seconds"][series["gpus_throttled"] > 0]), None),
        "stages": rows,
        "timeline": timeline(twin, _SWING_AT_S),
    }
    return Drill(site, summary, series)
