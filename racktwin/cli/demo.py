"""`racktwin demo`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


def command(
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 1_500_000,
    out: options.Out = Path("runs/demo"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Compare three cooling designs, train an agent and score it."""
    from racktwin.report import tables
    from racktwin.studies.demo import TRAINED_ON, demo

    with output.stages() as stage:
        result = demo(out, steps, seed, stage)
    if as_json:
        return output.show_json(result)
    print("A simulated year of the same work on 1,024 H100s. All inputs are synthetic.\n")
    output.show_table(tables.runs_table(result["designs"]))
    print(f"Cooling policies on {TRAINED_ON}, for a mean week of a year that training did not see.\n")
    output.show_table(tables.policies_table(result["evaluation"]))
    print(result["evaluation"]["verdict"])
    output.show_ending(result)
