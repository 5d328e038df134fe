"""The record by which a result can be made again: the version, the command, and a hash of each file that was read."""

import hashlib
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from racktwin import __version__

_PACKAGE = Path(__file__).parent.resolve()


@dataclass
class _Recording:
    arguments: Sequence[str]
    files: dict[Path, str] = field(default_factory=dict)


_CURRENT: ContextVar[_Recording | None] = ContextVar("recording", default=None)


@contextmanager
def recording(arguments: Sequence[str]) -> Iterator[None]:
    """Note the files that are read in this block, by the command with these arguments."""
    token = _CURRENT.set(_Recording(arguments))
    try:
        yield
    finally:
        _CURRENT.reset(token)


def note_input(path: Path, content: bytes = b"") -> None:
    """Note a file that was just read. A pipe cannot be read again, so its `content` is hashed.

    Racktwin's own files go with its version.
    """
    if (
        (current := _CURRENT.get()) is None
        or path.resolve().is_relative_to(_PACKAGE)
        or path.resolve() in current.files
    ):
        return
    if path.is_file():
        with path.open("rb") as file:
            current.files[path.resolve()] = hashlib.file_digest(file, "sha256").hexdigest()
    else:
        current.files[path.resolve()] = hashlib.sha256(content).hexdigest()


def without_secrets(text: str) -> str:
    """Return text without those parts of a URL in it that can hold a secret."""
    start, url, rest = text.partition("://")
    return start + url + rest.split("?")[0].split("#")[0].rpartition("@")[2]


def _command(arguments: Sequence[str]) -> list[str]:
    """Leave out where the result went and how it was shown, so that a rerun does not replace it."""
    kept, rest = [], iter(arguments)
    for argument in rest:
        if argument == "--out":
            next(rest, None)
        elif argument != "--json" and not argument.startswith("--out="):
            kept.append(without_secrets(argument))
    return kept


def _shown(path: Path) -> str | None:
    """Return a path as seen from the working folder, or None for a download or a pipe, which is gone."""
    here = Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path) if path.is_file() else None


def record() -> dict[str, Any] | None:
    """Return what has been recorded so far, or None outside `recording`."""
    if (current := _CURRENT.get()) is None:
        return None
    command = _command(current.arguments)
    return {
        "racktwin": __version__,
        "command": shlex.join(["racktwin", *command]),
        "inputs": [{"file": _shown(path), "sha256": digest} for path, digest in current.files.items()],
        "addresses": [argument.rpartition("=")[2] for argument in command if "://" in argument],
    }
