"""The GPUs that are taken in each minute ahead, and the search for starts that have room.

A search reads this table alone, so it takes as long with ten thousand bookings as with none.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.advice.jobs import HORIZON_H
from racktwin.jit import jit_entry
from racktwin.jit.records import Array
from racktwin.twin import Site
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.marginal_energy import held_gpu_w
from racktwin.twin.site.catalogue import Accelerator
from racktwin.twin.site.gpu_names import model_named
from racktwin.twin.site.layout import Layout

MINUTES = 60 * HORIZON_H


@dataclass(frozen=True, eq=False)
class Pool:
    """A site's GPUs of one type. A job's GPU adds `held_w` and its dynamic draw, and keeps `own_w` from other jobs."""

    site: int
    gpu_type: str
    gpu: Accelerator
    gpus: int
    held_w: float
    own_w: float
    gres_type: str | None


def pools_of(number: int, site: Site) -> list[Pool]:
    """Return a pool for each accelerator, or for each of the cluster's names where it has several for one."""
    groups, pools = Layout(site).gpu_groups, []
    kinds = dict.fromkeys((group.model, group.spec.gres_type) for group in groups)
    for model, gres_type in kinds:
        first, *_ = own = [group for group in groups if (group.model, group.spec.gres_type) == (model, gres_type)]
        gpus = sum(group.spec.servers * group.server.gpus for group in own)
        name = model if sum(other == model for other, _ in kinds) == 1 else first.gpu_type
        pools.append(Pool(number, name, first.gpu, gpus, held_gpu_w(site, first), first.busy_gpu_w, gres_type))
    return pools


def pool_named(pools: dict[int, Pool], gpu_type: str | None) -> int | None:
    """Return the one of a site's pools that a type means, as the catalogue or as the cluster spells it."""
    by_name = {name: p for p, pool in pools.items() for name in (pool.gpu_type, pool.gres_type) if name}
    return by_name.get(gpu_type or "", by_name.get(model_named(gpu_type or "", by_name) or ""))


@jit_entry
def _next_room(taken: Array, most: int, first: int, last: int, minutes: int, every: int, starts: Array) -> int:
    """List the starts that have room for so many minutes: `first`, then each multiple of `every` up to `last`."""
    count, clear_to, start = 0, first, first
    while start <= last and start + minutes <= len(taken) and count < len(starts):
        clear_to = max(clear_to, start)
        while clear_to < start + minutes and taken[clear_to] <= most:
            clear_to += 1
        if clear_to == start + minutes:
            starts[count], count = start, count + 1
        start = (start // every + 1) * every
    return count


class Calendar:
    """Thousandths of a GPU by pool and minute, from the start of an hour. A minute that is partly taken is taken."""

    def __init__(self, pools: list[Pool], hour: int) -> None:
        self.pools, self.origin_s = pools, 3600.0 * hour
        self.taken = np.zeros((len(pools), MINUTES), np.int64)
        self.gres_types = [pool.gres_type for pool in pools]
        """Each pool's name in its cluster: from the site file, or else as the cluster's own jobs spell it."""

    def _minutes(self, start_s: NDArray | float, end_s: NDArray | float) -> tuple[NDArray, NDArray]:
        first, end = np.floor((start_s - self.origin_s) / 60.0), np.ceil((end_s - self.origin_s) / 60.0)
        return np.clip(first, 0, MINUTES).astype(int), np.clip(end, 0, MINUTES).astype(int)

    def add(self, pool: int, start_s: float, end_s: float, gpus: float) -> None:
        first, end = self._minutes(start_s, end_s)
        self.taken[pool, first:end] += round(gpus * MILLI_PER_GPU)

    def steps(self, spans: list[tuple[float, float, float]]) -> NDArray[np.int64]:
        """Return what many spans, each a start, an end and GPUs, take together."""
        start_s, end_s, gpus = np.array(spans, float).reshape(-1, 3).T
        (first, end), milli_gpus = self._minutes(start_s, np.maximum(end_s, start_s)), np.rint(gpus * MILLI_PER_GPU)
        changes = np.bincount(first, milli_gpus, MINUTES + 1) - np.bincount(end, milli_gpus, MINUTES + 1)
        return changes.cumsum()[:MINUTES].astype(np.int64)

    def _in_the_way(self, pool: int, minutes: int) -> NDArray[np.int64]:
        """Return what is taken of a pool. Where its site's other pools are overfull, their excess counts too."""
        others = [p for p, other in enumerate(self.pools) if other.site == self.pools[pool].site and p != pool]
        if not others:
            return self.taken[pool]
        excess = self.taken[others, :minutes].sum(axis=0) - MILLI_PER_GPU * sum(self.pools[p].gpus for p in others)
        return self.taken[pool, :minutes] + excess.clip(0)

    def starts(
        self, pool: int, gpus: float, first_s: float, last_s: float, run_s: float, every: int = 60, most: int = 200
    ) -> NDArray:
        """Return the times from `first_s` to `last_s` at which a job has room: that one, and every so many minutes."""
        first, found = int((first_s - self.origin_s) // 60), np.empty(most, np.int64)
        minutes = math.ceil((first_s - self.origin_s + run_s) / 60.0) - first
        room, last = (
            self.pools[pool].gpus * MILLI_PER_GPU - round(gpus * MILLI_PER_GPU),
            int((last_s - self.origin_s) // 60),
        )
        count = (
            _next_room(self._in_the_way(pool, max(last + minutes + 1, 0)), room, first, last, minutes, every, found)
            if first_s <= last_s
            else 0
        )
        return np.maximum(self.origin_s + 60.0 * found[:count], first_s)
