"""What a policy is, and the simplest ones."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.twin import Twin
from racktwin.twin.simulation import Controller


class Policy(Protocol):
    """Anything that maps a batch of observations to a batch of actions."""

    name: str
    kind: str
    """One of default, constant, rule, optimiser, learned and bound."""

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        """Return one action for each row of observations."""
        ...


@dataclass
class Constant:
    """The same action in every step: one for all worlds, or a row for each."""

    action: NDArray
    name: str = "constant"
    kind: str = "constant"

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        return np.broadcast_to(self.action, (len(observations), self.action.shape[-1]))


def design_setpoints(task: Task) -> Constant:
    """Return the site file's own setpoints as a policy."""
    action = task.to_action()
    for scale, value in zip(task.actions, action, strict=True):
        if abs(value) > 1 + 1e-9:
            raise ConfigError(
                f"setpoints.{scale.name} lies outside the {task.name} task's range, {scale.low:g} to {scale.high:g}."
            )
    return Constant(action, "design setpoints", "default")


def as_controller(task: Task, policy: Policy) -> Controller:
    """Return a policy in the form that `simulate` takes."""

    def control(twin: Twin) -> None:
        task.apply(twin, policy.act(task.observe(twin)))

    return control
