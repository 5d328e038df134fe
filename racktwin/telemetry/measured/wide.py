"""Telemetry in a table: a column for each channel or GPU, or a row for each reading."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.channels import UNITS, Channel, channel, recognise
from racktwin.telemetry.measured.cleaning import BLANK, is_blank_marker
from racktwin.telemetry.measured.expressions import Expression
from racktwin.telemetry.measured.mapping import Map, split_unit
from racktwin.telemetry.readers import weather
from racktwin.telemetry.readers.parsing.columns import NAMES, Columns
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.units import CELSIUS, SHARE, plain
from racktwin.telemetry.readers.parsing.values import as_text, plain_numbers
from racktwin.telemetry.readers.result import Reading

_WEATHER = ("dry_bulb_c", "wet_bulb_c")
_WORDS = {"no": "0", "false": "0", "yes": "1", "true": "1"}
_SERIALS = "uuid gpu_uuid serial_number serial_no serial sn"
_HOSTS = "hostname host node server rack node_id machine machine_id"
_SLOTS = "device device_id index gpu_index gpu gpu_id disk disk_id drive"
_LABELS = f"{_SERIALS} {_HOSTS} {_SLOTS} id gpu_i_id".split()
_GPU_COLUMN = re.compile(r"(?i)gpu[ _-]?(\d+)[ _./-]+(.+)")


def first_column(table: Table, names: str) -> str | None:
    spelled = {plain(column): column for column in reversed(table.cells.columns)}
    return next((spelled[name] for name in names.split() if name in spelled), None)


def _long_columns(table: Table) -> tuple[str, str] | None:
    metric = first_column(table, "metric metric_name channel variable sensor point parameter field measurement name")
    value = first_column(table, "value reading")
    return (metric, value) if metric and value else None


def holds_telemetry(table: Table) -> bool:
    """Say whether a table has a channel that is not weather, or is a long table."""
    found = (recognise(_GPU_COLUMN.sub(r"gpu_\2", column)) for column in table.cells.columns)
    return _long_columns(table) is not None or any(one and one[0].name not in _WEATHER for one in found)


def _widened(table: Table) -> Table:
    """Give a long table a column for each metric, or a table with columns for each GPU a row for each."""
    cells = table.cells
    if long := _long_columns(table):
        unit, labels = first_column(table, "unit units"), as_text(cells[long[0]])
        if unit:
            labels = (labels + " (" + as_text(cells[unit]) + ")").str.removesuffix(" ()")
        if labels.nunique() > 500:
            raise InputError(f"{table.path}: column {long[0]!r} names over 500 metrics. Export fewer.")
        rest = cells.drop(columns=[name for name in (*long, unit) if name])
        spread = {label: cells[long[1]].where(labels == label) for label in labels.unique() if label not in rest}
        return replace(table, cells=pd.concat([rest, pd.DataFrame(spread)], axis=1))
    own = {column: match for column in cells.columns if (match := _GPU_COLUMN.fullmatch(column))}
    if not any(recognise(f"gpu_{match[2]}") for match in own.values()):
        return table
    parts = [cells.drop(columns=list(own))]
    keys = parts[0][[column for column in parts[0].columns if not recognise(column)]]
    for number in dict.fromkeys(match[1] for match in own.values()):
        names = {column: f"gpu_{match[2]}" for column, match in own.items() if match[1] == number}
        parts.append(pd.concat([keys, cells[list(names)].rename(columns=names)], axis=1).assign(index=number))
    return replace(table, cells=pd.concat(parts if keys.shape != parts[0].shape else parts[1:], ignore_index=True))


def _matching(table: Table, name: str) -> list[str]:
    names = list(table.cells.columns)
    if "*" in name and name not in names:
        return [column for column in names if re.fullmatch(".*".join(map(re.escape, name.split("*"))), column)]
    return [name] if name in names else [column for column in names if plain(column) == plain(name)][:1]


def _is_percent(values: pd.Series) -> bool:
    """A share is seldom above 1, and is not all whole numbers if it ever is."""
    above = values.between(1.5, 100).any()
    return bool((values > 1.5).mean() > 0.02 or (above and (values.dropna() % 1 == 0).all()))


def device_names(table: Table, mapping: Map) -> tuple[list[str], pd.Series] | None:
    """Return the columns that name a row's device, and those names."""
    wanted = mapping.sources("device")
    options = [[_matching(table, part.strip()) for part in text.split("+")] for text in wanted]
    columns = next(([found[0] for found in option] for option in options if all(option)), [])
    if not wanted:
        whole = first_column(table, _SERIALS)
        parts = [part for names in (_HOSTS, _SLOTS) if (part := first_column(table, names))]
        columns = [whole] if whole and (not parts or as_text(table.cells[whole]).nunique() > 1) else parts
    if not columns:
        return None
    texts = [table.cells[column].astype("string").fillna("").astype("str") for column in columns]
    return columns, texts[0] if len(texts) == 1 else texts[0].str.cat(texts[1:], sep="/").str.strip("/")


