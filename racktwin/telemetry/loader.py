"""Telemetry from any number of files, runs and InfluxDB servers, as one clean reading."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.progress import Progress
from racktwin.telemetry.measured.cleaning import clean
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers.detect import read_as_it_stands
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.parsing.times import zone
from racktwin.telemetry.readers.result import Reading
from racktwin.twin.inputs import utc

_EPOCH = pd.Timestamp(0, tz="UTC")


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


def _joined(readings: list[Reading]) -> Reading:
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
        sources: Files, a simulated run's folder, or the address of InfluxDB. Weather files may stand among them.
        bucket: The bucket or database in InfluxDB.
        start: The first moment to read. Times that count from an unknown start are placed here.
        days: How long a period to read.
        tz: The zone of times that state none.
        map: Names and units of unfamiliar columns, as for `read`.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        A reading whose frame has `time`, perhaps `device`, and the channels of docs/telemetry.md.
    """
    return read_mapped(sources, Map(read_map(map)), bucket=bucket, start=start, days=days, tz=tz, progress=progress)


def read_mapped(
    sources: str | Path | Sequence[str | Path],
    mapping: Map,
    *,
    bucket: str | None = None,
    start: Any = None,
    days: float | None = None,
    tz: str | None = None,
    progress: Progress | None = None,
) -> Reading:
    readings = []
    if tz := tz or mapping.setting("tz"):
        zone(tz)
    if days is not None and not 0 < days <= 36_600:
        raise InputError(f"--days must lie above 0 and at most 36,600, not {days:g}.")
    for source in [sources] if isinstance(sources, str | Path) else sources:
        if is_url(source):
            from racktwin.telemetry.influx.client import Server
            from racktwin.telemetry.influx.reader import read_server

            readings.append(read_server(Server(str(source), bucket or ""), mapping, start, days, progress))
        else:
            readings.append(_from_file(source, mapping, tz))
    if not readings:
        raise InputError("Give telemetry with --telemetry: a file, or the address of InfluxDB.")
    reading = _joined(readings)
    mapping.check_taken(reading.title, ", ".join(f"{name!r}" for name in reading.ignored[:30]))
    if reading.relative and start is not None:
        reading.frame, reading.relative = reading.frame.assign(time=reading.times + (utc(start) - _EPOCH)), False
    clean(reading)
    first = reading.times.iloc[0] if start is None else utc(start)
    outside = (reading.times < first) | (reading.times >= first + pd.Timedelta(days=days or 36_600))
    if outside.all():
        raise InputError(
            f"{reading.title}: it covers {reading.times.iloc[0]:%Y-%m-%d %H:%M} to "
            f"{reading.times.iloc[-1]:%Y-%m-%d %H:%M} "
            "UTC, and none of that lies in --start and --days."
        )
    reading.skip(outside, "outside --start and --days")
    return reading.finish()
