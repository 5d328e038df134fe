"""Times from cells of text."""

import warnings
from dataclasses import dataclass

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.units import SECONDS
from racktwin.telemetry.readers.parsing.values import as_text, numbers
from racktwin.telemetry.readers.parsing.zones import UTC_TYPE, Clock

_CLOCK = r"\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?:\s*[AaPp]\.?[Mm]\b\.?)?"
_OFFSET = r"Z\b|(?:UTC|GMT)? ?[-+]\d\d?(?::?\d\d)?"
_NUMERIC_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})(?!\d)"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SERIAL_DAYS = (25_569, 73_050)
"""1970 to 2099, as spreadsheets count days."""
_MANY = 50_000
"""In a longer column, such as a fleet's, each distinct time is parsed once."""
DATE_ORDERS = ("dmy", "mdy")


@dataclass(frozen=True)
class Times:
    """Parsed times in UTC, NaT where a cell holds none, and what had to be decided."""

    utc: pd.Series
    notes: tuple[str, ...] = ()
    relative: bool = False
    """The cells are seconds from an unknown start, counted here from 1970."""


@dataclass(frozen=True)
class Written:
    """Times as cells have them: each either a moment in UTC, or a wall-clock time with perhaps a zone's label."""

    moments: pd.Series
    wall: pd.Series
    labels: pd.Series | str = ""
    notes: tuple[str, ...] = ()
    relative: bool = False

    def placed(self, clock: Clock) -> Times:
        """Return them all in UTC."""
        notes = list(self.notes)
        utc = self.moments.fillna(clock.place(self.wall, self.labels, notes)) if self.wall.count() else self.moments
        return Times(utc, tuple(notes), self.relative)


def _exact(moments: pd.Series, relative: bool = False) -> Written:
    return Written(moments.astype(UTC_TYPE), pd.Series(pd.NaT, moments.index, "datetime64[us]"), relative=relative)


def ticks_per_second(stamp: float) -> int:
    """Return whether a time since 1970 counts seconds (1), milliseconds (1,000) or finer, going by its size."""
    return next((per_s for per_s in _PER_SECOND.values() if abs(stamp) < 10**10 * per_s), _PER_SECOND["ns"])


def _from_numbers(values: pd.Series, unit: str | None) -> Written:
    size, scale = values.abs().median(), SECONDS.get(unit or "", (0.0, 0.0))[0]
    # A column called `hour` or `day` may still hold seconds since 1970.
    per_s = 1 / scale if scale and (scale <= 1 or size < 1e8) else ticks_per_second(size)
    seconds = (values / per_s).where(lambda s: s.abs() < 7e9)
    utc = pd.to_datetime((seconds * 1e6).round().astype("Int64"), unit="us", utc=True)
    return _exact(utc, relative=bool(seconds.median() < 1e8))


def _year_first(text: pd.Series, order: str | None, where: str) -> tuple[pd.Series, tuple[str, ...]]:
    """Rewrite dates such as 03/04/2023, once the column shows which part is the day."""
    parts = text.str.extract(_NUMERIC_DATE)
    if parts[0].isna().all():
        return text, ()
    first, second = parts[0].astype(float), parts[1].astype(float)
    if order not in DATE_ORDERS:
        if first.max() > 12 or second.max() > 12:
            order = "dmy" if (first > 12).sum() > (second > 12).sum() else "mdy"
        elif text.str.match(r"\d+\.\d+\.").any() or (first == second)[first.notna()].all():
            order = "dmy"
        else:
            line = (first != second)[first.notna()].idxmax()
            raise InputError(
                f"{where}, line {line}: does {text[line]!r} have the day or the month first? "
                f"Say so after the column's name: --map NAME='{text.name}:dmy' or ':mdy'."
            )
    day, month = (parts[0], parts[1]) if order == "dmy" else (parts[1], parts[0])
    year = parts[2].mask(parts[2].str.len() == 2, (parts[2] >= "70").map({True: "19", False: "20"}) + parts[2])
    rewritten = (
        year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + text.str.replace(_NUMERIC_DATE, "", regex=True)
    )
    return rewritten.fillna(text), (f"dates read with the {'day' if order == 'dmy' else 'month'} first",)


