import numpy as np
import pytest

from racktwin.telemetry import load_scenario
from racktwin.twin import Fault, Inputs, Twin, load_site, meter, simulate
from tests.helpers import ROOT, job_table, preset, schedule, settled, small_site

DESIGNS = ("air-12kw", "hybrid-40kw", "liquid-100kw")
HOT = {"dry_bulb_c": 33, "wet_bulb_c": 25}


@pytest.mark.slow
@pytest.mark.parametrize("region", ["ontario", "germany", "texas", "singapore"])
def test_liquid_beats_hybrid_beats_air_for_the_same_work(region):
    options = {"weather": f"synthetic:{region}", "start": "2023-01-01", "days": 365}
    air, hybrid, liquid = (simulate(*load_scenario(name, **options).only(), step_s=900).summary for name in DESIGNS)

    assert air["gpu_hours"] == pytest.approx(liquid["gpu_hours"]) == hybrid["gpu_hours"]
    assert liquid["facility_kwh"] < hybrid["facility_kwh"] < air["facility_kwh"]
    assert air["overheat_c_h"] == hybrid["overheat_c_h"] == liquid["overheat_c_h"] == 0


def test_a_good_liquid_site_comes_near_the_best_reported_pue():
    scenario = load_scenario(ROOT / "examples/good-liquid.toml", it_load=0.8, weather="synthetic:germany", days=365)
    summary = simulate(*scenario.only(), step_s=900).summary

    assert summary["pue"] == pytest.approx(1.08, abs=0.02)
    assert summary["overheat_c_h"] == 0


def test_loaded_h100s_run_in_their_measured_ranges():
    """arXiv 2507.16781: 54 to 72 °C on air, 41 to 50 on liquid."""
    assert 54 <= settled(preset("air-12kw"))[0]["max_gpu_c"] <= 72
    assert 41 <= settled(preset("liquid-100kw"))[0]["max_gpu_c"] <= 50


def test_fan_power_about_doubles_from_25_to_33_at_the_inlet():
    cool, warm = (settled(preset("air-12kw"), {"supply_air_c": c - 0.7}, it_load=0.8)[0] for c in (25, 33))

    assert warm["server_fan_kwh"] / cool["server_fan_kwh"] == pytest.approx(2, rel=0.1)


def test_warmer_water_saves_chiller_power_and_costs_fans_leakage_and_at_last_speed():
    site = preset("air-12kw", cooling__inlet_trip_c=70, cooling__cold_loop__economiser=False)
    runs = [
        settled(site, {"chilled_water_c": c, "supply_air_c": min(c + 10, 40), "air_flow": flow}, it_load=0.92, **HOT)[0]
        for c, flow in [(8, 1.1), (16, 1.1), (24, 1.1), (35, 0.8)]
    ]

    assert np.all(np.diff([run["chiller_kwh"] for run in runs[:3]]) < 0)
    assert np.all(np.diff([run["server_fan_kwh"] for run in runs[:3]]) > 0)
    assert np.all(np.diff([run["gpu_kwh"] for run in runs[:3]]) > 0)
    assert [run["throttled_gpu_h"] > 0 for run in runs] == [False, False, False, True]
    assert runs[3]["max_gpu_c"] == pytest.approx(87, abs=0.1)


@pytest.mark.parametrize("step_s", [10, 900])
def test_throttling_slows_a_job(step_s):
    site = small_site(
        setpoints__supply_air_c=40,
        cooling__inlet_trip_c=70,
        accelerators={"h100": {"like": "h100", "air_k_per_w": 0.12}},
    )

    end_s = schedule(site, job_table((0, 20_000, 32)), step_s=step_s)["end_s"].item()

    # 46 K of headroom over 0.12 K/W allows some 370 W, where a 700 W job keeps two thirds of its speed.
    assert end_s == pytest.approx(20_000 / 0.67, rel=0.03)


def test_inlets_follow_the_recirculation_formula():
    _, twin = settled(small_site(halls=[{"name": "main", "recirculation": 0.1}]))
    hall = twin.state.hall[0, 0]
    rack_rise_k = (hall.open_w + hall.indoor_w + hall.fan_w) / hall.stream_w_per_k

    assert 12 < rack_rise_k < 22
    assert twin.readings["inlet_c"].item() == pytest.approx(20 + rack_rise_k / 9, abs=0.01)


def test_a_hall_without_cooling_first_warms_at_its_air_capacity():
    """1 MW into 3,000 m³ of air is 16.6 K a minute."""
    site = preset("air-12kw", halls__air_m3=3000)
    twin = Twin(site, Inputs.build(1, it_load=0.9, faults=(Fault("crah:all", 10),)))
    before, after = twin.run(11, 1.0)[0, -2:]
    heat_mw = (after["it_kwh"] + after["ups_loss_kwh"]) * 3.6

    assert (after["inlet_c"] - before["inlet_c"]) * 60 == pytest.approx(16.6 * heat_mw, rel=0.03)


