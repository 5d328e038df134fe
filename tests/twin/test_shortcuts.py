"""What makes the engine fast changes no result: classes of runs, threads, and the search for the coolest servers."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest

from racktwin.errors import ConfigError
from racktwin.telemetry import load_scenario
from racktwin.twin import Fault, Inputs, Twin, meter
from racktwin.twin.engine.constants import DYNAMIC_W
from tests.helpers import job_table, preset

MIXED = [{"server": name, "servers": 12, "per_rack": 2} for name in ("8x-h100", "8x-a100")]
FABRIC = {"servers_per_leaf": 2, "leaf_oversubscription": 4}


def explore(twin, rng):
    caps = {f"cap_{kind}": rng.uniform(0.25, 1, twin.worlds) for kind in ("pretrain", "finetune", "inference")}
    twin.set(**caps, sleep_after_s=rng.uniform(0, 900), placement=rng.integers(2), admit=rng.uniform(0.5, 1))


def dispatch(twin, rng):
    jobs = twin.active_jobs()
    twin.dispatch(cap=rng.choice([0, 0, 0, 0.5], jobs.shape), hold=rng.random(jobs.shape) < 0.02)


def with_varied_jobs(inputs):
    rng, jobs = np.random.default_rng(0), inputs.jobs
    util = np.where(rng.random(len(jobs)) < 0.3, rng.random(len(jobs)), jobs["gpu_util"])
    return replace(inputs, jobs=jobs.assign(gpu_util=util, gpus=jobs["gpus"].where(jobs.index % 7 > 0, 0.3)))


CASES = {
    "plain": ({}, None, None),
    "mixed": ({"racks": MIXED}, with_varied_jobs, None),
    "fabric": ({"network.fabric": FABRIC}, None, None),
    "faults": ({"power.emergency_cap": 0.5}, lambda one: one.with_faults(
        Fault("utility", 3000, 3), Fault("server:9", 9000, 60), Fault("pump:all", 20_000, 30)), None),
    "dispatch": ({}, None, dispatch),
    "limit": ({}, lambda one: one.with_power_limit(100), lambda twin, rng: twin.set(hold_limit=rng.integers(2))),
    "budgets": ({}, None, lambda twin, rng: twin.set_budgets(20)),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_classes_change_no_reading(case):
    settings, change, now_and_then = CASES[case]
    site, inputs = load_scenario("hybrid-40kw", days=1, settings={"racks.servers": 24} | settings).only()
    inputs, members = change(inputs) if change else inputs, 0
    classed, alone = (Twin(site, inputs, record=True, job_classes=on) for on in (True, False))

    for step in range(250):
        for twin in (classed, alone):
            explore(twin, rng := np.random.default_rng(step))
            if now_and_then and step % 20 == 19:
                now_and_then(twin, rng)
            twin.step()
        members += classed.state.job_class["runs"].sum()
        for name in meter.FIELDS:
            assert classed.readings[name] == pytest.approx(alone.readings[name], rel=1e-4, abs=1e-3), (step, name)

    assert members > 100 and not alone.state.job_class["runs"].any()
    assert classed.state.ledger["server_kwh"] == pytest.approx(alone.state.ledger["server_kwh"], rel=1e-4, abs=1e-4)
    for name in ("done_s", "speed", "draw"):
        assert classed.active_jobs()[name] == pytest.approx(alone.active_jobs()[name], rel=1e-4, abs=1e-2)
    assert classed.drain()["work_kwh"] == pytest.approx(alone.drain()["work_kwh"])


def test_results_do_not_depend_on_the_number_of_threads(threads):
    settings = {"racks.servers": 300, "network.fabric": FABRIC}
    first, results = Twin(*load_scenario("hybrid-40kw", days=2, settings=settings).only(), worlds=43), []
    for count in (1, 2, 3):
        threads(count)
        twin, rng = pickle.loads(pickle.dumps(first)), np.random.default_rng(0)
        twin.reset(start_s=1000.0 * np.arange(43))
        for step in range(12):
            explore(twin, rng)
            twin.set(placement=step % 3)
            if step > 8:
                dispatch(twin, rng)
            twin.step()
            twin = copy.deepcopy(twin) if step == 5 else twin
        results.append([one.tobytes() for one in (twin.readings.copy(), twin.active_jobs(), twin.run(3), twin.drain())])
        assert len(twin._parts._parts) == count
    assert results[0] == results[1] == results[2]
    with pytest.raises(ConfigError, match="whole number from 1"):
        threads(0)


@pytest.mark.parametrize("name", ["air-12kw", "hybrid-40kw"])
def test_a_large_site_finds_servers_as_cool_as_a_search_of_all_does(name):
    rng = np.random.default_rng(0)
    rows = [(10 + at, 1e5, gpus) for at, gpus in enumerate(rng.choice([1, 1, 2, 4, 8, 24], 700))]
    inputs = Inputs.build(1, jobs=job_table(*rows, gpu_util=rng.random(700)))
    twin = Twin(preset(name, racks__servers=600, scheduler__placement="coolest"), inputs)
    whole = copy.deepcopy(twin)
    whole.state = whole.state._replace(coolest_c=whole.state.coolest_c[:0])

    loads = []
    for one in (twin, whole):
        one.run(4)
        warmth = one.state.warmth.round(9) * (name == "air-12kw")
        loads.append(sorted(zip(warmth, one.state.load[0, DYNAMIC_W].round(1), strict=True)))

    assert len(twin.state.coolest_c) == 10 and twin.readings["gpus_busy"] > 3500
    assert np.array(loads[0]) == pytest.approx(np.array(loads[1]), abs=0.2)


@pytest.mark.parametrize("placement", ["spread", "coolest"])
def test_a_large_site_reserves_as_a_search_of_all_servers_does(placement):
    rng = np.random.default_rng(1)
    sizes, seconds = rng.choice([1, 1, 1, 1, 1, 1, 2, 4, 8, 40], 6000), rng.exponential(5000, 6000)
    rows = list(zip(np.sort(rng.uniform(0, 30_000, 6000)), seconds, sizes, strict=True))
    jobs = job_table(*rows).assign(limit_s=seconds * rng.uniform(1, 4, 6000))
    site = preset("hybrid-40kw", racks__servers=600, scheduler__placement=placement, scheduler__sleep_after_minutes=5)
    twin = Twin(site, Inputs.build(1, jobs=jobs), record=True)
    whole = copy.deepcopy(twin)
    whole.state = whole.state._replace(all_free_s=whole.state.all_free_s[:, :0])

    queued = [one.run(100)["jobs_queued"] for one in (twin, whole)]

    assert queued[0].max() > 50 and twin.state.all_free_s.any()
    np.testing.assert_array_equal(twin.state.ledger["start_s"], whole.state.ledger["start_s"])
