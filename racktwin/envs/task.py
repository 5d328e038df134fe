"""What a task is: named observations, actions and objective terms over the twin's meter.

Envs, training, evaluation and `simulate --policy` all act through a task, so a policy scores the
same wherever it runs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from racktwin.envs import kernels
from racktwin.errors import ConfigError, suggest
from racktwin.twin import Site, Twin, meter
from racktwin.twin.site.layout import Layout

OBSERVATION_LIMIT = 10.0


@dataclass(frozen=True)
class Variable:
    """A named quantity, which an agent sees or sets as -1 at `low` and +1 at `high`."""

    name: str
    low: float
    high: float


class Task(ABC):
    """A control problem. With several sites, observations and actions are those of each site in turn.

    A term of the objective is a weight times a sum of meter fields.
    """

    name: ClassVar[str]
    env_id: ClassVar[str]
    observations: ClassVar[tuple[Variable, ...]]
    actions: ClassVar[tuple[Variable, ...]]
    terms: ClassVar[dict[str, tuple[str, ...]]]
    default_name: str
    """What the policy that `default_controls` gives is called."""
    main_actions: ClassVar[int] = 7
    """Tuning and training change the first so many actions of a site, and leave any others at their defaults."""
    step_s: ClassVar[float] = 300.0
    episode_days: ClassVar[float] = 2.0
    pausing = False
    """Whether a running job may be stopped and resumed."""
    unit = "kWh"
    per_kwh = 1.0
    """About what a kWh counts for in the objective, which scales the reward."""

    def __init__(self, sites: Mapping[str, Site], weights: Mapping[str, float] | None = None) -> None:
        self.sites = dict(sites)
        layouts = [Layout(site) for site in sites.values()]
        self.nameplate_kw = sum(layout.design_it_w for layout in layouts) / 1000.0
        self.gpus, self.servers = sum(layout.gpus for layout in layouts), sum(layout.servers for layout in layouts)
        self.weights = self.default_weights()
        for term, weight in (weights or {}).items():
            if term not in self.terms:
                raise ConfigError(f"{term!r} is not a term of the {self.name} objective. {suggest(term, self.terms)}")
            if not 0 <= weight < math.inf:
                raise ConfigError(f"The weight of {term} must be a finite number from 0, not {weight}.")
            self.weights[term] = weight
        limit = OBSERVATION_LIMIT
        self.observation_space = spaces.Box(-limit, limit, (len(sites) * len(self.observations),), np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, (len(sites) * len(self.actions),), np.float32)
        self.seen_middle, self.seen_half = _middles(self.observations)
        self.middle, self.half = _middles(self.actions)

        self._objective = np.stack(
            [self.weights[term] * meter_selector(*fields) for term, fields in self.terms.items()], 1
        )
        reward = -self._objective
        for term, (field, rate) in self.credits().items():
            reward[:, list(self.terms).index(term)] += self.weights[term] * rate * meter_selector(field)
        self._reward = kernels.links(reward)

    @abstractmethod
    def default_weights(self) -> dict[str, float]:
        """Return what one unit of each term counts for."""

    @abstractmethod
    def default_controls(self) -> dict[str, float]:
        """Return the actions of a site that is left alone, in their own units."""

    @abstractmethod
    def credits(self) -> dict[str, tuple[str, float]]:
        """Return, by term, a meter field whose total no policy changes, and the rate at which the reward refunds it."""

    @property
    def title(self) -> str:
        return ", ".join(self.sites)

    def to_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """Return the action that sets these controls, and the others to their defaults.

        A control may be an array with a value for each world, which gives a row for each.
        """
        names, usual = [scale.name for scale in self.actions], self.default_controls()
        for name in controls.keys() - set(names):
            raise ConfigError(f"{name!r} is not an action. {suggest(name, names)}")
        values = np.stack(np.broadcast_arrays(*(controls.get(name, usual[name]) for name in names)), axis=-1)
        return (values - self.middle) / self.half

    def named(self, observations: NDArray) -> dict[str, NDArray]:
        """Return observations by name, in their own units."""
        values = self.seen_middle + self.seen_half * observations
        return {scale.name: values[..., at] for at, scale in enumerate(self.observations)}

    def to_controls(self, action: ArrayLike) -> dict[str, float]:
        """Return the controls that an action sets, in their own units; over several sites, their means."""
        values = self.middle + self.half * np.clip(np.reshape(action, (-1, len(self.actions))), -1.0, 1.0).mean(axis=0)
        return {scale.name: float(value) for scale, value in zip(self.actions, values, strict=True)}

    def objective_terms(self, readings: NDArray) -> NDArray[np.float64]:
        """Return the weighted terms along a last axis. Their sum is the objective; lower is better."""
        return meter.as_matrix(readings) @ self._objective

    def rewards(self, readings: NDArray[np.float64], step_s: float) -> NDArray[np.float64]:
        """Return rows of a step's negated terms and then their sum, in tenths of the step's nameplate IT energy."""
        out = np.zeros((len(self.terms) + 1, len(readings)))
        kernels.reward(readings, self._reward, 36_000.0 / (self.nameplate_kw * self.per_kwh * step_s), out)
        return out

    def scaled(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Return observations, from rows of values in their own units: one for each site of each world."""
        out = np.empty(values.shape, np.float32)
        kernels.scale(values, self.seen_middle, self.seen_half, OBSERVATION_LIMIT, out)
        return out.reshape(-1, len(self.sites) * len(self.observations))

    def refusal(self, given: NDArray) -> ConfigError:
        """Return the error for actions of the wrong shape, or with a NaN."""
        size = len(self.sites) * len(self.actions)
        return ConfigError(f"Each world's action is {size} numbers, none NaN. Got shape {given.shape}: {given}.")


class SiteTask(Task):
    """A task on one site, which reads and sets a twin directly."""

    drain_overhead: float | None = None
    """If set, work that an episode leaves behind is run to its end, at so many kWh for each kWh of IT."""

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None) -> None:
        self.site = site
        super().__init__({site.name: site}, weights)

    @abstractmethod
    def observe(self, twin: Twin) -> NDArray[np.float32]:
        """Return each world's observation, made from the step that has just ended."""

    @abstractmethod
    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        """Set each world's controls. Actions beyond -1 and +1 are clipped."""


def meter_selector(*names: str) -> NDArray[np.float64]:
    """Return the vector whose product with readings is the sum of these figures."""
    fields = [field for name in names for field in meter.PARTS.get(name, (name,))]
    return np.bincount([meter.FIELDS.index(field) for field in fields], minlength=len(meter.FIELDS)).astype(np.float64)


def _middles(scales: tuple[Variable, ...]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    low, high = np.array([(scale.low, scale.high) for scale in scales]).T
    return 0.5 * (low + high), 0.5 * (high - low)
