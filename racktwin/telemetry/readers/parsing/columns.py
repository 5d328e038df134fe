"""Finding a table's columns by their usual names or by the user's map, and converting their units."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.config import read_toml
from racktwin.errors import InputError, suggest
from racktwin.telemetry.measured.channels import CHANNELS, is_channel
from racktwin.telemetry.readers.parsing.expressions import Expression
from racktwin.telemetry.readers.parsing.quantities import Quantity, split_units, unit_column
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.time_columns import column_times
from racktwin.telemetry.readers.parsing.times import DATE_ORDERS, Times
from racktwin.telemetry.readers.parsing.units import SECONDS, Units, plain, unit_in_name
from racktwin.telemetry.readers.parsing.values import as_text, clock_seconds, numbers, plain_numbers, switches
from racktwin.telemetry.readers.parsing.zones import Clock
from racktwin.telemetry.readers.result import MOST_UNREADABLE
from racktwin.wording import counted

NAMES: dict[str, str] = {
    "time": "time timestamp datetime date_time time_utc datetime_utc timestamp_utc point_time from interval_start "
    "start_time utc_time local_time utc date t hourutc hour_utc mtu period_start start_date settlement_date "
    "delivery_date datetime_beginning_utc interval_end period_end hour_ending",
    "submit": "submit submit_time submitted submission submission_time submit_at arrival arrival_time timestamp "
    "creation_time created time submit_unix",
    "start": "start start_time started scheduled_time",
    "end": "end end_time ended finish finish_time deletion_time",
    "duration_s": "duration runtime run_time elapsed run",
    "wait_s": "wait wait_time waited queue_time",
    "gpus": "gpus num_gpus num_gpu gpu_num gpu_count n_gpus ngpus gpu",
    "id": "id job_id jobid name job",
    "limit_s": "limit time_limit timelimit requested_time walltime wall_time",
    "deadline": "deadline",
    "kind": "kind",
    "workload": "workload",
    "gpu_util": "gpu_util gpu_utilization gpu_utilisation",
    "team": "team account project vc cluster user",
    "user": "user user_name username user_id uid",
    "job_id": "job_id_raw jobidraw slurm_job_id job_id jobid",
    "gpu_type": "gpu_type gpu_model gpu_spec gres_type",
    "partition": "partition",
    "cpus": "cpus num_cpus ncpus cpu_num cpu_count alloccpus cores",
    "nodes": "nodes num_nodes nnodes node_num node_count",
    "node_list": "node_list nodelist",
    "priority": "priority",
    "flex": "flex flex_class",
    "mean_gpu_w": "gpu_w mean_gpu_w",
    "site": "site",
    "allowed_sites": "allowed_sites",
    "data_gb": "data_gb",
    "max_latency_ms": "max_latency_ms",
    "shards_per_gpu": "",
    "mps_per_gpu": "",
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
SETTINGS = ("device", "repeats", "keep", "header", "tz")
"""A map's entries that name no quantity."""
REPEATS = ("sum", "mean", "devices")
_TIME_SUFFIXES = dict.fromkeys(("s", "ms", "utc", "gmt", "sec", "seconds"), (1.0, 0.0))
_TIME_UNITS = (*SECONDS, *DATE_ORDERS, "serial", "utc", "start", "end")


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
    for name, text in pairs:
        if name not in (*NAMES, *SETTINGS) and not is_channel(name):
            raise InputError(
                f"--map: {name!r} is not a name that Racktwin reads. {suggest(name, [*NAMES, *SETTINGS, *CHANNELS])}"
            )
        if name == "repeats" and text not in REPEATS:
            raise InputError(f"--map repeats={text}: give one of {', '.join(REPEATS)}.")
    return pairs


