"""Reading a period of telemetry from a server, one window of time after another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import InputError
from racktwin.progress import Progress
from racktwin.telemetry.measured import cleaning
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import Gatherer
from racktwin.telemetry.pulling.retries import PassingError, retried
from racktwin.telemetry.readers.result import Reading
from racktwin.twin.inputs import utc
from racktwin.twin.physics.time_units import DAY_S
from racktwin.wording import counted

USUAL_EVERY_S = 300
_FIRST_WINDOW_S, _WINDOW_POINTS = 900, 250_000
_BELOW_BLANK = 2147483631.0
"""The largest value that is none of DCGM's markers for "no value"."""


class Points(NamedTuple):
    """A series, or a part of one. `counts` says how many readings each value is the mean of."""

    measurement: str
    field: str
    tags: dict[str, str]
    times_us: NDArray
    values: NDArray
    counts: NDArray | None = None


@dataclass
class Window:
    """What a server has for a span of time, and how many readings of each series were left out of its means."""

    series: list[Points] = field(default_factory=list)
    rejected: dict[str, int] = field(default_factory=dict)


class Aggregation(NamedTuple):
    """How the readings of a step become one value: their "mean" from `low` to `high`, their "last" or their "max"."""

    how: str
    low: float = -math.inf
    high: float = math.inf


def period(start: Any, days: float | None) -> tuple[pd.Timestamp, float]:
    """Return the start and days of a read: by default the week up to now."""
    days = 7.0 if days is None else days
    if not math.isfinite(days) or not 0 < days <= 36_600:
        raise InputError(f"--days must lie above 0 and at most 36,600, not {days:g}.")
    return (utc(start) if start is not None else pd.Timestamp.now("UTC").ceil("5min") - pd.Timedelta(days=days)), days


class Puller(ABC):
    """Finds what a server holds, and reads it.

    Args:
        where: The server, for messages.
        mapping: The user's names for further series.
        every_s: The step of the means that the server takes. 0 reads every point, and None leaves it to the layout.
    """

    format: str

    def __init__(self, where: object, mapping: Map, every_s: int | None) -> None:
        self.where, self.gatherer, self.every_s = where, Gatherer(mapping, where), every_s

    @property
    def offered(self) -> str:
        return ", ".join(sorted(self.gatherer.ignored)[:30])

    def _nothing_known(self, example: str) -> InputError:
        return InputError(
            f"{self.where}: found no layout that Racktwin knows. Name series with --map, such as "
            f"--map it_kw={example}:W. It has: {self.offered}."
        )

    def _aggregation(self, measurement: str, name: str) -> Aggregation:
        """One blank marker would swamp a mean, so a mean is of the readings that are possible."""
        layouts = self.gatherer.candidates(measurement, name)
        found = [(layout, *one[:2]) for layout in layouts if (one := layout.found(measurement, name, {}))]
        if (kinds := {channel.kind for _, channel, _ in found}) != {"gauge"}:
            return Aggregation("last" if "counter" in kinds else "max")
        ends = []
        for layout, channel, implied in found:
            unit = layout.unit or implied
            scale, offset = channel.conversion(unit or "percent" * (channel.unit == "share"), self.where)
            ends += [(end - offset) / scale for end in channel.range]
        return Aggregation("mean", max(min(ends), -_BELOW_BLANK), min(max(ends), _BELOW_BLANK))

    @abstractmethod
    def _window(self, start_us: int, stop_us: int) -> Window:
        """Return all from the start up to the stop, or raise."""

    def _gathered(self, window: Window) -> pd.DataFrame:
        for one in window.series:
            self.gatherer.add(one.measurement, one.field, one.tags, one.times_us, one.values, counts=one.counts)
        for name, number in window.rejected.items():
            cleaning.count(self.gatherer.cleaned, f"blank or impossible readings of {name}", number)
        frame = self.gatherer.frame()
        cleaning.drop_impossible(frame, self.gatherer.cleaned)
        return frame

    def frames(self, start: pd.Timestamp, days: float, progress: Progress | None = None) -> Iterator[pd.DataFrame]:
        """Yield the period's rows in order. A window is at most a day, and shrinks if it is large or fails."""
        first_us = at_us = start.value // 1000
        end_us = first_us + round(days * DAY_S * 1e6)
        grain_us = 10**6 * (USUAL_EVERY_S if self.every_s is None else self.every_s or 1)
        length_us, last_us = _FIRST_WINDOW_S * 1e6, 0

        def attempt() -> Window:
            nonlocal length_us, last_us
            # Windows end where means do, so that none is split.
            last_us = min(max(int(at_us + length_us) // grain_us, at_us // grain_us + 1) * grain_us, end_us)
            try:
                return self._window(at_us, last_us)
            except PassingError:
                length_us = (last_us - at_us) / 8
                raise

        while at_us < end_us:
            window = retried(attempt)
            points = sum(len(one.values) for one in window.series)
            length_us = min(length_us * min(_WINDOW_POINTS / max(points, 1), 4.0 if points else 2.0), DAY_S * 1e6)
            at_us = last_us
            if len(frame := self._gathered(window)):
                yield frame
            if progress:
                progress((at_us - first_us) / (end_us - first_us))
        if not self.gatherer.used:
            rejected = "".join(
                f" Left out {number:,} {what}; is their unit right?" for what, number in self.gatherer.cleaned.items()
            )
            raise InputError(
                f"{self.where}: no telemetry in the {counted(days, 'day')} from {start:%Y-%m-%d %H:%M} UTC.{rejected}"
            )

    def read(self, start: Any, days: float | None, progress: Progress | None = None) -> Reading:
        """Return a period's telemetry in memory, cleaned only of what a single reading shows."""
        frame = pd.concat(self.frames(*period(start, days), progress), ignore_index=True)
        reading = self.gatherer.reading(Path(self.format), self.format)
        reading.frame, reading.name = frame, str(self.where)
        return reading
