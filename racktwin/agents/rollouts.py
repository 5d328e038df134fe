"""Running a policy through fixed episodes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.policies import Policy
from racktwin.envs.episodes import Episodes
from racktwin.twin import meter
from racktwin.twin.engine.state import METER


@dataclass(frozen=True)
class Rollout:
    """Each episode's meter totals and objective; with `keep`, also its actions and readings by step."""

    totals: NDArray
    objective: NDArray[np.float64]
    actions: NDArray | None = None
    readings: NDArray | None = None


def spread_starts(episodes: Episodes, count: int) -> NDArray[np.float64]:
    """Return starts spread evenly over the inputs, on the grid of steps."""
    return np.floor(np.linspace(0.0, episodes.latest_start_s, count) / episodes.step_s) * episodes.step_s


def roll_out(episodes: Episodes, policy: Policy, starts_s: NDArray, seeds: NDArray, keep: bool = False) -> Rollout:
    """Run one episode in each world, from these starts and fault seeds."""
    episodes.reset(start_s=starts_s, seeds=seeds)
    totals, actions, readings = np.zeros(len(starts_s), METER), [], []
    for _ in range(episodes.length):
        action = policy.act(episodes.observe())
        episodes.step(action)
        meter.accumulate(totals, episodes.twin.readings)
        if keep:
            actions.append(np.clip(action, -1.0, 1.0))
            readings.append(episodes.twin.readings.copy())
    objective = episodes.task.objective_terms(totals).sum(axis=1)
    return Rollout(totals, objective, *((np.stack(actions, axis=1), np.stack(readings, axis=1)) if keep else ()))
