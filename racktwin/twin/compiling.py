"""How functions become Numba kernels, and where the compiled code is kept.

Numba's own cache watches one file per function, so it misses an edit to a callee elsewhere.
Entry points are therefore cached in a folder named after a hash of every kernel source. That
folder lies in the user's cache, which also lets a read-only install work.
"""

import hashlib
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core.compiler import Compiler
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

Record = Any
"""One element of a NumPy record array; kernels read its fields as attributes."""

# Without Numba's runtime a kernel cannot allocate, and passing arrays costs no reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": {"arcp", "contract"}}
_HERE = Path(__file__).parent


@contextmanager
def _numba_config(**settings: Any) -> Iterator[None]:
    users = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(users)


def _pipeline(level: int, simd: bool) -> type:
    """Return a compiler that optimises this hard, whatever compiles around it.

    Numba optimises a function again inside each of its callers. Not doing so for those that are inlined anyway, and
    keeping SIMD to the loops that gain by it, makes compilation faster and the code smaller.
    """

    class Pipeline(Compiler):
        def compile_extra(self, function: Callable[..., Any]) -> Any:
            with _numba_config(OPT=type(numba.config.OPT)(level), LOOP_VECTORIZE=simd):
                return super().compile_extra(function)

    return Pipeline


def formula(function: F) -> F:
    """Mark a physics function: plain Python when called from Python, inlined inside kernels."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def _internal(function: F, **options: Any) -> F:
    dispatcher = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **{**_OPTIONS, **options})(function)
    if hasattr(dispatcher, "get_call_template"):
        resolve = dispatcher.get_call_template

        def widened(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            # Numba would compile the function again for each integer constant and width it meets.
            plain = (numba.types.unliteral(arg) for arg in args)
            return resolve(tuple(numba.int64 if getattr(a, "signed", False) else a for a in plain), keywords)

        dispatcher.get_call_template = widened
    return cast(F, dispatcher)


def kernel(function: F) -> F:
    """Compile a function that only other kernels call."""
    return _internal(function, pipeline_class=_pipeline(2, simd=False))


def inlined(function: F) -> F:
    """Compile a small or hot function into its callers, which saves passing the world's arrays."""
    return _internal(function, pipeline_class=_pipeline(0, simd=False), forceinline=True)


def pasted(function: F) -> F:
    """Paste a function into its one caller before typing, so that all it calls is not compiled once more."""
    return _internal(function, inline="always")


def vectorised(function: F) -> F:
    """Compile a loop over finite numbers whose sums may be reordered, so that it can use SIMD."""
    return _internal(function, pipeline_class=_pipeline(3, simd=True), fastmath=True)


def source_key(files: list[Path]) -> str:
    """Return a hash of these sources and of the compiler that will read them."""
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__} {sys.version}".encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


@cache
def _cache_folder(own_file: Path) -> str | None:
    sources = [Path(__file__), *sorted(_HERE.glob("engine/*.py")), *sorted(_HERE.glob("physics/*.py"))]
    root = os.environ.get("RACKTWIN_CACHE") or platformdirs.user_cache_dir("racktwin")
    folder = Path(root) / source_key([*sources, own_file])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


def entry(function: F) -> F:
    """Compile a function that Python calls, and keep it on disk if anywhere is writable."""
    folder = _cache_folder(Path(inspect.getfile(function)))
    options = {"cache": folder is not None, "nogil": True, "pipeline_class": _pipeline(2, simd=False), **_OPTIONS}
    with _numba_config(CACHE_DIR=folder or numba.config.CACHE_DIR):
        return cast(F, numba.njit(**options)(function))


def is_compiled(function: Callable[..., Any]) -> bool:
    """Say whether an entry point is ready in this process or on disk."""
    folder = _cache_folder(Path(inspect.getfile(inspect.unwrap(function))))
    on_disk = folder is not None and any(Path(folder).glob(f"*/*.{function.__name__}-*.nbc"))
    return on_disk or bool(getattr(function, "signatures", True))
