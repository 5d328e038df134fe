"""From the arguments that users give to a task, its inputs and its episodes."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from racktwin.envs.climates import ClimateEpisodes
from racktwin.envs.cooling.task import CoolingTask
from racktwin.envs.dispatch.task import DispatchTask
from racktwin.envs.episodes import Episodes, TaskInputs, with_flexibility
from racktwin.envs.flexibility.task import FlexibilityTask
from racktwin.envs.placement.task import PlacementTask, PlacementTaskV1
from racktwin.envs.rewards import Reward
from racktwin.envs.scheduling.task import SchedulingTask, SchedulingTaskV1
from racktwin.envs.shifts import shifted
from racktwin.envs.task import SiteTask, Task
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry import Scenario, load_scenario
from racktwin.twin import Inputs, Site

Part = Literal["train", "test"]
TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (CoolingTask, SchedulingTask, PlacementTask, DispatchTask, FlexibilityTask)
}
"""The names by which commands and env ids refer to the built-in tasks."""
LATER_VERSIONS: dict[str, type[Task]] = {"scheduling-v1": SchedulingTaskV1, "placement-v1": PlacementTaskV1}
"""Further names, which `load_task` and the envs know."""
SYNTHETIC_YEARS = {"train": "2022-01-01", "test": "2023-01-01"}


def _with_forecasts(scenario: Scenario, forecasts: Mapping[str, Any]) -> Scenario:
    """Give each site the forecasts named `SERIES` or `SITE.SERIES`."""
    own: dict[str, dict[str, Any]] = {name: dict(inputs.forecasts) for name, (_, inputs) in scenario.sites.items()}
    for key, forecast in sorted(forecasts.items(), key=lambda item: "." in item[0]):
        site, _, series = key.rpartition(".")
        if site and site not in own:
            raise ConfigError(f"The forecast {key!r} names no site. {suggest(site, own)}")
        for name in [site] if site else own:
            own[name][series] = forecast
    sites = {name: (site, replace(inputs, forecasts=own[name])) for name, (site, inputs) in scenario.sites.items()}
    return replace(scenario, sites=sites)


def task_class(name: str | type[Task]) -> type[Task]:
    """Return the class that a built-in task's name stands for, or check a class that is given in its place."""
    if isinstance(name, str):
        if name not in TASKS:
            raise ConfigError(f"There is no task {name!r}. {suggest(name, TASKS)}")
        return TASKS[name]
    if not (isinstance(name, type) and issubclass(name, Task)) or inspect.isabstract(name):
        raise ConfigError(f"A task is a name, or a subclass of SiteTask or of a built-in task; {name!r} is neither.")
    return name


def _constructor_options(kind: type[Task]) -> set[str]:
    """Return the names that a task's constructor takes, following `**options` up through its bases."""
    names: set[str] = set()
    for base in (base for base in kind.__mro__[:-1] if "__init__" in vars(base)):
        parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        names |= {one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}
        if all(one.kind != one.VAR_KEYWORD for one in parameters):
            break
    return names


