"""The physical parameters that calibration may change, with their bounds."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from racktwin.config import validated
from racktwin.twin import Site
from racktwin.twin.codes import COLD, WARM
from racktwin.twin.site.schema import first_gpu_racks
from racktwin.twin.site.sizing import LOOP_NAMES, Design

_RATED_AT_C = (6.7, 29.4)


class Draft:
    """A site being changed, by dotted key. `gpu`, `server`, `ups` and `chiller` are its own copies of what it uses.

    The first rack group's hardware and the cold loop's chiller are meant. `servers` has the short name of every server
    with GPUs, by its name in the site.
    """

    def __init__(self, site: Site) -> None:
        self.table = site.model_dump()
        server = first_gpu_racks(site).server
        used = {
            "gpu": ("accelerators", site.find("servers", server).accelerator),
            "server": ("servers", server),
            "ups": ("ups", site.power.ups),
        }
        others = [racks.server for racks in site.racks if site.find("servers", racks.server).gpus]
        self.servers = {name: f"server[{name.replace('.', ',')}]" for name in others} | {server: "server"}
        used |= {short: ("servers", name) for name, short in self.servers.items()}
        if site.cooling.cold_loop.chiller != "none":
            used["chiller"] = ("chillers", site.cooling.cold_loop.chiller)
        self._paths = {short: list(path) for short, path in used.items()}
        self._before = {short: site.find(*path).model_dump() for short, path in used.items()}
        self._borrowed = [short for short, (section, name) in used.items() if name not in self.table[section]]
        for short, (section, name) in used.items():
            self.table[section][name] = copy.deepcopy(self._before[short])

    def _place(self, key: str) -> tuple[Any, Any]:
        first, *rest = key.split(".")
        *path, last = [int(part) if part.isdecimal() else part for part in rest]
        node: Any = self.table
        for part in [*self._paths.get(first, [first]), *path]:
            node = node[part]
        return node, last

    def __getitem__(self, key: str) -> Any:
        node, last = self._place(key)
        return node[last]

    def __setitem__(self, key: str, value: Any) -> None:
        node, last = self._place(key)
        node[last] = value

    def site(self) -> Site:
        """Return the site. A changed catalogue entry no longer cites its sources, and an unchanged one is dropped."""
        table = self.table | {section: dict(self.table[section]) for section, _ in self._paths.values()}
        for short, (section, name) in self._paths.items():
            if table[section][name] != self._before[short]:
                table[section][name] = table[section][name] | {"sources": {}}
            elif short in self._borrowed:
                del table[section][name]
        return validated(Site, table, "calibration")


@dataclass(frozen=True)
class Parameter:
    """The truth is expected within `spread` of the site file's value. `write` sets one that is no plain key."""

    key: str
    value: float
    low: float
    high: float
    spread: float
    write: Callable[[Draft, float], None] | None = None

    @property
    def is_loss(self) -> bool:
        """Say whether some power goes in proportion to it. A frugal site tends to be frugal in all of those."""
        return self.key.startswith(("ups.", "power.")) or self.key.endswith(("_kpa", "_pa", "fan_share", "pump_share"))

    def apply(self, draft: Draft, value: float) -> None:
        if self.write:
            self.write(draft, value)
        else:
            draft[self.key] = value


def _plain(
    draft: Draft, key: str, low: float, high: float, spread: float | None = None, usual: float | None = None
) -> Parameter:
    value: Any = usual if draft[key] is None else draft[key]
    return Parameter(key, value, min(low, value), max(high, value), spread or max(value, 0.05 * high))


def gpu_power(draft: Draft) -> list[Parameter]:
    return [
        _plain(draft, "gpu.idle_w", 1.0, 0.95 * draft["gpu.min_cap_w"]),
        _plain(draft, "gpu.busy_share", 0.05, 1.0),
        _plain(draft, "gpu.util_exponent", 0.2, 4.0),
    ]


