"""Electric chillers, after the EnergyPlus EIR model with its curves clamped to their valid range.

Source: EnergyPlus Engineering Reference, "Electric Chiller Model Based on Condenser Entering Temperature"
(Chiller:Electric:EIR). The catalogue's curves are from the data sets of EnergyPlus 25.2.
"""

import math

from racktwin.jit import formula
from racktwin.jit.records import Array, Floats, Record, parameter

POWER_PER_K = 0.025
"""Change of compressor power per kelvin of lift outside the curves' range (typical: 2 to 3%)."""
BEST_COP = 12.0
STAGE_UP_LOAD = 0.9
"""Another unit starts when those running would pass this share of their capacity."""


class ChillerCurve(Record):
    """A chiller's performance, in x, the leaving water, and y, the entering condenser water or air."""

    cop: float = parameter("ratio", "Cooling over electric power, at the curves' reference point")
    least_load: float = parameter("share", "Below this part load it cycles")
    capacity: Floats = parameter("number", "Capacity over rated: terms in 1, x, x², y, y² and xy", 6)
    energy: Floats = parameter("number", "Power at full load over that at the reference point: the same terms", 6)
    part_load: Floats = parameter("number", "Power over that at full load: a cubic in the part load", 4)
    leaving_c: Floats = parameter("°C", "The range of x in which the curves hold", 2)
    condenser_c: Floats = parameter("°C", "That of y", 2)


@formula
def _biquadratic(curve: ChillerCurve, terms: Array, leaving_c: float, condenser_c: float) -> float:
    x = min(max(leaving_c, curve.leaving_c[0]), curve.leaving_c[1])
    y = min(max(condenser_c, curve.condenser_c[0]), curve.condenser_c[1])
    return terms[0] + x * (terms[1] + x * terms[2] + y * terms[5]) + y * (terms[3] + y * terms[4])


@formula
def chiller_capacity_w(curve: ChillerCurve, rated_w: float, leaving_c: float, condenser_c: float) -> float:
    """Return what one unit can cool, given leaving water and entering condenser water or air."""
    return rated_w * _biquadratic(curve, curve.capacity, leaving_c, condenser_c)


@formula
def chiller_power_w(
    curve: ChillerCurve, capacity_w: float, load_w: float, leaving_c: float, condenser_c: float
) -> float:
    """Return one unit's electric power; `capacity_w` is from `chiller_capacity_w`.

    Below its least load a unit cycles. Beyond the curves' range, warmer chilled water still saves
    and a hotter condenser still costs, at `POWER_PER_K`, so no setpoint gets a free ride.
    """
    share = load_w / capacity_w
    running = max(share, curve.least_load)
    part = curve.part_load
    power_w = capacity_w / curve.cop * _biquadratic(curve, curve.energy, leaving_c, condenser_c)
    power_w *= (part[0] + running * (part[1] + running * (part[2] + running * part[3]))) * share / running
    extra_lift_k = (
        max(condenser_c - curve.condenser_c[1], 0.0)
        + max(curve.leaving_c[0] - leaving_c, 0.0)
        - max(leaving_c - curve.leaving_c[1], 0.0)
    )
    if extra_lift_k != 0.0:
        power_w *= math.exp(POWER_PER_K * extra_lift_k)
    return max(power_w, load_w / BEST_COP)


@formula
def chillers_needed(load_w: float, capacity_w: float, available: int) -> int:
    """Return how many equal units share this load, by the staging rule of `STAGE_UP_LOAD` (an assumption)."""
    return min(max(math.ceil(load_w / (STAGE_UP_LOAD * capacity_w)), 1), available)
