"""The twin driven by measurements, a row at a time: a whole site, its cold plant alone, or its GPUs alone.

Rows follow one another at one step, so a gap in the data is skipped and not simulated.
"""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from racktwin.jit import jit_entry
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import COLD
from racktwin.twin.engine.state import METER, record
from racktwin.twin.engine.step import run_worlds
from racktwin.twin.engine.thermal.plant import prepare_loop, run_plant
from racktwin.twin.inputs import DAY_S, Inputs
from racktwin.twin.physics.chip import lag_weights, leakage_factor, settled_fan_cooling
from racktwin.twin.physics.tower import saturated_air_kj_per_kg_k
from racktwin.twin.site.schema import Site
from racktwin.twin.twin import CONTROL_RANGES, Twin

Series = Mapping[str, NDArray[np.float64]]
PLANT = record("chiller_kw tower_kw pump_kw chilled_water_c water_l_per_s")


def _calm_twin(site: Site, step_s: float, **series: NDArray[np.float64]) -> Twin:
    """Return a twin in which nothing fails or trips, and which takes a row in one step."""
    calm = site.model_copy(update={"faults": site.faults.model_copy(update={"servers": False, "plant": False})})
    rows = len(series["dry_bulb_c"])
    twin = Twin(calm, Inputs.build(rows * step_s / DAY_S, cell_s=step_s, **series))
    twin.state.side["overload_s"] = twin.state.site["longest_step_s"] = twin.state.site["inlet_trip_c"] = math.inf
    twin.state.side["safe_pdu_w"] = math.inf
    return twin


def _script(twin: Twin, rows: int, controls: Series) -> NDArray:
    script = np.repeat(twin.state.control, rows)
    for name, values in controls.items():
        script[name] = np.clip(values, *CONTROL_RANGES.get(name, (0.0, math.inf)))
    return script


def drive_site(site: Site, step_s: float, it_load: NDArray, weather: Series, controls: Series) -> NDArray:
    """Return a reading for each row. `controls` may hold setpoints, and `it_kw`, to which all IT is then scaled."""
    lead = max(min(round(3600.0 / step_s), 240), 2)
    rows = np.concatenate([np.zeros(lead, int), np.arange(len(it_load))])
    twin = _calm_twin(site, step_s, it_load=it_load[rows], **{name: values[rows] for name, values in weather.items()})
    readings = np.zeros((1, len(rows)), METER)
    state = twin.state._replace(meter=readings, script=_script(twin, len(it_load), controls)[rows])
    run_worlds(state, np.zeros(1, np.int64), float(step_s))
    return readings[0, lead:]


def it_kw_by_load(site: Site, loads: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a site's settled IT power with every GPU at each of these shares of its range, in mild weather."""
    weather = {"dry_bulb_c": np.full(2 * len(loads), 15.0), "wet_bulb_c": np.full(2 * len(loads), 11.0)}
    return drive_site(site, DAY_S, loads.repeat(2), weather, {})["it_kwh"][1::2] / 24.0


@jit_entry
def _run_plant(
    sites: Record, loops: Record, script: Record, outside: Record, heat_kw: Record, step_s: float, out: Record
) -> None:
    site, loop = sites[0], loops[0, COLD]
    loop.supply_c = loop.target_c = script[0].chilled_water_c
    for k in range(len(out)):
        control, row = script[k], out[k]
        site.dry_bulb_c, site.wet_bulb_c = outside[k].dry_bulb_c, outside[k].wet_bulb_c
        site.tower_slope = saturated_air_kj_per_kg_k(site.wet_bulb_c)
        prepare_loop(loop, site, control.chilled_water_c, control.chilled_flow, control.tower_effort, step_s)
        # A plant's load is metered at the chillers, so it holds the pumps' heat and what the loop gives up.
        stored_w = loop.j_per_k * (loop.was_c - loop.target_c) / step_s
        run_plant(loop, site, 1000.0 * heat_kw[k] - loop.pump_w - stored_w, step_s)
        row.chiller_kw, row.tower_kw = loop.compressor_w / 1000.0, loop.fan_w / 1000.0
        row.pump_kw = (loop.pump_w + loop.condenser_pump_w) / 1000.0
        row.chilled_water_c, row.water_l_per_s = loop.supply_c, loop.water_l_per_s
        loop.supply_c = loop.target_c


def drive_plant(site: Site, step_s: float, heat_kw: NDArray, weather: Series, controls: Series) -> NDArray:
    """Return the power of the cold loop's chillers, towers and pumps under a measured load."""
    twin, out = _calm_twin(site, step_s, **weather), np.zeros(len(heat_kw), PLANT)
    state, load_kw = twin.state, np.array(heat_kw, np.float64)
    _run_plant(state.site, state.loop, _script(twin, len(out), controls), state.outside, load_kw, float(step_s), out)
    return out


@jit_entry
def _run_gpus(
    groups: Record, given_w: Record, inlet_c: Record, since_s: Record, most_w: float, measured: bool, out: Record
) -> None:
    group, chip_c = groups[0, 0], 0.0
    lag_s = group.chip_k_per_w * group.chip_j_per_k
    for k in range(len(given_w)):
        start_c, settled_c, power_w = inlet_c[k] + group.preheat_k, 60.0, given_w[k]
        # Leakage and the fans follow the temperature that they lead to; a few rounds settle all three.
        for _ in range(4):
            power_w = given_w[k] if measured else min(given_w[k] * leakage_factor(settled_c), most_w)
            rise_k, cooling = group.resistance_k_per_w * power_w, 1.0
            if not group.liquid:
                nominal_k = rise_k / leakage_factor(settled_c)
                cooling = settled_fan_cooling(start_c, nominal_k, group.fan_low_c, group.fan_slope, group.fan_least)
            settled_c = min(start_c + rise_k / cooling, group.throttle_c)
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
        watts = given if measured else self.gpu.idle_w + self.load(given) * (self.gpu.tdp_w - self.gpu.idle_w)
        out, arrays = np.empty((2, len(given))), [np.array(values, np.float64) for values in (watts, inlet_c, since_s)]
        _run_gpus(self.groups, arrays[0], arrays[1], arrays[2], float(self.gpu.tdp_w), measured, out)
        return out
