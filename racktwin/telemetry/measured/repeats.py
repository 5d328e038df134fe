"""Several readings of one channel for one device and time. Those that differ are merged only as the map says."""

from typing import SupportsInt

import pandas as pd
from numpy.typing import ArrayLike

from racktwin.errors import InputError
from racktwin.telemetry.measured.channels import channel
from racktwin.telemetry.readers.result import MOST_UNREADABLE
from racktwin.wording import counted

_ROUNDING = 1e-9


def count(counts: dict[str, int], what: str, number: SupportsInt) -> None:
    if number:
        counts[what] = counts.get(what, 0) + int(number)


def one_each(values: pd.Series, slots: ArrayLike, how: str | None, counts: dict[str, int], where: object) -> pd.Series:
    """Return one reading for each slot, which stands for a device and a time.

    Args:
        values: Readings of the channel that the series is named for.
        slots: The slot of each.
        how: "sum" or "mean" if the user has said so, or "same" for readings that are known to be of one thing.
        counts: Where to count what was done.
        where: The source, for messages.
    """
    one, groups = channel(str(values.name)), values.groupby(slots)
    repeats, high = (groups.count() - 1).clip(lower=0), groups.max()
    usual = groups.mean() if one.kind == "gauge" else high
    if how == "sum" and one.unit in ("kW", "W", "J"):
        count(counts, f"readings of {one.name} added to another of the same time", repeats.sum())
        return groups.sum(min_count=1)
    differing = (high - groups.min() > _ROUNDING * high.abs()) & (how != "same")
    count(counts, "repeated readings, such as those of MIG slices, taken once", repeats[~differing].sum())
    if how in ("sum", "mean"):
        count(counts, "differing readings of one time and device, merged", repeats[differing].sum())
        return usual
    if differing.sum() > MOST_UNREADABLE * high.count():
        slot = differing.idxmax()
        raise InputError(
            f"{where}: {one.name} has different readings at one time, such as {groups.min()[slot]:g} and "
            f"{high[slot]:g}, in {counted(differing.sum(), 'place')}. Name what tells them apart with "
            "--map device=LABEL, or say what they are: --map repeats=sum for parts of a whole, repeats=mean for "
            "readings of one thing, or repeats=devices for devices in a fixed order."
        )
    outcome = "count as missing" if one.kind == "gauge" else "give their highest"
    count(counts, f"times at which readings of {one.name} differ, and {outcome}", differing.sum())
    return usual.mask(differing) if one.kind == "gauge" else usual
