"""Training a policy with stable-baselines3's PPO."""

import copy
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.rollouts import roll_out, spread_starts
from racktwin.agents.saved import Network, fingerprint
from racktwin.agents.tuning import best_constant
from racktwin.envs.episodes import Episodes
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.twin import Inputs
from racktwin.twin.config import read_toml
from racktwin.twin.simulation import Progress

_CHECKS, _VALIDATION_EPISODES = 20, 48
_TUNING_SHARE = 0.15


class _Floored(Episodes):
    """Training episodes whose worst rewards are compressed. Scores always use the plain objective."""

    floor = -np.inf

    def step(self, actions: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        rewards, terms = super().step(actions)
        return np.maximum(rewards, self.floor) - np.log1p(np.maximum(self.floor - rewards, 0.0)), terms


def train(
    task: Task, inputs: Inputs, *, steps: int | None = None, seed: int = 0, progress: Progress | None = None
) -> Network:
    """Train from the best constant action, and return the checkpoint that scores best on the training period."""
    import torch

    from racktwin.agents.sb3 import actor_layers, make_ppo

    began, tell = time.monotonic(), progress or (lambda share: None)
    settings = read_toml(Path(__file__).with_name("settings.toml"))[task.name]
    steps = settings["steps"] if steps is None else steps
    if steps < 1:
        raise ConfigError(f"Training needs at least one step, not {steps}.")
    constant = best_constant(task, inputs, seed=seed, progress=lambda share: tell(_TUNING_SHARE * share))
    episodes = _Floored(task, inputs, settings["worlds"], episode_days=settings["episode_days"])
    episodes.floor = settings["reward_floor"]
    validation = Episodes(task, inputs, _VALIDATION_EPISODES, episode_days=1)
    starts_s, fault_seeds = (spread_starts(validation, _VALIDATION_EPISODES), seed + np.arange(_VALIDATION_EPISODES))
    curve: list[dict[str, float]] = []
    threads = torch.get_num_threads()
    # These networks are too small to gain from threads, and results then repeat exactly.
    torch.set_num_threads(1)
    try:
        model = make_ppo(episodes, copy.deepcopy(settings["ppo"]), constant.action, seed)
        model.lr_schedule = lambda _: settings["first_learning_rate"] * max(1.0 - model.num_timesteps / steps, 0.02)
        while True:
            network = Network(actor_layers(model), {})
            objective = float(roll_out(validation, network, starts_s, fault_seeds).objective.mean())
            if not curve or objective < min(point["objective"] for point in curve):
                best, best_steps = network, model.num_timesteps
            curve.append({"steps": model.num_timesteps, "objective": objective})
            tell(_TUNING_SHARE + (1.0 - _TUNING_SHARE) * min(model.num_timesteps / steps, 1.0))
            if model.num_timesteps >= steps:
                break
            model.learn(max(min(steps // _CHECKS, steps - model.num_timesteps), 1), reset_num_timesteps=False)
    finally:
        torch.set_num_threads(threads)
    best.record = {
        "algorithm": "PPO",
        "versions": {name: version(name) for name in ("stable-baselines3", "torch")},
        "settings": settings,
        "seed": seed,
        "steps": model.num_timesteps,
        "best_at_steps": best_steps,
        "seconds": round(time.monotonic() - began, 1),
        "site": task.site.name,
        "site_fingerprint": fingerprint(task.site),
        "weights": task.weights,
        "start": inputs.start.isoformat(),
        "end": inputs.end.isoformat(),
        "inputs": inputs.described(),
        "best_constant": task.to_controls(constant.action),
        "curve": curve,
    }
    return best
