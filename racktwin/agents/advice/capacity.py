"""The sites' pools of GPUs, and the placer's schedule of them for each minute ahead."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.advice.jobs import HORIZON_H
from racktwin.envs.multisite import one_world
from racktwin.envs.multisite.schedule import AHEAD_H, Reservation, empty_schedule
from racktwin.jit import DirectCall
from racktwin.twin import Site
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.marginal_energy import held_gpu_w
from racktwin.twin.site.catalogue import Accelerator
from racktwin.twin.site.gpu_names import model_named
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import gpu_cap_share

MINUTES = 60 * HORIZON_H


@dataclass(frozen=True, eq=False)
class Pool:
    """A site's GPUs of one type. A job's GPU adds `held_w` and its dynamic draw, and keeps `own_w` from other jobs.

    `cap_w` is the site's own cap on them, or their TDP.
    """

    site: int
    gpu_type: str
    gpu: Accelerator
    gpus: int
    held_w: float
    own_w: float
    cap_w: float
    gres_type: str | None


def pools_of(number: int, site: Site) -> list[Pool]:
    """Return a pool for each accelerator, or for each of the cluster's names where it has several for one."""
    groups, pools = Layout(site).gpu_groups, []
    kinds = dict.fromkeys((group.model, group.spec.gres_type) for group in groups)
    for model, gres_type in kinds:
        first, *_ = own = [group for group in groups if (group.model, group.spec.gres_type) == (model, gres_type)]
        gpus = sum(group.spec.servers * group.server.gpus for group in own)
        name = model if sum(other == model for other, _ in kinds) == 1 else first.gpu_type
        cap_w = gpu_cap_share(site) * first.gpu.tdp_w
        pools.append(Pool(number, name, first.gpu, gpus, held_gpu_w(site, first), first.busy_gpu_w, cap_w, gres_type))
    return pools


def pools_at(pools: list[Pool], site: int) -> dict[int, Pool]:
    """Return a site's pools, by their numbers among all sites'."""
    return {p: pool for p, pool in enumerate(pools) if pool.site == site}


def pool_named(pools: dict[int, Pool], gpu_type: str | None) -> int | None:
    """Return the one of a site's pools that a type means, as the catalogue or as the cluster spells it."""
    by_name = {name: p for p, pool in pools.items() for name in (pool.gpu_type, pool.gres_type) if name}
    return by_name.get(gpu_type or "", by_name.get(model_named(gpu_type or "", by_name) or ""))


