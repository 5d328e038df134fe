"""Failures of plant and of servers, and the drills."""

import json
import math

import numpy as np
import pytest
from scipy import stats

from racktwin.errors import ConfigError
from racktwin.telemetry import load_scenario
from racktwin.twin import Fault, Inputs, Twin, drill, drill_each, drill_swing, meter, simulate
from tests.helpers import job_table, preset, schedule, small_site

FULL_LOAD = Inputs.build(1, it_load=1, dry_bulb_c=35, wet_bulb_c=26)
ALL_ON_UPS = ["rack-pumps", "crah-fans", "loop-pumps"]


def drilled(site, *fail, inputs=FULL_LOAD, **options):
    result = drill(site, inputs, fail, at_s=3600, **options)
    assert result.summary["energy_balance_error"] < 1e-6
    return result


def time_of(result, event):
    return next(entry["time_s"] for entry in result.summary["timeline"] if entry["event"] == event)


@pytest.mark.parametrize("kind", ["ups", "pdu"])
@pytest.mark.parametrize(
    ("redundancy", "count", "survives"),
    [("N", 1, False), ("N+1", 1, True), ("N+1", 2, False), ("N+2", 2, True), ("2N", 2, True), ("2N", 3, False)],
)
def test_redundancy_survives_what_it_should_and_no_more(kind, redundancy, count, survives):
    summary = drilled(preset("hybrid-40kw", power__redundancy=redundancy), f"{kind}:{count}").summary

    assert (summary["load_lost_kw"] == 0) == survives
    assert (summary["unserved_kwh"] == 0) == survives


def test_2n_survives_a_whole_side_unless_racks_have_one_cord():
    assert drilled(preset("liquid-100kw"), "side:a").summary["outcome"] == "rode through"
    assert drilled(preset("liquid-100kw"), "side:b").summary["outcome"] == "rode through"
    single = drilled(preset("liquid-100kw", racks__dual_corded=False), "side:a").summary
    assert single["load_lost_kw"] == pytest.approx(single["it_kw_before"] * 60 / 128, rel=0.01)


def test_a_pdu_takes_only_its_own_block():
    summary = drilled(preset("air-12kw", power__redundancy="N", power__units=4), "pdu").summary

    assert summary["load_lost_kw"] == pytest.approx(summary["it_kw_before"] / 4, rel=0.01)


def test_an_overload_is_carried_for_the_tolerated_time_then_trips():
    """A UPS manual gives ten minutes at 125%."""
    twin = Twin(preset("hybrid-40kw"), FULL_LOAD)
    load_kw = twin.state.side["load_w"][0, 0, 4] / 1000
    result = drilled(preset("hybrid-40kw", power__ups_kw=load_kw / 1.25), "ups:2")

    assert time_of(result, "tripped") == pytest.approx(600, rel=0.02)
    assert drilled(preset("hybrid-40kw", power__bypass=True), "ups:2").summary["load_lost_kw"] == 0


def test_a_trip_cascades_from_generators_to_batteries_to_racks():
    events = [
        entry["event"]
        for entry in drilled(preset("liquid-100kw", power__generator_kw=250), "utility").summary["timeline"]
    ]
    order = [events.index(event) for event in ("on_generator", "overloaded", "tripped")]

    assert order == sorted(order)
    assert events.count("on_battery") == 2


def test_without_generators_the_battery_lasts_as_its_curve_says():
    site = preset("hybrid-40kw", power__generators=False, power__ups_kw=700, power__on_ups=ALL_ON_UPS)
    site = site.model_copy(update={"cooling": site.cooling.model_copy(update={"inlet_trip_c": 70.0})})
    result = drilled(site, "utility")
    on_battery = result.series[(result.series["battery_kw"] > 0)]
    load_share = (on_battery["battery_kw"] - on_battery["ups_loss_kw"]).mean() / 2100

    assert time_of(result, "battery_empty") == pytest.approx(300 * load_share**-1.2, rel=0.005)
    assert time_of(result, "load_lost") == time_of(result, "battery_empty")


def test_an_emergency_cap_stretches_the_battery():
    plain, capped = (
        drilled(preset("liquid-100kw", power__battery_minutes=1, power__emergency_cap=cap), "utility", "generator:all")
        for cap in (1, 0.3)
    )

    assert time_of(capped, "battery_empty") > 1.8 * time_of(plain, "battery_empty")


