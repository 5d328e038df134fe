"""Each task's good rule. Its settings may differ by world, so that a batch can try many at once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.episodes import Episodes
from racktwin.envs.scheduling.task import NO_LIMIT_SHARE
from racktwin.envs.task import Task
from racktwin.errors import ConfigError, suggest
from racktwin.twin.site.layout import Layout

Seen = dict[str, NDArray]


class Rule(ABC):
    """`ranges` gives each setting's lowest, usual and highest value."""

    kind = "rule"
    name: str
    ranges: ClassVar[dict[str, tuple[float, float, float]]]

    def __init__(self, task: Task, settings: Mapping[str, ArrayLike] | None = None) -> None:
        for name in (settings or {}).keys() - self.ranges.keys():
            raise ConfigError(f"{name!r} is not a setting of the {task.name} rule. {suggest(name, self.ranges)}")
        self.task = task
        self.settings = SimpleNamespace(
            **{name: usual for name, (_, usual, _) in self.ranges.items()} | dict(settings or {})
        )
        self.backoff: Any = 0.0
        """How far the rule has drawn back from a limit."""

    def start(self, episodes: Episodes) -> None:
        self.backoff = 0.0

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        return np.broadcast_to(
            self.decide(self.task.named(observations)), (len(observations), *self.task.action_space.shape)
        )

    @abstractmethod
    def decide(self, seen: Seen) -> NDArray:
        """Return actions, from observations by name."""

    @abstractmethod
    def near_limit(self, seen: Seen) -> NDArray[np.bool_]:
        """Say in which worlds the safety layer takes over."""

    def fall_back(self, seen: Seen) -> NDArray:
        """Return the actions with which the safety layer does so."""
        return self.decide(seen)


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
    INLET_MARGIN_K, GPU_MARGIN_K = 1.5, 3.0

    def __init__(self, task: Task, settings: Mapping[str, ArrayLike] | None = None) -> None:
        super().__init__(task, settings)
        (site,) = task.sites.values()
        self.inlet_c = site.cooling.inlet_limit_c - self.INLET_MARGIN_K
        self.gpu_c = min(group.gpu.throttle_c for group in Layout(site).groups) - self.GPU_MARGIN_K
        self.design = task.to_action()

    def excess_k(self, seen: Any) -> NDArray:
        """Return how far the hottest inlet or GPU lies above the point at which the safety layer takes over."""
        return np.maximum(seen["max_inlet_c"] - self.inlet_c, seen["max_gpu_c"] - self.gpu_c)

    def decide(self, seen: Seen) -> NDArray:
        p, wet_c, load = self.settings, seen["wet_bulb_c"], seen["it_share"] - 0.5
        water_c = np.minimum(np.maximum(wet_c + p.water_approach_k, p.coldest_water_c), p.warmest_water_c)
        reset = self.task.to_action(
            supply_air_c=np.maximum(water_c + p.air_approach_k, p.coldest_air_c),
            chilled_water_c=water_c,
            liquid_supply_c=np.maximum(wet_c + p.liquid_approach_k, p.coldest_liquid_c),
            air_flow=p.air_flow + p.air_flow_per_k * (wet_c - 12),
            chilled_flow=p.chilled_flow + p.chilled_flow_per_load * load + p.chilled_flow_per_k * (wet_c - 12),
            liquid_flow=p.liquid_flow + p.liquid_flow_per_load * load + p.liquid_flow_per_k * (wet_c - 12),
            tower_effort=p.tower_effort,
        ).clip(-1.0, 1.0)
        warm = self.excess_k(seen) > -np.asarray(p.margin_k)
        self.backoff = np.clip(self.backoff + np.where(warm, 1.0, -0.25) * p.respond, 0.0, 1.0)
        return reset + self.backoff[:, None] * (self.design - reset)

    def near_limit(self, seen: Seen) -> NDArray[np.bool_]:
        return self.excess_k(seen) > 0.0

    def fall_back(self, seen: Seen) -> NDArray:
        """That is the rule drawn fully back."""
        return self.design