class _Sheet:
    """A table being read: its columns by the user's names, and the channels found so far."""

    def __init__(self, table: Table, mapping: Map, tz: str | None) -> None:
        self.table = replace(table, cells=table.cells.copy(deep=False))
        self.mapping, self.columns, self.cleaned = mapping, Columns(self.table, tz=tz), dict[str, int]()
        self.touched = set[str]()

    def matching(self, name: str) -> list[str]:
        return _matching(self.table, name)

    def numbers(self, column: str) -> tuple[pd.Series, str]:
        """Return a column's numbers, and the unit that its cells carry, as nvidia-smi's do."""
        cells, unit = self.table.cells[column], ""
        self.touched.add(column)
        if (quick := plain_numbers(cells, self.table.decimal_comma)) is not None:
            cells = quick
        else:
            text = as_text(cells)
            odd = text[text.str.contains(r"[A-Za-z%°\[]")]
            if len(odd):
                parts = odd.str.extract(r"^([-+\d.,]*\d)\s*([A-Za-z%°]{1,8})$")
                if parts[1].nunique() > 1:
                    raise InputError(f"{self.columns.where(column)}: its cells have several units. Give it one.")
                unit = next(iter(parts[1].dropna()), "")
                hexes = odd[odd.str.fullmatch(r"0x[0-9A-Fa-f]{1,16}")].map(lambda cell: str(int(cell, 16)))
                mended = parts[0].fillna(odd.str.lower().map(_WORDS)).fillna(hexes).fillna(odd)
                text[odd.index] = mended.mask(odd.str.startswith("["), "")
            cells = text
        one = Columns(replace(self.table, cells=cells.to_frame(column)), notes=self.columns.notes)
        values = one.raw_numbers(column, column)
        blank = is_blank_marker(values.to_numpy())
        if blank.any():
            self.cleaned[BLANK] = self.cleaned.get(BLANK, 0) + int(blank.sum())
        return values.mask(blank), unit

    def computed(self, text: str) -> Any:
        """Return an expression's value, or None if the table lacks one of its columns."""
        expression = Expression(text)
        if not all(self.matching(name) for name in expression.names):
            return None
        return expression.value(lambda name: [self.numbers(column)[0] for column in self.matching(name)], self.devices)

    def converted(self, one: Channel, values: pd.Series, unit: str, source: str) -> pd.Series:
        self.columns.used[one.name] = source
        if one.unit == "share" and plain(unit) in ("", "share") and _is_percent(values):
            unit = "percent"
            self.columns.notes.append(f"{one.name} rises above 1, so it is read as percent")
        elif not unit and one.unit in ("kW", "W", "C"):
            self.columns.notes.append(f"{one.name} states no unit, and is read as {one.unit.replace('C', '°C')}")
        scale, offset = one.conversion(unit, self.columns.where(source))
        return values * scale + offset

    def mapped(self, name: str, text: str) -> pd.Series | None:
        source, unit = (text, "") if text in self.table.cells else split_unit(text)
        if "*" not in source and (found := self.matching(source)):
            source, (values, in_cells) = found[0], self.numbers(found[0])
            known, words = UNITS.get(channel(name).unit, {}), plain(source).split("_")
            unit = unit or in_cells or next((w for n in (2, 1) if (w := "_".join(words[-n:])) in known), "")
        elif (values := self.computed(source)) is None:
            return None
        self.mapping.taken.add((name, text))
        return self.converted(channel(name), pd.Series(values, self.table.cells.index, float), unit, source)

    def channels(self) -> dict[str, pd.Series]:
        found: dict[str, pd.Series] = {}
        for name, text in self.mapping.channels:
            if name not in found and (values := self.mapped(name, text)) is not None:
                found[name] = values
        known = [(hit[2], column, *hit[:2]) for column in self.table.cells.columns if (hit := recognise(column))]
        if any(one.name.startswith("gpu_") for _, _, one, _ in known):
            # Beside a GPU's utilisation, a bare power or temperature is the GPU's.
            known += [
                (99, column, *hit[:2]) for column in self.table.cells.columns if (hit := recognise(f"gpu_{column}"))
            ]
        for _, column, one, unit in sorted(known, key=lambda row: row[0]):
            if one.name not in found and not self.mapping.sources(one.name) and column not in self.touched:
                values, in_cells = self.numbers(column)
                if not values.count():
                    continue
                found[one.name] = values = self.converted(one, values, in_cells or unit, column)
                if not (unit or in_cells) and values.dropna().between(*one.range).mean() < 0.5:
                    del found[one.name], self.columns.used[one.name]
                    self.columns.notes[:] = [note for note in self.columns.notes if not note.startswith(one.name)] + [
                        f"{column!r} is left out; if it is {one.name}, add --map {one.name}='{column}:UNIT'"
                    ]
        return found | self._humid_weather(found)

    def _humid_weather(self, found: dict[str, pd.Series]) -> dict[str, pd.Series]:
        """Beside a humidity, a plain temperature is the outdoor one, and the two give the wet bulb."""
        pairs = [(name, text) for name in ("humidity", "dew_point_c") for text in self.mapping.sources(name)]
        columns = replace(
            self.columns,
            mapping=[pair for pair in pairs if self.matching(split_unit(pair[1])[0]) or pair[1].isdecimal()],
        )
        if not (columns.mapping or columns.find("humidity", SHARE) or columns.find("dew_point_c", CELSIUS)):
            return {}
        more = {}
        if (
            "dry_bulb_c" not in found
            and not self.mapping.sources("dry_bulb_c")
            and (dry := weather.temperature(columns, "dry_bulb_c")) is not None
        ):
            more["dry_bulb_c"] = dry
        dry = (found | more).get("dry_bulb_c")
        if dry is not None and "wet_bulb_c" not in found and not self.mapping.sources("wet_bulb_c"):
            more["wet_bulb_c"] = weather.wet_bulb_of(columns, dry.where(dry.between(*channel("dry_bulb_c").range)))
        return more

    def devices(self) -> pd.Series | None:
        if (found := device_names(self.table, self.mapping)) is None:
            return None
        self.columns.used["device"] = " + ".join(found[0])
        self.touched.update(found[0])
        if host := first_column(self.table, _HOSTS):
            first = ~found[1].duplicated()
            self.mapping.hosts.update(zip(found[1][first], as_text(self.table.cells[host][first]), strict=True))
        return found[1]

    def others(self, taken: Iterable[str]) -> dict[str, pd.Series]:
        """Return the numeric columns that are no channel, and name no device."""
        found, spoken_for = {}, self.touched | set(self.columns.used.values())
        for column in self.table.cells.columns:
            name = plain(column)
            known = recognise(column) or name in (*taken, *_LABELS, *NAMES["time"].split())
            if name and column not in spoken_for and not known:
                with suppress(InputError):
                    found[name] = self.numbers(column)[0]
        self.touched = spoken_for | {column for column in self.table.cells if plain(column) in found}
        return {name: values for name, values in found.items() if values.notna().any()}

    def times(self, events: bool) -> Any:
        for text in self.mapping.sources("time"):
            if self.matching(text) or self.matching(text.rpartition(":")[0]):
                self.columns.mapping = [("time", text)]
            elif (value := self.computed(text)) is not None:
                self.table.cells[text], self.columns.mapping = value, [("time", text)]
        times = self.columns.times("time", fallback_tz="UTC", events=events)
        if times is None:
            raise self.columns.missing("time")
        return times


