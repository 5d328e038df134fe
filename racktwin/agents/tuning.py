"""The best constant action: the rival that shows whether an agent learned more than a setting."""

import numpy as np

from racktwin.agents.policies import Constant, design_setpoints
from racktwin.agents.rollouts import roll_out, spread_starts
from racktwin.envs.episodes import Episodes
from racktwin.envs.task import Task
from racktwin.twin import Inputs
from racktwin.twin.checks import hottest_cells
from racktwin.twin.simulation import Progress

_CANDIDATES, _ELITE, _EPISODES = 24, 6, 25


def best_constant(
    task: Task, inputs: Inputs, *, seed: int = 0, rounds: int = 30, progress: Progress | None = None
) -> Constant:
    """Search for it by the cross-entropy method, on half-days spread over the inputs and their most humid one."""
    episodes = Episodes(task, inputs, _CANDIDATES * _EPISODES, step_s=min(900.0, inputs.duration_s), episode_days=0.5)
    humid_s = hottest_cells(inputs)[0] * inputs.cell_s - 0.5 * episodes.length * episodes.step_s
    starts_s = np.append(spread_starts(episodes, _EPISODES - 1), np.clip(humid_s, 0.0, episodes.latest_start_s))
    rng, best = np.random.default_rng(seed), design_setpoints(task).action
    mean, spread = np.zeros(len(best)), np.full(len(best), 0.6)
    for done in range(rounds):
        candidates = np.clip(rng.normal(mean, spread, (_CANDIDATES, len(best))), -1.0, 1.0)
        candidates[0], candidates[1] = best, mean
        policy = Constant(candidates.repeat(_EPISODES, axis=0))
        rollout = roll_out(
            episodes, policy, np.tile(starts_s, _CANDIDATES), seed + np.tile(np.arange(_EPISODES), _CANDIDATES)
        )
        elite = candidates[np.argsort(rollout.objective.reshape(_CANDIDATES, -1).mean(axis=1), kind="stable")[:_ELITE]]
        # Spread is taken about the old mean, so that it stays wide while the search is still travelling.
        spread = 0.6 * spread + 0.4 * np.sqrt(((elite - mean) ** 2).mean(axis=0))
        best, mean = elite[0], elite.mean(axis=0)
        if progress:
            progress((done + 1) / rounds)
    return Constant(best, "best constant")
