"""The forecasts that controllers see during a run: one for each hour, made from earlier hours only."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.forecasting.day_ahead import (
    LEAST_TRAINING_H,
    LOOK_BACK_H,
    RIDGE_PENALTY,
    Forecaster,
    features_of,
)
from racktwin.telemetry.forecasting.issued import IssuedForecasts
from racktwin.twin import Inputs, Tariff

SERIES = ("carbon_g_per_kwh", "price_per_mwh", "wet_bulb_c", "inference_gpus")
AHEAD_H = 96
_REFIT_H, _TRAINING_H = 24 * 45, 24 * 365
_made: WeakKeyDictionary[Inputs, dict[tuple[str, float], NDArray[np.float32]]] = WeakKeyDictionary()


def _yesterday(values: NDArray, first: int, present: float) -> NDArray[np.float64]:
    """Repeat the last day. An hour that is not known takes the last one that is, or else the present reading."""
    padded = np.concatenate([np.full(24, np.nan), values])
    days = sliding_window_view(padded, 24)[first:]
    latest = pd.Series(padded[23:]).ffill(limit=24).fillna(present).to_numpy()[first:]
    return np.tile(np.where(np.isnan(days), latest[:, None], days), AHEAD_H // 24)


class _MovingRidge:
    """A ridge regression on rows that come and go. It keeps their sums, so a refit reads only those that changed."""

    def __init__(self, features: NDArray[np.float64], targets: NDArray[np.float64]) -> None:
        self.features, self.targets, self._rows = features, targets, np.zeros(0, int)
        self._squares, self._products = (np.zeros((features.shape[1] + 1, n)) for n in (features.shape[1] + 1, AHEAD_H))

    def predict(self, known: NDArray, due: NDArray) -> NDArray[np.float64]:
        """Fit to the `known` rows, with an intercept that bears no penalty, and predict the `due` ones."""
        for sign, rows in ((1.0, np.setdiff1d(known, self._rows)), (-1.0, np.setdiff1d(self._rows, known))):
            design = np.column_stack([np.ones(len(rows)), self.features[rows]])
            self._squares += sign * (design.T @ design)
            self._products += sign * (design.T @ self.targets[rows])
        self._rows, penalty = known, np.diag(RIDGE_PENALTY * (np.arange(len(self._squares)) > 0))
        weights = np.linalg.solve(self._squares + penalty, self._products)
        return weights[0] + self.features[due] @ weights[1:]


def _refitted(hourly: pd.Series, first: int, table: NDArray[np.float64]) -> None:
    """Overwrite the rows for which a ridge regression on earlier hours has enough history."""
    values = hourly.to_numpy()
    if len(values) < LEAST_TRAINING_H:
        return
    # Row r of each is what was known, and what followed, at the start of hour r + LOOK_BACK_H.
    gaps = np.append(0, np.isnan(values).cumsum())
    whole, rows = gaps[LOOK_BACK_H:] == gaps[:-LOOK_BACK_H], np.arange(len(values) - LOOK_BACK_H + 1)
    changes = sliding_window_view(values[LOOK_BACK_H:], AHEAD_H) - values[LOOK_BACK_H - 1 : -AHEAD_H, None]
    usable = np.flatnonzero(gaps[LOOK_BACK_H + AHEAD_H :] == gaps[: len(changes)])
    model, unit = None, 0.0
    for hour in range(first, len(values) + 1, _REFIT_H):
        known = usable[usable + LOOK_BACK_H + AHEAD_H <= hour][-_TRAINING_H:]
        due = rows[whole & (rows + LOOK_BACK_H >= hour) & (rows + LOOK_BACK_H < hour + _REFIT_H)]
        if len(known) + LOOK_BACK_H + AHEAD_H < LEAST_TRAINING_H or not len(due):
            continue
        if not (unit := unit or 4.0 * float(changes[known, 0].std())):
            continue
        model = model or _MovingRidge(features_of(hourly, unit), changes)
        table[due + LOOK_BACK_H - first] = values[due + LOOK_BACK_H - 1, None] + model.predict(known, due)


def _from_user(own: Forecaster | Callable[[pd.Series], Any], hourly: pd.Series, first: int, table: NDArray) -> None:
    """Overwrite the rows that have a history. A forecast is extended by repeating its last day."""
    if isinstance(own, Forecaster):
        unbroken = hourly[~hourly.isna()[::-1].cummax()[::-1]]
        days = own.hindcast(unbroken)["mean"].to_numpy()[-len(table) :]
        table[-len(days) :] = np.tile(days, AHEAD_H // 24)
        return
    for hour in range(max(first, 1), len(hourly) + 1):
        ahead = np.asarray(own(hourly.iloc[:hour]), dtype=float)
        if ahead.ndim != 1 or not len(ahead) or not np.isfinite(ahead).all():
            raise ConfigError(f"A forecast gives one finite number for each coming hour, not {ahead!r}.")
        table[hour - first] = np.concatenate([ahead, np.resize(ahead[-24:], AHEAD_H)])[:AHEAD_H]


@lru_cache(maxsize=24)
def _by_ridge(values: bytes, begins: pd.Timestamp, first: int, present: float) -> NDArray[np.float32]:
    """Kept by content, since envs that are made alike and a service that reads its inputs again ask for the same."""
    hourly = pd.Series(series := np.frombuffer(values), pd.date_range(begins, periods=len(series), freq="h"))
    table = _yesterday(series, first, present)
    _refitted(hourly, first, table)
    return table.astype(np.float32)


def rolling_forecasts(hourly: pd.Series, first: int, present: float, own: Any = None) -> NDArray[np.float32]:
    """Return the forecast made at the start of each hour from number `first`, and one made at the series' end."""
    if own is None or isinstance(own, IssuedForecasts):
        fitted = _by_ridge(hourly.to_numpy(float).tobytes(), hourly.index[0], first, float(present)).copy()
        if own is not None:
            for row, ahead in enumerate(fitted, first):
                own.overwrite(ahead, hourly.index[0].timestamp() + 3600.0 * row)
        return fitted
    table = _yesterday(hourly.to_numpy(), first, present)
    if not isinstance(own, str):
        _from_user(own, hourly, first, table)
    return table.astype(np.float32)