class Calendar:
    """What is reserved from the start of an hour, and the decisions that follow from it. Threads may share it."""

    def __init__(self, pools: list[Pool], hour: int, used_shares: NDArray[np.float64]) -> None:
        self.pools, self.origin_s = pools, 3600.0 * hour
        sites, self._sizes = [pool.site for pool in pools], MILLI_PER_GPU * np.array([pool.gpus for pool in pools])
        self.schedule = empty_schedule(1, sites, self._sizes, HORIZON_H, 60, HORIZON_H)
        self.schedule.origin_s[0], self.schedule.shares[0] = self.origin_s, used_shares
        self.gres_types = [pool.gres_type for pool in pools]
        """Each pool's name in its cluster: from the site file, or else as the cluster's own jobs spell it."""
        self._excess: dict[int, NDArray[np.int64]] = {}
        self._lock = threading.Lock()
        self._book, self._decide = DirectCall(one_world.book), DirectCall(one_world.decide)

    def _minute(self, now_s: float) -> int:
        return min(max(int(now_s - self.origin_s) // 60, 0), 59)

    def taken(self, pool: int) -> NDArray[np.int64]:
        """Return the thousandths of a GPU that are reserved in each minute. A minute that is partly taken is taken."""
        return self.schedule.whole[0, pool].repeat(60) + self.schedule.slots[0, pool] - self._excess.get(pool, 0)

    def busy_gpus(self, site: int, now_s: float) -> float:
        """Return the GPUs that are reserved at a site in the present minute."""
        own = pools_at(self.pools, site)
        with self._lock:
            return sum(int(self.taken(p)[self._minute(now_s)]) for p in own) / MILLI_PER_GPU

    def steps(self, spans: list[tuple[float, float, float]]) -> NDArray[np.int64]:
        """Return what many spans, each a start, an end and GPUs, take together in each minute."""
        start_s, end_s, gpus = np.array(spans, float).reshape(-1, 3).T
        first = np.floor((start_s - self.origin_s) / 60.0).clip(0, MINUTES).astype(int)
        end = np.ceil((np.maximum(end_s, start_s) - self.origin_s) / 60.0).clip(0, MINUTES).astype(int)
        milli_gpus = np.rint(gpus * MILLI_PER_GPU)
        changes = np.bincount(first, milli_gpus, MINUTES + 1) - np.bincount(end, milli_gpus, MINUTES + 1)
        return changes.cumsum()[:MINUTES].astype(np.int64)

    def _add_minutes(self, pool: int, milli_gpus: NDArray[np.int64]) -> None:
        self.schedule.slots[0, pool] += milli_gpus
        self.schedule.peak[0, pool] = self.schedule.slots[0, pool].reshape(-1, 60).max(axis=1)

    def _spill(self, pools: list[int]) -> None:
        """Where the rest of a pool's site is overfull, its excess is in this pool's way too."""
        over = {p: self.taken(p) - self._sizes[p] for p in range(len(self.pools))} if pools else {}
        for p in pools:
            others = [q for q, other in enumerate(self.pools) if other.site == self.pools[p].site and q != p]
            excess = np.sum([over[q] for q in others], axis=0).clip(0)
            self._add_minutes(p, excess - self._excess.get(p, 0))
            self._excess[p] = excess

    def occupy(self, held: dict[int, NDArray[np.int64]], now_s: float) -> None:
        """Count in what others hold in each minute, for all the pools of one site. They are expected to use it all."""
        for p, milli_gpus in held.items():
            self._add_minutes(p, milli_gpus)
            # A report says nothing of this hour's past minutes, which would make the hour look empty.
            minutes = np.arange(60 * AHEAD_H).clip(self._minute(now_s))
            hourly = np.minimum(milli_gpus[minutes], self._sizes[p]).reshape(-1, 60).mean(axis=1)
            self.schedule.use[0, self.pools[p].site, 0, :AHEAD_H] += np.diff(hourly / MILLI_PER_GPU, prepend=0.0)
        if len(held) > 1 and any((self.taken(p) > self._sizes[p]).any() for p in held):
            self._spill(list(held))

    def book(self, spans: Sequence[tuple[int, float, float, float]], sign: int = 1) -> None:
        """Reserve spans, each a pool, a start, an end and GPUs; or with a `sign` of -1 release them."""
        pool, start_s, end_s, gpus = np.array(spans, float).reshape(-1, 4).T
        reservations = Reservation.array(len(pool))
        reservations["pool"], reservations["milli_gpus"] = pool, np.rint(gpus * MILLI_PER_GPU)
        reservations["start_s"], reservations["end_s"] = start_s, end_s
        with self._lock:
            self._book(self.schedule, reservations, sign)
            self._spill(list(self._excess))

    def decide(self, sums: NDArray, options: NDArray, now_s: float, goal: int, booked: bool) -> tuple[int, int]:
        """Return a job's best option and the one that it would take without advice, as `one_world.decide` does."""
        with self._lock:
            best, at_once = self._decide(self.schedule, sums, options, float(now_s), goal, booked)
        return best, at_once

    def earliest(self, options: NDArray) -> int:
        """Return the unadvised option that can start first, whatever the deadline, and give it that start. Or -1."""
        with self._lock:
            return one_world.earliest(self.schedule, options)
