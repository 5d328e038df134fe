"""A fleet's readings and failures, and the labelled rows that follow from them."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import InputError
from racktwin.telemetry.failures.features import WINDOW, FeatureWindow, columns
from racktwin.telemetry.failures.signals import Signal, by_reading, inputs_of, signals_of
from racktwin.telemetry.failures.spells import HISTORY, history, split
from racktwin.twin.physics.time_units import DAY_S
from racktwin.wording import counted

SIMULATED = "GPU-simulated-"
"""How the twin's devices are named, so that their data is known for what it is in any file or database."""
MAX_CELLS = 1_000_000_000
_PERIODS_S = (60.0, 300.0, 900.0, 3600.0, 10_800.0, 21_600.0, 43_200.0, DAY_S)
_EPOCH = pd.Timestamp(0, tz="UTC")


def seconds(times: pd.Series) -> NDArray[np.float64]:
    return (pd.to_datetime(times, utc=True) - _EPOCH).dt.total_seconds().to_numpy()


def moments(time_s: Any) -> Any:
    return pd.to_datetime(np.rint(np.asarray(time_s) * 1e3), unit="ms", utc=True).as_unit("us")


@dataclass(frozen=True, eq=False)
class Rows:
    """Features for each period and device in service."""

    signals: Sequence[Signal]
    features: NDArray[np.float32]
    time_s: NDArray[np.float64]
    device: NDArray[np.int32]
    spell: NDArray[np.int32]
    fails_s: NDArray[np.float64]
    """By spell of service."""
    left_s: NDArray[np.float64]
    """By device, like `hosts` and `groups`: the time of its last reading."""
    hosts: NDArray[np.intp]
    groups: NDArray[np.intp]
    """What fails independently: hosts, where their devices fail together, and else devices."""

    def __getitem__(self, which: NDArray) -> "Rows":
        by_row = {name: getattr(self, name)[which] for name in ("features", "time_s", "device", "spell")}
        return replace(self, **by_row)

    def labels(self, horizon_s: float) -> NDArray[np.float32]:
        """Return 1 where the device fails within the horizon, 0 where it was seen to outlive it, and else NaN."""
        until_s, fails_s = self.time_s + horizon_s, self.fails_s[self.spell]
        outlived = np.where(np.isfinite(fails_s), fails_s, self.left_s[self.device]) >= until_s
        return np.where(fails_s <= until_s, 1.0, np.where(outlived, 0.0, np.nan)).astype(np.float32)

    def followed(self, horizon_s: float) -> NDArray[np.bool_]:
        """Say which rows' horizons end within the data. Of later rows only the failures are known."""
        return self.time_s + horizon_s <= self.left_s.max()

    def incidents(self, horizon_s: float) -> int:
        """Count the failures with a row in the horizon before them. Those of a group at one time count once."""
        failing = self.labels(horizon_s) == 1
        return len(np.unique([self.groups[self.device[failing]], self.fails_s[self.spell[failing]]], axis=1).T)

    def before(self, end_s: float) -> "Rows":
        """Return the rows as they could be known at a time: later failures have not happened."""
        fails_s = np.where(self.fails_s <= end_s, self.fails_s, np.inf)
        return replace(self[self.time_s <= end_s], fails_s=fails_s, left_s=np.minimum(self.left_s, end_s))


