"""Episodes as a Gymnasium env, and as a natively batched one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from racktwin.envs.episodes import Episodes
from racktwin.envs.factory import make_episodes
from racktwin.envs.snapshots import EnvState
from racktwin.envs.task import Task
from racktwin.errors import ConfigError, suggest

_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 12}


def start_option(options: dict[str, Any] | None) -> Any:
    """Return the start that the options of a reset give, if any."""
    for key in (options or {}).keys() - {"start_s"}:
        raise ConfigError(f"{key!r} is not an option of reset; there is only 'start_s'.")
    return (options or {}).get("start_s")


class TwinEnv(gymnasium.Env):
    """One world of a task, as a Gymnasium env. `gymnasium.make("racktwin/Cooling-v0")` makes one too.

    Actions are a `Box(-1, 1)` and observations a `Box(-10, 10)` of float32, with an entry for each of the task's
    `actions` and `observations`. The task's class says what they and the reward are. An episode starts at a random time
    of the inputs, with jobs running, and ends by truncation only. `info` holds the reward's terms, and the costs
    that the task's `constraints` name.

    Args:
        task: A name that `load_task` knows, such as "cooling" or "dispatch", or a `Task` class of your own.
        source: A preset, a site file, a scenario file, a `Site` or a `Scenario`. Each task has a default.
        render_mode: "rgb_array" draws each server by its temperature.
        **options: `step_s`, `episode_days`, `input_seed` (of the synthetic inputs), `reward` (your own function of
            meter readings), and the arguments of `load_task`.
    """

    metadata = _METADATA

    def __init__(
        self, task: str | type[Task], source: Any = None, *, render_mode: str | None = None, **options: Any
    ) -> None:
        if options.get("climates") is not None:
            raise ConfigError("`climates` is for the worlds of a batch. Give a single env its `weather`.")
        self.episodes = make_episodes(task, 1, source, **options)
        self.task, self.render_mode = self.episodes.task, render_mode
        self.observation_space, self.action_space = self.task.observation_space, self.task.action_space
        self._info_keys, self._identity = (*self.task.terms, *self.episodes.constraints), uuid4()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        """Begin an episode. `options={"start_s": ...}` sets its start, in seconds from that of the inputs."""
        super().reset(seed=seed)
        self.episodes.streams[0] = self.np_random
        self.episodes.reset(start_s=start_option(options))
        return self.episodes.observe()[0], {"start_s": self.episodes.starts_s.item()}

    def step(self, action: NDArray) -> tuple[NDArray, float, bool, bool, dict[str, Any]]:
        episodes = self.episodes
        rewards, terms = episodes.step(np.asarray(action)[None])
        # A keyword argument slows `zip`, and this line runs at every step.
        info = dict(zip(self._info_keys, terms.ravel().tolist() + episodes.costs().tolist()[0]))  # noqa: B905
        if episodes.drain_info:
            info |= {key: values.item() for key, values in episodes.drain_info.items()}
        return episodes.observe()[0], rewards.item(), False, episodes.ended, info

    def save_state(self) -> EnvState:
        """Return the env's whole state, random streams included, for `restore_state`."""
        return EnvState(self._identity, [self.np_random], (self.np_random_seed, self.episodes.save()))

    def restore_state(self, state: EnvState) -> NDArray:
        """Go back to a `state` that this env saved, and return the observation there. It can be used again."""
        self._np_random_seed, saved = EnvState.restore(state, self._identity, [self.np_random])
        self.episodes.restore(saved)
        return self.episodes.observe()[0]

    def render(self) -> Any:
        return self.episodes.picture(0) if self.render_mode == "rgb_array" else None


@dataclass
class _Cohort:
    """Worlds that were last reset together. One that is reset on its own leaves for a new cohort."""

    episodes: Episodes
    worlds: NDArray[np.intp]
    """The number that each of its worlds has in the env."""
    present: NDArray[np.bool_]


