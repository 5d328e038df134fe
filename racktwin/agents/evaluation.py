"""Scoring policies on the same episodes, with paired intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from racktwin.agents.policies import Policy, design_setpoints
from racktwin.agents.rollouts import Rollout, roll_out, spread_starts
from racktwin.agents.saved import Network
from racktwin.envs.episodes import Episodes
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.twin import Inputs, meter
from racktwin.twin.inputs import DAY_S
from racktwin.twin.simulation import Progress

LONGEST_EPISODE_DAYS = 7.0
_MEANS = ("facility_kwh", "it_kwh", "cooling_kwh", "server_fan_kwh", "idle_kwh", "water_l", "co2e_kg", "overheat_c_h")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Scores as `racktwin evaluate --json` gives them, and what each policy did in each step."""

    task: Task
    inputs: Inputs
    summary: dict[str, Any]
    starts_s: NDArray[np.float64]
    rollouts: list[Rollout]


def interval(values: NDArray) -> list[float]:
    """Return Student's 95% interval for the mean."""
    half = float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1) / np.sqrt(len(values)))
    return [float(values.mean()) - half, float(values.mean()) + half]


def _score(task: Task, policy: Policy, rollout: Rollout, default: Rollout) -> dict[str, Any]:
    total, usual, count = meter.totals(rollout.totals), meter.totals(default.totals), len(rollout.objective)
    work, usual_work = meter.useful_gpu_h(total), meter.useful_gpu_h(usual)

    def saving(*names: str) -> float | None:
        before = sum(usual[name] for name in names)
        return meter.share(before - sum(total[name] for name in names), before)

    assert rollout.actions is not None
    return {
        "name": policy.name,
        "kind": policy.kind,
        "objective": float(rollout.objective.mean()),
        "objective_interval": interval(rollout.objective),
        "objective_terms": dict(
            zip(task.terms, task.objective_terms(rollout.totals).mean(axis=0).tolist(), strict=True)
        ),
        "difference": float((rollout.objective - default.objective).mean()),
        "difference_interval": interval(rollout.objective - default.objective),
        **{name: total[name] / count for name in _MEANS},
        "facility_saving": saving("facility_kwh"),
        "cooling_and_fan_saving": saving("cooling_kwh", "server_fan_kwh"),
        "max_inlet_c": total["max_inlet_c"],
        "max_gpu_c": total["max_gpu_c"],
        "work_done_share": work / usual_work if usual_work > 0 else 1.0,
        "late_share": 0.0,
        "mean_completion_s": meter.share(total["completion_s"], total["jobs_finished"]) or 0.0,
        "mean_controls": task.to_controls(rollout.actions.mean(axis=(0, 1))),
    }


def _verdict(policies: Sequence[Policy], rollouts: list[Rollout]) -> str:
    order = np.argsort([rollout.objective.mean() for rollout in rollouts], kind="stable")
    if len(order) < 2:
        return "There is no other policy to compare with."
    best, second = (policies[at].name for at in order[:2])
    lead = rollouts[order[1]].objective - rollouts[order[0]].objective
    low, high = (100.0 * bound / rollouts[order[1]].objective.mean() for bound in interval(lead))
    if low > 0:
        return (
            f"'{best}' beats '{second}' by {(low + high) / 2:.2f}% of the objective (95% interval {low:.2f} to "
            f"{high:.2f})."
        )
    return (
        f"'{best}' and '{second}' are tied: the 95% interval of their difference, {low:.2f} to {high:.2f}%, "
        "includes zero."
    )


def _cautions(task: Task, inputs: Inputs, policy: Policy) -> list[str]:
    if not isinstance(policy, Network):
        return []
    record, cautions = policy.record, [policy.misfit(task)]
    overlap = min(pd.Timestamp(record["end"]), inputs.end) - max(pd.Timestamp(record["start"]), inputs.start)
    weather = inputs.origins.get("weather")
    same_weather = weather is not None and record["inputs"].get("weather", {}).get("source") == weather.source
    if same_weather and overlap > pd.Timedelta(0):
        cautions.append(
            f"{policy.name} was trained on {overlap / pd.Timedelta(days=1):.0f} days of this very weather, "
            "so its score flatters it."
        )
    return [caution for caution in cautions if caution]


def evaluate(
    task: Task,
    inputs: Inputs,
    policies: Sequence[Policy] = (),
    *,
    episodes: int = 24,
    seed: int = 0,
    progress: Progress | None = None,
) -> Evaluation:
    """Run the design setpoints and each policy through the same episodes, which do not overlap.

    Figures are means for one episode. Differences and savings are against the design setpoints.
    """
    days = min(inputs.duration_s / DAY_S / max(episodes, 1), LONGEST_EPISODE_DAYS)
    if not 2 <= episodes <= 1000 or days * DAY_S < 900:
        raise ConfigError(
            f"An evaluation needs 2 to 1,000 episodes of at least 15 minutes each; {episodes} do not suit these inputs."
        )
    batch = Episodes(task, inputs, episodes, episode_days=days)
    starts_s, everyone, rollouts = spread_starts(batch, episodes), [design_setpoints(task), *policies], []
    for policy in everyone:
        rollouts.append(roll_out(batch, policy, starts_s, seed + np.arange(episodes), keep=True))
        if progress:
            progress(len(rollouts) / len(everyone))
    summary = {
        "task": task.name,
        "env_id": task.env_id,
        "site": task.site.name,
        "figures": "simulated",
        "start": inputs.start.isoformat(),
        "end": inputs.end.isoformat(),
        "episodes": episodes,
        "episode_days": batch.length * batch.step_s / DAY_S,
        "step_s": batch.step_s,
        "weights": task.weights,
        "policies": [
            _score(task, policy, rollout, rollouts[0]) for policy, rollout in zip(everyone, rollouts, strict=True)
        ],
        "verdict": _verdict(everyone, rollouts),
        "inputs": inputs.described(),
        "warnings": [caution for policy in policies for caution in _cautions(task, inputs, policy)],
    }
    return Evaluation(task, inputs, summary, starts_s, rollouts)
