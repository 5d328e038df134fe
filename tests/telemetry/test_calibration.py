"""Replay and calibration. Simulated telemetry comes from `simulate`, which steps the twin on another path."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import Reading, calibrate, load_scenario, read_telemetry, replay
from racktwin.twin import Inputs, Twin, check, load_site, simulate
from racktwin.twin.site.files import site_text
from tests.helpers import ROOT, preset, small_site

PLANT = ["it_kw", "facility_kw", "cooling_kw", "dry_bulb_c", "wet_bulb_c"]


def telemetry(frame):
    return Reading(Path("test"), "telemetry", "table", frame.sort_values("time", ignore_index=True))


def run(site, days, step_s=3600, start="2023-02-01", controller=None):
    weather = load_scenario(site, weather="synthetic:texas", start=start, days=days, it_load=0.5).only()[1].outside
    hours = np.arange(len(weather)) / 12
    load = 0.55 + 0.3 * np.sin(hours // 1 / 29) + 0.1 * np.sin(hours // 1 / 3.8)
    inputs = Inputs.build(
        days, start=start, it_load=load, dry_bulb_c=weather["dry_bulb_c"], wet_bulb_c=weather["wet_bulb_c"]
    )
    series = simulate(site, inputs, step_s=min(step_s, 900), controller=controller).series
    return series.set_index("time").resample(f"{step_s}s").mean().reset_index()


def spoiled(frame, noise, seed=0):
    """Add noise to every power, lose a tenth of the cells, and lose two whole stretches."""
    rng, frame = np.random.default_rng(seed), frame.copy()
    for name in frame.columns.drop("time"):
        frame[name] = (
            frame[name] * (1 + noise * rng.normal(size=len(frame)))
            if name.endswith(("_kw", "_w"))
            else frame[name] + 10 * noise * rng.normal(size=len(frame))
        )
        frame.loc[rng.random(len(frame)) < 0.1, name] = np.nan
    return frame[~np.isin(np.arange(len(frame)) * 20 // len(frame), (4, 11))]


@pytest.mark.parametrize(
    ("step_s", "days", "every", "tolerance"), [(15, 0.25, "15s", 0.01), (300, 5, "5min", 0.01), (3600, 60, "D", 0.08)]
)
def test_a_site_replays_its_own_run_at_any_step(step_s, days, every, tolerance):
    site = preset("hybrid-40kw")
    measured = run(site, days, step_s).set_index("time")[PLANT].resample(every).mean().reset_index()

    result = replay(site, telemetry(measured))

    assert result.summary["errors"]["cooling_kw"]["cv_rmse"] < tolerance and result.summary["drift"] == []
    assert (result.series["time"] == measured["time"]).all() and result.series["it_kw"].tolist() == pytest.approx(
        measured["it_kw"].tolist()
    )


def test_a_measured_setpoint_drives_the_twin():
    site = preset("air-12kw")
    measured = run(
        site, 4, 900, controller=lambda twin: twin.set(chilled_water_c=7 + 6 * (twin.now_s[0] // 43_200 % 2))
    )

    told, untold = (
        replay(site, telemetry(measured[["time", *PLANT, *more]])).summary["errors"]["cooling_kw"]["cv_rmse"]
        for more in (["chilled_water_c"], [])
    )

    assert told < 0.015 < 0.03 < untold


@pytest.mark.slow
def test_a_plants_load_alone_gives_the_plants_power():
    site = preset("air-12kw")
    measured = (
        run(site, 10, 900)
        .eval("heat_kw = free_cooling_kw + chilled_kw")
        .eval("cooling_kw = chiller_kw + tower_kw + pump_kw")
    )

    errors = replay(site, telemetry(measured[["time", "heat_kw", "cooling_kw", "dry_bulb_c", "wet_bulb_c"]])).summary[
        "errors"
    ]

    assert errors["cooling_kw"]["cv_rmse"] < 0.01


def test_errors_are_those_of_guideline_14():
    site = preset("air-12kw")
    measured = run(site, 2)[["time", "it_kw", "dry_bulb_c", "wet_bulb_c"]]
    twin_kw = replay(site, telemetry(measured)).series["facility_kw"]

    errors = replay(site, telemetry(measured.assign(facility_kw=twin_kw - np.resize([40, -10], 48)))).summary["errors"][
        "facility_kw"
    ]

    mean = twin_kw.mean() - 15
    assert [errors[key] for key in ("mae", "bias", "cv_rmse")] == pytest.approx([25, 15 / mean, 850**0.5 / mean])


@pytest.mark.parametrize(("shape", "slack_days"), [("step", 0), ("ramp", 4)])
def test_drift_is_flagged_with_its_date(shape, slack_days):
    site = preset("air-12kw")
    measured = spoiled(run(site, 60)[["time", "it_kw", "cooling_kw", "dry_bulb_c", "wet_bulb_c"]], 0.02)
    days = (measured["time"] - pd.Timestamp("2023-03-11", tz="UTC")).dt.total_seconds() / 86_400
    fouled = measured.assign(
        cooling_kw=measured["cooling_kw"] + (12 * (days >= 0) if shape == "step" else days.clip(lower=0))
    )

    (found,) = replay(site, telemetry(fouled)).summary["drift"]

    assert replay(site, telemetry(measured)).summary["drift"] == []
    assert (
        found["shape"] == shape
        and abs(pd.Timestamp(found["since"]) - pd.Timestamp("2023-03-11", tz="UTC")).days <= slack_days
    )


def test_waste_is_listed_by_gpu_and_a_gap_counts_for_nothing():
    times = pd.date_range("2024-01-01", periods=10, freq="h", tz="UTC")
    idle = pd.DataFrame(
        {"time": times, "device": "idle", "gpu_util": 0.0, "gpu_w": 80.0, "gpu_c": 30.0, "throttle_reasons": 1.0}
    ).drop([4, 5])
    hot = idle.assign(device="hot", gpu_util=1.0, gpu_w=690.0, gpu_c=86.0, throttle_reasons=[4.0] * 5 + [0x20] * 3)

    result = replay(preset("air-12kw"), telemetry(pd.concat([idle, hot])))
    waste = result.summary["waste"]

    assert [
        waste[key] for key in ("idle_gpu_hours", "idle_kwh", "hot_gpu_hours", "throttled_gpu_hours")
    ] == pytest.approx([8, 0.64, 8, 3])
    assert [waste[f"{what}_gpus"][0]["device"] for what in ("idle", "hot", "throttled")] == ["idle", "hot", "hot"]
    assert len(result.series) == 16 and {"gpu_w", "gpu_c"} <= set(result.series)


def test_a_silent_rack_does_not_read_as_zero():
    times = pd.date_range("2024-01-01", periods=6, freq="min", tz="UTC")
    racks = pd.DataFrame(
        [(time, f"r{n}", 30.0) for time in times for n in range(20)], columns=["time", "device", "it_kw"]
    )

    whole = replay(preset("air-12kw"), telemetry(racks.drop([20, *range(60, 70)]))).whole

    assert whole["it_kw"].tolist() == pytest.approx([600] * 5) and times[3] not in set(whole["time"])


TRUTH = {
    "chillers__water-cooled__like": "water-cooled", "chillers__water-cooled__cop": 4.9,
    "cooling__cold_loop__pump_kpa": 240, "cooling__crah_pa": 820, "cooling__cold_loop__fan_share": 0.022,
}  # fmt: skip


@pytest.mark.slow
def test_calibration_recovers_a_plants_parameters_from_a_noisy_gappy_run():
    parts = ["chiller_kw", "tower_kw", "pump_kw", "crah_kw", "chilled_water_c"]
    measured = spoiled(run(preset("air-12kw", racks__servers=16, **TRUTH), 150)[["time", *PLANT, *parts]], 0.01)

    result = calibrate(preset("air-12kw", racks__servers=16), telemetry(measured))
    site, scores = result.site, result.summary["errors"]["cooling_kw"]

    found = [
        site.chillers["water-cooled"].cop,
        site.cooling.cold_loop.pump_kpa,
        site.cooling.crah_pa,
        site.cooling.cold_loop.fan_share,
    ]
    assert found == pytest.approx([4.9, 240, 820, 0.022], rel=0.05)
    assert scores["after"]["cv_rmse"] < min(
        scores[other]["cv_rmse"] for other in ("before", "constant_ratio", "linear", "boosting")
    )
    assert 0.8 < scores["interval"]["coverage"] <= 1


@pytest.mark.slow
def test_calibration_recovers_a_gpus_parameters():
    own = {
        "accelerators__part__like": "h100",
        "accelerators__part__idle_w": 55,
        "accelerators__part__air_k_per_w": 0.052,
    }
    truth, util = (
        small_site(1, servers__box__accelerator="part", **own),
        np.random.default_rng(0).choice([0, 0.3, 0.6, 0.8, 1], 600),
    )
    twin, rows = Twin(truth, Inputs.build(25, cell_s=3600, it_load=0.85 * util)), []
    for _ in util:
        twin.step(3000)
        rows.append((twin.step(600)["gpu_kwh"].item() * 6000 / 8, twin.gpu_c.item(), twin.readings["inlet_c"].item()))
    measured = pd.DataFrame(rows, columns=["gpu_w", "gpu_c", "inlet_c"]).assign(
        time=pd.date_range("2024-01-01", periods=600, freq="h", tz="UTC")
    )

    gpu = calibrate(
        small_site(1), telemetry(spoiled(measured, 0.02).assign(gpu_util=pd.Series(util)))
    ).site.accelerators["h100"]

    assert [gpu.idle_w, gpu.busy_share, gpu.air_k_per_w] == pytest.approx([55, 0.85, 0.052], rel=0.05)


@pytest.fixture(scope="module")
def from_a_preset():
    """A site three times the preset's size, of which only two meters and the weather are known."""
    measured = spoiled(
        run(preset("air-12kw", racks__servers=400, **TRUTH), 12)[["time", "it_kw", "facility_kw", "wet_bulb_c"]], 0.002
    )
    return calibrate(preset("air-12kw"), telemetry(measured), scale=True), measured


