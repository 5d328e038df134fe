"""Where compiled code is kept.

Numba's own cache watches one file for each function, so it misses an edit to a callee elsewhere. Entry points are
therefore cached in a folder named after a hash of every source that they may call. That folder lies in the user's
cache, which also lets a read-only installation work. What cannot be read from it is compiled again, and what cannot
be written to it is not kept.
"""

import contextlib
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import caching

_PACKAGE = Path(__file__).parent.parent
_SHARED_SOURCES = ("jit/**/*.py", "twin/codes.py", "twin/engine/**/*.py", "twin/physics/**/*.py")


def sources_of(folder: Path) -> list[Path]:
    """Return the files whose kernels and constants an entry point in `folder` may use: the engine's and its own."""
    return sorted({*folder.glob("*.py"), *(file for pattern in _SHARED_SOURCES for file in _PACKAGE.glob(pattern))})


@cache
def _sources_hash(folder: Path) -> str:
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__} {sys.version}".encode())
    # Sorted by content, so that it does not matter where the package is installed.
    for source in sorted(file.read_bytes() for file in sources_of(folder)):
        digest.update(source)
    return digest.hexdigest()[:20]


def _cache_folder(function: Callable[..., Any]) -> Path:
    root = os.environ.get("RACKTWIN_CACHE") or platformdirs.user_cache_dir("racktwin")
    return Path(root, _sources_hash(Path(inspect.getfile(inspect.unwrap(function))).parent), function.__module__)


def is_compiled(function: Callable[..., Any]) -> bool:
    """Say whether an entry point can run without being compiled first."""
    on_disk = any(_cache_folder(function).glob(f"*.{function.__name__}-*.nbc"))
    return on_disk or bool(getattr(function, "signatures", True))


class _Locator(caching.InTreeCacheLocator):
    """Unlike Numba's locators, this one accepts a folder that cannot be written."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        locator = cls(function, file)
        locator._cache_path = str(_cache_folder(function))
        return locator


class _CheckedFiles(caching.IndexDataCacheFile):
    """Machine code is stored with a checksum and its signature, since loading the wrong bytes crashes the process."""

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # a damaged pickle can raise anything
            return {}

    def save(self, key: Any, data: Any) -> None:
        pickled = self._dump((key, data))
        super().save(key, hashlib.sha256(pickled).digest() + pickled)

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):
            stored = super().load(key)
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:
                stored_key, data = pickle.loads(stored[32:])
                return data if stored_key == key else None
        return None


class DiskCache(caching.FunctionCache):
    """An entry point's compiled code on disk."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = [_Locator]

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)
