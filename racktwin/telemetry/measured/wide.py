"""Telemetry in a table: a column for each channel or GPU, or a row for each reading."""

from dataclasses import dataclass, replace

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured import devices, reshaping
from racktwin.telemetry.measured.channels import recognise
from racktwin.telemetry.measured.cleaning import merged
from racktwin.telemetry.measured.devices import first_column
from racktwin.telemetry.measured.mapping import Map, split_unit
from racktwin.telemetry.measured.table_channels import TableChannels
from racktwin.telemetry.measured.tenancy import JOB_LABELS, NAMESPACE_LABELS
from racktwin.telemetry.readers.parsing import rows
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.expressions import Expression
from racktwin.telemetry.readers.parsing.labels import bursts, separating
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.times import Times
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.telemetry.readers.result import Reading

_WEATHER = ("dry_bulb_c", "wet_bulb_c")


def holds_telemetry(table: Table) -> bool:
    """Say whether a table has a channel that is not weather, or is a long table."""
    found = (recognise(reshaping.GPU_COLUMN.sub(r"gpu_\2", column)) for column in table.cells.columns)
    return reshaping.long_columns(table) is not None or any(one and one[0].name not in _WEATHER for one in found)


def table_times(columns: Columns, mapping: Map, series: pd.Series | None) -> Times:
    """Return the times of a table of telemetry, which the map may compute."""
    for text in mapping.sources("time"):
        named = columns.matching(text) or columns.matching(text.rpartition(":")[0])
        if not named and (value := columns.computed(Expression(text))) is not None:
            columns.table.cells[text] = value
    times = columns.times("time", fallback_tz="UTC", series=series)
    if times is None:
        raise columns.missing("time")
    return times


@dataclass
class _Rows:
    """Each row's time and device.

    Attributes:
        labels: The columns that name the device.
        found: Those of them that have no usual name, but tell apart rows of one time.
        metrics: Each row's metric in a long table, or ''.
    """

    times: Times
    labels: list[str]
    devices: pd.Series
    metrics: pd.Series
    found: list[str]

    @property
    def series(self) -> pd.Series:
        return devices.joined([self.devices, self.metrics]) if self.metrics.any() else self.devices


def _source_columns(columns: Columns, mapping: Map) -> set[str]:
    """Return the columns that the map's channels are taken from."""
    sources = [split_unit(text)[0] for _, text in mapping.channels]
    return {found for text in sources for name in (text, *Expression(text).names) for found in columns.matching(name)}


def names_columns(table: Table, mapping: Map) -> bool:
    """Say whether the map takes a channel from columns as they stand."""
    return bool(_source_columns(Columns(table), mapping))


def _rows(columns: Columns, mapping: Map, metrics: pd.Series) -> _Rows:
    cells = columns.table.cells
    labels, names = devices.device_names(columns.table, mapping) or ([], pd.Series("", cells.index, "str"))
    trial, series = replace(columns, notes=[]), devices.joined([names, metrics]) if metrics.any() else names
    known = _Rows(table_times(trial, mapping, series), labels, names, metrics, [])
    if not (
        mapping.sources("device") or mapping.setting("repeats") or (devices.is_whole(labels) and names.nunique() > 1)
    ):
        spoken_for = {*labels, *columns.used["time"].split(" + "), *_source_columns(columns, mapping)}
        tenants = devices.TENANTS if devices.has_slot(labels) or devices.is_whole(labels) else ()
        others = [c for c in cells.columns if c not in spoken_for and not recognise(c) and plain(c) not in tenants]
        if found := separating(cells[others], known.times.utc, series):
            known = replace(known, labels=labels + found, devices=devices.joined([names, *map(cells.get, found)]))
            return replace(known, found=found, times=table_times(columns, mapping, known.series))
    for note in trial.notes:
        columns.note(note)
    return known


