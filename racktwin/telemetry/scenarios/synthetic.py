"""Seeded stand-ins for weather, carbon, prices, jobs and inference demand.

They are fitted to summary statistics of public data (see docs/inputs.md) and are no site's real history.
A series depends only on its seed and on the calendar, so two runs over the same dates meet the same one.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import InputError, suggest

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Region:
    """Means and spreads of one region's year. Weather is from Open-Meteo, carbon from Electricity Maps."""

    utc_offset_h: float
    mean_c: float
    season_k: float
    daily_swing_k: float
    weather_sd_k: float
    wet_depression_k: float
    wettest_c: float
    carbon_g: float
    carbon_swing: float
    cleanest_utc_h: float
    carbon_sd_g: float
    carbon_memory: float
    price: float
    currency: str


REGIONS = {
    "pjm": Region(-5, 13.6, 11.5, 9.5, 3.9, 3.4, 26.5, 392, 0.035, 8, 23, 0.984, 36, "USD"),
    "texas": Region(-6, 20.2, 11.0, 10.0, 4.3, 5.0, 27.8, 381, 0.08, 13, 70, 0.977, 56, "USD"),
    "germany": Region(1, 12.1, 9.0, 8.0, 3.6, 3.0, 23, 367, 0.15, 11, 119, 0.994, 95, "EUR"),
    "california": Region(-8, 15.0, 5.5, 10.5, 2.7, 3.3, 21, 261, 0.24, 19, 30, 0.959, 62, "USD"),
    "ontario": Region(-5, 8.9, 13.0, 7.0, 3.8, 2.4, 24.5, 73, 0.28, 8, 25, 0.972, 29, "CAD"),
    "singapore": Region(8, 27.2, 0.7, 4.0, 0.8, 2.2, 27.2, 488, 0.02, 4, 5, 0.769, 248, "SGD"),
}
DEFAULT_REGION = "pjm"

# Arrivals by hour of day in SenseTime's Helios Venus cluster.
_DAILY_ARRIVALS = (
    0.90, 0.66, 0.60, 0.38, 0.27, 0.21, 0.19, 0.22, 0.37, 0.80, 1.29, 1.47,
    1.16, 1.30, 1.56, 1.66, 1.73, 1.73, 1.28, 1.31, 1.34, 1.36, 1.15, 1.04,
)  # fmt: skip
_WEEKEND_SHARE = 0.58
_SIZES = {0.25: 0.02, 0.5: 0.04, 1: 0.835, 2: 0.03, 4: 0.035, 8: 0.032, 16: 0.005, 32: 0.002, 64: 0.001}
_LONG_SHARE = 0.03
"""Runs last longer than a log-normal allows: this share of jobs is some thirty times longer."""
_TRACE_WEEKS, _TRACE_JOBS = 26, 100_000
_TEAMS = {"language": 0.4, "vision": 0.25, "speech": 0.15, "platform": 0.12, "science": 0.08}


def region(name: str) -> Region:
    """Return a region by name."""
    if name not in REGIONS:
        raise InputError(f"There is no synthetic region {name!r}. {suggest(name, REGIONS)}")
    return REGIONS[name]


def _hours(start: pd.Timestamp, end: pd.Timestamp) -> pd.DatetimeIndex:
    return pd.date_range(f"{start.year}-01-01", f"{end.year + 1}-01-01", freq="h", tz="UTC", unit="us")


@lru_cache(maxsize=64)
def _years_of_noise(first: int, last: int, seed: int, stream: str, memory: float) -> Floats:
    shocks = [
        np.random.default_rng([seed, year, *stream.encode()]).normal(size=24 * pd.Timestamp(year, 12, 31).day_of_year)
        for year in range(first - 1, last + 1)
    ]
    # SciPy's filter would take a second to import.
    pushes = (np.sqrt(1.0 - memory**2) * np.concatenate(shocks)).tolist()
    return np.fromiter(accumulate(pushes, lambda noise, push: memory * noise + push), float)[len(shocks[0]) :]


def _noise(hours: pd.DatetimeIndex, seed: int, stream: str, memory: float) -> Floats:
    """Return first-order autoregressive noise of unit variance, run in from the year before."""
    return _years_of_noise(hours[0].year, hours[-1].year, seed, stream, memory)[: len(hours)].copy()


def _wave(position: pd.Index, peak: float, period: float) -> Floats:
    return np.cos(2.0 * np.pi * (position.to_numpy() - peak) / period)


