"""InfluxDB 1.x, 2.x and 3, through InfluxQL and line protocol, which all of them speak."""

from racktwin.telemetry.influx.client import Server
from racktwin.telemetry.influx.reader import pull
from racktwin.telemetry.influx.writer import push

__all__ = ["Server", "pull", "push"]
