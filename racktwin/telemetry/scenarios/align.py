"""Putting a time series on a run's grid, and saying what had to be filled."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import InputError
from racktwin.twin.physics.time_units import DAY_S
from racktwin.wording import counted

LONGEST_FILL_S = DAY_S
"""Longest gap, and longest shortfall at either end, that is filled."""


def repeated_each_year(frame: pd.DataFrame, start: pd.Timestamp, end: pd.Timestamp) -> pd.DataFrame:
    """Move a typical year to every year around a span. A leap day repeats the day before."""
    own_year = frame["time"].iloc[len(frame) // 2].year
    years = []
    for year in range(start.year - 1, end.year + 2):
        moved = frame.assign(time=frame["time"] + pd.DateOffset(years=year - own_year))
        eve = moved[(moved["time"].dt.month == 2) & (moved["time"].dt.day == 28) & moved["time"].dt.is_leap_year]
        years += [moved, eve.assign(time=eve["time"] + pd.Timedelta(days=1))]
    return pd.concat(years).drop_duplicates("time").sort_values("time")


def hours_before(frame: pd.DataFrame, start: pd.Timestamp) -> pd.DataFrame:
    """Return the means of a series in the whole hours of the year before `start`; none uses a later row."""
    earlier = frame[frame["time"].between(start - pd.Timedelta(days=365), start, inclusive="left")]
    return earlier.set_index("time").resample("h", origin=start).mean()


def _span(first: pd.Timestamp, last: pd.Timestamp) -> str:
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"


def held_means(seconds: NDArray, values: NDArray, cells: int, cell_s: float) -> NDArray[np.float64]:
    """Return each cell's mean of values that hold until the next. The first and the last reach to the run's ends."""
    edges = np.arange(cells + 1) * cell_s
    bounds = np.concatenate([[min(seconds[0], 0.0) - 1.0], seconds[1:], [max(seconds[-1], edges[-1]) + 1.0]])
    area = np.concatenate([[0.0], np.cumsum(values * np.diff(bounds))])
    return np.diff(np.interp(edges, bounds, area)) / cell_s


def on_grid(
    frame: pd.DataFrame, column: str, start: pd.Timestamp, run_s: float, cell_s: float, *, smooth: bool, where: str
) -> tuple[NDArray[np.float64], list[str]]:
    """Return a column's mean in each cell of the run.

    A `smooth` quantity is interpolated between its samples. Any other holds until the next sample,
    so that no cell learns a later value.
    """
    known = frame[frame[column].notna()]
    if known.empty:
        raise InputError(f"{where}: it has no {column}.")
    seconds, values = ((known["time"] - start).dt.total_seconds().to_numpy(), known[column].to_numpy(dtype=float))
    step_s = min(float(np.median(np.diff(seconds))), 31 * DAY_S) if len(seconds) > 1 else 3600.0
    run = _span(start, start + pd.Timedelta(seconds=run_s))
    before_s, after_s = seconds[0], run_s - seconds[-1] - step_s
    if max(before_s, after_s) > LONGEST_FILL_S or before_s >= run_s or after_s >= run_s:
        raise InputError(
            f"{where}: it covers {_span(known['time'].iloc[0], known['time'].iloc[-1])}, but the run is {run}. "
            "Change --start and --days, or give a file for those dates."
        )
    gaps_s = np.diff(seconds) - step_s
    missing_s = np.clip(seconds[1:], 0, run_s) - np.clip(seconds[:-1] + step_s, 0, run_s)
    missing_s = np.where(gaps_s > 0.5 * step_s, np.maximum(missing_s, 0.0), 0.0)
    for at in np.flatnonzero((missing_s > 0) & (gaps_s > LONGEST_FILL_S))[:1]:
        raise InputError(
            f"{where}: it has no {column} from {_span(known['time'].iloc[at], known['time'].iloc[at + 1])}, "
            "inside the run "
            f"({run}). Gaps of up to 24 h are filled; fill this one, or move the run."
        )
    filled = {
        "at the start": max(before_s, 0.0),
        f"in {counted(int(np.count_nonzero(missing_s)), 'gap')}": missing_s.sum(),
        "at the end": max(after_s, 0.0),
    }
    notes = [f"filled {length_s / 3600:.3g} h {place}" for place, length_s in filled.items() if length_s > 0]

    cells = int(np.ceil(run_s / cell_s - 1e-9))
    if smooth and step_s >= cell_s:
        # A daily value describes its whole day, so it belongs at midday.
        middles_s = np.arange(cells) * cell_s + 0.5 * cell_s
        return np.interp(middles_s, seconds + (0.5 * step_s if step_s >= DAY_S else 0.0), values), notes
    return held_means(seconds, values, cells, cell_s), notes
