"""Cooling towers and dry coolers: approach, fan power and water.

Heat leaves in proportion to the mean water temperature's excess over the sink: the wet bulb for a
tower, the dry bulb for a dry cooler (Merkel's model, linearised). `effort` below is conductance as
a share of that at full fan speed. It goes with speed^0.75, so fan power goes with effort^4. The design
approach, range and least fan speed are EnergyPlus's defaults for a variable-speed tower.
"""

import math

from racktwin.jit import formula

LATENT_J_PER_L = 2_430_000.0
LEAST_FAN_EFFORT = 0.2**0.75
"""Fans cycle rather than run below 20% speed."""
_DRY_AIR_KJ_PER_KG_K = 1.006
_AIR_GAIN_KJ_PER_KG = 35.0
"""Enthalpy that air gains in a tower at 1.5 kg of water per kg of air and a range of 5.6 K."""


@formula
def saturated_air_kj_per_kg_k(wet_bulb_c: float) -> float:
    """Return the slope of saturated air's enthalpy inside a tower, taken 5 K above the wet bulb.

    Cold air takes up less vapour per kelvin, which is why a tower's approach widens in winter.
    """
    return _DRY_AIR_KJ_PER_KG_K + 0.73 * math.exp(0.058 * (wet_bulb_c + 5.0))


@formula
def approach_k(design_approach_k: float, design_range_k: float, effort: float) -> float:
    """Return leaving water's excess over the sink at design heat; it scales with the heat."""
    half_range_k = 0.5 * design_range_k
    return max((design_approach_k + half_range_k) / effort - half_range_k, 0.25 * design_approach_k)


@formula
def effort_for_approach(design_approach_k: float, design_range_k: float, wanted_k: float) -> float:
    """Return the effort at which `approach_k` is `wanted_k`."""
    half_range_k = 0.5 * design_range_k
    return (design_approach_k + half_range_k) / (max(wanted_k, 0.0) + half_range_k)


@formula
def fan_power_share(effort: float) -> float:
    """Return fan power as a share of design, by the affinity laws; below `LEAST_FAN_EFFORT` the fans cycle."""
    running = max(effort, LEAST_FAN_EFFORT)
    return running * running * running * effort


@formula
def latent_share(dry_bulb_c: float, wet_bulb_c: float, slope_kj_per_kg_k: float) -> float:
    """Return the share of a tower's heat that leaves as vapour, taking the air to leave saturated.

    It passes 1 in hot, dry air, which the tower also cools.
    """
    sensible = _DRY_AIR_KJ_PER_KG_K * (1.0 / slope_kj_per_kg_k - (dry_bulb_c - wet_bulb_c) / _AIR_GAIN_KJ_PER_KG)
    return max(1.0 - sensible, 0.0)


@formula
def make_up_l_per_s(latent_w: float, cycles: float) -> float:
    """Return water drawn: evaporation, plus the blowdown and drift that hold cycles of concentration.

    This is the balance of dissolved solids: make-up = evaporation x cycles / (cycles - 1).
    """
    return latent_w / LATENT_J_PER_L * cycles / (cycles - 1.0)
