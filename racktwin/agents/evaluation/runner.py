"""Scoring policies on the same episodes, as they are and under shifts."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.agents.evaluation import hindsight, planner, scores
from racktwin.agents.evaluation.battery_bound import least_cost
from racktwin.agents.evaluation.foresight import Watched
from racktwin.agents.policies import KINDS, Policy, default_policy
from racktwin.agents.rl.residual_policy import Network
from racktwin.agents.rollouts import Rollout, roll_out, spread_starts, transitions
from racktwin.envs.episodes import Episodes, TaskInputs
from racktwin.envs.flexibility.task import FlexibilityTask
from racktwin.envs.placement.episodes import MultiSiteEpisodes
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.progress import Progress, part_of
from racktwin.runner import SERIAL, Runner
from racktwin.twin import Inputs, meter
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.schema import Battery
from racktwin.wording import counted

_SHIFTED_EPISODES, _SHIFTED_SHARE = 12, 2 / 7


class _Scoring(NamedTuple):
    """The arguments of `evaluate` that every rollout shares."""

    seed: int
    safety: bool
    runner: Runner


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Scores as `racktwin evaluate --json` gives them, and what each policy did in each step."""

    task: Task
    period: TaskInputs
    summary: dict[str, Any]
    starts_s: NDArray[np.float64]
    rollouts: list[Rollout]

    def transitions(self) -> pd.DataFrame:
        """Return every policy's steps, for offline RL."""
        starts = self.period.start + pd.to_timedelta(self.starts_s, unit="s")
        frames = [transitions(self.task, rollout, starts, self.summary["step_s"]) for rollout in self.rollouts]
        names = [policy["name"] for policy in self.summary["policies"]][: len(frames)]
        return pd.concat(frames, keys=names, names=["policy"]).reset_index("policy").reset_index(drop=True)


def _batch(task: Task, period: TaskInputs, count: int, longest_days: float) -> tuple[Episodes, NDArray[np.float64]]:
    """Return episodes and their starts, such that no job arrives in two of them."""
    scored_s = task.scored_s(period)
    days = min(scored_s / DAY_S / max(count, 1), longest_days)
    if not 2 <= count <= 1000 or days * DAY_S < max(task.step_s, 900.0):
        raise ConfigError(
            f"An evaluation needs 2 to 1,000 episodes of at least {max(task.step_s / 60, 15):g} minutes each; "
            f"{count} do not suit these inputs."
        )
    batch = task.episodes(period, count, episode_days=days)
    batch.latest_start_s = max(batch.latest_start_s - (period.duration_s - scored_s), (count - 1) * batch.arrivals_s)
    return batch, spread_starts(batch, count)


def _watched_roll_out(episodes: Episodes, policy: Policy, safety: bool, *rest: Any) -> tuple[Rollout, bool]:
    """Return a rollout, and whether the policy saw the future. The default always has the safety layer."""
    watched, task = Watched(policy), episodes.task
    if not safety and policy.kind != "default":
        episodes.task = copy.copy(task)
        episodes.task.safety = False
    try:
        return roll_out(episodes, watched, *rest), watched.saw_future
    finally:
        episodes.task = task


def _run(
    batch: Episodes, starts_s: NDArray, policies: list[Policy], keep: bool, how: _Scoring, tell: Progress
) -> tuple[list[scores.Score], list[Rollout]]:
    cases = [(batch, policy, how.safety, starts_s, how.seed + np.arange(batch.worlds), keep) for policy in policies]
    outcomes, rows = how.runner.all(_watched_roll_out, cases, tell), list[scores.Score]()
    for policy, (rollout, saw_future) in zip(policies, outcomes, strict=True):
        taken = sum(row["name"].partition(" #")[0] == policy.name for row in rows)
        name = f"{policy.name} #{taken + 1}" if taken else policy.name
        rows.append(scores.score(batch.task, name, policy.kind, rollout, outcomes[0][0]) | {"saw_future": saw_future})
    return rows, [rollout for rollout, _ in outcomes]


