"""Atomic writes and format versions, shared by everything that Racktwin stores."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from racktwin.errors import ConfigError, RacktwinError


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


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` only if the block succeeds.

    Each file arrives by rename once all are written, so a failed or killed run leaves earlier
    output whole. Other files in `folder` are left alone.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".writing-", dir=folder))
    except OSError as error:
        raise RacktwinError(f"{folder}: cannot write here ({error.strerror}). Choose another --out.") from None
    try:
        yield scratch
        files = sorted(scratch.iterdir())
        for file in files:
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        for file in files:
            file.replace(folder / file.name)
    except OSError as error:
        raise RacktwinError(f"{folder}: writing failed ({error.strerror or error}).") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_new(path: Path, text: str) -> None:
    """Write a file that people go on to edit, and so refuse to replace one."""
    if path.exists():
        raise RacktwinError(f"{path} exists already. Remove it, or choose another --out.")
    with staged(path.parent) as scratch:
        (scratch / path.name).write_text(text, encoding="utf-8")


def check_writable(folder: Path) -> None:
    """Fail now, not after a long run, if results cannot be written to `folder`."""
    with staged(folder):
        pass
