"""The recommendation service and its page."""

from racktwin.api.app import create_app

__all__ = ["create_app"]
