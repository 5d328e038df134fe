"""The running service, as `watch` asks it."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from racktwin.client import NoAnswerError, refusal, request
from racktwin.errors import RacktwinError

_TIMEOUT_S = 60.0


class RefusedError(RacktwinError):
    """The service is up, and refuses this request."""


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


class ServiceClient:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")

    def ask(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        status, answer = request(method, f"{self._url}{path}?{urlencode(query)}", body, _TIMEOUT_S, {})
        if status != 200:
            raise (NoAnswerError if status >= 500 else RefusedError)(refusal(status, answer))
        return answer

    def now_s(self) -> float:
        try:
            return seconds(self.ask("GET", "/healthz")["now"])
        except (KeyError, TypeError):
            raise RefusedError("What answers at --url is not `racktwin serve`.") from None
