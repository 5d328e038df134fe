"""Errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["ConfigError", "InputError", "RacktwinError"]


class RacktwinError(ValueError):
    """Something given to Racktwin is wrong; the message says where, what and how to mend it."""


class ConfigError(RacktwinError):
    """A site, scenario, policy or option is invalid."""


class InputError(RacktwinError):
    """A data file cannot be read, or does not cover the run."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `choices`, or lists them."""
    names = list(choices)
    near = get_close_matches(word.lower(), names, n=1)
    if near:
        return f"Did you mean {near[0]!r}?"
    return f"Choose from: {', '.join(names)}."
