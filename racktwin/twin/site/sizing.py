"""Sizing: from a site file to the ratings and counts of its power and cooling units.

Everything is sized on nameplate power, as real sites are, while the twin simulates the actual draw.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from racktwin.twin import codes
from racktwin.twin.physics.chiller import chiller_capacity_w, chiller_power_w
from racktwin.twin.physics.electrical import diesel_l_per_h, part_load_loss_w
from racktwin.twin.physics.heat import (
    AIR_J_PER_M3_K,
    GLYCOL_J_PER_M3_K,
    M3_PER_S_PER_CFM,
    PUMP_EFFICIENCY,
    SHARED_RISE_K,
    WATER_J_PER_M3_K,
    envelope_w_per_k,
    exchanger_ua_w_per_k,
    mover_w,
)
from racktwin.twin.physics.tower import saturated_air_kj_per_kg_k
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import Loop, Site
from racktwin.twin.site.topology import Topology

Fields = dict[str, Any]
"""Values for one of the engine's records, by field."""

LOOP_NAMES = ("cold", "warm")
RECHARGE_SHARE = 0.1
"""Batteries recharge at this share of the UPS rating: ten times as long as they took to drain."""
_CRAH_W, _CDU_W = 200e3, 600e3
_MOST_CRAHS = 1000
"""A rating so small that a hall would need more is a mistake, which `check` then reports."""
_CRAH_FAN_EFFICIENCY = 0.65
_RACK_KG, _SERVER_KG, _METAL_J_PER_KG_K, _METAL_LAG_S = 150.0, 100.0, 650.0, 900.0
_COOLANT_PIPES_PER_K, _LOOP_PIPES_PER_K = 0.0015, 0.0003
"""Share of design heat that pipes lose for each kelvin (assumptions). For each kW, coolant has 0.15 m² of bare pipe at
10 W/(m² K), and a facility loop 0.12 m² of mostly insulated pipe at 2.5."""
_ADIABATIC_SHARE = 0.8
_OVERLOAD_S = (math.inf, 7200.0, 3600.0, 30.0, 600.0, 600.0)
"""Time that each stage carries 125%: the UPS figure is from a manual, the rest are assumptions."""


@dataclass(frozen=True)
class Bank:
    """Equal units of one kind in one place: a side of the power chain, a loop or a hall."""

    kind: int
    place: int
    name: str
    needed: int
    installed: int
    rating_w: float
    duty: float
    """The nameplate load over what the `needed` units are rated for: 1, unless the site file gives ratings."""

    @property
    def unit_names(self) -> list[str]:
        return [f"{self.name}-{number + 1}" for number in range(self.installed)]


def with_spares(needed: int, redundancy: str, sided: bool) -> int:
    """Return the units to install for an N. A `sided` bank has its second N on the other side of a 2N chain."""
    return {"N": needed, "N+1": needed + 1, "N+2": needed + 2, "2N": needed if sided else 2 * needed}[redundancy]


