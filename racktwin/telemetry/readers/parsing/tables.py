"""The one table reader: CSV in its dialects, Excel and lists of rows, as people save them."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.files import MAX_UNEVEN_CELLS, check_size, decode

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 60
_LARGE, _SAMPLE = 1 << 22, 1 << 18
_VALUE = re.compile(r"[-+(\u2212$€£]?\s*[.,]?\d")
_TIME = re.compile(r"time(stamp)?|submit", re.IGNORECASE)
_MOST_COLUMNS = 20_000
_UNIT_LETTERS = 8
"""A cell that begins with a digit but has more letters than this is a name, such as a hash, and no figure."""
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg|min|max|count)\b:?", re.IGNORECASE)


@dataclass
class Table:
    """Cells under their header, indexed by line number. `preamble` holds the rows above the header."""

    path: Path
    cells: pd.DataFrame
    preamble: list[list[str]] = field(default_factory=list)
    decimal_comma: bool | None = None
    """Known from the delimiter, or None where only the numbers can tell."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Rows that hold no data, by what they are."""


def _filled(row: list[str]) -> int:
    return sum(1 for cell in row if cell)


def _values(row: list[str]) -> int:
    return sum(1 for cell in row if _VALUE.match(cell))


def _find_header(rows: list[list[str]], path: Path) -> int:
    """Return the row of names above the first run of data that is as wide as the table's body."""
    widths = Counter(len(row) for row in rows if _filled(row) > 1)
    width = max(widths, key=lambda n: (widths[n], n), default=0)
    header = None
    for at, row in enumerate(rows):
        wordy = _filled(row) > 1 and 2 * _values(row) < _filled(row) and not _VALUE.match(row[0])
        if header is not None and _values(row) and len(row) >= width and _filled(row) > 1:
            if rows[header][0].lower() != "latitude":
                return header
            header = None
        elif wordy and not row[0].startswith("#") and (header is None or _filled(row) > _filled(rows[header])):
            header = at
    if header is None:
        raise InputError(
            f"{path}: found no row of column names. Add a header line, such as 'time,dry_bulb_c,wet_bulb_c'."
        )
    return header


def _may_be_units(rows: list[list[str]]) -> bool:
    """Say whether the first of these rows could give units. In a table of names alone, it is data like the rest."""
    figures = (_VALUE.match(cell) and sum(map(str.isalpha, cell)) <= _UNIT_LETTERS for row in rows for cell in row)
    return bool(_filled(rows[0])) and not _values(rows[0]) and (len(rows) == 1 or any(figures))


def _assemble(path: Path, lines: list[int], rows: list[list[str]], decimal_comma: bool | None) -> Table:
    at = _find_header(rows[:_HEAD_ROWS], path)
    below = rows[at + 1] if at + 1 < len(rows) else []
    # A full row of group names may stand above the real header, which is the one that names the time.
    at += (
        _filled(below) >= _filled(rows[at])
        and any(map(_TIME.fullmatch, below))
        and not any(map(_TIME.search, rows[at]))
    )
    header, first, end = rows[at], at + 1, len(rows)
    if len(header) > _MOST_COLUMNS:
        raise InputError(f"{path}, line {lines[at]}: over the limit of {_MOST_COLUMNS:,} columns.")
    check_size(path, cells=len(header) * end, most_cells=MAX_UNEVEN_CELLS)
    names = list(header)
    if first < end and rows[first] != header and _may_be_units(rows[first:][:_HEAD_ROWS]):
        units = [unit.strip("()[]") for unit in rows[first]] + [""] * len(names)
        names = [f"{name} ({unit})" if unit.strip("-") else name for name, unit in zip(names, units, strict=False)]
        first += 1
    while end > first and (_filled(rows[end - 1]) < 2 or _SUMMARY.fullmatch(next(c for c in rows[end - 1] if c))):
        end -= 1

    width, kept, kept_lines, skipped = (len(names), [], [], Counter({"totals or notes at the end": len(rows) - end}))
    for line, row in zip(lines[first:end], rows[first:end], strict=True):
        if row == header:
            skipped["repeated header"] += 1
        elif row[0].startswith("#") and _filled(row) < width:
            skipped["comment"] += 1
        elif len(row) > width and any(row[width:]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under {width} column names. "
                "Quote cells that hold the separator."
            )
        else:
            kept.append(row if len(row) == width else (row + [""] * width)[:width])
            kept_lines.append(line)
    cells = pd.DataFrame(kept, columns=names, index=kept_lines, dtype="str").loc[:, [bool(name) for name in names]]
    for name in cells.columns[cells.columns.duplicated()]:
        raise InputError(f"{path}, line {lines[at]}: two columns are called {name!r}. Rename one.")
    return Table(path, cells, rows[:at], decimal_comma, dict(+skipped))


def _delimiter(text: str) -> str:
    """Choose the separator that splits the most lines into the same number of cells."""

    def score(delimiter: str) -> tuple[int, int]:
        rows = islice(csv.reader(io.StringIO(text[:200_000]), delimiter=delimiter), _HEAD_ROWS)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, lines = max(widths.items(), key=lambda item: item[1], default=(0, 0))
        return lines, width

    return max(_DELIMITERS, key=score)


