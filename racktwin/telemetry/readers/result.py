"""What a reader returns: a frame in Racktwin's columns, and an account of how it got there."""

import json
import shlex
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.coverage import Coverage
from racktwin.telemetry.measured.tenancy import Tenancy
from racktwin.telemetry.readers.parsing.labels import separating

MOST_UNREADABLE = 0.1
"""A file is refused when more than this share of its rows cannot be read."""
_MOST_LISTED = 12


@dataclass
class Reading:
    """What was read from a file. A column's unit is the end of its name, and times are in UTC.

    Attributes:
        path: The file.
        kind: "jobs", "weather", "carbon", "price" or "telemetry".
        format: What the file was recognised as.
        frame: Its rows, in Racktwin's columns.
        used: The file's column behind each of those.
        skipped: Rows left out, counted by reason.
        notes: What had to be decided, as sentences.
        currency: Of prices.
        carbon_basis: "average" or "marginal", for carbon.
        typical_year: Whether it is weather that stands for any year.
        relative: Whether its times count from an unknown start.
        cleaned: Readings of telemetry that were mended or made missing, counted by what was wrong.
        ignored: Columns and series of telemetry that are no channel.
        name: What it is called, where that is not one file's name.
        unmatched: Entries of the map that had no effect here.
        tenancy: For telemetry, each device's server and the jobs that its labels name.
    """

    path: Path
    kind: str
    format: str
    frame: pd.DataFrame
    used: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    currency: str | None = None
    carbon_basis: str | None = None
    typical_year: bool = False
    relative: bool = False
    cleaned: dict[str, int] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    name: str | None = None
    unmatched: list[tuple[str, str]] = field(default_factory=list)
    tenancy: Tenancy = field(default_factory=Tenancy)

    @property
    def title(self) -> str:
        return self.name or self.path.name

    @property
    def times(self) -> pd.Series:
        return self.frame["submit" if self.kind == "jobs" else "time"]

    def skip(self, rows: pd.Series, reason: str) -> None:
        """Leave out rows that are valid but of no use, and count them."""
        rows = rows.reindex(self.frame.index, fill_value=False)
        if rows.any():
            self.skipped[reason] = self.skipped.get(reason, 0) + int(rows.sum())
            self.frame = self.frame[~rows]

    def skip_bad(self, rows: pd.Series, reason: str) -> None:
        """Leave out a few unreadable rows and say where they start; refuse the file if they are many."""
        rows = rows.reindex(self.frame.index, fill_value=False)
        if rows.sum() > MOST_UNREADABLE * len(rows):
            raise InputError(
                f"{self.path}, line {rows.idxmax()}: {reason}, in {rows.sum()} of {len(rows)} rows. "
                "Mend them, or name the right column with --map."
            )
        if rows.any():
            self.skip(rows, f"{reason} (first on line {rows.idxmax()})")

    def finish(self) -> "Reading":
        """Put the rows in time order, and refuse a file that has none left."""
        if self.frame.empty:
            reasons = "; ".join(f"{count} {reason}" for reason, count in self.skipped.items())
            raise InputError(f"{self.path}: no usable {self.kind} rows" + (f" ({reasons})." if reasons else "."))
        self.frame = self.frame.sort_values(self.times.name, kind="stable").reset_index(drop=True)
        return self

    def account(self) -> list[str]:
        """Return the columns used, the decisions and the skipped rows, as short sentences."""
        renamed = [f"{name} from {column!r}" for name, column in self.used.items() if name != column]
        skipped = [f"skipped {count:,}: {reason}" for reason, count in self.skipped.items()]
        cleaned = [f"cleaned {count:,}: {what}" for what, count in self.cleaned.items()]
        more = f" and {len(self.ignored) - _MOST_LISTED} more" if len(self.ignored) > _MOST_LISTED else ""
        ignored = [f"ignored {', '.join(self.ignored[:_MOST_LISTED])}{more}"] if self.ignored else []
        return [*([", ".join(renamed)] if renamed else []), *self.notes, *skipped, *cleaned, *ignored]

    def summary(self) -> dict[str, Any]:
        """Return what `racktwin inspect` shows."""
        numeric = self.frame.select_dtypes("number")
        described = {
            name: {
                **{
                    stat: None if pd.isna(value := getattr(column, stat)()) else float(value)
                    for stat in ("mean", "min", "max")
                },
                "missing": int(column.isna().sum()),
            }
            for name, column in numeric.items()
        }
        extras: dict[str, Any] = {key: value for key in ("currency", "carbon_basis") if (value := getattr(self, key))}
        if self.kind == "telemetry":
            coverage = Coverage()
            coverage.add(self.frame)
            extras |= {"cleaned": self.cleaned, "ignored": self.ignored, **coverage.summary()}
        return {
            "file": str(self.path),
            "kind": self.kind,
            "format": self.format,
            "rows": len(self.frame),
            "skipped": sum(self.skipped.values()),
            "skipped_by_reason": self.skipped,
            "start": self.times.iloc[0].isoformat(),
            "end": self.times.iloc[-1].isoformat(),
            "columns": described,
            "used": self.used,
            "notes": self.notes,
            **extras,
        }


def check_map(readings: Sequence[Reading], only: Container[str] | None = None) -> None:
    """Refuse an entry of a map, of any name or `only` of these, that had no effect on any file that it served."""
    for name, text in readings[0].unmatched if readings else ():
        if (only is None or name in only) and all((name, text) in reading.unmatched for reading in readings):
            offered = [*readings[0].used.values(), *readings[0].ignored]
            hint = " Write a condition as in keep=Area == 'DE'." if name == "keep" else ""
            raise InputError(
                f"{', '.join(reading.title for reading in readings)}: nothing there matches {name} = {text!r}, so that "
                f"entry of the map has no effect.{hint}"
                + (f" It has: {', '.join(map(repr, offered[:30]))}." if offered else "")
            )


def finish_series(reading: Reading, cells: pd.DataFrame | None = None) -> Reading:
    """Drop a time series' rows without a time and its repeats. Repeats that differ mean several series in one file.

    `cells` are the table's, in which the labels of those series are looked for.
    """
    reading.skip_bad(reading.frame["time"].isna(), "no valid time")
    reading.skip(reading.frame.duplicated(), "repeated row")
    times, values = reading.frame["time"], reading.frame.drop(columns="time")
    reading.skip(times.duplicated(keep=False) & values.isna().all(axis=1), "repeated row")
    if cells is not None and reading.frame["time"].duplicated().any():
        others = cells[[name for name in cells.columns if name not in reading.used.values()]]
        if labels := separating(others, reading.frame["time"]):
            names, label = cells[labels[0]].astype(str).unique(), labels[0]
            choice = (
                f"keep={label if label.isidentifier() else f'`{label}`'} == {json.dumps(names[0], ensure_ascii=False)}"
            )
            raise InputError(
                f"{reading.path}: it holds several series, told apart by {' and '.join(map(repr, labels))} "
                f"({', '.join(names[:6])}). Choose one: --map {shlex.quote(choice)}."
            )
    reading.skip_bad(reading.frame["time"].duplicated(), "a time that an earlier row has with another value")
    if len(reading.frame) and reading.frame.drop(columns="time").isna().all(axis=None):
        raise InputError(f"{reading.path}: no {reading.kind} values.")
    return reading.finish()
