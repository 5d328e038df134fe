"""Weather: EPW, Open-Meteo's JSON and CSV, and plain tables."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.tables import Table, from_frame
from racktwin.telemetry.readers.parsing.units import CELSIUS, PASCAL, SHARE, plain
from racktwin.telemetry.readers.parsing.zones import UTC_TYPE
from racktwin.telemetry.readers.result import Reading, finish_series
from racktwin.twin.physics.moist_air import SEA_LEVEL_PA, pressure_at_pa, saturation_pa, wet_bulb_c
from racktwin.wording import counted

TYPICAL_YEAR = 2023
"""The year in which a typical year's rows are shown; a run moves them to its own."""
_COLDEST_C, _HOTTEST_C = -90.0, 60.0


def temperature(columns: Columns, name: str) -> pd.Series | None:
    """Return an outdoor temperature in °C, with impossible values missing."""
    found = columns.number(name, CELSIUS)
    if found is None:
        return None
    values, stated = found
    impossible = (values < _COLDEST_C) | (values > _HOTTEST_C)
    if impossible.mean() > 0.1 or (not stated and values.between(_HOTTEST_C, 140, inclusive="right").sum() > 2):
        column, line = columns.used[name], impossible.idxmax()
        raise InputError(
            f"{columns.where(column)}, line {line}: {values[line]:g} is no outdoor temperature in °C. "
            f"Give the unit: --map {name}='{column}:F'."
        )
    if impossible.any():
        columns.notes.append(f"{counted(impossible.sum(), 'impossible value')} of {name} counted as missing")
    columns.notes += [] if stated else [f"{name} is read as °C"]
    return values.mask(impossible)


def wet_bulb_of(columns: Columns, dry: pd.Series, pressure_pa: float = SEA_LEVEL_PA) -> pd.Series:
    """Return the wet bulb as the table has it, or from its humidity or dew point."""
    if (wet := temperature(columns, "wet_bulb_c")) is not None:
        too_warm = wet > dry + 1.0
        if too_warm.mean() > 0.1:
            raise InputError(
                f"{columns.table.path}, line {too_warm.idxmax()}: the wet bulb lies above the dry bulb. "
                "Are they swapped?"
            )
        if too_warm.any():
            columns.notes.append(f"{counted(too_warm.sum(), 'wet bulb')} above the dry bulb counted as missing")
        return wet.mask(too_warm)
    if humidity := columns.number("humidity", SHARE):
        share = humidity[0] if humidity[1] or humidity[0].max() <= 1 else humidity[0] / 100.0
        vapour_pa = share.where(share.between(0, 1.1)).to_numpy() * saturation_pa(dry)
    elif (dew := temperature(columns, "dew_point_c")) is not None:
        vapour_pa = saturation_pa(dew)
    else:
        columns.notes.append("no humidity, dew point or wet bulb; to assume a humidity, add --map humidity=60")
        return dry * np.nan
    pressures = pd.Series(pressure_pa, index=dry.index)
    if measured := columns.number("pressure", PASCAL):
        scale = (
            1.0
            if measured[1]
            else next((s for s in (100.0, 1e3, 3386.39) if 5e4 < measured[0].median() * s < 1.1e5), 1.0)
        )
        pressures = (measured[0] * scale).where(lambda pa: pa.between(5e4, 1.1e5), pressure_pa)
    return pd.Series(wet_bulb_c(dry, vapour_pa, pressures), index=dry.index)


def read_weather_table(columns: Columns, form: str = "table") -> Reading:
    """Read a table; an Open-Meteo download states its offset and elevation above its header."""
    table, pressure_pa = columns.table, SEA_LEVEL_PA
    rows = [row for row in table.preamble if len(row) > 3]
    meta = dict(zip(*rows[:2], strict=False)) if len(rows) > 1 and rows[0][0].lower() == "latitude" else {}
    if "utc_offset_seconds" in meta:
        # The clock is this one offset all year, whatever `timezone` says.
        try:
            minutes = round(float(meta["utc_offset_seconds"]) / 60)
            pressure_pa = pressure_at_pa(min(float(meta.get("elevation", "0").replace(",", ".")), 9000.0))
        except (ValueError, OverflowError):
            raise InputError(f"{table.path}: utc_offset_seconds and elevation must be numbers.") from None
        columns = replace(columns, tz=f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02d}:{abs(minutes) % 60:02d}")
        form = "Open-Meteo CSV" if form == "table" else form
    dry = temperature(columns, "dry_bulb_c")
    if dry is None:
        raise columns.missing("dry_bulb_c")
    own_names = plain(columns.used["dry_bulb_c"].partition("(")[0]) == "dry_bulb_c"
    times = columns.times("time", fallback_tz="UTC" if own_names else None, instants=True)
    if times is None:
        raise columns.missing("time")
    frame = pd.DataFrame({"time": times.utc, "dry_bulb_c": dry, "wet_bulb_c": wet_bulb_of(columns, dry, pressure_pa)})
    notes = [
        note.replace("have no zone, and are read as", "are at the stated offset") if meta else note
        for note in columns.notes
    ]
    reading = Reading(table.path, "weather", form, frame, columns.used, dict(table.skipped), notes)
    return finish_series(replace(reading, relative=times.relative), table.cells)


