"""Where each server stands: its rack, hall, pod and PDU block."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from racktwin.twin.physics.electrical import CONTINUOUS_SHARE, part_load_loss_w, three_phase_w
from racktwin.twin.site.catalogue import Accelerator, Server
from racktwin.twin.site.schema import Racks, Site

RACKS_PER_ROW = 16
_CPU_THROTTLE_C, _CPU_RISE_K = 95.0, 40.0
"""A CPU's limit, and its rise over the air with every core busy and its fans at full speed (assumptions)."""


@dataclass(frozen=True)
class RackGroup:
    """A site file's rack group with its hardware looked up. Its servers are numbered from `first`."""

    spec: Racks
    server: Server
    accelerator: Accelerator | None
    hall: int
    pool: int
    first: int

    @property
    def gpu(self) -> Accelerator:
        """Return the accelerator of one of `Layout.gpu_groups`."""
        assert self.accelerator is not None, "CPU nodes have no accelerator"
        return self.accelerator

    @cached_property
    def chip(self) -> Accelerator:
        """Return what its fans cool: its GPU, or a CPU node's processors as one chip that draws nothing when idle."""
        if self.accelerator:
            return self.accelerator
        range_w = max(self.server.host_busy_w - self.server.host_idle_w, 1e-6)
        return Accelerator.model_construct(
            tdp_w=range_w, idle_w=0.0, min_cap_w=range_w, cap_stall_w=0.0, cap_exponent=2.0, tflops=0.0,
            throttle_c=_CPU_THROTTLE_C, shutdown_c=_CPU_THROTTLE_C + 10.0,
            air_k_per_w=_CPU_RISE_K / range_w, liquid_k_per_w=0.6 * _CPU_RISE_K / range_w,
        )  # fmt: skip

    @property
    def model(self) -> str:
        """Return the catalogue's name for its accelerator. CPU nodes have an empty one."""
        return self.server.accelerator or ""

    @property
    def gpu_type(self) -> str:
        """Return the name of its GPUs: the cluster's own, or else the catalogue's."""
        return self.spec.gres_type or self.model

    @property
    def racks(self) -> int:
        return -(-self.spec.servers // self.spec.per_rack)

    @property
    def rack_w(self) -> float:
        """Return the nameplate power of its fullest rack."""
        return min(self.spec.per_rack, self.spec.servers) * self.server.nameplate_kw * 1000.0

    @property
    def nameplate_w(self) -> float:
        return self.spec.servers * self.server.nameplate_kw * 1000.0

    @property
    def most_w(self) -> float:
        """Return the most that one of its servers can draw at the wall."""
        server = self.server
        inside_w = server.host_busy_w + server.gpus * self.chip.tdp_w + server.fan_w * (1.0 - self.spec.to_liquid)
        return inside_w + part_load_loss_w(inside_w, 2000.0 * server.nameplate_kw, *server.supply_loss)

    @property
    def busy_gpu_w(self) -> float:
        """Return what an idle GPU draws with its part of a busy host: a job's draw before it does any work."""
        return self.gpu.idle_w + self.server.host_busy_w / self.server.gpus

    @property
    def breaker_w(self) -> float:
        if self.spec.feed_amps is None:
            return self.rack_w / CONTINUOUS_SHARE
        return three_phase_w(self.spec.feed_volts, self.spec.feed_amps)


def _node_set(racks: Racks) -> tuple[str, str | None, frozenset[str]]:
    return racks.server, racks.gres_type, frozenset(racks.partitions)


class Layout:
    """Servers in the engine's order: by type and partitions, then as the site file lists them. CPU nodes come last."""

    def __init__(self, site: Site) -> None:
        self.site = site
        listed = sorted(site.racks, key=lambda racks: not site.find("servers", racks.server).gpus)
        types = list(dict.fromkeys((racks.server, racks.gres_type) for racks in listed))
        halls = [hall.name for hall in site.halls]
        self.groups: list[RackGroup] = []
        self.servers = 0
        sets = list(dict.fromkeys(map(_node_set, listed)))
        for racks in sorted(
            listed, key=lambda racks: (types.index(_node_set(racks)[:2]), sets.index(_node_set(racks)))
        ):
            server = site.find("servers", racks.server)
            gpu = site.find("accelerators", server.accelerator) if server.gpus else None
            pool = types.index((racks.server, racks.gres_type))
            hall = halls.index(racks.hall or halls[0])
            self.groups.append(RackGroup(racks, server, gpu, hall, pool, self.servers))
            self.servers += racks.servers
        self.pools = [[group for group in self.groups if group.pool == p] for p in range(len(types))]
        self.node_sets = [list(own) for _, own in groupby(self.groups, lambda group: _node_set(group.spec))]
        """The groups of one pool that are in the same partitions."""
        self.gpu_groups = [group for group in self.groups if group.server.gpus]
        self.gpu_servers = sum(group.spec.servers for group in self.gpu_groups)
        self.cores = sum(
            group.spec.servers * (group.server.cores or 0) for group in self.groups[len(self.gpu_groups) :]
        )
        """Those of the CPU nodes."""

        self.group_of = np.repeat(np.arange(len(self.groups)), [group.spec.servers for group in self.groups])
        first_rack = np.cumsum([0, *(group.racks for group in self.groups)])
        place = np.arange(self.servers) - self.per_server([group.first for group in self.groups])
        per_rack = self.per_server([group.spec.per_rack for group in self.groups])
        self.racks = int(first_rack[-1])
        self.rack_of = first_rack[self.group_of] + place // per_rack
        self.pod_of = self.rack_of // (site.network.racks_per_pod or self.racks)
        self.hall_of = self.per_server([group.hall for group in self.groups])
        self.gpus_of = self.per_server([group.server.gpus for group in self.groups])
        self.nameplate_w_of = self.per_server([group.server.nameplate_kw * 1000.0 for group in self.groups])
        self._height = (place % per_rack + 0.5) / per_rack

    @cached_property
    def as_listed(self) -> NDArray[np.int64]:
        """Return the servers with GPUs, in the order of the site file's rack groups."""
        place = {id(racks): at for at, racks in enumerate(self.site.racks)}
        listed = sorted(self.gpu_groups, key=lambda group: place[id(group.spec)])
        return np.concatenate([group.first + np.arange(group.spec.servers) for group in listed])

    def rack_air_w(self, group: RackGroup) -> float:
        """Return the nameplate heat that a group's fullest rack gives the hall's air, past cold plates and doors."""
        past_door = 1.0 - self.site.cooling.door_effectiveness * group.spec.rear_door
        return group.rack_w * (1.0 - group.spec.to_liquid) * past_door

    def per_server(self, by_group: list[int] | list[float]) -> NDArray:
        """Spread one value for each rack group over its servers."""
        return np.asarray(by_group)[self.group_of]

    @cached_property
    def gpus(self) -> int:
        return int(self.gpus_of.sum())

    def speed(self, group: RackGroup) -> float:
        """Return a group's speed relative to the first, for which job durations are taken to be given."""
        return group.chip.tflops / self.groups[0].gpu.tflops

    @property
    def capacity_gpus(self) -> float:
        """Return the site's capacity in GPUs of the first type."""
        return sum(group.spec.servers * group.server.gpus * self.speed(group) for group in self.gpu_groups)

    @cached_property
    def shared_w_of(self) -> NDArray[np.float64]:
        """Return each server's part of the network and storage load."""
        network = self.site.network
        return self.gpus_of * (network.w_per_gpu + network.storage_kw * 1000.0 / self.gpus)

    @property
    def design_it_w(self) -> float:
        return float((self.nameplate_w_of + self.shared_w_of).sum())

    @cached_property
    def block_of(self) -> NDArray[np.int64]:
        """Return each server's PDU block: runs of whole racks with about equal nameplate power."""
        rack_w = np.bincount(self.rack_of, self.nameplate_w_of)
        middle = (np.cumsum(rack_w) - 0.5 * rack_w) / rack_w.sum()
        return (middle * self.site.power.units).astype(np.int64)[self.rack_of]

    @cached_property
    def warmth_of(self) -> NDArray[np.float64]:
        """Return each inlet's excess over its hall's mean, as a share of the rise from recirculation.

        Exhaust comes back over the tops of racks and round the ends of rows; the shape is an assumption.
        """
        warmth = np.zeros(self.servers)
        for hall in range(len(self.site.halls)):
            here = self.hall_of == hall
            along = (np.unique(self.rack_of[here], return_inverse=True)[1] % RACKS_PER_ROW + 0.5) / RACKS_PER_ROW
            shape = 0.8 * self._height[here] + 0.8 * (2.0 * along - 1.0) ** 2
            warmth[here] = shape - shape.mean()
        return warmth

    def runs(self) -> list[tuple[int, int]]:
        """Return the ranges of servers that share both a rack group and a PDU block."""
        cuts = np.flatnonzero((np.diff(self.group_of) != 0) | (np.diff(self.block_of) != 0)) + 1
        return list(pairwise([0, *cuts.tolist(), self.servers]))
