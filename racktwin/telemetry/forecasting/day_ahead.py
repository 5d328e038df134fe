"""Day-ahead forecasts of an hourly series (carbon, price, weather, demand), made from its own past."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from racktwin.errors import InputError

Floats = NDArray[np.float64]

HORIZON_H = 24
COVERAGE = 0.9
RIDGE_PENALTY = 100.0
_LOOK_BACK_DAYS = 14
LOOK_BACK_H = 24 * _LOOK_BACK_DAYS
LEAST_TRAINING_H = 24 * 60
"""With less history than this, yesterday's values are the forecast."""
_LONGEST_GAP_H = 24


def _hourly(series: pd.Series) -> pd.Series:
    """Return hourly means in UTC. A gap holds the value before it, so nothing later leaks in."""
    if not isinstance(series.index, pd.DatetimeIndex) or series.index.tz is None:
        raise InputError("A series to forecast needs an index of times with a zone.")
    known = series.astype(float).replace([np.inf, -np.inf], np.nan).dropna().tz_convert("UTC")
    hourly = known.resample("h").mean().ffill(limit=_LONGEST_GAP_H)
    if hourly.isna().any():
        raise InputError(
            f"The series has a gap of over {_LONGEST_GAP_H} h at {hourly.isna().idxmax()}. Use the part after it."
        )
    if len(hourly) < HORIZON_H:
        raise InputError(f"A forecast needs at least {HORIZON_H} h of history, not {len(hourly)}.")
    return hourly


def _waves(position: NDArray, period: float, count: int) -> Floats:
    angles = 2.0 * np.pi * np.outer(position, np.arange(1, count + 1)) / period
    return np.hstack([np.sin(angles), np.cos(angles)])


def features_of(hourly: pd.Series, unit: float) -> Floats:
    """Return a row for each hour that has a fortnight behind it. Levels are differences from that hour's value."""
    values, times = hourly.to_numpy() / unit, hourly.index[LOOK_BACK_H - 1 :]
    past, last = sliding_window_view(values, LOOK_BACK_H), values[LOOK_BACK_H - 1 :, None]

    def usual_day(days: int) -> Floats:
        """Return the mean of the last days, hour by hour. Rows share these sums, so each is made once."""
        means = sliding_window_view(values, 24 * (days - 1) + 1)[:, ::24].mean(axis=1)
        return sliding_window_view(means, 24)[-len(past) :]

    usual, week_ago = [usual_day(days) for days in (3, 7, _LOOK_BACK_DAYS)], past[:, -168:-144]
    last_days = [past[:, LOOK_BACK_H - 24 * days :][:, :24] for days in (3, 2, 1)]
    levels = np.column_stack([day.mean(axis=1) for day in (*last_days, *usual[1:])]) - last
    # The same change means one thing at dawn and another at dusk.
    recent, hour = np.column_stack([past[:, [-2, -3, -4, -7, -13]] - last, levels[:, [2, 4]]]), times.hour.to_numpy()
    by_hour = (recent[:, :, None] * _waves(np.arange(24), 24, 2)[hour, None]).reshape(len(past), -1)
    shapes = [day - day.mean(axis=1, keepdims=True) for day in usual]
    weekly = week_ago - past[:, -192:-168].mean(axis=1, keepdims=True)
    calendar = [np.eye(24)[hour], _waves(np.arange(168), 168, 5)[24 * times.day_of_week.to_numpy() + hour]]
    return np.hstack([past[:, -25:-1] - last, *shapes, weekly, levels, by_hour, *calendar])


def _fit_models(features: Floats, changes: Floats, seed: int) -> Any:
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.linear_model import Ridge

    trees = ExtraTreesRegressor(60, min_samples_leaf=8, max_features=0.3, random_state=seed)
    return [model.fit(features, changes) for model in (Ridge(RIDGE_PENALTY), trees)]


def _blend(models: Any, features: Floats) -> Floats:
    return np.mean([model.predict(features) for model in models], axis=0)


