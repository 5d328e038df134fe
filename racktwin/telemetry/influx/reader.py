"""Reading telemetry from InfluxDB, a window of time after another."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from racktwin.errors import InputError
from racktwin.progress import Progress
from racktwin.storage import staged
from racktwin.telemetry.influx.client import PassingError, Server, identifier, retried
from racktwin.telemetry.measured import cleaning
from racktwin.telemetry.measured.coverage import Coverage
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import OWN_MEASUREMENT, Gatherer
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.result import Reading
from racktwin.twin.inputs import utc
from racktwin.twin.physics.time_units import DAY_S

FORMAT = 1
USUAL_EVERY_S = 300
_FIRST_WINDOW_S, _WINDOW_POINTS = 900, 250_000
_WINDOW = "time >= $start AND time < $stop"


@dataclass(frozen=True)
class _Read:
    """One statement for each window. `rejects` counts what its condition leaves out of a mean."""

    measurement: str
    fields: tuple[str, ...]
    statement: str
    rejects: str | None = None


class Puller:
    """Finds what a bucket holds, and reads it. `every_s` is the step of server-side means; 0 reads every point.

    By default Racktwin's own layout is read point by point, and all else as 5-minute means.
    """

    def __init__(self, server: Server, mapping: Map, every_s: int | None = None) -> None:
        self.server, self.gatherer, self.every_s = server, Gatherer(mapping, server), every_s
        fields, tags = self._keys("FIELD"), self._keys("TAG")
        if not fields:
            # Some servers list nothing for a bucket that is not there, and object only to a SELECT.
            retried(
                lambda: list(server.query(f"SELECT * FROM {identifier(OWN_MEASUREMENT)} WHERE time > now() LIMIT 1"))
            )
            raise InputError(f"{server}: the bucket is empty.")
        self.reads: list[_Read] = []
        for measurement, listed in fields.items():
            own_tags = [row[0] for row in tags.get(measurement, [])]
            wanted = [
                name for name, *kind in listed if kind != ["string"] and self.gatherer.candidates(measurement, name)
            ]
            self.gatherer.ignored.update(f"{measurement}.{row[0]}" for row in listed if row[0] not in wanted)
            self._plan(
                measurement, list(dict.fromkeys(wanted)), own_tags, {row[0] for row in listed if row[1:] == ["boolean"]}
            )
        if not self.reads:
            raise InputError(
                f"{server}: found no layout that Racktwin knows. Name series with --map, such as "
                f"--map it_kw=MEASUREMENT.FIELD:W. It has: {self.offered}."
            )

    @property
    def offered(self) -> str:
        return ", ".join(sorted(self.gatherer.ignored)[:30])

    def _keys(self, kind: str) -> dict[str, list[list[str]]]:
        listed: dict[str, list[list[str]]] = {}
        for series in retried(lambda: list(self.server.query(f"SHOW {kind} KEYS"))):
            listed.setdefault(series["name"], []).extend(series.get("values") or ())
        return listed

    def _plan(self, measurement: str, fields: list[str], tags: list[str], booleans: set[str]) -> None:
        own, source = measurement == OWN_MEASUREMENT, f"FROM {identifier(measurement)} WHERE {_WINDOW}"
        every_s = (0 if own else USUAL_EVERY_S) if self.every_s is None else self.every_s
        raw: dict[str, list[str]] = {}
        for name in fields:
            layouts = self.gatherer.candidates(measurement, name)
            found = [layout.found(measurement, name, {}) for layout in layouts]
            # Tags that change, such as a pod or a power state, must not split a device's series.
            named = {key for layout in layouts for key in chain(layout.tags or (), *layout.device or [tags])}
            keys = [identifier(key) for key in tags if key in named]
            if not every_s:
                raw.setdefault(", ".join(keys), []).append(name)
                continue
            field, by = identifier(name), ", ".join([f"time({int(every_s)}s)", *keys])
            if name in booleans or any(one and one[0].kind != "gauge" for one in found):
                how = "last" if name in booleans or any(one and one[0].kind == "counter" for one in found) else "max"
                self.reads.append(
                    _Read(measurement, (name,), f"SELECT {how}({field}) {source} GROUP BY {by} fill(none)")
                )
                continue
            # One blank marker would swamp a mean, so the server leaves out whatever is impossible.
            ends = [
                (end - offset) / scale
                for layout, one in zip(layouts, found, strict=True)
                if one
                for scale, offset in [one[0].conversion(layout.unit or one[1], self.server)]
                for end in one[0].range
            ]
            low, high = f"{min(ends):.6f}", f"{min(max(ends), 2147483631.0):.6f}"
            mean = f"SELECT mean({field}) {source} AND {field} >= {low} AND {field} <= {high} GROUP BY {by} fill(none)"
            rejects = f"SELECT count({field}) {source} AND ({field} < {low} OR {field} > {high})"
            self.reads.append(_Read(measurement, (name,), mean, rejects))
        for by, names in raw.items():
            statement = f"SELECT {', '.join(map(identifier, names))} {source}{f' GROUP BY {by}' if by else ''}"
            self.reads.append(_Read(measurement, tuple(names), statement))

    def _window(self, start_us: int, stop_us: int) -> tuple[pd.DataFrame, int]:
        """Return a window's frame and the count of its points. Nothing is kept of a window that fails."""
        params = {
            name: pd.Timestamp(us, unit="us").isoformat() + "Z" for name, us in (("start", start_us), ("stop", stop_us))
        }
        chunks, rejected = [], {}
        for read in self.reads:
            for series in self.server.query(read.statement, params):
                rows, width = series.get("values") or [], 1 + len(read.fields)
                values = np.array(list(chain.from_iterable(rows)), np.float64).reshape(len(rows), width)
                chunks.append((read, series.get("tags") or {}, values))
            for series in self.server.query(read.rejects, params) if read.rejects else ():
                rejected[f"blank or impossible readings of {read.measurement}.{read.fields[0]}"] = (
                    series["values"][0][1] or 0
                )
        for read, tags, values in chunks:
            for at, name in enumerate(read.fields, 1):
                self.gatherer.add(read.measurement, name, tags, values[:, 0], values[:, at])
        for what, number in rejected.items():
            cleaning.count(self.gatherer.cleaned, what, number)
        return self.gatherer.frame(), sum(values[:, 1:].size for _, _, values in chunks)

    def frames(self, start: pd.Timestamp, days: float, progress: Progress | None = None) -> Iterator[pd.DataFrame]:
        """Yield the period's rows in order. A window is at most a day, and shrinks if it is large or fails."""
        first_us = at_us = start.value // 1000
        end_us, grain_us = (
            first_us + round(days * DAY_S * 1e6),
            10**6 * (USUAL_EVERY_S if self.every_s is None else self.every_s or 1),
        )
        length_us, last_us = _FIRST_WINDOW_S * 1e6, 0

        def attempt() -> tuple[pd.DataFrame, int]:
            nonlocal length_us, last_us
            # Windows end where means do, so that none is split.
            last_us = min(max(int(at_us + length_us) // grain_us, at_us // grain_us + 1) * grain_us, end_us)
            try:
                return self._window(at_us, last_us)
            except PassingError:
                length_us = (last_us - at_us) / 8
                raise

        while at_us < end_us:
            frame, points = retried(attempt)
            length_us = min(length_us * min(_WINDOW_POINTS / max(points, 1), 4.0 if points else 2.0), DAY_S * 1e6)
            at_us = last_us
            if len(frame):
                cleaning.drop_impossible(frame, self.gatherer.cleaned)
                yield frame
            if progress:
                progress((at_us - first_us) / (end_us - first_us))
        if not self.gatherer.used:
            rejected = "".join(
                f" Left out {number:,} {what}; is their unit right?" for what, number in self.gatherer.cleaned.items()
            )
            raise InputError(
                f"{self.server}: no telemetry in the {days:g} days from {start:%Y-%m-%d %H:%M} UTC.{rejected}"
            )


def period(start: Any, days: float | None) -> tuple[pd.Timestamp, float]:
    """Return the start and days of a read: by default the week up to now."""
    days = 7.0 if days is None else days
    if not math.isfinite(days) or not 0 < days <= 36_600:
        raise InputError(f"--days must lie above 0 and at most 36,600, not {days:g}.")
    return (utc(start) if start is not None else pd.Timestamp.now("UTC").ceil("5min") - pd.Timedelta(days=days)), days


def read_server(
    server: Server, mapping: Map, start: Any, days: float | None, progress: Progress | None = None
) -> Reading:
    """Return a period's telemetry in memory, cleaned only of what a single reading shows."""
    puller = Puller(server, mapping)
    frame = pd.concat(puller.frames(*period(start, days), progress), ignore_index=True)
    reading = puller.gatherer.reading(Path(server.bucket), "InfluxDB")
    reading.frame, reading.name = frame, str(server)
    return reading


def pull(
    server: Server,
    out: str | Path,
    *,
    start: Any = None,
    days: float | None = None,
    every_s: int | None = None,
    map: Iterable[str] | Mapping[str, str] = (),
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write a period's telemetry to a Parquet file, whole or not at all.

    Args:
        server: Where to read.
        out: The file to write.
        start: The first moment to read.
        days: How long a period to read.
        every_s: The step of the means that the server takes; 0 reads every point. By default 5 minutes, or every point
            of what `push` wrote.
        map: Further series, such as `{"it_kw": "meters.total:W"}`.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        The devices, channels and gaps that were found, as `racktwin telemetry pull --json` prints them.
    """
    out, (first, days), mapping = Path(out), period(start, days), Map(read_map(map))
    puller, coverage, parts = Puller(server, mapping, every_s), Coverage(), list[Path]()
    with staged(out.parent) as scratch:
        # The channels are known only at the end, so windows wait on disk until then.
        for frame in puller.frames(first, days, progress):
            coverage.add(frame)
            parts.append(scratch / f"{len(parts)}.part")
            feather.write_feather(frame, parts[-1], "lz4")
        mapping.check_taken(server, puller.offered)
        account = coverage.summary()
        names = ["time", *["device"] * bool(account["devices"]), *sorted(coverage.readings)]
        types = {"time": pa.timestamp("us", "UTC"), "device": pa.large_string()}
        schema = pa.schema([(name, types.get(name, pa.float64())) for name in names], {"racktwin_format": str(FORMAT)})
        with pq.ParquetWriter(scratch / out.name, schema, use_dictionary=["device"]) as writer:
            for part in parts:
                table = feather.read_table(part)
                columns = [
                    table[f.name].cast(f.type) if f.name in table.column_names else pa.nulls(len(table), f.type)
                    for f in schema
                ]
                writer.write_table(pa.table(columns, schema=schema))
                part.unlink()
    gatherer = puller.gatherer
    return {
        "out": str(out),
        "server": server.url,
        "bucket": server.bucket,
        "start": first.isoformat(),
        "days": days,
        "rows": coverage.rows,
        "layouts": sorted(gatherer.layouts),
        "channels": {name: {"source": gatherer.used[name], "readings": n} for name, n in coverage.readings.items()},
        **account,
        "cleaned": gatherer.cleaned,
        "ignored": sorted(gatherer.ignored),
    }
