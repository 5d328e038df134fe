"""Picking the best few of many servers."""

from racktwin.jit import kernel
from racktwin.jit.records import Records
from racktwin.twin.engine.state.jobs import RankedServer


@kernel
def select_smallest(ranked: Records[RankedServer], length: int, wanted: int) -> None:
    """Reorder so that the `wanted` smallest keys come first, the largest of them last (quickselect)."""
    low, high, target = 0, length - 1, wanted - 1
    while low < high:
        pivot, left, right = ranked[target].key, low, high
        while left <= right:
            while ranked[left].key < pivot:
                left += 1
            while ranked[right].key > pivot:
                right -= 1
            if left <= right:
                a, b = ranked[left], ranked[right]
                a.key, a.server, b.key, b.server = b.key, b.server, a.key, a.server
                left, right = left + 1, right - 1
        if right < target:
            low = left
        if target < left:
            high = right
