"""Which rows of a table count: those that the map's `keep` chooses, and that no flag marks as invalid."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import pandas as pd

from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.expressions import Expression
from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text
from racktwin.wording import counted

_FLAG = re.compile(r"(?:(.+?)_)?(status|quality|flags?|qc|valid|validity|invalid)(?:_(?:flags?|code))?")
_OF_ALL = {None, "is", "data", "value", "reading", "point", "trend", "opc", "sensor", "meter", "read", "sample"}
_INVALID = (
    r"(?:^|_)(?:bad[a-z]*|down|fault|stale|disabled|null|invalid|not_valid|error|err|fail|failed|failure|offline"
    r"|unreliable|missing|no_data|nodata|timeout|out_of_service)(?:_|$)"
)
_NO, _YES = ("0", "0_0", "false", "no", "n", "f"), ("1", "1_0", "true", "yes", "y", "t")
_OPC_GOOD, _OPC_UNCERTAIN = 192, 64
_MOST_VALUES = 30


def _invalid_values(name: str, values: list[str]) -> list[str]:
    if name == "quality" and str(_OPC_GOOD) in values and all(value.isdecimal() for value in values):
        return [value for value in values if int(value) < _OPC_UNCERTAIN]
    marks = {"valid": _NO, "validity": _NO, "invalid": _YES}.get(name, ())
    return [
        value
        for value in values
        if plain(value) in marks or (re.search(_INVALID, plain(value)) and not re.match("no_[ef]", plain(value)))
    ]


def _conditions(columns: Columns) -> list[str]:
    return [text for name, text in columns.mapping if name == "keep"]


def flagged(columns: Columns) -> Iterator[tuple[str, str | None, pd.Series]]:
    """Yield what a status or quality column marks as invalid: a reason, the one column meant or None, and the rows.

    A flag that `keep` names is left to the user, and one whose values are not understood is noted.
    """
    cells = columns.table.cells
    decided = {
        found for text in _conditions(columns) for name in Expression(text).names for found in columns.matching(name)
    }
    bare = {plain(re.sub(r"[(\[].*[)\]]", "", name)): name for name in cells.columns if name not in decided}
    for spelled, column in bare.items():
        if (match := _FLAG.fullmatch(spelled)) and (match[1] in _OF_ALL or match[1] in bare):
            text = as_text(cells[column])
            values = [value for value in text.unique()[: _MOST_VALUES + 1] if value]
            if invalid := _invalid_values(match[2], values):
                own = None if match[1] in _OF_ALL else bare[match[1]]
                yield f"{column!r} is {' or '.join(invalid[:3])}", own, text.isin(invalid)
            elif 1 < text.nunique() <= _MOST_VALUES:
                columns.note(f"rows of every {column!r} are used ({', '.join(values[:4])}); --map keep= can choose")


def without_flagged_cells(columns: Columns) -> tuple[Columns, dict[str, pd.Series]]:
    """Blank the cells that their own flag marks as invalid. Return too the rows that a flag of the whole row marks."""
    cells, rows = columns.table.cells.copy(deep=False), {}
    for reason, column, marked in flagged(columns):
        if column is None:
            rows[reason] = marked
        else:
            cells[column] = cells[column].mask(marked)
            columns.note(f"{counted(marked.sum(), 'cell')} of {column!r} counted as missing, since {reason}")
    return replace(columns, table=replace(columns.table, cells=cells)), rows


def unkept(
    columns: Columns, series: pd.Series | None = None, read: Callable[[str], pd.Series] | None = None
) -> dict[str, pd.Series]:
    """Return the rows that each `keep` leaves out, by reason. One whose columns are not there is passed over."""
    left_out = {}
    for text in _conditions(columns):
        if (kept := columns.computed(Expression(text), series, read)) is not None:
            columns.taken.add(("keep", text))
            left_out[f"not {text}"] = ~pd.Series(kept, columns.table.cells.index).astype(bool)
    return left_out


def chosen(columns: Columns, *, heed_flags: bool) -> Columns:
    """Return a table without the rows that do not count. A job's status is no flag of its row."""
    for reason, rows in unkept(columns).items():
        columns = columns.with_rows(~rows[columns.table.cells.index], reason)
    if heed_flags:
        columns, marked = without_flagged_cells(columns)
        for reason, rows in marked.items():
            columns = columns.with_rows(~rows[columns.table.cells.index], reason)
    return columns
