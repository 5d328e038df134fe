"""Reading telemetry from InfluxDB: which statements to ask for each window of time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.progress import Progress
from racktwin.telemetry.influx.client import Server, between, identifier
from racktwin.telemetry.measured.devices import TENANTS
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import OWN_MEASUREMENT
from racktwin.telemetry.pulling.puller import USUAL_EVERY_S, Aggregation, Points, Puller, Window
from racktwin.telemetry.pulling.retries import retried
from racktwin.telemetry.pulling.to_parquet import to_parquet
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.parsing.units import plain


@dataclass(frozen=True)
class _Read:
    """A statement without its span of time. A mean has a count beside it, and `rejects` is what it leaves out."""

    measurement: str
    fields: tuple[str, ...]
    select: str
    rest: str
    rejects: str | None = None

    def statement(self, span: str, select: str | None = None, rest: str | None = None) -> str:
        return f"SELECT {select or self.select} FROM {identifier(self.measurement)} WHERE {span} {rest or self.rest}"


class InfluxPuller(Puller):
    """By default Racktwin's own layout is read point by point, and all else as 5-minute means."""

    format = "InfluxDB"

    def __init__(self, server: Server, mapping: Map, every_s: int | None = None) -> None:
        super().__init__(server, mapping, every_s)
        self.server, self.reads = server, list[_Read]()
        if not (fields := self._keys("FIELD")):
            # Some servers list nothing for a bucket that is not there, and object only to a SELECT.
            probe = f"SELECT * FROM {identifier(OWN_MEASUREMENT)} WHERE time > now() LIMIT 1"
            retried(lambda: list(server.query(probe)))
            raise InputError(f"{server}: the bucket is empty.")
        # These versions fail to group by a tag that only some rows have, as a job's is. All others group by every
        # tag unnamed, since 2.x lists tags only for a database's default retention policy.
        tags = self._keys("TAG") if (3,) <= server.version < (3, 7) else None
        for measurement, listed in fields.items():
            kinds = {
                name: kind
                for name, *kind in listed
                if kind != ["string"] and self.gatherer.candidates(measurement, name)
            }
            self.gatherer.ignored.update(f"{measurement}.{row[0]}" for row in listed if row[0] not in kinds)
            steady = [identifier(row[0]) for row in (tags or {}).get(measurement, ()) if plain(row[0]) not in TENANTS]
            self._plan(measurement, kinds, ["*"] if tags is None else steady)
        if not self.reads:
            raise self._nothing_known("MEASUREMENT.FIELD")

    def _keys(self, kind: str) -> dict[str, list[list[str]]]:
        listed: dict[str, list[list[str]]] = {}
        for series in retried(lambda: list(self.server.query(f"SHOW {kind} KEYS"))):
            listed.setdefault(series["name"], []).extend(series.get("values") or ())
        return listed

    def _plan(self, measurement: str, kinds: dict[str, list[str]], tags: list[str]) -> None:
        every_s = (0 if measurement == OWN_MEASUREMENT else USUAL_EVERY_S) if self.every_s is None else self.every_s
        if kinds and not every_s:
            by = f"GROUP BY {', '.join(tags)}" * bool(tags)
            self.reads.append(_Read(measurement, tuple(kinds), ", ".join(map(identifier, kinds)), by))
        for name, kind in kinds.items() if every_s else ():
            field, by = identifier(name), f"GROUP BY {', '.join([f'time({int(every_s)}s)', *tags])} fill(none)"
            how, low, high = Aggregation("last") if kind == ["boolean"] else self._aggregation(measurement, name)
            if how == "mean":
                within = f"AND {field} >= {low:.6f} AND {field} <= {high:.6f} {by}"
                beyond = f"AND ({field} < {low:.6f} OR {field} > {high:.6f})"
                self.reads.append(_Read(measurement, (name,), f"mean({field}), count({field})", within, beyond))
            else:
                self.reads.append(_Read(measurement, (name,), f"{how}({field})", by))

    def _window(self, start_us: int, stop_us: int) -> Window:
        window, span = Window(), between(*(pd.Timestamp(us, unit="us") for us in (start_us, stop_us)))
        for read in self.reads:
            for series in self.server.query(read.statement(span)):
                rows, width = series.get("values") or [], 1 + len(read.fields) + bool(read.rejects)
                values = np.array(list(chain.from_iterable(rows)), np.float64).reshape(len(rows), width)
                tags = {key: value for key, value in (series.get("tags") or {}).items() if value}
                counts = values[:, -1] if read.rejects else None
                window.series += [
                    Points(read.measurement, name, tags, values[:, 0], values[:, at], counts)
                    for at, name in enumerate(read.fields, 1)
                ]
            counted = read.statement(span, f"count({identifier(read.fields[0])})", read.rejects)
            for series in self.server.query(counted) if read.rejects else ():
                window.rejected[f"{read.measurement}.{read.fields[0]}"] = series["values"][0][1] or 0
        return window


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
    found = to_parquet(InfluxPuller(server, Map(read_map(map)), every_s), Path(out), start, days, progress)
    return {"server": server.url, "bucket": server.bucket} | found


def hourly_means(server: Server, name: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.Series:
    """Return the means by hour of a series that is named as `measurement.field`."""
    (measurement, _, field), rows = name.partition("."), []
    for day in pd.date_range(start.floor("D"), end, freq="D"):
        span = between(day, day + pd.Timedelta(days=1))
        asked = (
            f"SELECT mean({identifier(field)}) FROM {identifier(measurement)} WHERE {span} GROUP BY time(1h) fill(none)"
        )
        for series in retried(lambda: list(server.query(asked))):  # noqa: B023 (called at once)
            rows += series["values"]
    times_us, values = np.array(rows, float).reshape(-1, 2).T
    return pd.Series(values, pd.to_datetime(times_us.astype("int64"), unit="us", utc=True))
