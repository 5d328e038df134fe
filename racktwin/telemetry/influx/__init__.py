"""InfluxDB 1.x, 2.x and 3, through InfluxQL and line protocol, which all of them speak."""

from racktwin.telemetry.influx.pulling import pull
from racktwin.telemetry.influx.pushing import push
from racktwin.telemetry.influx.server import Server

__all__ = ["Server", "pull", "push"]
