"""`racktwin/Cooling-v0`: choose setpoints and flows. Its spaces and reward are described in docs/envs.md."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs import kernels
from racktwin.envs.task import OBSERVATION_LIMIT, SiteTask, Variable, meter_selector
from racktwin.twin import Site, Twin, meter


class CoolingTask(SiteTask):
    """Minimise facility energy and water for the work done, within temperature limits. PUE is never rewarded.

    An observation is a level or a maximum of the meter, or, named `_share`, a mean power over the
    site's nameplate IT power.
    """

    name = "cooling"
    env_id = "racktwin/Cooling-v0"
    observations = (
        Variable("dry_bulb_c", -5, 35),
        Variable("wet_bulb_c", -5, 27),
        Variable("inlet_c", 18, 32),
        Variable("max_inlet_c", 18, 32),
        Variable("max_gpu_c", 47, 87),
        Variable("chilled_water_c", 5, 27),
        Variable("facility_liquid_c", 15, 45),
        Variable("coolant_c", 15, 45),
        Variable("it_share", 0.2, 0.9),
        Variable("server_fan_share", 0, 0.08),
        Variable("chiller_share", 0, 0.1),
        Variable("tower_share", 0, 0.03),
        Variable("pump_share", 0, 0.03),
        Variable("free_cooling_share", 0, 1),
    )
    actions = (
        Variable("supply_air_c", 15, 35),
        Variable("chilled_water_c", 5, 29),
        Variable("liquid_supply_c", 15, 45),
        Variable("air_flow", 0.7, 1.5),
        Variable("chilled_flow", 0.2, 1),
        Variable("liquid_flow", 0.2, 1),
        Variable("tower_effort", 0.2, 1),
    )
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "energy": ("facility_kwh",),
        "water": ("water_l",),
        "lost_work": ("throttled_gpu_h", "lost_gpu_h", "overheated_gpu_h"),
        "overheating": ("overheat_c_h",),
    }
    default_name = "design setpoints"

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None) -> None:
        super().__init__(site, weights)
        names = [scale.name for scale in self.observations]
        self._levels, per_nameplate = sum(name in meter.FIELDS for name in names), 3600.0 / self.nameplate_kw
        columns = [
            meter_selector(n) if n in meter.FIELDS else per_nameplate * meter_selector(n.replace("_share", "_kwh"))
            for n in names
        ]
        self._observed = kernels.links(np.stack(columns, axis=1) / self.seen_half)
        self._offset = self.seen_middle / self.seen_half

    def default_weights(self) -> dict[str, float]:
        """Price lost work above the energy that it saves, and a kelvin too many above a whole plant's power."""
        per_gpu_kw = self.nameplate_kw / self.gpus
        return {"energy": 1.0, "water": 0.01, "lost_work": 2.0 * per_gpu_kw, "overheating": 0.25 * self.nameplate_kw}

    def default_controls(self) -> dict[str, float]:
        return {scale.name: getattr(self.site.setpoints, scale.name) for scale in self.actions}

    def credits(self) -> dict[str, tuple[str, float]]:
        return {"energy": ("base_kwh", 1.0)}

    def observe(self, twin: Twin) -> NDArray[np.float32]:
        out = np.empty((twin.worlds, len(self.observations)), np.float32)
        readings = twin.state.meter.view(np.float64)
        kernels.observe(readings, self._observed, self._levels, self._offset, OBSERVATION_LIMIT, out)
        return out

    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        given = np.array(actions, np.float64, order="C")
        # The cooling actions are the twin's first controls.
        controls = twin.state.control.view(np.float64).reshape(twin.worlds, -1)
        if given.shape != (twin.worlds, len(self.actions)) or not kernels.unscale(
            given, self.middle, self.half, controls
        ):
            raise self.refusal(given)
