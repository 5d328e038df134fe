"""Why a device stands out, in words."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from racktwin.telemetry.failures.features import WINDOW, columns
from racktwin.telemetry.failures.signals import Signal
from racktwin.twin.physics.time_units import DAY_S

_MOST, _LEAST_SHARE = 3, 0.2


def _figure(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"


def _sentence(signal: Signal, own: dict[str, float], period_s: float) -> str:
    span_s = WINDOW * period_s
    span = f"{span_s / DAY_S:g} days" if span_s >= 2 * DAY_S else f"{span_s / 3600:.3g} h"
    if signal.role == "event":
        return f"{signal.words}: {_figure(own['rise_7'])} in {span}"
    if signal.role == "gauge":
        return (
            f"{signal.words}: {_figure(own['over_peers'], '+')} against its peers, "
            f"{_figure(own['over_past'], '+')} against its last {span}"
        )
    rise = f", {_figure(own['rise_7'], '+')} in {span}" if own.get("rise_7") else ""
    return f"{signal.words}: {_figure(own['level'])}{rise}"


def reasons(signals: Sequence[Signal], features: NDArray, weights: NDArray, period_s: float) -> list[list[str]]:
    """Return, for each row, what its weightiest signals show. `weights` has a column for each signal."""
    layout, told = columns(signals), []
    for values, weight in zip(features.tolist(), weights, strict=True):
        ranked = [at for at in np.argsort(-weight)[:_MOST] if weight[at] > max(_LEAST_SHARE * weight.max(), 0.0)]
        shown = [
            (s, {k: v for (o, k), v in zip(layout, values, strict=True) if o == s})
            for s in (signals[at] for at in ranked)
        ]
        told.append([_sentence(s, own, period_s) for s, own in shown if np.isfinite(list(own.values())).all()])
    return told
