"""A drill's inputs: which load runs, in which period."""

from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.telemetry import load_scenario
from racktwin.twin import Inputs, Site
from racktwin.twin.inputs import utc


def drill_inputs(
    source: str | Path, at: str | None, minutes: float, site_name: str | None, **options: Any
) -> tuple[Site, Inputs, float | None]:
    """Return the site, its inputs and the drill's time in them.

    Without a time, the inputs span a year so that its hottest hour can be found. Without jobs of the
    user's or a training job of the site's, every GPU runs at full power: the worst case.
    """
    if at is not None and options.get("start") is None and options.get("days") is None and minutes > 0:
        options |= {
            "start": utc(at).floor("D"),
            "days": (utc(at) - utc(at).floor("D")) / pd.Timedelta(days=1) + minutes / 1440 + 1e-6,
        }
    site, inputs = (
        load_scenario(source, default_start="2023-01-01", default_days=365, default_it_load=1.0, **options)
        .choose(site_name)
        .only()
    )
    return site, inputs, None if at is None else (utc(at) - inputs.start).total_seconds()
