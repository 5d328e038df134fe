"""From a path to its bytes or text, gzipped or not, within limits."""

import codecs
import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from racktwin.errors import InputError

MAX_BYTES = 1 << 30
"""Largest input, once unpacked."""


def read_bytes(path: Path) -> bytes:
    """Return a file's content, unpacked if it is gzip whatever its name."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if packed else file
            chunks, size = [], 0
            while size <= MAX_BYTES and (chunk := stream.read(1 << 24)):
                chunks.append(chunk)
                size += len(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the gzip data is cut short or damaged. Copy the file again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB unpacked. Split it into several files."
        )
    if not size:
        raise InputError(f"{path}: the file is empty.")
    return b"".join(chunks)


def decode(raw: bytes, path: Path) -> str:
    """Return text from UTF-8, from UTF-16 with its mark, or else from Windows-1252."""
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: this is not text, Parquet or an .xlsx sheet. Export it as CSV.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str, path: Path) -> Any:
    """Parse JSON, or say where it is broken."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise InputError(f"{path}: the JSON is nested too deeply.") from None
