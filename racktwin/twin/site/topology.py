"""A site's fabric as a tree: NVLink domains, leaves, pods and the core."""

import math
from dataclasses import dataclass
from statistics import mode
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.network_schema import Fabric
from racktwin.twin.site.schema import Site


def _numbered(*keys: NDArray) -> NDArray[np.int64]:
    """Number the distinct combinations of these keys, in their order."""
    return np.unique(np.stack(keys), axis=1, return_inverse=True)[1].reshape(-1)


def _listed_leaves(layout: Layout, fabric: Fabric) -> NDArray[np.int64]:
    """Return each server's place in the site file's list of leaves."""
    numbers = np.array([min(number, layout.gpu_servers + 1) for leaf in fabric.leaves for number in leaf.servers]) - 1
    counts = np.bincount(numbers, minlength=layout.gpu_servers + 1)
    problems = {
        f"name a server beyond the site's {layout.gpu_servers:,} with GPUs": counts[-1],
        f"name server {counts.argmax() + 1} twice": counts.max() > 1,
        f"leave out server {counts.argmin() + 1}": not counts[:-1].all(),
    }
    for problem in (text for text, found in problems.items() if found):
        raise ConfigError(f"{layout.site.name}: network.fabric.leaves {problem}. Each server is on one leaf.")
    listed = np.empty(layout.gpu_servers, np.int64)
    listed[layout.as_listed[numbers]] = np.repeat(
        np.arange(len(fabric.leaves)), [len(leaf.servers) for leaf in fabric.leaves]
    )
    return listed


@dataclass(frozen=True, eq=False)
class Topology:
    """Each GPU server's place in the tree. Every level is numbered in the order of the one above it.

    A domain is a rack whose GPUs share NVLink, or else all the other servers of a leaf.
    """

    fabric: Fabric
    domain_of: NDArray[np.int64]
    leaf_of: NDArray[np.int64]
    pod_of: NDArray[np.int64]
    leaf_names: list[str]
    pod_names: list[str]

    @classmethod
    def of(cls, layout: Layout) -> Self | None:
        """Return None for a site that describes no fabric."""
        if (fabric := layout.site.network.fabric) is None:
            return None
        own = np.s_[: layout.gpu_servers]
        if fabric.servers_per_leaf:
            pod_of = layout.pod_of[own]
            stretch = _numbered(pod_of, layout.group_of[own])
            place = np.arange(len(stretch)) - np.searchsorted(stretch, stretch)
            leaf_of = _numbered(stretch, place // fabric.servers_per_leaf)
            leaves = [f"leaf-{at + 1}" for at in range(leaf_of.max() + 1)]
            pods = [f"pod-{at + 1}" for at in range(pod_of.max() + 1)]
        else:
            listed, pods = _listed_leaves(layout, fabric), list(dict.fromkeys(leaf.pod for leaf in fabric.leaves))
            number_of = {name: at for at, name in enumerate(pods)}
            pod_of = np.array([number_of[leaf.pod] for leaf in fabric.leaves])[listed]
            leaf_of = _numbered(pod_of, listed)
            leaves = [fabric.leaves[at].name for at in listed[np.unique(leaf_of, return_index=True)[1]]]
        rack_of = np.where(layout.per_server([int(one.spec.nvlink) for one in layout.groups]), layout.rack_of, -1)[own]
        domain_of = _numbered(leaf_of, rack_of)
        racks = rack_of[np.unique(domain_of, return_index=True)[1]]
        for rack in np.flatnonzero(np.bincount(racks[racks >= 0]) > 1):
            raise ConfigError(
                f"{layout.site.name}: rack {rack + 1} is one NVLink domain, but lies on several leaves. "
                "Give each leaf whole racks."
            )
        return cls(fabric, domain_of, leaf_of, pod_of, leaves, pods)

    @property
    def first_link(self) -> int:
        """Return the row of the first leaf among all switches. The domains come before it, and the pods after."""
        return int(self.domain_of.max()) + 1

    @property
    def switch_count(self) -> int:
        """Return the domains, leaves and pods together, and one for the core."""
        return self.first_link + len(self.leaf_names) + len(self.pod_names) + 1

    @property
    def link_names(self) -> list[str]:
        """Return a name for the uplinks of each leaf, and then of each pod."""
        return [f"{name} to the spines" for name in self.leaf_names] + [
            f"{name} to the core" for name in self.pod_names
        ]

    @property
    def pod_of_leaf(self) -> NDArray[np.int64]:
        return self.pod_of[np.unique(self.leaf_of, return_index=True)[1]]


def resizable_network(site: Site) -> dict[str, Any]:
    """Return a site's `[network]` for another number of servers. Listed leaves become even ones of the usual size."""
    network, fabric = site.network.model_dump(), site.network.fabric
    if fabric and fabric.leaves:
        pods = len({leaf.pod for leaf in fabric.leaves})
        network["racks_per_pod"] = math.ceil(Layout(site).racks / pods) if pods > 1 else None
        network["fabric"] |= {"leaves": [], "servers_per_leaf": mode(len(leaf.servers) for leaf in fabric.leaves)}
    return network