def _bounds(errors: Floats) -> Floats:
    """Return, for each hour ahead, the offsets that hold `COVERAGE` of these errors; NaN if they are too few."""
    if len(errors) < HORIZON_H:
        return np.full((2, HORIZON_H), np.nan)
    return np.quantile(errors, [(1.0 - COVERAGE) / 2.0, (1.0 + COVERAGE) / 2.0], axis=0)


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A model of one series, from `fit_forecaster`. Forecasts are hourly, and in the series' own unit.

    Where the model or the history is too young, it repeats yesterday.

    Attributes:
        models: The fitted regressors, or None.
        unit: The size of change by which their inputs and outputs are scaled.
        bounds: The 90% interval about a forecast, by hour ahead.
        yesterday_bounds: The same for repeating yesterday.
    """

    models: Any
    unit: float
    bounds: Floats
    yesterday_bounds: Floats

    def hindcast(self, series: pd.Series) -> dict[str, pd.DataFrame]:
        """Return `mean`, `low` and `high`: a row for each hour, made from that hour and earlier ones only.

        Column h is the forecast for h hours later.
        """
        hourly = _hourly(series)
        values = hourly.to_numpy()
        mean = sliding_window_view(values, HORIZON_H).copy()
        bounds = np.repeat(self.yesterday_bounds[:, None], len(mean), axis=1)
        if self.models and len(hourly) >= LOOK_BACK_H:
            first = LOOK_BACK_H - HORIZON_H
            mean[first:] = values[LOOK_BACK_H - 1 :, None] + self.unit * _blend(
                self.models, features_of(hourly, self.unit)
            )
            bounds[:, first:] = self.bounds[:, None]
        parts = {"mean": mean, "low": mean + bounds[0], "high": mean + bounds[1]}
        return {
            name: pd.DataFrame(part, hourly.index[HORIZON_H - 1 :], range(1, HORIZON_H + 1))
            for name, part in parts.items()
        }

    def predict(self, history: pd.Series) -> pd.DataFrame:
        """Return `mean`, `low` and `high` for each of the 24 hours after the history's last."""
        latest = self.hindcast(_hourly(history).iloc[-LOOK_BACK_H:])
        times = latest["mean"].index[-1] + pd.to_timedelta(latest["mean"].columns, unit="h")
        return pd.DataFrame({name: frame.iloc[-1].to_numpy() for name, frame in latest.items()}, times.rename("time"))


def fit_forecaster(series: pd.Series, seed: int = 0) -> Forecaster:
    """Fit a day-ahead forecast: an even blend of ridge regression and extra trees.

    Args:
        series: Values in any unit, indexed by times with a zone. With under 60 days, the forecast repeats yesterday.
        seed: Of the trees.

    Returns:
        The model. Its 90% intervals come from errors on held-out months.
    """
    hourly = _hourly(series)
    values = hourly.to_numpy()
    days = sliding_window_view(values, HORIZON_H)
    yesterday_bounds, unit = _bounds(days[HORIZON_H:] - days[:-HORIZON_H]), 4.0 * float(np.diff(values).std())
    if len(hourly) < LEAST_TRAINING_H or unit == 0.0:
        return Forecaster(None, 1.0, yesterday_bounds, yesterday_bounds)

    features = features_of(hourly, unit)[:-HORIZON_H]
    changes = (days[LOOK_BACK_H:] - values[LOOK_BACK_H - 1 : -HORIZON_H, None]) / unit
    # Every third block of time is held out, so that all seasons count; a day between blocks keeps targets apart.
    place = np.arange(len(features)) % (3 * min(len(features) // 6, 24 * 30))
    block = place.max() // 3
    held_out, fitted = place >= 2 * block, (place >= HORIZON_H) & (place < 2 * block - HORIZON_H)
    errors = changes[held_out] - _blend(_fit_models(features[fitted], changes[fitted], seed), features[held_out])
    return Forecaster(_fit_models(features, changes, seed), unit, unit * _bounds(errors), yesterday_bounds)
