"""Training and evaluating as the commands do it, with their files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from racktwin.agents import Network, evaluate, load_policy, save_policy, train
from racktwin.agents.rl.training import is_trained
from racktwin.envs.episodes import TaskInputs
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.progress import Progress
from racktwin.report.evaluation import evaluation_report, training_report
from racktwin.runner import Runner
from racktwin.storage import check_writable, staged
from racktwin.studies import what_if
from racktwin.studies.baselines import lineup, remembering, tuned_for
from racktwin.studies.outputs import save
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs

CHECKPOINT = "checkpoint.safetensors"


def _keep(folder: Path, network: Network) -> dict[str, Any]:
    save_policy(network, folder)
    with staged(folder) as scratch:
        (scratch / "report.html").write_text(training_report(network.record), encoding="utf-8")
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return {"task": network.task.name, "out": str(folder), "report": str(folder / "report.html"), **network.record}


def train_into(folder: Path, task: Task, period: TaskInputs, **options: Any) -> dict[str, Any]:
    """Train, or go on from the folder's checkpoint; write the policy and its learning curve, and return its record."""
    check_writable(folder)
    return _keep(folder, train(task, period, checkpoint=folder / CHECKPOINT, **options))


def _train(task: Task, period: TaskInputs, options: dict[str, Any]) -> Network:
    return train(task, period, **options)


def train_seeds(
    folder: Path,
    task: Task,
    period: TaskInputs,
    seeds: Sequence[int],
    runner: Runner,
    progress: Progress,
    **options: Any,
) -> dict[str, Any]:
    """Train a policy for each seed, and write each as it ends. Seeds that ended before, on the same plan, are kept."""
    folders, records, errors = {seed: folder / f"seed-{seed}" for seed in seeds}, {}, []
    for seed, own in folders.items():
        check_writable(own)
        if (own / "policy.json").exists() and is_trained(
            network := load_policy(own, task), period, seed=seed, **options
        ):
            records[seed] = _keep(own, network)
    left = [seed for seed in seeds if seed not in records]
    # A Dask worker has no disk of ours, so there a seed that is cut short starts again.
    states = {seed: None if runner.dask else folders[seed].resolve() / CHECKPOINT for seed in left}
    cases = ((task, period, options | {"seed": seed, "checkpoint": states[seed]}) for seed in left)
    for outcome in runner.each(_train, cases, len(left)):
        if outcome.error:
            errors.append(outcome.error)
        else:
            records[left[outcome.number]] = _keep(folders[left[outcome.number]], outcome.value)
        progress((len(records) + len(errors)) / len(seeds))
    if errors:
        raise errors[0]
    return {"task": task.name, "out": str(folder), "seeds": [records[seed] for seed in seeds]}


def evaluate_into(
    folder: Path,
    task: Task,
    period: TaskInputs,
    policies: Sequence[Path],
    tune_on: TaskInputs | None,
    stage: Callable[[str], Progress],
    rollouts: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Score the baselines, the shipped policy and saved ones; write the summary, the report and perhaps every step."""
    check_writable(folder)
    if isinstance(tune_on, Scenario) and list(tune_on.sites) != list(task.sites):
        raise ConfigError(f"--tune-on needs the same sites in the same order: {task.title}.")
    networks = [load_policy(path, task) for path in policies]
    tuned, tuned_on = tuned_for(task, period, networks, tune_on, seed=options.get("seed", 0), progress=stage("Tuning"))
    period = period if tune_on is None else remembering(period, tune_on)
    evaluation = evaluate(task, period, lineup(task, tuned, networks), progress=stage("Scoring"), **options)
    if isinstance(period, Inputs) and period.telemetry:
        evaluation.summary["what_if"], cautions = what_if.of_evaluation(evaluation)
        evaluation.summary["warnings"] += cautions
    summary = evaluation.summary | {"tuned_on": tuned_on, "rivals": tuned}
    summary["folders"] = {network.name: str(path.resolve()) for network, path in zip(networks, policies, strict=True)}
    return save(
        folder, summary, evaluation_report(evaluation), {"rollouts": evaluation.transitions()} if rollouts else {}
    )
