"""A column's numbers with their units: those in its cells, in its name, or in a column of units beside it."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.units import KNOWN, plain
from racktwin.telemetry.readers.parsing.values import as_text

Conversion = Callable[[str], tuple[float, float]]
"""From a unit as it is written to the scale and then the offset that lead to Racktwin's. It refuses other units."""
_WITH_UNIT = re.compile(
    r"(?P<sign>[-+(]?)(?P<before>[A-Z]{0,2}\$|[€£¥₹])?\s*(?P<number>[-+\u2212]?[\d.,'\s]*\d(?:[eE][-+]?\d+)?[)-]?)\s*"
    r"(?P<after>(?!x[0-9A-Fa-f])(?:[^\W\d_]|[%°$€£¢¥]).{0,24})?"
)
_COMMON = 0.1


def split_units(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return cells such as `1.02 MW` without their units, and those units. Other text stays as it is."""
    text = as_text(cells)
    numbers, units = {}, {}
    for cell, count in text[text.str.contains(r"[^-+\d.,\s]")].value_counts().items():
        if (match := _WITH_UNIT.fullmatch(str(cell))) and (unit := match["after"] or match["before"]):
            # Programs write milliwatts as mW, although people who type that in a header mean megawatts.
            numbers[cell], units[cell] = (
                match["sign"] + match["number"],
                ("milliwatts" if unit == "mW" else unit, count),
            )
    shares = pd.DataFrame(list(units.values()), columns=["unit", "rows"]).groupby("unit")["rows"].sum() / len(text)
    real = {unit for unit, share in shares.items() if share > _COMMON or plain(str(unit)) in KNOWN}
    found = text.map({cell: unit for cell, (unit, _) in units.items() if unit in real}).astype("str").fillna("")
    return text.where(found == "", text.map(numbers)).astype("str"), found


def unit_column(table: Table, column: str, fits: Callable[[str], bool]) -> pd.Series | None:
    """Return the units that another column gives for this one's rows.

    That is one named after it, or one called `unit` that holds units which `fit` or that follows it directly.
    """
    names = list(table.cells.columns)
    for at, name in enumerate(names):
        own = plain(name) in (f"{plain(column)}_unit", f"{plain(column)}_units")
        if own or plain(name) in ("unit", "units", "uom", "unit_of_measure"):
            units = as_text(table.cells[name])
            given = [unit for unit in units.unique()[:20] if unit]
            beside = names[at - 1] == column and all(plain(unit) in KNOWN for unit in given)
            if given and (own or beside or all(map(fits, given))):
                return units
    return None


@dataclass(frozen=True)
class Quantity:
    """Numbers as they stand, and their unit: one for all, '' if none is stated, or one for each row."""

    values: pd.Series
    unit: str | pd.Series

    @classmethod
    def of(cls, values: pd.Series, by_row: pd.Series | None, mapped: str, named: str, where: str) -> "Quantity":
        """Settle the unit. The map's outranks the rows' and theirs the name's, but rows that differ keep their own."""
        distinct = [] if by_row is None else [unit for unit in by_row.unique() if unit]
        if by_row is None or len({plain(unit) for unit in distinct}) < 2:
            return cls(values, mapped or next(iter(distinct), named))
        bare = (by_row == "") & (values.fillna(0) != 0)
        if bare.any() and not (mapped or named):
            raise InputError(
                f"{where}, line {bare.idxmax()}: this has no unit, and other rows have {' or '.join(distinct[:2])}."
            )
        return cls(values, by_row.mask(by_row == "", mapped or named or distinct[0]))

    @property
    def units(self) -> list[str]:
        """Return every unit that is stated."""
        return list(self.unit.unique()) if isinstance(self.unit, pd.Series) else [self.unit] if self.unit else []

    def to(self, conversion: Conversion) -> pd.Series:
        """Return the numbers in Racktwin's unit. Without a unit they stay as they are."""
        found = {unit: conversion(unit) for unit in self.units}
        if isinstance(self.unit, pd.Series):
            scales, offsets = (self.unit.map({u: pair[at] for u, pair in found.items()}).astype(float) for at in (0, 1))
            return self.values * scales + offsets
        scale, offset = found.get(self.unit, (1.0, 0.0))
        return self.values * scale + offset