def weather(start: pd.Timestamp, end: pd.Timestamp, seed: int = 0, place: str = DEFAULT_REGION) -> pd.DataFrame:
    """Return hourly weather for the whole years that hold a span."""
    where, hours = region(place), _hours(start, end)
    season, day = _wave(hours.day_of_year, 202, 365.25), _wave(hours.hour, 15 - where.utc_offset_h, 24)
    fronts = where.weather_sd_k * (1.0 - 0.25 * season) * _noise(hours, seed, f"air {place}", 0.985)
    dry = where.mean_c + where.season_k * season + 0.5 * where.daily_swing_k * day + fronts
    dryness = (1.0 + 0.55 * day) * np.exp(0.3 * _noise(hours, seed, f"damp {place}", 0.97) - 0.045)
    warmth = np.clip(1.0 + 0.045 * (dry - where.mean_c), 0.1, None)
    # The hottest days are dry ones: the wet bulb levels off at the region's own ceiling.
    wet = -0.7 * np.logaddexp((where.wet_depression_k * dryness * warmth - dry) / 0.7, -where.wettest_c / 0.7)
    return pd.DataFrame({"time": hours, "dry_bulb_c": dry, "wet_bulb_c": wet})


def carbon(start: pd.Timestamp, end: pd.Timestamp, seed: int = 0, place: str = DEFAULT_REGION) -> pd.DataFrame:
    """Return hourly life-cycle average carbon intensity."""
    where, hours = region(place), _hours(start, end)
    usual = where.carbon_g * (1.0 - where.carbon_swing * _wave(hours.hour, where.cleanest_utc_h, 24))
    grams = usual + where.carbon_sd_g * _noise(hours, seed, f"grid {place}", where.carbon_memory)
    return pd.DataFrame({"time": hours, "carbon_g_per_kwh": np.maximum(grams, 0.2 * where.carbon_g)})


def price(start: pd.Timestamp, end: pd.Timestamp, seed: int = 0, place: str = DEFAULT_REGION) -> pd.DataFrame:
    """Return hourly wholesale prices: dear when the grid is dirty, with spikes and a few negative hours."""
    where, hours = region(place), _hours(start, end)
    swing = 0.35 * _noise(hours, seed, f"grid {place}", where.carbon_memory) + 0.4 * _noise(
        hours, seed, f"price {place}", 0.85
    )
    evening = 1.0 + 0.25 * _wave(hours.hour, 18 - where.utc_offset_h, 24)
    return pd.DataFrame({"time": hours, "price_per_mwh": where.price * (1.25 * evening * np.exp(swing - 0.141) - 0.25)})


def inference_shape(
    start: pd.Timestamp, end: pd.Timestamp, seed: int = 0, hourly: list[float] | None = None
) -> pd.DataFrame:
    """Return hourly demand with a mean of about 1: a given daily curve, or a typical one with noise."""
    hours = _hours(start, end)
    if hourly is not None:
        return pd.DataFrame({"time": hours, "demand": np.asarray(hourly)[hours.hour] / np.mean(hourly)})
    week = np.where(hours.day_of_week >= 5, 0.85, 1.06)
    noise = 1.0 + 0.05 * np.clip(_noise(hours, seed, "demand", 0.9), -2.5, 2.5)
    return pd.DataFrame({"time": hours, "demand": (1.0 + 0.45 * _wave(hours.hour, 17, 24)) * week * noise})


def jobs(seed: int = 0, largest_gpus: int = 64) -> pd.DataFrame:
    """Return half a year of jobs: bursty, mostly small and short, with most GPU-hours in a few long ones."""
    return _jobs(seed, largest_gpus).copy()


@lru_cache(maxsize=4)
def _jobs(seed: int, largest_gpus: int) -> pd.DataFrame:
    rng = np.random.default_rng([seed, *b"jobs"])
    hour = np.arange(_TRACE_WEEKS * 168)
    rate = np.asarray(_DAILY_ARRIVALS)[hour % 24] * np.where(hour % 168 >= 120, _WEEKEND_SHARE, 1.0)
    burst_jobs = np.minimum(np.ceil(rng.lognormal(-0.3, 1.5, _TRACE_JOBS)), 150).astype(int)
    burst = np.repeat(np.arange(_TRACE_JOBS), burst_jobs)[:_TRACE_JOBS]
    bursts = burst[-1] + 1
    begins_s = 3600.0 * (rng.choice(hour, bursts, p=rate / rate.sum()) + rng.random(bursts))
    gpus = np.minimum(rng.choice(list(_SIZES), _TRACE_JOBS, p=list(_SIZES.values())), largest_gpus)
    log_s = rng.normal(6.5 + 1.5 * np.clip(np.log(gpus), 0.0, np.log(8.0)), 1.95)
    log_s += 3.5 * (rng.random(_TRACE_JOBS) < _LONG_SHARE)
    submit_s = np.minimum(begins_s[burst] + rng.exponential(240.0, _TRACE_JOBS), 3600.0 * len(hour) - 1.0)
    frame = pd.DataFrame({
        "submit": pd.Timestamp("2018-01-01", tz="UTC") + pd.to_timedelta(submit_s.round(), unit="s"),
        "duration_s": np.clip(np.exp(log_s), 5.0, 45 * 86400.0).round(),
        "gpus": gpus,
        "team": pd.array(list(_TEAMS), "str")[rng.choice(len(_TEAMS), bursts, p=list(_TEAMS.values()))[burst]],
    })  # fmt: skip
    return frame.sort_values("submit", kind="stable").reset_index(drop=True)
