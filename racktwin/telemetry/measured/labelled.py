"""Series that carry their labels with them: Prometheus's JSON replies, and Grafana's columns."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import Gatherer
from racktwin.telemetry.measured.wide import table_times
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.result import Reading

_COLUMN = re.compile(r"\s*([^{}]*?)\s*\{(.*[=:].*)\}\s*", re.DOTALL)
_LABEL = re.compile(r'([\w.]+)\s*[=:]\s*(?:"((?:\\.|[^"\\])*)"|([^,]*))')
_UNNAMED = "value"
"""The name of a series that a query has computed."""


def is_prometheus_reply(document: Any) -> bool:
    data = document.get("data") if isinstance(document, dict) else None
    return isinstance(document, dict) and ("errorType" in document or (isinstance(data, dict) and "resultType" in data))


def read_prometheus_reply(document: dict[str, Any], path: Path, mapping: Map) -> Reading:
    """Read a saved reply of /api/v1/query_range or /api/v1/query."""
    if document.get("status") == "error" or document.get("isPartial"):
        raise InputError(f"{path}: this reply is not whole: {document.get('error', 'the server marked it partial')}")
    gatherer = Gatherer(mapping, path)
    for series in document["data"]["result"]:
        labels = {str(key): str(value) for key, value in series["metric"].items()}
        points = np.array(series["values"] if "values" in series else [series["value"]], float).reshape(-1, 2)
        seconds, values = points[np.isfinite(points).all(axis=1) & (np.abs(points[:, 0]) < 7e9)].T
        gatherer.add(labels.pop("__name__", _UNNAMED), "value", labels, np.round(seconds * 1e6), values)
    return gatherer.reading(
        path, "Prometheus reply", [f"the server warned: {text}" for text in document.get("warnings", ())]
    )


def split_labels(text: str) -> tuple[str, dict[str, str]]:
    """Return the name and the labels of a series that is written as `name{label="value", ...}`."""
    name, inside = match.groups() if (match := _COLUMN.fullmatch(text)) else (text, "")
    return name, {key: re.sub(r"\\(.)", r"\1", quoted) or bare.strip() for key, quoted, bare in _LABEL.findall(inside)}


def has_labelled_columns(table: Table) -> bool:
    return any(_COLUMN.fullmatch(column) for column in table.cells.columns)


def read_labelled_columns(table: Table, mapping: Map, tz: str | None) -> Reading:
    """Read columns such as `DCGM_FI_DEV_POWER_USAGE{gpu="0"}` or `nvidia_smi.power_draw {index: 0}`."""
    columns = Columns(table, [("time", text) for text in mapping.sources("time")], tz, taken=mapping.taken)
    times, gatherer = table_times(columns, mapping, None), Gatherer(mapping, table.path)
    timed = Reading(table.path, "telemetry", "", times.utc.to_frame(), skipped=dict(table.skipped))
    timed.skip_bad(times.utc.isna(), "no valid time")
    for column in table.cells.columns.drop(columns.used["time"].split(" + "), errors="ignore"):
        name, labels = split_labels(column)
        name = labels.pop("__name__", name or _UNNAMED)
        measurement, field = name.rsplit(".", 1) if "." in name else (name, "value")
        if not gatherer.candidates(measurement, field):
            gatherer.ignored.add(name)
            continue
        found = columns.quantity(column, lambda _: False, signals=True)
        units = pd.Series(found.unit, found.values.index)[timed.frame.index]
        for unit, values in found.values[units.index].groupby(units):
            times_us = times.utc[values.index].astype("int64").to_numpy()
            gatherer.add(measurement, field, labels, times_us, values.to_numpy(), str(unit))
    reading = gatherer.reading(table.path, "labelled columns", columns.notes)
    reading.skipped, reading.relative = timed.skipped, times.relative
    return reading
