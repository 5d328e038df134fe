"""The twin's GPU telemetry as a table, with its failures. All of it is simulated."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.telemetry.failures.fleet import SIMULATED, Fleet
from racktwin.telemetry.failures.model import FailureModel, load_model
from racktwin.twin import Inputs, Site, Twin, load_site
from racktwin.twin.reliability.health.sensors import Sensors

STEP_S = 3600.0
MAX_READINGS = 30_000_000
_DCGM = {
    "gpu_util": ("GPU_UTIL", 100.0),
    "gpu_w": ("POWER_USAGE", 1.0),
    "gpu_c": ("GPU_TEMP", 1.0),
    "xid": ("XID_ERRORS", 1.0),
    "ecc_corrected": ("ECC_SBE_AGG_TOTAL", 1.0),
    "ecc_uncorrected": ("ECC_DBE_AGG_TOTAL", 1.0),
    "remapped_correctable": ("CORRECTABLE_REMAPPED_ROWS", 1.0),
    "remapped_uncorrectable": ("UNCORRECTABLE_REMAPPED_ROWS", 1.0),
    "pcie_replays": ("PCIE_REPLAY_COUNTER", 1.0),
    "nvlink_errors": ("NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", 1.0),
    "throttled_s": ("THERMAL_VIOLATION", 1e9),
}


def failing_twin(site: Site, inputs: Inputs, seed: int) -> Sensors:
    """Return the sensors of a twin in which servers fail."""
    return Sensors(Twin(load_site(site, {"faults.servers": True}), inputs, seed=seed, record=True), seed)


def emit(site: Site, inputs: Inputs, every_hours: int = 6, seed: int = 0, progress: Progress | None = None) -> Fleet:
    """Run a site with failures and no maintenance, and read every GPU at this interval."""
    sensors, steps, parts = failing_twin(site, inputs, seed), int(inputs.duration_s / STEP_S), []
    if not 1 <= every_hours <= steps or steps // every_hours * len(sensors.server) > MAX_READINGS:
        raise ConfigError(
            f"A reading every {every_hours} h of {len(sensors.server):,} GPUs over {steps:,} h must make from 1 to "
            f"{MAX_READINGS:,} rows. Change --every-hours or --days."
        )
    for step in range(1, steps + 1):
        sensors.twin.step(STEP_S)
        sensors.update()
        if step % every_hours == 0:
            on, channels = sensors.read()
            keys = {"time": step * STEP_S, "gpu": on, "generation": sensors.generation[on], "failure": np.int8(0)}
            parts.append(pd.DataFrame(keys | {name: values.astype(np.float32) for name, values in channels.items()}))
            if progress:
                progress(step / steps)
    failures = pd.DataFrame(sensors.failures, columns=["time", "gpu", "generation"]).assign(failure=np.int8(1))
    frame = pd.concat([*parts, failures] if len(failures) else parts).sort_values(
        "time", kind="stable", ignore_index=True
    )
    which, devices = pd.factorize(frame.pop("generation") * len(sensors.server) + frame.pop("gpu"))
    generation, gpu = np.divmod(devices.to_numpy(), len(sensors.server))
    names = _names(sensors, gpu, generation)
    frame["time"] = (inputs.start + pd.to_timedelta(frame["time"].round(), unit="s")).dt.as_unit("us")
    frame.insert(1, "device", pd.Categorical.from_codes(which, list(names)))
    return Fleet(frame, hosts=names, title=f"simulated GPUs of {site.name}")


def _names(sensors: Sensors, gpus: NDArray, generations: NDArray) -> dict[str, str]:
    """Return each GPU's name and its server's."""
    places = zip(sensors.server[gpus] + 1, sensors.slot[gpus], generations, strict=True)
    return {f"{SIMULATED}{server}-{slot}-{generation}": f"server-{server}" for server, slot, generation in places}


def in_dcgm_names(fleet: Fleet) -> pd.DataFrame:
    """Return emitted telemetry as dcgm-exporter names and scales it. An XID code stays set, as it does there."""
    frame = fleet.frame
    frame = frame.assign(xid=frame["xid"].replace(0.0, np.nan).groupby(frame["device"]).ffill().fillna(0.0))
    values = {f"DCGM_FI_DEV_{name}": frame[own].astype(float).round(3) * scale for own, (name, scale) in _DCGM.items()}
    labels = {"time": frame["time"], "Hostname": frame["device"].map(fleet.hosts), "UUID": frame["device"]}
    return pd.DataFrame(labels | values | {"failure": frame["failure"]})


@cache
def shipped_model() -> FailureModel:
    """Return a model of the twin's own GPUs, for demonstrations. It knows nothing of real ones."""
    return load_model(Path(__file__).with_name("shipped"))
