"""A table's times, from one column or from a date beside a time of day. A row's time is the start of its interval."""

import re
from dataclasses import replace

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing import intervals
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.times import Times, Written, read_times
from racktwin.telemetry.readers.parsing.units import SECONDS, plain, words
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.telemetry.readers.parsing.zones import Clock, label_in

_TIME_OF_DAY = r"\d\d?:[\d:.]+( ?[AaPp]\.?[Mm]\.?)?( ?[-+]\d\d:?\d\d| ?\(?[A-Z]{1,5}\)?)?"
_NUMBER, _HOURS = r"\d{1,4}(\.0)?", r"\d\d?-\d\d?"
_DATE = r"\d{1,4}[-./ ]+\w{1,9}[-./ ,]+\d{2,4}( 00:00:00)?|[A-Za-z]{3,9} \d\d?,? \d{4}|(19|20)\d{6}"
_DATE_WORDS = {"date", "day", "datum", "dt", "fecha"}
_CLOCK_WORDS = {"time", "hour", "hours", "hr", "he", "period", "interval", "mtu", "start", "from", "uhrzeit", "stunde"}
_END_WORDS = {
    "end",
    "ending",
    "ends",
    "ended",
    "endtime",
    "enddate",
    "intervalendtime",
    "hourending",
    "he",
    "to",
    "until",
}
_START_WORDS = {"start", "starting", "begin", "beginning", "hb", "from"}
_ZONE_COLUMNS = ("timezone", "time_zone", "tz", "utc_offset", "tz_offset")
_SAMPLE, _MOST_PERIODS = 200, 300


def _holds(cells: pd.Series, pattern: str) -> bool:
    text = intervals.range_starts(as_text(cells.head(_SAMPLE))).loc[lambda text: text != ""]
    return bool(len(text)) and bool(text.str.fullmatch(pattern).mean() > 0.9)


def _side(column: str, unit: str) -> str:
    """Return "start" or "end" if the user or the column's name says which its times mark."""
    named = set(words(column))
    stated = "start" if named & _START_WORDS else "end" if named & _END_WORDS else ""
    return unit if unit in ("start", "end") else stated


def _in_a_day(cells: pd.Series) -> bool:
    """Say whether a column holds times of day, hours or periods by number, or HHMM."""
    if not _holds(cells, _NUMBER):
        return _holds(cells, f"{_TIME_OF_DAY}|{_HOURS}")
    numbers = pd.to_numeric(cells, errors="coerce").dropna()
    return bool(numbers.max() <= _MOST_PERIODS or (numbers.max() <= 2400 and (numbers % 100 < 60).all()))


def _date_and_clock(cells: pd.DataFrame, column: str, events: bool) -> tuple[str, str] | None:
    """Return the columns of the date and of the time of day, if `column` is one of such a pair."""
    others = [name for name in cells.columns if name != column]
    if _holds(cells[column], _TIME_OF_DAY) if events else _in_a_day(cells[column]):
        dates = [name for name in others if _DATE_WORDS & set(words(name)) and _holds(cells[name], _DATE)]
        # Beside `End Time`, `End Date` is a better match than `Start Date`.
        date = max(dates, key=lambda name: len(set(words(name)) & set(words(column))), default=None)
        return (date, column) if date else None
    if events or not _holds(cells[column], _DATE) or not cells[column].duplicated().any():
        return None
    clocks = [
        name
        for name in others
        if (named := set(words(name))) & _CLOCK_WORDS
        and _in_a_day(cells[name])
        and (_holds(cells[name], _TIME_OF_DAY) or _numbers_the_day(named, cells[[column, name]]))
    ]
    return (column, min(clocks, key=lambda name: _side(name, "") == "end")) if clocks else None


def _numbers_the_day(named: set[str], pair: pd.DataFrame) -> bool:
    """Tell `Hour` or `Settlement Period` from a reading such as `power_on_hours`."""
    usual = _CLOCK_WORDS | _END_WORDS | _START_WORDS | {"settlement", "delivery", "trading", "opr", "of", "day", "utc"}
    return named <= usual and len(pair.drop_duplicates()) > pair.iloc[:, 0].nunique()


def _stated_zone(table: Table, names: list[str]) -> pd.Series | str:
    """Return the zone in the time columns' names, else in a column of zones, else in the rows above the header."""
    in_name = next((label for name in names if (label := label_in(name, words(name)))), "")
    column = next((name for name in table.cells.columns if plain(name) in _ZONE_COLUMNS), None)
    if in_name and not (column and in_name.lower().startswith("local")):
        return in_name
    if column:
        return as_text(table.cells[column])
    titles = (" ".join(row) for row in table.preamble)
    lines = [line for line in titles if re.search(r"(?i)time ?zone\W+\S|\btimes?(tamps)? (are )?in\b", line)]
    return next((label for line in lines if "latitude" not in line and (label := label_in(line, words(line)))), "")


