"""Reading any input file: its content, not its name, says what it is."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from racktwin.errors import InputError, RacktwinError, suggest
from racktwin.storage import to_text
from racktwin.telemetry.measured import cleaning, exports, labelled, wide
from racktwin.telemetry.measured.channels import is_channel, recognise
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers import grid, job_traces, sacct, sacct_text, weather
from racktwin.telemetry.readers.parsing import parquet, rows, tables
from racktwin.telemetry.readers.parsing.columns import NAMES, SETTINGS, Columns, read_map
from racktwin.telemetry.readers.parsing.files import decode, parse_json, read_bytes
from racktwin.telemetry.readers.parsing.units import CELSIUS, SECONDS
from racktwin.telemetry.readers.parsing.zones import zone
from racktwin.telemetry.readers.result import Reading, check_map

KINDS = ("jobs", "weather", "carbon", "price", "telemetry")
_HEAD_BYTES = 1 << 16


def _names_grid(columns: Columns) -> bool:
    """A grid's export may be a long table too; a run's series has carbon beside its power."""
    has_grid = grid.has_column(columns, "carbon_g_per_kwh") or grid.has_column(columns, "price_per_mwh")
    return bool(has_grid) and not any(map(recognise, columns.table.cells.columns))


def _kind_of(columns: Columns) -> str:
    holds = {
        "telemetry": lambda: (
            wide.holds_telemetry(columns.table)
            and not (columns.find("gpus") and (columns.find("duration_s", SECONDS) or columns.find("end")))
            and not _names_grid(columns)
        ),
        "jobs": lambda: columns.find("gpus") or (columns.find("nodes") and columns.find("duration_s", SECONDS)),
        "carbon": lambda: grid.has_column(columns, "carbon_g_per_kwh"),
        "price": lambda: grid.has_column(columns, "price_per_mwh"),
        "weather": lambda: columns.find("dry_bulb_c", CELSIUS),
    }
    mapped = {"gpus": "jobs", "carbon_g_per_kwh": "carbon", "price_per_mwh": "price", "dry_bulb_c": "weather"}
    if labelled.has_labelled_columns(columns.table) or any(
        name in ("device", "repeats") or (is_channel(name) and name not in NAMES) for name, _ in columns.mapping
    ):
        return "telemetry"
    kind = next((mapped[name] for name, _ in columns.mapping if name in mapped), None)
    kind = kind or next((kind for kind, found in holds.items() if found()), None)
    if kind is None and columns.find("prompt_tokens") and columns.find("output_tokens"):
        raise InputError(
            f"{columns.table.path}: this holds requests to a model, not jobs. Use: racktwin plan inference --trace FILE"
        )
    if kind is None:
        raise InputError(
            f"{columns.table.path}: cannot tell whether this holds {', '.join(KINDS)}. "
            f"Name its columns with --map, such as --map dry_bulb_c=COLUMN. It has: {columns.listing}."
        )
    return kind


def _jobs(table: tables.Table, mapping: Map, tz: str | None) -> Columns:
    return rows.chosen(Columns(table, mapping.pairs, tz, taken=mapping.taken), heed_flags=False)


def _read_table(table: tables.Table, kind: str | None, mapping: Map, tz: str | None) -> Reading:
    columns = Columns(table, mapping.pairs, tz, taken=mapping.taken)
    if columns.table.cells.empty:
        raise InputError(f"{columns.table.path}: there are no rows under the header.")
    if sacct.holds_accounting(columns):
        return sacct.read_sacct(rows.chosen(columns, heed_flags=False))
    readers = {
        "jobs": job_traces.read_job_table,
        "weather": weather.read_weather_table,
        "carbon": grid.read_carbon_table,
        "price": grid.read_price_table,
    }
    kind = kind or _kind_of(replace(columns, taken=set()))
    if kind == "telemetry":
        by_label = labelled.has_labelled_columns(table) and not wide.names_columns(table, mapping)
        return (labelled.read_labelled_columns if by_label else wide.read_telemetry_table)(table, mapping, tz)
    columns = rows.chosen(columns, heed_flags=kind != "jobs")
    if columns.table.cells.empty:
        raise InputError(f"{table.path}: no rows are left ({'; '.join(columns.table.skipped)}).")
    reading = readers[kind](columns)
    if any(name in ("time", "keep") for name, _ in mapping.unmatched):
        reading.ignored = [name for name in table.cells.columns if name not in reading.used.values()]
    return reading


def _read_json(document: Any, path: Path, kind: str | None, mapping: Map, tz: str | None) -> Reading:
    if isinstance(document, dict) and isinstance(document.get("jobs"), list):
        return sacct.read_sacct(_jobs(sacct.json_table(document, path), mapping, tz), "sacct JSON")
    if labelled.is_prometheus_reply(document):
        return labelled.read_prometheus_reply(document, path, mapping)
    if isinstance(document, dict) and {"hourly", "minutely_15", "daily"} & set(document):
        columns = Columns(weather.open_meteo_table(document, path), mapping.pairs, tz, taken=mapping.taken)
        return weather.read_weather_table(rows.chosen(columns, heed_flags=False), "Open-Meteo JSON")
    if api := grid.carbon_api_table(document if isinstance(document, dict) else {"data": document}, path):
        return grid.read_carbon_table(Columns(api[0], tz=tz), api[1])
    if isinstance(document, list) and document and all(isinstance(row, dict) for row in document):
        return _read_table(tables.from_records(document, path), kind, mapping, tz)
    raise InputError(
        f"{path}: this JSON is not from sacct, Prometheus, Open-Meteo, Electricity Maps, WattTime or the GB API, "
        "nor a list of rows."
    )


def _without_decoding(raw: bytes, path: Path, mapping: Map) -> tables.Table | None:
    """Return the table in Parquet, in a workbook, or in a large text that is no other format."""
    if raw.startswith(b"PAR1"):
        return parquet.from_parquet(raw, path, mapping.tenancy)
    if raw.startswith(b"PK\x03\x04"):
        return tables.from_excel(raw, path)
    head = to_text(raw[: raw.rfind(b"\n", 0, _HEAD_BYTES) + 1 or _HEAD_BYTES]) or ""
    other = head.lstrip().startswith(("{", "[", "LOCATION,")) or mapping.setting("header") or exports.format_of(head)
    return None if other or sacct_text.is_sacct(head) or job_traces.is_swf(head) else tables.from_large_text(raw, path)


def read_table(path: Path) -> tables.Table:
    """Return a file's cells, whatever they mean."""
    raw = read_bytes(path.expanduser())
    return _without_decoding(raw, path, Map()) or tables.from_text(decode(raw, path), path)


