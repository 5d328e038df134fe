"""Model-predictive control: try actions on copies of the twin that see no future, and take the best."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.rules import Rule, WetBulbReset
from racktwin.envs.episodes import SiteEpisodes
from racktwin.envs.task import SiteTask
from racktwin.twin.lookahead import Lookahead


class Mpc:
    """Each plan is one action, held over the horizon. Candidates lie around the last plan and the tuned rule's action.

    The copies start from the twin's true state and have its exact physics, which no real controller has.
    """

    name, kind = "MPC", "optimiser"
    trials: ClassVar[list[dict[str, float]]]
    """The settings among which tuning chooses."""
    candidates: ClassVar[int]
    every_s: ClassVar[float]

    def __init__(self, task: SiteTask, rule: Rule, settings: Mapping[str, float]) -> None:
        self.task, self.rule, self.settings = task, rule, settings
        self._lookahead: Lookahead | None = None

    def start(self, episodes: SiteEpisodes) -> None:
        if self._lookahead is None or self._lookahead.real is not episodes.twin:
            self._lookahead = Lookahead(episodes.twin, self.candidates, self.settings.get("horizon_s", 0.0))
        self.rule.start(episodes)
        self._every, self._steps = max(round(self.every_s / episodes.step_s), 1), 0
        self._rng, self._offset = np.random.default_rng(0), np.zeros((episodes.worlds, len(self.task.actions)))

    def _costs(self, lookahead: Lookahead) -> NDArray[np.float64]:
        raise NotImplementedError

    def _loss(self, lookahead: Lookahead, step_s: float) -> NDArray[np.float64]:
        lookahead.twin.step(step_s)
        return -self.task.rewards(lookahead.twin.state.meter.view(np.float64), 3600.0)[-1]

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        """Between plans, the action keeps its distance from the rule's."""
        assert self._lookahead is not None
        ruled = self.rule.act(observations)
        if self._steps % self._every == 0:
            shape = (self.candidates, ruled.shape[1])
            moves = self._rng.normal(size=shape) * self._rng.choice([0.02, 0.08, 0.3], (shape[0], 1))
            moves *= (self._rng.random(shape) < 0.3) | (np.arange(shape[0])[:, None] % shape[1] == np.arange(shape[1]))
            moves[0] = 0.0
            tried = ((ruled + self._offset)[:, None] + moves).clip(-1.0, 1.0)
            tried[:, 1] = ruled
            self._lookahead.refresh()
            self.task.apply(self._lookahead.twin, tried.reshape(-1, shape[1]))
            best = self._costs(self._lookahead).reshape(len(ruled), -1).argmin(axis=1)
            self._offset = tried[np.arange(len(ruled)), best] - ruled
        self._steps += 1
        return ruled + self._offset


class CoolingMpc(Mpc):
    """Looks 45 minutes ahead, the last 15 standing for the hours after. It keeps clear of the safety layer."""

    trials: ClassVar = [{"margin_k": margin, "tail": tail} for margin in (0.3, 1.0) for tail in (3.0, 12.0)]
    candidates, every_s = 20, 900.0

    def _costs(self, lookahead: Lookahead) -> NDArray[np.float64]:
        rule: Any = self.rule
        assert isinstance(rule, WetBulbReset)
        costs = 0.0
        for weight in (1.0, 1.0, self.settings["tail"]):
            loss = self._loss(lookahead, 900.0)
            costs += weight * (
                loss + np.maximum(rule.excess_k(lookahead.twin.readings) + self.settings["margin_k"], 0.0)
            )
        return np.asarray(costs)


class SchedulingMpc(Mpc):
    """Expects the jobs of the last hour or two once more. A change must gain `stickiness` to be made."""

    trials: ClassVar = [{"horizon_s": 3600.0 * hours, "stickiness": gain} for hours in (1, 2) for gain in (0.0, 0.02)]
    candidates, every_s = 12, 3600.0

    def _costs(self, lookahead: Lookahead) -> NDArray[np.float64]:
        hours = self.settings["horizon_s"] / 3600.0
        costs = np.sum([self._loss(lookahead, 300.0) for _ in range(round(12 * hours))], axis=0) / hours
        costs[1 :: self.candidates] -= self.settings["stickiness"]
        return costs