def _regular_body(raw: bytes, head: Table, header_line: int, delimiter: str) -> pd.DataFrame | None:
    """Read the lines below the header with Arrow. Return None unless each is one full row of data."""
    names, parts = list(head.cells.columns), []
    options = {
        "read_options": pa_csv.ReadOptions(column_names=names, skip_rows=header_line, block_size=1 << 23),
        "parse_options": pa_csv.ParseOptions(delimiter=delimiter),
        "convert_options": pa_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    }
    nothing = pa.repeat(pa.scalar("", pa.large_string()), 0)
    try:
        for batch in pa_csv.open_csv(pa.BufferReader(raw), **options):
            if len(batch) > len(nothing):
                nothing = pa.repeat(pa.scalar("", pa.large_string()), 2 * len(batch))
            # Empty columns, of which a disk fleet has scores, share their memory.
            columns = [pc.utf8_trim_whitespace(c) if c.buffers()[2] else nothing[: len(c)] for c in batch.columns]
            if pc.any(pc.match_substring_regex(columns[0], f'^(#|"|$|{re.escape(names[0])})')).as_py():
                return None
            parts.append(pa.record_batch(columns, names))
    except pa.ArrowInvalid:
        return None
    cells = pa.Table.from_batches(parts).to_pandas()
    last = list(cells.iloc[-1])
    lines = raw.count(b"\n") + (not raw.endswith(b"\n"))
    if header_line + len(cells) != lines or b' "' in raw or _filled(last) < 2 or _SUMMARY.fullmatch(last[0]):
        return None
    return cells.set_axis(pd.RangeIndex(header_line + 1, lines + 1))


def from_large_text(raw: bytes, path: Path) -> Table | None:
    """Read a large, regular table in UTF-8: many times faster than `from_text`, and with the same result."""
    if len(raw) < _LARGE or b"\0" in raw[:_SAMPLE]:
        return None
    sample = decode(raw[: raw.rfind(b"\n", 0, _SAMPLE) + 1], path)
    try:
        head = from_text(sample, path)
    except InputError:
        return None
    if head.cells.empty or head.skipped:
        return None
    cells = _regular_body(raw, head, head.cells.index[0] - 1, _delimiter(sample))
    return None if cells is None else replace(head, cells=cells)


def from_text(text: str, path: Path) -> Table:
    """Read delimited text."""
    lines, rows = [], []
    try:
        delimiter = text[4] if re.match(r'sep=[^"\s]\n|sep=\t\n', text) else _delimiter(text)
        check_size(path, cells=text.count(delimiter) + text.count("\n"), most_cells=MAX_UNEVEN_CELLS)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            row = [cell.strip() for cell in row]
            if any(row):
                lines.append(reader.line_num)
                rows.append(row)
    except csv.Error as error:
        raise InputError(
            f"{path}, after line {lines[-1] if lines else 0}: {error}. Look for an unclosed quote."
        ) from None
    return _assemble(path, lines, rows, {";": True, ",": False}.get(delimiter))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def from_bare_text(text: str, path: Path, names: list[str]) -> Table | None:
    """Read text that has no header, split by a usual separator or spaces. Return None if it does not fit the names."""
    check_size(path, cells=len(names) * text.count("\n"), most_cells=MAX_UNEVEN_CELLS)
    lines = {at: line.strip("\r ") for at, line in enumerate(text.split("\n"), 1)}
    lines = {at: line for at, line in lines.items() if line.strip() and not line.lstrip().startswith("#")}
    splits: list[Callable[[str], list[str]]] = [partial(_split, delimiter=delimiter) for delimiter in ";\t|,"]
    splits.append(re.compile(r"\s*[,;]\s*|\s+").split)
    first = next(iter(lines.values()), "")
    split = next((split for split in splits if len(split(first)) == len(names)), None)
    if split is None or 2 * _values(split(first)) < len(names) - 2 or not _values(split(first)):
        return None
    numbered = [(at, split(line)) for at, line in lines.items()]
    rows = {at: row for at, row in numbered if len(row) == len(names) and _values(row)}
    cells = pd.DataFrame(list(rows.values()), columns=names, index=list(rows), dtype="str")
    return Table(
        path,
        cells,
        skipped={"not as many cells as the header has names": len(numbered) - len(rows)}
        if len(rows) < len(numbered)
        else {},
    )


def from_excel(raw: bytes, path: Path) -> Table:
    """Read the sheet of a workbook that has the most rows."""
    import openpyxl

    try:
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(raw)).infolist()))
        sheet, cells = list[tuple[int, list[str]]](), 0
        for page in openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True).worksheets:
            # The size that a sheet states may be wrong, or be all of Excel's 17 billion cells.
            page.reset_dimensions()
            rows = []
            for line, row in enumerate(page.iter_rows(values_only=True), 1):
                check_size(path, rows=line, cells=(cells := cells + len(row)), most_cells=MAX_UNEVEN_CELLS)
                if any(texts := ["" if cell is None else str(cell).strip() for cell in row]):
                    rows.append((line, texts))
            sheet = max(sheet, rows, key=len)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML layers raise
        raise InputError(f"{path}: not a readable .xlsx workbook ({error}). Export it as CSV.") from None
    width = max((len(row) for _, row in sheet[:_HEAD_ROWS]), default=0)
    check_size(path, cells=width * len(sheet), most_cells=MAX_UNEVEN_CELLS)
    return _assemble(path, [line for line, _ in sheet], [row + [""] * (width - len(row)) for _, row in sheet], False)


def from_frame(frame: pd.DataFrame, path: Path) -> Table:
    """Wrap columns that are typed already; rows are numbered from 1."""
    return Table(path, frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1)), decimal_comma=False)


def from_records(rows: list[dict[str, Any]], path: Path) -> Table:
    """Read a JSON list of rows. A nested object gives columns such as `a.b`."""

    def keys(row: dict[str, Any], above: str = "") -> Iterator[str]:
        for key, value in row.items():
            yield from keys(value, f"{above}{key}.") if isinstance(value, dict) else [above + key]

    width = len({key for row in rows for key in keys(row)})
    check_size(path, cells=width * len(rows), most_cells=MAX_UNEVEN_CELLS)
    return from_frame(pd.json_normalize(rows), path)
