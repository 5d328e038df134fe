"""The placement policy behind the advice: which one it is, and the prices that its action puts on GPUs."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.advice.usage import Usage
from racktwin.agents.policies import Policy
from racktwin.agents.rl.policy_io import load_policy, shipped_policy
from racktwin.agents.safety import SafetyShield
from racktwin.agents.tuning import rival
from racktwin.envs.multisite import scoring
from racktwin.envs.placement.task import PlacementTask
from racktwin.errors import ConfigError
from racktwin.storage import RESULTS_FORMAT, check_format
from racktwin.telemetry.forecasting.rolling import AHEAD_H

_BLOCKS = np.searchsorted(scoring.PRICE_EDGES_H, np.arange(AHEAD_H), "right") - 1


def _winner(task: PlacementTask, path: Path) -> Policy:
    """Return the best of an evaluation's policies. The LPs need the env's queue of jobs, and are passed over."""
    try:
        summary = json.loads(path.read_text(encoding="utf-8"))
        check_format(summary["format"], RESULTS_FORMAT, path)
        if summary["task"] != task.name:
            raise ConfigError(f"{path}: this evaluation is of {summary['task']}, and advice needs one of placement.")
        usable = [score for score in summary["policies"] if score["kind"] in ("constant", "rule", "learned")]
        best = min(usable, key=lambda score: score["objective"])
        if best["kind"] != "learned":
            return rival(task, summary["rivals"], best["kind"])
        return choose_policy(task, summary["folders"].get(best["name"], "shipped"))
    except ConfigError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ConfigError(f"{path}: not the summary that `racktwin evaluate placement` writes ({error!r}).") from None


def choose_policy(task: PlacementTask, name: str | Path) -> Policy:
    """Return `shipped`, `rule`, `constant`, a trained policy's folder, or the winner in an evaluation's folder."""
    if name in ("shipped", "rule", "constant"):
        shipped = shipped_policy(task)
        assert shipped is not None
        return shipped if name == "shipped" else rival(task, shipped.record["rivals"], str(name))
    summary = Path(name, "summary.json")
    return (
        _winner(task, summary)
        if summary.exists() and not Path(name, "policy.json").exists()
        else load_policy(name, task)
    )


@dataclass(frozen=True)
class ShadowPrices:
    """For each site: the weight of carbon, the price of an hour's wait, and running sums of a GPU-hour's price.

    They are charged over `used`: equally likely shares of its time limit that a job runs for.
    """

    carbon_weight: list[float]
    delay: list[float]
    sums: NDArray[np.float64]
    used: NDArray[np.float64]


def prices(
    task: PlacementTask, policy: Policy, grams: NDArray, gpus: NDArray, job_kw: NDArray, taken: tuple, usage: Usage
) -> ShadowPrices:
    """Show the policy what the env would. `grams` and `taken`, running and booked, are by site and hour."""
    ahead, (running, booked) = grams[:, :AHEAD_H], taken
    seen = task.observe(
        ahead[None], gpus, running[None, :, 0], 0.0 * gpus[None], running[None], booked[None], np.array([usage.waiting])
    )
    action = task.middle + task.half * SafetyShield(task, policy).act(seen).reshape(len(gpus), -1).clip(-1.0, 1.0)
    usual, hours = ahead[:, : scoring.USUAL_H], np.arange(grams.shape[1])
    shares = booked[:, np.minimum(np.arange(AHEAD_H), scoring.STARTS - 1)] / gpus[:, None]
    each = zip(action, ahead, shares, job_kw, strict=True)
    price = np.array([scoring.gpu_hour_price(k, _BLOCKS, g, usual.mean(), usual.std(), s, kw) for k, g, s, kw in each])
    price = price[:, np.where(hours < AHEAD_H, hours, AHEAD_H - 24 + hours % 24)]
    sums = np.column_stack([np.zeros(len(gpus)), price.cumsum(axis=1)])
    delay = np.maximum(action[:, scoring.DELAY_PRICE], usage.wait_factor * action[:, scoring.DELAY_PRICE])
    return ShadowPrices(action[:, scoring.CARBON_WEIGHT].tolist(), delay.tolist(), sums, usage.shares)
