"""Model-predictive control: try actions on copies of the twin that see no future, and take the best."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.rule import Observed
from racktwin.twin.lookahead import Lookahead

if TYPE_CHECKING:
    from racktwin.envs.episodes import SiteEpisodes
    from racktwin.envs.task import SiteTask

_UNSAFE = 1e3
"""Added to a candidate's cost for each step in which the safety layer would take over."""


class Mpc:
    """An optimiser for any task on one site. Each plan is one action, held over the horizon.

    Candidates lie around the last plan and the guide's action. The copies start from the twin's true state and have
    its exact physics, which no real controller has.

    Args:
        task: The task that it controls.
        guide: The task's tuned rule, or its default policy if it has no rule.
        settings: One of `trials`. Jobs are expected to arrive in the next `horizon_s` seconds as in the last.
    """

    name = "MPC"
    kind = "optimiser"
    trials: ClassVar[list[dict[str, float]]] = [{"horizon_s": 1800.0}, {"horizon_s": 3600.0}]
    """The settings among which tuning chooses."""
    candidates: ClassVar[int] = 16
    """Actions that each plan tries."""
    every_s: ClassVar[float] = 900.0
    """Time between plans."""

    def __init__(self, task: "SiteTask", guide: Any, settings: Mapping[str, float]) -> None:
        self.task, self.rule, self.settings = task, guide, settings
        self._lookahead: Lookahead | None = None

    def start(self, episodes: "SiteEpisodes") -> None:
        """Attach to the twin of new episodes."""
        if self._lookahead is None or self._lookahead.real is not episodes.twin:
            self._lookahead = Lookahead(episodes.twin, self.candidates, self.settings.get("horizon_s", 0.0))
        if hasattr(self.rule, "start"):
            self.rule.start(episodes)
        self._every, self._steps = max(round(self.every_s / episodes.step_s), 1), 0
        self._rng, self._offset = np.random.default_rng(0), np.zeros((episodes.worlds, len(self.task.actions)))

    def _costs(self, lookahead: Lookahead) -> NDArray[np.float64]:
        """Return what each copy's action costs over the horizon."""
        costs = np.zeros(lookahead.twin.worlds)
        for _ in range(max(round(self.settings["horizon_s"] / self.every_s), 1)):
            costs += self._loss(lookahead, self.every_s)
            costs += _UNSAFE * self.task.near_limit(Observed(self.task.named(self.task.observe(lookahead.twin))))
        return costs

    def _loss(self, lookahead: Lookahead, step_s: float) -> NDArray[np.float64]:
        lookahead.twin.step(step_s)
        return -self.task.rewards(lookahead.twin.state.meter.view(np.float64), 3600.0)[-1]

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        """Return an action for each row of observations. Between plans, it keeps its distance from the guide's."""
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