def read_table(table: Table, mapping: Map, tz: str | None) -> Reading:
    """Return a table's channels as they stand, with only blank markers taken out."""
    form = "long table" if _long_columns(table) else "table"
    sheet = _Sheet(_widened(table), mapping, tz)
    channels, devices = sheet.channels(), sheet.devices()
    times = sheet.times(events=devices is not None or form != "table")
    channels |= sheet.others(channels) if mapping.others else {}
    frame = pd.DataFrame({"time": times.utc} | ({} if devices is None else {"device": devices}) | channels)
    form = (
        "nvidia-smi log"
        if first_column(table, "temperature_gpu power_draw_w utilization_gpu_percent")
        and first_column(table, "timestamp")
        else form
    )
    reading = Reading(
        table.path,
        "telemetry",
        form,
        frame,
        sheet.columns.used,
        dict(table.skipped),
        sheet.columns.notes,
        relative=times.relative,
        cleaned=sheet.cleaned,
    )
    for text in mapping.sources("keep"):
        if (kept := sheet.computed(text)) is not None:
            mapping.taken.add(("keep", text))
            reading.skip(~pd.Series(kept, frame.index).astype(np.bool_), f"not {text}")
    reading.skip_bad(frame["time"].isna(), "no valid time")
    reading.ignored = [
        column for column in sheet.table.cells.columns if column not in sheet.touched | set(reading.used.values())
    ]
    return reading
