"""`racktwin train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


class Algorithm(StrEnum):
    ppo = "ppo"
    sac = "sac"
    es = "es"


@options.with_flags(inputs=options.Inputs, spread=options.Spread)
def command(
    task: options.Task,
    inputs: options.Inputs,
    spread: options.Spread,
    source: options.TaskSource = None,
    algorithm: Annotated[
        Algorithm, typer.Option(help="es, an evolution strategy, does best on dispatch and flexibility.")
    ] = Algorithm.ppo,
    steps: Annotated[int | None, typer.Option(min=1, help="Env steps. The default takes 3 to 30 minutes.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="Train so many, from --seed on, into OUT/seed-N.")] = 1,
    objective: options.Objective = None,
    pausing: options.Pausing = False,
    site: options.SiteName = None,
    out: options.Out = Path("runs/policy"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Train a policy on a year of inputs, and save it. After a kill, the same command goes on where it was."""
    from racktwin.envs import load_task
    from racktwin.studies.policies import train_into, train_seeds

    problem, period = load_task(
        task, source, "train", site=site, objective=objective, pausing=pausing, seed=seed, **inputs.keywords()
    )
    scoring = f"Score on other dates: racktwin evaluate {task.value}{f' {source}' if source else ''}"
    if seeds > 1 or spread.dask:
        with output.stages() as stage:
            many = range(seed, seed + seeds)
            result = train_seeds(
                out,
                problem,
                period,
                many,
                spread.runner(None),
                stage("Training"),
                algorithm=algorithm.value,
                steps=steps,
            )
        if as_json:
            return output.show_json(result)
        for one in result["seeds"]:
            best = min(point["objective"] for point in one["curve"])
            print(f"{one['out']}: objective of a held-out episode (simulated) {best:,.0f} {one['unit']}")
        return print(f"{scoring}{''.join(' --policy ' + one['out'] for one in result['seeds'])}")
    with output.stages() as stage:
        result = train_into(
            out, problem, period, algorithm=algorithm.value, steps=steps, seed=seed, progress=stage("Training")
        )
    if as_json:
        return output.show_json(result)
    best, rivals = min(point["objective"] for point in result["curve"]), result["rivals_validation"]
    optimiser = f", and {rivals['optimiser']:,.0f} for the optimiser" if "optimiser" in rivals else ""
    resumed = f", resumed at {result['resumed_at_steps'][-1]:,}" if "resumed_at_steps" in result else ""
    print(
        f"Trained on {result['site']} from {result['start']} to {result['end']}: "
        f"{result['steps']:,} steps in {result['seconds']:.0f} s{resumed}.\n"
        f"Objective of a held-out episode (simulated): {best:,.0f} {result['unit']}, against {rivals['constant']:,.0f} "
        f"for the best constant and {rivals['rule']:,.0f} for the tuned rule{optimiser}."
    )
    output.show_inputs(result["inputs"])
    output.show_ending(result)
    print(f"{scoring} --policy {out}")