def test_coolant_without_a_heat_sink_warms_at_its_own_capacity():
    """1 MW into 2 m³ of glycol is 7.5 K a minute; the cold plates take a little."""
    site = preset("liquid-100kw", halls__cdu_kw=1000, cooling__coolant_litres_per_kw=2)
    twin = Twin(site, Inputs.build(1, it_load=1, faults=(Fault("cdu:all"),)))
    readings = twin.run(60, 1.0)[0]
    heat_mw = twin.state.hall["liquid_w"].item() / 1e6 + twin.state.hall["pump_w"].item() / 1e6

    assert (readings["coolant_c"][-1] - readings["coolant_c"][-2]) * 60 == pytest.approx(7.5 * heat_mw, rel=0.005)


def test_coolant_stays_above_the_dew_point():
    _, twin = settled(preset("liquid-100kw", halls__dew_point_c=20), {"liquid_supply_c": 12})

    assert twin.readings["facility_liquid_c"].item() == pytest.approx(12, abs=0.01)
    assert twin.readings["coolant_c"].item() == pytest.approx(22)


def test_rear_doors_take_the_load_off_the_crahs():
    with_doors, without = (settled(preset("hybrid-40kw", racks__rear_door=doors))[0] for doors in (True, False))

    assert with_doors["crah_kwh"] < 0.8 * without["crah_kwh"]
    assert with_doors["max_inlet_c"] < 24


def test_the_economiser_takes_all_some_or_none_as_the_weather_warms():
    totals = [settled(preset("air-12kw"), dry_bulb_c=wet + 3, wet_bulb_c=wet)[0] for wet in (-5, 5, 20)]
    shares = [total["free_cooling_kwh"] / (total["free_cooling_kwh"] + total["chilled_kwh"]) for total in totals]

    assert shares[0] == 1 and 0 < shares[1] < 1 and shares[2] == 0


def test_chillers_stage_with_the_load():
    site = preset("air-12kw", cooling__units=4)

    assert [settled(site, it_load=load, **HOT)[1].state.loop["chillers_on"][0, 0] for load in (0, 0.7, 1)] == [1, 3, 4]


def test_dry_coolers_use_no_water_and_pads_trade_water_for_energy():
    dry, padded, wet = (
        settled(preset("air-12kw", cooling__cold_loop__rejection=kind), dry_bulb_c=38, wet_bulb_c=20)[0]
        for kind in ("dry-cooler", "adiabatic", "tower")
    )

    assert dry["water_l"] == 0 < padded["water_l"]
    assert wet["cooling_kwh"] < padded["cooling_kwh"] < dry["cooling_kwh"]


def test_a_loop_without_chillers_floats_above_the_wet_bulb():
    _, twin = settled(preset("liquid-100kw", cooling__warm_loop__chiller="none"), dry_bulb_c=33, wet_bulb_c=28)

    assert 29 < twin.readings["facility_liquid_c"].item() < 28 + 3.9 + 1.5


def test_heat_reuse_is_capped_by_demand_and_by_temperature():
    def reuse(dry_bulb_c, **customer):
        site = preset("liquid-100kw", cooling__warm_loop__reuse={"demand_kw": 200, **customer})
        return settled(site, dry_bulb_c=dry_bulb_c, wet_bulb_c=dry_bulb_c - 2)[0]

    plain, pumped = reuse(-10, return_c=25), reuse(-10, heat_pump_to_c=70)

    assert (plain["reused_kwh"], pumped["reused_kwh"]) == pytest.approx((200, 200))
    assert reuse(20, return_c=25)["reused_kwh"] == reuse(-10, return_c=60)["reused_kwh"] == 0
    # Half of Carnot from about 33 to 70 °C is a COP of 4.6.
    assert pumped["other_kwh"] - plain["other_kwh"] == pytest.approx(200 / 4.6, rel=0.05)
    assert meter.ratios(plain)["ere"] < 1 < meter.ratios(plain)["pue"]


def test_2n_doubles_the_no_load_loss():
    """An 800 kW load on an efficient 1,000 kW UPS loses 25.37 kW, and 35.24 as 2N."""
    settings = {"network.storage_kw": 799.59, "network.w_per_gpu": 0, "racks.server": "8x-l4", "racks.servers": 1}
    settings |= {
        "power.ups": "delta-conversion",
        "power.units": 1,
        "power.ups_kw": 1000,
        "power.pdu_loss": [0, 0, 0],
        "power.wiring_loss": 0,
    }
    losses = [
        settled(load_site("air-12kw", {**settings, "power.redundancy": r}), it_load=0)[0]["ups_loss_kwh"]
        for r in ("N", "2N")
    ]

    assert losses == pytest.approx([25.37, 35.24], rel=0.005)


def test_carbon_and_cost_follow_each_hour_and_negative_prices_pay():
    carbon, price = np.repeat([100.0, 500.0], 12), np.repeat([-50.0, 20.0], 12)
    summary = simulate(
        small_site(), Inputs.build(2 / 24, it_load=0.5, carbon_g_per_kwh=carbon, price_per_mwh=price), step_s=2400
    ).summary

    assert summary["co2e_kg"] == pytest.approx(0.3 * summary["facility_kwh"], rel=1e-4)
    assert summary["cost"] == pytest.approx(-0.015 * summary["facility_kwh"], rel=1e-4)
