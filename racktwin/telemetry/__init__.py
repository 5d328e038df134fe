"""The outside world as frames: file readers, synthetic inputs, scenarios and forecasts."""

from racktwin.telemetry.detect import read
from racktwin.telemetry.forecast import Forecaster, fit_forecaster
from racktwin.telemetry.reading import Reading
from racktwin.telemetry.scenario import Scenario, load_scenario

__all__ = ["Forecaster", "Reading", "Scenario", "fit_forecaster", "load_scenario", "read"]
