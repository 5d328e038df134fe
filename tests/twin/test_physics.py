"""The equations against worked check cases and other programs. Worked cases hold to 0.5% unless stated."""

import sys

import numpy as np
import pandas as pd
import pytest
import scipy.constants
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, minimize_scalar

from racktwin.twin import Inputs, Twin, meter
from racktwin.twin.physics import chiller, chip, electrical, heat, moist_air, reliability, tower
from racktwin.twin.site.catalogue import built_in
from tests.helpers import small_site


@pytest.fixture
def psychrolib(monkeypatch):
    # Where PsychroLib finds Numba, it compiles itself anew for each setting of the units.
    with monkeypatch.context() as hidden:
        hidden.setitem(sys.modules, "numba", None)
        import psychrolib
    psychrolib.SetUnitSystem(psychrolib.SI)
    return psychrolib


def near(value):
    return pytest.approx(value, rel=0.005)


def test_a_server_warms_its_air_as_moist_air_tables_say(psychrolib):
    """A DGX H100 moves 1,105 CFM at most. The twin's air is dry, at 20 °C and at sea level."""
    site = small_site(1, servers__box__airflow_cfm=1105)
    kg_per_s = scipy.constants.foot**3 * 1105 / 60 * psychrolib.GetDryAirDensity(20, 101_325)

    w_per_k = Twin(site, Inputs.build(1, it_load=1)).state.group["air_w_per_k"].item()

    assert w_per_k == near(kg_per_s * (psychrolib.GetDryAirEnthalpy(21) - psychrolib.GetDryAirEnthalpy(20)))


def test_recirculation_matches_mixing_the_air_again_and_again():
    inlet_c = 20.0
    for _ in range(50):
        inlet_c = 0.9 * 20 + 0.1 * (inlet_c + 15)

    assert 20 + heat.recirculation_rise_k(0.1, 15) == pytest.approx(inlet_c)


@pytest.mark.parametrize(("dt_s", "expected_c"), [(10, 45.49), (900, 54.5)])
def test_chip_step_response(dt_s, expected_c):
    assert chip.lagged_c(30, 30, 700, 0.035, chip.lag_weights(dt_s, 10)[0]) == pytest.approx(expected_c, abs=0.05)


@pytest.mark.parametrize("dt_s", [1, 10, 900])
def test_leaky_chip_matches_an_ode_solver(dt_s):
    def slope(_, state):
        power_w = 700 * (1 + 0.0015 * (state[0] - 60))
        return [(power_w - (state[0] - 30) / 0.035) * 0.035 / 10, power_w]

    end_c, joules = solve_ivp(slope, (0, dt_s), [35.0, 0.0], rtol=1e-10, atol=1e-10).y[:, -1]

    end_weight, mean_weight = chip.lag_weights(dt_s, 10)
    power_w = chip.leaky_power_w(35, 30, 700, 0.035, mean_weight)

    # Leakage is taken at the step's mean temperature, which costs a few hundredths of a kelvin.
    assert chip.lagged_c(35, 30, power_w, 0.035, end_weight) == pytest.approx(end_c, abs=0.05)
    assert power_w == pytest.approx(joules / dt_s, rel=2e-4)


@pytest.mark.parametrize(("inlet_c", "rise_k"), [(18, 5), (22, 32), (30, 42), (44, 45)])
def test_fan_solution_matches_a_root_finder(inlet_c, rise_k):
    def imbalance(chip_c):
        return inlet_c + rise_k * chip.leakage_factor(chip_c) / chip.fan_cooling(chip_c, 60, 0.03, 0.55) - chip_c

    expected = chip.fan_cooling(brentq(imbalance, 0, 200), 60, 0.03, 0.55)

    assert chip.settled_fan_cooling(inlet_c, rise_k, 60, 0.03, 0.55) == pytest.approx(expected, abs=1e-9)


def test_cdu_temperatures():
    exchanger = heat.exchanger_w_per_k(heat.exchanger_ua_w_per_k(0.8, 1e5, 1e5), 1e5, 1e5)

    assert 30 + 1e6 * heat.approach_k_per_w(exchanger, 1e5) == pytest.approx(32.5, abs=0.05)
    assert 30 + 1e6 / exchanger == pytest.approx(42.5, abs=0.05)


def test_exchanger_matches_integration_along_its_length():
    def outlet_miss(cold_out_c):
        along = solve_ivp(
            lambda _, t: [-3e3 * (t[0] - t[1]) / 1e3, -3e3 * (t[0] - t[1]) / 2.5e3], (0, 1), [50, cold_out_c], rtol=1e-9
        )
        return along.y[1, -1] - 20

    heat_w = 2.5e3 * (brentq(outlet_miss, 20, 50) - 20)

    assert heat.exchanger_w_per_k(3e3, 1e3, 2.5e3) * 30 == pytest.approx(heat_w, rel=1e-5)
    assert heat.exchanger_w_per_k(3e3, 0, 2.5e3) == 0


@pytest.mark.parametrize(
    ("name", "rated_kw", "leaving_c", "condenser_c", "load_kw", "power_kw"),
    [
        ("water-cooled", 1406.6, 10, 24, 1000, 125.4),
        ("air-cooled", 433.6, 10, 20, 300, 53.6),
        ("air-cooled", 433.6, 10, 40, 300, 96.5),
        ("air-cooled-generic", 1500, 15, 20, 1000, 196.3),
    ],
)
def test_chiller_power(name, rated_kw, leaving_c, condenser_c, load_kw, power_kw):
    curve = built_in().chillers[name].curve()
    capacity_kw = chiller.chiller_capacity_w(curve, rated_kw, leaving_c, condenser_c)

    assert chiller.chiller_power_w(curve, capacity_kw, load_kw, leaving_c, condenser_c) == near(power_kw)