def _in_order(known: _Rows, how: str | None, where: object) -> _Rows:
    """Settle rows that come in bursts, or at one time, with nothing to tell their devices apart."""
    began = (
        None
        if devices.has_slot(known.labels) or devices.is_whole(known.labels)
        else bursts(known.times.utc, known.series)
    )
    if began is not None and how is None:
        raise InputError(
            f"{where}: its rows come in bursts, as those of several devices do, but no column tells them apart. Add "
            "one, such as nvidia-smi's index. Or say what they are: --map repeats=devices if they are devices in a "
            "fixed order, repeats=sum for parts of a whole, or repeats=mean for readings of one thing."
        )
    slots = known.times.utc if began is None else began
    if how == "devices":
        return replace(known, devices=devices.joined([known.devices, slots.groupby([known.series, slots]).cumcount()]))
    return replace(known, times=replace(known.times, utc=slots))


def _widened(table: Table, mapping: Map) -> tuple[Table, pd.Series | None]:
    """Return a table with a column for each channel, and each row's metric if it was a long one."""
    long = reshaping.long_columns(table)
    if long and long[1] not in _source_columns(Columns(table), mapping):
        return reshaping.by_metric(table, *long), as_text(table.cells[long[0]])
    return reshaping.by_gpu(replace(table, cells=table.cells.copy(deep=False))), None


def read_telemetry_table(table: Table, mapping: Map, tz: str | None) -> Reading:
    """Return a table's channels as they stand, with only blank markers and flagged readings taken out."""
    table, metrics = _widened(table, mapping)
    settings = [(name, text) for name, text in mapping.pairs if name in ("time", "keep")]
    columns, left_out = Columns(table, settings, tz, taken=mapping.taken), dict[str, pd.Series]()
    # In a fleet's records, a status such as `failed` is the device's and not the reading's.
    if not mapping.others:
        columns, left_out = rows.without_flagged_cells(columns)
    cells = columns.table.cells
    known = _rows(columns, mapping, pd.Series("", cells.index, "str") if metrics is None else metrics)
    known = _in_order(known, mapping.setting("repeats"), table.path)
    if left_out:
        # A running total is differenced across the rows that are left out, so they must hold none.
        valid = ~pd.concat(left_out.values(), axis=1).any(axis=1)
        cells = cells.assign(**{c: cells[c].where(valid) for c in _source_columns(columns, mapping)})
        columns = replace(columns, table=replace(columns.table, cells=cells))

    found = TableChannels(columns, mapping, known.times.utc, known.series)
    found.touched.update(known.labels, columns.used["time"].split(" + "))
    channels = found.channels()
    channels |= found.others(channels) if mapping.others else {}
    frame = pd.DataFrame({"time": known.times.utc, "device": known.devices} | channels)
    if known.labels:
        columns.used["device"] = " + ".join(known.labels)
    if known.labels and (host := first_column(table, devices.HOSTS)):
        first = ~known.devices.duplicated()
        mapping.tenancy.hosts.update(zip(known.devices[first], as_text(cells[host][first]), strict=True))
    if known.labels and first_column(table, " ".join(JOB_LABELS)):
        jobs = {c: as_text(cells[c]).str.removesuffix(".0") for c in cells if plain(c) in JOB_LABELS + NAMESPACE_LABELS}
        mapping.tenancy.note_rows(known.times.utc, known.devices, pd.DataFrame(jobs))
        found.touched.update(jobs)

    smi = first_column(table, "temperature_gpu power_draw_w utilization_gpu_percent") and first_column(
        table, "timestamp"
    )
    form = "nvidia-smi log" if smi else "table" if metrics is None else "long table"
    reading = Reading(table.path, "telemetry", form, frame, columns.used, dict(table.skipped), columns.notes)
    reading.relative, reading.cleaned = known.times.relative, found.cleaned
    for reason, marked in (left_out | rows.unkept(columns, known.series, lambda c: found.quantity(c).values)).items():
        reading.skip(marked, reason)
    reading.skip_bad(frame["time"].isna(), "no valid time")
    devices.check_parts(cells.loc[reading.frame.index, known.found], table.path, "--map keep=")
    if (devices.has_slot(known.labels) or devices.is_whole(known.labels)) and devices.TENANTS & set(map(plain, cells)):
        reading.frame = merged(reading.frame, "same", reading.cleaned, table.path)
    if not (known.labels or known.devices.any()):
        reading.frame = reading.frame.drop(columns="device")
    reading.ignored = [column for column in cells.columns if column not in found.touched | set(reading.used.values())]
    return reading
