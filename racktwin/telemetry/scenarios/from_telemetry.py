"""A measured period as the inputs of a run, for asking what another policy would have done."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.telemetry.calibration import predictions
from racktwin.telemetry.calibration.observations import WEATHER, Observations
from racktwin.telemetry.calibration.replay import fitting_size
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.scenarios.align import held_means
from racktwin.twin import Site
from racktwin.twin.inputs import Origin


@dataclass
class MeasuredPeriod:
    """Telemetry, and the site at its size. The load becomes a share of the GPUs' range, so fans and caps act."""

    reading: Reading
    observations: Observations
    site: Site
    warnings: list[str]

    @classmethod
    def of(cls, site: Site, reading: Reading) -> "MeasuredPeriod":
        observations = Observations.of(reading)
        return cls(reading, observations, *fitting_size(site, observations))

    @property
    def span(self) -> tuple[pd.Timestamp, pd.Timestamp]:
        times = self.observations.site.index
        return times[0], times[-1] + pd.Timedelta(seconds=self.observations.step_s)

    def _on_grid(self, values: NDArray, start: pd.Timestamp, cells: int, cell_s: float) -> NDArray[np.float64]:
        """Each row holds until the next, across gaps too."""
        return held_means((self.observations.site.index - start).total_seconds().to_numpy(), values, cells, cell_s)

    def weather(self, start: pd.Timestamp, cells: int, cell_s: float) -> tuple[dict[str, NDArray], Origin] | None:
        """Return the measured weather, if there is any."""
        if not set(WEATHER) & set(self.observations.measured):
            return None
        columns = {
            name: self._on_grid(self.observations.site[name].to_numpy(), start, cells, cell_s) for name in WEATHER
        }
        return columns, Origin(
            self.reading.title, notes=tuple(note for note in self.observations.notes if "bulb" in note)
        )

    def load(self, start: pd.Timestamp, cells: int, cell_s: float) -> tuple[NDArray[np.float64], Origin]:
        """Return the load."""
        shares, warnings = predictions.it_load(self.site, self.observations), list(self.warnings)
        covered = len(shares) * self.observations.step_s / (cells * cell_s)
        if covered < 0.95:
            warnings.append(f"The telemetry covers {covered:.0%} of the run; in its gaps the last reading holds.")
        if self.observations.load.endswith("_kw") and (beyond := np.isin(shares, (0.0, 1.0)).mean()) > 0.05:
            warnings.append(
                f"For {beyond:.0%} of the time the measured load lies outside what the site's servers can draw."
            )
        origin = Origin(
            self.reading.title,
            notes=(f"the measured {self.observations.load}, spread evenly over the GPUs",),
            warnings=tuple(warnings),
        )
        return self._on_grid(shares, start, cells, cell_s).clip(0.0, 1.0), origin