def _add_bound(
    batch: MultiSiteEpisodes, starts_s: NDArray, rows: list[scores.Score], rollouts: list[Rollout]
) -> dict[str, Any]:
    """Add the hindsight LP, and each policy's share of its saving: as metered, and in the LP's own linear measure.

    Return the figures of the planner that has only the forecast, and add each policy's share of its saving too.
    """
    linear_kg = [hindsight.job_carbon_kg(batch, starts_s, rollout.steps["readings"]) for rollout in rollouts]
    saved_kg, default = linear_kg[0] - hindsight.least_job_carbon_kg(batch, starts_s), rows[0]
    carbon_kg = rollouts[0].totals["co2e_kg"] - saved_kg
    bound = dict.fromkeys(default) | scores.objective_figures(
        "hindsight LP", "bound", batch.task.weights["carbon"] * carbon_kg, rollouts[0].objective
    )
    bound |= {
        "co2e_kg": float(carbon_kg.mean()),
        "work_done_share": 1.0,
        "saw_future": True,
        "late_share": 0.0,
        "relaxes": hindsight.RELAXES,
    }
    most_kg = default["co2e_kg"] - bound["co2e_kg"]
    rows.append(bound | {"carbon_saving": meter.share(most_kg, default["co2e_kg"])})
    for row, kg in zip(rows, [*linear_kg, linear_kg[0] - saved_kg], strict=True):
        row["share_of_bound"] = meter.share(default["co2e_kg"] - row["co2e_kg"], most_kg)
        row["linear_share_of_bound"] = meter.share(float((linear_kg[0] - kg).sum()), float(saved_kg.sum()))
        row["job_carbon_saving"] = meter.share(float((linear_kg[0] - kg).sum()), float(linear_kg[0].sum()))
    planned_kg = float((linear_kg[0] - planner.planned_job_carbon_kg(batch, starts_s)).mean())
    for row in rows:
        row["share_of_planner"] = meter.share(default["co2e_kg"] - row["co2e_kg"], planned_kg)
    return {
        "carbon_saving": meter.share(planned_kg, default["co2e_kg"]),
        "share_of_bound": meter.share(planned_kg, most_kg),
        "relaxes": planner.RELAXES,
    }


def _add_bills(
    batch: Episodes, starts_s: NDArray, rows: list[scores.Score], rollouts: list[Rollout], bound: bool
) -> None:
    """Add each policy's bill, and its battery's saving as a share of what hindsight saves on that policy's own load."""
    task, inputs = batch.task, batch.period
    assert isinstance(task, FlexibilityTask) and isinstance(inputs, Inputs)
    per_kwh, battery = task.weights["over_limit"], task.site.battery
    for row, rollout in zip(rows, rollouts, strict=True):
        readings = rollout.steps["readings"][..., 0]
        total, grid_kw = meter.totals(readings), meter.per_hour(readings, "grid_kwh")
        row["bill"] = meter.bill(meter.totals(rollout.totals), per_kwh)["bill"] / len(starts_s)
        row["bill_saving"] = meter.share(rows[0]["bill"] - row["bill"], rows[0]["bill"])
        row["peak_grid_kw"] = float(grid_kw.max(axis=1).mean())
        if bound and battery.kw and battery.kwh:
            loads_kw = grid_kw + meter.per_hour(readings, "bess_kwh") - meter.per_hour(readings, "curtailed_kwh")
            without, least = (
                sum(
                    least_cost(own, inputs, at_s, batch.step_s, kw, per_kwh)
                    for at_s, kw in zip(starts_s, loads_kw, strict=True)
                )
                for own in (Battery(), battery)
            )
            saving = without - meter.bill(total, per_kwh)["bill"] - total["wear_cost"] - total["stored_cost"]
            row["battery_saving"], row["share_of_bound"] = saving / len(starts_s), meter.share(saving, without - least)


def _shifted(
    task: Task, period: TaskInputs, policies: list[Policy], count: int, how: _Scoring, progress: Progress
) -> list[dict[str, Any]]:
    results = []
    for at, shift in enumerate(task.shifts):
        if (shifted := shift.make(task, period)) is None:
            continue
        batch, starts_s = _batch(task, shifted, min(count, _SHIFTED_EPISODES), _SHIFTED_SHARE * task.evaluation_days)
        tell = part_of(progress, at / len(task.shifts), (at + 1) / len(task.shifts))
        rows = _run(batch, starts_s, policies, False, how, tell)[0]
        described = {"episodes": batch.worlds, "episode_days": batch.arrivals_s / DAY_S, "policies": rows}
        results.append({"name": shift.name, "meaning": shift.meaning, **described, "verdict": scores.verdict(rows)})
    return results


def overlap_days(record: dict[str, Any], period: TaskInputs) -> float:
    """Return for how long a period has the very weather or carbon of another, given by `start`, `end` and `inputs`."""
    overlap = min(pd.Timestamp(record["end"]), period.end) - max(pd.Timestamp(record["start"]), period.start)
    sources = [
        {
            (key.split()[-1], name)
            for key, origin in inputs.items()
            if key.endswith(("weather", "carbon"))
            for name in origin["source"].split(", ")
        }
        for inputs in (record["inputs"], period.described())
    ]
    return max(overlap / pd.Timedelta(days=1), 0.0) if sources[0] & sources[1] else 0.0


