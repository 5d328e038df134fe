"""Filling the fabric's tables."""

import numpy as np
from numpy.typing import NDArray

from racktwin.twin.engine.state.fabric import Switch
from racktwin.twin.site.sizing import Design, Fields


def switches(design: Design) -> NDArray:
    """Return the rows of `World.switch`; there are none without a fabric."""
    layout, topology = design.layout, design.topology
    if topology is None:
        return Switch.array(0)
    fabric, gpus = topology.fabric, layout.gpus_of[: layout.gpu_servers]
    levels = (topology.domain_of, topology.leaf_of, topology.pod_of, np.zeros_like(gpus))
    firsts = np.cumsum([0, *(level.max() + 1 for level in levels[:-1])])
    rows = Switch.array(topology.switch_count)
    for at, level in enumerate(levels[:-1]):
        rows["parent"][firsts[at] + level] = firsts[at + 1] + levels[at + 1]
    for name, side in (("first_child", "left"), ("end_child", "right")):
        rows[name] = np.searchsorted(rows["parent"][:-1], np.arange(len(rows)), side)  # type: ignore[call-overload]
    rows["capacity"][firsts[1] : firsts[2]] = np.bincount(topology.leaf_of, gpus) / fabric.leaf_oversubscription
    rows["capacity"][firsts[2] : firsts[3]] = np.bincount(topology.pod_of, gpus) / design.site.network.oversubscription
    for group in (group for group in layout.gpu_groups if group.spec.nvlink):
        domains, servers = np.unique(topology.domain_of[group.first :][: group.spec.servers], return_counts=True)
        rows["nvlink_servers"][domains] = servers
        rows["nvlink_time"][domains] = min(fabric.link_gbit_per_s / 8.0 / group.gpu.bus_gb_per_s, 1.0)
    return rows


def fabric_rows(design: Design) -> list[Fields]:
    """Return the one row of `World.fabric`, or none."""
    if (topology := design.topology) is None:
        return []
    return [{"first_leaf": topology.first_link, "first_pod": topology.first_link + len(topology.leaf_names)}]
