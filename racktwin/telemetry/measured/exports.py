"""Text exports of time-series systems: line protocol, InfluxDB's annotated CSV, and Prometheus text."""

import io
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import Gatherer
from racktwin.telemetry.readers.parsing.times import read_times, ticks_per_second
from racktwin.telemetry.readers.parsing.zones import Clock
from racktwin.telemetry.readers.result import MOST_UNREADABLE, Reading
from racktwin.wording import counted

Key = tuple[str, str, tuple[tuple[str, str], ...]]
_NAME = r"(?:\\.|[^,= \\])++"
_VALUE = r'"(?:\\.|[^"\\])*+"|[^, "]++'
_LINE = re.compile(rf"((?:\\.|[^ \\])++) ({_NAME}=(?:{_VALUE})(?:,{_NAME}=(?:{_VALUE}))*+)(?: (-?\d{{1,19}}))?")
_FIELD, _TAG = re.compile(rf"({_NAME})=({_VALUE})"), re.compile(rf",({_NAME})=((?:\\.|[^,\\])++)")
_PROMETHEUS = re.compile(r"[a-zA-Z_:][\w:]*(\{.*\})?[ \t]+([-+.\deE]+|NaN|[-+]Inf)([ \t]+[\d.]+)?")
_WORDS = {**dict.fromkeys(("t", "true", '"yes"'), 1.0), **dict.fromkeys(("f", "false", '"no"'), 0.0)}
_NOT_TAGS = {"result", "table", "_start", "_stop", "_time", "_value", "_field", "_measurement"}


def _first_line(text: str) -> str:
    lines = (line.strip() for line in text[:200_000].split("\n"))
    return next((line for line in lines if line and not line.startswith(("#", "CREATE DATABASE"))), "")


def format_of(text: str) -> str | None:
    """Return which of these exports a text is, if any."""
    line = _first_line(text)
    if {"_time", "table"} <= set(line.split(",")) or text.startswith(("#datatype", "#group")):
        return "annotated CSV"
    if _PROMETHEUS.fullmatch(line) and ("{" in line or text.startswith(("# HELP", "# TYPE", "DCGM_"))):
        return "Prometheus text"
    return "line protocol" if _LINE.fullmatch(line) else None


def _plain(name: str) -> str:
    return re.sub(r"\\([,= ])", r"\1", name) if "\\" in name else name


def _number(text: str) -> float | None:
    try:
        return float(text[:-1] if text[-1] in "iu" else text)
    except ValueError:
        return _WORDS.get(text.lower())


def _line_protocol(text: str, path: Path, skipped: dict[str, int]) -> dict[Key, list[tuple[float, float]]]:
    series: dict[Key, list[tuple[float, float]]] = defaultdict(list)
    heads: dict[str, tuple[str, tuple[tuple[str, str], ...]]] = {}
    lines, bad = text.split("\n"), []
    for at, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(("#", "CREATE DATABASE")):
            continue
        if not (match := _LINE.fullmatch(line)):
            bad.append(at)
            continue
        head, fields, stamp = match.groups()
        if head not in heads:
            name = re.split(r"(?<!\\),", head, maxsplit=1)[0]
            heads[head] = _plain(name), tuple((_plain(k), _plain(v)) for k, v in _TAG.findall(head[len(name) :]))
        for key, value in _FIELD.findall(fields):
            if (number := _number(value)) is not None:
                series[heads[head][0], _plain(key), heads[head][1]].append(
                    (_microseconds(int(stamp)) if stamp else np.nan, number)
                )
    if len(bad) > max(MOST_UNREADABLE * len(lines), 1):
        others = f"{'is' if len(bad) == 2 else 'are'} {counted(len(bad) - 1, 'other line')}"
        raise InputError(f"{path}, line {bad[0]}: this is not line protocol, nor {others}.")
    skipped |= {f"not line protocol (first on line {bad[0]})": len(bad)} if bad else {}
    return series


def _microseconds(stamp: int) -> int:
    """A file does not say its precision, so a time's size has to."""
    return stamp * 10**6 // ticks_per_second(stamp)


