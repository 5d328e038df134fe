"""`racktwin/Cooling-v0`: choose setpoints and flows. Its spaces and reward are described in docs/envs.md."""

from typing import ClassVar

from racktwin.envs.gym_envs import TwinEnv, TwinVectorEnv
from racktwin.envs.task import Scale, Task


class CoolingTask(Task):
    """Minimise facility energy and water for the work done, within temperature limits. PUE is never rewarded."""

    name = "cooling"
    env_id = "racktwin/Cooling-v0"
    observations = (
        Scale("dry_bulb_c", -5, 35),
        Scale("wet_bulb_c", -5, 27),
        Scale("inlet_c", 18, 32),
        Scale("max_inlet_c", 18, 32),
        Scale("max_gpu_c", 47, 87),
        Scale("chilled_water_c", 5, 27),
        Scale("facility_liquid_c", 15, 45),
        Scale("coolant_c", 15, 45),
        Scale("it_share", 0.2, 0.9),
        Scale("server_fan_share", 0, 0.08),
        Scale("chiller_share", 0, 0.1),
        Scale("tower_share", 0, 0.03),
        Scale("pump_share", 0, 0.03),
        Scale("free_cooling_share", 0, 1),
    )
    actions = (
        Scale("supply_air_c", 15, 35),
        Scale("chilled_water_c", 5, 29),
        Scale("liquid_supply_c", 15, 45),
        Scale("air_flow", 0.7, 1.5),
        Scale("chilled_flow", 0.2, 1),
        Scale("liquid_flow", 0.2, 1),
        Scale("tower_effort", 0.2, 1),
    )
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "energy": ("facility_kwh",),
        "water": ("water_l",),
        "lost_work": ("throttled_gpu_h", "lost_gpu_h", "overheated_gpu_h"),
        "overheating": ("overheat_c_h",),
    }
    unavoidable = "base_kwh"

    def default_weights(self) -> dict[str, float]:
        """Price lost work above the energy that it saves, and a kelvin too many above a whole plant's power."""
        per_gpu_kw = self.nameplate_kw / self.gpus
        return {"energy": 1.0, "water": 0.01, "lost_work": 2.0 * per_gpu_kw, "overheating": 0.25 * self.nameplate_kw}


class CoolingEnv(TwinEnv):
    """One site's cooling."""

    kind = CoolingTask


class CoolingVectorEnv(TwinVectorEnv):
    """Many copies of `CoolingEnv`, stepped in one call."""

    kind = CoolingTask