def test_chiller_gets_no_free_ride_outside_its_curves():
    curve = built_in().chillers["water-cooled"].curve()

    def cop(leaving_c, condenser_c):
        capacity = chiller.chiller_capacity_w(curve, 1406.6, leaving_c, condenser_c)
        return 1000 / chiller.chiller_power_w(curve, capacity, 1000, leaving_c, condenser_c)

    assert cop(20, 18) <= 12  # the bare curves give 36
    assert cop(10, 40) < 0.9 * cop(10, 32.22)


def test_tower_water():
    assert tower.make_up_l_per_s(1e6, cycles=1e9) * 3600 == near(1481)
    assert tower.make_up_l_per_s(1e6, cycles=4) * 3600 == near(1975)


@pytest.mark.parametrize(("load_share", "efficiency"), [(0.1, 0.877), (0.25, 0.941), (0.5, 0.963), (1, 0.970)])
def test_ups_efficiency_is_that_of_the_worked_curve(load_share, efficiency):
    loss_w = electrical.part_load_loss_w(1e6 * load_share, 1e6, *built_in().ups["delta-conversion"].loss)

    assert 1e6 * load_share / (1e6 * load_share + loss_w) == pytest.approx(efficiency, abs=0.001)


def test_three_phase_power_matches_its_waveforms():
    angles = np.linspace(0, 2 * np.pi, 360, endpoint=False)[:, None] + np.radians([0, 120, 240])
    volts, amps = 339 * np.sin(angles), 85 * np.sin(angles)
    line_volts, line_amps = (np.sqrt(np.mean(wave**2)) for wave in (volts[:, 0] - volts[:, 1], amps[:, 0]))

    assert electrical.three_phase_w(line_volts, line_amps) == pytest.approx((volts * amps).sum(axis=1).mean())


def test_overload_and_fuel_match_their_data_sheets():
    assert [electrical.overload_tolerated_s(share, 600) for share in (1, 1.25, 1.5)] == near([np.inf, 600, 60])
    assert electrical.diesel_l_per_h(2e6, 1e6) == near(251)


@pytest.mark.parametrize(("write_s", "mtbf_s"), [(60, 11_135), (600, 7200), (5, 1e6)])
def test_dalys_interval_is_the_one_that_a_search_finds(write_s, mtbf_s):
    best = minimize_scalar(lambda s: -reliability.expected_goodput(s, write_s, 600, mtbf_s), bounds=(1, mtbf_s))

    assert reliability.daly_interval_s(write_s, mtbf_s) == near(best.x)


def test_ratios():
    total = {"it_kwh": 1e6, "server_fan_kwh": 1.5e5, "server_supply_kwh": 0.5e5, "facility_kwh": 1.25e6}
    total |= {"reused_kwh": 2e5, "water_l": 1.5e6, "co2e_kg": 5e5}

    assert meter.ratios(total) == near({"pue": 1.25, "wue": 1.5, "cue": 0.5, "erf": 0.16, "ere": 1.05, "tue": 1.5625})
    assert meter.ratios(dict.fromkeys(total, 0.0))["pue"] is None


@pytest.mark.parametrize("pressure_pa", [101_325, 82_000])
@pytest.mark.parametrize(("dry_c", "humidity"), [(20, 0.5), (35, 0.4), (30, 0.8), (40, 0.15), (5, 0.7), (25, 1.0)])
def test_wet_bulb_matches_psychrolib(dry_c, humidity, pressure_pa, psychrolib):
    expected = psychrolib.GetTWetBulbFromRelHum(dry_c, humidity, pressure_pa)

    wet = moist_air.wet_bulb_c(dry_c, humidity * moist_air.saturation_pa(dry_c), pressure_pa)

    assert wet == pytest.approx(expected, abs=0.05)


def speed_rmse(name, caps_w, demand_w, speeds):
    gpu = built_in().accelerators[name]
    model = [chip.capped_speed(cap, demand_w, gpu.cap_stall_w, gpu.cap_exponent) for cap in caps_w]
    return np.sqrt(np.mean((np.array(model) - speeds) ** 2))


@pytest.mark.parametrize(("name", "heavy_w"), [("v100", 200), ("a40", 240)])
def test_cap_curve_matches_zeus(data, name, heavy_w):
    rows = pd.read_csv(data / f"gpu-power/zeus_summary_power_{name}.csv")
    by_cap = rows.pivot_table(
        ["time_per_epoch", "average_power"], ["dataset", "network", "batch_size", "optimizer"], "power_limit"
    ).dropna()
    heavy = by_cap[by_cap["average_power"].iloc[:, -1] >= heavy_w]
    speeds = heavy["time_per_epoch"].rdiv(heavy["time_per_epoch"].iloc[:, -1], axis=0).mean()

    assert speed_rmse(name, speeds.index, heavy["average_power"].iloc[:, -1].mean(), speeds.to_numpy()) < 0.03


@pytest.mark.parametrize("gpus", [2, 3])
def test_cap_curve_matches_h100_runs(data, gpus):
    """The curve was fitted on the two-GPU runs; the three-GPU runs are held out."""
    runs = pd.read_csv(data / "gpu-power/h100_resnet50/throughput.csv").query(f"gpu_count == {gpus}")
    throughput = runs["throughput_images_per_sec"].to_numpy()

    assert speed_rmse("h100", runs["per_gpu_cap"], 500, throughput / throughput[-1]) < 0.03
