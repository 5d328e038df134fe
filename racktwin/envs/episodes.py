"""Episodes of a task in a batch of worlds: the core that every kind of env wraps."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.telemetry import load_scenario
from racktwin.twin import Inputs, Site, Twin
from racktwin.twin.inputs import DAY_S

Part = Literal["train", "test"]
Reward = Callable[[NDArray], ArrayLike]
"""A user's reward: from a batch of meter readings to one number for each world."""
SYNTHETIC_YEARS = {"train": "2022-01-01", "test": "2023-01-01"}


def load_period(
    source: str | Path | Site, part: Part, *, site: str | None = None, **options: Any
) -> tuple[Site, Inputs]:
    """Load a site with a year of inputs, or as much as its files cover.

    Training and test take different synthetic years and different halves of a looped job trace.
    """
    if part not in SYNTHETIC_YEARS:
        raise ConfigError(f"part is 'train' or 'test', not {part!r}.")
    return (
        load_scenario(source, part=part, default_start=SYNTHETIC_YEARS[part], default_days=365, **options)
        .choose(site)
        .only()
    )


class Episodes:
    """Worlds that each draw episodes from the inputs, with a random stream of their own."""

    def __init__(
        self,
        task: Task,
        inputs: Inputs,
        worlds: int = 1,
        *,
        step_s: float = 300.0,
        episode_days: float = 2.0,
        reward: Reward | None = None,
    ) -> None:
        if not (step_s >= 1 and episode_days > 0 and step_s <= inputs.duration_s):
            raise ConfigError("An episode needs a positive length, and a step from 1 s to the length of the inputs.")
        self.task, self.step_s, self.reward = task, float(step_s), reward
        self.length = max(int(min(episode_days * DAY_S, inputs.duration_s) / step_s + 1e-9), 1)
        self.twin = Twin(task.site, inputs, worlds)
        self.steps = np.zeros(worlds, np.int64)
        self.streams = [np.random.default_rng() for _ in range(worlds)]

    @property
    def latest_start_s(self) -> float:
        return max(self.twin.inputs.duration_s - self.length * self.step_s, 0.0)

    def reset(
        self, worlds: ArrayLike | None = None, start_s: ArrayLike | None = None, seeds: ArrayLike | None = None
    ) -> None:
        """Begin new episodes; their starts and fault seeds are drawn unless given."""
        which = np.arange(self.twin.worlds) if worlds is None else np.asarray(worlds)
        draws = np.array([self.streams[world].random(2) for world in which])
        if start_s is None:
            start_s = np.floor(draws[:, 0] * (self.latest_start_s // self.step_s + 1)) * self.step_s
        elif not ((np.asarray(start_s) >= 0) & (np.asarray(start_s) <= self.latest_start_s)).all():
            raise ConfigError(
                f"start_s must lie from 0 to {self.latest_start_s:g}, so that the inputs cover the episode."
            )
        self.twin.reset(
            which, start_s=start_s, seeds=(draws[:, 1] * 2**52).astype(np.uint64) if seeds is None else seeds
        )
        self.steps[which] = 0

    def step(self, actions: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Act in every world; return the rewards, and a row for each of their terms."""
        self.task.apply(self.twin, actions)
        readings = self.twin.step(self.step_s)
        self.steps += 1
        rows = self.task.rewards(self.twin, self.step_s)
        if self.reward is None:
            return rows[-1], rows[:-1]
        return np.broadcast_to(np.asarray(self.reward(readings), dtype=np.float64), self.steps.shape).copy(), rows[:-1]

    def observe(self) -> NDArray[np.float32]:
        return self.task.observe(self.twin)


def make_episodes(
    kind: type[Task],
    worlds: int,
    source: str | Path | Site = "hybrid-40kw",
    *,
    part: Part = "train",
    inputs: Inputs | None = None,
    step_s: float = 300.0,
    episode_days: float = 2.0,
    weights: Mapping[str, float] | None = None,
    reward: Reward | None = None,
    input_seed: int = 0,
    **options: Any,
) -> Episodes:
    """Build episodes from an env's keyword arguments; `options` are those of `load_scenario`, and `site`."""
    if inputs is None:
        site, inputs = load_period(source, part, seed=input_seed, **options)
    else:
        site, _ = load_period(source, part, it_load=0.0, days=1, **options)
    return Episodes(kind(site, weights), inputs, worlds, step_s=step_s, episode_days=episode_days, reward=reward)
