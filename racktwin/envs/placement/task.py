"""`racktwin/Placement-v0` and `-v1`: steer where and when jobs start, across several sites."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.config import read_toml
from racktwin.envs.episodes import TaskInputs, with_flexibility
from racktwin.envs.multisite.placer import AnyPlacer, Placer
from racktwin.envs.multisite.schedule import SPAN_PRICES
from racktwin.envs.multisite.simulator import MultiSiteSim
from racktwin.envs.multisite.v0.placer import OverbookingPlacer
from racktwin.envs.placement.episodes import MultiSiteEpisodes
from racktwin.envs.placement.rolling_lp import RollingLp, RollingLpV1
from racktwin.envs.placement.rule import Greedy, GreedyV1
from racktwin.envs.rule import Observed
from racktwin.envs.shifts import FAILED_CHILLER, HEAT_WAVE, OTHER_GRID, WORSE_FORECAST
from racktwin.envs.task import Task, Variable, positions
from racktwin.errors import ConfigError
from racktwin.telemetry import Scenario
from racktwin.twin import Site, meter

_LONG_QUEUE = 0.15
"""The safety layer takes over when a site's own queue wants this share of its GPUs, since jobs then run late."""
_MOST_PLOTTED = 6
_SEEN_EDGES_H = (0, 2, 6, 12, 24, 48, 96)
_BLOCKS = [f"{first}_{end}h" for first, end in pairwise(_SEEN_EDGES_H)]
_BOOKED_HOURS = [3, 12, 24]
_MEANS = np.stack(
    [np.isin(np.arange(_SEEN_EDGES_H[-1]), range(*b)) / (b[1] - b[0]) for b in pairwise(_SEEN_EDGES_H)], 1
)


