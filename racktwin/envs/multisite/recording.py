"""One world of several sites that keeps what `simulate` reports, and in which each site may have a controller."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.multisite.placer import AnyPlacer
from racktwin.envs.multisite.simulator import MultiSiteSim
from racktwin.telemetry import Scenario
from racktwin.twin import Run, codes
from racktwin.twin.batch_parts import Part
from racktwin.twin.simulation import Controller, collect

_INSTANT_S = 0.001


class RecordingSim(MultiSiteSim):
    """Controllers act before every tick. `readings` hold only the last tick, beside the placer's counts."""

    def __init__(
        self, scenario: Scenario, placer: type[AnyPlacer], tick_s: float, controllers: Sequence[Controller | None]
    ) -> None:
        super().__init__(scenario, placer, 1, tick_s, pausing=False, record=True)
        # Jobs are carried in at once, so that no energy is charged to them from before the run.
        self.carry_in_s = _INSTANT_S
        self._scenario, self._controllers = scenario, controllers
        self._steps: list[list[NDArray]] = [[] for _ in self.twins]
        self._stored_kwh = [0.0 for _ in self.twins]

    def _clear_meters(self) -> None:
        """Controllers read the last tick's, and `Twin.step` clears them."""

    def _advance(self, s: int, part: Part, worlds: NDArray, carry_in: bool) -> None:
        twin = self.twins[s]
        if carry_in:
            twin.step(self.carry_in_s)
            # Their time before the run was spent running, and is no wait.
            for jobs in (twin.state.running, twin.state.queue):
                jobs["submit_s"] = jobs["submit_s"].clip(0.0)
            self._stored_kwh[s] = float(twin.stored_heat_kwh()[0])
            return
        if controller := self._controllers[s]:
            controller(twin)
        self._steps[s].append(twin.step(self.tick_s).copy())

    def runs(self) -> dict[str, Run]:
        """Return each site's run so far. A job that the placer still holds is waiting at its home."""
        unsent = np.all([twin.state.ledger[0, :-2]["status"] == codes.UNSEEN for twin in self.twins], axis=0)
        runs = {}
        for s, (name, (_, inputs)) in enumerate(self._scenario.sites.items()):
            due_here = unsent & (self.tables.jobs["home"] == s)
            run = collect(self.twins[s], np.concatenate(self._steps[s]), self._stored_kwh[s], due_here)
            runs[name] = replace(run, inputs=inputs)
        return runs
