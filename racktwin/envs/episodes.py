"""Episodes of a task in a batch of worlds: the core that every kind of env wraps."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.render import rack_picture
from racktwin.envs.rewards import Reward, own_rewards
from racktwin.envs.snapshots import SavedArrays, restore_arrays, save_twin
from racktwin.errors import ConfigError
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs, Twin, meter
from racktwin.twin.physics.time_units import DAY_S

if TYPE_CHECKING:
    from racktwin.envs.task import SiteTask, Task

TaskInputs = Inputs | Scenario
"""What a task runs on: one site's inputs, or for placement a scenario."""
Period = TypeVar("Period", bound=TaskInputs)


def changed(period: TaskInputs, change: Any) -> Any:
    """Return a period with a change made to the inputs of each of its sites."""
    return period.with_inputs(change) if isinstance(period, Scenario) else change(period)


def site_inputs(period: TaskInputs) -> list[Inputs]:
    """Return the inputs of each of a period's sites."""
    return [inputs for _, inputs in period.sites.values()] if isinstance(period, Scenario) else [period]


def with_flexibility(kind: type["Task"], period: Period) -> Period:
    """Return a period whose jobs are flexible by their requested times, if a task calls for that."""
    if not kind.flexible_by_limit or all(inputs.flexible_by_limit for inputs in site_inputs(period)):
        return period
    return changed(period, lambda inputs: replace(inputs, flexible_by_limit=True))


