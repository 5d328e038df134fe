"""Choosing what a policy is held against, without tuning on the period that it is scored on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from racktwin.agents import Network, Policy, rival, shipped_policy, tune
from racktwin.agents.evaluation.runner import overlap_days
from racktwin.agents.tuning import Tuned, baselines_of
from racktwin.envs import load_task
from racktwin.envs.episodes import TaskInputs
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.studies.tuning_cache import kept
from racktwin.telemetry import Scenario
from racktwin.telemetry.forecasting.rolling import SERIES
from racktwin.telemetry.scenarios.synthetic import REGIONS
from racktwin.twin import Inputs
from racktwin.wording import counted


def tuned_for(
    task: Task,
    period: TaskInputs,
    networks: Sequence[Network] = (),
    tune_on: TaskInputs | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
    only: str | None = None,
) -> tuple[Tuned, str]:
    """Return the baselines' settings, and say what they were tuned on.

    That is `tune_on`; or else a given policy's own training period, so that all had the same chance; or else the
    shipped policy's; or else a synthetic year of the climate that is nearest to that of `period`. That last search
    is kept for the next call.
    """
    if tune_on is not None:
        given = {"start": tune_on.start, "end": tune_on.end, "inputs": tune_on.described()}
        if days := overlap_days(given, period):
            raise ConfigError(
                f"--tune-on shares {counted(days, 'day', spec='.3g')} with the period that is scored. Tune on other "
                "dates."
            )
        return tune(
            task, tune_on, seed=seed, progress=progress, only=only
        ), f"{tune_on.start:%Y-%m-%d} to {tune_on.end:%Y-%m-%d}, as given"
    shipped = shipped_policy(task)
    for network in (*networks, *([shipped] if shipped else [])):
        if not network.misfits() or (network is shipped and (isinstance(period, Scenario) or task.clips)):
            return network.record["rivals"], f"the training period of '{network.name}'"
    assert isinstance(period, Inputs)
    wet_bulb_c, held = period.outside["wet_bulb_c"].mean(), period.outside["it_load"].mean()
    place = min(REGIONS, key=lambda name: abs(REGIONS[name].mean_c - REGIONS[name].wet_depression_k - wet_bulb_c))
    site = next(iter(task.sites.values()))
    year: dict[str, Any] = {
        "weather": f"synthetic:{place}",
        "start": f"{period.start.year - 1}-01-01",
        "seed": seed + 1,
        "it_load": float(held) if held >= 0 else None,
    }

    def search() -> Tuned:
        if progress:
            progress(0.0)
        return tune(task, load_task(type(task), site, **year)[1], seed=seed, effort=0.5, progress=progress, only=only)

    recipe = [task.name, task.env_id, dict(task.weights), task.unit, site.model_dump(mode="json"), year, only]
    built_in = type(task).__module__.startswith("racktwin.")
    return kept(recipe, search) if built_in else search(), f"a synthetic year like {place}"


def lineup(task: Task, tuned: Tuned, networks: Sequence[Policy] = ()) -> list[Policy]:
    """Return the three baselines, the shipped policy if there is one, and the given ones."""
    shipped = shipped_policy(task)
    return [*(rival(task, tuned, kind) for kind in baselines_of(task)), *([shipped] if shipped else []), *networks]


def remembering(period: TaskInputs, earlier: TaskInputs) -> TaskInputs:
    """Return a period whose forecasts also learn from an earlier one, where its own files have no past."""

    def joined(inputs: Inputs, before: Inputs) -> Inputs:
        series = pd.DataFrame({name: before.hourly(name) for name in SERIES})
        series = series[series.index < inputs.start]
        return replace(inputs, past=series if inputs.past is None else inputs.past.combine_first(series))

    if isinstance(period, Scenario) and isinstance(earlier, Scenario):
        sites = {name: (site, joined(inputs, earlier.sites[name][1])) for name, (site, inputs) in period.sites.items()}
        return replace(period, sites=sites)
    assert isinstance(period, Inputs) and isinstance(earlier, Inputs)
    return joined(period, earlier)