def gpu_heat(draft: Draft) -> list[Parameter]:
    liquid = first_gpu_racks(draft.site()).cooling == "liquid"
    found = [
        _plain(
            draft,
            f"gpu.{'liquid' if liquid else 'air'}_k_per_w",
            0.002,
            119.0 / draft["gpu.tdp_w"],
            40.0 / draft["gpu.tdp_w"],
        ),
        _plain(draft, "server.preheat_k", -15.0, 30.0, 10.0),
    ]
    return (
        found
        if liquid
        else [
            *found,
            _plain(draft, "server.fan_start_k", 0.0, 70.0, 20.0),
            _plain(draft, "server.fan_band_k", 3.0, 100.0, 30.0),
        ]
    )


def hosts(draft: Draft, server: str = "server") -> list[Parameter]:
    idle_key, busy_key = f"{server}.host_idle_w", f"{server}.host_busy_w"
    idle_w, rise_w = draft[idle_key], draft[busy_key] - draft[idle_key]
    most_w = 450.0 * draft[f"{server}.nameplate_kw"] - 0.5 * draft[f"{server}.fan_w"]

    def idle(draft: Draft, value: float) -> None:
        draft[busy_key] += value - draft[idle_key]
        draft[idle_key] = value

    def rise(draft: Draft, value: float) -> None:
        draft[busy_key] = draft[idle_key] + value

    return [
        Parameter(idle_key, idle_w, 0.0, max(most_w, idle_w), 0.2 * most_w, idle),
        Parameter(f"{busy_key}, over idle", rise_w, 0.0, max(most_w, rise_w), 0.1 * most_w, rise),
    ]


def servers(draft: Draft, names: Iterable[str]) -> list[Parameter]:
    """Return all that stands between a server's GPUs and its plug, for the servers of these names."""
    found = []
    for server in map(draft.servers.__getitem__, names):
        found += hosts(draft, server)
        found.append(_plain(draft, f"{server}.fan_w", 0.0, 200.0 * draft[f"{server}.nameplate_kw"]))
        found.append(_plain(draft, f"{server}.supply_loss.1", 0.0, 0.1, 0.02))
    return found


def _chiller(draft: Draft, design: Design) -> list[Parameter]:
    energy, part_load = np.array(draft["chiller.energy"]), np.array(draft["chiller.part_load"])
    x, y = _RATED_AT_C
    rated = np.eye(6)[0] * (energy @ [1.0, x, x * x, y, y * y, x * y])

    def lift(draft: Draft, value: float) -> None:
        draft["chiller.energy"] = (rated + value * (energy - rated)).tolist()

    def term(at: int) -> Callable[[Draft, float], None]:
        def write(draft: Draft, value: float) -> None:
            # The linear term makes up the rest, so that full load stays at the rated COP.
            terms = draft["chiller.part_load"]
            terms[1], terms[at] = terms[1] + terms[at] - value, value

        return write

    unit_kw = design.loops[COLD]["chiller_w"] / 1000.0
    return [
        _plain(draft, "chiller.cop", 1.5, 11.0, 2.5),
        _plain(draft, "cooling.cold_loop.chiller_kw", 0.8 * unit_kw, 3.0 * unit_kw, 0.5 * unit_kw, unit_kw),
        Parameter("chiller.part_load, fixed term", part_load[0], 0.0, max(0.7, part_load[0]), 0.15, term(0)),
        Parameter(
            "chiller.part_load, square term",
            part_load[2],
            min(-0.2, part_load[2]),
            max(0.9, part_load[2]),
            0.3,
            term(2),
        ),
        Parameter("chiller.energy, response to lift", 1.0, 0.0, 1.4, 0.5, lift),
    ]