class TwinVectorEnv(VectorEnv):
    """Many worlds of a task in one process, as a Gymnasium vector env. `gymnasium.make_vec` makes one too.

    The spaces are those of `TwinEnv` with a first axis of worlds. World i of a batch reset with seed s is the single
    env reset with s + i. All episodes end together, unless `options={"reset_mask": ...}` resets only some worlds.
    Steps are slower from then until all are reset.

    Args:
        task: As for `TwinEnv`, like `source`, `render_mode` and `options`. A further option is `climates`, a list from
            which world i takes entry i, modulo its length, as its `weather`.
        num_envs: The number of worlds.
        autoreset_mode: Whether a world that has ended is reset by the next step, by the same step, or by the caller.
    """

    metadata = {**_METADATA, "autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: str | type[Task],
        num_envs: int = 1,
        source: Any = None,
        *,
        render_mode: str | None = None,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        modes = [mode.value for mode in AutoresetMode]
        if not isinstance(autoreset_mode, AutoresetMode) and autoreset_mode not in modes:
            raise ConfigError(f"{autoreset_mode!r} is not an autoreset_mode. {suggest(str(autoreset_mode), modes)}")
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.episodes = make_episodes(task, num_envs, source, **options)
        self.task, self.render_mode, self.num_envs = self.episodes.task, render_mode, num_envs
        self.single_observation_space, self.single_action_space = self.task.observation_space, self.task.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._info_keys, self._identity = (*self.task.terms, *self.episodes.constraints), uuid4()
        self._cohorts = [_Cohort(self.episodes, np.arange(num_envs), np.ones(num_envs, bool))]

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray, dict[str, Any]]:
        """Begin episodes. The options are `start_s`, as for `TwinEnv`, and `reset_mask`, a bool for each world."""
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ConfigError(
                f"reset_mask must hold a bool for each of the {self.num_envs} envs, and one True or more."
            )
        if seed is not None:
            seeds = list(seed) if isinstance(seed, Sequence) else [seed + world for world in range(self.num_envs)]
            if len(seeds) != self.num_envs:
                raise ConfigError(f"Give one seed, or one for each of the {self.num_envs} envs.")
            super().reset(seed=seeds[0])
            for world in np.flatnonzero(mask):
                if seeds[world] is not None:
                    self.episodes.streams[world] = np.random.default_rng(seeds[world])
        info = self._begin(mask, start_option(options))
        return self._observe(), info

    def save_state(self) -> EnvState:
        """Return the whole state of every world, random streams included, for `restore_state`."""
        cohorts = [(cohort.worlds, cohort.present.copy(), cohort.episodes.save()) for cohort in self._cohorts]
        return EnvState(self._identity, self.episodes.streams, cohorts)

    def restore_state(self, state: EnvState) -> NDArray:
        """Go back to a `state` that this env saved, and return the observations there. It can be used again."""
        cohorts = []
        for worlds, present, saved in EnvState.restore(state, self._identity, self.episodes.streams):
            cohorts.append(_Cohort(self._episodes_of(worlds), worlds, present.copy()))
            cohorts[-1].episodes.restore(saved)
        self._cohorts = cohorts
        return self._observe()

    def _episodes_of(self, worlds: NDArray[np.intp]) -> Episodes:
        """Return episodes for a cohort of just these worlds, which are new only if there are none."""
        if len(worlds) == self.num_envs:
            return self.episodes
        same = (cohort.episodes for cohort in self._cohorts if np.array_equal(cohort.worlds, worlds))
        return next(same, None) or self.episodes.subset(worlds)

    def _begin(self, mask: NDArray[np.bool_], start_s: Any = None) -> dict[str, Any]:
        """Reset the worlds of a mask as one cohort, and return their info."""
        worlds = np.flatnonzero(mask)
        episodes = self._episodes_of(worlds)
        episodes.streams = [self.episodes.streams[world] for world in worlds]
        episodes.reset(None if start_s is None else np.broadcast_to(start_s, self.num_envs)[worlds])
        for cohort in self._cohorts:
            cohort.present &= ~mask[cohort.worlds]
        self._cohorts = [cohort for cohort in self._cohorts if cohort.present.any()]
        self._cohorts.append(_Cohort(episodes, worlds, np.ones(len(worlds), bool)))
        starts_s = self._joined([cohort.episodes.starts_s for cohort in self._cohorts])
        return _masked({"start_s": np.where(mask, starts_s, 0.0)}, mask)

    def _joined(self, parts: list[NDArray]) -> NDArray:
        """Return a row for each world, from the rows of each cohort."""
        if len(parts) == 1:
            return parts[0]
        rows = np.empty((self.num_envs, *parts[0].shape[1:]), parts[0].dtype)
        for cohort, part in zip(self._cohorts, parts, strict=True):
            rows[cohort.worlds[cohort.present]] = part[cohort.present]
        return rows

    def _observe(self) -> NDArray:
        return self._joined([cohort.episodes.observe() for cohort in self._cohorts])

    def _ended(self) -> NDArray[np.bool_]:
        return self._joined([np.full(len(cohort.worlds), cohort.episodes.ended) for cohort in self._cohorts])

    def _advance(self, actions: NDArray) -> tuple[NDArray, dict[str, Any]]:
        """Step every world that has not ended, and return the rewards, and their terms and the costs by name."""
        steps = []
        for cohort in self._cohorts:
            if cohort.episodes.ended:
                steps.append((np.zeros(len(cohort.worlds)), np.zeros((len(self._info_keys), len(cohort.worlds)))))
            else:
                own = actions if cohort.episodes is self.episodes else np.asarray(actions)[cohort.worlds]
                rewards, terms = cohort.episodes.step(own)
                steps.append((rewards, np.concatenate([terms, cohort.episodes.costs().T])))
        terms = self._joined([terms.T for _, terms in steps]).T
        return self._joined([rewards for rewards, _ in steps]), dict(zip(self._info_keys, terms, strict=True))

    def _drain_info(self) -> dict[str, NDArray]:
        """Return the drain's charge, which is zero in the worlds that have not ended."""
        each = [(cohort.episodes.drain_info, np.zeros(len(cohort.worlds))) for cohort in self._cohorts]
        keys = dict.fromkeys(key for info, _ in each for key in info)
        return {key: self._joined([info.get(key, zeros) for info, zeros in each]).copy() for key in keys}

    def step(self, actions: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray, dict[str, Any]]:
        never = np.zeros(self.num_envs, bool)
        if any(cohort.episodes.ended for cohort in self._cohorts):
            if self.autoreset_mode is AutoresetMode.DISABLED:
                raise ConfigError("An episode has ended, and autoreset is disabled. Call reset, with a reset_mask.")
            waiting = self._ended()
            rewards, terms = self._advance(actions)
            info = ({} if waiting.all() else _masked(terms, ~waiting)) | self._begin(waiting)
        else:
            rewards, terms = self._advance(actions)
            info = _masked(terms, ~never)
        observations, ended = self._observe(), self._ended()
        if not any(cohort.episodes.ended for cohort in self._cohorts):
            return observations, rewards, never, ended, info
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            last = np.full(self.num_envs, None, object)
            for world in np.flatnonzero(ended):
                last[world] = observations[world].copy()
            final = {"final_obs": last, "final_info": _masked(_only(terms, ended) | self._drain_info(), ended)}
            info = {} if ended.all() else _masked(_only(terms, ~ended), ~ended)
            info |= _masked(final, ended) | self._begin(ended)
            observations = self._observe()
        else:
            info |= _masked(self._drain_info(), ended)
        return observations, rewards, never, ended, info

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        pictures = {
            cohort.worlds[at]: cohort.episodes.picture(int(at))
            for cohort in self._cohorts
            for at in np.flatnonzero(cohort.present)
        }
        return tuple(pictures[world] for world in sorted(pictures))


def _only(terms: dict[str, NDArray], mask: NDArray[np.bool_]) -> dict[str, NDArray]:
    return {name: np.where(mask, values, 0.0) for name, values in terms.items()}


def _masked(info: dict[str, Any], mask: NDArray[np.bool_]) -> dict[str, Any]:
    """Add Gymnasium's masks, which say for which worlds each entry holds."""
    return info | dict.fromkeys((f"_{key}" for key in info), mask.copy())
