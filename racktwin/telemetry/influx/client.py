"""One InfluxDB server: requests that either come back whole or raise. The token appears in no message."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import urllib3
from influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException

from racktwin.errors import InputError

T = TypeVar("T")
TRIES, FIRST_PAUSE_S = 4, 0.5
_CHUNK_ROWS = 10_000


class PassingError(InputError):
    """A failure that another try may get past."""


def identifier(name: str) -> str:
    """Quote a measurement, field or tag for InfluxQL. Parameters cannot stand for these."""
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def retried(attempt: Callable[[], T]) -> T:
    """Call again after a passing failure, with growing pauses."""
    for done in range(TRIES - 1):
        try:
            return attempt()
        except PassingError:
            time.sleep(FIRST_PAUSE_S * 2**done)
    try:
        return attempt()
    except PassingError as error:
        raise InputError(f"{error} Gave up after {TRIES} tries.") from None


class Server:
    """A bucket on an InfluxDB server, for `pull` and `push`.

    Args:
        url: Its address, such as `http://localhost:8086`.
        bucket: The bucket; for 1.x the database, with `/policy` if need be.
        token: By default `INFLUX_TOKEN`. For 1.x it is `user:password`.
        org: The organisation, for 2.x.
        timeout_s: How long to wait for a reply.
    """

    def __init__(
        self, url: str, bucket: str, token: str | None = None, org: str | None = None, timeout_s: float = 120.0
    ) -> None:
        try:
            parts = urlsplit(url)
            host, _ = parts.netloc.rpartition("@")[2], parts.port
        except ValueError:
            host = ""
        if not host or parts.scheme not in ("http", "https"):
            raise InputError("An InfluxDB address is written as http://HOST:8086 or https://HOST.")
        if not bucket:
            raise InputError("Name the bucket, or the 1.x database, with --bucket.")
        in_url = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None
        self._token = (token or in_url or os.environ.get("INFLUX_TOKEN", "")).strip()
        if not self._token.isprintable() or (":" not in self._token and not self._token.isascii()):
            raise InputError("The token holds characters that no token has. Copy it again.")
        self.url, self.bucket = f"{parts.scheme}://{host}{parts.path.rstrip('/')}", bucket
        self.org = org or os.environ.get("INFLUX_ORG")
        # Without retries urllib3 follows no redirect either, so the token goes to this server alone.
        self._client = InfluxDBClient(
            self.url, self._token or None, timeout=int(1000 * timeout_s), auth_basic=":" in self._token, retries=False
        )

    def __str__(self) -> str:
        return f"{self.url}, bucket {self.bucket!r}"

    def _error(self, text: str, passing: bool = False) -> InputError:
        for secret in filter(None, (self._token, self._token.partition(":")[2])):
            text = text.replace(secret, "***")
        return (PassingError if passing else InputError)(f"{self}: {text[:500]}")

    def _refusal(self, status: int, said: str) -> InputError:
        lower = said.lower()
        if status in (401, 403) or "authoriz" in lower:
            how = "was refused" if self._token else "is needed"
            return self._error(
                f"a token {how} ({said}). Set INFLUX_TOKEN to one with rights to this bucket; for 1.x, "
                "to user:password."
            )
        if "not found" in lower and any(word in lower for word in ("database", "bucket", "policy")):
            return self._error(f"there is no such bucket ({said}). Check --bucket, or create it.")
        if "partial write" in lower or "unable to parse" in lower or status == 422:
            return self._error(
                f"the server stored only part of a write ({said}). Mend the cause and push again; that is safe."
            )
        passing = status >= 500 or status == 429 or "timeout" in lower or "interrupted" in lower or "closed" in lower
        return self._error(f"the server answered {f'{status}, ' if status != 200 else ''}{said!r}.", passing)

    @contextmanager
    def _request(self, method: str, path: str, query: dict[str, str], body: bytes | None = None) -> Iterator[Any]:
        headers = {"Accept": "application/json"} | ({"Content-Type": "text/plain; charset=utf-8"} if body else {})
        try:
            reply = self._client.api_client.call_api(
                path, method, query_params=list(query.items()), header_params=headers, body=body,
                _preload_content=False, _return_http_data_only=True,
            )  # fmt: skip
            try:
                yield reply
            except BaseException:
                reply.close()
                raise
            reply.drain_conn()
        except ApiException as error:
            raise self._refusal(error.status or 0, str(error.message or error.reason).strip()) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            lost = isinstance(error, urllib3.exceptions.ProtocolError | urllib3.exceptions.ReadTimeoutError)
            what = "the reply broke off, or did not come in time" if lost else "cannot connect"
            raise self._error(f"{what} ({type(error).__name__}). Is the server running?", passing=True) from None

    @cached_property
    def major_version(self) -> int:
        """Return 1, 2 or 3. The cloud services state none, and count as 2."""

        def ping() -> str:
            with self._request("GET", "/ping", {}) as reply:
                return reply.headers.get("X-Influxdb-Version", "").lstrip("v")

        return {"1": 1, "3": 3}.get(retried(ping)[:1], 2)

    def _place(self) -> dict[str, str]:
        database, slash, policy = self.bucket.partition("/")
        return {"db": database, "rp": policy} if slash and self.major_version < 3 else {"db": self.bucket}

    def query(self, statement: str, params: dict[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """Yield a statement's series in chunks, with times in microseconds. Use none of them if this raises."""
        query = self._place() | {"q": statement, "epoch": "u", "chunked": "true", "chunk_size": str(_CHUNK_ROWS)}
        more = True
        with self._request("GET", "/query", query | ({"params": json.dumps(params)} if params else {})) as reply:
            for document in self._documents(reply):
                # An error, a timeout among them, can come on any line and under status 200.
                result = (document.get("results") or [{}])[0]
                if said := document.get("error") or result.get("error"):
                    raise self._refusal(200, str(said))
                yield from result.get("series") or ()
                more = bool(result.get("partial"))
        if more:
            raise self._error("the reply ended before it was whole.", passing=True)

    def _documents(self, reply: Any) -> Iterator[dict[str, Any]]:
        pieces: list[bytes] = []
        for block in reply.stream(1 << 20):
            *whole, rest = block.split(b"\n")
            for end in whole:
                yield from self._parsed(b"".join([*pieces, end]))
                pieces = []
            pieces.append(rest)
        yield from self._parsed(b"".join(pieces))

    def _parsed(self, line: bytes) -> Iterator[dict[str, Any]]:
        if line.strip():
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                raise self._error(
                    "the reply is cut short, or is not InfluxDB's.", passing=line.startswith(b"{")
                ) from None

    def write(self, lines: list[str]) -> None:
        """Write line protocol with times in nanoseconds. A point that is written twice is stored once."""
        path, query = "/write", self._place()
        if self.major_version == 3 or (self.major_version == 2 and self.org):
            path, query = (
                "/api/v2/write",
                {"bucket": self.bucket, "precision": "ns"} | ({"org": self.org} if self.org else {}),
            )

        def send() -> None:
            with self._request("POST", path, query, "\n".join(lines).encode()):
                pass

        retried(send)
