"""The engine's declarations are true: parameters stay, scratch carries nothing over, and every field is explained."""

import copy
import inspect

import numpy as np
import pytest

import racktwin.envs  # noqa: F401 (declares the placer's records)
from racktwin.jit.records import Record
from racktwin.telemetry import load_scenario
from racktwin.twin import Fault, Twin, meter
from racktwin.twin.engine.state.servers import Server
from racktwin.twin.engine.state.world import CACHE_LINE, KEPT, RECORDS, RESTORED

ROLES = ["parameter", "state", "scratch", "sum", "maximum", "level"]


@pytest.fixture
def twin():
    """A site with both loops, jobs and inference, in which servers, power and cooling all fail."""
    settings = {"faults.servers": True, "faults.plant": True, "faults.per_1000_server_days": 500}
    site, inputs = load_scenario("hybrid-40kw", days=1, settings=settings | {"scheduler.sleep_after_minutes": 5}).only()
    faults = (Fault("utility", 3000, 20), Fault("generator:all", 3300, 10), Fault("pump:all", 20_000, 30))
    return Twin(site, inputs.with_faults(*faults), record=True)


def fields(twin, role):
    return [(array, name) for array, record in RECORDS.items() for name in record.names(role)]


def test_no_step_changes_a_parameter(twin):
    before = copy.deepcopy(twin.state)

    total = meter.totals(twin.run(200))

    assert min(total["server_failures"], total["generator_kwh"], total["unserved_kwh"], total["thermal_shutdowns"]) > 0
    for array, name in fields(twin, "parameter"):
        assert getattr(twin.state, array)[name].tobytes() == getattr(before, array)[name].tobytes(), (array, name)


def test_rubbish_in_scratch_changes_no_reading(twin):
    spoiled, rng = copy.deepcopy(twin), np.random.default_rng(0)

    for _ in range(200):
        for array, name in fields(twin, "scratch"):
            getattr(spoiled.state, array)[name] = rng.integers(1, 1000)
        spoiled.state.thermal_scratch[:] = rng.normal()

        assert spoiled.step().tobytes() == twin.step().tobytes()


def test_a_reset_restores_every_array_that_is_declared_so(twin):
    fresh = copy.deepcopy(twin.state)
    twin.run(100)

    twin.reset()

    for name in (name for name, kept in KEPT.items() if kept.how == RESTORED):
        assert getattr(twin.state, name).tobytes() == getattr(fresh, name).tobytes(), name


@pytest.mark.parametrize("record", Record.__subclasses__(), ids=lambda record: record.__name__)
def test_each_field_has_a_unit_and_a_meaning_and_stands_with_its_kind(record):
    roles = [field.role for field in record.fields.values()]

    assert inspect.getdoc(record) and all(field.unit and field.meaning for field in record.fields.values())
    assert roles == sorted(roles, key=ROLES.index)
    # Without the JIT, NumPy's own attributes would hide such a field.
    assert not [name for name in record.fields if hasattr(np.record, name)]


def test_a_server_fills_four_cache_lines():
    assert Server.dtype.itemsize == 4 * CACHE_LINE