@dataclass(eq=False)
class Fleet:
    """Devices' readings and failures, as `read_fleet` returns them.

    Attributes:
        frame: `time`, `device` and any numeric channels; `failure` is 1 where a device fails.
        events: Further failures, as `time` and `device`.
        hosts: The server that each device sits in; by default the part of its name before the last slash.
        title: What reports call it.
        notes: What had to be decided in reading it.
    """

    frame: pd.DataFrame
    events: pd.DataFrame | None = None
    hosts: Mapping[str, str] = field(default_factory=dict)
    title: str = "the data"
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in {"time", "device"} - set(self.frame.columns):
            raise InputError(f"{self.title}: found no column for {name}. Name it with --map {name}=COLUMN.")
        self.frame = self.frame[self.frame["device"].notna() & (self.frame["device"] != "")]
        if self.frame.empty:
            raise InputError(f"{self.title}: no reading names its device. Name that column with --map device=COLUMN.")
        codes, self.devices = pd.factorize(self.frame["device"].astype(str), sort=True)
        self.code, self.time_s = codes.astype(np.int32), seconds(self.frame["time"])
        self.left_s = np.full(len(self.devices), -np.inf)
        np.maximum.at(self.left_s, self.code, self.time_s)
        flagged = (self.frame["failure"] > 0).to_numpy() if "failure" in self.frame else slice(0)
        failed = pd.DataFrame({"code": self.code[flagged], "time_s": self.time_s[flagged], "early": False})
        if self.events is not None:
            failed = pd.concat([failed, self._matched(self.events)])
        self._failures = _by_device(failed)
        values = self.frame.select_dtypes(["number", "bool"]).drop(columns="failure", errors="ignore")
        self.spells = split(values, self.code, self.time_s, _by_device(failed[~failed["early"]]))
        self.fails_s = self.spells.fails_s[: len(self.devices)]
        self._has_history = bool(failed["early"].any()) or len(self.spells.device) > len(self.devices)

    def as_it_stands(self) -> "Fleet":
        """Return the fleet at the data's end: a device that is back in service has no failure."""
        now, last = copy(self), np.zeros(len(self.devices), int)
        np.maximum.at(last, self.spells.device, np.arange(len(self.spells.device)))
        fails_s = self.spells.fails_s[last]
        now.fails_s = np.where(fails_s <= self.time_s.max() + DAY_S, fails_s, np.inf)
        return now

    @cached_property
    def host_names(self) -> pd.Index:
        return self.devices.map(lambda name: self.hosts.get(name) or name.rpartition("/")[0] or name)

    @cached_property
    def _host_codes(self) -> NDArray[np.intp]:
        return pd.factorize(self.host_names)[0]

    @cached_property
    def _fail_together(self) -> bool:
        """Say whether a host's devices ever fail at one time. One of them would then give away the others' failures."""
        failed = pd.DataFrame({"host": self._host_codes[self.spells.device], "time_s": self.spells.fails_s})
        return bool(failed[np.isfinite(failed["time_s"])].duplicated().any())

    def _matched(self, events: pd.DataFrame) -> pd.DataFrame:
        """Return each event's devices and time, and whether that is before their first reading."""
        numbers = np.arange(len(self.devices))
        names = pd.DataFrame({"device": [*self.devices, *self.host_names], "code": [*numbers, *numbers]})
        named = events["device"].astype(str)
        hits = pd.DataFrame({"device": named, "time_s": seconds(events["time"])}).merge(names.drop_duplicates())
        if len(events) and hits.empty:
            raise InputError(
                f"No failure event names a device of {self.title}: events have names such as {named.iloc[0]!r}, and "
                f"readings such as {self.devices[0]!r}. Choose the column with --map device=COLUMN."
            )
        first_s = np.full(len(self.devices), np.inf)
        np.minimum.at(first_s, self.code, self.time_s)
        early = hits["time_s"] < first_s[hits["code"]]
        for count, what in (
            ((~named.isin(names["device"])).sum(), "left out for naming no device that has readings"),
            (early.sum(), "counted only as history, for lying before the device's first reading"),
            (
                (named.isin(self.host_names) & ~named.isin(self.devices)).sum(),
                "counted for every device of the host named",
            ),
        ):
            self.notes += [f"{counted(count, 'failure event was', 'failure events were')} {what}"] if count else []
        return hits.assign(early=early)

    @property
    def simulated(self) -> bool:
        return bool(self.devices.str.contains(SIMULATED, regex=False).any())

    @property
    def channels(self) -> list[str]:
        numeric = self.frame.select_dtypes(["number", "bool"])
        return [name for name in numeric.columns if name not in ("time", "device") and numeric[name].notna().any()]

    @cached_property
    def _history(self) -> dict[str, NDArray]:
        return history(self.code, self.time_s, self._failures)

    @property
    def signals(self) -> list[Signal]:
        if not (signals := signals_of(dict.fromkeys([*self.channels, *HISTORY * self._has_history]))):
            raise InputError(f"{self.title}: found no numbers that describe a device. Name one with --map NAME=COLUMN.")
        return signals

    def period_s(self, horizon_s: float) -> float:
        """Return a round period of which about `WINDOW` make the horizon, but no shorter than the readings' step."""
        some = self.code % max(len(self.devices) // 200, 1) == 0
        order = np.lexsort((self.time_s[some], self.code[some]))
        steps_s = np.diff(self.time_s[some][order])[np.diff(self.code[some][order]) == 0]
        step_s = float(np.median(steps_s)) if len(steps_s) else DAY_S
        if step_s > 1.1 * DAY_S:
            return round(step_s / DAY_S) * DAY_S
        fitting_s = max((one for one in _PERIODS_S if one <= horizon_s / WINDOW), default=0.0)
        return min(one for one in _PERIODS_S if one >= max(fitting_s, step_s / 1.1))

    def _periods(self, signals: Sequence[Signal], period_s: float) -> Iterator[tuple[float, NDArray, NDArray]]:
        """Yield each period's last time, the spells that have not ended by then, and their features."""
        spells, current = self.spells, np.arange(len(self.devices))
        usable = np.flatnonzero(spells.of_reading >= 0)
        usable = usable[np.argsort(self.time_s[usable], kind="stable")]
        number = np.floor(self.time_s[usable] / period_s)
        readings = {signal: signal_values(self, signal) for signal in inputs_of(signals)}
        watch, before = FeatureWindow(signals, self._host_codes), None
        nobody = {signal.name: np.zeros(0) for signal in readings}
        for part in np.split(usable, np.flatnonzero(np.diff(number)) + 1) if len(usable) else ():
            now_s = self.time_s[part[-1]]
            for _ in range(0 if before is None else min(int(now_s // period_s - before) - 1, WINDOW)):
                watch.see(nobody, np.zeros(0, int))
            code, spell = self.code[part], spells.of_reading[part]
            watch.forget(code[spell > current[code]])
            np.maximum.at(current, code, spell)
            own = part[spell == current[code]]
            devices, which = np.unique(self.code[own], return_inverse=True)
            values = {signal.name: _merged(signal, readings[signal][own], which) for signal in readings}
            features, alive = watch.see(values, devices), spells.fails_s[current[devices]] > now_s
            before = now_s // period_s
            yield now_s, current[devices][alive], features[alive]

    def rows(self, signals: Sequence[Signal], period_s: float, since_s: float = -np.inf) -> Rows:
        """Return features for each period and device. Readings from a failure until the device is back are unused."""
        needed = dict.fromkeys(channel for signal in signals for channel in signal.channels)
        if missing := [name for name in needed if name not in self.frame and name not in HISTORY]:
            raise InputError(
                f"{self.title}: the model needs {', '.join(missing)}, which the data lacks. "
                f"Name the column with --map {missing[0]}=COLUMN, or train on the columns that you have."
            )
        wanted = self.time_s >= since_s - period_s
        most = len(pd.unique(np.floor(self.time_s[wanted] / period_s) * len(self.devices) + self.code[wanted]))
        if most * (width := len(columns(signals))) > MAX_CELLS:
            raise InputError(f"{self.title}: over the limit of {MAX_CELLS:,} feature values. Give fewer --days.")
        features, time_s, spell = np.empty((most, width), np.float32), np.empty(most), np.empty(most, np.int32)
        end = 0
        for now_s, spells, made in self._periods(signals, period_s):
            if now_s >= since_s:
                at, end = slice(end, end + len(spells)), end + len(spells)
                features[at], time_s[at], spell[at] = made, now_s, spells
        by_row = features[:end], time_s[:end], self.spells.device[spell[:end]], spell[:end]
        groups = self._host_codes if self._fail_together else np.arange(len(self.devices))
        return Rows(signals, *by_row, self.spells.fails_s, self.left_s, self._host_codes, groups)

    def latest(self, signals: Sequence[Signal], period_s: float) -> Rows:
        """Return the last row of each device that is working, and has reported within the features' window."""
        rows = self.rows(signals, period_s, self.time_s.max() - WINDOW * period_s)
        return rows[~pd.Index(rows.device).duplicated(keep="last") & np.isinf(self.as_it_stands().fails_s[rows.device])]


def signal_values(fleet: Fleet, signal: Signal) -> NDArray:
    """Return a signal's value in each of a fleet's readings."""
    derived = signal.name in HISTORY and signal.name not in fleet.frame
    return fleet._history[signal.name] if derived else by_reading(signal, fleet.frame)


def _by_device(failed: pd.DataFrame) -> dict[int, NDArray]:
    times = failed["time_s"].to_numpy()
    return {code: np.unique(times[own]) for code, own in failed.groupby("code").indices.items()}


def _merged(signal: Signal, values: NDArray, which: NDArray) -> NDArray:
    """Return one value for each device from its readings in a period: events add up, and errors take their highest."""
    if signal.role == "error":
        highest = np.full(which.max() + 1, np.nan)
        np.fmax.at(highest, which, values)
        return highest
    total, count = np.bincount(which, np.nan_to_num(values)), np.bincount(which, np.isfinite(values))
    return total if signal.role == "event" else np.where(count > 0, total / np.maximum(count, 1), np.nan)
