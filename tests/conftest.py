import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "search", deadline=None, max_examples=1000, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session")
def data():
    """The folder of real public files, which is not part of the project."""
    if not os.environ.get("RACKTWIN_DATA"):
        pytest.skip("needs real data: set RACKTWIN_DATA")
    return Path(os.environ["RACKTWIN_DATA"])


@pytest.fixture
def write(tmp_path):
    def write(text, name="input.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return path

    return write


@pytest.fixture
def racktwin(tmp_path):
    """Run a command as a user does. It returns the JSON, the text, or for status 2 the error."""

    def run(line, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "racktwin", *shlex.split(line)], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stderr if status == 2 else json.loads(done.stdout) if "--json" in line else done.stdout

    return run
