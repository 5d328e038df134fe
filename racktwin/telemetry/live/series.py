"""An hourly series as a service knows it: its past, and forecasts with intervals from their own recent errors."""

import math

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from racktwin.telemetry.forecasting.issued import IssuedForecasts
from racktwin.telemetry.forecasting.rolling import AHEAD_H, rolling_forecasts
from racktwin.twin.physics.curves import area_over

HOUR_S = 3600.0
_JUDGED_H, _FEWEST_ERRORS = 24 * 28, 24
_QUANTILES = (0.05, 0.95)
_UNJUDGED = 0.5
"""With too short a past to judge a forecast by, its interval is this share of the series to either side."""


class Series:
    """Times are hours from 1970. A file may hold later hours than the present; nothing here reads them."""

    def __init__(self, measured: pd.Series, now_h: int) -> None:
        span = pd.to_datetime(np.array([now_h - 24 * 400, now_h + 24 * 60]), unit="h", utc=True)
        measured = measured.dropna().sort_index()
        past = measured[: span[1]]
        hourly = past[min(span[0], past.index[-1] - pd.Timedelta(days=28)) :].resample("h").mean()
        self.first_h, self.made_h = int(hourly.index[0].timestamp() // HOUR_S), now_h
        self._known = np.flatnonzero(hourly.notna())
        self.actual = hourly.ffill(limit=24).to_numpy()
        self._from = max(min(now_h - self.first_h, len(hourly)) - _JUDGED_H - AHEAD_H, 1)
        self._forecasts = rolling_forecasts(hourly.ffill(limit=24), self._from, self.actual[0]).astype(float)

    def latest_h(self, now_h: int) -> int:
        """Return the last hour before this one that has a value; for a series that begins later, its first."""
        return self.first_h + int(self._known[max(int(np.searchsorted(self._known, now_h - self.first_h)) - 1, 0)])

    def mean(self, start_s: float, end_s: float) -> float | None:
        """Return the measured mean over a span, or None if some of it is not known."""
        first, end = math.floor(start_s / HOUR_S), max(math.ceil(end_s / HOUR_S), math.floor(start_s / HOUR_S) + 1)
        if first < self.first_h or end > self.first_h + len(self.actual):
            return None
        values = self.actual[first - self.first_h : end - self.first_h].tolist()
        mean = float(values[0])
        if len(values) > 1:
            outside = values[0] * (start_s - first * HOUR_S) + values[-1] * (end * HOUR_S - end_s)
            mean = (HOUR_S * sum(values) - outside) / (end_s - start_s)
        return None if math.isnan(mean) else mean

    def ahead(self, now_s: float, hours: int, provider: IssuedForecasts | None = None) -> "Ahead":
        """Return the forecast from the start of this hour. Beyond 96 hours from the last value, its last day repeats.

        A provider's forecast takes its place for the hours that it covers.
        """
        now_h = int(now_s // HOUR_S)
        made = self.latest_h(now_h) + 1 - self.first_h
        lag, row = max(now_h - self.first_h - made, 0), max(made - self._from, 0)
        at = lag + np.arange(hours)
        values = self._forecasts[row][np.where(at < AHEAD_H, at, AHEAD_H - 24 + at % 24)]
        if provider:
            provider.overwrite(values, now_s)
        judged = range(max(row - AHEAD_H - _JUDGED_H, 0), max(row - AHEAD_H + 1, 0))
        errors = np.zeros((0, AHEAD_H))
        if len(judged):
            errors = sliding_window_view(self.actual, AHEAD_H)[self._from :][judged] - self._forecasts[judged]
        return Ahead(values, errors[~np.isnan(errors).any(axis=1)], lag)


class Ahead:
    """A forecast for each hour from the present one, and the errors that its like made in the last four weeks."""

    def __init__(self, values: NDArray[np.float64], errors: NDArray, lag_h: int) -> None:
        self.values, self.lag_h, self._errors = values, lag_h, errors
        self._sums = np.concatenate([[0.0], values.cumsum()]).tolist()
        self._error_sums = np.column_stack([np.zeros(len(errors)), errors.cumsum(axis=1)])
        self._bounds: dict[tuple[int, int], list[float]] = {}

    @classmethod
    def certain(cls, values: NDArray[np.float64]) -> "Ahead":
        """Return a forecast of what is known already."""
        return cls(values, np.zeros((_FEWEST_ERRORS, AHEAD_H)), 0)

    def plus(self, known: NDArray[np.float64]) -> "Ahead":
        """Return this forecast with a known amount added to each hour."""
        return Ahead(self.values + known, self._errors, self.lag_h)

    def window(self, start_h: float, hours: float) -> tuple[float, float, float]:
        """Return the mean over a span, and its 90% interval. Errors of neighbouring hours go together, and do here."""
        mean = area_over(self._sums, start_h, hours) / hours
        if len(self._error_sums) < _FEWEST_ERRORS:
            return mean, mean - _UNJUDGED * abs(mean), mean + _UNJUDGED * abs(mean)
        first = min(self.lag_h + int(start_h), AHEAD_H - 1)
        end = min(max(self.lag_h + math.ceil(start_h + hours), first + 1), AHEAD_H)
        if (first, end) not in self._bounds:
            errors = np.sort(self._error_sums[:, end] - self._error_sums[:, first]) / (end - first)
            self._bounds[first, end] = [float(errors[int(share * len(errors))]) for share in _QUANTILES]
        low, high = self._bounds[first, end]
        return mean, mean + min(low, 0.0), mean + max(high, 0.0)
