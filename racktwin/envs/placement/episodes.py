"""Episodes on several sites at once."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.episodes import Episodes, run_out
from racktwin.envs.multisite.recording import RecordingSim
from racktwin.envs.multisite.simulator import MultiSiteSim
from racktwin.envs.render import rack_picture
from racktwin.envs.snapshots import restore_arrays, save_arrays, save_twin
from racktwin.errors import ConfigError
from racktwin.telemetry.scenarios.loader import Scenario
from racktwin.twin import meter
from racktwin.twin.simulation import Controller

if TYPE_CHECKING:
    from racktwin.envs.placement.task import PlacementTask

TICK_S = 300.0


class MultiSiteEpisodes(Episodes):
    """Jobs arrive for `episode_days`; the episode then goes on until the last of them can have ended.

    With `controllers`, one for each site, it is a single world that records its run.
    """

    task: "PlacementTask"

    def __init__(
        self,
        task: "PlacementTask",
        scenario: Scenario,
        worlds: int = 1,
        tick_s: float = TICK_S,
        controllers: Sequence[Controller | None] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(task, scenario, worlds, **options)
        if list(scenario.sites) != list(task.sites):
            raise ConfigError(
                f"This task is for the sites {task.title}, but the scenario has {', '.join(scenario.sites)}."
            )
        if 3600.0 % self.step_s:
            raise ConfigError(f"A placement step must divide an hour, and {self.step_s:g} s does not.")
        self.ticks = math.ceil(self.step_s / tick_s)
        tick_s = self.step_s / self.ticks
        self.multisite = (
            RecordingSim(scenario, task.placer, tick_s, controllers)
            if controllers
            else MultiSiteSim(scenario, task.placer, worlds, tick_s, task.pausing)
        )
        drain_s = self.multisite.tables.drain_s
        self.length += math.ceil(drain_s / self.step_s)
        # Where the period is long enough, the last jobs end on real inputs too.
        if self.latest_start_s > 4 * drain_s:
            self.latest_start_s -= drain_s

    @property
    def readings(self) -> NDArray:
        return self.multisite.readings

    @property
    def site_readings(self) -> NDArray:
        return self.multisite.site_readings

    @property
    def hours(self) -> NDArray[np.int64]:
        """Return each world's hour of the period."""
        return np.minimum(
            (self.multisite.state.clock["now_s"] / 3600.0 + 1e-9).astype(int), len(self.multisite.state.forecast) - 1
        )

    def picture(self, world: int) -> NDArray[np.uint8]:
        """The sites stand above one another."""
        parts = [rack_picture(twin, world) for twin in self.multisite.twins]
        width = max(part.shape[1] for part in parts)
        return np.vstack(
            [np.pad(part, ((0, 16), (0, width - part.shape[1]), (0, 0)), constant_values=255) for part in parts]
        )

    def _begin(self, seeds: ArrayLike) -> None:
        usual = self.task.default_controls()
        action = np.array([usual[name] for name in self.task.placer.actions])
        self.multisite.reset(self.starts_s, seeds, self.arrivals_s, action)

    def _advance(self, actions: ArrayLike) -> NDArray[np.float64]:
        self.task.apply(self.multisite, actions)
        self.multisite.step(self.ticks)
        return meter.as_matrix(self.readings)

    def _observe(self) -> NDArray[np.float32]:
        placer_state = self.multisite.state
        load = (
            placer_state.load["busy_gpus"],
            placer_state.load["queued_gpus"],
            *self.multisite.placer.expected_gpus(),
            placer_state.clock["waiting"],
        )
        return self.task.observe(placer_state.forecast[self.hours], placer_state.places["gpus"], *load)

    def _run_out(self) -> NDArray:
        multisite, last = self.multisite, self.multisite.site_readings.copy()
        left = multisite.together(
            [run_out(*pair) for pair in zip(multisite.twins, multisite.tables.overheads, strict=True)]
        )
        multisite.site_readings = last
        return left

    def _save(self) -> tuple[Any, ...]:
        multisite = self.multisite
        return (
            multisite.placer.save(),
            save_arrays(multisite, ("readings", "site_readings"), {}),
            [save_twin(twin) for twin in multisite.twins],
        )

    def _restore(self, saved: tuple[Any, ...]) -> None:
        placer, readings, twins = saved
        self.multisite.placer.restore(placer)
        restore_arrays(self.multisite, readings)
        for twin, arrays in zip(self.multisite.twins, twins, strict=True):
            restore_arrays(twin.state, arrays)