def test_an_outage_runs_from_battery_to_generator_to_chiller_restart_and_back():
    result = drilled(preset("air-12kw"), "utility", "generator:1", minutes=60, repair_minutes=30)
    series = result.series.set_index("seconds")

    assert [time_of(result, event) for event in ("on_battery", "on_generator", "chillers_ready", "on_mains")] == [
        0,
        15,
        315,
        1800,
    ]
    assert result.summary["outcome"] == "rode through"
    assert series.loc[0:314, "chiller_kw"].max() == 0 and series.loc[0:1799, "grid_kw"].max() == 0
    assert series.loc[314, "chilled_water_c"] > 17 and series["chilled_water_c"].iloc[-1] == pytest.approx(10, abs=0.1)
    assert series["battery_share"].min() < 1 == pytest.approx(series["battery_share"].iloc[-1])
    # Diesel sets make 3.5 to 4.2 kWh from a litre, and a litre makes 2.7 kg of CO2.
    assert 3.5 < series["generator_kw"].sum() / 3600 / result.summary["fuel_l"] < 4.2
    assert series.loc[0:1799, "co2e_kg"].sum() == pytest.approx(2.7 * result.summary["fuel_l"])


def test_a_blackout_counts_as_unserved_whether_heat_or_the_battery_ends_it():
    dark = (Fault("utility", 3600, 120), Fault("generator:all", 3600, 120))
    usual, run = (simulate(preset("air-12kw"), FULL_LOAD.with_faults(*faults)).summary for faults in ((), dark))

    assert run["thermal_shutdowns"] >= 128 and run["downtime_s"] > 115 * 60
    assert run["unserved_kwh"] == pytest.approx(usual["it_kwh"] - run["it_kwh"], rel=0.07)
    assert run["goodput"] == pytest.approx(run["gpu_hours"] / usual["gpu_hours"], abs=0.002)


def test_a_drill_meets_the_site_as_earlier_faults_left_it():
    result = drill(
        preset("hybrid-40kw", power__fuel_hours=2), FULL_LOAD.with_faults(Fault("utility")), ["chiller"], at_s=50_000
    )

    assert result.summary["it_kw_before"] == 0 and result.summary["outcome"] == "load lost"


def test_by_chance_generators_start_late_or_not_at_all():
    site = preset(
        "hybrid-40kw", power__redundancy="N", power__units=1, faults={"plant": True, "generator_no_start": 0.2}
    )
    running = Twin(site, FULL_LOAD.with_faults(Fault("utility")), 400).run(90, 1.0)["generator_kwh"] > 0
    starts_s = running.argmax(axis=1)[running.any(axis=1)]

    assert len(starts_s) / 400 == pytest.approx(0.8, abs=0.06)
    assert 15 <= starts_s.min() < 18 and 57 < starts_s.max() <= 60


def test_the_tank_runs_dry():
    twin = Twin(preset("hybrid-40kw", power__fuel_hours=2), FULL_LOAD.with_faults(Fault("utility")))
    tank_l = twin.state.side["tank_l"].item()
    total = meter.totals(twin.run(24, 3600))

    assert total["fuel_l"] == pytest.approx(tank_l, rel=1e-3)
    assert 19 * 3600 < total["downtime_s"] < 22 * 3600


def test_a_liquid_rack_whose_pumps_stop_throttles_within_a_minute_then_shuts_down_and_recovers():
    result = drilled(preset("liquid-100kw"), "pump:all", repair_minutes=10)

    assert 5 < result.summary["first_throttle_s"] < result.summary["first_shutdown_s"]
    assert result.summary["first_throttle_s"] < 60
    assert result.summary["max_gpu_c"] < 95.5
    assert result.summary["load_lost_kw"] > 0.9 * result.summary["it_kw_before"]
    assert result.series["it_kw"].iloc[-1] == pytest.approx(result.summary["it_kw_before"], rel=0.01)
    assert drilled(preset("liquid-100kw"), "pump").summary["outcome"] == "rode through"


def test_pumps_off_the_ups_stop_in_an_outage():
    settings = {"power__generator_start_s": 60}

    assert drilled(preset("liquid-100kw", **settings), "utility").summary["first_throttle_s"] is None
    assert drilled(preset("liquid-100kw", power__on_ups=[], **settings), "utility").summary["first_throttle_s"] < 60


