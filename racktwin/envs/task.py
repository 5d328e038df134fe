"""What a task is: named observations, actions and objective terms over the twin's meter.

Envs, tuning, training, evaluation and `simulate --policy` all act through a task, and ask it for whatever differs
between tasks. A policy therefore scores the same wherever it runs, and a task needs no registering.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from racktwin.envs import kernels
from racktwin.envs.episodes import Episodes, SiteEpisodes, TaskInputs, with_flexibility
from racktwin.envs.rule import Observed, Rule
from racktwin.envs.shifts import FAILED_CHILLER, HEAT_WAVE, Shift
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.scenarios.loader import Scenario
from racktwin.twin import Site, Twin, meter
from racktwin.twin.engine.initial_state import design_controls
from racktwin.twin.engine.state.inputs import Control
from racktwin.twin.inputs import Inputs
from racktwin.twin.site.layout import Layout
from racktwin.twin.twin import CONTROL_RANGES

OBSERVATION_LIMIT = 10.0


@dataclass(frozen=True)
class Variable:
    """An observation or an action.

    Attributes:
        name: What it is, with its unit at the end, such as `supply_air_c`.
        low: The value, in that unit, which an agent sees or sets as -1.
        high: The value which it sees or sets as +1.
    """

    name: str
    low: float
    high: float


class Task(ABC):
    """A control problem. To write one for a single site, subclass `SiteTask`; docs/own-task.md shows how.

    With several sites, observations and actions are those of each site in turn.

    Args:
        sites: The sites by name.
        weights: What one unit of a term counts for in the objective, by term. Others keep their defaults.
    """

    name: ClassVar[str]
    """Shown in reports, and stored with a policy. It defaults to the class's name."""
    env_id: ClassVar[str | None] = None
    observations: ClassVar[tuple[Variable, ...]] = ()
    actions: ClassVar[tuple[Variable, ...]] = ()
    terms: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The objective is the sum of these terms, and each is its weight times the sum of these fields of the meter."""
    constraints: ClassVar[tuple[str, ...]] = ()
    """Fields of the meter that each step's `info` holds as costs, unweighted and in their own units."""
    drain_in_reward: ClassVar[bool] = True
    """Whether the last reward holds the charge for unfinished work. If not, the last `info` reports it."""
    job_classes: ClassVar[bool] = True
    """As for `Twin`."""
    flexible_by_limit: ClassVar[bool] = False
    """Whether a job's requested time decides if it is flexible, whatever the inputs say."""
    unit = "kWh"
    """Of the objective."""
    per_kwh = 1.0
    """About what a kWh counts for in the objective, which scales the reward."""
    default_name = "site's settings"
    """What the policy that `default_controls` gives is called."""
    default_source: ClassVar[str] = "hybrid-40kw"
    """The preset or scenario that is loaded when none is given."""
    longest_job_hours: ClassVar[float | None] = None
    """Longer jobs are cut to this, unless the scenario has a limit of its own."""
    infers_workloads: ClassVar[bool] = False
    """Whether jobs without a workload get one, unless the scenario says otherwise."""
    step_s: ClassVar[float] = 300.0
    episode_days: ClassVar[float] = 2.0
    pausing = False
    """Whether a running job may be stopped and resumed."""

    safety = True
    """Whether the safety layer acts."""
    clips: ClassVar[bool] = False
    """Whether that layer is the twin's `hold_limit`, which `apply` sets. Otherwise `rule` takes over near a limit."""

    rule: ClassVar[type[Rule] | None] = None
    """The rule-based baseline, which the safety layer also falls back on."""
    optimiser: ClassVar[Any] = None
    """The optimising baseline: `Mpc`, or another policy class with `trials` and the same arguments."""
    settings: ClassVar[Mapping[str, Any]] = {}
    """Where tuning and training differ from `envs/settings.toml`, or from the base class."""
    main_actions: ClassVar[int]
    """Tuning and training change the first so many actions of a site, and by default all."""
    carries_over: ClassVar[bool] = False
    """Whether a policy is of use on sites that are built differently from those it was trained on."""

    evaluation_days: ClassVar[float] = 7.0
    """The longest episode that `evaluate` runs."""
    shifts: ClassVar[tuple[Shift, ...]] = (HEAT_WAVE, FAILED_CHILLER)
    """The conditions under which `evaluate(shifts=True)` scores policies again."""
    objective_text: ClassVar[str] = "the weighted sum of the task's terms"
    score_columns: ClassVar[dict[str, tuple[str, str]]] = {"Facility saved": ("facility_saving", ".1%")}
    """A report's columns by heading: a key of a policy's scores, and its format."""
    plotted_by: ClassVar[str] = "wet_bulb_c"
    """A report draws the episode in which this reading changes most."""

    def __init_subclass__(cls) -> None:
        declared = vars(cls)
        if "name" in declared and "env_id" not in declared:
            cls.env_id = None
        if "actions" in declared and "main_actions" not in declared:
            cls.main_actions = len(cls.actions)
        if cls.actions and not hasattr(cls, "name"):
            cls.name = cls.__name__

    def __init__(self, sites: Mapping[str, Site], weights: Mapping[str, float] | None = None) -> None:
        self._check_declarations()
        self.sites = dict(sites)
        layouts = [Layout(site) for site in sites.values()]
        self.nameplate_kw = sum(layout.design_it_w for layout in layouts) / 1000.0
        self.gpus, self.servers = sum(layout.gpus for layout in layouts), sum(layout.servers for layout in layouts)
        usual = self.default_weights()
        self.weights = {term: usual.get(term, 1.0) for term in self.terms}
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
        for at, term in enumerate(self.terms):
            if credit := self.credits().get(term):
                reward[:, at] += self.weights[term] * credit[1] * meter_selector(credit[0])
        self._reward = kernels.links(reward)

    def _check_declarations(self) -> None:
        kind, summed = type(self).__name__, [*meter.SUMS, *meter.PARTS]
        if not (self.observations and self.actions and self.terms):
            raise ConfigError(f"{kind} needs `observations`, `actions` and `terms`, none of them empty.")
        for variables in (self.observations, self.actions):
            for one in variables:
                if not isinstance(one, Variable) or not -math.inf < one.low < one.high < math.inf:
                    raise ConfigError(f"{kind}: {one!r} must be a Variable with a finite low below its high.")
                if [getattr(other, "name", None) for other in variables].count(one.name) > 1:
                    raise ConfigError(f"{kind}: {one.name} is listed twice.")
        for term, fields in self.terms.items():
            if isinstance(fields, str):
                raise ConfigError(f"{kind}: the term {term} must be a tuple of fields, such as ({fields!r},).")
            for field in set(fields) - set(summed):
                raise ConfigError(f"{kind}: the meter sums no {field!r}, for the term {term}. {suggest(field, summed)}")
        if isinstance(self.constraints, str):
            raise ConfigError(f"{kind}: `constraints` must be a tuple of fields, such as ({self.constraints!r},).")
        for field in set(self.constraints) - set(meter.FIELDS):
            raise ConfigError(f"{kind}: the constraint {field!r} is not metered. {suggest(field, meter.FIELDS)}")

    @classmethod
    @abstractmethod
    def from_scenario(cls, scenario: Scenario, **options: Any) -> tuple[Self, TaskInputs]:
        """Return the task on a scenario's sites, and the inputs that it runs on. `options` go to the constructor."""

    @abstractmethod
    def episodes(self, period: TaskInputs, worlds: int = 1, **options: Any) -> Episodes:
        """Return a batch of so many worlds on these inputs. `options` are `step_s`, `episode_days` and `reward`."""

    @abstractmethod
    def default_controls(self) -> dict[str, float]:
        """Return the actions of a site that is left alone, by name and in their own units."""

    def default_weights(self) -> dict[str, float]:
        """Return what one unit of each term counts for in the objective. A term that is left out counts for 1."""
        return {}

    def credits(self) -> dict[str, tuple[str, float]]:
        """Return, by term, a meter field whose total no policy changes, and the rate at which the reward refunds it.

        That takes noise out of the reward, and leaves the objective as it is.
        """
        return {}

    def scored_s(self, period: TaskInputs) -> float:
        """Return how much of a period, from its start, `evaluate` spreads its episodes over."""
        return period.duration_s

    def near_limit(self, seen: Observed) -> NDArray[np.bool_] | bool:
        """Say, from observations by name, in which worlds the safety layer takes over. By default it never does."""
        return False

    def plotted_inputs(self, readings: NDArray) -> dict[str, dict[str, NDArray]]:
        """Return a report's panels that are the same for every policy: lines by label, under each unit.

        `readings` are one episode's, by step and site.
        """
        return {}

    def plotted(self, readings: NDArray, controls: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """Return one policy's line in each further panel, from those readings and the first site's controls by step."""
        return {"facility, kW": meter.per_hour(readings, "facility_kwh").sum(axis=1), **controls}

    @property
    def title(self) -> str:
        """Return the sites' names, for a heading."""
        return ", ".join(self.sites)

    def to_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """Return the scaled action that sets these controls, in their own units, and the others to their defaults.

        A control may be an array with a value for each world, which gives a row for each.
        """
        names, usual = [variable.name for variable in self.actions], self.default_controls()
        for name in controls.keys() - set(names):
            raise ConfigError(f"{name!r} is not an action. {suggest(name, names)}")
        given = [np.asarray(controls.get(name, usual[name])) for name in names]
        values = np.empty((*np.broadcast_shapes(*{one.shape for one in given}), len(names)))
        for at, one in enumerate(given):
            values[..., at] = one
        return (values - self.middle) / self.half

    def named(self, observations: NDArray) -> dict[str, NDArray]:
        """Return scaled observations by name and in their own units, with a value for each row."""
        values = self.seen_middle + self.seen_half * observations
        return {variable.name: values[..., at] for at, variable in enumerate(self.observations)}

    def to_controls(self, action: ArrayLike) -> dict[str, float]:
        """Return the controls that an action sets, in their own units; over several sites, their means."""
        values = self.middle + self.half * np.clip(np.reshape(action, (-1, len(self.actions))), -1.0, 1.0).mean(axis=0)
        return {variable.name: float(value) for variable, value in zip(self.actions, values, strict=True)}

    def objective_terms(self, readings: NDArray) -> NDArray[np.float64]:
        """Return the weighted terms along a last axis. Their sum is the objective; lower is better."""
        return meter.as_matrix(readings) @ self._objective

    def rewards(self, readings: NDArray[np.float64], step_s: float) -> NDArray[np.float64]:
        """Return rows of a step's negated terms and then their sum, in tenths of the step's nameplate IT energy."""
        out = np.zeros((len(self.terms) + 1, len(readings)))
        kernels.reward(readings, self._reward, 36_000.0 / (self.nameplate_kw * self.per_kwh * step_s), out)
        return out

    def scaled(self, values: ArrayLike) -> NDArray[np.float32]:
        """Return scaled observations, from a row of values in their own units for each site of each world."""
        values = np.ascontiguousarray(values, np.float64)
        if values.shape[1:] != (len(self.observations),):
            raise ConfigError(
                f"Each row of observations is {len(self.observations)} numbers. Got shape {values.shape}."
            )
        out = np.empty(values.shape, np.float32)
        kernels.scale(values, self.seen_middle, self.seen_half, OBSERVATION_LIMIT, out)
        return out.reshape(-1, len(self.sites) * len(self.observations))

    def _unscale(self, actions: ArrayLike, columns: NDArray[np.int64], rows: NDArray[np.float64]) -> None:
        """Write actions in their own units to these columns of `rows`, which has one for each site of each world."""
        given = np.array(actions, np.float64, order="C")
        fits = given.shape == (len(rows) // len(self.sites), len(self.sites) * len(self.actions))
        if not (fits and kernels.unscale(given.reshape(len(rows), -1), self.middle, self.half, columns, rows)):
            raise self.refusal(given)

    def refusal(self, given: NDArray) -> ConfigError:
        """Return the error for actions of the wrong shape, or with a NaN."""
        size = math.prod(self.action_space.shape)
        return ConfigError(f"Each world's action is {size} numbers, none NaN. Got shape {given.shape}: {given}.")


class SiteTask(Task):
    """A task on one site. A subclass declares `observations`, `actions` and `terms`, and may override any method.

    Without more code, an action is any control that `Twin.set` takes, and an observation is any field of the meter or
    `NAME_share`: the mean power of the meter's `NAME_kwh`, over the site's nameplate IT power. For anything else,
    override `observe`, or `apply` and `default_controls`.

    Args:
        site: The site to control.
        weights: What one unit of a term counts for in the objective, by term. Others keep their defaults.
    """

    drain_overhead: float | None = None
    """If set, jobs that an episode leaves behind are run to their end, and charged so many kWh for each kWh of IT.

    A task that can slow or hold back jobs needs this, or putting work off would count as a saving.
    """

    def __init__(self, site: Site, weights: Mapping[str, float] | None = None) -> None:
        self.site = site
        super().__init__({site.name: site}, weights)

    @classmethod
    def from_scenario(cls, scenario: Scenario, **options: Any) -> tuple[Self, Inputs]:
        site, inputs = scenario.only()
        return cls(site, **options), inputs

    def episodes(self, period: TaskInputs, worlds: int = 1, **options: Any) -> SiteEpisodes:
        if not isinstance(period, Inputs):
            raise ConfigError(f"The {self.name} task runs on one site's Inputs, not on a {type(period).__name__}.")
        return SiteEpisodes(self, with_flexibility(type(self), period), worlds, **options)

    def default_controls(self) -> dict[str, float]:
        design = design_controls(self.site)
        return {one.name: design[one.name] for one in self._controlled}

    @cached_property
    def _controlled(self) -> tuple[Variable, ...]:
        positions(self.actions, list(CONTROL_RANGES), "`apply` and `default_controls`")
        for one in self.actions:
            low, high = CONTROL_RANGES[one.name]
            if one.low < low or one.high > high:
                raise ConfigError(f"{type(self).__name__}: {one.name} can be set only from {low:g} to {high:g}.")
        return self.actions

    @cached_property
    def _control_columns(self) -> NDArray[np.int64]:
        return np.array([list(Control.fields).index(one.name) for one in self._controlled])

    @cached_property
    def _from_meter(self) -> tuple[NDArray, NDArray[np.bool_], NDArray[np.float64]]:
        """Return the links from the meter to the observations, which of those are rates, and their offsets."""
        figures = [*meter.FIELDS, *meter.PARTS]
        powers = {f"{name[:-4]}_share": name for name in figures if name.endswith("_kwh") and "_per_" not in name}
        powers = {share: name for share, name in powers.items() if share not in figures}
        positions(self.observations, [*figures, *powers], "`observe`")
        is_rate = np.array([one.name in powers for one in self.observations])
        matrix = np.stack([meter_selector(powers.get(one.name, one.name)) for one in self.observations], axis=1)
        matrix[:, is_rate] *= 3600.0 / self.nameplate_kw
        return kernels.links(matrix / self.seen_half), is_rate, self.seen_middle / self.seen_half

    def observe(self, twin: Twin) -> NDArray[np.float32]:
        """Return a row of scaled observations for each world, from the step that has just ended. See `scaled`."""
        out = np.empty((twin.worlds, len(self.observations)), np.float32)
        kernels.observe(twin.state.meter.view(np.float64), *self._from_meter, OBSERVATION_LIMIT, out)
        return out

    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        """Set each world's controls from its row of scaled actions. Values beyond -1 and +1 are clipped."""
        self._unscale(actions, self._control_columns, twin.state.control.view(np.float64).reshape(twin.worlds, -1))


def positions(variables: Sequence[Variable], known: Sequence[str], override: str) -> NDArray[np.int64]:
    """Return where each variable stands among the names that a task can serve by itself."""
    for name in (one.name for one in variables if one.name not in known):
        raise ConfigError(f"This task does not know {name!r}. To add it, override {override}. {suggest(name, known)}")
    return np.array([known.index(one.name) for one in variables])


def record_of(variables: Sequence[Variable], number: str = "f8") -> np.dtype:
    """Return the type as which a kernel views a row of these variables, to reach each by its name."""
    return np.dtype((np.record, [(one.name, number) for one in variables]))


def meter_selector(*names: str) -> NDArray[np.float64]:
    """Return the vector whose product with readings is the sum of these figures."""
    fields = [field for name in names for field in meter.PARTS.get(name, (name,))]
    return np.bincount([meter.FIELDS.index(field) for field in fields], minlength=len(meter.FIELDS)).astype(np.float64)


def _middles(variables: tuple[Variable, ...]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    low, high = np.array([(variable.low, variable.high) for variable in variables]).T
    return 0.5 * (low + high), 0.5 * (high - low)
