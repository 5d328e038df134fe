"""A scenario's sites simulated together, with the placement env's own placer between them."""

from collections.abc import Sequence

import numpy as np

from racktwin.agents import Network
from racktwin.agents.policies import default_policy
from racktwin.agents.safety import SafetyShield
from racktwin.envs.multisite.recording import RecordingSim
from racktwin.envs.placement.task import PlacementTaskV1
from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.studies.controls import policy_named
from racktwin.telemetry import Scenario
from racktwin.twin import Run
from racktwin.twin.job_table import numbers, texts
from racktwin.twin.simulation import Controller
from racktwin.wording import counted


def _check(scenario: Scenario, step_s: float) -> None:
    if any(inputs.as_recorded for _, inputs in scenario.sites.values()):
        raise ConfigError("As recorded, no job can start later or elsewhere. Leave out --as-recorded, or placement.")
    if not step_s >= 1 or 3600.0 % step_s or round(scenario.duration_s, 3) % 3600.0:
        raise ConfigError(
            "A placement policy acts each hour. Give --days of whole hours, and a --step that divides one."
        )


def _ignored(scenario: Scenario) -> list[str]:
    """Say what of the jobs the placer does not know."""
    tables = [inputs.jobs for _, inputs in scenario.sites.values()]
    cpu_jobs = sum(int((numbers(jobs, "gpus") == 0).sum()) for jobs in tables)
    named = [key for key in ("gpu_type", "partition") if any((texts(jobs, key) != "").any() for jobs in tables)]
    return [f"Placement leaves out the {counted(cpu_jobs, 'job')} without GPUs."] * bool(cpu_jobs) + [
        f"Placement ignores the jobs' {' and '.join(named)}."
    ] * bool(named)


def placed_runs(
    scenario: Scenario,
    text: str | None,
    controllers: Sequence[Controller | None],
    step_s: float,
    seed: int,
    progress: Progress | None,
) -> dict[str, Run]:
    """Run a scenario under the placement policy that `text` names, or none, with a controller for each site."""
    _check(scenario, step_s)
    task = PlacementTaskV1.from_scenario(scenario)[0]
    policy = default_policy(task) if text is None else policy_named(text, task, scenario, seed, None)
    episodes = task.episodes(
        scenario, episode_days=scenario.duration_s / 86_400, tick_s=step_s, controllers=controllers
    )
    shield, hours, moving_kg = SafetyShield(task, policy), round(scenario.duration_s / 3600.0), 0.0
    episodes.reset(0.0, np.array([seed]))
    shield.start(episodes)
    for hour in range(hours):
        episodes.step(shield.act(episodes.observe()))
        moving_kg += float(episodes.readings["transfer_co2e_kg"][0])
        if progress:
            progress((hour + 1) / hours)
    assert isinstance(episodes.multisite, RecordingSim)
    runs, overruled = episodes.multisite.runs(), shield.fallbacks[0] / hours
    next(iter(runs.values())).summary["warnings"] += [
        *_ignored(scenario),
        *(policy.misfits() if isinstance(policy, Network) else []),
        *[f"The safety layer overruled the placement policy in {overruled:.2%} of steps."] * bool(overruled),
        *[f"Moving data between all sites caused {moving_kg:,.1f} kg CO2e, which no figure includes."]
        * bool(moving_kg),
    ]
    return runs
