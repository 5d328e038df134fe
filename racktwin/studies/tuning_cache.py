"""Tuned settings, kept in the user's cache so that the next run need not search for them again."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

from racktwin.agents.tuning import Tuned
from racktwin.errors import RacktwinError
from racktwin.storage import staged, to_json

_PACKAGE = Path(__file__).parent.parent
_SOURCES = ("twin", "envs", "agents", "telemetry/scenarios", "telemetry/forecasting")


@cache
def _sources_hash() -> str:
    """Return a hash of the code and data that a tuning follows from, so that an upgrade tunes anew."""
    files = sorted(file for part in _SOURCES for end in ("py", "toml") for file in _PACKAGE.glob(f"{part}/**/*.{end}"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def folder() -> Path:
    return Path(os.environ.get("RACKTWIN_CACHE") or platformdirs.user_cache_dir("racktwin"), "tuning")


def kept(recipe: list[Any], tune: Callable[[], Tuned]) -> Tuned:
    """Return the settings that an earlier call found for the same recipe, or else tune and keep them.

    Args:
        recipe: All that decides the result, as plain values.
        tune: The search. It runs again if the kept file is damaged, or could not be written.
    """
    name = hashlib.sha256(json.dumps([_sources_hash(), recipe], sort_keys=True).encode()).hexdigest()[:24]
    path = folder() / f"{name}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads(path.read_text(encoding="utf-8"))["tuned"])
    tuned = tune()
    with suppress(RacktwinError), staged(path.parent) as scratch:
        (scratch / path.name).write_text(to_json({"tuned": tuned}), encoding="utf-8")
    return tuned
