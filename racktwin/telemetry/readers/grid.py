"""The grid's carbon intensity and price: Electricity Maps, the GB API, WattTime and plain tables."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.columns import NAMES, Columns
from racktwin.telemetry.readers.parsing.money import PriceUnit, price_unit
from racktwin.telemetry.readers.parsing.tables import Table, from_frame
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.telemetry.readers.result import Reading, finish_series

COLUMNS = {"carbon": "carbon_g_per_kwh", "price": "price_per_mwh"}
UNSTATED = "unstated"
_GRAMS = {"g": 1.0, "gram": 1.0, "kg": 1e3, "t": 1e6, "tonne": 1e6, "lb": 453.59237, "pound": 453.59237}
_KWH = {"wh": 1e-3, "kwh": 1.0, "mwh": 1e3, "gwh": 1e6, "mj": 1 / 3.6, "gj": 1e3 / 3.6}
_CARBON_UNIT = re.compile(
    rf"(?:^|_)({'|'.join(_GRAMS)})s?_?(?:of_)?(?:co\w{{0,3}}?_?(?:eq?)?_)?(?:eq?_)?(?:per_)?({'|'.join(_KWH)})"
)
_LIFE_CYCLE = "lca|life_?cycle"


def _value_columns(columns: Columns, name: str) -> list[str]:
    """Return the columns that may hold a quantity."""
    if mapped := columns.mapped(name):
        return [mapped[0]]
    starts = tuple(f"{alias}_" for alias in NAMES[name].split())
    spelled = ((column, plain(column)) for column in columns.table.cells.columns)
    return [
        column
        for column, text in spelled
        if f"{text}_".startswith(starts) and not re.search("percent|_(units?|area|zone|status|currency)$", text)
    ]


def has_column(columns: Columns, name: str) -> bool:
    """Say whether a table holds carbon or price."""
    return bool(_value_columns(columns, name))


def _choose(columns: Columns, name: str, preferred: str) -> tuple[str, str]:
    """Return a quantity's column and the unit that the map gives it."""
    if not (found := _value_columns(columns, name)):
        raise columns.missing(name)
    columns.used[name] = column = next((column for column in found if re.search(preferred, plain(column))), found[0])
    if others := [repr(other) for other in found if other != column]:
        columns.note(f"not used: {', '.join(others[:5])}")
    return column, (columns.mapped(name) or ("", ""))[1]


def _series(columns: Columns, kind: str, form: str, name: str, values: pd.Series) -> Reading:
    column = columns.used[name]
    times = columns.times("time", fallback_tz="UTC" if plain(column.partition("(")[0]) == name else None)
    if times is None:
        raise columns.missing("time")
    frame, table = pd.DataFrame({"time": times.utc, name: values}), columns.table
    return Reading(
        table.path, kind, form, frame, columns.used, dict(table.skipped), columns.notes, relative=times.relative
    )


def _carbon_scale(unit: str) -> float | None:
    match = _CARBON_UNIT.search(plain(unit))
    return match and _GRAMS[match[1]] / _KWH[match[2]]


def read_carbon_table(columns: Columns, form: str = "table") -> Reading:
    """Read carbon intensity, taking the life-cycle figure where a file has several."""
    name = "carbon_g_per_kwh"
    column, mapped = _choose(columns, name, _LIFE_CYCLE)
    text, ask = plain(column), f"Say so, as in --map {name}='{column}:lb/MWh'."

    def conversion(unit: str) -> tuple[float, float]:
        if (scale := _carbon_scale(unit)) is None:
            raise InputError(f"{columns.where(column)}: which unit of carbon intensity is {unit!r}? {ask}")
        return scale, 0.0

    named = column if _carbon_scale(column) or re.search(r"_per_|wh(_|$)|_(k?g|t|lbs?|ppm)$", text) else ""
    quantity = columns.quantity(column, lambda unit: bool(_carbon_scale(unit)), mapped, named)
    values, marginal = quantity.to(conversion), bool(re.search("moer|marginal", text))
    if quantity.units:
        if 0 < values.max() < 2:
            columns.note("every value is below 2 g/kWh; if they are kg, say so with --map")
    elif values.max() < 2.0 and text == "moer":
        values = values * 1e3
        columns.notes.append("no unit is stated; a MOER below 2 is read as kg/kWh, as California's SGIP publishes it")
    elif 0 < values.max() < 2.0 or marginal:
        choices = "kg/kWh or lb/kWh" if values.max() < 2.0 else "g/kWh or lb/MWh"
        raise InputError(f"{columns.where(column)}: it states no unit. Is this {choices}? {ask}")
    else:
        columns.notes.append("no unit is stated; read as g/kWh")
    scope = "life-cycle " if re.search(_LIFE_CYCLE, text) else "direct " if "direct" in text else ""
    if form == "table" and "zone_id" in map(plain, columns.table.cells.columns):
        form = "Electricity Maps CSV"
    reading = _series(columns, "carbon", form, name, values)
    reading.skip_bad((values < 0) | (values > 3000), "an intensity outside 0 to 3,000 g/kWh")
    reading.carbon_basis = "marginal" if marginal else f"{scope}average"
    return finish_series(reading, columns.table.cells)


def _currency(columns: Columns, stated: list[PriceUnit]) -> str:
    """Return the one currency that the price's units and a column of currencies name."""
    listed = [as_text(cells) for label, cells in columns.table.cells.items() if plain(str(label)) == "currency"]
    names = [name for cells in listed for name in cells.unique() if name]
    in_column = [(price_unit(name), name) for name in names]
    codes = {unit.currency or name.upper() for unit, name in in_column if not unit.dollars or unit.currency}
    codes |= {unit.currency for unit in stated if unit.currency}
    if len(codes) > 1:
        raise InputError(f"{columns.table.path}: it mixes currencies ({', '.join(sorted(codes)[:5])}). Keep one.")
    dollars = any(unit.dollars for unit in (*stated, *(unit for unit, _ in in_column)))
    return codes.pop() if codes else "USD" if dollars else UNSTATED


def read_price_table(columns: Columns) -> Reading:
    """Read prices, which may be negative."""
    name = "price_per_mwh"
    column, mapped = _choose(columns, name, "[km]wh")
    given, named = price_unit(mapped), price_unit(column)
    ask = f"Say so, as in --map {name}='{column}:EUR/MWh' or ':ct/kWh'."

    def conversion(text: str) -> tuple[float, float]:
        units = [price_unit(text), named]
        per_mwh, money = (
            next(filter(None, (getattr(unit, part) for unit in units)), None) for part in ("per_mwh", "money")
        )
        if per_mwh is None:
            raise InputError(f"{columns.where(column)}: is this per MWh or per kWh? {ask}")
        # Nobody quotes a MWh in hundredths.
        if money is None and per_mwh > 1 and (unknown := units[0].unknown or named.unknown):
            raise InputError(f"{columns.where(column)}: is {unknown!r} a currency, or a hundredth of one? {ask}")
        return per_mwh * (money or 1.0), 0.0

    quantity = columns.quantity(column, lambda unit: bool(price_unit(unit).per_mwh), mapped)
    values = (quantity if quantity.units else replace(quantity, unit=column)).to(conversion)
    reading = _series(columns, "price", "table", name, values)
    found = _currency(columns, [] if given.currency else [named, *map(price_unit, quantity.units)])
    reading.currency = given.currency or found
    return finish_series(reading, columns.table.cells)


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
