"""Moving heat: fluids, exchangers, pumps and recirculation."""

import math

from racktwin.jit import formula

AIR_J_PER_M3_K = 1_206.0
WATER_J_PER_M3_K = 4_180_000.0
GLYCOL_J_PER_M3_K = 4_000_000.0
"""25% propylene glycol, the usual coolant between CDU and cold plates."""
M3_PER_S_PER_CFM = 0.000471947
SHARED_RISE_K = 12.0
"""Air's rise through network, storage and electrical gear."""
PUMP_EFFICIENCY = 0.7
STATIC_HEAD_SHARE = 0.3
"""Share of a pump's design pressure that is held at any flow (an assumption)."""
_HALL_HEIGHT_M, _ENVELOPE_W_PER_M2_K, _AIR_CHANGES_PER_H = 5.0, 0.5, 0.5


@formula
def exchanger_w_per_k(ua_w_per_k: float, one_w_per_k: float, other_w_per_k: float) -> float:
    """Return a counterflow exchanger's heat per kelvin between its two inlets.

    The last two arguments are the streams' mass flow times specific heat. Effectiveness-NTU
    method (Incropera et al., ch. 11); a stopped stream passes nothing.
    """
    least, most = min(one_w_per_k, other_w_per_k), max(one_w_per_k, other_w_per_k)
    if least <= 0.0 or ua_w_per_k <= 0.0:
        return 0.0
    units, ratio = ua_w_per_k / least, least / most
    if ratio > 0.999999:
        effectiveness = units / (1.0 + units)
    else:
        decay = math.exp(-units * (1.0 - ratio))
        effectiveness = (1.0 - decay) / (1.0 - ratio * decay)
    return min(effectiveness, 0.99) * least


def exchanger_ua_w_per_k(effectiveness: float, one_w_per_k: float, other_w_per_k: float) -> float:
    """Return the size of the counterflow exchanger with this effectiveness: `exchanger_w_per_k` inverted."""
    least, most = sorted((one_w_per_k, other_w_per_k))
    if least <= 0.0:
        return 0.0
    ratio = least / most
    if ratio > 0.999999:
        return least * effectiveness / (1.0 - effectiveness)
    return least * math.log((1.0 - effectiveness * ratio) / (1.0 - effectiveness)) / (1.0 - ratio)


@formula
def approach_k_per_w(exchanger: float, hot_w_per_k: float) -> float:
    """Return how far the hot stream leaves above the cold inlet, per watt passed.

    `exchanger` is from `exchanger_w_per_k`; where it passes nothing the answer is infinite.
    """
    return 1.0 / exchanger - 1.0 / hot_w_per_k if exchanger > 0.0 else math.inf


@formula
def recirculation_rise_k(recirculated_share: float, rack_rise_k: float) -> float:
    """Return how far rack inlets settle above supply air when a share of exhaust returns to them.

    This is the heat balance of mixing: inlet = (1 - r) supply + r (inlet + rise).
    """
    return recirculated_share / (1.0 - recirculated_share) * rack_rise_k


def envelope_w_per_k(volume_m3: float) -> float:
    """Return the heat that a hall loses for each kelvin above the outdoors: U A, plus the air that leaks.

    All figures are assumptions: a square hall 5 m high, a roof and walls of 0.5 W/(m² K), a floor that
    passes nothing, and half an air change an hour.
    """
    roof_m2 = volume_m3 / _HALL_HEIGHT_M
    walls_m2 = 4.0 * math.sqrt(roof_m2) * _HALL_HEIGHT_M
    return _ENVELOPE_W_PER_M2_K * (roof_m2 + walls_m2) + _AIR_CHANGES_PER_H / 3600.0 * volume_m3 * AIR_J_PER_M3_K


def mover_w(flow_m3_per_s: float, pressure_pa: float, efficiency: float) -> float:
    """Return the electric power of a pump or fan: its hydraulic power over its efficiency."""
    return flow_m3_per_s * pressure_pa / efficiency


@formula
def pump_power_share(flow_share: float) -> float:
    """Return pump power as a share of design: cubic in flow (the affinity laws), but for the pressure that is held."""
    return flow_share * (STATIC_HEAD_SHARE + (1.0 - STATIC_HEAD_SHARE) * flow_share * flow_share)


@formula
def heat_pump_cop(source_c: float, delivery_c: float) -> float:
    """Return heat delivered per unit of electricity: half of Carnot's, and at most 12 (both assumptions)."""
    return min(0.5 * (delivery_c + 273.15) / max(delivery_c - source_c, 1.0), 12.0)
