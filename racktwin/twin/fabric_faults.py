"""The fabric's units that a fault can name, and what is left of each link while some are out.

A leaf has one uplink to each spine of its pod, and each of those spines has one to a switch of the core.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from racktwin.twin.site.topology import Topology

Span = tuple[float, float, int]
"""When a unit goes out, when it is back, and its number."""


def unit_counts(topology: Topology) -> dict[str, int]:
    """Return how many there are of each kind. Units are numbered through the kinds, in this order."""
    leaves, pods, spines = len(topology.leaf_names), len(topology.pod_names), topology.fabric.spines
    return {"leaf": leaves, "uplink": leaves * spines, "spine": pods * spines, "core": spines}


def _working(topology: Topology, out: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the share that works of each leaf's uplinks, and then of each pod's."""
    _, uplinks, spines, cores = np.split(~out, np.cumsum(list(unit_counts(topology).values()))[:-1])
    uplinks, spines = uplinks.reshape(-1, len(cores)), spines.reshape(-1, len(cores))
    return np.concatenate([uplinks & spines[topology.pod_of_leaf], spines & cores]).mean(axis=1)


def cut_off_servers(topology: Topology, spans: Sequence[Span]) -> Iterator[Span]:
    """Yield a span for each server of a leaf that is out."""
    for start_s, end_s, unit in spans:
        yield from ((start_s, end_s, int(server)) for server in np.flatnonzero(topology.leaf_of == unit))


def link_changes(topology: Topology, spans: Sequence[Span]) -> Iterator[tuple[float, int, float]]:
    """Yield the time, the switch's row and the share that then works, whenever that changes for a link."""
    out = np.zeros(sum(unit_counts(topology).values()), bool)
    before = _working(topology, out)
    for time_s in sorted({time_s for span in spans for time_s in span[:2] if time_s < np.inf}):
        out[:] = False
        out[[unit for start_s, end_s, unit in spans if start_s <= time_s < end_s]] = True
        working = _working(topology, out)
        yield from ((time_s, topology.first_link + int(n), working[n]) for n in np.flatnonzero(working != before))
        before = working
