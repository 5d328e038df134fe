"""`racktwin drill`."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from racktwin.cli import options, output
from racktwin.errors import ConfigError


def _show(result: dict[str, Any]) -> None:
    from racktwin.report import tables
    from racktwin.report.faults import when

    if "cases" in result:
        print(f"{result['site']}: {len(result['cases']):,} cases. {when(result)}\n")
        for title, key in (
            ("Single points of failure", "single_points_of_failure"),
            ("Harmful during maintenance", "unsafe_maintenance"),
        ):
            print(f"{title}: {len(result[key]) or 'none'}\n")
            if result[key]:
                output.show_table(tables.cases_table(result[key]))
    else:
        print(f"{result['site']}: {result['outcome']}. {when(result)}\n")
        output.show_cards(tables.drill_headlines(result))
        output.show_table(
            tables.swing_table(result) if "stages" in result else tables.timeline_table(result["timeline"], most=30)
        )
    output.show_inputs(result["inputs"])
    output.show_ending(result)


@options.with_inputs
def command(
    source: options.Source,
    inputs: options.Inputs,
    fail: Annotated[
        list[str] | None, typer.Option(help="KIND[:N], a unit's name or side:a. `racktwin check` lists the units.")
    ] = None,
    each: Annotated[bool, typer.Option("--each", help="Try every failure, alone and during each maintenance.")] = False,
    swing: Annotated[bool, typer.Option("--swing", help="Swing all GPUs between full power and idle at once.")] = False,
    at: Annotated[str | None, typer.Option(help="When, in UTC. By default the hottest hour.")] = None,
    minutes: Annotated[float | None, typer.Option(help="How long to watch: 30, or 60 with --each.")] = None,
    repair_after: Annotated[
        float | None, typer.Option(help="Minutes until the failed units return. By default they do not.")
    ] = None,
    site: options.SiteName = None,
    out: options.Out = Path("runs/drill"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Break things, and watch power, temperature and work second by second."""
    if each == bool(fail or swing):
        raise ConfigError(
            "Give --fail KIND[:N] (such as --fail utility --fail generator:1) or --swing, or else --each alone."
        )
    if (swing and minutes is not None) or ((swing or each) and repair_after is not None):
        raise ConfigError("--swing takes no --minutes, and only a plain --fail takes --repair-after.")
    if swing and (inputs.jobs or inputs.load is not None or inputs.it_load is not None):
        raise ConfigError("--swing sets the load itself, so it takes no --jobs, --load or --it-load.")
    from racktwin.report import drill_report, each_report
    from racktwin.studies.drills import drill_inputs
    from racktwin.studies.outputs import save
    from racktwin.twin import drill, drill_each, drill_swing

    minutes = (60.0 if each else 30.0) if minutes is None else minutes
    built, period, at_s = drill_inputs(source, at, minutes, site, seed=seed, **inputs.without_solar())
    with output.stages() as stage:
        if each:
            cases = drill_each(built, period, at_s=at_s, minutes=minutes, progress=stage("Trying failures"))
            result = save(out, cases, each_report(cases))
        else:
            repair = math.inf if repair_after is None else repair_after
            done = (
                drill_swing(built, period, fail or (), at_s=at_s)
                if swing
                else drill(built, period, fail or (), at_s=at_s, minutes=minutes, repair_minutes=repair)
            )
            result = save(out, done.summary, drill_report(done), {"series": done.series})
    return output.show_json(result) if as_json else _show(result)
