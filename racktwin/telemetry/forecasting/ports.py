"""The next hour's traffic of InfiniBand ports, from their own counters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import nnls

from racktwin.errors import InputError
from racktwin.telemetry.readers.result import Reading

_COUNTERS = {"ib_sent_bytes": "sent", "ib_received_bytes": "received"}
_HOUR = pd.Timedelta(hours=1)
_PAST = ["last_reading", "last_hour", "last_6_hours", "last_day"]
_EARLIER_SHARE, _FEWEST_HOURS, _BLOCKS = 0.7, 24, 5
PERSISTENCE, WEIGHTED = "persistence", "weighted rates"


@dataclass(frozen=True, eq=False)
class PortForecast:
    """What `forecast_ports` returns.

    Attributes:
        frame: `device`, `direction`, `time` and `gbit_per_s`: the mean expected in the hour from that time, which
            follows the port's last reading. The busiest port comes first.
        scores: The errors in Gbit/s on the last 30% of the hours, of a fit to the hours before (`forecast`) and of
            persistence (`last_hour`, `last_reading`). Each has `rmse` and `mae`. `method` is what the earlier hours
            chose.
        method: That of `frame`, chosen on all the hours: "weighted rates", or "persistence" of the last hour's mean.
    """

    frame: pd.DataFrame
    scores: dict[str, Any]
    method: str = WEIGHTED

    def summary(self) -> dict[str, Any]:
        """Return what `racktwin inspect --forecast-ports --json` prints under `port_forecast`."""
        ports = self.frame.assign(time=self.frame["time"].map(pd.Timestamp.isoformat))
        return {"method": self.method, "ports": ports.to_dict("records"), "scores": self.scores}


def _by_hour(counter: pd.Series) -> pd.DataFrame:
    """Return the rates known at the end of each hour, and the next hour's. A gap of over an hour gives no rate."""
    steps = pd.DataFrame({"gbit": 8e-9 * counter.diff(), "s": counter.index.to_series().diff().dt.total_seconds()})
    steps = steps[steps["s"] <= _HOUR.total_seconds()]
    hours = steps.groupby(pd.DatetimeIndex(steps.index).ceil("h"))
    whole, last = hours.sum(), hours.last()
    hourly = whole["gbit"] / whole["s"]
    rates = (last["gbit"] / last["s"], hourly, hourly.rolling("6h").mean(), hourly.rolling("24h").mean())
    return pd.DataFrame(dict(zip(_PAST, rates, strict=True))).assign(next=hourly.shift(-1, "h"))


def _weights(hours: pd.DataFrame) -> NDArray[np.float64]:
    return nnls(hours[_PAST].to_numpy(), hours["next"].to_numpy())[0]


def _errors(predicted: pd.Series, actual: pd.Series) -> dict[str, float]:
    return {"rmse": float(np.sqrt(((predicted - actual) ** 2).mean())), "mae": float((predicted - actual).abs().mean())}


def _method(hours: pd.DataFrame) -> str:
    """Return the weighted rates if, fitted to the blocks of time before, they beat persistence on each later block."""
    blocks = pd.qcut(hours["time"].rank(method="dense"), _BLOCKS, labels=False, duplicates="drop")
    for block in np.unique(blocks)[1:]:
        later = hours[blocks == block]
        own = _errors(later[_PAST] @ _weights(hours[blocks < block]), later["next"])
        if own["rmse"] >= _errors(later["last_hour"], later["next"])["rmse"]:
            return PERSISTENCE
    return WEIGHTED


def _predicted(method: str, known: pd.DataFrame, hours: pd.DataFrame) -> pd.Series:
    return hours["last_hour"] if method == PERSISTENCE else hours[_PAST] @ _weights(known)


def forecast_ports(telemetry: Reading) -> PortForecast:
    """Forecast each port's mean traffic in the next hour, and score that way of forecasting against persistence.

    The forecast is a weighted sum of the port's latest rate and its means over an hour, six hours and a day. All ports
    share the weights, which are fitted by least squares and are not negative. Where that sum does not beat the last
    hour's mean throughout the past, the forecast is that mean.

    Args:
        telemetry: From `read_telemetry`, with `ib_sent_bytes` or `ib_received_bytes` read at least hourly.
    """
    frame = telemetry.frame if "device" in telemetry.frame else telemetry.frame.assign(device="")
    parts = {
        (device, direction): _by_hour(own.set_index("time")[name])
        for name, direction in _COUNTERS.items()
        if name in frame
        for device, own in frame.dropna(subset=name).groupby("device")
    }
    if not parts:
        raise InputError(f"{telemetry.title}: found no port counters. Name one with --map ib_sent_bytes=SOURCE.")
    hours = pd.concat(parts, names=["device", "direction", "time"]).reset_index()
    known = hours.dropna()
    if len(times := known["time"].drop_duplicates().sort_values()) < _FEWEST_HOURS:
        raise InputError(
            f"{telemetry.title}: a forecast needs {_FEWEST_HOURS} hours of port counters that are read at least "
            f"hourly, and there are {len(times)}."
        )
    cut = times.iloc[int(_EARLIER_SHARE * len(times))]
    earlier, later = known[known["time"] < cut], known[known["time"] >= cut]
    scored, method = _method(earlier), _method(known)
    scores = {
        "method": scored,
        "test_from": cut.isoformat(),
        "port_hours": len(later),
        "mean_gbit_per_s": float(later["next"].mean()),
        "forecast": _errors(_predicted(scored, earlier, later), later["next"]),
        **{name: _errors(later[name], later["next"]) for name in ("last_hour", "last_reading")},
    }
    latest = hours.drop_duplicates(["device", "direction"], keep="last")
    coming = latest[["device", "direction", "time"]].assign(gbit_per_s=_predicted(method, known, latest))
    coming = coming.sort_values("gbit_per_s", ascending=False, kind="stable", ignore_index=True)
    return PortForecast(coming, scores, method)