def _best(choices: list[Times], series: pd.Series | None) -> Times:
    """Markets number and name the hours around a clock change in several ways. The right one leaves them all apart."""

    def faults(times: Times) -> int:
        rows = pd.DataFrame({"time": times.utc, "series": 0 if series is None else series})
        holes = intervals.spacing(times.utc, series)
        return int(times.utc.isna().sum() + rows.duplicated().sum() + (holes > holes.median()).sum())

    return min(choices, key=faults)


def _starts_of(ends: Written, clock: Clock) -> Times:
    placed = ends.placed(clock)
    length = intervals.lengths(placed.utc, clock.series, backward=True)
    if length.isna().all():
        raise InputError(
            f"{clock.where}: it marks the end of an interval, but one time does not show how long that is."
        )
    choices = [replace(placed, utc=placed.utc - length.fillna(length.median()))]
    if ends.wall.count():
        wall = ends.wall - intervals.lengths(ends.wall, clock.series, backward=True).fillna(length.median())
        choices.append(replace(ends, wall=wall, moments=ends.moments - length).placed(clock))
    return _best(choices, clock.series)


def _numbered(days: Written, numbers: pd.Series, side: str, clock: Clock) -> Times:
    offsets, length = intervals.numbered_periods(numbers, str(numbers.name), side, clock.where)
    by_wall = replace(days, wall=days.wall + offsets.where(offsets < pd.Timedelta(days=1))).placed(clock)
    midnights = days.placed(clock)
    times = _best([by_wall, replace(midnights, utc=midnights.utc + offsets)], clock.series)
    note = f"{numbers.name!r} counts periods of {length.total_seconds() / 60:g} minutes from 1" if length else None
    return replace(times, notes=(*times.notes, note)) if note else times


def _from_pair(cells: pd.DataFrame, pair: tuple[str, str], name: str, unit: str, clock: Clock) -> Times | pd.Series:
    """Return the times of numbered periods, or else each date and time of day as one text."""
    dates, text = as_text(cells[pair[0]]).str.removesuffix(" 00:00:00").rename(name), as_text(cells[pair[1]])
    dates = dates.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    text = intervals.range_starts(text.str.replace("^(\\d\\d?) ?[-\u2013] ?\\d\\d?$", r"\1:00", regex=True))
    if _holds(text, _NUMBER):
        numbers = pd.to_numeric(text, errors="coerce").rename(pair[1])
        if numbers.max() <= 25 or (numbers.max() <= _MOST_PERIODS and (numbers % 5 > 0).any()):
            return _numbered(read_times(dates, clock.where, unit), numbers, _side(pair[1], unit), clock)
        text = text.str.removesuffix(".0").str.zfill(4).str.replace(r"^(\d\d)", r"\1:", regex=True)
    return (dates + " " + text).rename(name)


def _ends_days_at_24(text: pd.Series) -> bool:
    """Say whether days run from about 01:00 to 24:00, so that each time is an end."""
    has = [text.str.contains(f" {clock}(?::00)?$").any() for clock in ("24:00", "0?1:00", "0?0:00")]
    return has == [True, True, False] and len(text) >= 23


def column_times(table: Table, column: str, unit: str, clock: Clock, *, instants: bool = False) -> tuple[Times, str]:
    """Return a column's times in UTC, and the columns that they came from.

    `unit` is a unit of time, a date order, `serial`, `utc`, or `start` or `end` of an interval. `instants` are readings
    at a moment, such as weather, whose days may end at 24:00 without any interval being meant.
    """
    counted = SECONDS.get(unit, SECONDS["h"]) != SECONDS["h"]
    pair = None if counted else _date_and_clock(table.cells, column, clock.events)
    cells, own, used = table.cells[column], pair[1] if pair else column, " + ".join(pair or [column])
    clock = replace(clock, stated="UTC" if unit == "utc" else _stated_zone(table, [own, *(pair or ())]))
    side, head = "" if clock.events else _side(own, unit), as_text(table.cells[own].head(_SAMPLE))
    if not intervals.range_starts(head).equals(head):
        cells, side = intervals.range_starts(as_text(cells)), "start"
    if pair:
        cells = _from_pair(table.cells, pair, column, unit, clock)
        if isinstance(cells, Times):
            return cells, used
        side = side or ("end" if not (instants or clock.events) and _ends_days_at_24(cells) else "")
    written = read_times(cells, clock.where, unit)
    if side != "end":
        return written.placed(clock), used
    times = _starts_of(written, clock)
    return replace(times, notes=(*times.notes, f"{own!r} marks each interval's end; times are its start")), used