@dataclass
class Columns:
    """A table seen through the user's map. It remembers the columns used, the entries `taken`, and its decisions."""

    table: Table
    mapping: list[tuple[str, str]] = field(default_factory=list)
    tz: str | None = None
    used: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    taken: set[tuple[str, str]] = field(default_factory=set)

    def matching(self, name: str) -> list[str]:
        """Return the column of this name however it is spelled, or with * in the name all that fit."""
        names = list(self.table.cells.columns)
        if "*" in name and name not in names:
            return [column for column in names if re.fullmatch(".*".join(map(re.escape, name.split("*"))), column)]
        return [name] if name in names else [column for column in names if plain(column) == plain(name)][:1]

    def mapped(self, name: str) -> tuple[str, str] | None:
        """Return the column that the map gives for a name, and the unit that it gives or ''."""
        wanted = [text for key, text in self.mapping if key == name]
        for text in wanted:
            for column, unit in ((text, ""), text.rpartition(":")[::2]):
                if found := self.matching(column):
                    self.taken.add((name, text))
                    return found[0], unit.strip()
        # One map serves all of a run's files, and each has its own time column.
        if wanted and name != "time":
            raise InputError(f"{self.table.path}: no column {wanted[0]!r} for {name}. It has: {self.listing}.")
        return None

    def find(self, name: str, units: Units | None = None) -> tuple[str, str] | None:
        """Return the column for a name, and the plain spelling of the unit that its header states or ''."""
        if mapped := self.mapped(name):
            return mapped[0], unit_in_name(mapped[0], units) if units else ""
        by_plain = {plain(column): column for column in reversed(self.table.cells.columns)}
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

    def _numbers(self, column: str, cells: pd.Series) -> pd.Series:
        values = numbers(cells, self.table.decimal_comma, self.where(column))
        if pd.api.types.is_numeric_dtype(cells):
            return values
        wrong = as_text(cells[values.isna()]).loc[lambda text: text != ""]
        if len(wrong) > MOST_UNREADABLE * len(cells):
            others = f", nor {'is' if len(wrong) == 2 else 'are'} {counted(len(wrong) - 1, 'other')}" * (len(wrong) > 1)
            raise InputError(f"{self.where(column)}, line {wrong.index[0]}: {wrong.iloc[0]!r} is not a number{others}.")
        if len(wrong):
            found = counted(len(wrong), f"cell of {column!r} is not a number", f"cells of {column!r} are not numbers")
            self.note(f"{found} (first on line {wrong.index[0]})")
        return values

    def note(self, sentence: str) -> None:
        self.notes += [] if sentence in self.notes else [sentence]

    def raw_numbers(self, name: str, column: str) -> pd.Series:
        """Return a column's numbers as they stand. A few cells that are no numbers count as missing."""
        self.used[name] = column
        return self._numbers(column, self.table.cells[column])

    def quantity(
        self, column: str, fits: Callable[[str], bool], mapped: str = "", named: str = "", *, signals: bool = False
    ) -> Quantity:
        """Return a column's numbers with their units.

        Args:
            column: Its name.
            fits: Whether a unit is one of this quantity's.
            mapped: The unit that the map gives.
            named: The unit that the column's name states.
            signals: Read yes, no and hexadecimal as numbers too, and nvidia-smi's [Not Supported] as blank.
        """
        cells, by_row = self.table.cells[column], None
        if (values := plain_numbers(cells, self.table.decimal_comma)) is None:
            text, by_row = split_units(switches(cells) if signals else cells)
            values = self._numbers(column, text)
        if not named and (by_row is None or not by_row.any()):
            by_row = unit_column(self.table, column, fits)
        return Quantity.of(values, by_row, mapped, named, self.where(column))

    def number(self, name: str, units: Units | None = None) -> tuple[pd.Series, bool] | None:
        """Return a column in Racktwin's unit, and whether the file stated its unit.

        A map may give a number in place of a column, for a quantity that the file lacks.
        """
        for key, text in self.mapping:
            if key == name and re.fullmatch(r"\d+(\.\d+)?", text) and text not in self.table.cells:
                self.used[name] = f"the constant {text}"
                self.taken.add((name, text))
                return pd.Series(float(text), index=self.table.cells.index), False
        if (found := self.find(name, units)) is None:
            return None
        column, mapped = found[0], (self.mapped(name) or ("", ""))[1]
        if not units:
            return self.raw_numbers(name, column), bool(mapped or found[1])
        self.used[name] = column
        if units is SECONDS and as_text(self.table.cells[column]).str.contains(":", regex=False).any():
            return clock_seconds(self.table.cells[column]), True

        def conversion(unit: str) -> tuple[float, float]:
            if plain(unit) not in units:
                raise InputError(
                    f"{self.where(column)}: {unit!r} is not a unit of {name}. "
                    f"Give one with --map {name}='{column}:UNIT'. {suggest(plain(unit), units)}"
                )
            return units[plain(unit)]

        quantity = self.quantity(column, lambda unit: plain(unit) in units, mapped, found[1])
        return quantity.to(conversion), bool(quantity.units)

    def computed(
        self, expression: Expression, series: pd.Series | None = None, read: Callable[[str], pd.Series] | None = None
    ) -> Any:
        """Return an expression's value, or None if the table lacks one of its columns.

        `series` says which rows are neighbours, and `read` gives a column's numbers.
        """
        if not all(self.matching(name) for name in expression.names):
            return None
        read = read or (lambda column: self.quantity(column, lambda _: False, signals=True).values)
        return expression.value(
            lambda name: [read(column) for column in self.matching(name)],
            lambda name: self.table.cells[self.matching(name)[0]].astype("string").fillna("").str.strip(),
            series,
        )

    def times(
        self,
        name: str,
        *,
        fallback_tz: str | None = None,
        events: bool = False,
        series: pd.Series | None = None,
        instants: bool = False,
    ) -> Times | None:
        """Return a column of times. A zone that the file states outranks `--tz`, which outranks `fallback_tz`."""
        counted = {unit: SECONDS[unit] for unit in ("min", "minutes", "h", "hours")} if name == "time" else {}
        if (found := self.find(name, {**_TIME_SUFFIXES, **counted})) is None:
            return None
        column, unit = found[0], plain((self.mapped(name) or ("", ""))[1])
        if unit and unit not in _TIME_UNITS:
            raise InputError(f"--map {name}: {unit!r} does not say how times are written. {suggest(unit, _TIME_UNITS)}")
        clock = Clock(self.where(column), self.tz, fallback_tz, series=series, events=events)
        unit = unit or unit_in_name(column, SECONDS)
        times, self.used[name] = column_times(self.table, column, unit, clock, instants=instants)
        for sentence in times.notes:
            self.note(sentence)
        return times

    def with_rows(self, rows: pd.Series, reason: str) -> "Columns":
        """Return the same without the other rows, which are counted."""
        skipped = self.table.skipped | ({} if rows.all() else {reason: int((~rows).sum())})
        return replace(self, table=replace(self.table, cells=self.table.cells[rows], skipped=skipped))
