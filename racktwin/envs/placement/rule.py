"""The placement baseline: greedy on the carbon forecast."""

from typing import ClassVar

from numpy.typing import NDArray

from racktwin.envs.rule import Observed, Rule


class Greedy(Rule):
    """Each job takes the site and start with the least forecast carbon that has room, with a price on waiting."""

    name = "greedy"
    ranges: ClassVar = {"delay_price": (-1, 1, 3), "overbooking": (-0.1, 0, 0.7)}

    def decide(self, seen: Observed) -> NDArray:
        return self._action(carbon_weight=1.0, **vars(self.settings))


class GreedyV1(Greedy):
    """The same, for a placer that never overbooks."""

    ranges: ClassVar = {"delay_price": (-1, 1, 3), "last_minute_price": (0, 20, 60)}
