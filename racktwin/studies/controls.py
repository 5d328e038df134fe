"""Policies by name, as the controller of a simulation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.agents import Controller, Network, Policy, load_policy, rival, shipped_policy
from racktwin.agents.rl.policy_io import trained_for
from racktwin.agents.tuning import RIVAL_KINDS
from racktwin.envs.episodes import TaskInputs
from racktwin.envs.factory import task_class
from racktwin.envs.task import SiteTask, Task
from racktwin.errors import ConfigError, suggest
from racktwin.progress import Progress, part_of
from racktwin.studies.baselines import tuned_for
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs, Site, Twin

_KINDS = (*RIVAL_KINDS, "shipped")
_SET_CAPS = ("scheduling", "dispatch", "flexibility")


def _task(name: str, site: Site, inputs: Inputs, objective: str | None = None) -> SiteTask:
    kind = task_class(name)
    assert issubclass(kind, SiteTask)
    if inputs.as_recorded and name != "cooling":
        raise ConfigError(
            f"As recorded, no job can start later or run longer, so a {name} policy would seem to cost nothing. "
            "Leave out --as-recorded."
        )
    options: dict[str, Any] = {"objective": objective} if objective else {}
    return kind.from_scenario(Scenario({site.name: (site, inputs)}), **options)[0]


def _is_folder(text: str) -> bool:
    return Path(text, "policy.json").exists() or not (":" in text or text in _KINDS)


def task_named(text: str) -> str:
    """Return the task of a policy's folder, or of TASK:KIND."""
    return trained_for(text)[0] if _is_folder(text) else text.rpartition(":")[0] or "cooling"


def policy_named(text: str, task: Task, period: TaskInputs, seed: int, progress: Progress | None) -> Policy:
    if _is_folder(text):
        return load_policy(text, task)
    if (kind := text.rpartition(":")[2]) not in _KINDS:
        raise ConfigError(f"--policy {text}: {kind!r} is not a kind of policy. {suggest(kind, _KINDS)}")
    if kind != "shipped":
        return rival(task, tuned_for(task, period, seed=seed, progress=progress, only=kind)[0], kind)
    if (shipped := shipped_policy(task)) is None:
        raise ConfigError(f"No {task.name} policy is shipped for a site built like {task.title}. Use `racktwin train`.")
    return shipped


def _policy(text: str, site: Site, inputs: Inputs, seed: int, progress: Progress | None) -> tuple[SiteTask, Policy]:
    task = _task(task_named(text), site, inputs, trained_for(text)[1] if _is_folder(text) else None)
    return task, policy_named(text, task, inputs, seed, progress)


class Controls:
    """At most one policy for each task, each inside the safety layer. A bare KIND is for cooling."""

    def __init__(
        self,
        policies: Sequence[str],
        site: Site,
        inputs: Inputs,
        step_s: float,
        seed: int,
        tuning: Progress | None = None,
    ) -> None:
        self.controllers = [
            Controller(
                *_policy(text, site, inputs, seed, part_of(tuning, at / len(policies), (at + 1) / len(policies))),
                step_s,
            )
            for at, text in enumerate(policies)
        ]
        self._set: list[NDArray] = []
        if len({controller.task.name for controller in self.controllers}) < len(policies):
            raise ConfigError(f"Give at most one policy for each task, not {', '.join(policies)}.")
        if len(rivals := [one.task.name for one in self.controllers if one.task.name in _SET_CAPS]) > 1:
            raise ConfigError(f"A {rivals[0]} and a {rivals[1]} policy both set caps and sleep. Give one of them.")

    def __call__(self, twin: Twin) -> None:
        for controller in self.controllers:
            controller(twin)
        self._set.append(twin.controls[:1])

    @property
    def table(self) -> pd.DataFrame:
        """Return the twin's controls in each step so far."""
        return pd.DataFrame(np.concatenate(self._set) if self._set else None)

    @property
    def heeds_limits(self) -> bool:
        """Say whether one of the policies acts on the site's power limit."""
        return any(controller.task.name in ("dispatch", "flexibility") for controller in self.controllers)

    def warnings(self) -> list[str]:
        """Say where a policy does not fit, and how often it was overruled."""
        warnings = []
        for controller in self.controllers:
            policy = controller.guarded.policy
            warnings += policy.misfits() if isinstance(policy, Network) else []
            if share := controller.fallback_share:
                did = "lowered the caps of" if controller.task.clips else "overruled"
                warnings.append(f"The safety layer {did} the {controller.task.name} policy in {share:.2%} of steps.")
        return warnings
