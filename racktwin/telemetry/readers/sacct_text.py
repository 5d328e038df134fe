"""The cells of `sacct`'s text. Slurm escapes neither its separator nor newlines, so this is not CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing.files import check_size
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.result import MOST_UNREADABLE
from racktwin.wording import counted

GPU_FIELDS = ("alloctres", "allocgres", "reqtres", "reqgres")
"""Fields that may count GPUs, best first. Slurm had the GRES ones until 20.02."""
HEADERLESS = "no header"
_XDMOD = (
    "jobid jobidraw cluster partition qos account group gid user uid submit eligible start end elapsed exitcode "
    "state nnodes ncpus reqcpus reqmem reqtres alloctres timelimit nodelist jobname"
)
_FREE_TEXT = ("nodelist", "partition", "constraints", "jobname", "comment", "submitline", "workdir")
_WHOLE = (
    *GPU_FIELDS,
    "jobid",
    "jobidraw",
    "submit",
    "start",
    "end",
    "elapsed",
    "account",
    "user",
    "partition",
    "nodelist",
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d{9,10}|Unknown|None|")
_TRES = re.compile(r"([\w/:.+-]+=[^,|;]*,?)*")
_HEADER = re.compile(
    r'[\ufeff "]*[A-Za-z]\w*"?(?P<separator> *[^\w\s"]+ *|\t| +)"?[A-Za-z]\w*([^\w=.]+[A-Za-z]\w*)*\W*'
)
_KNOWN = r"(?i)\b(jobid|jobidraw|alloctres|allocgres|reqtres|reqgres)\b"
_DASHES = re.compile(r"-+( -+)+ *")
_HEAD_LINES, _MOST_FIELDS, _LINES_AT_ONCE = 20, 200, 50_000


class _Header(NamedTuple):
    names: list[str]
    separator: str


def _header(line: str) -> _Header | None:
    if len(line) > 5000 or not re.search(_KNOWN, line) or not (found := _HEADER.fullmatch(line)):
        return None
    separator = found["separator"].strip(" ") or " "
    cells = line.split(separator) if separator != " " else line.split()
    names = [cell.strip('\ufeff" ').lower() for cell in cells]
    is_usual = separator == "|" or (separator == " " and "  " in line.strip())
    is_slurms = set(GPU_FIELDS) & set(names) or (is_usual and {"jobid", "jobidraw"} & set(names))
    # A command that was copied with its output names the fields too.
    return _Header(names, separator) if is_slurms and "sacct" not in names and len(names) < _MOST_FIELDS else None


def _is_headerless(line: str) -> bool:
    cells = line.split("|")
    return len(cells) >= 26 and all(cell and _TIME.fullmatch(cell) for cell in cells[10:14])


def is_sacct(text: str) -> bool:
    """Say whether text is `sacct` output, with any separator or in fixed widths."""
    lines = text[:100_000].lstrip("\n").split("\n")[:_HEAD_LINES]
    return _is_headerless(lines[0]) or any(map(_header, lines))


def _rejoined(cells: list[str]) -> list[str]:
    """Mend the TRES lists and bracketed host lists that a comma as the separator has split."""
    joined, names = list[str](), set[str]()
    for cell in cells:
        name = cell.partition("=")[0] if "=" in cell else None
        if joined and ((names and name and name not in names) or joined[-1].count("[") > joined[-1].count("]")):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
            names = set()
        names |= {name} if name else set()
    return joined


def _split(line: str, separator: str) -> list[str]:
    if '"' in line and len(separator) == 1 and (separator != "|" or line.startswith('"')):
        try:
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return [line]
    return _rejoined(line.split(",")) if separator == "," else line.split(separator)


def _fitted(cells: list[str], header: _Header) -> list[str] | None:
    """Put surplus cells back into the field that must have held the separator."""
    names, extra = header.names, len(cells) - len(header.names)
    shapes = dict.fromkeys(("submit", "start", "end"), _TIME) | dict.fromkeys(("alloctres", "reqtres"), _TRES)
    # Only a comma stands in lists of nodes and of partitions.
    for at in (names.index(name) for name in _FREE_TEXT[2 * (header.separator != ",") :] if name in names):
        row = [*cells[:at], header.separator.join(cells[at : at + extra + 1]), *cells[at + extra + 1 :]]
        if all(shapes[name].fullmatch(cell) for name, cell in zip(names, row, strict=True) if name in shapes):
            return row
    return None


def _uneven_rows(lines: dict[int, str], header: _Header) -> Iterator[tuple[int, list[str] | None]]:
    """Yield the records in lines that have quotes, or too many or too few cells; None for one that is broken."""
    width, pending, before = len(header.names), list[str](), 0
    for number, line in lines.items():
        cells = _split(line, header.separator)
        if pending and number == before + 1 and len(cells) < width:
            cells = [*pending[:-1], f"{pending[-1]} {cells[0]}", *cells[1:]]
        elif pending:
            yield before, None
        pending, before = cells if 1 < len(cells) < width else [], number
        if len(cells) >= width:
            yield number, cells if len(cells) == width else _fitted(cells, header)
    if pending:
        yield before, None


def _separated(lines: pa.Array, first: int, header: _Header, skipped: Counter[str]) -> pd.DataFrame:
    width, numbers = len(header.names), first + np.arange(len(lines))
    is_even = pc.equal(pc.count_substring(lines, header.separator), width - 1)
    even = np.asarray(pc.and_not(is_even, pc.match_substring(lines, '"')))
    parts = []
    for at in range(0, max(len(lines), 1), _LINES_AT_ONCE):
        cells = pc.split_pattern(
            lines[at : at + _LINES_AT_ONCE].filter(even[at : at + _LINES_AT_ONCE]), header.separator
        )
        parts.append([pc.utf8_trim_whitespace(pc.list_element(cells, field)) for field in range(width)])
    columns = {at: pd.array(pa.chunked_array(chunks), "str") for at, chunks in enumerate(zip(*parts, strict=True))}
    others = dict(zip(numbers[~even].tolist(), lines.filter(~even).to_pylist(), strict=True))
    rows = dict(_uneven_rows(others, header))
    mended = {number: [cell.strip() for cell in row] for number, row in rows.items() if row}
    skipped["line cut short or split wrongly"] += len(rows) - len(mended)
    frame = pd.DataFrame(columns, numbers[even])
    return (
        pd.concat([frame, pd.DataFrame(mended.values(), list(mended), dtype="str")]).sort_index() if mended else frame
    )


def _in_widths(lines: pa.Array, first: int, header: _Header, path: Path) -> pd.DataFrame:
    """Cut lines where the dashes under the header end. Slurm marks a value that it cut short with a plus."""
    spans = [found.span() for found in re.finditer("-+", lines[0].as_py())]
    frame = pd.DataFrame(
        {
            at: pd.array(pc.utf8_trim_whitespace(pc.utf8_slice_codeunits(lines[1:], *span)), "str")
            for at, span in enumerate(spans)
        },
        first + 1 + np.arange(len(lines) - 1),
    )
    for at, name in enumerate(header.names):
        if name in _WHOLE and (cut := frame[at].str.endswith("+")).any():
            raise InputError(
                f"{path}, line {cut.idxmax()}: sacct's fixed widths cut {name} short. Export it again with sacct -P."
            )
    return frame[frame[0] != ""]


def _section(lines: pa.Array, first: int, header: _Header, path: Path, skipped: Counter[str]) -> pd.DataFrame:
    ruler = lines[0].as_py() if len(lines) else ""
    if header.separator == " " and _DASHES.fullmatch(ruler) and len(ruler.split()) == len(header.names):
        frame = _in_widths(lines, first, header, path)
    else:
        frame = _separated(lines, first, header, skipped)
    frame = frame.set_axis(header.names, axis="columns")
    return frame.loc[:, ~frame.columns.duplicated() & (frame.columns != "")]


def sacct_table(text: str, path: Path) -> Table:
    """Return the cells under their field names, in lower case. Exports that were appended may differ in fields.

    Without a header, the fields are taken to be those that Open XDMoD asks for, and the preamble says so.
    """
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()
    named = np.flatnonzero(pc.match_substring_regex(lines, _KNOWN)).tolist()
    headers = {at: header for at in named if (header := _header(lines[at].as_py()))}
    headerless = _is_headerless(text[:100_000].lstrip("\n").partition("\n")[0])
    if headerless:
        headers = {-1: _Header(_XDMOD.split(), "|")} | headers
    check_size(path, cells=len(lines) * max(len(header.names) for header in headers.values()))
    skipped, ends = Counter[str](), [*list(headers)[1:], len(lines)]
    sections = [
        _section(lines[at + 1 : end], at + 2, header, path, skipped)
        for (at, header), end in zip(headers.items(), ends, strict=True)
    ]
    cells = pd.concat(sections)
    broken, in_pipes = skipped.total(), all(header.separator == "|" for header in headers.values())
    if broken > MOST_UNREADABLE * (broken + len(cells)) and not in_pipes:
        raise InputError(
            f"{path}: {counted(broken, 'line has', 'lines have')} more or fewer cells than the header has names. "
            "Export it again with sacct -P, whose separator stands in no list."
        )
    return Table(path, cells, [[HEADERLESS]] if headerless else [], False, dict(+skipped))
