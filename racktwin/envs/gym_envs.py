"""Episodes as a Gymnasium env, and as a natively batched one."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from racktwin.envs.factory import make_episodes
from racktwin.envs.task import Task
from racktwin.errors import ConfigError

_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 12}


def _start_s(options: dict[str, Any] | None) -> Any:
    for key in (options or {}).keys() - {"start_s"}:
        raise ConfigError(f"{key!r} is not an option of reset; there is only 'start_s'.")
    return (options or {}).get("start_s")


class TwinEnv(gymnasium.Env):
    """One world of a task, as a Gymnasium env. `gymnasium.make("racktwin/Cooling-v0")` makes one too.

    Actions are a `Box(-1, 1)` and observations a `Box(-10, 10)` of float32, with an entry for each of the task's
    `actions` and `observations`. The task's class says what they and the reward are. An episode starts at a random time
    of the inputs, with jobs running, and ends by truncation only. `info` holds the reward's terms.

    Args:
        task: "cooling", "scheduling", "placement", or a `Task` class of your own.
        source: A preset, a site file, a scenario file, a `Site` or a `Scenario`. Each task has a default.
        render_mode: "rgb_array" draws each server by its temperature.
        **options: `step_s`, `episode_days`, `input_seed` (of the synthetic inputs), `reward` (your own function of
            meter readings), and the arguments of `load_task`.
    """

    metadata = _METADATA

    def __init__(
        self, task: str | type[Task], source: Any = None, *, render_mode: str | None = None, **options: Any
    ) -> None:
        self.episodes = make_episodes(task, 1, source, **options)
        self.task, self.render_mode = self.episodes.task, render_mode
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        """Begin an episode. `options={"start_s": ...}` sets its start, in seconds from that of the inputs."""
        super().reset(seed=seed)
        self.episodes.streams[0] = self.np_random
        self.episodes.reset(start_s=_start_s(options))
        return self.episodes.observe()[0], {"start_s": self.episodes.starts_s.item()}

    def step(self, action: NDArray) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        episodes = self.episodes
        rewards, terms = episodes.step(np.asarray(action)[None])
        info = dict(zip(self.task.terms, terms[:, 0].tolist(), strict=True))
        return episodes.observe()[0], rewards.item(), False, episodes.ended, info

    def render(self) -> Any:
        return self.episodes.picture(0) if self.render_mode == "rgb_array" else None


class TwinVectorEnv(VectorEnv):
    """Many worlds of a task in one process, as a Gymnasium vector env. `gymnasium.make_vec` makes one too.

    The spaces are those of `TwinEnv` with a first axis of worlds. World i of a batch reset with seed s is the single
    env reset with s + i. All episodes end together, and the next step resets them.

    Args:
        task: As for `TwinEnv`, like `source`, `render_mode` and `options`.
        num_envs: The number of worlds.
    """

    metadata = {**_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: str | type[Task],
        num_envs: int = 1,
        source: Any = None,
        *,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.episodes = make_episodes(task, num_envs, source, **options)
        self.task, self.render_mode, self.num_envs = self.episodes.task, render_mode, num_envs
        self.single_observation_space, self.single_action_space = self.task.observation_space, self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        if seed is not None:
            seeds = list(seed) if isinstance(seed, Sequence) else [seed + world for world in range(self.num_envs)]
            if len(seeds) != self.num_envs:
                raise ConfigError(f"Give one seed, or one for each of the {self.num_envs} envs.")
            super().reset(seed=seeds[0])
            self.episodes.streams = [np.random.default_rng(one) for one in seeds]
        self.episodes.reset(start_s=_start_s(options))
        return self.episodes.observe(), self._masked({"start_s": self.episodes.starts_s.copy()})

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray, dict[str, Any]]:
        episodes, never = self.episodes, np.zeros(self.num_envs, bool)
        if episodes.ended:
            observations, info = self.reset()
            return observations, np.zeros(self.num_envs), never, never.copy(), info
        rewards, terms = episodes.step(actions)
        info = self._masked(dict(zip(self.task.terms, terms, strict=True)))
        return episodes.observe(), rewards, never, np.full(self.num_envs, episodes.ended), info

    def _masked(self, info: dict[str, Any]) -> dict[str, Any]:
        return info | dict.fromkeys((f"_{key}" for key in info), np.ones(self.num_envs, bool))

    def render(self) -> Any:
        return tuple(map(self.episodes.picture, range(self.num_envs))) if self.render_mode == "rgb_array" else None
