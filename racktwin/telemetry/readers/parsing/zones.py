"""From wall-clock times to UTC. This is the only place where a zone is applied."""

import datetime as dt
import re
import zoneinfo
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from racktwin.errors import InputError, suggest
from racktwin.wording import counted

UTC_TYPE = "datetime64[us, UTC]"
_ABBREVIATIONS = {
    label: name
    for name, labels in {
        "America/New_York": "EST EDT ET EPT",
        "America/Chicago": "CST CDT CT CPT",
        "America/Denver": "MST MDT MT MPT",
        "America/Los_Angeles": "PST PDT PT PPT",
        "America/Anchorage": "AKST AKDT",
        "Pacific/Honolulu": "HST",
        "Europe/London": "BST",
        "Europe/Lisbon": "WET WEST",
        "Europe/Berlin": "CET CEST",
        "Europe/Helsinki": "EET EEST",
        "Asia/Tokyo": "JST",
        "Asia/Seoul": "KST",
        "Asia/Hong_Kong": "HKT",
        "Asia/Singapore": "SGT",
        "Australia/Perth": "AWST",
        "Australia/Adelaide": "ACST ACDT",
        "Australia/Sydney": "AEST AEDT",
        "Pacific/Auckland": "NZST NZDT",
    }.items()
    for label in labels.split()
}
"""A zone that keeps each abbreviation's clock."""
_SEVERAL_MEANINGS = ("CST", "PST", "BST")
"""Also China's, the Philippines' and Bangladesh's."""
_ALL_YEAR = re.compile(r"[ECMP]P?T|SGT")
_HOUR = pd.Timedelta(hours=1)


@cache
def _zone_names() -> dict[str, str]:
    return {known.lower(): known for known in zoneinfo.available_timezones()}


