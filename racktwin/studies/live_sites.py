"""A served site on its twin: its present state, advice on its setpoints, and a short what-if."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from racktwin.agents import Controller, shipped_policy
from racktwin.agents.advice import Advisor
from racktwin.agents.advice.jobs import iso
from racktwin.envs import CoolingTask
from racktwin.envs.cooling.rule import WetBulbReset
from racktwin.envs.multisite.prices import TYPICAL_DEMAND
from racktwin.errors import ConfigError, RacktwinError
from racktwin.report.advice import verdict
from racktwin.telemetry.calibration import predictions
from racktwin.telemetry.calibration.observations import Observations
from racktwin.telemetry.live.feeds import LiveSite, moment
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.scenarios.grid_terms import with_limits
from racktwin.twin import Fault, Inputs, Run, load_site, simulate
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.variants import without_failures

SERIES = ("dry_bulb_c", "wet_bulb_c", "carbon_g_per_kwh", "price_per_mwh")
_ADVISED_H, MOST_SERVER_HOURS = 3, 250_000
_FIGURES = (
    "facility_kwh", "it_kwh", "cooling_kwh", "server_fan_kwh", "pue", "water_l", "co2e_kg", "cost", "peak_kw",
    "max_gpu_c", "max_inlet_c", "overheat_c_h", "downtime_s", "useful_gpu_hours",
)  # fmt: skip


def busy_gpus(advisor: Advisor, site: int) -> float:
    """Return the GPUs that bookings and others hold now."""
    scene = advisor.scene()
    return scene.calendar.busy_gpus(site, scene.now_s)


def _measured_load(live: LiveSite, now_s: float) -> float | None:
    """Return the share of the GPUs' range that fresh telemetry shows, if it shows any."""
    feed = live.telemetry
    if feed is None or feed.reading is None or feed.is_stale(now_s):
        return None
    frame = feed.until(now_s)
    recent = frame[frame["time"] >= frame["time"].iloc[-1] - pd.Timedelta(hours=3)]
    try:
        observations = Observations.of(Reading(feed.reading.path, "telemetry", "live", recent))
        return float(np.clip(predictions.it_load(live.site, observations)[-1], 0.0, 1.0))
    except RacktwinError:
        return None