def _publish(table: NDArray[np.float32], hourly: pd.Series, tariff: Tariff) -> None:
    """Overwrite the hours whose day-ahead prices are out."""
    truth = sliding_window_view(np.pad(hourly.to_numpy(), (0, AHEAD_H), constant_values=np.nan), AHEAD_H)[:-1]
    known = (np.arange(AHEAD_H) < tariff.known_hours(hourly.index)[:, None]) & ~np.isnan(truth)
    table[:-1][known] = truth[known]


def forecast_table(inputs: Inputs, name: str, spikes_from: float = 0.0) -> NDArray[np.float32]:
    """Return a row for each hour of the run and one for its end: the next 96 hours, as forecast when it began.

    `inputs.forecasts[name]` may be `"yesterday"`, a `Forecaster`, or a function from the hourly history to the
    coming hours. Otherwise a ridge regression is refitted every 45 days, once there are 60 days of history. With
    `spikes_from`, it is fitted to the inverse hyperbolic sine of the series over that, so that no spike rules the fit.
    """
    for unknown in inputs.forecasts.keys() - set(SERIES):
        raise ConfigError(f"There is no forecast of {unknown!r}. {suggest(unknown, SERIES)}")
    made = _made.setdefault(inputs, {})
    if (name, spikes_from) not in made:
        hourly, own = inputs.hourly(name), inputs.forecasts.get(name)
        known = own is None or isinstance(own, Forecaster | IssuedForecasts) or callable(own)
        if not (known or (isinstance(own, str) and own == "yesterday")):
            raise ConfigError(f"The forecast of {name} is 'yesterday', a Forecaster or a function, not {own!r}.")
        first, present = int(hourly.index.searchsorted(inputs.start)), inputs.outside[name][0]
        if spikes_from and own is None:
            seen = rolling_forecasts(np.arcsinh(hourly / spikes_from), first, np.arcsinh(present / spikes_from))
            table = (spikes_from * np.sinh(seen)).astype(np.float32)
        else:
            table = rolling_forecasts(hourly, first, present, own)
        if name == "price_per_mwh" and inputs.tariff:
            _publish(table, hourly.loc[inputs.start :], inputs.tariff)
        made[name, spikes_from] = table
    return made[name, spikes_from]