@pytest.mark.parametrize("kind", ["chiller", "tower", "loop-pump", "crah"])
def test_losing_a_whole_cooling_bank_stops_the_training_run(kind):
    inputs = Inputs.build(1, jobs=job_table((0, 1e6, 1024)), dry_bulb_c=35, wet_bulb_c=26)
    summary = drilled(
        preset("air-12kw", cooling__cold_loop__economiser=False), f"{kind}:all", inputs=inputs, minutes=60
    ).summary

    assert summary["jobs_stopped"] == 1 and summary["lost_gpu_hours"] > 0
    assert drilled(preset("air-12kw"), kind, inputs=inputs).summary["outcome"] == "rode through"


def test_a_long_run_resolves_an_outage_as_a_run_by_the_second_does():
    inputs = Inputs.build(0.25, it_load=1, faults=(Fault("utility", 1234, 20), Fault("generator:all", 1234, 20)))
    fine, coarse = (
        simulate(preset("hybrid-40kw", power__battery_minutes=1), inputs, step_s=step_s).summary for step_s in (1, 900)
    )

    assert fine["downtime_s"] > 0
    for name in ("downtime_s", "unserved_kwh", "facility_kwh", "max_inlet_c"):
        assert coarse[name] == pytest.approx(fine[name], rel=0.005)


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        ("upss", "Did you mean 'ups'"),
        ("ups:4", "only 3"),
        ("pump", "air-12kw has"),
        ("side:b", "has"),
        ("ups:0", "count"),
    ],
)
def test_an_unknown_or_surplus_unit_is_an_error_that_lists_the_sites_units(fail, words):
    with pytest.raises(ConfigError, match=words) as error:
        drill(preset("air-12kw"), FULL_LOAD, [fail])

    assert fail == "ups:0" or "cold-chiller (3)" in str(error.value)


@pytest.mark.slow
def test_each_finds_single_points_of_failure_and_unsafe_maintenance():
    bare, spared = (
        drill_each(preset("hybrid-40kw", power__redundancy=r, cooling__redundancy=r), FULL_LOAD) for r in ("N", "N+1")
    )

    assert {"ups-1", "ups-2", "pdu-1", "pdu-2"} <= {case["failed"] for case in bare["single_points_of_failure"]}
    assert spared["single_points_of_failure"] == []
    assert ("ups-1", "ups-2") in {(case["maintenance"], case["failed"]) for case in spared["unsafe_maintenance"]}


def test_a_load_swing_is_held_against_feeds_ups_and_generators():
    sound = drill_swing(preset("air-12kw"), FULL_LOAD).summary
    touchy = drill_swing(preset("air-12kw", power__generator_step_share=0.2), FULL_LOAD).summary

    # 1,024 GPUs from 700 to 70 W and their hosts from 1.2 to 0.9 kW are 684 kW, before losses.
    assert 684 < sound["swing_kw"] < 850
    assert {row["stage"] for row in sound["stages"]} == {"rack feeds", "UPS", "transformers", "generators"}
    assert sound["outcome"] == "rode through" and touchy["outcome"].startswith("generators")


def test_a_gang_job_loses_its_work_since_the_last_checkpoint_and_restarts_on_a_spare():
    faults = {
        "servers": True,
        "per_1000_server_days": 0,
        "checkpoint_minutes": 15,
        "checkpoint_pause_s": 100,
        "checkpoint_gb_per_gpu": 0,
    }
    jobs, broken = job_table((0, 9000, 24)), (Fault("server-2", 2500, 60),)

    with_spare, without = (schedule(small_site(n, faults=faults), jobs, faults=broken)["end_s"].item() for n in (4, 3))

    # Two checkpoints of 900 s are safe at 2500 s. Then come 600 s of restart, and 7200 s in cycles of 1000.
    assert with_spare == pytest.approx(2500 + 600 + 8000)
    assert without == pytest.approx(with_spare + 3600 + 300)


def llama_runs(worlds, days=54, **settings):
    site, inputs = load_scenario(preset("llama3-16k", **settings), days=days).only()
    twin = Twin(site, inputs, worlds)
    return twin.run(days, 86_400), twin


