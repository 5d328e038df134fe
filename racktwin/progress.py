"""Reporting how far a long piece of work has come."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""Called with the share of the work that is done, from 0 to 1."""


def part_of(progress: Progress | None, first: float, last: float) -> Progress:
    """Return the progress of a stage that makes up this span of the whole."""
    return lambda share: progress(first + share * (last - first)) if progress else None
