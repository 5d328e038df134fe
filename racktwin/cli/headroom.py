"""`racktwin headroom`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


@options.with_inputs
def command(
    source: options.Source,
    inputs: options.Inputs,
    limit_kw: Annotated[float, typer.Option(help="The most that the facility may draw.")],
    slowdown: Annotated[float, typer.Option(help="How much longer jobs may run on average, as a share.")] = 0.1,
    trips: Annotated[int, typer.Option(help="Trips of breakers that the period may have.")] = 0,
    same_racks: Annotated[bool, typer.Option("--same-racks", help="Fill the racks further, and add none.")] = False,
    site: options.SiteName = None,
    out: options.Out = Path("runs/headroom"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Find how many servers a power limit can carry, with caps that follow the load."""
    from racktwin.report import power_studies
    from racktwin.studies.outputs import save
    from racktwin.telemetry import load_scenario
    from racktwin.twin import headroom

    built, period = load_scenario(source, seed=seed, **inputs.without_solar()).choose(site).only()
    with output.stages() as stage:
        found = headroom(
            built,
            period,
            limit_kw,
            slowdown=slowdown,
            trips=trips,
            same_racks=same_racks,
            seed=seed,
            progress=stage("Trying sizes"),
        )
    result = save(out, found.summary, power_studies.headroom_report(found), {"series": found.series})
    if as_json:
        return output.show_json(result)
    print(f"{result['site']}, simulated. {power_studies.headroom_verdict(result)}\n")
    output.show_table(power_studies.sizes_table(result))
    output.show_table(power_studies.loads_table(result))
    output.show_inputs(result["inputs"])
    output.show_ending(result)
