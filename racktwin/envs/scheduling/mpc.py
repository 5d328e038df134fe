"""Model-predictive control of scheduling."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.mpc import Mpc
from racktwin.twin.lookahead import Lookahead


class SchedulingMpc(Mpc):
    """Expects the jobs of the last hour or two once more. A change must gain `stickiness` to be made."""

    trials: ClassVar = [{"horizon_s": 3600.0 * hours, "stickiness": gain} for hours in (1, 2) for gain in (0.0, 0.02)]
    candidates = 12
    every_s = 3600.0

    def _costs(self, lookahead: Lookahead) -> NDArray[np.float64]:
        hours = self.settings["horizon_s"] / 3600.0
        costs = np.sum([self._loss(lookahead, 300.0) for _ in range(round(12 * hours))], axis=0) / hours
        costs[1 :: self.candidates] -= self.settings["stickiness"]
        return costs
