"""Features of a fleet, one period after another. They cannot look ahead, since later readings have not been seen."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from racktwin.telemetry.failures.signals import Signal, excess_c

WINDOW = 7
"""Periods that features look back."""
_FINEST = 4096.0
_RISES = ("rise_1", "rise_3", "rise_7", "rising")
_FEATURES = {
    "error": ("level", *_RISES),
    "event": _RISES,
    "age": ("level",),
    "wear": ("level",),
    "trait": ("level",),
    "gauge": ("over_peers", "over_past"),
}


def columns(signals: Sequence[Signal]) -> list[tuple[Signal, str]]:
    """Return the signal and the kind of each feature, in order."""
    return [(signal, kind) for signal in signals for kind in _FEATURES[signal.role]]


def _median(values: NDArray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan


class FeatureWindow:
    """The recent past of each device. Training, prediction and the twin's maintenance all use this one."""

    def __init__(self, signals: Sequence[Signal], hosts: NDArray) -> None:
        self.signals, self.hosts = list(signals), hosts
        self._past = {signal.name: np.full((WINDOW + 1, len(hosts)), np.nan) for signal in signals}

    def forget(self, devices: NDArray) -> None:
        """Start anew for devices that were replaced."""
        for past in self._past.values():
            past[:, devices] = np.nan

    def see(self, values: Mapping[str, NDArray], devices: NDArray | slice = slice(None)) -> NDArray[np.float32]:
        """Take one period's values for these devices, and return their features. A missing value keeps the last."""
        features = []
        for signal in self.signals:
            whole = self._past[signal.name]
            whole[1:] = whole[:-1].copy()
            past, now = whole[:, devices], values[signal.name]
            if signal.name == "gpu_excess_c":
                now = excess_c(now, values["gpu_w"], self.hosts[devices])
            if signal.role == "event":
                now = now + np.nan_to_num(past[0])
            past[0] = np.where(np.isnan(now), past[0], now)
            # A new device is taken to have stood still until now: a gap here would tell the date.
            fresh = np.isnan(past[1])
            past[1:, fresh] = 0.0 if signal.role == "event" else past[0, fresh]
            whole[:, devices] = past
            features += [_feature(kind, past) for kind in _FEATURES[signal.role]]
        return np.stack(features, axis=1, dtype=np.float32)


def _feature(kind: str, past: NDArray) -> NDArray:
    if kind == "level":
        return past[0]
    if kind == "rising":
        return np.where(np.isnan(past[0]), np.nan, (past[:-1] > past[1:]).sum(axis=0))
    if kind == "over_peers":
        return past[0] - _median(past[0])
    if kind == "over_past":
        change = past[0] - past[1:].mean(axis=0)
        return change - _median(change)
    return past[0] - past[int(kind.removeprefix("rise_"))]


def total(signals: Sequence[Signal], features: NDArray, kind: str) -> NDArray[np.float32]:
    """Return one kind of feature, summed over all counts of errors."""
    return np.nansum(features[:, [signal.counts_errors and own == kind for signal, own in columns(signals)]], axis=1)


def model_inputs(signals: Sequence[Signal], features: NDArray) -> NDArray[np.float32]:
    """Return the features and their totals, on a logarithmic scale to both sides of zero."""
    wide = np.column_stack([features, *(total(signals, features, kind) for kind in _FEATURES["error"])])
    wide = wide.clip(-1e30, 1e30)
    # Rounded, so that no value lies between a tree's threshold and that threshold in single precision.
    return (np.rint(np.copysign(np.log1p(np.abs(wide)), wide) * _FINEST) / _FINEST).astype(np.float32)


def never_better(signals: Sequence[Signal]) -> list[bool]:
    """Say of each of the model's inputs whether more of it can only raise the risk."""
    return [signal.counts_errors or signal.role == "wear" for signal, _ in columns(signals)] + [True] * len(
        _FEATURES["error"]
    )
