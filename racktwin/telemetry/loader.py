"""Telemetry from any number of files, runs and servers, as one clean reading."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.progress import Progress
from racktwin.telemetry.measured.cleaning import clean
from racktwin.telemetry.measured.devices import joined
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers.detect import read_as_it_stands
from racktwin.telemetry.readers.parsing.columns import SETTINGS, read_map
from racktwin.telemetry.readers.parsing.zones import zone
from racktwin.telemetry.readers.result import Reading, check_map
from racktwin.twin.inputs import utc

_EPOCH = pd.Timestamp(0, tz="UTC")
_LOCAL_NAME = re.compile(r"(?i)(gpu|card|nvidia)?\d{0,2}|[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
"""A GPU's index or bus address, which other servers' GPUs have too."""
_MOST_COMPARED = 20


def is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def _from_file(source: str | Path, mapping: Map, tz: str | None) -> Reading:
    path = Path(source).expanduser()
    reading = read_as_it_stands(path / "series.parquet" if path.is_dir() else path, "telemetry", mapping, tz)
    if reading.kind not in ("telemetry", "weather"):
        raise InputError(f"{path}: this holds {reading.kind} ({reading.format}), but was given as telemetry.")
    if reading.typical_year:
        raise InputError(f"{path}: a typical year is not the weather that the telemetry met. Give measured weather.")
    return reading


def _side_by_side(one: Reading, other: Reading) -> bool:
    """Say whether two files have different readings of a GPU with the same local name, over the same time."""
    names = [name for name in one.frame.columns.intersection(other.frame.columns) if name.startswith("gpu_")]
    keys = ["time", *(["device"] if "device" in one.frame and "device" in other.frame else [])]
    first, last = max(one.times.min(), other.times.min()), min(one.times.max(), other.times.max())
    if not names or not first <= last:
        return False
    rows = [reading.frame.loc[reading.times.between(first, last), keys + names] for reading in (one, other)]
    local = [set(part["device"].unique()) if "device" in keys else {""} for part in rows]
    if not any(_LOCAL_NAME.fullmatch(name) for name in local[0] & local[1]):
        return False
    overlap, same = len(rows[0]), len(rows[0].merge(rows[1].drop_duplicates()))
    return same < 0.5 * overlap and overlap > 0.5 * min(len(one.frame), len(other.frame))


def _told_apart(readings: list[Reading], mapping: Map) -> list[Reading]:
    """Name devices after their files too, where those are logs of several servers that each have a GPU 0."""
    how, titles = mapping.setting("repeats"), [reading.title for reading in readings]
    found = how is None and any(_side_by_side(*pair) for pair in combinations(readings[:_MOST_COMPARED], 2))
    if len(readings) < 2 or not (found or how == "devices"):
        return readings
    for reading in readings:
        frame = reading.frame
        if reading.kind == "telemetry" and (how or any(name.startswith("gpu_") for name in frame)):
            file = pd.Series(reading.title if titles.count(reading.title) == 1 else str(reading.path), frame.index)
            reading.frame = frame.assign(device=joined([file, frame["device"]] if "device" in frame else [file]))
            reading.notes.append("the files cover the same time, so their devices are named after them")
    return readings


def join_readings(readings: list[Reading], mapping: Map) -> Reading:
    """Return several sources' telemetry as one reading, which is not yet cleaned."""
    readings = _told_apart(readings, mapping)
    if len(readings) == 1:
        return readings[0]
    if len({reading.relative for reading in readings}) > 1:
        raise InputError("Some of these files have dates and some only seconds from a start, so they cannot be joined.")
    frame = pd.concat([reading.frame for reading in readings], ignore_index=True)
    return Reading(
        readings[0].path,
        "telemetry",
        "several files",
        frame.assign(device=frame["device"].fillna("")) if "device" in frame else frame,
        {name: source for reading in reversed(readings) for name, source in reading.used.items()},
        dict(sum((Counter(reading.skipped) for reading in readings), Counter())),
        list(dict.fromkeys(note for reading in readings for note in reading.notes)),
        relative=readings[0].relative,
        cleaned=dict(sum((Counter(reading.cleaned) for reading in readings), Counter())),
        ignored=list(dict.fromkeys(name for reading in readings for name in reading.ignored)),
        name=", ".join(reading.title for reading in readings),
    )


