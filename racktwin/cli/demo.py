"""`racktwin demo`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output
from racktwin.wording import counted


def command(
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 500_000,
    out: options.Out = Path("runs/demo"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compare three cooling designs, train an agent, score the shipped ones, and list GPUs at risk."""
    from racktwin.envs.factory import task_class
    from racktwin.report import failures, scores, tables
    from racktwin.studies.demo import demo

    with output.stages() as stage:
        result = demo(out, steps, seed, stage)
    if as_json:
        return output.show_json(result)
    print("A simulated year of the same work on 1,024 H100s. All inputs are synthetic.\n")
    output.show_table(tables.runs_table(result["designs"]))
    for name, summary in result["evaluations"].items():
        print(
            f"{name.capitalize()} on {summary['site']}: means of episodes of "
            f"{counted(summary['episode_days'], 'day', spec='.3g')}.\n"
        )
        output.show_table(scores.policies_table(summary, task_class(name)))
        print(summary["verdict"], end="\n\n")
    print("Simulated GPUs most likely to fail within two days:\n")
    output.show_table(failures.risk_table(result["risks"]))
    output.show_ending(result)
