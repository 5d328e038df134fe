"""The grid's carbon intensity and price: Electricity Maps, the GB API, WattTime and plain tables."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.columns import NAMES, Columns
from racktwin.telemetry.readers.parsing.tables import Table, from_frame
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.telemetry.readers.result import Reading, finish_series

UNSTATED = "unstated"
_GRAMS = {"g": 1.0, "kg": 1e3, "t": 1e6, "lb": 453.59237, "lbs": 453.59237}
_CARBON_UNIT = re.compile(r"(?:^|_)(g|kg|t|lbs?)_?(?:co\w{0,3}?(?:eq?)?_)?(?:per_)?(kwh|mwh)")
_CURRENCY = re.compile(
    r"(?:^|_)(usd|eur|gbp|cad|sgd|aud|nzd|chf|sek|nok|dkk|pln|czk|huf|jpy|cny|inr|krw|brl|mxn|zar|aed)(?=_|$)"
)


def _value_columns(columns: Columns, name: str) -> list[tuple[str, str]]:
    """Return the columns that may hold a quantity, each with the text in which to look for its unit."""
    if any(key == name for key, _ in columns.mapping):
        column, unit = columns.find(name) or ("", "")
        return [(column, f"{unit}_{plain(column)}" if unit else plain(column))]
    starts = tuple(f"{alias}_" for alias in NAMES[name].split())
    spelled = ((column, plain(column)) for column in columns.table.cells.columns)
    return [(column, text) for column, text in spelled if f"{text}_".startswith(starts) and "percent" not in text]


def has_column(columns: Columns, name: str) -> bool:
    """Say whether a table holds carbon or price."""
    return bool(_value_columns(columns, name))


def _series(columns: Columns, kind: str, form: str, name: str, values: pd.Series) -> Reading:
    column = columns.used[name]
    times = columns.times("time", fallback_tz="UTC" if plain(column.partition("(")[0]) == name else None)
    if times is None:
        raise columns.missing("time")
    frame = pd.DataFrame({"time": times.utc, name: values})
    return Reading(
        columns.table.path,
        kind,
        form,
        frame,
        columns.used,
        dict(columns.table.skipped),
        columns.notes,
        relative=times.relative,
    )


def read_carbon_table(columns: Columns, form: str = "table") -> Reading:
    """Read carbon intensity, taking the life-cycle figure where a file has several."""
    name = "carbon_g_per_kwh"
    found = _value_columns(columns, name)
    if not found:
        raise columns.missing(name)
    column, text = next((pair for pair in found if re.search("lca|life_?cycle", pair[1])), found[0])
    values, marginal = columns.raw_numbers(name, column), bool(re.search("moer|marginal", text))
    if unit := _CARBON_UNIT.search(text):
        values = values * _GRAMS[unit[1]] / (1.0 if unit[2] == "kwh" else 1e3)
        columns.notes += (
            ["every value is below 2 g/kWh; if they are kg, say so with --map"] if 0 < values.max() < 2 else []
        )
    elif values.max() < 2.0:
        values = values * 1e3
        columns.notes.append("no unit is stated; all values are below 2, so they are read as kg/kWh")
    elif marginal:
        raise InputError(f"{columns.where(column)}: is this g/kWh or lb/MWh? Say so: --map {name}='{column}:lb/MWh'.")
    else:
        columns.notes.append("no unit is stated; read as g/kWh")
    scope = "life-cycle " if re.search("lca|life_?cycle", text) else "direct " if "direct" in text else ""
    if form == "table" and "zone_id" in map(plain, columns.table.cells.columns):
        form = "Electricity Maps CSV"
    reading = _series(columns, "carbon", form, name, values)
    reading.skip_bad((values < 0) | (values > 3000), "an intensity outside 0 to 3,000 g/kWh")
    reading.carbon_basis = "marginal" if marginal else f"{scope}average"
    return finish_series(reading)


def read_price_table(columns: Columns) -> Reading:
    """Read prices, which may be negative."""
    name = "price_per_mwh"
    found = _value_columns(columns, name)
    if not found:
        raise columns.missing(name)
    column, text = next((pair for pair in found if re.search("[km]wh", pair[1])), found[0])
    energy = re.search("[km]wh", text)
    if energy is None:
        raise InputError(
            f"{columns.where(column)}: is this per MWh or per kWh? Say so: --map {name}='{column}:EUR/MWh'."
        )
    cents = re.search(r"(?:^|_)(c|ct|cents?|p|pence)_(?:per_)?[km]wh", text)
    values = columns.raw_numbers(name, column) * (1e3 if energy[0] == "kwh" else 1.0) * (0.01 if cents else 1.0)
    reading = _series(columns, "price", "table", name, values)
    currency = _CURRENCY.search(text)
    stated = [as_text(cells).unique() for label, cells in columns.table.cells.items() if plain(label) == "currency"]
    if stated and len(stated[0]) > 1:
        raise InputError(f"{columns.table.path}: it mixes currencies ({', '.join(stated[0][:5])}). Keep one.")
    reading.currency = (
        currency[1].upper() if currency else stated[0][0].upper() if stated and len(stated[0]) else UNSTATED
    )
    return finish_series(reading)


def carbon_api_table(document: Any, path: Path) -> tuple[Table, str] | None:
    """Lay a carbon API's reply out as a table whose header states the unit; None if it is no such reply."""
    rows = next((document[key] for key in ("history", "data", "forecast") if key in document), [document])
    rows = rows.get("data") if isinstance(rows, dict) else rows
    if not isinstance(rows, list) or not rows or not isinstance(rows[0], dict):
        return None
    if "carbonIntensity" in rows[0]:
        form, column = "Electricity Maps API", f"carbon g/kWh {rows[0].get('emissionFactorType', '')}".strip()
        pairs = [(row.get("datetime"), row.get("carbonIntensity")) for row in rows]
    elif "intensity" in rows[0] and "from" in rows[0]:
        measured = all(row["intensity"].get("actual") is not None for row in rows)
        form, column = (
            "GB Carbon Intensity API",
            f"carbon g/kWh direct, {'actual' if measured else 'forecast where no actual'}",
        )
        pairs = [
            (row["from"], row["intensity"].get("forecast" if row["intensity"].get("actual") is None else "actual"))
            for row in rows
        ]
    elif "point_time" in rows[0]:
        meta = document.get("meta", {})
        signal = meta.get("signal_type", "co2_moer")
        if not signal.startswith("co2") or meta.get("units") == "percentile":
            raise InputError(
                f"{path}: this WattTime signal is {signal} in {meta.get('units')}, not a carbon intensity."
            )
        form, column = "WattTime API", f"{signal} {meta.get('units', 'lbs_co2_per_mwh')}"
        pairs = [(row["point_time"], row.get("value")) for row in rows]
    else:
        return None
    return from_frame(pd.DataFrame(pairs, columns=["time", column]), path), form
