"""`racktwin replay`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


@options.with_flags(measured=options.Measured)
def command(
    source: options.Source,
    measured: options.Measured,
    jobs: Annotated[
        list[str] | None, typer.Option(help="A job trace, to share the measured energy out to its jobs and teams.")
    ] = None,
    site: options.SiteName = None,
    out: options.Out = Path("runs/replay"),
    as_json: options.Json = False,
) -> None:
    """Drive the twin with measurements, and compare the rest."""
    from racktwin.report import calibration
    from racktwin.studies.calibration import open_site_and_telemetry, read_jobs, replay_into

    with output.stages() as stage:
        trace, measured.map = read_jobs(jobs, measured.tz, measured.map or ()) if jobs else (None, measured.map)
        opened = open_site_and_telemetry(source, site, progress=stage("Reading"), **measured.keywords())
        result = replay_into(out, *opened, trace)
    if as_json:
        return output.show_json(result)
    print(f"{result['site']} against {result['telemetry']}, from {result['start']} to {result['end']}.")
    print(f"The twin was driven by {', '.join(result['driven_by'])}.\n")
    if result["errors"]:
        output.show_table(calibration.errors_table(result))
    output.show_cards(calibration.replay_headlines(result))
    if result["jobs"]:
        print(calibration.matched_jobs(result["jobs"]))
        output.show_table(calibration.measured_teams_table(result["jobs"]))
    output.show_notes(result["notes"])
    output.show_ending(result | {"warnings": calibration.drift_warnings(result) + result["warnings"]})