def inputs_ahead(
    advisor: Advisor, site: int, hours: float, it_load: float | None = None, warmer_k: float = 0.0
) -> Inputs:
    """Return the forecast as inputs, with the present load held: as measured, or else a job on each busy server."""
    live, view, now_s = advisor.sites[site], advisor.scene().forecasts[site], advisor.now_s
    series: dict[str, Any] = {name: view.ahead[name].values[: math.ceil(hours)] for name in SERIES}
    series |= {"dry_bulb_c": series["dry_bulb_c"] + warmer_k, "wet_bulb_c": series["wet_bulb_c"] + 0.5 * warmer_k}
    it_load = _measured_load(live, now_s) if it_load is None else it_load
    if it_load is None:
        each, gpus = (
            min(group.server.gpus for group in Layout(live.site).gpu_groups),
            math.ceil(min(busy_gpus(advisor, site), advisor.gpus[site])),
        )
        sizes = [each] * (gpus // each) + [gpus % each] * bool(gpus % each)
        series["jobs"] = pd.DataFrame({"gpus": np.array(sizes, float)}).assign(
            submit_s=-1.0, duration_s=1e8, gpu_util=TYPICAL_DEMAND
        )
    return Inputs.build(
        hours / 24, start=moment(now_s), cell_s=3600.0, it_load=it_load, currency=view.currency, **series
    )


def with_firm_limits(advisor: Advisor, site: int, inputs: Inputs) -> Inputs:
    """Return inputs under the scenario's limits in kW. Those by chance, or as a share, are for simulations."""
    live = advisor.sites[site]
    own = [one for one in advisor.spec.power_limits if one.site in (None, live.entry.name or live.entry.site)]
    return with_limits(
        live.site, inputs, [one for one in own if one.kw and one.chance == 1 and not one.spread_hours], 0
    )


def limit_kw(advisor: Advisor, site: int) -> float | None:
    """Return the power limit that the scenario sets for this minute."""
    minute = Inputs.build(1 / 1440, start=moment(advisor.now_s), cell_s=60.0)
    kw = float(with_firm_limits(advisor, site, minute).outside["limit_kw"][0])
    return kw if kw < math.inf else None


def site_state(advisor: Advisor, site: int) -> dict[str, Any]:
    """Return a site's capacity, its inputs' health, and what its twin does at the present load and weather."""
    live, view, now_s = advisor.sites[site], advisor.scene().forecasts[site], advisor.now_s
    run = simulate(without_failures(live.site), inputs_ahead(advisor, site, 0.25), step_s=900.0)
    busy, told_s = busy_gpus(advisor, site), advisor.occupancy.get(live.name, (None,))[0]
    return {
        "name": live.name,
        "design": live.site.name,
        "gpus": int(advisor.gpus[site]),
        "gpu_types": {pool.gpu_type: pool.gpus for pool in advisor.pools if pool.site == site},
        "gpus_busy": busy,
        "load": min(busy / advisor.gpus[site], 1.0),
        "limit_kw": limit_kw(advisor, site),
        "occupancy_told": told_s and iso(told_s),
        **{name: float(view.ahead[name].values[0]) for name in SERIES},
        "currency": view.currency,
        "inputs": {feed.kind: feed.described(now_s) for feed in live.feeds},
        "twin": {
            "driven_by": "bookings and occupancy" if run.inputs.outside["it_load"][0] < 0 else "telemetry",
            "facility_kw": 4.0 * run.summary["facility_kwh"],
            "it_kw": 4.0 * run.summary["it_kwh"],
            **{name: run.summary[name] for name in ("pue", "max_gpu_c", "max_inlet_c")},
            "racks": run.racks[["rack", "hall", "mean_kw", "max_gpu_c", "max_inlet_c"]].round(1).to_dict("records"),
        },
    }


def _compared(before: Run, after: Run) -> dict[str, Any]:
    return {
        "figures": "simulated",
        "verdict": verdict(before.summary, after.summary),
        "currency": before.summary["currency"],
        "as_is": {name: before.summary[name] for name in _FIGURES},
        "changed": {name: after.summary[name] for name in _FIGURES},
        "saved": {
            name: before.summary[name] - after.summary[name] for name in ("facility_kwh", "water_l", "co2e_kg", "cost")
        },
        "warnings": after.summary["warnings"],
    }


def cooling_advice(advisor: Advisor, site: int) -> dict[str, Any]:
    """Return the setpoints on which the cooling agent settles, and what holding them for three hours would do.

    A site that no shipped agent fits gets the rule. Setpoints that would overheat or save nothing are not advised.
    """
    live, inputs = advisor.sites[site], inputs_ahead(advisor, site, _ADVISED_H)
    built = without_failures(live.site)
    task, design, chosen = CoolingTask(built), built.setpoints.model_dump(), list[Any]()
    policy = shipped_policy(task) or WetBulbReset(task)
    controller = Controller(task, policy)

    def control(twin: Any) -> None:
        controller(twin)
        chosen.append([twin.controls[name][0] for name in design])

    simulate(built, inputs, controller=control)
    setpoints = dict(zip(design, np.mean(chosen[len(chosen) // 2 :], axis=0).round(2).tolist(), strict=True))
    before = simulate(built, inputs)
    after = simulate(load_site(built, {f"setpoints.{name}": value for name, value in setpoints.items()}), inputs)
    better = (
        after.summary["overheat_c_h"] <= before.summary["overheat_c_h"]
        and after.summary["facility_kwh"] < before.summary["facility_kwh"]
    )
    stale = live.inputs["weather"].is_stale(advisor.now_s)
    result = _compared(before, after if better and not stale else before)
    if stale or not better:
        why = "the weather is stale" if stale else "the policy's would overheat GPUs or save nothing"
        result["verdict"] = f"Keep the design setpoints: {why}."
    result["warnings"] += ["The weather is stale, so the design setpoints stand."] * stale
    result["warnings"] += [f"{live.name} has not been calibrated, so this is a typical site's."] * (
        built.calibration is None
    )
    advised = setpoints if better and not stale else design
    return {
        "site": live.name,
        "policy": policy.name,
        "hours": _ADVISED_H,
        "setpoints": advised,
        "design": design,
        "stale": stale,
        **result,
    }


def what_if(
    advisor: Advisor,
    site: int,
    hours: float,
    settings: Mapping[str, Any],
    fail: Sequence[str],
    it_load: float | None,
    warmer_k: float,
) -> dict[str, Any]:
    """Simulate the coming hours as they are, and with other settings, failed units or warmer weather."""
    live = advisor.sites[site]
    if (servers := Layout(live.site).servers) * hours > MOST_SERVER_HOURS:
        raise ConfigError(
            f"A what-if has a limit of {MOST_SERVER_HOURS:,} server-hours: {MOST_SERVER_HOURS // servers} h here."
        )
    changed = inputs_ahead(advisor, site, hours, it_load, warmer_k).with_faults(*map(Fault, fail))
    after = simulate(load_site(without_failures(live.site), settings), changed)
    before = simulate(without_failures(live.site), inputs_ahead(advisor, site, hours, it_load))
    return {"site": live.name, "hours": hours, **_compared(before, after), "events": after.events[:50]}