@pytest.mark.slow
def test_llama3_stops_about_419_times_in_54_days_for_the_published_causes():
    """The rate is an input, so this checks the mechanism only."""
    readings, twin = llama_runs(12)
    stops = readings["jobs_stopped"].sum(axis=1)
    causes = twin.state.faults["cause_count"].sum(axis=0)[:12]
    print("mean stops", stops.mean())

    assert stops.mean() == pytest.approx(419, abs=3 * math.sqrt(419 / 12))
    assert causes[:3] / causes.sum() == pytest.approx(np.array([148, 72, 54]) / 419, abs=0.025)
    assert stops.var(ddof=1) < 3 * 419


@pytest.mark.slow
def test_goodput_matches_dalys_formula_when_a_spare_is_always_free():
    """Checkpoints of 60 s, a failure every 11,135 s and restarts of 600 s give 0.853."""
    readings, _ = llama_runs(
        12,
        faults__checkpoint_pause_s=60,
        faults__checkpoint_gb_per_gpu=0,
        racks__servers=2304,
        network__oversubscription=1,
    )
    total = meter.totals(readings)
    goodput = (total["work_gpu_h"] - total["lost_gpu_h"]) / (12 * 54 * 24 * 16_384)
    print("goodput", goodput)

    assert total["stalled_gpu_h"] == 0
    assert goodput == pytest.approx(0.853, rel=0.005)


def failures(it_load=0.9, **settings):
    site = preset(
        "air-12kw",
        faults__servers=True,
        faults__per_1000_server_days=20,
        faults__repair_hours=[[0, 0.01], [1, 0.01]],
        **settings,
    )
    return meter.totals(Twin(site, Inputs.build(100, it_load=it_load), 8).run(100, 86_400))["server_failures"]


def test_heat_and_wear_raise_the_hazard():
    usual = failures()

    assert usual == pytest.approx(8 * 128 * 100 * 0.02, rel=0.07)
    assert failures(faults__age_years=5) / usual == pytest.approx(1.5, rel=0.08)
    assert failures(setpoints__supply_air_c=38) > 1.25 * usual > 1.25 * 1.5 * failures(it_load=0)


def test_repairs_take_as_long_as_in_the_infinitehbd_trace(data):
    began, real_h = {}, []
    for event in sorted(
        json.loads((data / "failures/infinitehbd_fault_trace.json").read_text()), key=lambda e: e["event_time"]
    ):
        key = (event["node_id"], str(event["fault_type"]))
        if event["event_type"] == "fault_start":
            began[key] = event["event_time"]
        else:
            real_h.append(24 * (event["event_time"] - began.pop(key)))
    twin = Twin(small_site(3000, faults={"servers": True, "per_1000_server_days": 100_000}), Inputs.build(1))
    drawn_h = np.full(3000, np.nan)
    for _ in range(1200):
        twin.step(10)
        fresh = (twin.state.server["off_for"][0] > 0) & np.isnan(drawn_h)
        drawn_h[fresh] = (twin.state.server["back_s"][0][fresh] - twin.now_s[0]) / 3600

    assert stats.ks_2samp(drawn_h[~np.isnan(drawn_h)], real_h).pvalue > 0.05


def test_two_policies_meet_the_same_failures():
    site = preset("air-12kw", faults={"servers": True, "per_1000_server_days": 50, "heat_doubling_k": 1e9})
    twins = [Twin(site, Inputs.build(10, it_load=0.8), seed=3) for _ in range(2)]
    twins[1].set(supply_air_c=28, cap_pretrain=0.5)

    first, second = (twin.run(240, 3600)["server_failures"] for twin in twins)

    assert first.sum() > 20 and (first == second).all()


@pytest.mark.slow
def test_random_plant_faults_bring_outages_at_their_rate():
    twin = Twin(preset("hybrid-40kw", faults__plant=True), Inputs.build(365, it_load=0.5), 40)
    total = meter.totals(twin.run(365, 86_400))
    hours_on_generator = total["generator_kwh"] / (total["facility_kwh"] / (40 * 8760))

    # 1.96 outages a year, of 1.3 hours; 78 exponential outages vary by 16%.
    assert hours_on_generator / 40 == pytest.approx(1.96 * 1.3, rel=0.4)
