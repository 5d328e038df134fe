"""What a task is: named observations, actions and objective terms over a twin's meter and controls.

Envs, training, evaluation and `simulate --policy` all act through a task, so a policy scores the
same wherever it runs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from racktwin.envs import kernels
from racktwin.errors import ConfigError, suggest
from racktwin.twin import Site, Twin, meter
from racktwin.twin.engine.state import CONTROL
from racktwin.twin.layout import Layout

OBSERVATION_LIMIT = 10.0
_CONTROLS = CONTROL.names or ()


@dataclass(frozen=True)
class Scale:
    """A named quantity, which an agent sees or sets as -1 at `low` and +1 at `high`."""

    name: str
    low: float
    high: float


class Task:
    """A control problem on one site.

    An observation is a level or a maximum of the meter, or, named `_share`, a mean power over the
    site's nameplate IT power. A term of the objective is a weight times a sum of meter fields.
    """

    name: ClassVar[str]
    env_id: ClassVar[str]
    observations: ClassVar[tuple[Scale, ...]]
    actions: ClassVar[tuple[Scale, ...]]
    terms: ClassVar[dict[str, tuple[str, ...]]]
    unavoidable: ClassVar[str]
    """A meter field that no action changes. The reward leaves it out, which lowers its noise."""

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None) -> None:
        self.site = site
        layout = Layout(site)
        self.nameplate_kw, self.gpus = layout.design_it_w / 1000.0, layout.gpus
        self.weights = self.default_weights()
        for term, weight in (weights or {}).items():
            if term not in self.terms:
                raise ConfigError(f"{term!r} is not a term of the {self.name} objective. {suggest(term, self.terms)}")
            if not 0 <= weight < math.inf:
                raise ConfigError(f"The weight of {term} must be a finite number from 0, not {weight}.")
            self.weights[term] = weight
        self.observation_space = spaces.Box(
            -OBSERVATION_LIMIT, OBSERVATION_LIMIT, (len(self.observations),), np.float32
        )
        self.action_space = spaces.Box(-1.0, 1.0, (len(self.actions),), np.float32)

        self._objective = np.stack(
            [self.weights[term] * _picking(*fields) for term, fields in self.terms.items()], axis=1
        )
        reward = -self._objective
        reward[:, 0] += self.weights[next(iter(self.terms))] * _picking(self.unavoidable)
        self._reward = kernels.links(reward)
        self._middle, self._half = _middles(self.actions)
        # A task's actions are consecutive controls.
        self._first_control = _CONTROLS.index(self.actions[0].name)

        middle, half = _middles(self.observations)
        names = [scale.name for scale in self.observations]
        self._levels = sum(name in meter.FIELDS for name in names)
        per_nameplate = 3600.0 / self.nameplate_kw
        columns = [
            _picking(n) if n in meter.FIELDS else per_nameplate * _picking(n.replace("_share", "_kwh")) for n in names
        ]
        self._observed, self._offset = kernels.links(np.stack(columns, axis=1) / half), middle / half

    def default_weights(self) -> dict[str, float]:
        """Return the kWh that one unit of each term stands for."""
        return dict.fromkeys(self.terms, 1.0)

    def observe(self, twin: Twin) -> NDArray[np.float32]:
        """Return each world's observation, made from the step that has just ended."""
        out = np.empty((twin.worlds, len(self.observations)), np.float32)
        kernels.observe(
            twin.state.meter.view(np.float64), self._observed, self._levels, self._offset, OBSERVATION_LIMIT, out
        )
        return out

    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        """Set each world's controls. Actions beyond -1 and +1 are clipped."""
        given = np.array(actions, np.float64, order="C")
        controls = twin.state.control.view(np.float64).reshape(twin.worlds, -1)
        fits = given.shape == (twin.worlds, len(self.actions))
        if not (fits and kernels.set_controls(given, self._middle, self._half, self._first_control, controls)):
            raise ConfigError(
                f"Each world's action is {len(self.actions)} numbers, none NaN. Got shape {given.shape}: {given}."
            )

    def to_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """Return the action that sets these controls, and the others to the site's design values.

        A control may be an array with a value for each world, which gives a row for each.
        """
        names = [scale.name for scale in self.actions]
        for name in controls.keys() - set(names):
            raise ConfigError(f"{name!r} is not an action. {suggest(name, names)}")
        wanted = (controls.get(name, getattr(self.site.setpoints, name)) for name in names)
        values = np.stack(np.broadcast_arrays(*wanted), axis=-1)
        return (values - self._middle) / self._half

    def named(self, observations: NDArray) -> dict[str, NDArray]:
        """Return observations by name, in their own units."""
        middle, half = _middles(self.observations)
        return {scale.name: middle[at] + half[at] * observations[..., at] for at, scale in enumerate(self.observations)}

    def to_controls(self, action: ArrayLike) -> dict[str, float]:
        """Return the controls that an action sets, in their own units."""
        values = self._middle + self._half * np.clip(np.asarray(action), -1.0, 1.0)
        return {scale.name: float(value) for scale, value in zip(self.actions, values, strict=True)}

    def objective_terms(self, readings: NDArray) -> NDArray[np.float64]:
        """Return the weighted terms, in kWh, along a last axis. Their sum is the objective; lower is better."""
        return meter.as_matrix(readings) @ self._objective

    def rewards(self, twin: Twin, step_s: float) -> NDArray[np.float64]:
        """Return rows of the last step's negated terms and then their sum, in tenths of nameplate IT energy."""
        out = np.zeros((len(self.terms) + 1, twin.worlds))
        kernels.reward(twin.state.meter.view(np.float64), self._reward, 36_000.0 / (self.nameplate_kw * step_s), out)
        return out


def _picking(*names: str) -> NDArray[np.float64]:
    """Return the vector whose product with readings is the sum of these figures."""
    fields = [field for name in names for field in meter.PARTS.get(name, (name,))]
    return np.bincount([meter.FIELDS.index(field) for field in fields], minlength=len(meter.FIELDS)).astype(np.float64)


def _middles(scales: tuple[Scale, ...]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    low, high = np.array([(scale.low, scale.high) for scale in scales]).T
    return 0.5 * (low + high), 0.5 * (high - low)
