"""A provider's own forecasts, which take the place of ours for the hours that they cover."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_EPOCH, _HOUR = pd.Timestamp(0, tz="UTC"), pd.Timedelta(hours=1)


class IssuedForecasts:
    """From rows with the `time` that they are for, a `value`, and when they were `issued`. Hours count from 1970."""

    def __init__(self, rows: pd.DataFrame) -> None:
        rows = rows.dropna()
        issued_s, hours = (rows["issued"] - _EPOCH).dt.total_seconds(), (rows["time"] - _EPOCH) // _HOUR
        means = rows["value"].groupby([issued_s, hours]).mean()
        self._values = means.to_numpy(float)
        self._hours = means.index.get_level_values(1).to_numpy(np.int64)
        self._issued_s, firsts = np.unique(means.index.get_level_values(0), return_index=True)
        self._bounds = np.append(firsts, len(means))

    def _latest(self, now_s: float) -> slice:
        count = int(np.searchsorted(self._issued_s, now_s, "right"))
        return slice(self._bounds[max(count - 1, 0)], self._bounds[count])

    def until_s(self, now_s: float) -> float | None:
        """Return the time up to which the latest forecast reaches, or None if none has been issued."""
        hours = self._hours[self._latest(now_s)]
        return 3600.0 * (int(hours[-1]) + 1) if len(hours) else None

    def overwrite(self, hourly: NDArray, now_s: float) -> None:
        """Write the latest forecast that was issued by `now_s` into values that begin with the present hour."""
        own = self._latest(now_s)
        ahead = self._hours[own] - int(now_s // 3600)
        inside = (ahead >= 0) & (ahead < len(hourly))
        hourly[ahead[inside]] = self._values[own][inside]
