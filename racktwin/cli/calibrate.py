"""`racktwin calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


@options.with_flags(measured=options.Measured)
def command(
    measured: options.Measured,
    source: options.Source = "air-12kw",
    split: Annotated[
        str | None, typer.Option(help="Score on the data from this time. By default on the last 30%.")
    ] = None,
    scale: Annotated[
        bool | None, typer.Option(help="Size the site to the measured load. By default only a preset is.")
    ] = None,
    residual: Annotated[bool, typer.Option(help="Learn what the physics leaves, where that helps a replay.")] = True,
    site: options.SiteName = None,
    out: Annotated[Path, typer.Option(help="The site file to write. Its report goes beside it.")] = Path(
        "calibrated.toml"
    ),
    as_json: options.Json = False,
) -> None:
    """Fit a site to measurements, score it on later ones, and write its site file."""
    from racktwin.report import calibration
    from racktwin.studies.calibration import calibrate_into, open_site_and_telemetry
    from racktwin.twin import PRESETS

    with output.stages() as stage:
        built, telemetry = open_site_and_telemetry(source, site, progress=stage("Reading"), **measured.keywords())
        scale = source in PRESETS if scale is None else scale
        result = calibrate_into(
            out, built, telemetry, split=split, scale=scale, residual=residual, progress=stage("Fitting")
        )
    if as_json:
        return output.show_json(result)
    print(f"{calibration.split_sentence(result)}\n")
    output.show_table(calibration.scores_table(result))
    output.show_table(calibration.parameters_table(result))
    print(calibration.unidentified(result))
    output.show_notes(result["notes"])
    print(f"Site file: {out}")
    output.show_ending(result)