def load_task(
    name: str | type[Task],
    source: str | Path | Site | Scenario | None = None,
    part: Part = "train",
    *,
    site: str | None = None,
    inputs: Inputs | None = None,
    weights: Mapping[str, float] | None = None,
    objective: str | None = None,
    pausing: bool = False,
    forecasts: Mapping[str, Any] | None = None,
    shift: str | None = None,
    **options: Any,
) -> tuple[Task, TaskInputs]:
    """Return a task, and the inputs to run it on: a year, or as much as its files cover.

    Args:
        name: "cooling", "scheduling", "placement", "dispatch", "flexibility", "scheduling-v1", "placement-v1", or a
            `Task` class of your own.
        source: A preset, a site file, a scenario file, a `Site` or a `Scenario`. Each task has a default.
        part: "train" or "test". They take different synthetic years, and different halves of a looped job trace.
        site: Which of a scenario's sites to use.
        inputs: Ready inputs for a task on one site, in place of the source's.
        weights: What a unit of each term counts for in the objective, by term.
        objective: For scheduling: "energy", "carbon" or "cost".
        pausing: For placement: whether running jobs may be paused and moved.
        forecasts: Your own, by `SERIES` or `SITE.SERIES`; see docs/envs.md.
        shift: The name of one of the task's `shifts`, such as "heat wave", under which the inputs are returned.
        **options: Those that the task's constructor names go to it, and the rest to `load_scenario`.

    Returns:
        The task, and one site's `Inputs` or, for placement, a `Scenario`.
    """
    kind = task_class(LATER_VERSIONS.get(name, name) if isinstance(name, str) else name)
    takes = _constructor_options(kind)
    if part not in SYNTHETIC_YEARS:
        raise ConfigError(f"part is 'train' or 'test', not {part!r}.")
    if objective is not None and "objective" not in takes:
        raise ConfigError(f"Only scheduling has a choice of objective; for {kind.name}, change the weights.")
    if pausing and "pausing" not in takes:
        raise ConfigError("Only placement can pause jobs.")
    if inputs is not None and not issubclass(kind, SiteTask):
        raise ConfigError(f"{kind.name.capitalize()} takes its inputs from a scenario: pass a Scenario as the source.")
    own = {key: value for key, value in (("weights", weights), ("objective", objective), ("pausing", pausing)) if value}
    own |= {key: options.pop(key) for key in takes & options.keys() - {"seed"}}
    if isinstance(source, Scenario):
        for option in options.keys() - {"seed"}:
            raise ConfigError(f"A loaded Scenario cannot be changed by {option!r}. Pass that to load_scenario.")
        scenario = source.choose(site)
    else:
        scenario = load_scenario(
            source or kind.default_source,
            part=part,
            default_start=SYNTHETIC_YEARS[part],
            default_days=365,
            default_longest_hours=kind.longest_job_hours,
            default_infer_workloads=kind.infers_workloads,
            **(options if inputs is None else options | {"it_load": 0.0, "days": 1}),
        ).choose(site)
    if inputs is not None:
        scenario = Scenario({scenario.only()[0].name: (scenario.only()[0], inputs)})
    if forecasts is not None:
        scenario = _with_forecasts(scenario, forecasts)
    task, period = kind.from_scenario(with_flexibility(kind, scenario), **own)
    return task, period if shift is None else shifted(task, period, shift)


def _check_climates(climates: Any, source: Any, options: Mapping[str, Any]) -> None:
    listed = isinstance(climates, Sequence) and not isinstance(climates, str) and len(climates) > 0
    if not (listed and all(isinstance(weather, Path | Sequence | None) for weather in climates)):
        raise ConfigError(f"climates is a list of values of `weather`, such as ['synthetic:texas'], not {climates!r}.")
    if options.get("weather") is not None:
        raise ConfigError("Give `weather` for all worlds or `climates` for each in turn, but not both.")
    if isinstance(source, Scenario) or options.get("inputs") is not None:
        raise ConfigError(
            "A loaded Scenario and ready inputs have their weather. With `climates`, give a site or file."
        )


def make_episodes(
    name: str | type[Task],
    worlds: int,
    source: str | Path | Site | Scenario | None = None,
    *,
    step_s: float | None = None,
    episode_days: float | None = None,
    reward: Reward | None = None,
    input_seed: int = 0,
    climates: Sequence[Any] | None = None,
    **options: Any,
) -> Episodes:
    """Build episodes from an env's keyword arguments; `options` are those of `load_task`."""
    shared: dict[str, Any] = {"step_s": step_s, "episode_days": episode_days, "reward": reward}
    if climates is None:
        task, period = load_task(name, source, seed=input_seed, **options)
        return task.episodes(period, worlds, **shared)
    _check_climates(climates, source, options)
    if worlds < 1:
        raise ConfigError(f"A batch needs at least one world, not {worlds}.")
    climate_of, parts = np.arange(worlds) % len(climates), []
    for at, weather in enumerate(climates[:worlds]):
        # Each gets a task of its own, since a task may keep tables of the inputs that it last saw.
        task, period = load_task(name, source, seed=input_seed, **(options | {"weather": weather}))
        parts.append(task.episodes(period, int((climate_of == at).sum()), **shared))
    return ClimateEpisodes(parts, climate_of)
