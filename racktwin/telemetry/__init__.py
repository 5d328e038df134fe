"""The outside world as frames: readers, synthetic inputs, scenarios, forecasts, replay and calibration.

`racktwin.telemetry.influx` talks to InfluxDB.
"""

from racktwin.telemetry.detect import read
from racktwin.telemetry.fitting.calibration import Calibrated, calibrate
from racktwin.telemetry.fitting.replaying import Replay, replay
from racktwin.telemetry.forecast import Forecaster, fit_forecaster
from racktwin.telemetry.opening import read_telemetry
from racktwin.telemetry.reading import Reading
from racktwin.telemetry.scenario import Scenario, load_scenario

__all__ = [
    "Calibrated",
    "Forecaster",
    "Reading",
    "Replay",
    "Scenario",
    "calibrate",
    "fit_forecaster",
    "load_scenario",
    "read",
    "read_telemetry",
    "replay",
]