def _loop(draft: Draft, design: Design, which: int) -> list[Parameter]:
    at, fields = f"cooling.{('cold', 'warm')[which]}_loop", design.loops[which]
    found = [
        _plain(draft, f"{at}.pump_kpa", 0.0, 800.0, 170.0),
        _plain(draft, f"{at}.tower_pump_kpa", 0.0, 800.0, 200.0),
        _plain(draft, f"{at}.fan_share", 0.0, 0.08, 0.015, fields["tower_fan_w"] / fields["tower_heat_w"]),
        _plain(draft, f"{at}.approach_k", 1.5, 15.0, 2.0, fields["approach_k"]),
    ]
    if draft[f"{at}.economiser"]:
        found.append(_plain(draft, f"{at}.economiser_kpa", 0.0, 150.0, 50.0))
    if which == COLD and draft[f"{at}.chiller"] != "none":
        found += [
            *_chiller(draft, design),
            _plain(draft, f"{at}.condenser_approach_k", 0.0, 15.0, 3.0),
            _plain(draft, f"{at}.condenser_min_c", 10.0, 32.0, 6.0),
        ]
    return found


def _rise(draft: Draft, which: int) -> Parameter:
    loop = Design(draft.site()).loops[which]
    key = f"cooling.{LOOP_NAMES[which]}_loop.rise_k"
    return _plain(draft, key, 1.0, 30.0, 6.0, loop["design_w"] / loop["design_w_per_k"])


def cold_flow(draft: Draft) -> list[Parameter]:
    return [_rise(draft, COLD)]


def cdus(draft: Draft) -> list[Parameter]:
    """Return what sets the warm loop's return: its flow and, where valves hold the coolant, the CDUs and that flow."""
    if draft["cooling.coolant_supply_c"] is None:
        return [_rise(draft, WARM)]
    return [
        _rise(draft, WARM),
        _plain(draft, "cooling.coolant_supply_c", 15.0, 50.0, 5.0),
        _plain(draft, "cooling.coolant_l_per_min_per_kw", 0.5, 5.0, 1.0),
        _plain(draft, "cooling.cdu_effectiveness", 0.4, 0.95, 0.15),
    ]


def plant(draft: Draft, measured: set[str]) -> list[Parameter]:
    """Return the cold loop's parameters, and its setpoint where that was not measured."""
    setpoint = [] if "chilled_water_c" in measured else [_plain(draft, "setpoints.chilled_water_c", 5.0, 22.0, 4.0)]
    return [*_loop(draft, Design(draft.site()), COLD), *setpoint]


def facility(draft: Draft, measured: set[str]) -> list[Parameter]:
    """Return the parameters of all cooling, and those of the power chain where the facility's power was measured."""
    design = Design(draft.site())
    found = [*plant(draft, measured), _plain(draft, "cooling.crah_pa", 0.0, 1500.0, 600.0)]
    if design.loops[WARM]:
        found += _loop(draft, design, WARM)
        found += [] if "liquid_supply_c" in measured else [_plain(draft, "setpoints.liquid_supply_c", 17.0, 40.0, 5.0)]
    if design.loops[WARM] or any(racks.rear_door for racks in design.site.racks):
        found.append(_plain(draft, "cooling.cdu_pump_share", 0.0, 0.05, 0.015))
    if "inlet_c" in measured:
        found.append(_plain(draft, "halls.0.recirculation", 0.0, 0.4, 0.1, design.halls[0]["recirculation"]))
        found += [] if "supply_air_c" in measured else [_plain(draft, "setpoints.supply_air_c", 15.0, 30.0, 4.0)]
    if "facility_kw" in measured:
        found += [_plain(draft, f"ups.loss.{at}", 0.0, 0.15, spread) for at, spread in enumerate((0.01, 0.03, 0.02))]
        found += [
            _plain(draft, key, 0.0, 0.03)
            for key in (
                "power.transformer_loss.0",
                "power.transformer_loss.2",
                "power.switch_loss.2",
                "power.wiring_loss",
                "power.pdu_loss.2",
            )
        ]
        found += [
            _plain(draft, "power.generator_heater_share", 0.0, 0.02),
            _plain(draft, "power.lighting_share", 0.0, 0.3, 0.02),
        ]
    return found
