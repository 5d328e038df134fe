"""Anomalies: devices that stand out from their peers. This needs no failures, and gives no probability."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from racktwin.errors import InputError
from racktwin.telemetry.failures.features import WINDOW, columns
from racktwin.telemetry.failures.fleet import Fleet
from racktwin.telemetry.failures.model import listing
from racktwin.telemetry.failures.reasons import reasons
from racktwin.twin.physics.time_units import DAY_S

_FEWEST_PEERS, _EXPLAINED = 4, 100
_TELLING = {"error": ("level", "rise_7"), "event": ("rise_7",), "gauge": ("over_peers", "over_past")}
_WORKLOAD = ("gpu_util", "gpu_w", "gpu_c", "memory_c", "sm_clock_mhz", "server_w", "smart_1_raw")
"""Gauges that differ with the job or the vendor, and say nothing of health by themselves."""
_GAUGE_WEIGHT, _USUAL_SPREADS = 0.5, 4.0


def _surprise(values: NDArray, counts_errors: bool) -> NDArray[np.float64]:
    """Return -log10 of the share of peers that are as far out, where a value is out at all."""
    far = np.nan_to_num(values).clip(0.0) if counts_errors else np.abs(np.nan_to_num(values))
    usual = (
        0.0 if counts_errors else _USUAL_SPREADS * stats.median_abs_deviation(values, scale="normal", nan_policy="omit")
    )
    rarity = -np.log10(stats.rankdata(-far, method="max") / len(far))
    return np.where(far > usual, rarity, 0.0) * (1.0 if counts_errors else _GAUGE_WEIGHT)


def anomalies(fleet: Fleet) -> pd.DataFrame:
    """Rank devices by how far they stand out from their peers. This needs no failures.

    Args:
        fleet: From `read_fleet`.

    Returns:
        `time`, `device`, `host`, `score` and `reasons` of each device's latest row, the oddest first. The score adds up
        how rare each of its signals is: 2 is one in a hundred.
    """
    signals, period_s = fleet.signals, fleet.period_s(WINDOW * DAY_S)
    span_s = float(np.ptp(fleet.time_s))
    period_s = fleet.period_s(span_s / 2) if 0 < span_s < 2 * WINDOW * period_s else period_s
    rows = fleet.latest(signals, period_s)
    if len(rows.device) < _FEWEST_PEERS:
        raise InputError(f"{fleet.title}: {len(rows.device)} working devices are too few to judge one by its peers.")
    weights = np.zeros((len(rows.device), len(signals)))
    for values, (signal, kind) in zip(rows.features.T, columns(signals), strict=True):
        if kind in _TELLING.get(signal.role, ()) and signal.name not in _WORKLOAD and np.isfinite(values).any():
            weights[:, signals.index(signal)] += _surprise(values, signal.counts_errors)
    order = np.argsort(-weights.sum(axis=1), kind="stable")
    first = order[:_EXPLAINED]
    told = ["; ".join(one) for one in reasons(signals, rows.features[first], weights[first], period_s)]
    return listing(fleet, rows[order]).assign(
        score=weights[order].sum(axis=1), reasons=told + [""] * (len(order) - len(told))
    )
