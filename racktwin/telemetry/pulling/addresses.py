"""A server's address, and the token that goes to it and into no message."""

import os
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from racktwin.errors import InputError


@dataclass(frozen=True)
class Address:
    """A URL without its secrets. A token of the form `user:password` is sent as Basic authentication."""

    url: str
    token: str = field(repr=False)

    @classmethod
    def of(cls, url: str, token: str | None, variable: str) -> "Address":
        """Take the token as given, or else from the URL, or else from an environment variable."""
        try:
            parts = urlsplit(url)
            host, _ = parts.netloc.rpartition("@")[2], parts.port
        except ValueError:
            host = ""
        if not host or parts.scheme not in ("http", "https"):
            raise InputError("A server's address is written as http://HOST:PORT or https://HOST.")
        in_url = f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None
        token = (token or in_url or os.environ.get(variable, "")).strip()
        if not token.isprintable() or (":" not in token and not token.isascii()):
            raise InputError("The token holds characters that no token has. Copy it again.")
        return cls(f"{parts.scheme}://{host}{parts.path.rstrip('/')}", token)

    def hidden(self, text: str) -> str:
        """Return a server's words without the token, and cut to a length."""
        for secret in filter(None, (self.token, self.token.partition(":")[2])):
            text = text.replace(secret, "***")
        return text[:500]
