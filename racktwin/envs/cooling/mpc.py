"""Model-predictive control of cooling."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.mpc import Mpc
from racktwin.twin.lookahead import Lookahead

if TYPE_CHECKING:
    from racktwin.envs.cooling.task import CoolingTask


class CoolingMpc(Mpc):
    """Looks 45 minutes ahead, the last 15 standing for the hours after. It keeps clear of the safety layer."""

    trials: ClassVar = [{"margin_k": margin, "tail": tail} for margin in (0.3, 1.0) for tail in (3.0, 12.0)]
    candidates = 20
    every_s = 900.0
    task: "CoolingTask"

    def _costs(self, lookahead: Lookahead) -> NDArray[np.float64]:
        costs = 0.0
        for weight in (1.0, 1.0, self.settings["tail"]):
            loss = self._loss(lookahead, 900.0)
            costs += weight * (
                loss + np.maximum(self.task.excess_k(lookahead.twin.readings) + self.settings["margin_k"], 0.0)
            )
        return np.asarray(costs)
