"""`racktwin evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


@options.with_inputs
def command(
    task: options.Task,
    inputs: options.Inputs,
    source: options.Source = "hybrid-40kw",
    policy: Annotated[list[Path] | None, typer.Option(help="A trained policy's folder; may be repeated.")] = None,
    tune_on: Annotated[
        str | None, typer.Option(help="A scenario of another period, on which to tune the rivals.")
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=2, max=1000, help="Episodes, of up to a week each, that do not overlap.")
    ] = 24,
    site: options.SiteName = None,
    out: options.Out = Path("runs/evaluate"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Score design setpoints, the best constant ones and given policies."""
    from racktwin.agents import evaluate, load_policy
    from racktwin.envs import CoolingTask
    from racktwin.envs.episodes import load_period
    from racktwin.report import evaluation_report, tables
    from racktwin.studies.outputs import save
    from racktwin.studies.rivals import constant_for

    built, period = load_period(source, "test", site=site, seed=seed, **inputs.keywords())
    problem = CoolingTask(built)
    networks = [load_policy(folder, problem) for folder in policy or ()]
    tuning = (
        load_period(tune_on, "train", site=site, seed=seed, settings=options.settings(inputs.set))[1]
        if tune_on
        else None
    )
    with output.stages() as stage:
        constant, tuned_on = constant_for(
            problem, period, networks, tuning, seed=seed, progress=stage("Tuning the best constant")
        )
        evaluation = evaluate(
            problem, period, [constant, *networks], episodes=episodes, seed=seed, progress=stage("Scoring")
        )
    result = save(out, {**evaluation.summary, "tuned_on": tuned_on}, evaluation_report(evaluation))
    if as_json:
        return output.show_json(result)
    print(
        f"{task.value} on {result['site']}: means of {episodes} simulated episodes of "
        f"{result['episode_days']:.3g} days. Lower objective is better.\n"
    )
    output.show_table(tables.policies_table(result))
    print(f"{result['verdict']}\nThe best constant was tuned on {tuned_on}.")
    output.show_inputs(result["inputs"])
    output.show_ending(result)
