"""`racktwin replay`."""

from pathlib import Path

from racktwin.cli import options, output


@options.with_flags(measured=options.Measured)
def command(
    source: options.Source,
    measured: options.Measured,
    site: options.SiteName = None,
    out: options.Out = Path("runs/replay"),
    as_json: options.Json = False,
) -> None:
    """Drive the twin with measurements, and compare the rest."""
    from racktwin.report import calibration
    from racktwin.studies.calibration import open_site_and_telemetry, replay_into

    with output.stages() as stage:
        result = replay_into(
            out, *open_site_and_telemetry(source, site, progress=stage("Reading"), **measured.keywords())
        )
    if as_json:
        return output.show_json(result)
    print(f"{result['site']} against {result['telemetry']}, from {result['start']} to {result['end']}.")
    print(f"The twin was driven by {', '.join(result['driven_by'])}.\n")
    if result["errors"]:
        output.show_table(calibration.errors_table(result))
    output.show_cards(calibration.replay_headlines(result))
    output.show_notes(result["notes"])
    output.show_ending(result | {"warnings": calibration.drift_warnings(result) + result["warnings"]})
