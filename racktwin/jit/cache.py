"""Where compiled code is kept.

Numba's own cache watches one file for each function, so it misses an edit to a callee elsewhere. Entry points are
therefore cached in a folder named after a hash of every source that they may call. That folder lies in the user's
cache, which also lets a read-only installation work.
"""

import hashlib
import inspect
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs

_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCES = ("jit/**/*.py", "twin/codes.py", "twin/engine/**/*.py", "twin/physics/**/*.py")


def sources_of(folder: Path) -> list[Path]:
    """Return the files whose kernels and constants an entry point in `folder` may use: the engine's and its own."""
    return sorted({*folder.glob("*.py"), *(file for pattern in _SHARED_SOURCES for file in _PACKAGE.glob(pattern))})


@cache
def _cache_folder(source_folder: Path) -> str | None:
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__} {sys.version}".encode())
    for file in sources_of(source_folder):
        digest.update(file.read_bytes())
    folder = Path(os.environ.get("RACKTWIN_CACHE") or platformdirs.user_cache_dir("racktwin"), digest.hexdigest()[:20])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


def cache_folder(function: Callable[..., Any]) -> str | None:
    """Return the folder for an entry point's compiled code, or None if it cannot be written."""
    return _cache_folder(Path(inspect.getfile(inspect.unwrap(function))).parent)


def is_compiled(function: Callable[..., Any]) -> bool:
    """Say whether an entry point can run without being compiled first."""
    folder = cache_folder(function)
    on_disk = folder is not None and any(Path(folder).glob(f"*/*.{function.__name__}-*.nbc"))
    return on_disk or bool(getattr(function, "signatures", True))
