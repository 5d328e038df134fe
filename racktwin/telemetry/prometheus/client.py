"""One server with Prometheus's HTTP API: requests that either come back whole or raise."""

import json
from typing import Any

import numpy as np
import urllib3
from numpy.typing import NDArray

from racktwin.errors import InputError
from racktwin.telemetry.pulling.addresses import Address
from racktwin.telemetry.pulling.retries import PassingError, ServerError, retry_after_s

TOKEN = "PROMETHEUS_TOKEN"
_TOO_MUCH = ("too many samples", "exceeded maximum resolution", "too many points", "cannot select more than", "memory")
"""Refusals that a shorter window gets past."""
_HARMLESS = "PromQL info"


class NotPrometheusError(ServerError):
    """Something else answers at that address."""


def selector(name: str, labels: dict[str, str] | None = None) -> str:
    """Return PromQL for a metric. Its name and its labels' values are quoted, so they stay text."""
    pairs = {"__name__": name, **(labels or {})}.items()
    return "{" + ",".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in pairs) + "}"


class Prometheus:
    """A server. `token` is a bearer token or `user:password`, and by default `PROMETHEUS_TOKEN`."""

    def __init__(self, url: str, token: str | None = None, timeout_s: float = 120.0) -> None:
        self._address, self._timeout_s = Address.of(url, token, TOKEN), timeout_s
        self.url, token = self._address.url, self._address.token
        self._headers = urllib3.make_headers(accept_encoding="gzip")
        if token:
            basic = ":" in token and urllib3.make_headers(basic_auth=token.encode().decode("latin-1"))
            self._headers |= basic or {"authorization": f"Bearer {token}"}
        # Without retries urllib3 follows no redirect either, so the token goes to this server alone.
        self._pool = urllib3.PoolManager(retries=False, timeout=timeout_s)

    def __str__(self) -> str:
        return self.url

    def _said(self, text: str) -> str:
        return f"{self}: {self._address.hidden(text)}"

    def _refusal(self, reply: urllib3.BaseHTTPResponse, document: dict[str, Any]) -> InputError:
        status, said = reply.status, str(document.get("error") or reply.data.decode("utf-8", "replace").strip())
        if "X-Influxdb-Version" in reply.headers:
            return NotPrometheusError(
                self._said("this is InfluxDB. Name the bucket, or the 1.x database, with --bucket.")
            )
        if status in (401, 403):
            how = "was refused" if self._address.token else "is needed"
            return ServerError(self._said(f"a token {how}. Set {TOKEN} to a bearer token, or to user:password."))
        if status >= 500 or status == 429 or any(words in said for words in _TOO_MUCH):
            return PassingError(self._said(f"the server answered {status}, {said!r}."), retry_after_s(reply.headers))
        if "errorType" in document:
            return ServerError(self._said(f"the server answered {status}, {said!r}."))
        if status == 200 and reply.data.startswith(b'{"status"'):
            return PassingError(self._said("the reply is cut short."))
        return NotPrometheusError(
            self._said(f"the answer ({status}) is not Prometheus's. For InfluxDB, name the bucket with --bucket.")
        )

    def get(self, path: str, **fields: str) -> Any:
        """Return the `data` of a reply of the API."""
        try:
            reply = self._pool.request("GET", f"{self.url}/api/v1/{path}", fields=fields, headers=self._headers)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise PassingError(
                self._said(f"no whole answer ({type(error).__name__}). Is the server running?")
            ) from None
        try:
            document = dict(json.loads(reply.data))
        except (ValueError, TypeError):
            document = {}
        if reply.status != 200 or document.get("status") != "success" or "data" not in document:
            raise self._refusal(reply, document)
        # A store behind the server that is down costs only a warning, and its series.
        doubts = [str(text) for text in document.get("warnings") or () if not str(text).startswith(_HARMLESS)]
        if doubts or document.get("isPartial"):
            raise PassingError(self._said(f"the reply may not be whole ({'; '.join(doubts) or 'isPartial'})."))
        return document["data"]

    def series(self, query: str, last_ms: int, steps: int = 0, step_s: int = 0) -> list[tuple[dict[str, str], NDArray]]:
        """Return each series' labels, and its rows of milliseconds and values.

        The query is evaluated at `last_ms`, or so many `steps` times up to it.
        """
        # VictoriaMetrics would move the times to multiples of the step, so as to use its cache.
        asked = {"query": query, "nocache": "1", "timeout": f"{self._timeout_s:.3f}"}
        if steps:
            first_ms = last_ms - 1000 * step_s * (steps - 1)
            times = {"start": f"{first_ms / 1000:.3f}", "end": f"{last_ms / 1000:.3f}", "step": str(step_s)}
        data = (
            self.get("query_range", **asked, **times)
            if steps
            else self.get("query", **asked, time=f"{last_ms / 1000:.3f}")
        )
        try:
            found = [(one["metric"], one["values"] if "values" in one else [one["value"]]) for one in data["result"]]
            return [(labels, np.array(rows, float).reshape(-1, 2) * (1000.0, 1.0)) for labels, rows in found]
        except (KeyError, TypeError, ValueError):
            raise ServerError(self._said("the reply is not laid out as Prometheus's are.")) from None
