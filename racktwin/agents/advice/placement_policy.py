"""The placement policy behind the advice: which one it is, and its action for the present hour."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.policies import Policy
from racktwin.agents.rl.policy_io import load_policy, shipped_policy
from racktwin.agents.safety import SafetyShield
from racktwin.agents.tuning import rival
from racktwin.envs.multisite import one_world
from racktwin.envs.multisite.schedule import AHEAD_H, Schedule, expected_gpus
from racktwin.envs.placement.task import PlacementTask
from racktwin.errors import ConfigError
from racktwin.storage import RESULTS_FORMAT, check_format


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
            # An evaluation of v0 also tunes how far to overbook, which the service never does.
            settings = {key: value for key, value in summary["rivals"][best["kind"]].items() if key != "overbooking"}
            return rival(task, {best["kind"]: settings}, best["kind"])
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


def steer(task: PlacementTask, policy: Policy, schedule: Schedule, busy_gpus: NDArray, waiting: int) -> None:
    """Show the policy what the env would, and price the schedule's GPUs by its action. Its forecast must be set."""
    gpus = schedule.sites["gpus"][0]
    running, booked = (np.minimum(one, gpus[:, None]) for one in expected_gpus(schedule))
    ahead, busy = np.diff(schedule.carbon[..., : AHEAD_H + 1]), np.minimum(busy_gpus, gpus)[None]
    seen = task.observe(ahead, gpus, busy, 0.0 * busy, running, booked, np.array([waiting]))
    task.set_action(schedule.action, SafetyShield(task, policy).act(seen))
    one_world.set_prices(schedule)
