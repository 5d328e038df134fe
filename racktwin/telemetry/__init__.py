"""The outside world as frames: file readers, synthetic inputs and scenarios."""

from racktwin.telemetry.detect import read
from racktwin.telemetry.reading import Reading
from racktwin.telemetry.scenario import Scenario, load_scenario

__all__ = ["Reading", "Scenario", "load_scenario", "read"]
