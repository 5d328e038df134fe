"""Writing telemetry to InfluxDB in Racktwin's own layout: one measurement, a `device` tag, a field a channel."""

import pandas as pd

from racktwin.progress import Progress
from racktwin.telemetry.influx.client import Server
from racktwin.telemetry.measured.cleaning import channels_of
from racktwin.telemetry.measured.points import OWN_MEASUREMENT, encode_device

_BATCH_ROWS = 5000


def _series_key(device: str) -> str:
    tag = encode_device(device).replace(",", r"\,").replace("=", r"\=").replace(" ", r"\ ")
    return f"{OWN_MEASUREMENT},device={tag}" if device else OWN_MEASUREMENT


def lines(frame: pd.DataFrame) -> list[str]:
    """Return rows as line protocol. Every field is a float, so none changes its type; what is missing is left out."""
    names, devices = channels_of(frame), frame["device"].tolist() if "device" in frame else [""] * len(frame)
    keys = {device: _series_key(device) for device in set(devices)}
    fields = (
        ",".join(f"{name}={value!r}" for name, value in zip(names, row, strict=True) if value - value == 0)
        for row in frame[names].to_numpy(float).tolist()
    )
    times_ns = frame["time"].dt.as_unit("ns").astype("int64").tolist()
    return [f"{keys[device]} {own} {ns}" for device, own, ns in zip(devices, fields, times_ns, strict=True) if own]


def push(server: Server, frame: pd.DataFrame, progress: Progress | None = None) -> int:
    """Write telemetry to InfluxDB. Doing so again changes nothing.

    Args:
        server: Where to write.
        frame: `time`, perhaps `device`, and channels, as in a `Reading`.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        The number of rows written.
    """
    written = 0
    for first in range(0, len(frame), _BATCH_ROWS):
        if batch := lines(frame.iloc[first : first + _BATCH_ROWS]):
            server.write(batch)
        written += len(batch)
        if progress:
            progress(min((first + _BATCH_ROWS) / len(frame), 1.0))
    return written
