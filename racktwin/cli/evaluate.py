"""`racktwin evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.wording import counted


@options.with_flags(inputs=options.Inputs, spread=options.Spread)
def command(
    task: options.Task,
    inputs: options.Inputs,
    spread: options.Spread,
    source: options.TaskSource = None,
    policy: Annotated[list[Path] | None, typer.Option(help="A trained policy's folder; may be repeated.")] = None,
    tune_on: Annotated[
        str | None, typer.Option(help="A scenario of another period, on which to tune the rivals and fit forecasts.")
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(min=2, max=1000, help="Episodes, which do not overlap: 24, or 12 in a short period.")
    ] = None,
    shifts: Annotated[bool, typer.Option(help="Also score under a heat wave, a failed chiller and more.")] = True,
    rollouts: Annotated[bool, typer.Option("--rollouts", help="Write every step to rollouts.parquet.")] = False,
    safety: Annotated[bool, typer.Option(help="Run the policies inside the safety layer.")] = True,
    objective: options.Objective = None,
    pausing: options.Pausing = False,
    site: options.SiteName = None,
    out: options.Out = Path("runs/evaluate"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Score the default, tuned baselines, the shipped policy and given ones on the same episodes."""
    from racktwin.envs import load_task
    from racktwin.report import scores
    from racktwin.studies.policies import evaluate_into

    shared: dict[str, Any] = {"site": site, "objective": objective, "pausing": pausing, "seed": seed}
    problem, period = load_task(task, source, "test", **shared, **inputs.keywords())
    earlier = load_task(task, tune_on, "train", **shared, settings=options.settings(inputs.set))[1] if tune_on else None
    with output.stages() as stage:
        result = evaluate_into(
            out,
            problem,
            period,
            policy or (),
            earlier,
            stage,
            rollouts,
            episodes=episodes,
            shifts=shifts,
            safety=safety,
            seed=seed,
            runner=spread.runner(),
        )
    if as_json:
        return output.show_json(result)
    print(
        f"{task.value} on {result['site']}: means of {counted(result['episodes'], 'simulated episode')} of "
        f"{counted(result['episode_days'], 'day', spec='.3g')}. Lower objective is better.\n"
    )
    output.show_table(scores.policies_table(result, problem))
    print(result["verdict"], *scores.remarks(result), f"The baselines were tuned on {result['tuned_on']}.\n", sep="\n")
    if result["shifts"]:
        output.show_table(scores.shifts_table(result))
    output.show_inputs(result["inputs"])
    output.show_ending(result)
