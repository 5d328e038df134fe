"""The training period as tuning and training use it: episodes to learn from, and others held out to judge by."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.policies import Policy
from racktwin.agents.rollouts import roll_out, spread_starts
from racktwin.envs.episodes import Episodes, TaskInputs, changed
from racktwin.envs.settings import settings_of
from racktwin.envs.task import Task
from racktwin.twin import Inputs
from racktwin.twin.physics.time_units import DAY_S

_LEAST_JOB_SHARE = 0.02


def _without_smallest_jobs(inputs: Inputs) -> Inputs:
    """Drop the smallest jobs, which are most of the count and of the run time, up to 2% of the work."""
    work = (inputs.jobs["gpus"] * inputs.jobs["duration_s"]).sort_values()
    return replace(
        inputs, jobs=inputs.jobs.drop(work.index[work.cumsum() < _LEAST_JOB_SHARE * work.sum()]).reset_index(drop=True)
    )


class EpisodeSplit:
    """Episodes of one period. Where it is long enough, those to learn from keep clear of those held out."""

    def __init__(self, task: Task, period: TaskInputs, seed: int = 0) -> None:
        self.task, self.settings, self.seed = task, settings_of(type(task)), seed
        self.period = changed(period, _without_smallest_jobs) if self.settings.get("drop_smallest_jobs") else period
        self.rng, count = np.random.default_rng(seed), self.settings["validation_episodes"]
        self._validation = self.episodes(count, self.settings["validation_days"])
        self._held_s = spread_starts(self._validation, count)
        self._held_length_s = DAY_S * self.settings["validation_days"]

    def episodes(self, worlds: int, days: float) -> Episodes:
        """Return a batch of the period's episodes."""
        step_s = min(self.task.step_s, self.period.duration_s)
        return self.task.episodes(self.period, worlds, step_s=step_s, episode_days=days, **self.settings.get("env", {}))

    def draw(self, episodes: Episodes, count: int, days: float) -> tuple[NDArray, NDArray]:
        """Return starts, spread over the seasons, and fault seeds."""
        free_s = np.arange(0.0, episodes.latest_start_s + 1.0, max(episodes.step_s, 3600.0))
        gaps_s = free_s[:, None] - self._held_s
        clear = ~((gaps_s > -DAY_S * days) & (gaps_s < self._held_length_s)).any(axis=1)
        free_s = free_s[clear] if clear.mean() > 0.25 else free_s
        picks = ((np.arange(count) + self.rng.random(count)) / count * len(free_s)).astype(int)
        return free_s[picks], self.rng.integers(2**40, size=count)

    def judge(self, policy: Policy) -> float:
        """Return a policy's mean objective on the held-out episodes."""
        return float(roll_out(self._validation, policy, self._held_s, np.arange(len(self._held_s))).objective.mean())