def read_as_it_stands(path: Path, kind: str | None, mapping: Map, tz: str | None) -> Reading:
    """Read a file by its content. Telemetry is not yet cleaned."""
    raw = read_bytes(path)
    if table := _without_decoding(raw, path, mapping):
        del raw
        return _read_table(table, kind, mapping, tz)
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
    if form := exports.format_of(text):
        return exports.read_export(text, path, form, mapping)
    if (header := mapping.setting("header")) and (bare := tables.from_bare_text(text, path, header.split())):
        mapping.taken.add(("header", header))
        return _read_table(bare, kind, mapping, tz)
    if sacct_text.is_sacct(text):
        columns = _jobs(sacct_text.sacct_table(text, path), mapping, tz)
        if not sacct.has_own_gpus(columns):
            return sacct.read_sacct(columns)
    if job_traces.is_swf(text):
        return job_traces.read_swf(text, path)
    return _read_table(tables.from_text(text, path), kind, mapping, tz)


def read_shared(
    path: Path, kind: str | None, tz: str | None, map: Iterable[str] | Mapping[str, str], cpu_jobs: bool = False
) -> Reading:
    """Read a file with a map that may serve other files too, so that its unmatched entries are only listed."""
    if kind is not None and kind not in KINDS:
        raise InputError(f"{kind!r} is not a kind of input. {suggest(kind, KINDS)}")
    mapping = Map(read_map(map))
    if tz := tz or mapping.setting("tz"):
        zone(tz)
    reading = read_as_it_stands(path.expanduser(), kind, mapping, tz)
    if kind not in (None, reading.kind):
        raise InputError(f"{path}: this holds {reading.kind} ({reading.format}), but was given as {kind}.")
    reading.unmatched, reading.tenancy = mapping.unmatched, mapping.tenancy
    if reading.kind != "telemetry":
        return reading if cpu_jobs else job_traces.without_cpu_jobs(reading)
    mapping.check_taken(path, ", ".join(f"{name!r}" for name in reading.ignored[:30]))
    return cleaning.clean(reading, mapping.setting("repeats"))


def read(
    path: str | Path,
    kind: str | None = None,
    *,
    tz: str | None = None,
    map: Iterable[str] | Mapping[str, str] = (),
    cpu_jobs: bool = False,
) -> Reading:
    """Read one file of any known format. Its content decides how, and its name does not.

    Args:
        path: The file, which may be gzipped.
        kind: "jobs", "weather", "carbon", "price" or "telemetry", if the content leaves that open.
        tz: The zone of times that state none, such as "Europe/Berlin" or "+01:00".
        map: Names and units of unfamiliar columns: `{"dry_bulb_c": "Outside:F"}`, entries such as
            `"dry_bulb_c=Outside:F"`, or TOML files of those.
        cpu_jobs: Keep the jobs that use CPUs and no GPU. By default they are skipped and counted.

    Returns:
        The rows in Racktwin's columns and units, with times in UTC, and an account of what was used and skipped.
    """
    reading = read_shared(Path(path), kind, tz, map, cpu_jobs)
    check_map([reading], only=("time", *SETTINGS))
    reading.notes += [f"the map's {name} has no effect on {reading.kind}" for name, _ in reading.unmatched]
    return reading
