"""The decorators that turn functions into Numba kernels.

Python calls a `jit_entry`. That calls functions marked `kernel`, `inlined`, `inline_ir` or `vectorised`, which differ
only in how they are optimised. A `formula` can be called from both sides.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from racktwin.jit.cache import DiskCache
from racktwin.jit.linking import Linked, Outlined, Preoptimised, Unlinked

F = TypeVar("F", bound=Callable[..., Any])

# Without Numba's runtime a kernel cannot allocate, and passing arrays costs no reference counts.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": {"arcp", "contract"}}


@contextmanager
def _numba_config(**settings: Any) -> Iterator[None]:
    users = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(users)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Keep Python's collector from walking the compiler's many small objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _pipeline(library: type, level: int, simd: bool = False) -> type:
    """Return a compiler that fills this kind of library and optimises this hard, whatever compiles around it.

    Keeping SIMD to the loops that gain by it makes compilation faster and the code smaller.
    """

    class Pipeline(Compiler):
        def compile_extra(self, function: Callable[..., Any]) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            with _numba_config(OPT=type(numba.config.OPT)(level), LOOP_VECTORIZE=simd), _no_collection():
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
    # Unless told, a function takes `forceinline` from the first that calls it.
    return _internal(function, pipeline_class=_pipeline(Outlined, 1), forceinline=False)


def inlined(function: F) -> F:
    """Compile a small or hot function into its callers, which saves passing the world's arrays."""
    return _internal(function, pipeline_class=_pipeline(Unlinked, 1), forceinline=True)


def inline_ir(function: F) -> F:
    """Paste a function into its one caller before typing, so that all it calls is not compiled once more."""
    return _internal(function, inline="always")


def vectorised(function: F) -> F:
    """Compile a loop over finite numbers whose sums may be reordered, so that it can use SIMD."""
    return _internal(function, pipeline_class=_pipeline(Preoptimised, 3, simd=True), fastmath=True, forceinline=False)


def jit_entry(function: F) -> F:
    """Compile a function that Python calls, and keep it on disk."""
    if numba.config.DISABLE_JIT:
        # Kernels divide by zero and let integers wrap on purpose, and compiled code does not warn of either.
        return np.errstate(all="ignore")(function)
    dispatcher = numba.njit(nogil=True, pipeline_class=_pipeline(Linked, 2), **_OPTIONS)(function)
    dispatcher._cache = DiskCache(function)
    return cast(F, dispatcher)