def _counts(installed: int | None, usual: int, redundancy: str, sided: bool = False) -> tuple[int, int]:
    """Return a bank's N and its units. Where the site file counts them, N is what its redundancy leaves."""
    if installed is None:
        return usual, with_spares(usual, redundancy, sided)
    halved = redundancy == "2N" and not sided
    return max(installed // 2 if halved else installed - with_spares(0, redundancy, sided), 1), installed


def _pump_w(w_per_k: float, kpa: float) -> float:
    return mover_w(w_per_k / WATER_J_PER_M3_K, kpa * 1000.0, PUMP_EFFICIENCY)


class Design:
    """A site's sized halls, loops and power sides, and the banks of units that make them up."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.layout = Layout(site)
        self.topology = Topology.of(self.layout)
        self.banks: list[Bank] = []
        self.lighting_w = site.power.lighting_share * self.layout.design_it_w
        self._plant_w = 0.0
        self.halls = [self._size_hall(h) for h in range(len(site.halls))]
        cold_w = sum(hall["coil_heat_w"] + hall["door_heat_w"] for hall in self.halls)
        warm_w = sum(hall["cdu_heat_w"] + hall["cdu_w"] for hall in self.halls)
        self.loops = [
            self._size_loop(codes.COLD, site.cooling.cold_loop, cold_w, site.setpoints.chilled_water_c),
            self._size_loop(codes.WARM, site.cooling.warm_loop, warm_w, site.setpoints.liquid_supply_c)
            if warm_w
            else {},
        ]
        for hall in self.halls:
            self._size_exchangers(hall, cold_w, warm_w)
        self.sides = [self._size_side(a) for a in range(2 if site.power.redundancy == "2N" else 1)]
        self.banks.sort(key=lambda bank: (bank.kind, bank.place))
        self.unit_names = [name for bank in self.banks for name in bank.unit_names]

    def _cooling_counts(self, installed: int | None, usual: int = 1) -> tuple[int, int]:
        return _counts(installed, max(self.site.cooling.units, usual), self.site.cooling.redundancy)

    def _cooling_bank(
        self, kind: int, place: int, where: str, counts: tuple[int, int], total_w: float, duty: float
    ) -> None:
        name = "-".join(filter(None, (where, codes.UNIT_KINDS[kind])))
        self.banks.append(Bank(kind, place, name, *counts, total_w / counts[0], duty))

    def _size_hall(self, h: int) -> Fields:
        layout, cooling, spec = self.layout, self.site.cooling, self.site.halls[h]
        here, groups = layout.hall_of == h, [group for group in layout.groups if group.hall == h]
        it_w = float((layout.nameplate_w_of + layout.shared_w_of)[here].sum())
        share = it_w / layout.design_it_w
        ups_loss_w = part_load_loss_w(it_w, it_w, *self.site.find("ups", self.site.power.ups).loss)
        pdu_loss_w = (sum(self.site.power.pdu_loss) + self.site.power.wiring_loss) * it_w
        coil_w = float(layout.shared_w_of[here].sum()) + ups_loss_w + pdu_loss_w + share * self.lighting_w
        air_w_per_k, door_w, liquid_w = coil_w / SHARED_RISE_K, 0.0, 0.0
        for group in groups:
            to_air = 1.0 - group.spec.to_liquid
            past_door = 1.0 - cooling.door_effectiveness * group.spec.rear_door
            # The nameplate is the air-cooled server's, and cold plates do away with most of its fans.
            heat_w = group.nameplate_w - group.spec.servers * group.server.fan_w * group.spec.to_liquid
            liquid_w += heat_w * group.spec.to_liquid
            door_w += heat_w * to_air * (1.0 - past_door)
            coil_w += heat_w * to_air * past_door
            cfm = group.spec.servers * group.server.airflow_cfm * to_air * past_door
            air_w_per_k += cfm * M3_PER_S_PER_CFM * AIR_J_PER_M3_K
        drawn_w_per_k = air_w_per_k
        by_heat = coil_w / (1000.0 * spec.crah_kw if spec.crah_kw else _CRAH_W)
        by_air = drawn_w_per_k / AIR_J_PER_M3_K / (spec.crah_unit_m3_per_s or math.inf)
        most = max(coil_w / _CRAH_W, _MOST_CRAHS)
        crahs = self._cooling_counts(spec.crahs, math.ceil(min(max(by_heat, by_air), most)))
        rated_w = 1000.0 * spec.crah_kw * crahs[0] if spec.crah_kw else coil_w
        given_m3_per_s = spec.crah_m3_per_s or (spec.crah_unit_m3_per_s or 0.0) * crahs[0]
        air_w_per_k = given_m3_per_s * AIR_J_PER_M3_K or drawn_w_per_k * (rated_w / coil_w)
        cdu_heat_w = 1000.0 * spec.cdu_kw if spec.cdu_kw and liquid_w else liquid_w
        fan_w = mover_w(air_w_per_k / AIR_J_PER_M3_K, cooling.crah_pa, _CRAH_FAN_EFFICIENCY)

        where = spec.name if len(self.site.halls) > 1 else ""
        self._cooling_bank(codes.CRAH, h, where, crahs, rated_w, max(drawn_w_per_k / air_w_per_k, coil_w / rated_w))
        cdus = self._cooling_counts(spec.cdus, math.ceil(cdu_heat_w / _CDU_W))
        for kind in (codes.CDU, codes.PUMP) if liquid_w else ():
            self._cooling_bank(kind, h, where, cdus, cdu_heat_w, liquid_w / cdu_heat_w)
        metal_j_per_k = _METAL_J_PER_KG_K * sum(_RACK_KG * g.racks + _SERVER_KG * g.spec.servers for g in groups)
        contained = 0.04 if spec.containment == "contained" else 0.2
        air_m3 = spec.air_m3 or 0.003 * it_w
        return {
            "air_j_per_k": air_m3 * AIR_J_PER_M3_K,
            "envelope_w_per_k": spec.envelope_w_per_k or envelope_w_per_k(air_m3),
            "pipes_w_per_k": _COOLANT_PIPES_PER_K * cdu_heat_w,
            "mass_j_per_k": metal_j_per_k,
            "mass_w_per_k": metal_j_per_k / _METAL_LAG_S,
            "recirculation": contained if spec.recirculation is None else spec.recirculation,
            "dew_point_c": spec.dew_point_c,
            "indoor_share": share,
            "crah_w_per_k": air_w_per_k,
            "crah_w": fan_w,
            "door_effectiveness": cooling.door_effectiveness,
            "coolant_j_per_k": cooling.coolant_litres_per_kw * cdu_heat_w / 1e6 * GLYCOL_J_PER_M3_K,
            "coolant_w_per_k": cdu_heat_w * (cooling.coolant_l_per_min_per_kw / 60.0 / 1e6) * GLYCOL_J_PER_M3_K,
            "held_coolant_c": cooling.coolant_supply_c or 0.0,
            "cdu_w": cooling.cdu_pump_share * cdu_heat_w,
            "coil_heat_w": coil_w + fan_w,
            "door_heat_w": door_w,
            "cdu_heat_w": cdu_heat_w,
        }

    def _size_exchangers(self, hall: Fields, cold_w: float, warm_w: float) -> None:
        """Give a hall its part of each loop's water, and exchangers that suit those flows."""
        cooling, (cold, warm) = self.site.cooling, self.loops
        hall["coil_water_share"] = hall.pop("coil_heat_w") / cold_w
        hall["door_water_share"] = hall.pop("door_heat_w") / cold_w
        hall["cdu_water_share"] = (hall.pop("cdu_heat_w") + hall["cdu_w"]) / (warm_w or 1.0)
        coil_water = cold["design_w_per_k"] * hall["coil_water_share"]
        hall["coil_ua"] = exchanger_ua_w_per_k(cooling.crah_effectiveness, hall["crah_w_per_k"], coil_water)
        cdu_water = warm.get("design_w_per_k", 0.0) * hall["cdu_water_share"]
        hall["cdu_ua"] = exchanger_ua_w_per_k(cooling.cdu_effectiveness, hall["coolant_w_per_k"], cdu_water)

    def _size_loop(self, which: int, spec: Loop, heat_w: float, setpoint_c: float) -> Fields:
        cooling, where, wet = self.site.cooling, LOOP_NAMES[which], spec.rejection == "tower"
        design_w = 1000.0 * spec.capacity_kw if spec.capacity_kw else heat_w
        duty = heat_w / design_w
        flow = design_w / (spec.rise_k or (7.0, 10.0)[which])
        approach_k = spec.approach_k or (3.9 if wet else 7.0)
        adiabatic = _ADIABATIC_SHARE if spec.rejection == "adiabatic" else 0.0
        fields: Fields = {"present": 1, "design_pump_w": _pump_w(flow, spec.pump_kpa)}
        if which == codes.COLD:
            # Rear doors have a loop of their own, mixed to stay above the dew point, with pumps like a CDU's.
            fields["design_pump_w"] += cooling.cdu_pump_share * sum(hall["door_heat_w"] for hall in self.halls)
        load_w, compressor_w, condenser = design_w + fields["design_pump_w"], 0.0, None
        if spec.chiller != "none":
            chiller = self.site.find("chillers", spec.chiller)
            curve, condenser, condenser_c = chiller.curve(), chiller.condenser, cooling.design_dry_bulb_c
            if condenser == "water":
                wetted = 1.0 if wet else adiabatic
                condenser_c += approach_k - wetted * (cooling.design_dry_bulb_c - cooling.design_wet_bulb_c)
            derating = chiller_capacity_w(curve, 1.0, setpoint_c, condenser_c)
            chillers = self._cooling_counts(spec.chillers)
            unit_w = 1000.0 * spec.chiller_kw if spec.chiller_kw else load_w / chillers[0] / derating
            compressor_w = chiller_power_w(curve, load_w, load_w, setpoint_c, condenser_c)
            fields |= {"curve": curve, "chiller_w": unit_w, "condenser_trip_c": max(42.0, condenser_c + 8.0)}
            fields["chiller"] = codes.WATER_COOLED if condenser == "water" else codes.AIR_COOLED
            rated_w = unit_w * chillers[0]
            self._cooling_bank(codes.CHILLER, which, where, chillers, rated_w, duty * load_w / derating / rated_w)
        rejected_w = load_w + compressor_w * (condenser == "water")
        tower_w = 1000.0 * spec.tower_kw if spec.tower_kw else rejected_w
        fan_w = tower_w * ((0.015 if wet else 0.025) if spec.fan_share is None else spec.fan_share)
        tower_pump_w = _pump_w(tower_w / spec.range_k, spec.tower_pump_kpa)
        towers = self._cooling_counts(spec.towers)
        self._plant_w += compressor_w
        if spec.economiser or condenser == "water":
            self._cooling_bank(codes.TOWER, which, where, towers, tower_w, duty * rejected_w / tower_w)
            self._plant_w += fan_w + tower_pump_w
        self._cooling_bank(codes.LOOP_PUMP, which, where, self._cooling_counts(spec.pumps), design_w, duty)
        if spec.reuse:
            fields |= {
                "reuse_w": 1000.0 * spec.reuse.demand_kw,
                "reuse_return_c": spec.reuse.return_c,
                "reuse_delivery_c": spec.reuse.heat_pump_to_c or 0.0,
                "reuse_full_c": spec.reuse.full_below_c,
                "reuse_none_c": spec.reuse.none_above_c,
            }
            self._plant_w += 0.4 * min(fields["reuse_w"], 1.5 * design_w) if spec.reuse.heat_pump_to_c else 0.0
        return fields | {
            "design_w": design_w,
            "j_per_k": spec.litres_per_kw * design_w / 1e6 * WATER_J_PER_M3_K,
            "pipes_w_per_k": _LOOP_PIPES_PER_K * design_w,
            "design_w_per_k": flow,
            "control_s": 300.0,
            "economiser": spec.economiser,
            "wet": wet,
            "towers": towers[0],
            "tower_heat_w": tower_w,
            "tower_fan_w": fan_w,
            "tower_pump_w": tower_pump_w,
            "approach_k": approach_k,
            "range_k": spec.range_k,
            "design_slope": saturated_air_kj_per_kg_k(cooling.design_wet_bulb_c) if spec.approach_widens else 0.0,
            "adiabatic": adiabatic,
            "air_w_per_k": tower_w / (0.7 * (approach_k + spec.range_k)),
            "cycles": spec.cycles,
            "exchanger_k_per_w": spec.exchanger_approach_k / design_w,
            "economiser_pump_w": _pump_w(flow, spec.economiser_kpa),
            "deadband_k": 1.0,
            "condenser_approach_k": spec.condenser_approach_k,
            "condenser_min_c": spec.condenser_min_c,
            "condenser_max_c": 32.0,
        }

    def _size_side(self, a: int) -> Fields:
        power, layout, n = self.site.power, self.layout, self.site.power.units
        movers_w = {
            "rack-pumps": sum(hall["cdu_w"] for hall in self.halls),
            "crah-fans": sum(hall["crah_w"] for hall in self.halls),
            "loop-pumps": sum(loop.get("design_pump_w", 0.0) for loop in self.loops),
        }
        on_ups_w = sum(movers_w[name] for name in set(power.on_ups))
        ups_loss = self.site.find("ups", power.ups).loss
        block_w = np.bincount(layout.block_of, layout.nameplate_w_of + layout.shared_w_of).max()
        ups_w = layout.design_it_w * (1.0 + sum(power.pdu_loss) + power.wiring_loss) + on_ups_w
        site_w = ups_w * (1.0 + sum(ups_loss) + RECHARGE_SHARE) + self._plant_w + self.lighting_w
        site_w += sum(movers_w.values()) - on_ups_w
        modules = _counts(power.ups_modules, n, power.redundancy, sided=True)
        given_kw = (
            power.utility_kw,
            power.transformer_kw,
            power.transformer_kw,
            power.generator_kw,
            power.ups_kw,
            power.pdu_kw,
        )
        sized_w = (site_w, site_w / n, site_w / n, site_w / n, ups_w / modules[0], block_w)
        rating_w = [1000.0 * kw if kw else float(w) for kw, w in zip(given_kw, sized_w, strict=True)]
        for kind in range(codes.STAGES):
            if kind != codes.GENERATOR or power.generators:
                name = codes.UNIT_KINDS[kind] + ("-" + "ab"[a] if power.redundancy == "2N" else "")
                usual = _counts(None, n, power.redundancy, sided=True)
                needed, installed = {codes.UTILITY: (1, 1), codes.UPS: modules}.get(kind, usual)
                self.banks.append(
                    Bank(kind, a, name, needed, installed, rating_w[kind], sized_w[kind] / rating_w[kind])
                )
        heaters = [power.generator_heater_share, 0.0, 0.0]
        losses = np.array([[0.0] * 3, power.transformer_loss, power.switch_loss, heaters, ups_loss, power.pdu_loss])
        full_w = n * rating_w[codes.GENERATOR]
        tank_l = power.fuel_hours * diesel_l_per_h(full_w, full_w)
        return {
            "rating_w": rating_w,
            "fixed": losses[:, 0],
            "linear": losses[:, 1],
            "square": losses[:, 2],
            "overload_s": _OVERLOAD_S,
            "fuel_l": tank_l,
            "tank_l": tank_l,
            "safe_pdu_w": math.inf if rating_w[codes.PDU] >= block_w else rating_w[codes.PDU],
        }
