"""Finding a table's columns by their usual names or by the user's map, and converting their units."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from racktwin.config import read_toml
from racktwin.errors import InputError, suggest
from racktwin.telemetry.measured.channels import CHANNELS, is_channel
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.times import Times, parse_times
from racktwin.telemetry.readers.parsing.units import SECONDS, SHARE, Units, plain
from racktwin.telemetry.readers.parsing.values import as_text, clock_seconds, numbers
from racktwin.telemetry.readers.result import MOST_UNREADABLE

NAMES: dict[str, str] = {
    "time": "time timestamp datetime date_time time_utc datetime_utc timestamp_utc point_time from interval_start "
    "start_time local_time utc date t",
    "submit": "submit submit_time submitted submission submission_time submit_at arrival arrival_time timestamp "
    "creation_time created time",
    "start": "start start_time started scheduled_time",
    "end": "end end_time ended finish finish_time deletion_time",
    "duration_s": "duration runtime run_time elapsed",
    "gpus": "gpus num_gpus num_gpu gpu_num gpu_count n_gpus ngpus gpu",
    "id": "id job_id jobid name job",
    "limit_s": "limit time_limit timelimit requested_time walltime",
    "deadline": "deadline",
    "kind": "kind",
    "gpu_util": "gpu_util gpu_utilization gpu_utilisation",
    "team": "team account project vc cluster user",
    "site": "site",
    "allowed_sites": "allowed_sites",
    "data_gb": "data_gb",
    "max_latency_ms": "max_latency_ms",
    "prompt_tokens": "prompt_tokens contexttokens context_tokens input_tokens request_tokens",
    "output_tokens": "output_tokens generatedtokens generated_tokens completion_tokens response_tokens",
    "dry_bulb_c": "dry_bulb drybulb temperature_2m temperature_2m_mean dry_bulb_temperature air_temperature "
    "outside_temperature outdoor_temperature temperature temp_air temp",
    "wet_bulb_c": "wet_bulb wetbulb wet_bulb_temperature_2m wet_bulb_temperature_2m_mean wet_bulb_temperature wbt",
    "humidity": "humidity relative_humidity_2m relativehumidity_2m relative_humidity_2m_mean relative_humidity rh",
    "dew_point_c": "dew_point dewpoint dew_point_2m dewpoint_2m dew_point_2m_mean dew_point_temperature temp_dew",
    "pressure": "pressure surface_pressure station_pressure",
    "carbon_g_per_kwh": "carbon_intensity carbonintensity carbon intensity moer co2 co2e co2_intensity emission_factor",
    "price_per_mwh": "price electricity_price day_ahead_price spot_price lmp",
}
"""Each name that a map may set, and the column names that are taken for it, best first."""
TELEMETRY_KEYS = ("device", "keep", "header", "tz")


def read_map(entries: Iterable[str] | Mapping[str, str]) -> list[tuple[str, str]]:
    """Return pairs of name and `Column[:unit]`, from `name=...` entries and TOML files of such keys."""
    pairs = list(entries.items()) if isinstance(entries, Mapping) else []
    for entry in () if isinstance(entries, Mapping) else entries:
        name, equals, column = entry.partition("=")
        if equals:
            pairs.append((name.strip(), column.strip()))
        elif Path(entry).is_file():
            pairs += [
                (name, str(column))
                for name, given in read_toml(Path(entry)).items()
                for column in (given if isinstance(given, list) else [given])
            ]
        else:
            raise InputError(f"--map {entry}: give name=Column, name=Column:unit, or a TOML file of such lines.")
    for name, _ in pairs:
        if name not in (*NAMES, *TELEMETRY_KEYS) and not is_channel(name):
            raise InputError(
                f"--map: {name!r} is not a name that Racktwin reads. "
                f"{suggest(name, [*NAMES, *TELEMETRY_KEYS, *CHANNELS])}"
            )
    return pairs


@dataclass
class Columns:
    """A table seen through the user's map. It remembers which columns were used, and what was decided."""

    table: Table
    mapping: list[tuple[str, str]] = field(default_factory=list)
    tz: str | None = None
    used: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def find(self, name: str, units: Units | None = None) -> tuple[str, str] | None:
        """Return the column for a name and the plain spelling of its unit ('' if none is stated)."""
        by_plain = {plain(column): column for column in reversed(self.table.cells.columns)}
        wanted = [text for key, text in self.mapping if key == name]
        for text in wanted:
            column, _, unit = text.rpartition(":")
            if plain(text) in by_plain:
                stated = (
                    unit for unit in sorted(units or (), key=len, reverse=True) if plain(text).endswith(f"_{unit}")
                )
                return by_plain[plain(text)], next(stated, "")
            if plain(column) in by_plain:
                return by_plain[plain(column)], plain(unit)
        # One map serves all of a run's files, and each has its own time column.
        if wanted and name != "time":
            raise InputError(f"{self.table.path}: no column {wanted[0]!r} for {name}. It has: {self.listing}.")
        for alias in NAMES[name].split():
            for spelled, column in reversed(by_plain.items()):
                bare = plain(re.sub(r"[(\[].*[)\]]", "", column))
                if bare == name != spelled:
                    return column, spelled.removeprefix(f"{name}_")
                unit = spelled.removeprefix(alias).strip("_")
                if spelled.startswith(alias) and (
                    bare == alias or (spelled.startswith(f"{alias}_") and unit in (units or ()))
                ):
                    return column, unit
        return None

    @property
    def listing(self) -> str:
        return ", ".join(repr(column) for column in self.table.cells.columns[:30])

    def missing(self, name: str) -> InputError:
        """Return the error for a column that is needed and absent."""
        return InputError(
            f"{self.table.path}: found no column for {name}. Name it with --map {name}=COLUMN. It has: {self.listing}."
        )

    def where(self, column: str) -> str:
        return f"{self.table.path}, column {column!r}"

    def text(self, name: str) -> pd.Series | None:
        """Return a column as text."""
        found = self.find(name)
        if found is None:
            return None
        self.used[name] = found[0]
        return as_text(self.table.cells[found[0]])

    def raw_numbers(self, name: str, column: str) -> pd.Series:
        """Return a column's numbers as they stand. A few cells that are no numbers count as missing."""
        self.used[name], cells = column, self.table.cells[column]
        values = numbers(cells, self.table.decimal_comma, self.where(column))
        if pd.api.types.is_numeric_dtype(cells):
            return values
        wrong = as_text(cells[values.isna()]).loc[lambda text: text != ""]
        if len(wrong) > MOST_UNREADABLE * len(cells):
            raise InputError(
                f"{self.where(column)}, line {wrong.index[0]}: {wrong.iloc[0]!r} is not a number, "
                f"nor are {len(wrong) - 1} others."
            )
        if len(wrong):
            self.notes.append(f"{len(wrong)} cells of {column!r} are not numbers (first on line {wrong.index[0]})")
        return values

    def number(self, name: str, units: Units | None = None) -> tuple[pd.Series, bool] | None:
        """Return a column in Racktwin's unit, and whether the file stated its unit.

        A map may give a number in place of a column, for a quantity that the file lacks.
        """
        for key, text in self.mapping:
            if key == name and re.fullmatch(r"\d+(\.\d+)?", text) and text not in self.table.cells:
                self.used[name] = f"the constant {text}"
                return pd.Series(float(text), index=self.table.cells.index), False
        found = self.find(name, units)
        if found is None:
            return None
        column, unit = found
        cells = self.table.cells[column]
        if units is SECONDS and as_text(cells).str.contains(":", regex=False).any():
            self.used[name] = column
            return clock_seconds(cells), True
        if units is SHARE and not unit and as_text(cells).str.endswith("%").any():
            unit = "percent"
        if (
            units
            and isinstance(cells.dtype, pd.StringDtype)
            and cells.head(20).str.contains(r"\d\s*°?[A-Za-z]+$").any()
        ):
            parts = as_text(cells).str.extract(r"^(.*\d)\s*(°?[A-Za-z]+)$")
            stated = {plain(one) for one in parts[1].dropna().unique()}
            if (
                len(stated) == 1
                and stated <= units.keys()
                and units.get(unit, units[min(stated)]) == units[min(stated)]
            ):
                self.table.cells[column], unit = parts[0].fillna(cells), stated.pop()
        if units and unit and unit not in units:
            raise InputError(
                f"{self.where(column)}: {unit!r} is not a unit of {name}. "
                f"Give one with --map {name}='{column}:UNIT'. {suggest(unit, units)}"
            )
        scale, offset = units[unit] if units and unit else (1.0, 0.0)
        return self.raw_numbers(name, column) * scale + offset, bool(unit)

    def _stated_zone(self, column: str) -> tuple[str | None, bool]:
        """Return the zone that the header or a zone column states, and whether they name any at all.

        A name such as CET or EST settles nothing, since people use it both with and without summer time.
        """
        if offset := re.search(r"\b(?:UTC|GMT)\s*([-+]\d\d?(?::?\d\d)?)?", column.upper().replace("_", " ")):
            return offset[1] or "UTC", True
        labels = re.findall(r"[(\[]([A-Z]{1,4}T|[Ll]ocal[^)]*|\w+/\w+)[)\]]", column)
        for name, cells in self.table.cells.items():
            labels += list(as_text(cells).unique()) if plain(name) in ("timezone", "time_zone", "tz") else []
        exact = len(set(labels)) == 1 and re.fullmatch(r"[A-Z]\w+/[\w/]+|UTC|[-+]\d\d:\d\d", labels[0])
        return (labels[0] if exact else None), bool(labels)

    def times(self, name: str, *, fallback_tz: str | None = None, events: bool = False) -> Times | None:
        """Return a column of times. Its own header outranks `--tz`, which outranks `fallback_tz`."""
        found = self.find(name, {"s": (1, 0), "ms": (1, 0), "utc": (1, 0)})
        if found is None:
            return None
        column, unit = found
        cells = self.table.cells[column]
        self.used[name] = column
        date = next((c for c in self.table.cells.columns if plain(c) == "date" and c != column), None)
        if date and as_text(cells).str.fullmatch(r"(\d\d?:[\d:.]+( ?[AaPp][Mm])?)?").all():
            cells = (as_text(self.table.cells[date]).str.removesuffix(" 00:00:00") + " " + as_text(cells)).rename(
                column
            )
            self.used[name] = f"{date} + {column}"
        stated, named = self._stated_zone(column)
        times = parse_times(
            cells, self.where(column), stated or self.tz or (None if named else fallback_tz), unit=unit, events=events
        )
        self.notes += [note for note in times.notes if note not in self.notes and not (stated and "no zone" in note)]
        return times
