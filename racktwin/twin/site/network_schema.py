"""The `[network]` table of a site file: storage, pods, and the fabric between servers."""

from collections import Counter
from typing import Annotated, Self

from pydantic import Field, model_validator

from racktwin.config import Strict
from racktwin.twin.site.catalogue import Name, NonNegative, Positive, Share

Oversubscription = Annotated[float, Field(ge=1, le=100)]


class Leaf(Strict):
    """A leaf switch, or the group of them that serves the rails of the same servers. `init --topology` writes these."""

    name: Name
    """Shown in reports."""
    pod: Name = "pod"
    """Leaves of one pod share its spines."""
    servers: Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]
    """Its servers, numbered from 1 through the rack groups with GPUs, as this file lists them."""


class Fabric(Strict):
    """Leaves, spines and a core, whose links jobs share. It takes the place of `cross_pod_share`."""

    servers_per_leaf: Annotated[int, Field(ge=1)] | None = None
    """Leaves take this many servers in turn. Each rack group and each pod begins a new one."""
    leaves: list[Leaf] = []
    leaf_oversubscription: Oversubscription = 1
    """A leaf's bandwidth to its servers, over that to the spines."""
    spines: Annotated[int, Field(ge=1, le=1024)] = 4
    """In each pod, and switches in the core. One that fails takes its share of the bandwidth."""
    link_gbit_per_s: Positive = 400
    """Each GPU's link to its leaf."""

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        if bool(self.servers_per_leaf) == bool(self.leaves):
            raise ValueError("give either servers_per_leaf, or a list of leaves.")
        for name, count in Counter(leaf.name.lower() for leaf in self.leaves).most_common(1):
            if count > 1:
                raise ValueError(f"{count} leaves have the name {name!r}.")
        return self


class Network(Strict):
    """Network and storage: constant IT load, cooled by air."""

    w_per_gpu: NonNegative = 40
    """Switches and optics."""
    storage_kw: NonNegative = 0
    """Storage servers."""
    storage_gb_per_s: Positive = 200
    """Bandwidth for writing a checkpoint."""
    racks_per_pod: Annotated[int, Field(ge=1)] | None = None
    """By default the site is one pod."""
    oversubscription: Oversubscription = 1
    """A pod's bandwidth to its servers, over that to other pods."""
    cross_pod_share: Share = 0.02
    """Without a fabric, the share of a spanning job's time spent on the links between pods, at full bandwidth."""
    fabric: Fabric | None = None

    @model_validator(mode="after")
    def _one_set_of_pods(self) -> Self:
        if self.racks_per_pod and self.fabric and self.fabric.leaves:
            raise ValueError("fabric.leaves name their pods, so leave out racks_per_pod.")
        return self
