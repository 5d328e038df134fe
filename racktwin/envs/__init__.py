"""Gymnasium environments over the twin. Importing this registers their ids."""

import gymnasium

from racktwin.envs.cooling.task import CoolingTask
from racktwin.envs.factory import TASKS, load_task
from racktwin.envs.gym_envs import TwinEnv, TwinVectorEnv
from racktwin.envs.placement.task import PlacementTask
from racktwin.envs.scheduling.task import SchedulingTask

__all__ = ["CoolingTask", "PlacementTask", "SchedulingTask", "TwinEnv", "TwinVectorEnv", "load_task"]

for _name, _kind in TASKS.items():
    gymnasium.register(
        _kind.env_id,
        entry_point="racktwin.envs:TwinEnv",
        vector_entry_point="racktwin.envs:TwinVectorEnv",
        kwargs={"task": _name},
    )
