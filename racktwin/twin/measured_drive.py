"""The twin driven by measurements, a row at a time: a whole site, its cold plant alone, or its GPUs alone.

Rows follow one another at one step, so a gap in the data is skipped and not simulated.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from racktwin.jit import jit_entry
from racktwin.jit.records import Array, Record, Records, scratch
from racktwin.twin import meter
from racktwin.twin.codes import COLD
from racktwin.twin.engine.state.inputs import Conditions, Control, Exogenous
from racktwin.twin.engine.state.thermal import Loop, ServerGroup
from racktwin.twin.engine.step import STEP, run_worlds
from racktwin.twin.engine.thermal.plant import prepare_loop, run_plant
from racktwin.twin.faults import disable_trips
from racktwin.twin.inputs import Inputs
from racktwin.twin.physics.chip import gpu_demand_w, lag_weights, leakage_factor, solve_chip
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.physics.tower import saturated_air_kj_per_kg_k
from racktwin.twin.site.schema import Site
from racktwin.twin.site.variants import without_failures
from racktwin.twin.twin import CONTROL_RANGES, Twin

Series = Mapping[str, NDArray[np.float64]]


class PlantReading(Record):
    """What the cold loop's plant did in one row."""

    chiller_kw: float = scratch("kW", "Compressors")
    tower_kw: float = scratch("kW", "Tower fans")
    pump_kw: float = scratch("kW", "Loop, tower and economiser pumps")
    chilled_water_c: float = scratch("°C", "The supply that it reached")
    water_l_per_s: float = scratch("L/s", "Make-up water")


def _calm_twin(site: Site, step_s: float, **series: NDArray[np.float64]) -> Twin:
    """Return a twin in which nothing fails or trips, and which takes a row in one step."""
    rows = len(series["dry_bulb_c"])
    twin = Twin(without_failures(site), Inputs.build(rows * step_s / DAY_S, cell_s=step_s, **series))
    disable_trips(twin.state)
    twin.state.clock["longest_step_s"] = twin.state.thermal["inlet_trip_c"] = math.inf
    return twin


def _schedule(twin: Twin, rows: int, controls: Series) -> NDArray:
    schedule = np.repeat(twin.state.control, rows)
    for name, values in controls.items():
        schedule[name] = np.clip(values, *CONTROL_RANGES.get(name, (0.0, math.inf)))
    return schedule


def drive_site(site: Site, step_s: float, it_load: NDArray, weather: Series, controls: Series) -> NDArray:
    """Return a reading for each row. `controls` may hold setpoints, and `it_kw`, to which all IT is then scaled."""
    lead = max(min(round(3600.0 / step_s), 240), 2)
    rows = np.concatenate([np.zeros(lead, int), np.arange(len(it_load))])
    twin = _calm_twin(site, step_s, it_load=it_load[rows], **{name: values[rows] for name, values in weather.items()})
    readings = np.zeros((1, len(rows)), meter.READING)
    state = twin.state._replace(meter=readings, control_schedule=_schedule(twin, len(it_load), controls)[rows])
    run_worlds(state, np.zeros(1, np.int64), STEP, float(step_s))
    return readings[0, lead:]