def open_meteo_table(document: dict[str, Any], path: Path) -> Table:
    """Lay an Open-Meteo API reply out as its CSV download is."""
    part = next(name for name in ("hourly", "minutely_15", "daily") if name in document)
    units = document.get(f"{part}_units", {})
    named = {
        name if name == "time" or name not in units else f"{name} ({units[name]})": values
        for name, values in document[part].items()
    }
    keys = [key for key in ("elevation", "utc_offset_seconds") if key in document]
    preamble = [["latitude", "longitude", "", *keys], ["", "", "", *(str(document[key]) for key in keys)]]
    return replace(from_frame(pd.DataFrame(named), path), preamble=preamble)


def _offset_and_elevation(location: list[str]) -> tuple[float, float]:
    """Return fields 9 and 10 of an EPW's first line, or later ones where a bare comma in a name has moved them."""
    numbers = pd.to_numeric(pd.Series(location[:20]), errors="coerce").to_numpy(float)
    for at in range(6, len(numbers) - 3):
        latitude, longitude, offset_h, elevation_m = numbers[at : at + 4]
        if abs(latitude) <= 90 and abs(longitude) <= 180 and -12 <= offset_h <= 14 and elevation_m >= -1000:
            return float(offset_h), float(elevation_m)
    raise ValueError("its LOCATION has no latitude, longitude, time zone and elevation")


def read_epw(text: str, path: Path) -> Reading:
    """Read EnergyPlus weather: values at the end of each hour, in local standard time."""
    try:
        location = next(csv.reader([text.partition("\n")[0]]))
        offset_h, elevation_m = _offset_and_elevation(location)
        fields = pd.read_csv(io.StringIO(text), skiprows=8, header=None, usecols=range(10)).rename(lambda at: at + 9)
    except (ValueError, IndexError, csv.Error) as error:
        raise InputError(f"{path}: not a whole EPW file ({str(error).strip()}).") from None
    fields = fields.apply(pd.to_numeric, errors="coerce")
    # A typical year joins months of different years; an actual year keeps its dates.
    typical = fields[0].nunique() > 1 and not fields[0].is_monotonic_increasing
    days = pd.to_datetime(
        pd.DataFrame({"year": TYPICAL_YEAR if typical else fields[0], "month": fields[1], "day": fields[2]}),
        errors="coerce",
        utc=True,
    )
    minutes = fields[4].replace(0, 60) if fields[4].nunique() > 1 else 60
    time = days + pd.to_timedelta((fields[3].where(fields[3].between(0, 24)) - 1 - offset_h) * 60 + minutes, unit="min")
    dry = fields[6].where(fields[6].between(_COLDEST_C, _HOTTEST_C))
    from_dew = pd.Series(saturation_pa(fields[7].where(fields[7] < 70)), index=fields.index)
    vapour_pa = (fields[8].where(fields[8].between(0, 110)) / 100.0 * saturation_pa(dry)).fillna(from_dew)
    pressure_pa = fields[9].where(fields[9].between(5e4, 1.1e5), pressure_at_pa(min(elevation_m, 9000.0)))
    frame = pd.DataFrame(
        {"time": time.astype(UTC_TYPE), "dry_bulb_c": dry, "wet_bulb_c": wet_bulb_c(dry, vapour_pa, pressure_pa)}
    )
    any_year = len(frame) >= 8760
    notes = [
        f"{location[1]}, UTC{offset_h:+g}",
        *(["a whole year, which a run moves to its own dates"] if any_year else []),
    ]
    return finish_series(Reading(path, "weather", "EPW", frame, notes=notes, typical_year=any_year))
