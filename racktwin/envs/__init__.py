"""Gymnasium environments over the twin. Importing this registers their ids."""

import gymnasium

from racktwin.envs.cooling import CoolingEnv, CoolingTask, CoolingVectorEnv

__all__ = ["CoolingEnv", "CoolingTask", "CoolingVectorEnv"]

gymnasium.register(
    CoolingTask.env_id, entry_point="racktwin.envs:CoolingEnv", vector_entry_point="racktwin.envs:CoolingVectorEnv"
)
