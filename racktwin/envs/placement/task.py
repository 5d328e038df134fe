"""`racktwin/Placement-v0`: steer where and when jobs start. Its spaces and reward are described in docs/envs.md."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs import kernels
from racktwin.envs.episodes import Episodes, drained
from racktwin.envs.multisite.placer import FIRST_PRICE, PRICE_EDGES_H
from racktwin.envs.multisite.simulator import MultiSiteSim
from racktwin.envs.render import rack_picture
from racktwin.envs.task import Task, Variable
from racktwin.errors import ConfigError
from racktwin.telemetry import Scenario
from racktwin.twin import Site, meter

LONGEST_JOB_HOURS = 72.0
TICK_S = 300.0
_SEEN_EDGES_H = (0, 2, 6, 12, 24, 48, 96)
_BLOCKS = [f"{first}_{end}h" for first, end in pairwise(_SEEN_EDGES_H)]
_BOOKED_HOURS = [3, 12, 24]
_MEANS = np.stack(
    [np.isin(np.arange(_SEEN_EDGES_H[-1]), range(*b)) / (b[1] - b[0]) for b in pairwise(_SEEN_EDGES_H)], 1
)


class PlacementTask(Task):
    """Minimise the carbon of several sites. Each has the same observations and actions, so a policy fits any number."""

    name = "placement"
    env_id = "racktwin/Placement-v0"
    observations = (
        *(Variable(f"carbon_{block}", 0, 900) for block in _BLOCKS),
        *(Variable(f"over_mean_{block}", -150, 150) for block in _BLOCKS),
        Variable("under_dirtiest", 0, 250),
        Variable("over_cleanest", 0, 250),
        Variable("busy_share", 0.3, 1),
        Variable("queued_share", 0, 0.1),
        *(Variable(f"running_{hour}h", 0.2, 1) for hour in _BOOKED_HOURS),
        *(Variable(f"booked_{hour}h", 0.3, 1) for hour in _BOOKED_HOURS),
        Variable("fleet_busy_share", 0.4, 1),
        Variable("fleet_booked_share", 0.4, 1),
        Variable("jobs_waiting_root", 0, 1),
    )
    actions = (
        Variable("carbon_weight", 0, 2),
        Variable("delay_price", -1, 3),
        Variable("overbooking", -0.1, 0.7),
        Variable("scarcity", -0.5, 1.5),
        Variable("scarce_below", -2, 2),
        Variable("crowding_price", -40, 100),
        Variable("price", -60, 60),
        *(Variable(f"price_{first}_{end}h", -400, 400) for first, end in pairwise(PRICE_EDGES_H)),
    )
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "carbon": ("co2e_kg",),
        "transfer": ("transfer_co2e_kg",),
        "late": ("late_co2e_kg",),
        "delay": ("delay_job_h",),
    }
    default_name = "round-robin"
    main_actions = FIRST_PRICE
    step_s = 3600.0
    episode_days = 14.0
    unit = "kg CO2e"
    per_kwh = 0.4

    def __init__(
        self, sites: Mapping[str, Site], weights: Mapping[str, float] | None = None, pausing: bool = False
    ) -> None:
        self.pausing = pausing
        super().__init__(sites, weights)

    def default_weights(self) -> dict[str, float]:
        """A late job is charged its carbon twice more. A delay within the deadline is free."""
        return {"carbon": 1.0, "transfer": 1.0, "late": 2.0, "delay": 0.0}

    def default_controls(self) -> dict[str, float]:
        """With no weight on carbon, a job starts at once on its own site, or on another if that is full."""
        return {scale.name: 0.0 for scale in self.actions} | {"delay_price": 1.0, "overbooking": 0.7}

    def credits(self) -> dict[str, tuple[str, float]]:
        return {"carbon": ("work_kwh", self.per_kwh)}

    def to_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """A control is one value, one for each world, or an array by world and site."""
        by_site = {
            name: np.asarray(value)[..., None] if np.ndim(value) < 2 else value for name, value in controls.items()
        }
        action = np.atleast_2d(super().to_action(**by_site))
        worlds = action.shape[:-2]
        return np.broadcast_to(action, (*worlds, len(self.sites), len(self.actions))).reshape(*worlds, -1)

    def observe(
        self,
        ahead: NDArray,
        gpus: NDArray,
        busy: NDArray,
        queued: NDArray,
        running: NDArray,
        booked: NDArray,
        waiting: NDArray,
    ) -> NDArray[np.float32]:
        """Return observations from arrays by world and site; `ahead`, `running` and `booked` go on by hour."""
        blocks, day = ahead @ _MEANS, ahead[:, :, :24].mean(axis=2, keepdims=True)
        running, booked = running[:, :, _BOOKED_HOURS], booked[:, :, _BOOKED_HOURS]
        own = np.concatenate([busy[..., None], queued[..., None], running, booked], 2) / gpus[:, None]
        multisite = np.stack([busy.sum(axis=1), booked[:, :, 1].sum(axis=1), waiting], axis=1) / gpus.sum()
        multisite[:, 2] **= 0.5
        parts = (
            blocks,
            blocks - blocks.mean(axis=1, keepdims=True),
            day.max(axis=1, keepdims=True) - day,
            day - day.min(axis=1, keepdims=True),
            own,
            multisite[:, None].repeat(len(gpus), axis=1),
        )
        return self.scaled(np.concatenate(parts, axis=2).reshape(-1, len(self.observations)))

    def named(self, observations: NDArray) -> dict[str, NDArray]:
        """Each has a last axis of sites."""
        return super().named(observations.reshape(*observations.shape[:-1], len(self.sites), -1))


class MultiSiteEpisodes(Episodes):
    """Jobs arrive for `episode_days`; the episode then goes on until the last of them can have ended."""

    task: PlacementTask

    def __init__(
        self, task: PlacementTask, scenario: Scenario, worlds: int = 1, tick_s: float = TICK_S, **options: Any
    ) -> None:
        super().__init__(task, scenario, worlds, **options)
        if list(scenario.sites) != list(task.sites):
            raise ConfigError(
                f"This task is for the sites {task.title}, but the scenario has {', '.join(scenario.sites)}."
            )
        if 3600.0 % self.step_s:
            raise ConfigError(f"A placement step must divide an hour, and {self.step_s:g} s does not.")
        self.ticks = math.ceil(self.step_s / tick_s)
        self.multisite = MultiSiteSim(scenario, worlds, self.step_s / self.ticks, task.pausing)
        drain_s = self.multisite.tables.drain_s
        self.length += math.ceil(drain_s / self.step_s)
        # Where the period is long enough, the last jobs end on real inputs too.
        if self.latest_start_s > 4 * drain_s:
            self.latest_start_s -= drain_s

    @property
    def readings(self) -> NDArray:
        return self.multisite.readings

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
        self.multisite.reset(
            self.starts_s, seeds, self.arrivals_s, np.array(list(self.task.default_controls().values()))
        )

    def _advance(self, actions: ArrayLike) -> NDArray[np.float64]:
        given, action, task = np.array(actions, np.float64, order="C"), self.multisite.state.action, self.task
        rows = action.reshape(-1, len(task.actions))
        if given.shape != (self.worlds, action[0].size) or not kernels.unscale(
            given.reshape(rows.shape), task.middle, task.half, rows
        ):
            raise task.refusal(given)
        self.multisite.step(self.ticks)
        return meter.as_matrix(self.readings)

    def _observe(self) -> NDArray[np.float32]:
        placer_state = self.multisite.state
        load = (
            placer_state.load["busy_gpus"],
            placer_state.load["queued_gpus"],
            placer_state.running,
            placer_state.booked,
            placer_state.clock["waiting"],
        )
        return self.task.observe(placer_state.forecast[self.hours], placer_state.places["gpus"], *load)

    def _drain(self) -> NDArray:
        multisite, last = self.multisite, self.multisite.site_readings.copy()
        left = multisite.together(
            [drained(*pair) for pair in zip(multisite.twins, multisite.tables.overheads, strict=True)]
        )
        multisite.site_readings = last
        return left
