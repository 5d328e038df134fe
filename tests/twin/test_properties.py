"""What must hold for any site, on random ones."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from racktwin.twin import Fault, Inputs, Site, Twin, codes, meter, simulate
from racktwin.twin.engine import constants
from racktwin.twin.site.catalogue import built_in
from racktwin.twin.site.sizing import Design
from racktwin.twin.twin import CONTROL_RANGES
from tests.helpers import preset

REDUNDANCY = st.sampled_from(["N", "N+1", "N+2", "2N"])
SEEDS = st.integers(0, 2**32 - 1)


@st.composite
def loops(draw):
    chiller = draw(st.sampled_from(["none", *built_in().chillers]))
    reuse = st.fixed_dictionaries({"demand_kw": st.floats(1, 500), "heat_pump_to_c": st.sampled_from([None, 70])})
    return {
        "chiller": chiller,
        "economiser": chiller == "none" or draw(st.booleans()),
        "rejection": draw(st.sampled_from(["tower", "dry-cooler", "adiabatic"])),
        "litres_per_kw": draw(st.floats(3, 30)),
        "reuse": draw(st.none() | reuse),
    }


@st.composite
def sites(draw, **tables):
    halls = [{"name": f"hall-{n}", "recirculation": draw(st.floats(0, 0.3))} for n in range(draw(st.integers(1, 2)))]
    racks = []
    for n in range(len(halls) + draw(st.integers(0, 2))):
        server = draw(st.sampled_from([name for name, one in built_in().servers.items() if one.gpus or n]))
        liquid = built_in().servers[server].needs_liquid or draw(st.booleans())
        racks.append(
            {
                "hall": halls[n % len(halls)]["name"],
                "server": server,
                "servers": draw(st.integers(1, 40)),
                "per_rack": draw(st.integers(1, 12)),
                "cooling": "liquid" if liquid else "air",
                "partitions": draw(st.lists(st.sampled_from(["short", "long"]), unique=True)),
                "rear_door": draw(st.booleans()),
                "dual_corded": draw(st.booleans()),
            }
        )
    units = st.integers(1, 4)
    return Site.model_validate(
        {
            "halls": halls,
            "racks": racks,
            "network": {"racks_per_pod": draw(st.none() | st.integers(1, 8)), "oversubscription": 3},
            "cooling": {
                "redundancy": draw(REDUNDANCY),
                "units": draw(units),
                "cold_loop": draw(loops()),
                "warm_loop": draw(loops()),
            },
            "power": {
                "redundancy": draw(REDUNDANCY),
                "units": draw(units),
                "bypass": draw(st.booleans()),
                "generators": draw(st.booleans()),
                "emergency_cap": draw(st.sampled_from([1, 0.4])),
                "fuel_hours": draw(st.sampled_from([0.2, 48])),
            },
            "scheduler": {
                "placement": draw(st.sampled_from(codes.PLACEMENTS)),
                "queue": draw(st.sampled_from(["fifo", "backfill"])),
                "priority": draw(st.sampled_from([{}, {"age": 1, "size": 2, "fair_share": 3}])),
                "max_jobs_per_user": draw(st.sampled_from([None, 5])),
            },
            **tables,
        }
    )


def busy_day(site, seed, **extra):
    rng, gpus = np.random.default_rng(seed), Design(site).layout.gpus
    count, day = 30 + 2 * gpus, np.linspace(0, 2 * np.pi, 288)
    jobs = pd.DataFrame(
        {
            "submit_s": rng.uniform(-20_000, 86_400, count),
            "duration_s": rng.lognormal(8, 1.5, count).round(-1),
            "gpus": rng.choice([0.1, 0.35, 0.5, 1, 1, 1, 2, 3, 4, 8, 12, 32], count),
            "gpu_util": rng.random(count),
            "kind": rng.choice(codes.JOB_KINDS, count),
        }
    )
    dry = rng.uniform(-15, 30) + 6 * np.sin(day)
    first_pool = sum(g.spec.servers * g.server.gpus for g in Design(site).layout.pools[0])
    demand = first_pool * rng.choice([0, 0.2]) * (1 + np.sin(day))
    jobs["limit_s"] = jobs["duration_s"] * rng.uniform(0.8, 3, count)
    for name, values in {"user": "abc", "partition": ["", "short", "long"], "gpu_type": ["", "h100", "a100"]}.items():
        jobs[name] = rng.choice(list(values), count)
    if Design(site).layout.cores:
        jobs["gpus"], jobs["cpus"] = jobs["gpus"] * (rng.random(count) < 0.7), rng.choice([1, 16, 100, 300], count)
    return Inputs.build(1, dry_bulb_c=dry, wet_bulb_c=dry - 6, jobs=jobs, inference_gpus=demand, **extra)


def assert_no_gpu_given_twice(twin):
    state = twin.state
    held = np.zeros((state.server.shape[1], codes.MAX_GPUS), int)
    for run in state.running[0, : state.jobs["runs_used"][0]]:
        at, units = run.allocation if run.job >= 0 else -1, 0
        while at >= 0:
            share = state.allocation[0, at]
            taken = (share.gpu_mask >> np.arange(codes.MAX_GPUS)) & 1
            held[share.server] += taken * share.units
            units, at = units + taken.sum() * share.units, share.next
        assert run.job < 0 or units == run.milli_gpus + run.cores
    batch = state.server["status"][0] == constants.AWAKE
    assert (held <= state.pool["units"][0, state.server["pool"][0], None]).all()
    assert not held[~batch].any()
    assert not held[np.arange(codes.MAX_GPUS) >= twin.design.layout.gpus_of[:, None].clip(1)].any()
    assert (held[batch] == state.server["milli_gpus"][0][batch]).all()


@pytest.mark.slow
@given(
    sites(faults={"servers": True, "plant": True, "per_1000_server_days": 100}),
    SEEDS,
    st.sampled_from([60.0, 300.0, 900.0]),
)
def test_under_any_controls_and_faults_energy_balances_and_gpus_are_given_once(site, seed, step_s):
    rng, design = np.random.default_rng(seed), Design(site)
    kinds = rng.choice([bank.name for bank in design.banks] + ["utility", "server"], 3)
    faults = tuple(Fault(f"{kind}:all", rng.uniform(0, 40 * step_s), rng.uniform(1, 90)) for kind in kinds)
    twin = Twin(site, busy_day(site, seed, faults=faults), seed=seed, record=True)
    facility_kwh = 0.0

    for step in range(90):
        if step % 6 == 0:
            controls = {name: rng.uniform(low, high) for name, (low, high) in CONTROL_RANGES.items() if high < np.inf}
            twin.set(
                **controls
                | {
                    "placement": rng.integers(3),
                    "backfill": rng.integers(2),
                    "sleep_after_s": rng.choice([0, 600, np.inf]),
                }
            )
        stored_kwh = twin.stored_heat_kwh().item()
        readings = twin.step(step_s)
        total = meter.totals(readings)
        facility_kwh += total["facility_kwh"]

        assert np.isfinite(meter.as_matrix(readings)).all()
        assert meter.balance_error(total, twin.stored_heat_kwh().item() - stored_kwh) < 1e-6
        assert total["seconds"] == pytest.approx(step_s)
        assert (
            min(total[name] for name in ("it_kwh", "chiller_kwh", "tower_kwh", "water_l", "power_loss_kwh", "idle_kwh"))
            >= 0
        )
        assert twin.gpu_c.min() > -30 and twin.gpu_c.max() < 130
        if step % 10 == 9:
            assert_no_gpu_given_twice(twin)
    ledger = twin.state.ledger[0]
    assert (ledger["server_kwh"] + ledger["overhead_kwh"]).sum() == pytest.approx(facility_kwh, rel=1e-6)


@pytest.mark.slow
@given(
    sites(cooling={}),
    st.floats(0, 1),
    st.floats(-20, 38),
    st.sampled_from([1.0, 60.0, 300.0, 900.0]),
    st.floats(0.6, 1.2),
    st.floats(15, 36),
)
def test_no_temperature_oscillates_under_a_steady_load(site, it_load, dry_bulb_c, step_s, air_flow, supply_air_c):
    """Throttling is included. Shutdown is not, since servers that stop and restart do cycle."""
    site = site.model_copy(update={"cooling": site.cooling.model_copy(update={"inlet_trip_c": 70.0})})
    twin = Twin(site, Inputs.build(9, it_load=it_load, dry_bulb_c=dry_bulb_c, wet_bulb_c=dry_bulb_c - 10))
    twin.set(air_flow=air_flow, supply_air_c=supply_air_c)
    twin.step(2 * 86_400)

    readings = twin.run(200, step_s)[0]

    for name in ("max_gpu_c", "inlet_c", "coolant_c", "chilled_water_c", "facility_liquid_c"):
        assert np.ptp(readings[name]) < 0.01, name


@pytest.mark.slow
@given(sites(cooling={}), SEEDS)
def test_one_minute_and_fifteen_minute_steps_agree(site, seed):
    inputs = busy_day(site, seed)
    fine, coarse = (simulate(site, inputs, step_s=step_s) for step_s in (60, 900))

    # Coolest-first compares inlets, which differ a little with the step, and so its schedule does.
    same = site.scheduler.placement != "coolest"
    for name in ("facility_kwh", "it_kwh"):
        assert coarse.summary[name] == pytest.approx(fine.summary[name], rel=0.01 if same else 0.02)
    if same and fine.summary["throttled_gpu_hours"] == 0:
        np.testing.assert_allclose(coarse.jobs["wait_s"], fine.jobs["wait_s"], atol=1e-3)


def test_a_world_is_the_same_alone_in_a_batch_and_after_a_copy():
    site = preset("hybrid-40kw", faults__servers=True, faults__plant=True, faults__per_1000_server_days=200)
    inputs = busy_day(site, 0)
    batch, alone = Twin(site, inputs, 9, seed=5), Twin(site, inputs, seed=8)
    batch.run(100), alone.run(100)
    copies = [copy.deepcopy(alone), pickle.loads(pickle.dumps(alone))]

    expected = batch.run(100)

    assert expected["server_failures"][3].sum() > 0
    assert expected[2].tobytes() != expected[3].tobytes()
    for twin in (alone, *copies):
        assert twin.run(100)[0].tobytes() == expected[3].tobytes()


def test_a_reset_forgets_everything():
    site = preset("air-12kw", faults__servers=True, scheduler__sleep_after_minutes=5)
    twin = Twin(site, busy_day(site, 1, faults=(Fault("utility", 5000, 30),)))
    first = twin.run(200)
    twin.set(supply_air_c=40, cap_pretrain=0.4)
    twin.run(20)
    twin.reset()

    assert twin.run(200).tobytes() == first.tobytes()
