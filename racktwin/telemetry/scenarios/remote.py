"""One input of a scenario, from a file, a URL or InfluxDB. A token goes to its own address, and no further."""

import os
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import pandas as pd

from racktwin.errors import ConfigError, InputError
from racktwin.telemetry.loader import is_url
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.measured.points import OWN_MEASUREMENT
from racktwin.telemetry.readers.detect import read_shared
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.scenarios.schema import Files

if TYPE_CHECKING:
    from racktwin.telemetry.influx.client import Server

MAX_DOWNLOAD = 64 << 20
_GRID_COLUMNS = {"carbon": "carbon_g_per_kwh", "price": "price_per_mwh"}


def shown(name: str) -> str:
    """Return a source's name without the parts of a URL that can hold a secret."""
    if not is_url(name):
        return Path(name).name
    scheme, _, rest = name.partition("://")
    return f"{scheme}://{rest.split('?')[0].split('#')[0].rpartition('@')[2]}"


def _token(files: Files) -> str | None:
    if files.token_env is None:
        return None
    token = os.environ.get(files.token_env, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError(f"The scenario takes a token from {files.token_env}, which is not set to one.")
    return token


def _download(url: str, files: Files, timeout_s: float) -> bytes:
    import urllib3

    token, until, body = _token(files), time.monotonic() + timeout_s, bytearray()
    headers = {files.token_header: "Bearer " * (files.token_header == "Authorization") + token} if token else {}
    try:
        if urlsplit(url).scheme not in ("http", "https"):
            raise InputError(f"{shown(url)}: only http and https can be read.")
        with urllib3.request(
            "GET", url, headers=headers, timeout=timeout_s, retries=False, preload_content=False
        ) as reply:
            if reply.status != 200:
                hint = " Redirects are not followed: give the final address." * (300 <= reply.status < 400)
                raise InputError(f"{shown(url)}: the server answered {reply.status}.{hint}")
            while chunk := reply.read1(1 << 16):
                body += chunk
                if len(body) > MAX_DOWNLOAD or time.monotonic() > until:
                    raise InputError(f"{shown(url)}: over the limit of {MAX_DOWNLOAD >> 20} MiB or {timeout_s:g} s.")
    except InputError:
        raise
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise InputError(f"{shown(url)}: no whole answer ({type(error).__name__}).") from None
    return bytes(body)


def _grid_series(server: "Server", kind: str, mapping: Map, end: pd.Timestamp, days: float) -> Reading:
    """Return hourly means of the field that the map names as `measurement.field`, a day at a time."""
    from racktwin.telemetry.influx.client import identifier

    column, rows = _GRID_COLUMNS[kind], []
    measurement, _, field = (mapping.setting(column) or f"{OWN_MEASUREMENT}.{column}").partition(".")
    statement = f"SELECT mean({identifier(field)}) FROM {identifier(measurement)} WHERE time >= $a AND time < $b"
    for day in pd.date_range((end - pd.Timedelta(days=days)).floor("D"), end, freq="D"):
        span = {"a": day.isoformat(), "b": (day + pd.Timedelta(days=1)).isoformat()}
        for series in server.query(f"{statement} GROUP BY time(1h) fill(none)", span):
            rows += series["values"]
    if not rows:
        raise InputError(
            f"{server}: no {measurement}.{field} in {days:g} days. Name it: map.{column} = 'MEASUREMENT.FIELD'."
        )
    frame = pd.DataFrame(rows, columns=["time", column], dtype=float)
    frame["time"] = pd.to_datetime(frame["time"].astype("int64"), unit="us", utc=True)
    unstated = {"currency" if kind == "price" else "carbon_basis": "unstated"}
    return Reading(Path(server.bucket), kind, "InfluxDB", frame, name=str(server), **unstated)  # type: ignore[arg-type]


def _from_influx(
    url: str, kind: str, files: Files, mapping: Map, end: pd.Timestamp, days: float, timeout_s: float
) -> Reading:
    from racktwin.telemetry.influx.client import Server
    from racktwin.telemetry.influx.reader import read_server
    from racktwin.telemetry.measured.cleaning import clean

    server = Server(url, files.bucket or "", _token(files), timeout_s=timeout_s)
    if kind in _GRID_COLUMNS:
        return _grid_series(server, kind, mapping, end, days)
    reading = clean(read_server(server, mapping, end - pd.Timedelta(days=days), days), mapping.setting("repeats"))
    if kind == "weather":
        if not {"dry_bulb_c", "wet_bulb_c"} <= set(reading.frame):
            raise InputError(f"{server}: weather needs dry_bulb_c and wet_bulb_c. Name them in the map.")
        reading.frame = reading.frame.groupby("time", as_index=False)[["dry_bulb_c", "wet_bulb_c"]].mean()
    return reading


def read_input(
    name: str,
    kind: str,
    files: Files,
    folder: Path,
    end: pd.Timestamp | None = None,
    days: float = 90.0,
    timeout_s: float = 20.0,
    names: Map | None = None,
    cpu_jobs: bool = False,
) -> Reading:
    """Read one of an entry's sources. InfluxDB is asked for the `days` up to `end`, by default now."""
    mapping = files.map_from(folder)
    if not is_url(name):
        return read_shared(folder / Path(name).expanduser(), kind, files.tz, mapping, cpu_jobs)
    if files.bucket and kind != "jobs":
        return _from_influx(
            name, kind, files, names or Map(read_map(mapping)), end or pd.Timestamp.now("UTC"), days, timeout_s
        )
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "download")).write_bytes(_download(name, files, timeout_s))
        try:
            reading = read_shared(path, kind, files.tz, mapping, cpu_jobs)
        except InputError as error:
            raise InputError(str(error).replace(str(path), shown(name))) from None
    reading.path = Path(shown(name).partition("://")[2].rstrip("/").replace("/", " "))
    return reading
