"""Parquet as a table. Its encodings can hold gigabytes in a few kilobytes, so its true size is measured first."""

import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from racktwin.errors import InputError, RacktwinError
from racktwin.storage import RESULTS_FORMAT, check_format
from racktwin.telemetry.measured.tenancy import Tenancy
from racktwin.telemetry.readers.parsing.files import MAX_BYTES, check_size
from racktwin.telemetry.readers.parsing.tables import Table, from_frame

PULLED_FORMAT, FORMAT_KEY = 1, b"racktwin_format"
"""Of the files that `telemetry pull` writes, and its key in their metadata."""
_USUAL_PACKING = 100
"""Real readings seldom pack better than this, so a file may unpack to that many times its size beyond the limit."""


def _text_bytes(cells: pa.Array) -> int:
    if pa.types.is_dictionary(cells.type):
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    if pa.types.is_struct(cells.type):
        return sum(map(_text_bytes, cells.flatten()))
    return _text_bytes(cells.values) if pa.types.is_nested(cells.type) else int(cells.nbytes)


def _check_unpacked(raw: bytes, path: Path) -> None:
    stored, spare = pq.read_metadata(pa.BufferReader(raw)), _USUAL_PACKING * len(raw)
    groups = [stored.row_group(at) for at in range(stored.num_row_groups)]
    chunks = [(stored.schema.column(at), group.column(at)) for group in groups for at in range(stored.num_columns)]
    check_size(path, sum(group.total_byte_size for group in groups), stored.num_rows)
    check_size(path, cells=sum(chunk.num_values for _, chunk in chunks))
    size = sum(chunk.num_values * max(column.length, 8) for column, chunk in chunks)
    check_size(path, size - spare)
    texts = [chunk for _, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    if size + sum(chunk.num_values * chunk.total_uncompressed_size for chunk in texts) - spare <= MAX_BYTES:
        return
    # Text that shares its beginnings cannot be read as a dictionary, and is unpacked a little at a time instead.
    shared = {chunk.path_in_schema for chunk in texts if any("DELTA" in name for name in chunk.encodings)}
    for name in dict.fromkeys(chunk.path_in_schema for chunk in texts):
        file = pq.ParquetFile(pa.BufferReader(raw), read_dictionary=None if name in shared else [name])
        for batch in file.iter_batches(1 << 8 if name in shared else 1 << 20, columns=[name]):
            size += sum(map(_text_bytes, batch.columns))
            check_size(path, size - spare)


def from_parquet(raw: bytes, path: Path, tenancy: Tenancy) -> Table:
    """Read Parquet; a named index becomes a column. What a pull knew of hosts and jobs is added to `tenancy`."""
    try:
        _check_unpacked(raw, path)
        frame = pd.read_parquet(io.BytesIO(raw))
        about = pq.read_schema(pa.BufferReader(raw)).metadata or {}
        check_format(int(about.get(FORMAT_KEY, PULLED_FORMAT)), PULLED_FORMAT, path)
        tenancy.add(Tenancy.from_metadata(about))
    except RacktwinError:
        raise
    except (ValueError, OSError, LookupError, TypeError, pa.ArrowException) as error:
        raise InputError(f"{path}: not readable Parquet ({error}).") from None
    if "racktwin" in frame.attrs:
        check_format(frame.attrs.get("format"), RESULTS_FORMAT, path)
    return from_frame(frame.reset_index(drop=not any(frame.index.names)), path)