@pytest.mark.slow
def test_a_preset_is_scaled_and_what_two_meters_cannot_tell_is_said(from_a_preset):
    result, _ = from_a_preset
    statuses = {p["key"]: p["status"] for p in result.summary["parameters"]}

    assert (
        350 < result.site.racks[0].servers < 480
        and abs(result.summary["errors"]["overhead_kw"]["after"]["bias"]) < 0.03
    )
    assert statuses["cooling.cold_loop.pump_kpa"] != "identified" and statuses["power.lighting_share"] != "identified"


def test_the_site_file_loads_as_it_was_fitted_and_everything_accepts_it(from_a_preset, write):
    result, measured = from_a_preset

    site = load_site(write(site_text(result.site, "a\nheading"), "fitted.toml"))

    assert site == result.site and check(site)["findings"] is not None
    assert replay(site, telemetry(measured)).summary["errors"]["overhead_kw"]["interval"]["coverage"] > 0.7


@pytest.mark.slow
def test_scores_do_not_depend_on_the_later_rows_having_been_fitted():
    site = preset("air-12kw")
    measured = (
        run(site, 2, 900, "2023-07-01")
        .eval("heat_kw = free_cooling_kw + chilled_kw")
        .eval("cooling_kw = chiller_kw + tower_kw + pump_kw")
    )
    measured = measured[["time", "heat_kw", "cooling_kw", "wet_bulb_c", "dry_bulb_c"]]
    later = measured["time"] >= "2023-07-02"

    one, other = (
        calibrate(
            site, telemetry(measured.assign(cooling_kw=measured["cooling_kw"] * (1 + rise * later))), split="2023-07-02"
        )
        for rise in (0, 0.5)
    )

    assert one.channels["cooling_kw"]["after"].equals(other.channels["cooling_kw"]["after"])
    assert other.summary["errors"]["cooling_kw"]["after"]["bias"] == pytest.approx(-1 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("columns", "rows", "words"),
    [(["dry_bulb_c"], 48, "nothing here can drive"), (["it_kw"], 48, "nothing to fit"), (PLANT, 8, "A fit needs")],
)
def test_too_little_telemetry_is_a_clear_error(columns, rows, words):
    with pytest.raises(InputError, match=words):
        calibrate(preset("air-12kw"), telemetry(run(preset("air-12kw"), 2)[["time", *columns]][:rows]))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ESIF", "Plant B", "Singapore", "H100"])
