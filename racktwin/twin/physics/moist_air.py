"""Wet-bulb temperature from humidity or dew point, at any pressure. These work on arrays."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

SEA_LEVEL_PA = 101_325.0


def saturation_pa(air_c: ArrayLike) -> NDArray[np.float64]:
    """Return vapour pressure over liquid water (Magnus form; Alduchov and Eskridge 1996)."""
    air = np.asarray(air_c, dtype=np.float64)
    return 610.94 * np.exp(17.625 * air / (air + 243.04))


def pressure_at_pa(elevation_m: float) -> float:
    """Return the standard atmosphere's pressure (ASHRAE Handbook of Fundamentals, ch. 1)."""
    return SEA_LEVEL_PA * (1.0 - 2.25577e-5 * elevation_m) ** 5.2559


def wet_bulb_c(dry_bulb_c: ArrayLike, vapour_pa: ArrayLike, pressure_pa: ArrayLike) -> NDArray[np.float64]:
    """Return the thermodynamic wet bulb over liquid water, by bisection on the adiabatic-saturation balance.

    ASHRAE Handbook of Fundamentals, ch. 1. A missing input gives a missing answer.
    """
    dry, pressure = np.asarray(dry_bulb_c, dtype=np.float64), np.asarray(pressure_pa, dtype=np.float64)
    vapour = np.minimum(np.asarray(vapour_pa, dtype=np.float64), saturation_pa(dry))
    humidity = 0.621945 * vapour / (pressure - vapour)
    low, high = dry - 50.0, dry
    for _ in range(20):
        wet = 0.5 * (low + high)
        saturated = 0.621945 / (pressure / saturation_pa(wet) - 1.0)
        implied = ((2501.0 - 2.326 * wet) * saturated - 1.006 * (dry - wet)) / (2501.0 + 1.86 * dry - 4.186 * wet)
        too_warm = implied > humidity
        low, high = np.where(too_warm, low, wet), np.where(too_warm, wet, high)
    return np.where(np.isnan(humidity), np.nan, 0.5 * (low + high))
