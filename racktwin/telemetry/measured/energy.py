"""Mean power from a meter's energy, which it gives either for each interval or as a running total."""

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.parsing import intervals
from racktwin.telemetry.readers.parsing.units import words

_TOTAL_WORDS = {"cumulative", "cum", "counter", "register", "accumulated", "lifetime"}
_MOSTLY = 0.98


def _rises(kwh: pd.Series, times: pd.Series, series: pd.Series) -> pd.Series:
    """Return how far each reading lies below the next of its series."""
    rows = pd.DataFrame({"series": series, "time": times})
    distinct = rows.assign(kwh=kwh).dropna().drop_duplicates(["series", "time"]).sort_values("time")
    distinct["rise"] = -distinct.groupby("series")["kwh"].diff(-1)
    return rows.merge(distinct, how="left")["rise"].set_axis(kwh.index)


def counting(kwh: pd.Series, times: pd.Series, series: pd.Series, name: str, column: str, where: str) -> str:
    """Return "interval" or "total" for a column of energy, or refuse one that could be either."""
    rises = _rises(kwh, times, series).dropna()
    if _TOTAL_WORDS & set(words(column)):
        return "total"
    if len(rises) and (rises >= 0).mean() >= _MOSTLY - 1 / len(rises) * (len(rises) > 20) and (rises > 0).mean() > 0.2:
        raise InputError(
            f"{where}: it only rises, as a meter's running total does. If it is one, give its unit as in "
            f"--map {name}='{column}:kWh_total'. If it is the energy of each interval, give ':kWh'."
        )
    return "interval"


def mean_kw(kwh: pd.Series, times: pd.Series, series: pd.Series, counted: str, where: str) -> pd.Series:
    """Return the mean power of each row.

    `counted` is "interval", "total", or "next" or "previous" for the energy up to or since a neighbouring row.
    """
    times = times.where(kwh.notna()) if counted == "total" else times
    if counted == "interval":
        length = intervals.lengths(times, series)
    else:
        length = intervals.spacing(times, series, backward=counted == "previous")
    if length.isna().all():
        raise InputError(f"{where}: this is energy, and a single time does not show over how long it was used.")
    # A total that falls was reset, and what it counted meanwhile is not known.
    kwh = _rises(kwh, times, series).where(lambda rise: rise >= 0) if counted == "total" else kwh
    return kwh / (length.dt.total_seconds() / 3600.0)
