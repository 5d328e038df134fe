import gc
import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.commands import forked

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
        done = forked(line, tmp_path)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stderr if status == 2 else json.loads(done.stdout) if "--json" in line else done.stdout

    return run


SLOW_FIXTURES = {"racktwin", "browser", "data", "influx", "server", "model", "forecaster", "from_a_preset"}
"""Each starts a process, reads large files or fits a model."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Keep the garbage collector from walking through all imported modules again and again."""
    gc.freeze()


def pytest_sessionfinish(session):
    """Where everything is meant to be installed, a skip is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("RACKTWIN_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which RACKTWIN_NO_SKIPS makes a failure.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update"]
    quiet.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.fixture
def threads():
    """Set the number of threads that step a batch, for one test."""
    from racktwin.twin import set_threads

    yield set_threads
    set_threads(None)
