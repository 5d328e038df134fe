"""The bridge to stable-baselines3. Importing this loads torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

from racktwin.envs.episodes import Episodes
from racktwin.envs.gym_envs import TwinVectorEnv

__all__ = ["TwinVecEnv"]


class TwinVecEnv(VecEnv):
    """Wraps what `gymnasium.make_vec` returns. As SB3 expects, an ended episode restarts in the same step."""

    def __init__(self, batch: Episodes | TwinVectorEnv) -> None:
        episodes = batch if isinstance(batch, Episodes) else batch.episodes
        self.episodes, self.render_mode = episodes, None
        self._actions = np.zeros(0)
        super().__init__(episodes.twin.worlds, episodes.task.observation_space, episodes.task.action_space)

    def reset(self) -> NDArray[np.float32]:
        for world, seed in enumerate(self._seeds):
            if seed is not None:
                self.episodes.streams[world] = np.random.default_rng(seed)
        self._reset_seeds()
        self.episodes.reset()
        return self.episodes.observe()

    def step_async(self, actions: NDArray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[NDArray, NDArray, NDArray, list[dict[str, Any]]]:
        episodes = self.episodes
        rewards, _ = episodes.step(self._actions)
        observations, ended = episodes.observe(), episodes.steps >= episodes.length
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if ended.any():
            for world in np.flatnonzero(ended):
                infos[world] = {"terminal_observation": observations[world], "TimeLimit.truncated": True}
            episodes.reset(np.flatnonzero(ended))
            observations = episodes.observe()
        return observations, rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        """There is nothing to release."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        result = getattr(self.episodes, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def make_ppo(episodes: Episodes, settings: dict[str, Any], first_action: NDArray, seed: int) -> PPO:
    """Return a PPO learner whose first policy is a constant action plus noise."""
    model = PPO("MlpPolicy", TwinVecEnv(episodes), seed=seed, device="cpu", **settings)
    with torch.no_grad():
        model.policy.action_net.bias.copy_(torch.as_tensor(first_action))  # type: ignore[operator]
    return model


def actor_layers(model: PPO) -> list[tuple[NDArray, NDArray]]:
    """Return copies of the weights that make the policy's mean action."""
    modules: Sequence[Any] = [*model.policy.mlp_extractor.policy_net, model.policy.action_net]
    linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
    return [(module.weight.detach().numpy().copy(), module.bias.detach().numpy().copy()) for module in linear]
