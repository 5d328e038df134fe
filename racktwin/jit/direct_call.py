"""Calling an entry point again and again without Numba's check of every argument's type."""

import importlib
from collections.abc import Callable
from typing import Any

import numba
from numba._dispatcher import compute_fingerprint

_known: dict[tuple[Any, bytes], Callable[..., Any]] = {}
"""Compiled code by entry point and types. Naming a world's types takes as long as a simulated day."""


class DirectCall:
    """An entry point whose types are checked only when its first argument is another object than last time.

    For a world's arrays the check takes a third as long as a step. The caller must keep the types of the other
    arguments the same, or memory is misread.
    """

    def __init__(self, entry: Any) -> None:
        self._entry = entry
        self._first: Any = None
        self._compiled: Callable[..., Any] = entry

    def __call__(self, first: Any, *rest: Any) -> Any:
        if first is not self._first and not numba.config.DISABLE_JIT:
            key = (self._entry, compute_fingerprint((first, *rest)))
            if key not in _known:
                _known[key] = self._entry.compile(tuple(numba.typeof(value) for value in (first, *rest)))
            self._compiled = _known[key]
            self._first = first
        return self._compiled(first, *rest)

    def __reduce__(self) -> tuple[Any, ...]:
        return _imported, (self._entry.__module__, self._entry.__name__)


def _imported(module: str, name: str) -> DirectCall:
    return DirectCall(getattr(importlib.import_module(module), name))