class PlacementTask(Task):
    """Minimise the carbon of several sites. Each has the same observations and actions, so a policy fits any number.

    A placer books each job on the site and hour with the best score, and the action sets the prices in that score.

    Actions: 25 numbers from -1 to 1 for each site, which stand for the ranges in `actions`. They are the weight of
    carbon, the share by which a site may be overbooked, and prices in grams for each GPU-hour: on waiting, on clean or
    crowded hours, and on each span of hours ahead.

    Observations: 25 numbers for each site, scaled by the ranges in `observations`. They are its carbon forecast (g for
    each kWh of IT) alone and against the other sites', and the shares of GPUs that are busy, queued and booked.

    Reward: minus the weighted `terms`, in kg CO2e, with a refund for work done. Steps are an hour. Jobs arrive for 14
    days, and the episode is cut off once they can all have ended.

    Args:
        sites: The sites by name.
        weights: What a unit of `carbon` (kg), `transfer` (kg), `late` (kg of late jobs) or `delay` (job-hours)
            counts for.
        pausing: Whether a running job may be stopped, and resumed later or elsewhere.
    """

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
        *(Variable(name, -400, 400) for name in SPAN_PRICES),
    )
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "carbon": ("co2e_kg",),
        "transfer": ("transfer_co2e_kg",),
        "late": ("late_co2e_kg",),
        "delay": ("delay_job_h",),
    }
    constraints = ("over_limit_kwh", "overheat_c_h", "unserved_gpu_h", "jobs_late", "delay_job_h")
    default_name = "round-robin"
    main_actions = len(actions) - len(SPAN_PRICES)
    placer: ClassVar[type[AnyPlacer]] = OverbookingPlacer
    step_s = 3600.0
    episode_days = 14.0
    unit = "kg CO2e"
    per_kwh = 0.4
    default_source = "three-sites"
    longest_job_hours = 72.0
    rule = Greedy
    optimiser = RollingLp
    settings = read_toml(Path(__file__).with_name("settings.toml"))
    carries_over = True
    evaluation_days = 14.0
    shifts = (HEAT_WAVE, FAILED_CHILLER, WORSE_FORECAST, OTHER_GRID)
    objective_text = "all sites' carbon and that of moving data, with a late job's charged twice more"
    score_columns: ClassVar = {
        "Carbon saved": ("carbon_saving", ".2%"),
        "Of the LP's": ("share_of_bound", ".0%"),
        "Of the planner's": ("share_of_planner", ".0%"),
        "Completion time": ("completion_change", "+.0%"),
        "Late": ("late_share", ".2%"),
    }
    plotted_by = "carbon_g_per_kwh"

    def __init__(
        self, sites: Mapping[str, Site], weights: Mapping[str, float] | None = None, pausing: bool = False
    ) -> None:
        self.pausing = pausing
        super().__init__(sites, weights)

    @classmethod
    def from_scenario(cls, scenario: Scenario, **options: Any) -> tuple[Self, Scenario]:
        return cls({name: site for name, (site, _) in scenario.sites.items()}, **options), scenario

    def episodes(self, period: TaskInputs, worlds: int = 1, **options: Any) -> MultiSiteEpisodes:
        if not isinstance(period, Scenario):
            raise ConfigError(f"The {self.name} task runs on a Scenario, not on {type(period).__name__}.")
        return MultiSiteEpisodes(self, with_flexibility(type(self), period), worlds, **options)

    def default_weights(self) -> dict[str, float]:
        """A late job is charged its carbon twice more. A delay within the deadline is free."""
        return {"carbon": 1.0, "transfer": 1.0, "late": 2.0, "delay": 0.0}

    def default_controls(self) -> dict[str, float]:
        """With no weight on carbon, a job starts at once on its own site, or on another if that is full."""
        return dict.fromkeys(self.placer.actions, 0.0) | {"delay_price": 1.0, "overbooking": 0.7}

    def credits(self) -> dict[str, tuple[str, float]]:
        return {"carbon": ("work_kwh", self.per_kwh)}

    def near_limit(self, seen: Observed) -> NDArray[np.bool_]:
        """Say where some site's own queue wants more than 15% of its GPUs."""
        return seen["queued_share"].max(axis=-1) > _LONG_QUEUE

    @cached_property
    def _action_columns(self) -> NDArray[np.int64]:
        return positions(self.actions, self.placer.actions, "`apply` and `default_controls`")

    @cached_property
    def _observed_columns(self) -> NDArray[np.int64]:
        return positions(self.observations, [one.name for one in PlacementTask.observations], "`observe`")

    def apply(self, sites: MultiSiteSim, actions: ArrayLike) -> None:
        """Give the placer each world's row of scaled actions. Values beyond -1 and +1 are clipped."""
        self.set_action(sites.placer.action, actions)

    def set_action(self, own_units: NDArray[np.float64], actions: ArrayLike) -> None:
        """Write scaled actions to a placer's array of them, which is by world, site and `placer.actions`."""
        self._unscale(actions, self._action_columns, own_units.reshape(-1, len(self.placer.actions)))

    def to_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """Return the scaled action for these controls. Each is one value, or an array by world or by world and site."""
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
        fleet = np.stack([busy.sum(axis=1), booked[:, :, 1].sum(axis=1), waiting], axis=1) / gpus.sum()
        fleet[:, 2] **= 0.5
        # In the order of `PlacementTask.observations`.
        parts = (
            blocks,
            blocks - blocks.mean(axis=1, keepdims=True),
            day.max(axis=1, keepdims=True) - day,
            day - day.min(axis=1, keepdims=True),
            own,
            fleet[:, None].repeat(len(gpus), axis=1),
        )
        return self.scaled(
            np.concatenate(parts, axis=2)[..., self._observed_columns].reshape(-1, len(self.observations))
        )

    def named(self, observations: NDArray) -> dict[str, NDArray]:
        """Return scaled observations by name and in their own units, each with a last axis of sites."""
        return super().named(observations.reshape(*observations.shape[:-1], len(self.sites), -1))

    def plotted_inputs(self, readings: NDArray) -> dict[str, dict[str, NDArray]]:
        return {
            "grid, g/kWh": dict(zip(list(self.sites)[:_MOST_PLOTTED], readings["carbon_g_per_kwh"].T, strict=False))
        }

    def plotted(self, readings: NDArray, controls: Mapping[str, NDArray]) -> dict[str, NDArray]:
        labels = [f"GPUs busy, {site}" for site in list(self.sites)[:_MOST_PLOTTED]]
        busy = dict(zip(labels, readings["gpus_busy"].T, strict=False))
        return busy | {"kg CO2e an hour": meter.per_hour(readings, "co2e_kg").sum(axis=1)}


class PlacementTaskV1(PlacementTask):
    """The same task on the placer that `simulate` and the service use, which never overbooks.

    A booking reserves a job's whole time limit. In place of `overbooking`, a site's 26 actions have a further price on
    a short job's wait, and one on a start at the last minute. No job's true duration shows, and the last reward is that
    of one step.
    """

    env_id = "racktwin/Placement-v1"
    drain_in_reward = False
    flexible_by_limit = True
    actions = (
        Variable("carbon_weight", 0, 2),
        Variable("delay_price", -1, 3),
        Variable("short_delay_price", -2, 4),
        Variable("last_minute_price", 0, 60),
        Variable("scarcity", -0.5, 1.5),
        Variable("scarce_below", -2, 2),
        Variable("crowding_price", -40, 100),
        Variable("price", -60, 60),
        *(Variable(name, -400, 400) for name in SPAN_PRICES),
    )
    main_actions = len(actions) - len(SPAN_PRICES)
    placer = Placer
    rule = GreedyV1
    optimiser = RollingLpV1
    settings = read_toml(Path(__file__).with_name("settings_v1.toml"))

    def default_controls(self) -> dict[str, float]:
        """With no weight on carbon, a job starts at once on its own site, or on another if that is full."""
        return dict.fromkeys(self.placer.actions, 0.0) | {"delay_price": 1.0}