def _exact_zone(name: str) -> dt.tzinfo | None:
    if name.upper() in ("UTC", "GMT", "Z"):
        return dt.UTC
    if match := re.fullmatch(r"(?:UTC|GMT)? ?([-+])([01]?\d):?([0-5]\d)?", name.upper()):
        return dt.timezone(int(match[1] + "1") * dt.timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    return zoneinfo.ZoneInfo(_zone_names()[name.lower()]) if name.lower() in _zone_names() else None


def zone(name: str) -> dt.tzinfo:
    """Return a zone from its IANA name or from a fixed offset such as +01:00."""
    if found := _exact_zone(name):
        return found
    near = suggest(name, _zone_names().values())
    raise InputError(
        f"{name!r} is not a time zone. {near if near.startswith('Did') else 'Write it as Europe/Berlin or +01:00.'}"
    )


def label_in(text: str, parts: list[str]) -> str:
    """Return the zone that a column's name or a title states, or ''. `parts` are its words."""
    if offset := re.search(r"(?:UTC|GMT) ?([-+]\d\d?(?::?\d\d)?)(?!\d)", text.upper()):
        return offset[1]
    if {"utc", "gmt", "utctime", "timeutc", "datetimeutc", "zulu"} & set(parts):
        return "UTC"
    for name in re.findall(r"[A-Z][A-Za-z]+/[A-Za-z_/]+", text):
        if name.lower() in _zone_names():
            return name
    known = [
        word.upper() for word in parts if word.upper() in _ABBREVIATIONS and (word.upper() in text or text.islower())
    ]
    other = re.search(r"[(\[]([A-Z]{1,4}T|[Ll]ocal[^)\]]*|\w+/\w+)[)\]]", text)
    return "/".join(known) or (other[1] if other else "")


def _second_pass(wall: pd.Series, series: pd.Series, repeated: pd.Series) -> pd.Series:
    """Say which rows of the hour that a clock change repeats belong to its second pass, going by the file's order."""
    by_series = wall.groupby(series)
    if (by_series.first() > by_series.last()).mean() > 0.5:
        return _second_pass(wall[::-1], series[::-1], repeated[::-1])[::-1]
    rows = pd.DataFrame({"wall": wall, "series": series, "day": wall.dt.floor("D")})[repeated]
    step = by_series.diff().abs().groupby(series).transform("median")[repeated]
    advance = rows.groupby(["series", "day"])["wall"].diff()
    set_back = advance < (step - _HOUR / 2).clip(lower=pd.Timedelta(0))
    # A file that is sorted by the wall clock never steps back, but has each time twice.
    second = set_back.groupby([rows["series"], rows["day"]]).cummax()
    stepped = second.groupby([rows["series"], rows["day"]]).transform("any")
    return second.where(stepped, rows.duplicated()).reindex(wall.index, fill_value=False).astype(bool)


@dataclass(frozen=True, eq=False)
class Clock:
    """What places a column's wall-clock times.

    Attributes:
        where: The column, for messages.
        tz: The user's zone, for times whose file does not settle theirs.
        fallback: The zone of times that have no label at all, without `tz`.
        stated: The zone that the header or a zone column states, for all rows or for each.
        series: Which series each row belongs to, if there are several.
        events: The times are independent, so their order says nothing.
    """

    where: str
    tz: str | None = None
    fallback: str | None = None
    stated: pd.Series | str = ""
    series: pd.Series | None = None
    events: bool = False

    def place(self, wall: pd.Series, labels: pd.Series | str, notes: list[str]) -> pd.Series:
        """Return times in UTC. The cells' own `labels` outrank what is `stated`, and that outranks `tz`."""
        labels = pd.Series(labels, wall.index)
        labels = labels.mask(labels == "", self.stated)[wall.notna()]
        placed, distinct = pd.Series(pd.NaT, wall.index, UTC_TYPE), list(labels.unique())
        for label in distinct:
            rows = labels.index[labels == label]
            placed[rows] = self._localise(wall[rows], self._zone_of(label, distinct, wall[rows], notes), notes)
        return placed

    def _zone_of(self, label: str, beside: list[str], wall: pd.Series, notes: list[str]) -> dt.tzinfo:
        if label not in _ABBREVIATIONS and (exact := _exact_zone(label)):
            return exact
        usual = _ABBREVIATIONS.get(label.partition("/")[0])
        if usual and ("/" in label or _ALL_YEAR.fullmatch(label)):
            return zone(usual)
        paired = sum(_ABBREVIATIONS.get(other) == usual for other in beside) > 1
        usual = usual if paired or label not in _SEVERAL_MEANINGS else None
        for name in filter(None, (self.tz, usual) if label else ()):
            if literal := _in_season(label, zone(name), wall):
                return literal
        # People write CET and EST both with and without summer time.
        tz, example = self.tz or (None if label else self.fallback), f"{wall.iloc[0]:%Y-%m-%d %H:%M} {label}".strip()
        if tz is None:
            raise InputError(
                f"{self.where}: times such as {example!r} have no exact zone. "
                f"Say which clock they follow: --tz UTC, --tz {usual or 'Europe/Berlin'} or --tz +01:00."
            )
        if usual and not _may_mean(zone(tz), zone(usual), wall):
            raise InputError(
                f"{self.where}: times such as {example!r} do not follow {tz}. Give this file its own zone, "
                f"such as --tz {usual}; in a scenario file each input has a `tz`."
            )
        notes.append(f"times {f'are marked {label}' if label else 'have no zone'}, and are read as {tz}")
        return zone(tz)

    def _localise(self, wall: pd.Series, tz: dt.tzinfo, notes: list[str]) -> pd.Series:
        placed = wall.dt.tz_localize(tz, ambiguous="NaT", nonexistent="NaT")
        if (unsure := placed.isna()).any():
            notes.append(
                f"{counted(unsure.sum(), 'time falls', 'times fall')} in an hour that a clock change skips or repeats"
            )
            series = pd.Series(0, wall.index) if self.series is None else self.series[wall.index]
            first = np.ones(len(wall), bool) if self.events else ~_second_pass(wall, series, unsure).to_numpy()
            placed = wall.dt.tz_localize(tz, ambiguous=first, nonexistent="shift_forward" if self.events else "NaT")
        return placed.dt.tz_convert("UTC").astype(UTC_TYPE)


def _offsets(tz: dt.tzinfo, wall: pd.Series) -> dict[str | None, dt.tzinfo]:
    """Return a zone's abbreviations in winter and summer, each with its fixed offset."""
    days = [dt.datetime(wall.iloc[0].year, month, 15, tzinfo=tz) for month in (1, 7)]
    return {day.tzname(): dt.timezone(day.utcoffset() or dt.timedelta()) for day in days}


def _may_mean(tz: dt.tzinfo, usual: dt.tzinfo, wall: pd.Series) -> bool:
    """Say whether the user's zone is that of an abbreviation, or one of its offsets all year."""
    return set(_offsets(tz, wall).values()) <= set(_offsets(usual, wall).values())


def _in_season(label: str, tz: dt.tzinfo, wall: pd.Series) -> dt.tzinfo | None:
    """Return an abbreviation's offset if a zone went by it at all of these times, so that it can mean nothing else."""
    if (fixed := _offsets(tz, wall).get(label)) is None:
        return None
    return fixed if (wall.dt.tz_localize(fixed).dt.tz_convert(tz).dt.tz_localize(None) == wall).all() else None
