"""`racktwin sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.cli import options, output


@options.with_flags(inputs=options.Inputs, spread=options.Spread)
def command(
    source: options.Source,
    inputs: options.Inputs,
    spread: options.Spread,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            help="KEY=A,B,C or KEY=FIRST:LAST:STEP: a site or scenario key, or source, gpu, climate, policy, seed."
        ),
    ] = None,
    grid: Annotated[
        Path | None, typer.Option(help="A TOML file of what to vary, for keys that change together.")
    ] = None,
    minimise: Annotated[
        list[str] | None, typer.Option(help="A figure for the front. By default cost and carbon.")
    ] = None,
    maximise: Annotated[list[str] | None, typer.Option(help="A figure for the front, of which more is better.")] = None,
    policy: Annotated[list[str] | None, typer.Option(help="As for simulate, in cases that set none.")] = None,
    step: options.Step = 300.0,
    prices: options.Prices = None,
    years: options.Years = 5.0,
    out: options.Out = Path("runs/sweep"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Simulate a year of every combination, and find the trade-off front. Exits with 1 if a case failed."""
    from racktwin.report import sweeps
    from racktwin.studies import sweep
    from racktwin.studies.sweeps.axes import gather

    axes = gather(grid, vary or ())
    chosen = {"minimise": minimise or (), "maximise": maximise or (), "policy": policy or ()}
    keywords: dict[str, Any] = (
        inputs.keywords() | chosen | {"step_s": step, "prices": prices, "years": years, "seed": seed}
    )
    with output.stages() as stage:
        result = sweep(source, axes, out, runner=spread.runner(None), progress=stage("Sweeping"), **keywords).summary
    if as_json:
        output.show_json(result)
    else:
        print(f"{len(result['cases']):,} simulated cases, of which {result['resumed']:,} were kept from before.\n")
        output.show_table(sweeps.designs_table(result))
        output.show_notes(sweeps.notes(result))
        print(f"Table: {result['csv']}")
        output.show_ending(result)
    raise typer.Exit(1 if result["failed"] else 0)
