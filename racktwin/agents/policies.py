"""What a policy is, and the simplest ones."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.episodes import Episodes
from racktwin.envs.task import Task
from racktwin.errors import ConfigError

KINDS = ("default", "constant", "rule", "optimiser", "learned", "bound")


class Policy(Protocol):
    """What `evaluate` and `Controller` take: anything that maps a batch of observations to a batch of actions.

    One that keeps state, or plans on the twin, also has `start(episodes)`, which is called as each batch begins.

    Attributes:
        name: What scores call it.
        kind: "constant", "rule", "optimiser" or "learned".
    """

    name: str
    kind: str

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        """Return one action for each row of observations."""
        ...


def start(policy: object, episodes: Episodes) -> None:
    """Tell a policy that new episodes have begun, if it wants to know."""
    if hasattr(policy, "start"):
        policy.start(episodes)


@dataclass
class Constant:
    """A policy that takes the same action in every step.

    Attributes:
        action: A scaled action, as `task.to_action` makes it: one for all worlds, or a row for each.
        name: What scores call it.
        kind: As for `Policy`.
    """

    action: NDArray
    name: str = "constant"
    kind: str = "constant"

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        """Return the action, once for each row of observations."""
        return np.broadcast_to(self.action, (len(observations), self.action.shape[-1]))


def default_policy(task: Task) -> Constant:
    """Return what the site does when it is left alone, as a policy."""
    usual = task.default_controls()
    for variable in task.actions:
        if not variable.low - 1e-9 <= usual[variable.name] <= variable.high + 1e-9:
            raise ConfigError(
                f"The site's {variable.name}, {usual[variable.name]:g}, lies outside the {task.name} task's range, "
                f"{variable.low:g} to {variable.high:g}."
            )
    return Constant(task.to_action(), task.default_name, "default")
