"""Giving a table of telemetry a column for each channel and a row for each device and time."""

import re
from dataclasses import replace

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.channels import recognise
from racktwin.telemetry.measured.devices import first_column
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.values import as_text

GPU_COLUMN = re.compile(r"(?i)gpu[ _-]?(\d+)[ _./-]+(.+)")
_MOST_METRICS = 500


def long_columns(table: Table) -> tuple[str, str] | None:
    """Return the columns of the metric and of its value, in a table that has a row for each reading."""
    metric = first_column(table, "metric metric_name channel variable sensor point parameter field measurement name")
    value = first_column(table, "value reading")
    return (metric, value) if metric and value else None


def by_metric(table: Table, metric: str, value: str) -> Table:
    """Give a long table a column for each metric. Its rows stay apart."""
    cells, unit = table.cells, first_column(table, "unit units")
    labels, values = as_text(cells[metric]), cells[value]
    if labels.nunique() > _MOST_METRICS:
        raise InputError(f"{table.path}: column {metric!r} names over {_MOST_METRICS} metrics. Export fewer.")
    if unit:
        units = as_text(cells[unit])
        mixed = units.groupby(labels).transform("nunique") > 1
        labels = labels.where(mixed, (labels + " (" + units + ")").str.removesuffix(" ()"))
        if mixed.any():
            values = as_text(values).where(lambda text: ~mixed | (text == ""), as_text(values) + " " + units)
    rest = cells.drop(columns=[name for name in (metric, value, unit) if name])
    spread = {label: values.where(labels == label) for label in labels.unique() if label not in rest}
    return replace(table, cells=pd.concat([rest, pd.DataFrame(spread)], axis=1))


def by_gpu(table: Table) -> Table:
    """Give a table with columns for each GPU, such as `GPU0 Power`, a row for each."""
    cells = table.cells
    own = {column: match for column in cells.columns if (match := GPU_COLUMN.fullmatch(column))}
    if not any(recognise(f"gpu_{match[2]}") for match in own.values()):
        return table
    parts = [cells.drop(columns=list(own))]
    keys = parts[0][[column for column in parts[0].columns if not recognise(column)]]
    for number in dict.fromkeys(match[1] for match in own.values()):
        names = {column: f"gpu_{match[2]}" for column, match in own.items() if match[1] == number}
        parts.append(pd.concat([keys, cells[list(names)].rename(columns=names)], axis=1).assign(index=number))
    return replace(table, cells=pd.concat(parts if keys.shape != parts[0].shape else parts[1:], ignore_index=True))
