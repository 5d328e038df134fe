"""From a count of servers and the owner's choices to a site, and what that site is made of."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from racktwin.config import Strict, overridden, validated
from racktwin.errors import ConfigError, suggest
from racktwin.twin import codes
from racktwin.twin.checks import AIR_FAULT_KW
from racktwin.twin.physics.electrical import diesel_l_per_h
from racktwin.twin.planning.limits import Limit, enforce
from racktwin.twin.site.catalogue import Accelerator, Catalogue, Positive, Server, built_in
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import MAX_SERVERS, Redundancy, Site
from racktwin.twin.site.sizing import Design

# Assumptions, all of them.
RACK_UNITS, RACK_M2, SWITCHES_PER_RACK, STORAGE_KW_PER_RACK, PLANT_UNIT_KW = 42.0, 2.8, 16, 15.0, 3000.0


def server_with(gpu: str, catalogue: Catalogue) -> str:
    """Return the name of a server, given that or the name of its accelerator."""
    servers = {**built_in().servers, **catalogue.servers}
    names = {server.accelerator: name for name, server in servers.items() if server.accelerator}
    names |= {name: name for name, server in servers.items() if server.gpus}
    if (found := names.get(gpu) or names.get(gpu.lower())) is None:
        raise ConfigError(f"The catalogue has no server with a {gpu!r}. {suggest(gpu, names)}")
    return found


def _rack_limits(site: Site, rack_kw: float | None) -> list[Limit]:
    racks = site.racks[0]
    server, count = site.find("servers", racks.server), min(racks.per_rack, racks.servers)
    to_air = (1.0 - racks.to_liquid) * (1.0 - site.cooling.door_effectiveness * racks.rear_door)
    height = server.rack_units / (2 if racks.cooling == "liquid" and not server.needs_liquid else 1)
    kw, fewer = count * server.nameplate_kw, "Put fewer servers in a rack"
    limits = [
        Limit("cooling", "a rack's heat to air", kw * to_air, AIR_FAULT_KW, "kW", f"{fewer}, or cool it by water."),
        Limit("space", "a rack's servers", count * height, RACK_UNITS, "U", f"{fewer}."),
    ]
    limits += [Limit("power", "a rack's nameplate", kw, rack_kw, "kW", f"{fewer}.")] if rack_kw else []
    return [replace(limit, of_rack=True) for limit in limits]


def count_switches(layout: Layout, ports: int) -> dict[str, int]:
    """Count a rail-optimised fat tree with a port for each GPU: leaves and spines in a pod, a core between pods."""
    gpus, half, pods = layout.gpus, ports // 2, int(layout.pod_of.max()) + 1
    if layout.servers == 1 or gpus <= ports:
        return {"leaf": int(layout.servers > 1), "spine": 0, "core": 0}
    uplinks = gpus / layout.site.network.oversubscription * (pods > 1)
    return {
        "leaf": math.ceil(gpus / half),
        "spine": math.ceil((gpus + uplinks) / ports),
        "core": math.ceil(uplinks / ports),
    }


class Building(Strict):
    """The owner's choices, and what the plot allows."""

    gpu: str = "h100"
    """An accelerator or a server of the catalogue."""
    catalogue: Catalogue = Catalogue()
    cooling: Literal["air", "rear-door", "liquid"] | None = None
    """By default air, where the server allows it."""
    per_rack: Annotated[int, Field(ge=1, le=100)] | None = None
    """By default as many servers as the rack's limits allow."""
    redundancy: Redundancy = "N+1"
    pod_gpus: Annotated[int, Field(ge=1)] = 3072
    oversubscription: Annotated[float, Field(ge=1, le=100)] = 1
    link_gbit_per_s: Positive = 400
    switch_ports: Annotated[int, Field(ge=8, le=4096)] = 64
    outage_hours: Positive = 48
    rack_kw: Positive | None = None
    power_mw: Positive | None = None
    cooling_mw: Positive | None = None
    floor_m2: Positive | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    """Site keys that are set last."""

    @cached_property
    def server(self) -> Server:
        return self._site(1, 1, {}).find("servers", server_with(self.gpu, self.catalogue))

    @cached_property
    def accelerator(self) -> Accelerator:
        return self._site(1, 1, {}).find("accelerators", self.server.accelerator or "")

    @cached_property
    def cap_w(self) -> float | None:
        """Return the GPUs' power cap, if the settings have one."""
        return self._site(1, 1, {}).scheduler.gpu_cap_w

    @cached_property
    def servers_per_rack(self) -> int:
        if self.per_rack:
            return self.per_rack
        alone = _rack_limits(self._site(1, 1, {}), self.rack_kw)
        enforce(alone, "One server is too much for a rack")
        return min(int(1.0 / max(limit.share for limit in alone) + 1e-9), 100)

    def _site(self, servers: int, per_rack: int, keys: Mapping[str, Any]) -> Site:
        name = server_with(self.gpu, self.catalogue)
        server = self.catalogue.find("servers", name)
        liquid = self.cooling == "liquid" or (self.cooling is None and server.needs_liquid)
        racks = {"name": "compute", "server": name, "servers": servers, "per_rack": per_rack}
        units = min(max(math.ceil(servers * server.nameplate_kw / PLANT_UNIT_KW), 2), 60)
        table = self.catalogue.model_dump(exclude_defaults=True) | {
            "racks": [racks | {"cooling": "liquid" if liquid else "air", "rear_door": self.cooling == "rear-door"}],
            "network": {
                "racks_per_pod": max(self.pod_gpus // (per_rack * server.gpus), 1),
                "oversubscription": self.oversubscription,
            },
            "cooling": {"redundancy": self.redundancy, "units": units},
            "power": {"redundancy": self.redundancy, "units": units, "fuel_hours": self.outage_hours},
        }
        return validated(Site, overridden(table, {**keys, **self.settings}), "the planned site")

    def site(self, servers: int, keys: Mapping[str, Any]) -> Site:
        """Return a site of so many servers, with further site keys."""
        enforce([Limit("space", "the site", servers, MAX_SERVERS, "servers", "Plan several sites.")])
        for key in self.settings:
            if key.startswith("racks.") and key.endswith((".server", ".servers", ".per_rack")):
                raise ConfigError(f"A plan works out {key} itself. Choose with --gpu, --gpus or --per-rack.")
        return self._site(servers, self.servers_per_rack, keys)

    def rack_limits(self, site: Site) -> list[Limit]:
        """Return the limits that do not depend on the site's size."""
        layout = Layout(site)
        in_pod, most = int((layout.pod_of == 0).sum()), (self.switch_ports // 2) ** 2
        remedy = "Two levels of such switches join no more: lower --pod-gpus."
        return [*_rack_limits(site, self.rack_kw), Limit("network", "a pod", in_pod, most, "servers", remedy)]

    def site_limits(self, made: Mapping[str, Any]) -> list[Limit]:
        """Return the plot's limits, where it has any, against the figures of `bill_of_materials`."""
        smaller = "Plan for less work, or give it longer."
        plot: tuple[tuple[Any, ...], ...] = (
            ("power", "the site's peak", made["peak_mw"], self.power_mw, "MW", smaller),
            ("cooling", "the heat of the IT", made["peak_it_mw"], self.cooling_mw, "MW", smaller),
            ("space", "the hall's floor", made["floor_m2"], self.floor_m2, "m²", "Cool by liquid, for denser racks."),
        )
        return [Limit(*limit) for limit in plot if limit[3]]

    def bill_of_materials(self, site: Site, checked: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a site is made of, from the site and its `check`."""
        design = Design(site)
        counted = count_switches(design.layout, self.switch_ports)
        other_racks = math.ceil(sum(counted.values()) / SWITCHES_PER_RACK)
        other_racks += math.ceil(site.network.storage_kw / STORAGE_KW_PER_RACK)
        injected_tbit = (checked["servers"] > 1) * checked["gpus"] * self.link_gbit_per_s / 1e3
        generators_w = sum(bank.installed * bank.rating_w for bank in design.banks if bank.kind == codes.GENERATOR)
        peak_w = 1e3 * checked["full_load_facility_kw"]
        return {
            **{key: checked[key] for key in ("servers", "racks", "pods", "units")},
            "installed_gpus": checked["gpus"],
            "server": site.racks[0].server,
            "servers_per_rack": site.racks[0].per_rack,
            "rack_kw": checked["rack_groups"][0]["rack_kw"],
            "cooling": checked["rack_groups"][0]["cooling"],
            "redundancy": site.power.redundancy,
            "racks_per_pod": site.network.racks_per_pod or checked["racks"],
            "network_and_storage_racks": other_racks,
            "floor_m2": RACK_M2 * (checked["racks"] + other_racks),
            "switches": counted,
            "fabric_tbit_per_s": injected_tbit,
            "bisection_tbit_per_s": injected_tbit / 2 / (site.network.oversubscription if checked["pods"] > 1 else 1),
            "nameplate_it_mw": checked["nameplate_it_kw"] / 1e3,
            "peak_it_mw": checked["full_load_it_kw"] / 1e3,
            "peak_mw": peak_w / 1e6,
            "outage_hours": site.power.fuel_hours,
            "fuel_l": site.power.fuel_hours * diesel_l_per_h(generators_w, peak_w) if generators_w else 0.0,
        }
