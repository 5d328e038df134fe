"""Rows that stand for intervals: their lengths, and their starts where a file gives ranges, ends or numbers."""

import re

import pandas as pd

from racktwin.errors import InputError

_CLOCK = r"\d\d?:\d\d(?::\d\d)?"
_SEPARATOR = "\\s+(?:-|to)\\s+|\\s*[\u2013\u2014]\\s*"
_GAP_STEPS, _NEIGHBOURS = 1.5, 5
_PERIOD_MINUTES = {60: (23, 25), 30: (46, 50), 15: (92, 100), 5: (276, 300)}
"""How many periods of each length the shortest and the longest day have."""


def _minutes(clock: pd.Series) -> pd.Series:
    parts = clock.str.extract(r"(\d+):(\d\d)").astype(float)
    return 60 * parts[0] + parts[1]


def range_starts(text: pd.Series) -> pd.Series:
    """Cut times that are written as `start - end` down to their start."""
    if text.str.contains(rf"\d\D{{0,12}}(?:{_SEPARATOR})\d|\d:\d\d\S*/\d{{4}}-").mean() > 0.5:
        cut = text.str.replace(rf"(?:{_SEPARATOR})\d.*$|/\d{{4}}-\d\d-.*$", "", regex=True)
        # Some loggers put a dash between the date and its time.
        if text.str.contains(":").any() and not cut.str.contains(":").any():
            whole = text.str.replace(_SEPARATOR, " ", regex=True, n=1)
            return range_starts(whole)
        return cut
    if not text.str.contains(rf"(?:^|\s){_CLOCK}-{_CLOCK}$").any():
        return text
    # In 08:00-09:00 the last part may be an offset. An offset seldom changes, and an end changes with its start.
    parts = text.str.extract(rf"({_CLOCK})-({_CLOCK})$").dropna()
    ends = _minutes(parts[1])
    lengths = (ends - _minutes(parts[0])) % 1440
    is_range = lengths.nunique() < ends.nunique() or ends.max() > 14 * 60 or not text.str.contains(r"\d{4}").any()
    return text.str.replace(rf"-{_CLOCK}$", "", regex=True) if is_range else text


def spacing(times: pd.Series, series: pd.Series | None, *, backward: bool = False) -> pd.Series:
    """Return the time from each row to the next of its series, or from the one before."""
    rows = pd.DataFrame({"series": 0 if series is None else series, "time": times})
    distinct = rows.dropna().drop_duplicates().sort_values("time")
    distinct["apart"] = distinct.groupby("series")["time"].diff(1 if backward else -1).abs()
    return rows.merge(distinct, how="left")["apart"].set_axis(times.index)


def lengths(times: pd.Series, series: pd.Series | None, *, backward: bool = False) -> pd.Series:
    """Return the length of the interval that starts at each time, or ends at it. A gap in the rows is no interval."""
    apart_s = spacing(times, series, backward=backward).dt.total_seconds()
    rows = pd.DataFrame({"series": 0 if series is None else series, "time": times, "apart_s": apart_s})
    distinct = rows.dropna(subset="time").drop_duplicates().sort_values("time")
    usual = distinct.groupby("series")["apart_s"].rolling(_NEIGHBOURS, center=True, min_periods=1)
    distinct["usual_s"] = usual.quantile(0.5, "lower").droplevel(0)
    usual_s = rows.merge(distinct, how="left")["usual_s"].set_axis(times.index)
    month = times + pd.Timedelta(days=-15 if backward else 15)
    usual_s = usual_s.mask(usual_s.between(27 * 86400, 32 * 86400), month.dt.days_in_month * 86400.0)
    return pd.to_timedelta(apart_s.where(apart_s <= _GAP_STEPS * usual_s, usual_s), unit="s")


def numbered_periods(numbers: pd.Series, name: str, side: str, where: str) -> tuple[pd.Series, pd.Timedelta | None]:
    """Return the time of day at which numbered hours or periods start, and their length if they count from 1.

    `side` is "start" or "end" if the column's name or the user says what the numbers mark.
    """
    low, high = numbers.min(), numbers.max()
    # Where the clock goes back, CAISO puts the extra hour third and calls it 25.
    numbers = numbers.mask((numbers == 25) & (numbers.shift() == 2), 2) if high == 25 else numbers
    whole_days = [m for m, (least, most) in _PERIOD_MINUTES.items() if least <= high + (low == 0) <= most]
    minutes = 30 if re.search("settlement.?period|half", name, re.IGNORECASE) else next(iter(whole_days), None)
    if minutes is None and high <= 25 and (side or low == 0):
        minutes = 60
    from_one = side == "end" or (not side and low > 0)
    if minutes is None or low < 0 or (minutes == 60 and from_one and not side and high == 23):
        raise InputError(
            f"{where}: do the numbers {low:g} to {high:g} mark the start or the end of an hour? "
            f"Say so with --map time='{name}:start' or ':end'. For shorter periods, give a whole day."
        )
    length = pd.Timedelta(minutes=minutes)
    return (numbers - from_one) * length, length if from_one else None
