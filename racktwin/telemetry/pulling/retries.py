"""Trying a request again, as often and as late as a server allows."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from racktwin.errors import InputError

T = TypeVar("T")
TRIES, FIRST_PAUSE_S, LONGEST_PAUSE_S = 4, 0.5, 60.0


class ServerError(InputError):
    """A server gave no whole answer. `wait_s` is how long it asked to be left alone."""

    def __init__(self, text: str, wait_s: float = 0.0) -> None:
        super().__init__(text)
        self.wait_s = wait_s


class PassingError(ServerError):
    """A failure that another try may get past."""


def retry_after_s(headers: Mapping[str, str] | None) -> float:
    """Return the wait that a reply's Retry-After asks for, in seconds or as a date; 0 if it has none."""
    with suppress(InvalidHeader, OverflowError):
        return Retry().parse_retry_after((headers or {}).get("Retry-After", "0"))
    return 0.0


def retried(attempt: Callable[[], T]) -> T:
    """Call again after a passing failure, with growing pauses that are no shorter than the server asks."""
    done = 0
    while True:
        try:
            return attempt()
        except PassingError as error:
            done += 1
            if error.wait_s > LONGEST_PAUSE_S:
                raise ServerError(f"{error} It asks for a wait of {error.wait_s:,.0f} s.", error.wait_s) from None
            if done == TRIES:
                raise ServerError(f"{error} Gave up after {TRIES} tries.", error.wait_s) from None
            time.sleep(max(FIRST_PAUSE_S * 2 ** (done - 1), error.wait_s))
