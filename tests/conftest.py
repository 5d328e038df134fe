import os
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
