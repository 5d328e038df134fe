"""The scheduling baseline: an idle timeout with power caps."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.rule import Observed, Rule
from racktwin.envs.scheduling.spaces import NO_LIMIT_SHARE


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
    _AIM = 0.97
    """The share of a power limit that it steers for."""
    _GAIN = 1.5
    """How much the caps fall in a step, for each share of power above that aim."""
    _LIFT_OVER = 0.1
    """The further share of busy GPUs over which the caps are lifted."""

    def decide(self, seen: Observed) -> NDArray:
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
        return self._action(
            **{name: np.minimum(cap + lift * (1.0 - cap), 1.0 - self.backoff) for name, cap in caps.items()},
            sleep_after_minutes=np.where(self.backoff > 0, 0.0, p.sleep_after_minutes),
            spare_share=p.spare_share
            + p.spare_per_arrivals * seen["arrivals_root"]
            + 0.25 * rising
            + 2.0 * seen["unserved_share"],
            packing=1.0,
            admit_share=np.where((self.backoff > 0.4) | dear, 0.0, 1.0),
        ).clip(-1.0, 1.0)
