"""What maintenance can do in a twin: mark servers as risky, drain them for service, and retime checkpoints."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from racktwin.twin.engine import constants
from racktwin.twin.engine.reliability.maintenance import list_allocations
from racktwin.twin.reliability.health.error_bursts import ACTIVE
from racktwin.twin.reliability.health.sensors import Sensors


@dataclass(frozen=True)
class Running:
    """The running jobs' records, and for each part of one its place among them and its server."""

    runs: NDArray
    run: NDArray[np.int64]
    server: NDArray[np.int64]

    def sum(self, by_server: NDArray) -> NDArray[np.float64]:
        """Add up a figure of servers for each job."""
        return np.bincount(self.run, by_server[self.server], len(self.runs)).astype(float)


class Technicians:
    """A drained server is inspected. If a GPU in it has begun to fail, that is found, and repaired in the time that
    the failure would have needed. Otherwise the server is back after `faults.inspection_hours`."""

    def __init__(self, sensors: Sensors) -> None:
        self.sensors, self.twin = sensors, sensors.twin
        self.back_s = np.full(self.twin.design.layout.servers, -np.inf)
        """When each server returns from service, or last did."""
        self.mended, self.false_alarms, self.inspection_gpu_h = 0, 0, 0.0
        self.foresight_s = 0.0
        """Inspections also find the failures that lie this far ahead and show no sign."""
        self._mended: dict[int, tuple[int, float]] = {}
        self._foreseen = np.zeros(len(sensors.bursts), bool)
        self._inspected = np.zeros(len(self.back_s), bool)
        self._pairs = np.zeros((self.twin.state.allocation.shape[1], 2), np.int64)

    @property
    def draining(self) -> NDArray[np.bool_]:
        return self.twin.state.server[0]["maintenance_flags"] & constants.DRAINING != 0

    @property
    def available(self) -> NDArray[np.bool_]:
        """Say which servers are neither off nor being drained."""
        return (self.twin.state.server[0]["status"] != constants.OFF) & ~self.draining

    def running(self) -> Running:
        state = self.twin.state
        runs = state.running[0, : state.jobs["runs_used"][0]]
        run, server = self._pairs[: list_allocations(runs, state.allocation[0], self._pairs)].T
        return Running(runs, run, server)

    def coming(self) -> NDArray[np.int64]:
        """Return the bursts that an inspection would find now."""
        bursts, now_s = self.sensors.bursts, self.twin.now_s[0]
        self._foreseen |= (bursts["end_s"] < now_s + self.foresight_s) & self.sensors.would_fail(bursts)
        seen = (bursts["status"] == ACTIVE) | self._foreseen
        return np.setdiff1d(np.flatnonzero(seen & bursts["fatal"] & (bursts["end_s"] > now_s)), list(self._mended))

    def _inspect(self, server: int, found: NDArray) -> None:
        bursts, now_s = self.sensors.bursts, self.twin.now_s[0]
        hours = self.twin.site.faults.inspection_hours
        self.back_s[server] = now_s + (bursts["repair_s"][found].max() if len(found) else 3600.0 * hours)
        for at in found:
            self._mended[int(at)] = (server, bursts["end_s"][at])
            self.sensors.replace(bursts["gpu"][at])
        self.mended += len(found)
        if not len(found):
            self.false_alarms += 1
            self.inspection_gpu_h += hours * self.twin.design.layout.gpus_of[server]

    def order(self, risky: NDArray, drain: NDArray, hazard: NDArray, step_s: float) -> None:
        """Give the orders for the next step: two masks of servers, and each run's hazard as a multiple of the usual."""
        servers, now_s = self.twin.state.server[0], self.twin.now_s[0]
        out, coming = servers["off_for"] & constants.SERVICED != 0, self.coming()
        for server in np.flatnonzero(out & ~self._inspected).tolist():
            self._inspect(server, coming[self.sensors.bursts["server"][coming] == server])
        over = (out & (self.back_s <= now_s)) | (~out & (servers["off_for"] & constants.BROKEN != 0))
        self._inspected = out & ~over
        flags = (
            constants.RISKY * risky
            + constants.DRAINING * ((self.draining | drain) & ~over)
            + (servers["maintenance_flags"] & constants.DRAIN_TIMED)
        )
        for server, end_s in self._mended.values():
            flags[server] |= constants.MENDED * (now_s <= end_s < now_s + step_s)
        servers["maintenance_flags"] = flags
        self.twin.state.running[0]["hazard"][: len(hazard)] = hazard
        self.twin.state.cluster["maintenance_pending"] = 1