def _parse(text: pd.Series) -> pd.Series:
    """Parse to UTC, as if cells without an offset were in UTC."""
    midnight = text.str.contains(r"[ T]24:00")
    text = text.str.replace(r"([ T])24:00", r"\g<1>00:00", regex=True)
    parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").astype(UTC_TYPE)
    left = parsed.isna() & text.str.contains(r"\d{4}|\d-[A-Za-z]{3}-\d\d")
    if left.any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed[left] = pd.to_datetime(text[left], format="mixed", utc=True, errors="coerce").astype(UTC_TYPE)
    parsed = parsed.where(parsed.dt.year.between(1900, 2200))
    return parsed.mask(midnight, parsed + pd.Timedelta(days=1))


def _without_labels(text: pd.Series) -> tuple[pd.Series, pd.Series | str]:
    """Take out what follows the time of day, as in `Mon Jun 17 00:00:00 EDT 2024`. An offset stays."""
    odd = text.str.contains(_CLOCK) & ~text.str.contains(rf"{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?$")
    if not odd.any():
        return text, ""
    parts = text[odd].str.extract(rf"^(.*?{_CLOCK})\s*({_OFFSET})?\s*[(\[]?([A-Za-z][^\d()\[\]]*)?[)\]]?\s*(\d{{4}})?$")
    clock, offset, label, year = (parts[at].fillna("").str.strip() for at in range(4))
    offset = offset.str.replace(r"UTC|GMT| ", "", regex=True)
    whole = (clock + " " + year + " " + offset).str.replace(r"\s+", " ", regex=True).str.strip()[parts[0].notna()]
    return whole.reindex(text.index).fillna(text), label.where(offset == "", "").reindex(text.index, fill_value="")


def _of_distinct(cells: pd.Series, distinct: pd.Series, written: Written) -> Written:
    at = pd.Index(distinct).get_indexer(cells)
    moments, wall, labels = (
        part if isinstance(part, str) else part.take(at).set_axis(cells.index)
        for part in (written.moments, written.wall, written.labels)
    )
    return Written(moments, wall, labels, written.notes, written.relative)


def read_times(cells: pd.Series, where: str, unit: str | None = None) -> Written:
    """Parse a column of times, but apply no zone. `unit` is a unit of time, a date order or `serial`."""
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return _exact(cells.dt.tz_convert("UTC"))
    if len(cells) > _MANY and len(distinct := cells.drop_duplicates()) < len(cells) // 2:
        return _of_distinct(cells, distinct, read_times(distinct, where, unit))
    text = as_text(cells)
    given = text != ""
    numeric = text.str.fullmatch(r"-?\d+([.,]\d*)?([eE]\+?\d+)?")
    compact = text.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d([0-5]\d){0,2})?")
    if given.any() and compact[given].all():
        text = (text.str[:8] + "T" + text.str[8:].str.ljust(6, "0")).where(given, "")
    if 2 * numeric.sum() > given.sum() and not compact[given].all():
        values = numbers(text.where(numeric, ""), None, where)
        if unit != "serial":
            if unit not in SECONDS and values.dropna().between(*_SERIAL_DAYS).all():
                raise InputError(
                    f"{where}: is {values.dropna().iloc[0]:g} a spreadsheet's day number, or seconds? "
                    f"Say so after the column's name: --map NAME='{cells.name}:serial' or ':s'."
                )
            return _from_numbers(values, unit)
        moments = pd.to_datetime(values.where(values.between(*_SERIAL_DAYS)), unit="D", origin="1899-12-30")
        text = as_text(moments.dt.round("s"))
    text, labels = _without_labels(text)
    text, notes = _year_first(text.rename(cells.name), unit, where)
    parsed, exact = _parse(text), text.str.contains(rf"{_CLOCK}(?: \d{{4}})?\s*(?:{_OFFSET})$")
    return Written(parsed.where(exact), parsed.mask(exact).dt.tz_localize(None), labels, notes)
