"""Where a run leaves the model's range, or its inputs cannot be the site's, it levels off or says so."""

import json

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import ConfigError
from racktwin.studies import compare, run_scenario
from racktwin.telemetry import load_scenario, read_telemetry, replay
from racktwin.twin import Fault, Inputs, drill, simulate
from tests.helpers import preset, small_site

TIMES = pd.date_range("2024-05-01", periods=12, freq="h", tz="UTC")


@pytest.mark.parametrize(("name", "fail"), [("air-12kw", "crah:all"), ("liquid-100kw", "loop-pump:all")])
def test_temperatures_level_off_in_a_long_cooling_outage(name, fail):
    runs = [
        simulate(preset(name), Inputs.build(days, it_load=0.9).with_faults(Fault(fail, 3600))).summary
        for days in (2, 4)
    ]

    assert 45 < runs[0]["max_inlet_c"] < 80 and runs[1]["max_inlet_c"] < runs[0]["max_inlet_c"] + 3
    assert abs(runs[1]["energy_balance_error"]) < 1e-6


def test_a_drill_counts_the_gpu_hours_of_servers_that_are_off():
    site = preset("liquid-100kw")
    summary = drill(site, Inputs.build(1, it_load=1.0), ["cdu:all"], minutes=60).summary

    # All 1,024 GPUs shut down, and stay off for most of the rest of the hour.
    assert 0.8 < summary["lost_gpu_hours"] / (1024 * (1 - summary["first_shutdown_s"] / 3600)) <= 1


def test_a_power_limit_that_is_exceeded_is_named_with_the_excess():
    inputs = Inputs.build(1, it_load=0.8)
    usual = simulate(small_site(), inputs).summary

    limited = simulate(small_site(), inputs.with_power_limit(20)).summary

    assert not usual["warnings"] and f"{usual['facility_kwh'] - 20 * 24:,.1f} kWh above" in limited["warnings"][0]


def test_check_makes_up_no_jobs(racktwin):
    assert racktwin("check air-12kw --set racks.servers=20000 --json")["servers"] == 20_000


def test_a_vast_site_gets_fewer_and_larger_synthetic_jobs():
    inputs = load_scenario("air-12kw", days=365, settings={"racks.servers": 12_500}).only()[1]

    offered = (inputs.jobs["gpus"] * inputs.jobs["duration_s"]).sum() / inputs.duration_s / 100_000
    assert len(inputs.jobs) < 2_500_000 and 0.5 < offered < 0.8


def test_telemetry_of_more_gpus_than_the_site_has_scales_it(tmp_path):
    frame = pd.DataFrame({"time": TIMES.repeat(320), "device": np.tile(np.arange(320), 12), "gpu_w": 500.0})
    frame.to_parquet(tmp_path / "gpus.parquet")

    result = replay(small_site(), read_telemetry(tmp_path / "gpus.parquet"))

    assert result.whole["it_kw"].mean() > 320 * 0.5 and "cannot be the site" in result.summary["warnings"][0]


def test_an_even_load_says_that_it_never_sleeps():
    summary = simulate(small_site(scheduler__sleep_after_minutes=10), Inputs.build(1, it_load=0.2)).summary

    assert "no server ever sleeps" in summary["warnings"][0]


@pytest.mark.parametrize("days", [None, 0.25])
def test_a_replay_takes_the_period_that_meter_and_weather_share(write, days):
    hours = pd.date_range("2023-01-01", "2024-12-31", freq="h", tz="UTC")
    weather = write(pd.DataFrame({"time": hours, "dry_bulb_c": 20, "wet_bulb_c": 15}).to_csv(index=False), "air.csv")
    meter = write(pd.DataFrame({"time": TIMES, "it_kw": 25.0}).to_csv(index=False), "meter.csv")

    series = replay(small_site(), read_telemetry([meter, weather], days=days)).series

    assert series["time"].tolist() == TIMES[: 6 if days else 12].tolist()


@pytest.mark.slow
def test_a_tuning_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("racktwin.studies.tuning_cache.folder", lambda: tmp_path)
    scenario, told = load_scenario(small_site(2), days=0.25, it_load=0.7), [[], []]

    runs = [run_scenario(scenario, policy="cooling:rule", tuning_progress=own.append) for own in told]

    assert told[0][-1] == 1 and not told[1] and json.loads(next(tmp_path.glob("*.json")).read_text())["tuned"]
    assert len({run["site"].summary["facility_kwh"] for run in runs}) == 1


def test_a_comparison_cannot_change_the_jobs():
    with pytest.raises(ConfigError, match="same jobs"):
        compare(load_scenario(small_site(), days=1), settings={"workload.load": 0.3})
