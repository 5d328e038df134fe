"""Each GPU's telemetry, derived from its server's state and from its bursts of errors."""

import numpy as np
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.twin import codes
from racktwin.twin.engine import constants
from racktwin.twin.physics.reliability import heat_hazard_factor
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.reliability.health.error_bursts import ACTIVE, AHEAD, COUNTERS, OVER, draw_bursts
from racktwin.twin.twin import Twin

_OFFSET_K, _NOISE_K, _NOISE_W = 1.5, 0.7, 0.02
_SCARRED_SHARE, _SCARS = 0.05, 50.0
"""GPUs that begin with corrected errors from their earlier life, and the mean of those."""


class Sensors:
    """The GPUs of a recording twin's first world. Call `update` after each step, and `read` when a reading is due.

    A GPU that fails, or is found failing, is replaced; `generation` counts that for each slot.
    """

    def __init__(self, twin: Twin, seed: int = 0) -> None:
        if not twin.site.faults.servers or not twin.state.log.shape[1]:
            raise ConfigError("Sensors need a twin that records, and a site with faults.servers = true.")
        layout, rng = twin.design.layout, np.random.default_rng([seed, 0])
        self.twin, self.seed, self.bursts = twin, seed, draw_bursts(twin, rng)
        self.server = np.repeat(np.arange(layout.servers), layout.gpus_of)
        self.slot = np.arange(layout.gpus) - (np.cumsum(layout.gpus_of) - layout.gpus_of)[self.server]
        self.generation = np.zeros(layout.gpus, int)
        self.failures: list[tuple[float, int, int]] = []
        """The time, the GPU and its generation."""
        self._offset_k = rng.normal(0.0, _OFFSET_K, layout.gpus)
        self._counts = np.zeros((len(COUNTERS), layout.gpus))
        self._counts[0] = np.rint(rng.exponential(_SCARS, layout.gpus)) * (rng.random(layout.gpus) < _SCARRED_SHARE)
        self._read_s = float(twin.now_s[0]) - DAY_S
        self.update()

    def would_fail(self, bursts: NDArray) -> NDArray[np.bool_]:
        """Say which bursts would end in a failure, were their servers to stay as hot as they are."""
        faults, gpu_c = self.twin.site.faults, self.twin.state.chip[0, constants.GPU_C, bursts["server"]]
        return bursts["fatal"] & (
            bursts["hazard"] <= heat_hazard_factor(gpu_c, faults.heat_reference_c, faults.heat_doubling_k)
        )

    def replace(self, gpu: int) -> None:
        self.generation[gpu] += 1
        self._counts[:, gpu] = 0.0
        self.bursts["status"][(self.bursts["gpu"] == gpu) & (self.bursts["status"] == ACTIVE)] = OVER

    def update(self) -> None:
        """Note the failures since the last call, and begin the bursts that are due. This empties the twin's log."""
        state, bursts = self.twin.state, self.bursts
        log = state.log[0, : state.clock["log_length"][0]]
        for event in log[log["what"] == constants.SERVER_FAILED]:
            ended = (
                bursts["fatal"]
                & (bursts["server"] == event["subject"])
                & (np.abs(bursts["end_s"] - event["time_s"]) < 0.01)
            )
            for gpu in bursts["gpu"][ended]:
                self.failures.append((float(event["time_s"]), int(gpu), int(self.generation[gpu])))
                self.replace(gpu)
        state.clock["log_length"][0] = 0
        due = np.flatnonzero((bursts["status"] == AHEAD) & (bursts["begin_s"] <= state.clock["now_s"][0]))
        real = bursts["warns"][due] & (~bursts["fatal"][due] | self.would_fail(bursts[due]))
        bursts["status"][due] = np.where(real, ACTIVE, OVER)

    def _trouble(self, now_s: float, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Count the errors since the last reading; return each GPU's XID code and its extra heat."""
        active = self.bursts["status"] == ACTIVE
        bursts, xid, heat_k = self.bursts[active], np.zeros(len(self.server)), np.zeros(len(self.server))
        from_s, to_s = np.maximum(bursts["begin_s"], self._read_s), np.minimum(bursts["end_s"], now_s)
        along = (0.5 * (from_s + to_s) - bursts["begin_s"]) / (bursts["end_s"] - bursts["begin_s"])
        shows = bursts["shows"] * np.where(bursts["fatal"], 0.2 + 0.8 * along.clip(0.0, 1.0), 1.0)[:, None]
        counts = rng.poisson(shows[:, :-1] * np.maximum(to_s - from_s, 0.0)[:, None] / DAY_S)
        np.add.at(self._counts.T, bursts["gpu"], counts[:, :-1])
        np.maximum.at(xid, bursts["gpu"], bursts["xid"] * (counts[:, -1] > 0))
        np.add.at(heat_k, bursts["gpu"], shows[:, -1] * (bursts["end_s"] > now_s))
        self.bursts["status"][active] = np.where(bursts["end_s"] > now_s, ACTIVE, OVER)
        return xid, heat_k

    def read(self) -> tuple[NDArray[np.int64], dict[str, NDArray]]:
        """Return the GPUs that are on, and their channels. `xid` holds only codes since the last reading."""
        state, now_s = self.twin.state, float(self.twin.now_s[0])
        rng, servers = np.random.default_rng([self.seed, 1, round(now_s)]), state.server[0]
        (xid, heat_k), self._read_s = self._trouble(now_s, rng), now_s
        group = {
            name: state.group[0][name][servers["group"]][self.server] for name in ("idle_w", "chip_k_per_w", "gpus")
        }
        dynamic_w = servers["dynamic_w"][self.server, self.slot]
        over_mean_w = dynamic_w - np.bincount(self.server, dynamic_w)[self.server] / group["gpus"]
        gpu_c = (
            state.chip[0, constants.MEAN_C, self.server] + group["chip_k_per_w"] * over_mean_w + self._offset_k + heat_k
        )
        channels = {
            "gpu_util": servers["milli_gpus"][self.server, self.slot] / codes.MILLI_PER_GPU,
            "gpu_w": np.round((group["idle_w"] + dynamic_w) * rng.normal(1.0, _NOISE_W, len(xid)), 1),
            "gpu_c": np.rint(gpu_c + rng.normal(0.0, _NOISE_K, len(xid))),
            "xid": xid,
            **dict(zip(COUNTERS, self._counts, strict=True)),
        }
        on = np.flatnonzero(~np.isin(servers["status"], (constants.OFF, constants.ASLEEP))[self.server])
        return on, {name: values[on] for name, values in channels.items()}