def test_on_real_data_the_twin_keeps_up_with_the_better_simple_model(data, case):
    benchmark = runpy.run_path(f"{ROOT}/benchmarks/calibration.py")
    result = benchmark["calibrated"](case)

    for name in benchmark["CASES"][case][-1]:
        scores, key = result.summary["errors"][name], "mae" if name.endswith("_c") else "cv_rmse"
        assert (
            scores["after"][key] <= 1.05 * min(scores["linear"][key], scores["boosting"][key])
            and abs(scores["after"]["bias"]) < 0.05
        )
    if case == "H100":
        # Most idle hours are at 50 W and some far higher, and the twin has one figure for all.
        gpu = result.site.accelerators["h100"]
        assert gpu.tdp_w < 400 and 50 < gpu.idle_w < 65


def test_the_frontier_day_replays(data):
    day = read_telemetry(
        data / "facility/frontier_cdu_power_2024-04-07.csv.gz",
        map=[str(ROOT / "examples/maps/frontier.toml")],
        start="2024-04-07",
    )

    result = replay(preset("liquid-100kw"), day)

    assert len(result.series) == 5761 and result.series["it_kw"].agg(["min", "max"]).tolist() == pytest.approx(
        [5200, 26_600], rel=0.01
    )
    assert "scaled from 128" in result.summary["warnings"][0] and result.series["max_gpu_c"].max() < 70