def it_kw_by_load(site: Site, loads: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a site's settled IT power with every GPU at each of these shares of its range, in mild weather."""
    weather = {"dry_bulb_c": np.full(2 * len(loads), 15.0), "wet_bulb_c": np.full(2 * len(loads), 11.0)}
    return drive_site(site, DAY_S, loads.repeat(2), weather, {})["it_kwh"][1::2] / 24.0


def server_curves(site: Site) -> NDArray[np.float64]:
    """Return, for each rack group with GPUs, rows of a server's GPU watts and of its own, settled from idle to TDP."""
    loads = np.linspace(0.0, 1.0, 9).repeat(2)
    mild = {"dry_bulb_c": np.full(len(loads), 15.0), "wet_bulb_c": np.full(len(loads), 11.0)}
    twin, points = _calm_twin(site, DAY_S, it_load=loads, **mild), []
    layout, groups = twin.design.layout, twin.state.group[0]
    # The engine splits a rack group where its PDU changes; the first part stands for all.
    rows = np.searchsorted(groups["first"], [group.first for group in layout.gpu_groups])
    for _ in loads:
        twin.step(DAY_S)
        own = groups[rows]
        points.append(np.array([own["gpu_w"], own["it_w"] - own["shared_w"]]) / (own["end"] - own["first"]))
    return np.transpose(points[1::2])


@jit_entry
def _run_plant(
    conditions: Conditions,
    loop: Loop,
    schedule: Records[Control],
    outside: Records[Exogenous],
    heat_kw: Array,
    step_s: float,
    out: Records[PlantReading],
) -> None:
    loop.supply_c = loop.target_c = schedule[0].chilled_water_c
    for k in range(len(out)):
        control, row = schedule[k], out[k]
        conditions.dry_bulb_c, conditions.wet_bulb_c = outside[k].dry_bulb_c, outside[k].wet_bulb_c
        conditions.tower_slope = saturated_air_kj_per_kg_k(conditions.wet_bulb_c)
        prepare_loop(loop, conditions, control.chilled_water_c, control.chilled_flow, control.tower_effort, step_s)
        # A plant's load is metered at the chillers, so it holds the pumps' heat and what the loop gives up.
        stored_w = loop.j_per_k * (loop.was_c - loop.target_c) / step_s
        run_plant(loop, conditions, 1000.0 * heat_kw[k] - loop.pump_w - stored_w, step_s)
        row.chiller_kw, row.tower_kw = loop.compressor_w / 1000.0, loop.fan_w / 1000.0
        row.pump_kw = (loop.pump_w + loop.condenser_pump_w) / 1000.0
        row.chilled_water_c, row.water_l_per_s = loop.supply_c, loop.water_l_per_s
        loop.supply_c = loop.target_c


def drive_plant(site: Site, step_s: float, heat_kw: NDArray, weather: Series, controls: Series) -> NDArray:
    """Return the power of the cold loop's chillers, towers and pumps under a measured load."""
    twin, out = _calm_twin(site, step_s, **weather), PlantReading.array(len(heat_kw))
    state, load_kw = twin.state, np.array(heat_kw, np.float64)
    schedule = _schedule(twin, len(out), controls)
    _run_plant(state.conditions[0], state.loop[0, COLD], schedule, state.exogenous, load_kw, float(step_s), out)
    return out


@jit_entry
def _run_gpus(
    group: ServerGroup, given_w: Array, inlet_c: Array, since_s: Array, most_w: float, measured: bool, out: Array
) -> None:
    chip_c, lag_s = 0.0, group.chip_k_per_w * group.chip_j_per_k
    liquid, fan = group.liquid != 0, (group.fan_low_c, group.fan_slope, group.fan_least)
    for k in range(len(given_w)):
        in_c, settled_c, power_w = inlet_c[k] + group.preheat_k, 60.0, given_w[k]
        # A measured or capped power includes leakage, which follows the temperature; a few rounds settle both.
        for _ in range(4):
            power_w = given_w[k] if measured else min(given_w[k] * leakage_factor(settled_c), most_w)
            nominal_w = power_w / leakage_factor(settled_c)
            solved = solve_chip(in_c, in_c, in_c, nominal_w, group.resistance_k_per_w, liquid, 0.0, fan, (1.0, 1.0))
            settled_c = min(solved[3], group.throttle_c)
        chip_c = settled_c + (1.0 - lag_weights(since_s[k], lag_s)[0]) * (chip_c - settled_c)
        out[0, k], out[1, k] = power_w, chip_c


class Gpus:
    """The GPUs of a site's first rack group, one at a time. `inlet_c` is what reaches them at design setpoints."""

    def __init__(self, site: Site) -> None:
        twin = _calm_twin(
            site, 3600.0, dry_bulb_c=np.full(1, 15.0), wet_bulb_c=np.full(1, 11.0), it_load=np.full(1, 0.5)
        )
        self.groups, self.gpu = twin.state.group, twin.design.layout.groups[0].gpu
        self.liquid = bool(self.groups["liquid"][0, 0])
        self.inlet_c = float(twin.state.hall["coolant_c" if self.liquid else "inlet_c"][0, self.groups["hall"][0, 0]])

    def load(self, util: NDArray) -> NDArray[np.float64]:
        """Return the share of the way from idle to TDP that a measured utilisation stands for."""
        return self.gpu.busy_share * util**self.gpu.util_exponent

    def run(self, given: NDArray, measured: bool, inlet_c: NDArray, since_s: NDArray) -> NDArray[np.float64]:
        """Return rows of power and temperature, from `measured` watts or else from utilisation.

        `since_s` is the time since the same GPU's last row, and infinite for its first.
        """
        watts = given if measured else gpu_demand_w(self.load(given), self.gpu.idle_w, self.gpu.tdp_w)
        out, arrays = np.empty((2, len(given))), [np.array(values, np.float64) for values in (watts, inlet_c, since_s)]
        _run_gpus(self.groups[0, 0], arrays[0], arrays[1], arrays[2], float(self.gpu.tdp_w), measured, out)
        return out
