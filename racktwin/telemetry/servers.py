"""InfluxDB and Prometheus behind one interface. An address with a bucket is InfluxDB's."""

import pandas as pd

from racktwin.telemetry.influx import client as influx
from racktwin.telemetry.influx import reader as influx_reader
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import OWN_MEASUREMENT
from racktwin.telemetry.prometheus import reader as prometheus_reader
from racktwin.telemetry.prometheus.client import Prometheus
from racktwin.telemetry.pulling.puller import Puller

AnyServer = influx.Server | Prometheus


def connect(url: str, bucket: str | None, token: str | None = None, timeout_s: float = 120.0) -> AnyServer:
    return influx.Server(url, bucket, token, timeout_s=timeout_s) if bucket else Prometheus(url, token, timeout_s)


def puller(server: AnyServer, mapping: Map, every_s: int | None = None) -> Puller:
    if isinstance(server, Prometheus):
        return prometheus_reader.PrometheusPuller(server, mapping, every_s)
    return influx_reader.InfluxPuller(server, mapping, every_s)


def hourly_means(server: AnyServer, column: str, mapping: Map, start: pd.Timestamp, end: pd.Timestamp) -> pd.Series:
    """Return the series that the map names for a column, or else that has its name, under the name that was asked."""
    if isinstance(server, Prometheus):
        name = mapping.setting(column) or column
        return prometheus_reader.hourly_means(server, name, start, end).rename(name)
    name = mapping.setting(column) or f"{OWN_MEASUREMENT}.{column}"
    return influx_reader.hourly_means(server, name, start, end).rename(name)
