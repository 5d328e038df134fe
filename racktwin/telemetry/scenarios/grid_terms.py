"""What a scenario says of a site's tie to the grid: its tariff, its solar plant, and its power limits."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import ConfigError, InputError
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.scenarios.align import on_grid
from racktwin.telemetry.scenarios.remote import read_measurements
from racktwin.telemetry.scenarios.schema import PowerLimit, SiteEntry, Solar
from racktwin.twin import Inputs, Site, Twin, meter
from racktwin.twin.inputs import Origin, utc
from racktwin.twin.site.schema import Battery

_ABOVE_RATING = 1.25
_LEAST_KW = 1e-6


def has_rates_alone(entry: SiteEntry) -> bool:
    """Say whether a tariff's rates are a site's whole price, in place of the synthetic one."""
    return bool(entry.tariff and entry.tariff.rates and not entry.price.file)


def currency_under_tariff(entry: SiteEntry, of_prices: str, source: str) -> str:
    """Return the currency of a site's costs, given that of its `price` and what that is called."""
    own, of_prices = entry.tariff and entry.tariff.currency, "unstated" if has_rates_alone(entry) else of_prices
    if own and of_prices not in (own, "unstated"):
        raise ConfigError(f"The tariff is in {own}, but the prices ({source}) are in {of_prices}. Convert one of them.")
    return own or of_prices


def with_tariff(inputs: Inputs, entry: SiteEntry) -> Inputs:
    """Return inputs under the entry's tariff."""
    if entry.tariff is None:
        return inputs
    currency = currency_under_tariff(entry, inputs.currency, inputs.origins["price"].source)
    if has_rates_alone(entry):
        outside, past = inputs.outside.copy(), inputs.past
        outside["price_per_mwh"] = 0.0
        past = None if past is None else past.assign(price_per_mwh=0.0)
        origins = inputs.origins | {"price": Origin("the tariff's rates")}
        inputs = replace(inputs, outside=outside, past=past, origins=origins)
    return replace(inputs, currency=currency).with_tariff(entry.tariff)


def _solar_kw(rows: pd.DataFrame, inputs: Inputs, where: str) -> NDArray[np.float64]:
    """Return one meter's power by cell. A reading holds for its usual step only, since loggers leave the night out."""
    times = rows["time"]
    step = times.diff().median() if len(rows) > 1 else pd.Timedelta(hours=1)
    dark = pd.concat([times[:1] - step, times[~(times.diff().shift(-1) <= 1.5 * step)] + step])
    rows = pd.concat([rows[["time", "onsite_kw"]], pd.DataFrame({"time": dark, "onsite_kw": 0.0})]).sort_values("time")
    return on_grid(rows, "onsite_kw", inputs.start, inputs.duration_s, inputs.cell_s, smooth=False, where=where)[0]


def with_solar(site: Site, inputs: Inputs, solar: Solar | None, folder: Path) -> tuple[Site, Inputs]:
    """Return a site with its solar plant. Unless the site gives another size, that is the file's own plant."""
    if solar is None:
        if site.solar_kw:
            raise ConfigError(f"{site.name} has solar_kw, but no output. Give it `solar` in a scenario file.")
        return site, inputs
    mapping = Map(read_map(solar.map_from(folder)), metered={})
    reading = read_measurements(solar, folder, mapping, inputs.start, inputs.duration_s / 86_400)
    if "onsite_kw" not in reading.frame:
        raise InputError(f'{reading.title}: it has no solar power. Name its column, as map = "onsite_kw=COLUMN:kW".')
    rows = reading.frame.dropna(subset="onsite_kw")
    devices = rows.groupby("device", observed=True) if "device" in rows else [("", rows)]
    share = np.sum([_solar_kw(own, inputs, reading.title) for _, own in devices], axis=0) / solar.rated_kw
    if share.max() > _ABOVE_RATING:
        raise InputError(
            f"{reading.title}: it reaches {share.max() * solar.rated_kw:,.0f} kW, far above its rated_kw of "
            f"{solar.rated_kw:,.0f}. Check that figure and the file's unit."
        )
    notes = (*reading.account(), "times without a reading count as no power")
    if "solar_kw" not in site.model_fields_set:
        site = site.model_copy(update={"solar_kw": solar.rated_kw})
    return site, replace(
        inputs, solar_share=share, origins=inputs.origins | {"solar": Origin(reading.title, notes=notes)}
    )


def _events(limit: PowerLimit, inputs: Inputs, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return each event's first cell and the one after its last. A date has the same draw in every run."""
    at_s, length_s = (utc(limit.at) - inputs.start).total_seconds(), 60.0 * (limit.minutes or math.inf)
    every_s = 3600.0 * (limit.every_hours or 0.0)
    draws = rng.random((max(math.ceil((inputs.duration_s - at_s) / every_s), 0) if every_s else 1, 2))
    starts_s = at_s + every_s * np.arange(len(draws)) + 3600.0 * np.floor(draws[:, 1] * (limit.spread_hours + 1))
    middles_s = (np.arange(len(inputs.outside)) + 0.5) * inputs.cell_s
    cells = np.searchsorted(middles_s, starts_s[draws[:, 0] < limit.chance, None] + [0.0, length_s])
    return cells[cells[:, 0] < cells[:, 1]]


def _usual_kw(site: Site, inputs: Inputs, seed: int) -> NDArray[np.float64]:
    """Return the site's draw by cell, when it is left alone and has no battery."""
    twin = Twin(site.model_copy(update={"battery": Battery()}), inputs, seed=seed)
    return np.concatenate([
        meter.per_hour(twin.run(len(part), inputs.cell_s)[0], "grid_kwh")
        for part in np.array_split(inputs.outside, math.ceil(len(inputs.outside) / 10_000))
    ])  # fmt: skip


def with_limits(site: Site, inputs: Inputs, limits: list[PowerLimit], seed: int) -> Inputs:
    """Return inputs with these power limits."""
    if not limits:
        return inputs
    outside = inputs.outside.copy()
    usual_kw = _usual_kw(site, inputs, seed) if any(limit.share for limit in limits) else np.zeros(0)
    for at, limit in enumerate(limits):
        for first, end in _events(limit, inputs, np.random.default_rng([seed, at])):
            kw = limit.kw or max((limit.share or 0.0) * usual_kw[first:end].mean(), _LEAST_KW)
            outside["limit_kw"][first:end] = np.minimum(outside["limit_kw"][first:end], kw)
    return replace(inputs, outside=outside)
