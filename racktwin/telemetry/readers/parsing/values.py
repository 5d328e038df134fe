"""Numbers and durations from cells of text."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from racktwin.errors import InputError

_BLANKS = {"", "-", "--", "nan", "na", "n/a", "[n/a]", "#n/a", "null", "none", "nat", "<na>", "?", "unknown", "\u2014"}
_SWITCHES = {"no": "0", "false": "0", "yes": "1", "true": "1"}
_DOT = r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?"
_COMMA = r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?"
_CLOCK = r"^(?:(\d+)(?:-| days?,? ))?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)$"


def same_spelling(cells: pd.Series) -> pd.Series:
    """Return cells as text in which accents and spaces that look the same are the same."""
    text = cells.astype("string").fillna("")
    return text if text.str.isascii().all() else text.str.normalize("NFC").str.replace("\u00a0", " ")


def as_text(cells: pd.Series) -> pd.Series:
    """Return cells as stripped text, with every spelling of "no value" made empty."""
    text = same_spelling(cells).str.strip()
    return text.mask(text.str.lower().isin(_BLANKS), "").astype("str")


def plain_numbers(cells: pd.Series, decimal_comma: bool | None) -> pd.Series | None:
    """Return floats if every cell is empty or a number as programs write it, which is quick to find out."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float).replace([np.inf, -np.inf], np.nan)
    if decimal_comma or not isinstance(cells.dtype, pd.StringDtype):
        return None
    text = pa.array(cells)
    given = pc.not_equal(text, "")
    if not pc.any(given).as_py():
        return pd.Series(np.nan, cells.index, name=cells.name)
    try:
        values = np.asarray(pc.cast(pc.if_else(given, text, None), pa.float64()))
    except pa.ArrowInvalid:
        return None
    return pd.Series(np.where(np.isinf(values), np.nan, values), cells.index, name=cells.name)


def numbers(cells: pd.Series, decimal_comma: bool | None, where: str) -> pd.Series:
    """Return floats; NaN where a cell is blank or no number.

    The column's own cells settle whether comma or point is the decimal mark. Where all could be
    either (1,234), `decimal_comma` does, and without it the column is refused.
    """
    if (quick := plain_numbers(cells, decimal_comma)) is not None:
        return quick
    text = as_text(cells).str.replace("[\\s\u00a0\u202f'\u2019$€£%]", "", regex=True).str.replace("\u2212", "-")
    text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
    text = text if "".join(text).isascii() else text.str.normalize("NFKC")
    if text.str.contains(",", regex=False).any() or decimal_comma:
        dot, comma = text.str.fullmatch(_DOT), text.str.fullmatch(_COMMA)
        only_dot, only_comma = dot & ~comma, comma & ~dot
        if only_dot.any() and only_comma.any():
            raise InputError(
                f"{where}: line {only_dot.idxmax()} has {text[only_dot.idxmax()]} and line {only_comma.idxmax()} "
                f"has {text[only_comma.idxmax()]}. Use one decimal mark throughout."
            )
        if only_dot.any() or only_comma.any():
            decimal_comma = bool(only_comma.any())
        elif decimal_comma is None:
            line = text.str.contains(",", regex=False).idxmax()
            raise InputError(
                f"{where}, line {line}: is the comma in {text[line]} a decimal mark? Write numbers as 1234.5."
            )
        text = text.str.replace(".", "").str.replace(",", ".") if decimal_comma else text.str.replace(",", "")
    return pd.to_numeric(text, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)


def switches(cells: pd.Series) -> pd.Series:
    """Return text with yes, no and hexadecimal as numbers, and nvidia-smi's [Not Supported] as blank."""
    text = as_text(cells)
    odd = text[text.str.contains(r"^(?:[A-Za-z\[]|0x)")].unique()
    hexes = {cell: str(int(cell, 16)) for cell in odd if re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", cell)}
    known = {cell: "" if cell[0] == "[" else _SWITCHES.get(cell.lower(), hexes.get(cell, cell)) for cell in odd}
    return text.map(known).fillna(text).astype("str") if known else text


def clock_seconds(cells: pd.Series) -> pd.Series:
    """Return seconds from [D-]HH:MM:SS or MM:SS, as Slurm writes them; NaN for anything else."""
    parts = as_text(cells).str.extract(_CLOCK).astype(float)
    return parts[0].fillna(0) * 86400 + parts[1].fillna(0) * 3600 + parts[2] * 60 + parts[3]
