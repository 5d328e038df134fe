"""One InfluxDB server: requests that either come back whole or raise. The token appears in no message."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import pandas as pd
import urllib3
from influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException

from racktwin.errors import InputError
from racktwin.telemetry.pulling.addresses import Address
from racktwin.telemetry.pulling.retries import PassingError, ServerError, retried, retry_after_s

_CHUNK_ROWS = 10_000
_NOT_SPACE = re.compile(r"\S")


def identifier(name: str) -> str:
    """Quote a measurement, field or tag for InfluxQL. Parameters cannot stand for these."""
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def between(start: pd.Timestamp, stop: pd.Timestamp) -> str:
    """Return the condition for a span of UTC. It holds the times themselves, since 3.0 to 3.6 drop parameters."""
    return f"time >= '{start:%Y-%m-%dT%H:%M:%S.%f}Z' AND time < '{stop:%Y-%m-%dT%H:%M:%S.%f}Z'"


def _words_of(error: ApiException) -> str:
    """Return what a refusal says. 2.x writes `message`, 1.x and 3 write `error`, and a proxy writes plain text."""
    body = error.body.decode("utf-8", "replace") if isinstance(error.body, bytes) else error.body
    with suppress(ValueError, TypeError):
        document = dict(json.loads(body))
        details = f" {json.dumps(document['data'], ensure_ascii=False)}" if document.get("data") else ""
        body = f"{document.get('message') or document.get('error') or body}{details}"
    return str(body or error.message or error.reason).strip()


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
        self._address = Address.of(url, token, "INFLUX_TOKEN")
        if not bucket:
            raise InputError("Name the bucket, or the 1.x database, with --bucket.")
        self.url, self.bucket, self._token = self._address.url, bucket, self._address.token
        self.org = org or os.environ.get("INFLUX_ORG")
        # Without retries urllib3 follows no redirect either, so the token goes to this server alone.
        self._client = InfluxDBClient(
            self.url, self._token or None, timeout=int(1000 * timeout_s), auth_basic=":" in self._token, retries=False
        )

    def __str__(self) -> str:
        return f"{self.url}, bucket {self.bucket!r}"

    def _error(self, text: str, passing: bool = False, wait_s: float = 0.0) -> InputError:
        return (PassingError if passing else ServerError)(f"{self}: {self._address.hidden(text)}", wait_s)

    def _refusal(self, status: int, said: str, wait_s: float = 0.0) -> InputError:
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
        return self._error(f"the server answered {f'{status}, ' if status != 200 else ''}{said!r}.", passing, wait_s)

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
            raise self._refusal(error.status or 0, _words_of(error), retry_after_s(error.headers)) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            lost = isinstance(error, urllib3.exceptions.ProtocolError | urllib3.exceptions.ReadTimeoutError)
            what = "the reply broke off, or did not come in time" if lost else "cannot connect"
            raise self._error(f"{what} ({type(error).__name__}). Is the server running?", passing=True) from None

    @cached_property
    def version(self) -> tuple[int, ...]:
        """Return its major and minor version, or nothing for the cloud services, which state none."""

        def ping() -> str:
            with self._request("GET", "/ping", {}) as reply:
                return reply.headers.get("X-Influxdb-Version", "")

        stated = re.match(r"v?([1-9])\.(\d{1,4})", retried(ping))
        return tuple(map(int, stated.groups())) if stated else ()

    @cached_property
    def major_version(self) -> int:
        """Return 1, 2 or 3. The cloud services count as 2."""
        return min(self.version[0], 3) if self.version else 2

    def _place(self) -> dict[str, str]:
        database, slash, policy = self.bucket.partition("/")
        return {"db": database, "rp": policy} if slash and self.major_version < 3 else {"db": self.bucket}

    def query(self, statement: str, params: dict[str, Any] | None = None) -> Iterator[dict[str, Any]]:
        """Yield a statement's series in chunks, with times in microseconds. Use none of them if this raises.

        `params` are the values of the statement's `$names`. InfluxDB 3.0 to 3.6 take none.
        """
        query = self._place() | {"q": statement, "epoch": "u"} | ({"params": json.dumps(params)} if params else {})
        # From 3.7 an empty result has no chunk at all. The cloud services may do the same, and are asked again.
        for chunking in ({"chunked": "true", "chunk_size": str(_CHUNK_ROWS)}, {}):
            more = None
            with self._request("GET", "/query", query | chunking) as reply:
                for document in self._documents(reply):
                    # An error, a timeout among them, can come in any chunk and under status 200.
                    result = (document.get("results") or [{}])[0]
                    if said := document.get("error") or result.get("error"):
                        raise self._refusal(200, str(said))
                    yield from result.get("series") or ()
                    more = bool(result.get("partial")) or (
                        not chunking and any(s.get("partial") for s in result.get("series") or ())
                    )
            if more is False or (more is None and self.version >= (3, 7)):
                return
            if more or self.version:
                break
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
        """Yield a line's documents. From 3.7 they all stand on one, back to back."""
        try:
            text, at, decoder = line.decode(), 0, json.JSONDecoder()
            while begins := _NOT_SPACE.search(text, at):
                document, at = decoder.raw_decode(text, begins.start())
                yield dict(document)
        except (ValueError, TypeError):
            raise self._error("the reply is cut short, or is not InfluxDB's.", passing=line.startswith(b"{")) from None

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