def _first_time(reading: Reading, days: float | None) -> pd.Timestamp:
    """Return where a period of `days` begins: when both the site's readings and the weather have begun."""
    known = reading.frame.drop(columns=["time", "device"], errors="ignore").notna()
    is_weather = known.columns.isin(["dry_bulb_c", "wet_bulb_c"])
    own, weather = (reading.times[known.loc[:, columns].any(axis=1)] for columns in (~is_weather, is_weather))
    if days is None or own.empty or weather.empty:
        return reading.times.iloc[0]
    # Weather is often hourly, and that which begins so soon after the meters costs them no rows.
    late = own.iloc[0] + pd.Timedelta(hours=1) < weather.iloc[0] <= own.iloc[-1]
    return weather.iloc[0] if late else own.iloc[0]


def read_telemetry(
    sources: str | Path | Sequence[str | Path],
    *,
    bucket: str | None = None,
    start: Any = None,
    days: float | None = None,
    tz: str | None = None,
    map: Iterable[str] | Mapping[str, str] = (),
    progress: Progress | None = None,
) -> Reading:
    """Read and clean telemetry from any number of sources.

    Args:
        sources: Files, a simulated run's folder, or a server's address. Weather files may stand among them.
        bucket: The bucket or database, if the server is InfluxDB. Without one it is Prometheus or VictoriaMetrics.
        start: The first moment to read. Times that count from an unknown start are placed here.
        days: How long a period to read.
        tz: The zone of times that state none.
        map: Names and units of unfamiliar columns, as for `read`.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        A reading whose frame has `time`, perhaps `device`, and the channels of docs/telemetry.md.
    """
    reading = read_mapped(sources, Map(read_map(map)), bucket=bucket, start=start, days=days, tz=tz, progress=progress)
    check_map([reading], only=("time", *SETTINGS))
    return reading


def read_mapped(
    sources: str | Path | Sequence[str | Path],
    mapping: Map,
    *,
    bucket: str | None = None,
    start: Any = None,
    days: float | None = None,
    tz: str | None = None,
    token: str | None = None,
    progress: Progress | None = None,
) -> Reading:
    readings = []
    if tz := tz or mapping.setting("tz"):
        zone(tz)
    if days is not None and not 0 < days <= 36_600:
        raise InputError(f"--days must lie above 0 and at most 36,600, not {days:g}.")
    for source in [sources] if isinstance(sources, str | Path) else sources:
        if is_url(source):
            from racktwin.telemetry.servers import connect, puller

            readings.append(puller(connect(str(source), bucket, token), mapping).read(start, days, progress))
        else:
            readings.append(_from_file(source, mapping, tz))
    if not readings:
        raise InputError("Give telemetry with --telemetry: a file, or the address of InfluxDB or Prometheus.")
    reading = join_readings(readings, mapping)
    mapping.check_taken(reading.title, ", ".join(f"{name!r}" for name in reading.ignored[:30]))
    if reading.relative and start is not None:
        reading.frame, reading.relative = reading.frame.assign(time=reading.times + (utc(start) - _EPOCH)), False
    reading.unmatched, reading.tenancy = mapping.unmatched, mapping.tenancy
    clean(reading, mapping.setting("repeats"))
    first = _first_time(reading, days) if start is None else utc(start)
    outside = (reading.times < first) | (reading.times >= first + pd.Timedelta(days=days or 36_600))
    if outside.all():
        raise InputError(
            f"{reading.title}: it covers {reading.times.iloc[0]:%Y-%m-%d %H:%M} to "
            f"{reading.times.iloc[-1]:%Y-%m-%d %H:%M} "
            "UTC, and none of that lies in --start and --days."
        )
    reading.skip(outside, "outside --start and --days")
    return reading.finish()
