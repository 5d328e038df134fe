"""Replay: drive the twin with what was measured, and compare the rest."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from racktwin.telemetry.calibration import metrics, predictions, scaling
from racktwin.telemetry.calibration.gpu_waste import waste
from racktwin.telemetry.calibration.observations import SETPOINTS, WEATHER, Observations
from racktwin.telemetry.calibration.residual_model import residual_values
from racktwin.telemetry.readers.result import Reading
from racktwin.twin import Site
from racktwin.twin.site.layout import Layout

_SMALLEST, _LARGEST = 0.05, 1.25
"""A measured peak outside these shares of a site's own cannot be that site's."""


@dataclass(frozen=True, eq=False)
class Replay:
    """The twin beside the measurements.

    Attributes:
        site: The data center that was run.
        summary: Errors and drift by channel, and idle or hot GPUs, as `racktwin replay --json` prints them.
        series: The twin's values at the telemetry's times and devices, under the same names.
        whole: The twin's values for the whole site.
        channels: For each compared channel, a table of `time`, `measured` and `twin`.
    """

    site: Site
    summary: dict[str, Any]
    series: pd.DataFrame
    whole: pd.DataFrame
    channels: dict[str, pd.DataFrame]


def fitting_size(site: Site, observations: Observations) -> tuple[Site, list[str]]:
    """Return the site, scaled if the measured load is out of all proportion to it, and a warning if so."""
    ratio = scaling.size_ratio(site, observations) if observations.load.endswith("_kw") else None
    calibrated_plant = (
        observations.load == "heat_kw" and site.calibration is not None and "heat_kw" in site.calibration.seen
    )
    if (
        ratio is None
        or _SMALLEST <= ratio <= _LARGEST
        or calibrated_plant
        or (site.calibration and ratio < 2 * _LARGEST)
    ):
        return site, []
    scaled, notes = scaling.scaled(site, observations)
    return scaled, [
        f"{site.name} cannot be the site that was measured, so it was {note}. `racktwin calibrate` fits one."
        for note in notes
    ]


def unseen_conditions(site: Site, rows: pd.DataFrame) -> list[str]:
    """Warn of each column that spends a twentieth of its rows outside the range that calibration saw."""
    warnings = []
    for name, (low, high) in (site.calibration.seen if site.calibration else {}).items():
        slack = max(0.05 * (high - low), 0.5 if name.endswith("_c") else 0.02 * abs(high))
        if name in rows and (share := 1.0 - rows[name].dropna().between(low - slack, high + slack).mean()) > 0.05:
            seen = f"only {low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
            warnings.append(
                f"{name} runs from {rows[name].min():.4g} to {rows[name].max():.4g}, "
                f"and for {share:.0%} of the time outside what calibration saw ({seen})"
            )
    return warnings


def _add_residuals(site: Site, observations: Observations, whole: pd.DataFrame, gpus: pd.DataFrame) -> list[str]:
    """Add what calibration learned, keep the physics beside it as `NAME_physics`, and return those names."""
    learned, told = [], observations.site[list(observations.measured)]
    for name, residual in (site.calibration.residuals if site.calibration else {}).items():
        values, rows = (gpus, observations.gpus) if name in gpus else (whole, told)
        from_util = name != "gpu_w" or "gpu_util" in rows
        if name in values and from_util and (added := residual_values(residual, rows)) is not None:
            for own in (name, "facility_kw") if name == "overhead_kw" else (name,):
                values[f"{own}_physics"], values[own] = values[own], values[own] + added
                learned.append(own)
    return learned


def _series(telemetry: Reading, observations: Observations, whole: pd.DataFrame, gpus: pd.DataFrame) -> pd.DataFrame:
    """Site values stand in a row of no device, unless the telemetry has only one device or only GPUs by name."""
    by_gpu = pd.concat([observations.gpus.drop(columns=["gpu_w", "gpu_c"], errors="ignore"), gpus], axis=1)
    devices = telemetry.frame["device"].unique() if "device" in telemetry.frame else [""]
    rows = whole.reset_index().assign(device=devices[0] if len(devices) == 1 else "")
    if len(by_gpu):
        only_gpus = (
            len(devices) > 1
            and observations.load.startswith("gpu_")
            and not set(observations.measured) & set(predictions.SITE_TARGETS)
        )
        rows = by_gpu if only_gpus else rows.merge(by_gpu, "outer", ["time", "device"])
    rows = rows.sort_values(["time", "device"], ignore_index=True)
    keys = ["time", "device"] if "device" in telemetry.frame else ["time"]
    return rows[[*keys, *rows.columns.drop(["time", "device"])]]


def replay(site: Site, telemetry: Reading) -> Replay:
    """Drive the twin with measured load, weather and setpoints, and compare every other channel with its measurement.

    Args:
        site: The data center.
        telemetry: From `read_telemetry`.
    """
    observations = Observations.of(telemetry)
    site, warnings = fitting_size(site, observations)
    names, told = (
        predictions.targets(observations),
        [name for name in ("heat_kw", *WEATHER, *SETPOINTS[1:]) if name in observations.site],
    )
    whole, gpus = (
        predictions.site_values(site, observations).join(observations.site[told]),
        predictions.gpu_values(site, observations),
    )
    if "it_from_gpus_kw" in names:
        whole["it_from_gpus_kw"] = predictions.it_from_gpus(site, observations)
    learned = _add_residuals(site, observations, whole, gpus)
    channels, scores, drifts = {}, {}, list[dict[str, Any]]()
    for name in names:
        times, values = (
            (observations.gpus["time"], gpus[name]) if name in gpus else (whole.index.to_series(), whole[name])
        )
        measured = predictions.measured_values(observations, name)
        channels[name], scores[name] = (
            pd.DataFrame({"time": times, "measured": measured, "twin": values}),
            metrics.figures(measured, values),
        )
        if name in learned:
            scores[name]["physics_alone"] = metrics.figures(
                measured, (gpus if name in gpus else whole)[f"{name}_physics"]
            )
        if (
            site.calibration
            and (width := site.calibration.errors.get(name, {}).get("half_width")) is not None
            and scores[name]["rows"]
        ):
            scores[name]["interval"] = {
                "half_width": width,
                "coverage": float(((values - measured).dropna().abs() <= width).mean()),
            }
        drifts += filter(None, [metrics.drift(name, times, measured, values)])
    layout = Layout(site)
    gpu, hours = layout.groups[0].gpu, observations.step_s / 3600.0
    warnings += [f"{warning}." for warning in unseen_conditions(site, observations.site[list(observations.measured)])]
    if not names:
        warnings.append("The telemetry has nothing to compare with, so the twin's values are unchecked.")
    summary = {
        "site": site.name,
        "telemetry": telemetry.title,
        "start": whole.index[0].isoformat(),
        "end": whole.index[-1].isoformat(),
        "rows": len(telemetry.frame),
        "step_s": observations.step_s,
        "driven_by": [observations.load, *(name for name in (*WEATHER, *SETPOINTS) if name in observations.measured)],
        "errors": scores,
        "learned_residuals": learned,
        "drift": drifts,
        "twin_kwh": {
            name[:-3]: float(whole[name].sum() * hours)
            for name in ("facility_kw", "it_kw", "cooling_kw")
            if name in whole
        },
        "waste": waste(telemetry.frame, gpu.throttle_c, gpu.idle_w, layout.gpus),
        "cleaned": telemetry.cleaned,
        "notes": [*telemetry.account(), *observations.notes],
        "warnings": warnings,
    }
    return Replay(site, summary, _series(telemetry, observations, whole, gpus), whole.reset_index(), channels)
