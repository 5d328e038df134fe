"""The sizes that a site file may state. The limits lie far beyond any real site, and bound memory and time."""

from collections.abc import Iterator, Mapping
from typing import Any

MAX_KW = 5_000_000
_MOST_BY_UNIT = {
    "_kw": MAX_KW,
    "_w": 1_000_000,
    "w_per_gpu": 100_000,
    "_w_per_k": 100_000_000,
    "_m3": 100_000_000,
    "_m3_per_s": 1_000_000,
    "_cfm": 1_000_000,
    "_pa": 100_000,
    "_kpa": 100_000,
    "_servers": 100_000_000,
    "_gpus": 100_000_000,
    "_per_pod": 100_000_000,
}
"""By the end of a key's name, which is its unit."""
_LEAST_BY_UNIT = {"_kw": 0.001, "_m3_per_s": 0.001, "_k_per_w": 0.0001}
_ADVICE = "Check its value and its unit."


def _numbers(node: Any, key: str) -> Iterator[tuple[str, float]]:
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _numbers(value, f"{key}.{name}" if key else name)
    elif isinstance(node, list):
        for at, value in enumerate(node, 1):
            yield from _numbers(value, f"{key}[{at}]")
    elif isinstance(node, int | float):
        yield key, node


def check_sizes(table: Mapping[str, Any]) -> None:
    """Raise a `ValueError` that names the first key whose value no site has."""
    for key, value in _numbers(table, ""):
        for unit, most in _MOST_BY_UNIT.items():
            if key.endswith(unit) and value > most:
                raise ValueError(f"{key} can be at most {most:,}, not {value:,}. {_ADVICE}")
        for unit, least in _LEAST_BY_UNIT.items():
            if key.endswith(unit) and 0 < value < least:
                raise ValueError(f"{key} cannot be as small as {value:g}; the least is {least:g}. {_ADVICE}")


def check_total_kw(what: str, parts_kw: Mapping[str, float]) -> None:
    """Raise a `ValueError` that names the largest part, if the parts of a power exceed the limit together.

    The totals set the number of CRAHs and CDUs, each of which is simulated.
    """
    if (total_kw := sum(parts_kw.values())) > MAX_KW:
        raise ValueError(
            f"{max(parts_kw, key=parts_kw.__getitem__)} brings the site's {what} to {total_kw:,.0f} kW, and the "
            f"limit is {MAX_KW:,} kW. {_ADVICE}"
        )
