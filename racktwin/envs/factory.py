"""From the arguments that users give to a task, its period and its episodes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from racktwin.envs.cooling.task import CoolingTask
from racktwin.envs.episodes import Episodes, Reward, SiteEpisodes, TaskInputs
from racktwin.envs.placement.task import LONGEST_JOB_HOURS, MultiSiteEpisodes, PlacementTask
from racktwin.envs.scheduling.task import SchedulingTask
from racktwin.envs.task import SiteTask, Task
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry import Scenario, load_scenario
from racktwin.twin import Inputs, Site

Part = Literal["train", "test"]
TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (CoolingTask, SchedulingTask, PlacementTask)}
DEFAULT_SOURCES = {"cooling": "hybrid-40kw", "scheduling": "hybrid-40kw", "placement": "three-sites"}
SYNTHETIC_YEARS = {"train": "2022-01-01", "test": "2023-01-01"}


def changed(period: TaskInputs, change: Any) -> TaskInputs:
    """Return a period with a change made to the inputs of each of its sites."""
    return period.with_inputs(change) if isinstance(period, Scenario) else change(period)


def _with_forecasts(scenario: Scenario, forecasts: Mapping[str, Any]) -> Scenario:
    """Give each site the forecasts named `SERIES` or `SITE.SERIES`."""
    own: dict[str, dict[str, Any]] = {name: {} for name in scenario.sites}
    for key, forecast in sorted(forecasts.items(), key=lambda item: "." in item[0]):
        site, _, series = key.rpartition(".")
        if site and site not in own:
            raise ConfigError(f"The forecast {key!r} names no site. {suggest(site, own)}")
        for name in [site] if site else own:
            own[name][series] = forecast
    sites = {name: (site, replace(inputs, forecasts=own[name])) for name, (site, inputs) in scenario.sites.items()}
    return replace(scenario, sites=sites)


def load_task(
    name: str,
    source: str | Path | Site | Scenario | None = None,
    part: Part = "train",
    *,
    site: str | None = None,
    inputs: Inputs | None = None,
    weights: Mapping[str, float] | None = None,
    objective: str | None = None,
    pausing: bool = False,
    forecasts: Mapping[str, Any] | None = None,
    **options: Any,
) -> tuple[Task, TaskInputs]:
    """Return a task with a year of inputs, or as much as its files cover. `options` are those of `load_scenario`.

    Training and test take different synthetic years and different halves of a looped job trace.
    """
    if name not in TASKS:
        raise ConfigError(f"There is no task {name!r}. {suggest(name, TASKS)}")
    if part not in SYNTHETIC_YEARS:
        raise ConfigError(f"part is 'train' or 'test', not {part!r}.")
    if objective is not None and name != "scheduling":
        raise ConfigError(f"Only scheduling has a choice of objective; for {name}, change the weights.")
    if pausing and name != "placement":
        raise ConfigError("Only placement can pause jobs.")
    if inputs is not None and name == "placement":
        raise ConfigError("Placement takes its inputs from a scenario: pass a Scenario as the source.")
    if isinstance(source, Scenario):
        for option in options.keys() - {"seed"}:
            raise ConfigError(f"A loaded Scenario cannot be changed by {option!r}. Pass that to load_scenario.")
        scenario = source.choose(site)
    else:
        scenario = load_scenario(
            source or DEFAULT_SOURCES[name],
            part=part,
            default_start=SYNTHETIC_YEARS[part],
            default_days=365,
            default_longest_hours=LONGEST_JOB_HOURS if name == "placement" else None,
            **(options if inputs is None else options | {"it_load": 0.0, "days": 1}),
        ).choose(site)
    if inputs is not None:
        scenario = Scenario({scenario.only()[0].name: (scenario.only()[0], inputs)})
    if forecasts is not None:
        scenario = _with_forecasts(scenario, forecasts)
    if name == "placement":
        return PlacementTask({name: site for name, (site, _) in scenario.sites.items()}, weights, pausing), scenario
    built, period = scenario.only()
    if name == "scheduling":
        return SchedulingTask(built, weights, objective or "energy"), period
    return CoolingTask(built, weights), period


def episodes_for(task: Task, period: TaskInputs, worlds: int = 1, **options: Any) -> Episodes:
    """Return a batch of a task's episodes; `options` are `step_s`, `episode_days` and `reward`."""
    if isinstance(task, PlacementTask) and isinstance(period, Scenario):
        return MultiSiteEpisodes(task, period, worlds, **options)
    if isinstance(task, SiteTask) and isinstance(period, Inputs):
        return SiteEpisodes(task, period, worlds, **options)
    raise ConfigError("Placement runs on a Scenario, and the other tasks on one site's Inputs.")


def make_episodes(
    name: str,
    worlds: int,
    source: str | Path | Site | Scenario | None = None,
    *,
    step_s: float | None = None,
    episode_days: float | None = None,
    reward: Reward | None = None,
    input_seed: int = 0,
    **options: Any,
) -> Episodes:
    """Build episodes from an env's keyword arguments; `options` are those of `load_task`."""
    task, period = load_task(name, source, seed=input_seed, **options)
    return episodes_for(task, period, worlds, step_s=step_s, episode_days=episode_days, reward=reward)