def _prometheus(text: str, path: Path) -> dict[Key, list[tuple[float, float]]]:
    from prometheus_client.parser import text_string_to_metric_families

    series: dict[Key, list[tuple[float, float]]] = defaultdict(list)
    # Without its TYPE lines the parser leaves counters' names as they are.
    samples = "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#"))
    try:
        for family in text_string_to_metric_families(samples):
            for sample in family.samples:
                time_us = np.nan if sample.timestamp is None else _microseconds(round(1000 * float(sample.timestamp)))
                series[sample.name, "value", tuple(sample.labels.items())].append((time_us, float(sample.value)))
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError(f"{path}: not valid Prometheus text ({str(error)[:200]}).") from None
    return series


def _annotated(text: str, path: Path, gatherer: Gatherer) -> None:
    """Each table has its own header. One without `_field` is pivoted, and its numeric columns are its fields."""
    for block in re.split(r"\n\s*\n|\n(?=#group|#datatype)", text):
        annotations = {row.split(",")[0]: row.split(",") for row in block.split("\n")[:4] if row.startswith("#")}
        body = re.sub(r"\A\s*(#.*(\n|\Z))*", "", block)
        if not body.strip():
            continue
        try:
            table = pd.read_csv(io.StringIO(body), dtype="str", keep_default_na=False, index_col=False)
        except ValueError as error:
            raise InputError(f"{path}: not valid annotated CSV ({str(error).strip()}).") from None
        if "error" in table and "_time" not in table:
            raise InputError(f"{path}: the export ends in an error, so it is not whole: {' '.join(table['error'])}")
        if "_time" not in table:
            raise InputError(f"{path}: a table has no _time column. Keep it in the query.")
        table = table.fillna("").loc[lambda rows: rows["_time"] != "_time"]
        if table.empty:
            continue
        times = read_times(table["_time"], str(path)).placed(Clock(str(path), "UTC", events=True)).utc
        if times.isna().any():
            raise InputError(
                f"{path}: {table['_time'][times.isna().idxmax()]!r} is not a time. Was the export cut short?"
            )
        kinds = dict(zip(table.columns, annotations.get("#datatype", ()), strict=False))
        others = [name for name in table.columns if name not in _NOT_TAGS and not name.startswith("Unnamed")]
        numeric = [
            n for n in others if (kinds[n] != "string" if n in kinds else _number(table[n].max() or "x") is not None)
        ]
        fields = ["_value"] if "_value" in table else numeric
        keys = [name for name in ("_measurement", "_field", *others) if name in table and name not in fields]
        for values, rows in table.groupby(keys or np.zeros(len(table))):
            tags = dict(zip(keys, values if keys else (), strict=True))
            measurement, own = tags.pop("_measurement", ""), tags.pop("_field", "value")
            for name in fields:
                numbers = pd.to_numeric(rows[name].replace({"true": "1", "false": "0"}), errors="coerce").to_numpy(
                    float
                )
                gatherer.add(
                    measurement,
                    own if name == "_value" else name,
                    tags,
                    times[rows.index].astype("int64").to_numpy(),
                    numbers,
                )


def read_export(text: str, path: Path, form: str, mapping: Map) -> Reading:
    """Return an export's channels as they stand, with only blank markers taken out."""
    gatherer, notes, skipped = Gatherer(mapping, path), set(), dict[str, int]()
    if form == "annotated CSV":
        _annotated(text, path, gatherer)
    else:
        series = _prometheus(text, path) if form == "Prometheus text" else _line_protocol(text, path, skipped)
        for (measurement, name, tags), points in series.items():
            times_us, values = np.array(points, np.float64).T
            if np.isnan(times_us).any():
                notes.add("readings without a time get the time at which the file was last changed")
                times_us = np.nan_to_num(times_us, nan=int(path.stat().st_mtime) * 1e6)
            sane = np.abs(times_us) < 7e15
            skipped |= {} if sane.all() else {"no valid time": skipped.get("no valid time", 0) + int((~sane).sum())}
            gatherer.add(
                measurement, name, dict(tags), times_us[sane], np.where(np.isinf(values), np.nan, values)[sane]
            )
    reading = gatherer.reading(path, form, notes)
    reading.skipped = skipped
    return reading
