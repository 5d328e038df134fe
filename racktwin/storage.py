"""Text, atomic writes and format versions, shared by everything that Racktwin stores."""

import codecs
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from racktwin.errors import ConfigError, RacktwinError

if TYPE_CHECKING:
    import pandas as pd

RESULTS_FORMAT = 1
"""Of the summaries and tables that commands write."""
LOCK = ".racktwin.lock"
"""An empty file by which two commands take turns to write to one folder."""


def _as_cp1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("stray bytes as cp1252", _as_cp1252)


def check_format(found: object, newest: int, where: object) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise ConfigError(f"{where}: format must be a whole number from 1, not {found!r}.")
    if found > newest:
        raise ConfigError(
            f"{where}: written in format {found}, but this Racktwin reads up to format {newest}. Upgrade Racktwin."
        )


def to_json(value: Any) -> str:
    """Serialise strictly: NaN is an error, never a token that other parsers reject."""
    return json.dumps(value, indent=2, allow_nan=False, ensure_ascii=False) + "\n"


def to_records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """Return a table's rows for JSON, with None for what is missing."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _is_utf8(raw: bytes) -> bool:
    """Say whether bytes are UTF-8 but for a few, such as those of a line that another program added.

    Windows-1252 can form a UTF-8 character by chance, but seldom, and never one that it has itself, such as € or °.
    """
    with suppress(UnicodeDecodeError):
        raw.decode("utf-8")
        return True
    beyond_ascii = "".join(re.findall(r"[^\0-\x7f]+", raw.decode("utf-8", "surrogateescape")))
    whole = beyond_ascii.encode("utf-8", "ignore").decode()
    return 2 * len(whole) >= len(beyond_ascii) or bool(whole.encode("cp1252", "ignore"))


def to_text(raw: bytes) -> str | None:
    """Return text with plain line ends, from UTF-8, UTF-16 or Windows-1252; or None if it is none of them."""
    try:
        if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = raw.decode("utf-16")
        elif _is_utf8(raw):
            text = raw.decode("utf-8-sig", "stray bytes as cp1252")
        else:
            text = raw.removeprefix(codecs.BOM_UTF8).decode("cp1252")
    except UnicodeDecodeError:
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _move_in(scratch: Path, folder: Path) -> None:
    """Move every file, even if Ctrl-C comes meanwhile."""
    try:
        for file in sorted(scratch.iterdir()):
            file.replace(folder / file.name)
    except KeyboardInterrupt:
        _move_in(scratch, folder)
        raise


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block succeeds.

    Each file arrives by rename once all are written, so a failed or killed run leaves earlier output whole, and
    two runs never mix their files. Other files in `folder` are left alone.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=folder))
    except OSError as error:
        raise RacktwinError(f"{folder}: cannot write here ({error.strerror}). Choose another --out.") from None
    try:
        yield scratch
        for file in scratch.iterdir():
            if (folder / file.name).is_dir():
                raise RacktwinError(f"{folder / file.name} is a folder. Remove it, or choose another --out.")
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        # One rename needs no lock, which spares the folder of a site file the lock's file.
        with FileLock(folder / LOCK, mode=0o666) if len(list(scratch.iterdir())) > 1 else nullcontext():
            _move_in(scratch, folder)
    except OSError as error:
        raise RacktwinError(f"{folder}: writing failed ({error.strerror or error}).") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_new(path: Path) -> None:
    if path.exists():
        raise RacktwinError(f"{path} exists already. Remove it, or choose another --out.")


def write_new(path: Path, text: str) -> None:
    """Write a file that people go on to edit, and so refuse to replace one."""
    check_new(path)
    with staged(path.parent) as scratch:
        (scratch / path.name).write_text(text, encoding="utf-8")


def check_writable(folder: Path) -> None:
    """Fail now, not after a long run, if results cannot be written to `folder`."""
    with staged(folder):
        pass