class Episodes(ABC):
    """Worlds that each draw episodes from a period, with a random stream of their own. They begin and end together."""

    def __init__(
        self,
        task: "Task",
        period: TaskInputs,
        worlds: int = 1,
        *,
        step_s: float | None = None,
        episode_days: float | None = None,
        reward: Reward | None = None,
    ) -> None:
        step_s = task.step_s if step_s is None else step_s
        episode_days = task.episode_days if episode_days is None else episode_days
        if not (step_s >= 1 and episode_days > 0 and step_s <= period.duration_s):
            raise ConfigError("An episode needs a positive length, and a step from 1 s to the length of the inputs.")
        self.task, self.period, self.worlds, self.step_s, self.reward = task, period, worlds, float(step_s), reward
        self.length = max(int(min(episode_days * DAY_S, period.duration_s) / step_s + 1e-9), 1)
        self.arrivals_s = self.length * self.step_s
        self.latest_start_s = max(period.duration_s - self.arrivals_s, 0.0)
        self.streams = [np.random.default_rng() for _ in range(worlds)]
        self.steps, self.starts_s = 0, np.zeros(worlds)
        self.left_behind: NDArray | None = None
        """Once an episode has ended and its jobs have been run out, the readings of that."""
        self.drain_info: dict[str, NDArray[np.float64]] = {}
        """By then, if the last reward leaves the drain out: what it would have added to that and to each cost."""
        self.constraints = tuple(name for name in dict.fromkeys(task.constraints) if name not in task.terms)
        """The names of the costs. A term of the same name keeps its place in `info`."""
        self._cost_columns = np.array([meter.FIELDS.index(name) for name in self.constraints], np.intp)
        self._charged = np.zeros((worlds, len(meter.FIELDS)))
        self._last_seen = np.zeros(0, np.float32)
        self._options: dict[str, Any] = {"step_s": step_s, "episode_days": episode_days, "reward": reward}

    @property
    def ended(self) -> bool:
        return self.steps >= self.length

    @property
    @abstractmethod
    def readings(self) -> NDArray:
        """Return each world's meter readings for its last step."""

    @property
    def site_readings(self) -> NDArray:
        """Return the same by world and site."""
        return self.readings[:, None]

    @abstractmethod
    def picture(self, world: int) -> NDArray[np.uint8]:
        """Return RGB pixels of a world."""

    @abstractmethod
    def _begin(self, seeds: ArrayLike) -> None: ...

    @abstractmethod
    def _advance(self, actions: ArrayLike) -> NDArray[np.float64]:
        """Act and step; return the readings as a matrix."""

    @abstractmethod
    def _observe(self) -> NDArray[np.float32]: ...

    @abstractmethod
    def _run_out(self) -> NDArray | None:
        """Finish the work that is left, if the task calls for that, and return its charge as readings."""

    @abstractmethod
    def _save(self) -> Any:
        """Return a copy of all that the worlds carry from one step to the next."""

    @abstractmethod
    def _restore(self, saved: Any) -> None: ...

    def _latest_starts_s(self) -> NDArray[np.float64]:
        return np.full(self.worlds, self.latest_start_s)

    def subset(self, worlds: NDArray[np.intp]) -> "Episodes":
        """Return new episodes like those of these worlds, which begin and end on their own."""
        return self.task.episodes(self.period, len(worlds), **self._options)

    def save(self) -> tuple[Any, ...]:
        """Return all that `restore` needs to come back to this step, but for `streams`, which only a reset reads."""
        return self.steps, self.starts_s.copy(), self.left_behind, self.drain_info, self._last_seen, self._save()

    def restore(self, saved: tuple[Any, ...]) -> None:
        """Go back to what `save` returned."""
        self.steps, starts_s, self.left_behind, self.drain_info, self._last_seen, worlds = saved
        self.starts_s = starts_s.copy()
        self._restore(worlds)

    def reset(self, start_s: ArrayLike | None = None, seeds: ArrayLike | None = None) -> None:
        """Begin new episodes; their starts and fault seeds are drawn unless given. So is a start of None in a list."""
        draws = np.array([stream.random(2) for stream in self.streams])
        latest_s = self._latest_starts_s()
        drawn_s = np.floor(draws[:, 0] * (latest_s // self.step_s + 1)) * self.step_s
        given_s = np.broadcast_to(np.asarray(start_s, object), self.worlds)
        starts_s = np.where([one is None for one in given_s], drawn_s, given_s).astype(np.float64)
        if start_s is not None and not ((starts_s >= 0) & (starts_s <= latest_s)).all():
            raise ConfigError(
                f"start_s must lie from 0 to {self.latest_start_s:g}, so that the inputs cover the episode."
            )
        self.steps, self.left_behind, self.drain_info = 0, None, {}
        self.starts_s = starts_s
        self._begin((draws[:, 1] * 2**52).astype(np.uint64) if seeds is None else seeds)

    def step(self, actions: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Act in every world; return the rewards, and a row for each of their terms."""
        if self.left_behind is not None:
            raise ConfigError("The episode has ended and its work has been drained. Call reset.")
        matrix, readings = self._advance(actions), None
        self.steps += 1
        if self.steps == self.length:
            self._last_seen, self.left_behind = self._observe(), self._run_out()
        if self.left_behind is not None:
            drained = self.readings.copy()
            meter.add_sums(drained, self.left_behind)
            if self.task.drain_in_reward:
                matrix, readings = meter.as_matrix(drained), drained
            else:
                self.drain_info = self._drain_info(self.left_behind, drained)
        self._charged = matrix
        rows = self.task.rewards(matrix, self.step_s)
        if self.reward is None:
            return rows[-1], rows[:-1]
        return own_rewards(self.reward, self.readings if readings is None else readings), rows[:-1]

    def _drain_info(self, left: NDArray, drained: NDArray) -> dict[str, NDArray[np.float64]]:
        """Return the charge for what was `left`. `drained` is that and the last step's readings together."""
        if self.reward is None:
            rewards = self.task.rewards(meter.as_matrix(left), self.step_s)[-1]
        else:
            rewards = own_rewards(self.reward, drained) - own_rewards(self.reward, self.readings)
        summed = (name for name in self.constraints if name in meter.SUMS)
        return {"drain_reward": rewards} | {f"drain_{name}": left[name].copy() for name in summed}

    def costs(self) -> NDArray[np.float64]:
        """Return each world's row of `constraints`, for the step that `step` has just rewarded."""
        return self._charged.take(self._cost_columns, 1)

    def observe(self) -> NDArray[np.float32]:
        """Return each world's observation."""
        return self._observe() if self.left_behind is None else self._last_seen.copy()


def run_out(twin: Twin, overhead: float) -> NDArray:
    """Run a twin's jobs out. Their work is charged at the site's marginal energy and the period's mean rates."""
    left, outside = twin.drain(), twin.inputs.outside
    left["it_kwh"], left["other_kwh"] = left["work_kwh"], (overhead - 1.0) * left["work_kwh"]
    left["grid_kwh"] = overhead * left["work_kwh"]
    left["co2e_kg"] = left["grid_kwh"] * outside["carbon_g_per_kwh"].mean() / 1000.0
    left["cost"] = left["grid_kwh"] * outside["price_per_mwh"].mean() / 1000.0
    return left


class SiteEpisodes(Episodes):
    """Episodes on one site; `twin` may be one that is already running."""

    task: "SiteTask"

    def __init__(
        self, task: "SiteTask", inputs: Inputs, worlds: int = 1, twin: Twin | None = None, **options: Any
    ) -> None:
        super().__init__(task, inputs, worlds, **options)
        self.twin = twin or Twin(task.site, inputs, worlds, job_classes=task.job_classes)
        self._matrix = self.twin.state.meter.view(np.float64)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """View the meter anew, since a copy of a view no longer follows it."""
        vars(self).update(state, _matrix=state["twin"].state.meter.view(np.float64))

    @property
    def readings(self) -> NDArray:
        return self.twin.readings

    def picture(self, world: int) -> NDArray[np.uint8]:
        return rack_picture(self.twin, world)

    def _begin(self, seeds: ArrayLike) -> None:
        self.twin.reset(start_s=self.starts_s, seeds=seeds)

    def _advance(self, actions: ArrayLike) -> NDArray[np.float64]:
        self.task.apply(self.twin, actions)
        self.twin.step(self.step_s)
        return self._matrix

    def _observe(self) -> NDArray[np.float32]:
        return self.task.observe(self.twin)

    def _run_out(self) -> NDArray | None:
        overhead = self.task.drain_overhead
        return None if overhead is None else run_out(self.twin, overhead)

    def _save(self) -> SavedArrays:
        return save_twin(self.twin)

    def _restore(self, saved: SavedArrays) -> None:
        restore_arrays(self.twin.state, saved)
