"""The signals of a device's health, and how they follow from the channels of telemetry."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.config import read_toml

_TABLE = read_toml(Path(__file__).with_name("signals.toml"))
_UNUSED = set(_TABLE["unused"].split())
_KNOWN = {
    name: (role, words) for role, names in _TABLE.items() if isinstance(names, dict) for name, words in names.items()
}
_DERIVED = {
    "hardware_xids": ("xid",),
    "other_xids": ("xid",),
    "throttlings": ("throttle_reasons",),
    "gpu_excess_c": ("gpu_c", "gpu_w"),
}
_FEWEST_NEIGHBOURS = 3


@dataclass(frozen=True)
class Signal:
    name: str
    role: str

    @property
    def channels(self) -> tuple[str, ...]:
        return _DERIVED.get(self.name, (self.name,))

    @property
    def counts_errors(self) -> bool:
        return self.role in ("error", "event")

    @property
    def words(self) -> str:
        if self.name not in _KNOWN:
            return self.name.replace("_", " ")
        smart = f" (SMART {self.name.split('_')[1]})" if self.name.startswith("smart_") else ""
        return _KNOWN[self.name][1] + smart


def signals_of(channels: Iterable[str]) -> list[Signal]:
    """Return the signals that these channels give. A SMART attribute's raw value outranks its normalised one."""
    given = list(channels)
    names = [
        name
        for name in given
        if name not in _UNUSED and not (name.endswith("_normalized") and name.replace("_normalized", "_raw") in given)
    ]
    names += [name for name, needed in _DERIVED.items() if set(needed) <= set(given) and name not in names]
    return [
        Signal(n, _KNOWN[n][0] if n in _KNOWN else "trait" if n.startswith("position_") else "gauge") for n in names
    ]


def inputs_of(signals: Iterable[Signal]) -> list[Signal]:
    """Return the signals, and those that one of them is judged against."""
    given = list(signals)
    return given + [Signal("gpu_w", "gauge") for signal in given if signal.name == "gpu_excess_c"]


def by_reading(signal: Signal, channels: Mapping[str, NDArray] | pd.DataFrame) -> NDArray[np.float64]:
    """Return a signal's value in each reading. An event is 1 where it happened."""
    values = np.asarray(channels[signal.channels[0]], dtype=float)
    if signal.name == "throttlings":
        return (np.nan_to_num(values).clip(0, 2**62).astype(np.int64) & _TABLE["throttle_bits"] != 0).astype(float)
    if signal.role == "event":
        hardware = np.isin(values, _TABLE["hardware_xids"])
        return (hardware if signal.name == "hardware_xids" else (values > 0) & ~hardware).astype(float)
    # SMART 188 packs three counts, of which the lowest 16 bits are the total.
    return values % 65_536 if signal.name == "smart_188_raw" else values


def excess_c(gpu_c: NDArray, gpu_w: NDArray, hosts: NDArray) -> NDArray[np.float64]:
    """Return what is left of each temperature after the fleet's line over power, and its host's other GPUs."""
    known = np.isfinite(gpu_c) & np.isfinite(gpu_w)
    if not known.any():
        return np.full(len(gpu_c), np.nan)
    watts, degrees = gpu_w - gpu_w[known].mean(), gpu_c - gpu_c[known].mean()
    left = degrees - watts * (watts[known] @ degrees[known]) / max(watts[known] @ watts[known], 1.0)
    own = np.where(known, left, 0.0)
    others = np.bincount(hosts, known)[hosts] - known
    theirs = (np.bincount(hosts, own)[hosts] - own) / np.maximum(others, 1)
    return left - np.where(others >= _FEWEST_NEIGHBOURS, theirs, 0.0)
