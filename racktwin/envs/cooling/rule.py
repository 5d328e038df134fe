"""The cooling baseline: wet-bulb reset with trim and respond."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.rule import Observed, Rule

if TYPE_CHECKING:
    from racktwin.envs.cooling.task import CoolingTask


class WetBulbReset(Rule):
    """Water follows the wet bulb, and flows follow the load.

    Trim and respond (ASHRAE Guideline 36): each step near a temperature target moves all actions part of the way to
    the design setpoints, and each other step moves them a little back.
    """

    name = "wet-bulb reset"
    ranges: ClassVar = {
        "water_approach_k": (0, 6, 16), "coldest_water_c": (5, 12, 27), "warmest_water_c": (8, 18, 29),
        "coldest_air_c": (15, 20, 30), "air_approach_k": (-8, 4, 12),
        "liquid_approach_k": (0, 8, 20), "coldest_liquid_c": (15, 25, 40),
        "air_flow": (0.7, 1, 1.5), "air_flow_per_k": (-0.02, 0, 0.02),
        "chilled_flow": (0.2, 0.6, 1), "chilled_flow_per_load": (-0.5, 0.5, 1.5),
        "chilled_flow_per_k": (-0.02, 0, 0.02),
        "liquid_flow": (0.2, 0.6, 1), "liquid_flow_per_load": (-0.5, 0.5, 1.5),
        "liquid_flow_per_k": (-0.02, 0, 0.02),
        "tower_effort": (0.2, 0.9, 1), "margin_k": (0, 1, 6), "respond": (0, 0.05, 0.3),
    }  # fmt: skip
    task: "CoolingTask"

    def __init__(self, task: "CoolingTask", settings: Mapping[str, ArrayLike] | None = None) -> None:
        super().__init__(task, settings)
        self.design = task.to_action()

    def decide(self, seen: Observed) -> NDArray:
        p, wet_c, load = self.settings, seen["wet_bulb_c"], seen["it_share"] - 0.5
        water_c = np.minimum(np.maximum(wet_c + p.water_approach_k, p.coldest_water_c), p.warmest_water_c)
        reset = self._action(
            supply_air_c=np.maximum(water_c + p.air_approach_k, p.coldest_air_c),
            chilled_water_c=water_c,
            liquid_supply_c=np.maximum(wet_c + p.liquid_approach_k, p.coldest_liquid_c),
            air_flow=p.air_flow + p.air_flow_per_k * (wet_c - 12),
            chilled_flow=p.chilled_flow + p.chilled_flow_per_load * load + p.chilled_flow_per_k * (wet_c - 12),
            liquid_flow=p.liquid_flow + p.liquid_flow_per_load * load + p.liquid_flow_per_k * (wet_c - 12),
            tower_effort=p.tower_effort,
        ).clip(-1.0, 1.0)
        warm = self.task.excess_k(seen) > -np.asarray(p.margin_k)
        self.backoff = np.clip(self.backoff + np.where(warm, 1.0, -0.25) * p.respond, 0.0, 1.0)
        return reset + self.backoff[:, None] * (self.design - reset)

    def fall_back(self, seen: Observed) -> NDArray:
        """Return the design setpoints, which is the rule drawn fully back."""
        return self.design
