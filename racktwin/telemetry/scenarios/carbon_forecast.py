"""A site's `carbon_forecast`: a provider's present forecast, or an archive of those that it has issued."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.provenance import note_input
from racktwin.telemetry.forecasting.issued import IssuedForecasts
from racktwin.telemetry.loader import is_url
from racktwin.telemetry.scenarios.schema import Files
from racktwin.telemetry.scenarios.sources import Source

_ARCHIVE = ("issued", "time", "carbon_g_per_kwh")


def _archive_rows(path: Path, tz: str | None) -> pd.DataFrame | None:
    """Return an archive's rows, or None for any other file."""
    try:
        table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None
    except ValueError:
        return None
    if "issued" not in table:
        return None
    note_input(path)
    if missing := [name for name in _ARCHIVE if name not in table]:
        raise InputError(f"{path}: an archive of forecasts has the columns {', '.join(_ARCHIVE)}. Add {missing[0]}.")
    try:
        rows = pd.DataFrame({"value": pd.to_numeric(table["carbon_g_per_kwh"])})
        for name in ("issued", "time"):
            zoned = len(table) == 0 or pd.Timestamp(table[name].iloc[0]).tz is not None
            times = pd.to_datetime(table[name], utc=zoned, format="ISO8601")
            rows[name] = times if zoned else times.dt.tz_localize(tz or "UTC").dt.tz_convert("UTC")
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]} Write ISO times with their zone, and g/kWh.") from None
    if rows.dropna().empty or np.isinf(rows["value"]).any():
        raise InputError(f"{path}: it has no forecasts, or an infinite one.")
    return rows


def read_archive(files: Files, folder: Path) -> IssuedForecasts | None:
    """Return the forecasts in an entry's files, or None unless they are all archives."""
    if not files.file or any(is_url(name) or name.partition(":")[0] == "synthetic" for name in files.file):
        return None
    tables = [_archive_rows(folder / Path(name).expanduser(), files.tz) for name in files.file]
    archives = [rows for rows in tables if rows is not None]
    return IssuedForecasts(pd.concat(archives, ignore_index=True)) if len(archives) == len(tables) else None


def read_present(files: Files, folder: Path, basis: str | None, **remote: Any) -> IssuedForecasts:
    """Return a forecast in any format of carbon, which counts as known at all times. `basis` is the site's carbon's."""
    source = Source.open("carbon", files, folder, **remote)
    if not source.readings or source.readings[0].relative:
        raise InputError(f"{source.name}: a forecast needs dated values from a provider.")
    bases = {basis, source.readings[0].carbon_basis} - {None, "unstated"}
    # A plain "average" leaves open whether it is direct or life-cycle.
    if len(bases - {"average"}) > 1 or bases == {"marginal", "average"}:
        raise InputError(
            f"{source.name}: this forecast is {source.readings[0].carbon_basis}, but the site's carbon is {basis}."
        )
    rows = source.frame.rename(columns={"carbon_g_per_kwh": "value"})[["time", "value"]]
    return IssuedForecasts(rows.assign(issued=pd.Timestamp(0, tz="UTC")))
