"""Text that all of Slurm's commands share: GRES and TRES lists, host lists, and the numbers of its JSON."""

import itertools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from racktwin.errors import InputError

MAX_HOSTS = 1_000_000
_ENTRY = re.compile(
    r"(?:PER_[A-Z]+:)?(?:gres[/:])?(?P<name>[^:=]+)(?::(?P<type>.+?))??(?:=(?P<value>.*)|:(?P<count>\d+[KMGTP]?))?"
)
_GPU_PLUGIN = "7696487"
"""Old releases write this number for `gpu` in AllocGRES."""
_MIG = re.compile(r"(?:(\d)c[._-])?([1-7])g[._-]?(\d+)gb|(?:mig[._-]?|(?:a30|[abh][12]00)[._-])([1-7])g(?![a-z\d])")
_IN_QUARTERS = re.compile(r"a30(?!\d)|rtx|1g[._-]?6gb|2g[._-]?(12|48)gb|4g[._-]?(24|96)gb")
"""The A30 and the RTX PRO have four compute slices, and all other GPUs seven (NVIDIA's MIG user guide)."""
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?")


class Resource(NamedTuple):
    """One entry of a GRES or TRES list. `type` is empty where it has none."""

    name: str
    type: str
    amount: float


def amount(text: str) -> float:
    """Return a count that may have one of Slurm's binary suffixes, as 2K is 2,048; NaN for other text."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d*)?)([KMGTP]?)", text)
    return float(found[1]) * 1024.0 ** " KMGTP".index(found[2] or " ") if found else math.nan


def resources(text: str) -> list[Resource]:
    """Return the entries of a list such as `cpu=8,gres/gpu:a100=2` or `gpu:3090:2(S:0-1),shard:16`.

    As in Slurm, a number at the end is the count, and an entry without one counts 1.
    """
    bare = re.sub(r":?\([^()]*\)|:no_consume", "", text)
    entries = (_ENTRY.fullmatch(entry) for entry in re.split(r"[,;\s]+", bare) if entry != "N/A")
    return [
        Resource(
            "gpu" if one["name"] == _GPU_PLUGIN else one["name"],
            one["type"] or "",
            amount(one["count"] or "1" if one["value"] is None else one["value"]),
        )
        for one in entries
        if one
    ]


def counts(text: str, name: str = "gpu") -> dict[str, float]:
    """Return how many of a resource a GRES or TRES list holds, by type. Those of no stated type are under "".

    In TRES the untyped figure is the total, which includes the typed ones. In GRES the entries add up.
    """
    found: dict[str, float] = {}
    for one in resources(text):
        if one.name == name:
            found[one.type] = found.get(one.type, 0.0) + one.amount
    if "" in found and re.search(rf"\b{name}=", text):
        found[""] -= sum(count for kind, count in found.items() if kind)
    return {kind: count for kind, count in found.items() if not count <= 0}


def mig_share(gpu_type: str) -> float:
    """Return the share of a GPU that one device of a GRES type is: 3/7 for `a100_3g.20gb`, and 1 if it is no slice."""
    if not (profile := _MIG.search(name := gpu_type.lower())):
        return 1.0
    slices = int(profile[1] or profile[2] or profile[4])
    return min(slices / (4 if _IN_QUARTERS.search(name) else 7), 1.0)


def without_mig(gpu_type: str) -> str:
    """Return what a GRES type says besides its MIG profile: `a100` for `a100_3g.20gb`, and nothing for `3g.20gb`."""
    profile = r"(?:mig[._-]?)?(?:\dc[._-])?[1-7]g(?:[._-]?\d+gb|$)(?:[+.-]\w+)?"
    return (
        re.sub(profile, "", gpu_type, flags=re.IGNORECASE).strip("._-") if _MIG.search(gpu_type.lower()) else gpu_type
    )


def whole_gpus(devices: dict[str, float]) -> dict[str, float]:
    """Return counts by type as GPUs, with each MIG slice as its share of one."""
    return {kind: count * mig_share(kind) for kind, count in devices.items()}


def plain_number(value: Any) -> str:
    """Return a number of Slurm's JSON as text, or "" for none. Slurm 23 and later write {set, infinite, number}."""
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return str(round(value)) if isinstance(value, int | float) and 0 <= value < 0xFFFFFFFE else ""


def _numbers(ranges: str, text: str) -> list[str]:
    numbers = list[str]()
    for part in ranges.split(","):
        if not (found := _RANGE.fullmatch(part)) or (last := int(found[2] or found[1])) < int(found[1]):
            raise InputError(f"{text[:200]!r} is not a host list, such as gpu[01-04,07].")
        _check_hosts(len(numbers) + last + 1 - int(found[1]), text)
        numbers += [str(number).zfill(len(found[1])) for number in range(int(found[1]), last + 1)]
    return numbers


def _check_hosts(count: int, text: str) -> None:
    if count > MAX_HOSTS:
        raise InputError(f"The host list {text[:200]!r} is over the limit of {MAX_HOSTS:,} hosts.")


def expand_hosts(text: str) -> list[str]:
    """Return the names in a host list: `gpu[01-02,07],login` gives gpu01, gpu02, gpu07 and login."""
    hosts = list[str]()
    listed = "" if text.strip() in ("None assigned", "(null)") else text
    for entry in re.findall(r"(?:\[[^][]*\]|[^,\s])+", listed):
        parts, count = [], 1
        for at, piece in enumerate(re.split(r"\[([^][]*)\]", entry)):
            if "[" in piece or "]" in piece:
                raise InputError(f"{text[:200]!r} is not a host list, such as gpu[01-04,07].")
            parts.append(_numbers(piece, text) if at % 2 else [piece])
            _check_hosts(len(hosts) + (count := count * len(parts[-1])), text)
        hosts += map("".join, itertools.product(*parts))
    return hosts


def fold_hosts(hosts: Iterable[str]) -> str:
    """Return names as a host list, with runs of numbers in brackets: the reverse of `expand_hosts`."""
    runs: dict[tuple[str, str], list[list[str]]] = {}
    split = {host: re.fullmatch(r"(.*?)(\d{1,18})(\D*)", host) for host in hosts}
    numbered = sorted((one[1], one[3], int(one[2]), one[2]) for one in split.values() if one)
    for prefix, suffix, number, digits in numbered:
        own = runs.setdefault((prefix, suffix), [])
        if own and int(own[-1][-1]) + 1 == number and str(number).zfill(len(own[-1][0])) == digits:
            own[-1][1:] = [digits]
        else:
            own.append([digits])
    listed = {ends: ",".join(map("-".join, own)) for ends, own in runs.items()}
    folded = [f"{a}{text}{b}" if text.isdecimal() else f"{a}[{text}]{b}" for (a, b), text in listed.items()]
    return ",".join([*folded, *(host for host, one in split.items() if not one)])
