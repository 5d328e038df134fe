"""Times from cells of text. This is the only place where a zone is applied."""

import datetime as dt
import re
import warnings
import zoneinfo
from dataclasses import dataclass, replace

import pandas as pd

from racktwin.errors import InputError, suggest
from racktwin.telemetry.readers.parsing.values import as_text, numbers

UTC_TYPE = "datetime64[us, UTC]"
_OFFSET = r"\d:\d\d(?::\d\d)?(?:[.,]\d+)?\s*(?:[AaPp][Mm]\s*)?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)$"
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


def zone(name: str) -> dt.tzinfo:
    """Return a zone from its IANA name or from a fixed offset such as +01:00."""
    if name.upper() in ("UTC", "GMT", "Z"):
        return dt.UTC
    if match := re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d):?([0-5]\d)?", name.upper()):
        return dt.timezone(int(match[1] + "1") * dt.timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    names = {known.lower(): known for known in zoneinfo.available_timezones()}
    if name.lower() not in names:
        near = suggest(name, names.values())
        raise InputError(
            f"{name!r} is not a time zone. {near if near.startswith('Did') else 'Write it as Europe/Berlin or +01:00.'}"
        )
    return zoneinfo.ZoneInfo(names[name.lower()])


def ticks_per_second(stamp: float) -> int:
    """Return whether a time since 1970 counts seconds (1), milliseconds (1,000) or finer, going by its size."""
    return next((per_s for per_s in _PER_SECOND.values() if abs(stamp) < 10**10 * per_s), _PER_SECOND["ns"])


def _from_numbers(values: pd.Series, unit: str | None) -> Times:
    per_s = _PER_SECOND.get(unit or "") or ticks_per_second(values.abs().median())
    seconds = (values / per_s).where(lambda s: s.abs() < 7e9)
    utc = pd.to_datetime((seconds * 1e6).round().astype("Int64"), unit="us", utc=True).astype(UTC_TYPE)
    return Times(utc, relative=bool(seconds.median() < 1e8))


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
    text = text.str.replace(r"([ T])24:00", r"\g<1>00:00", regex=True).str.replace(
        r"(UTC|GMT)([-+])", r"\2", regex=True
    )
    parsed = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").astype(UTC_TYPE)
    left = parsed.isna() & text.str.contains(r"\d{4}|\d-[A-Za-z]{3}-\d\d")
    if left.any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parsed[left] = pd.to_datetime(text[left], format="mixed", utc=True, errors="coerce").astype(UTC_TYPE)
    parsed = parsed.where(parsed.dt.year.between(1900, 2200))
    return parsed.mask(midnight, parsed + pd.Timedelta(days=1))


def _localise(wall: pd.Series, tz: dt.tzinfo, events: bool) -> tuple[pd.Series, tuple[str, ...]]:
    """Place wall-clock times. In a series, the hour that a clock change repeats is taken in file order."""
    descending = len(wall) > 1 and wall.iloc[0] > wall.iloc[-1]
    earlier = (~wall.duplicated(keep="last" if descending else "first") | events).to_numpy()
    placed = wall.dt.tz_localize(tz, ambiguous=earlier, nonexistent="shift_forward" if events else "NaT")
    unsure = int((wall.dt.tz_localize(tz, ambiguous="NaT", nonexistent="NaT").isna() & wall.notna()).sum())
    notes = (f"{unsure} times fall in an hour that a clock change skips or repeats",) if unsure else ()
    return placed.dt.tz_convert("UTC").astype(UTC_TYPE), notes


def parse_times(
    cells: pd.Series, where: str, tz: str | None, *, unit: str | None = None, events: bool = False
) -> Times:
    """Parse a column of times. `tz` places those that have no offset; without it they are refused.

    `unit` is an epoch unit, a date order or `serial`. `events` are independent times, not a regular series.
    """
    notes: tuple[str, ...] = ()
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return Times(cells.dt.tz_convert("UTC").astype(UTC_TYPE))
    if events and len(cells) > _MANY and len(distinct := cells.drop_duplicates()) < len(cells) // 2:
        times = parse_times(distinct, where, tz, unit=unit, events=True)
        return replace(times, utc=times.utc.take(pd.Index(distinct).get_indexer(cells)).set_axis(cells.index))
    text = as_text(cells)
    given = text != ""
    numeric = text.str.fullmatch(r"-?\d+([.,]\d*)?([eE]\+?\d+)?")
    compact = text.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d([0-5]\d){0,2})?")
    if given.any() and compact[given].all():
        text = (text.str[:8] + "T" + text.str[8:].str.ljust(6, "0")).where(given, "")
    if 2 * numeric.sum() > given.sum() and not compact[given].all():
        values = numbers(text.where(numeric, ""), None, where)
        if unit != "serial":
            if unit not in _PER_SECOND and values.dropna().between(*_SERIAL_DAYS).all():
                raise InputError(
                    f"{where}: is {values.dropna().iloc[0]:g} a spreadsheet's day number, or seconds? "
                    f"Say so after the column's name: --map NAME='{cells.name}:serial' or ':s'."
                )
            return _from_numbers(values, unit)
        moments = pd.to_datetime(values.where(values.between(*_SERIAL_DAYS)), unit="D", origin="1899-12-30")
        text = as_text(moments.dt.round("s"))
    text, notes = _year_first(text.rename(cells.name), unit, where)
    parsed = _parse(text)
    naive = parsed.notna() & ~text.str.contains(_OFFSET)
    if naive.any():
        if tz is None:
            raise InputError(
                f"{where}: times such as {text[naive.idxmax()]!r} have no exact zone. "
                "Say which clock they follow: --tz UTC, --tz Europe/Berlin or --tz +01:00."
            )
        parsed[naive], changes = _localise(parsed[naive].dt.tz_localize(None), zone(tz), events)
        notes += (f"times have no zone, and are read as {tz}", *changes)
    return Times(parsed, notes)
