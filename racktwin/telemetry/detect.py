"""Reading any input file: its content, not its name, says what it is."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError, RacktwinError, suggest
from racktwin.telemetry import grid, job_tables, slurm, tables, weather
from racktwin.telemetry.columns import CELSIUS, Columns, read_map
from racktwin.telemetry.files import decode, parse_json, read_bytes
from racktwin.telemetry.reading import Reading
from racktwin.telemetry.times import zone

KINDS = ("jobs", "weather", "carbon", "price")


def _kind_of(columns: Columns) -> str:
    holds = {
        "jobs": lambda: columns.find("gpus"),
        "carbon": lambda: grid.has_column(columns, "carbon_g_per_kwh"),
        "price": lambda: grid.has_column(columns, "price_per_mwh"),
        "weather": lambda: columns.find("dry_bulb_c", CELSIUS),
    }
    mapped = {"gpus": "jobs", "carbon_g_per_kwh": "carbon", "price_per_mwh": "price", "dry_bulb_c": "weather"}
    kind = next((mapped[name] for name, _ in columns.mapping if name in mapped), None)
    kind = kind or next((kind for kind, found in holds.items() if found()), None)
    if kind is None:
        raise InputError(
            f"{columns.table.path}: cannot tell whether this holds {', '.join(KINDS)}. "
            f"Name its columns with --map, such as --map dry_bulb_c=COLUMN. It has: {columns.listing}."
        )
    return kind


def _read_table(columns: Columns, kind: str | None) -> Reading:
    if columns.table.cells.empty:
        raise InputError(f"{columns.table.path}: there are no rows under the header.")
    readers = {
        "jobs": job_tables.read_job_table,
        "weather": weather.read_weather_table,
        "carbon": grid.read_carbon_table,
        "price": grid.read_price_table,
    }
    return readers[kind or _kind_of(columns)](columns)


def _read_json(document: Any, path: Path, kind: str | None, mapping: list[tuple[str, str]], tz: str | None) -> Reading:
    if isinstance(document, dict) and isinstance(document.get("jobs"), list):
        return slurm.read_sacct_json(document, path)
    if isinstance(document, dict) and {"hourly", "minutely_15", "daily"} & set(document):
        return weather.read_weather_table(
            Columns(weather.open_meteo_table(document, path), mapping, tz), "Open-Meteo JSON"
        )
    if api := grid.carbon_api_table(document if isinstance(document, dict) else {"data": document}, path):
        return grid.read_carbon_table(Columns(api[0], tz=tz), api[1])
    if isinstance(document, list) and document and all(isinstance(row, dict) for row in document):
        return _read_table(Columns(tables.from_frame(pd.json_normalize(document), path), mapping, tz), kind)
    raise InputError(
        f"{path}: this JSON is not from sacct, Open-Meteo, Electricity Maps, WattTime or the GB API, "
        "nor a list of rows."
    )


def _read_any(path: Path, kind: str | None, mapping: list[tuple[str, str]], tz: str | None) -> Reading:
    raw = read_bytes(path)
    if raw.startswith((b"PAR1", b"PK\x03\x04")):
        table = tables.from_parquet(raw, path) if raw.startswith(b"PAR1") else tables.from_excel(raw, path)
        return _read_table(Columns(table, mapping, tz), kind)
    text = decode(raw, path)
    if text.lstrip()[:1] in ("{", "["):
        try:
            return _read_json(parse_json(text, path), path, kind, mapping, tz)
        except RacktwinError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{path}: the JSON is not laid out as its kind should be ({error!r}).") from None
    if text.startswith("LOCATION,"):
        return weather.read_epw(text, path)
    if slurm.is_sacct(text) and not any(name == "gpus" for name, _ in mapping):
        return slurm.read_sacct(text, path, tz)
    if job_tables.is_swf(text):
        return job_tables.read_swf(text, path)
    return _read_table(Columns(tables.from_text(text, path), mapping, tz), kind)


def read(
    path: str | Path, kind: str | None = None, *, tz: str | None = None, map: Iterable[str] | Mapping[str, str] = ()
) -> Reading:
    """Read jobs, weather, carbon or prices from a file in any known format.

    `tz` places times that state no zone. `map` names the columns of an unfamiliar table, as
    `{"dry_bulb_c": "Outside:F"}`, as `name=Column[:unit]` entries, or as TOML files of those.
    """
    if kind is not None and kind not in KINDS:
        raise InputError(f"{kind!r} is not a kind of input. {suggest(kind, KINDS)}")
    if tz is not None:
        zone(tz)
    reading = _read_any(Path(path).expanduser(), kind, read_map(map), tz)
    if kind not in (None, reading.kind):
        raise InputError(f"{path}: this holds {reading.kind} ({reading.format}), but was given as {kind}.")
    return reading