def _cautions(batch: Episodes, policies: Sequence[Policy], rows: list[scores.Score]) -> list[str]:
    cautions = [
        f"{row['name']} read the inputs or the twin through start(episodes), which hold the future. Its score is no "
        "fair one, and the verdict leaves it out."
        for row in rows
        if row["saw_future"] and row["kind"] != "bound"
    ]
    for network in (policy for policy in policies if isinstance(policy, Network)):
        cautions += network.misfits()
        if days := overlap_days(network.record, batch.period):
            cautions.append(
                f"{network.name} was trained on {counted(days, 'day', spec='.0f')} of these very inputs, so its score "
                "flatters it."
            )
    if isinstance(batch, MultiSiteEpisodes) and batch.arrivals_s < 3 * DAY_S:
        cautions.append(
            f"Jobs arrive for only {batch.arrivals_s / 3600:.0f} h of each episode, "
            "so the sites then empty and savings "
            "say little about a steady load. Give a longer period, or fewer --episodes."
        )
    return cautions


def evaluate(
    task: Task,
    period: TaskInputs,
    policies: Sequence[Policy] = (),
    *,
    episodes: int | None = None,
    shifts: bool = False,
    bound: bool = True,
    safety: bool = True,
    seed: int = 0,
    runner: Runner = SERIAL,
    progress: Progress | None = None,
) -> Evaluation:
    """Score policies, and the task's default, on the same episodes and inside the safety layer.

    Args:
        task: From `load_task`.
        period: The inputs to score on, usually those of `load_task(..., part="test")`.
        policies: Those to score beside the default.
        episodes: How many, spread over the inputs without overlap; by default 24, or 12 in a short period.
        shifts: Whether to score all again under conditions that none was tuned for, such as a heat wave.
        bound: Whether to add the hindsight LP, for placement and for flexibility's battery. Placement also gets
            `planner`: what can be saved by knowing every job, but only the forecast of carbon.
        safety: False takes the safety layer away from all but the default.
        seed: Of the random failures.
        runner: Where the policies run.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        An evaluation whose `summary` is what `racktwin evaluate --json` prints. Its figures are means for one episode,
        in `task.unit` for the objective, and savings are against the default. `transitions()` gives every step.
    """
    for policy in policies:
        if (
            not isinstance(getattr(policy, "name", None), str)
            or getattr(policy, "kind", None) not in KINDS[1:-1]
            or not hasattr(policy, "act")
        ):
            raise ConfigError(
                f"A policy has a `name`, a `kind` ({', '.join(KINDS[1:-1])}) and `act(observations)`; "
                f"{policy!r} does not."
            )
    longest_days = task.evaluation_days
    count = (24 if task.scored_s(period) >= 12 * longest_days * DAY_S else 12) if episodes is None else episodes
    batch, starts_s = _batch(task, period, count, longest_days)
    how = _Scoring(seed, safety and task.safety, runner)
    everyone, main_share = [default_policy(task), *policies], 0.6 if shifts else 1.0
    rows, rollouts = _run(batch, starts_s, everyone, True, how, part_of(progress, 0.0, main_share))
    for row, rollout in zip(rows, rollouts, strict=True):
        row["mean_controls"] = task.to_controls(rollout.steps["actions"].mean(axis=(0, 1)))
        row["better_than"] = {other["name"]: scores.lead(row, other) for other in rows if other is not row}
    planned = {}
    if bound and isinstance(batch, MultiSiteEpisodes):
        planned["planner"] = _add_bound(batch, starts_s, rows, rollouts)
    if isinstance(task, FlexibilityTask):
        _add_bills(batch, starts_s, rows, rollouts, bound)
    summary = {
        "task": task.name,
        "env_id": task.env_id,
        "site": task.title,
        "figures": "simulated",
        "start": period.start.isoformat(),
        "end": period.end.isoformat(),
        "episodes": count,
        "episode_days": batch.arrivals_s / DAY_S,
        "step_s": batch.step_s,
        "unit": task.unit,
        "weights": task.weights,
        "safety": how.safety,
        "policies": rows,
        **planned,
        "verdict": scores.verdict(rows),
        "shifts": _shifted(task, period, everyone, count, how, part_of(progress, main_share, 1.0)) if shifts else [],
        "inputs": period.described(),
        "warnings": _cautions(batch, policies, rows),
    }
    return Evaluation(task, period, summary, starts_s, rollouts)
