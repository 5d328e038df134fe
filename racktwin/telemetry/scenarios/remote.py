"""One input of a scenario, from a file, a URL or a database. A token goes to its own address, and no further."""

import base64
import json
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import pandas as pd

from racktwin.errors import ConfigError, InputError
from racktwin.provenance import without_secrets
from racktwin.telemetry.loader import is_url, read_mapped
from racktwin.telemetry.measured.cleaning import clean
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.prometheus.client import NotPrometheusError
from racktwin.telemetry.pulling.retries import PassingError, ServerError, retried, retry_after_s
from racktwin.telemetry.readers import grid
from racktwin.telemetry.readers.detect import read_shared
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.scenarios.schema import Files
from racktwin.wording import counted

if TYPE_CHECKING:
    from racktwin.telemetry.servers import AnyServer

MAX_DOWNLOAD, _TIMEOUT_S = 64 << 20, 20.0


def shown(name: str) -> str:
    """Return a source's name without the parts of a URL that can hold a secret."""
    return without_secrets(name) if is_url(name) else Path(name).name


def _token(files: Files, timeout_s: float) -> str | None:
    if files.token_env is None:
        return None
    token = os.environ.get(files.token_env, "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError(f"The scenario takes a token from {files.token_env}, which is not set to one.")
    return _logged_in(files.token_url, token, timeout_s) if files.token_url else token


def _logged_in(url: str, credentials: str, timeout_s: float) -> str:
    """Return the token that a login gives. It is used at once and not kept, so it cannot expire."""
    body = _get(url, {"Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"}, timeout_s)
    with suppress(ValueError, AttributeError, RecursionError):
        reply = json.loads(body)
        if (token := reply.get("token") or reply.get("access_token")).isascii() and token.isprintable():
            return str(token)
    raise InputError(f"{shown(url)}: the answer to the login is not JSON with a `token` or an `access_token`.")


def _download(url: str, files: Files, timeout_s: float) -> bytes:
    token = _token(files, timeout_s)
    headers = {files.token_header: "Bearer " * (files.token_header == "Authorization") + token} if token else {}
    return _get(url, headers, timeout_s)


def _get(url: str, headers: dict[str, str], timeout_s: float) -> bytes:
    import urllib3

    until, body = time.monotonic() + timeout_s, bytearray()
    try:
        if urlsplit(url).scheme not in ("http", "https"):
            raise InputError(f"{shown(url)}: only http and https can be read.")
        with urllib3.request(
            "GET", url, headers=headers, timeout=timeout_s, retries=False, preload_content=False
        ) as reply:
            if reply.status != 200:
                hint = " Redirects are not followed: give the final address." * (300 <= reply.status < 400)
                said = f"{shown(url)}: the server answered {reply.status}.{hint}"
                if reply.status == 429 or reply.status >= 500:
                    wait_s = retry_after_s(reply.headers)
                    raise PassingError(said, wait_s) if wait_s else ServerError(said)
                raise InputError(said)
            while chunk := reply.read1(1 << 16):
                body += chunk
                if len(body) > MAX_DOWNLOAD or time.monotonic() > until:
                    raise InputError(f"{shown(url)}: over the limit of {MAX_DOWNLOAD >> 20} MiB or {timeout_s:g} s.")
    except InputError:
        raise
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise ServerError(f"{shown(url)}: no whole answer ({type(error).__name__}).") from None
    return bytes(body)


def _from_server(server: "AnyServer", kind: str, mapping: Map, end: pd.Timestamp, days: float) -> Reading:
    from racktwin.telemetry import servers

    start = end - pd.Timedelta(days=days)
    if column := grid.COLUMNS.get(kind):
        means = servers.hourly_means(server, column, mapping, start, end)
        if means.empty:
            raise InputError(
                f"{server}: no {means.name} in {counted(days, 'day')}. Name the series in the map, as {column}."
            )
        frame = pd.DataFrame({"time": means.index, column: means.to_numpy()})
        unstated: dict[str, Any] = {"currency" if kind == "price" else "carbon_basis": grid.UNSTATED}
        return Reading(Path(str(means.name)), kind, "hourly means", frame, name=str(server), **unstated)
    reading = clean(servers.puller(server, mapping).read(start, days), mapping.setting("repeats"))
    if kind == "weather":
        if not {"dry_bulb_c", "wet_bulb_c"} <= set(reading.frame):
            raise InputError(f"{server}: weather needs dry_bulb_c and wet_bulb_c. Name them in the map.")
        reading.frame = reading.frame.groupby("time", as_index=False)[["dry_bulb_c", "wet_bulb_c"]].mean()
    return reading


def _may_be_prometheus(url: str) -> bool:
    """Its API lies at the root, or for VictoriaMetrics's cluster and Mimir under /prometheus."""
    path = url.partition("://")[2].partition("/")[2].strip("/")
    return "?" not in url and path.rpartition("/")[2] in ("", "prometheus")


def read_input(
    name: str,
    kind: str,
    files: Files,
    folder: Path,
    end: pd.Timestamp | None = None,
    days: float = 90.0,
    timeout_s: float = _TIMEOUT_S,
    names: Map | None = None,
    cpu_jobs: bool = False,
) -> Reading:
    """Read one of an entry's sources. A database is asked for the `days` up to `end`, by default now.

    A URL with a bucket is InfluxDB. One without is a file or, if it holds none, Prometheus.
    """
    mapping = files.map_from(folder)
    if not is_url(name):
        return read_shared(folder / Path(name).expanduser(), kind, files.tz, mapping, cpu_jobs)

    def from_server() -> Reading:
        from racktwin.telemetry.servers import connect

        server = connect(name, files.bucket, _token(files, timeout_s), timeout_s)
        until = end or pd.Timestamp.now("UTC")
        return _from_server(server, kind, names or Map(read_map(mapping)), until, days)

    if files.bucket and kind != "jobs":
        return from_server()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "download")
        try:
            path.write_bytes(retried(lambda: _download(name, files, timeout_s)))
            reading = read_shared(path, kind, files.tz, mapping, cpu_jobs)
        except ServerError:
            raise
        except InputError as error:
            if kind != "jobs" and _may_be_prometheus(name) and files.token_header == "Authorization":
                with suppress(NotPrometheusError):
                    return from_server()
            raise InputError(str(error).replace(str(path), shown(name))) from None
    reading.path = Path(shown(name).partition("://")[2].rstrip("/").replace("/", " "))
    return reading


def read_measurements(
    files: Files, folder: Path, mapping: Map, start: Any = None, days: float | None = None
) -> Reading:
    """Read an entry of telemetry or solar power, from all of its files and databases."""
    sources = [name if is_url(name) else folder / Path(name).expanduser() for name in files.file]
    token = _token(files, _TIMEOUT_S) if any(map(is_url, sources)) else None
    return read_mapped(sources, mapping, bucket=files.bucket, start=start, days=days, tz=files.tz, token=token)