class IdleTimeout(Rule):
    """Idle servers sleep, but for some spares, and GPUs run at their best-energy caps until the site fills up.

    Flexible jobs wait while the grid is much dirtier or dearer than it will be, if that is the objective. Under a
    power limit, caps fall until the site is below it, and no flexible job is let in.
    """

    name = "idle timeout"
    ranges: ClassVar = {
        "sleep_after_minutes": (0, 5, 30), "spare_share": (-0.02, 0.02, 0.06), "spare_per_arrivals": (0, 0.02, 0.1),
        "cap_pretrain": (0.3, 0.7, 1), "cap_finetune": (0.3, 0.9, 1), "cap_inference": (0.3, 1, 1),
        "lift_caps_from": (0.7, 0.9, 1.3), "hold_above": (0, 1, 1),
    }  # fmt: skip
    _AIM, _NEAR, _GAIN, _LIFT_OVER = 0.97, 0.9, 1.5, 0.1

    def decide(self, seen: Seen) -> NDArray:
        p, limit = self.settings, seen["limit_ahead_share"]
        limited = limit < NO_LIMIT_SHARE - 1e-3
        excess = np.where(limited, seen["power_share"] / (self._AIM * limit) - 1.0, -1.0)
        self.backoff = np.clip(self.backoff + self._GAIN * excess, 0.0, 0.75)
        lift = np.clip((seen["busy_share"] + seen["queued_root"] ** 2 - p.lift_caps_from) / self._LIFT_OVER, 0.0, 1.0)
        caps = {name: getattr(p, name) for name in ("cap_pretrain", "cap_finetune", "cap_inference")}
        rising = np.maximum(seen["inference_ahead_share"] - seen["serving_share"], 0.0) * (seen["serving_share"] > 0)
        rate = {"carbon": ("carbon_g_per_kwh", "carbon_6h"), "cost": ("price_per_mwh", "price_6h")}.get(
            getattr(self.task, "objective", "")
        )
        dear = rate is not None and seen[rate[0]] > seen[rate[1]].clip(1.0) * (1.0 + 3.0 * p.hold_above)
        return self.task.to_action(
            **{name: np.minimum(cap + lift * (1.0 - cap), 1.0 - self.backoff) for name, cap in caps.items()},
            sleep_after_minutes=np.where(self.backoff > 0, 0.0, p.sleep_after_minutes),
            spare_share=p.spare_share
            + p.spare_per_arrivals * seen["arrivals_root"]
            + 0.25 * rising
            + 2.0 * seen["unserved_share"],
            packing=1.0,
            admit_share=np.where((self.backoff > 0.4) | dear, 0.0, 1.0),
        ).clip(-1.0, 1.0)

    def near_limit(self, seen: Seen) -> NDArray[np.bool_]:
        limit = seen["limit_ahead_share"]
        return ((limit < NO_LIMIT_SHARE - 1e-3) & (seen["power_share"] > self._NEAR * limit)) | (
            seen["unserved_share"] > 1e-4
        )


class Greedy(Rule):
    """Each job takes the site and start with the least forecast carbon that has room, with a price on waiting."""

    name = "greedy"
    ranges: ClassVar = {"delay_price": (-1, 1, 3), "overbooking": (-0.1, 0, 0.7)}
    _QUEUED_SHARE = 0.15

    def decide(self, seen: Seen) -> NDArray:
        return self.task.to_action(carbon_weight=1.0, **vars(self.settings))

    def near_limit(self, seen: Seen) -> NDArray[np.bool_]:
        """A long queue inside a site makes jobs late."""
        return seen["queued_share"].max(axis=-1) > self._QUEUED_SHARE


RULES: dict[str, type[Rule]] = {"cooling": WetBulbReset, "scheduling": IdleTimeout, "placement": Greedy}
