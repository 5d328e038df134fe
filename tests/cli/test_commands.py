"""The commands, run as a user runs them."""

import json
import subprocess
import sys

import pandas as pd
import pytest

SIMULATE_KEYS = """facility_kwh it_kwh cooling_kwh power_loss_kwh other_kwh server_fan_kwh idle_kwh pue water_l
co2e_kg cost currency peak_kw max_gpu_c jobs_submitted jobs_finished gpu_hours wait_p95_s energy_balance_error"""
POLICY_KEYS = """name kind objective objective_interval facility_kwh cooling_kwh server_fan_kwh idle_kwh
co2e_kg work_done_share late_share mean_completion_s overheat_c_h"""


def test_help_loads_neither_torch_nor_numba():
    code = (
        "import sys; from racktwin.cli import app; app(['--help'], standalone_mode=False); print({'torch', "
        "'numba', 'pandas'} & set(sys.modules))"
    )

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.endswith(
        "set()\n"
    )


@pytest.mark.slow
def test_init_check_and_simulate(racktwin, tmp_path):
    (tmp_path / "site.toml").write_text(racktwin("init liquid-100kw"))

    assert "No design faults" in racktwin("check site.toml")
    assert "breaker" in racktwin("check site.toml --set racks.feed_amps=150", status=1)
    result = racktwin("simulate site.toml --days 2 --out run --json")
    series, jobs = (pd.read_parquet(tmp_path / f"run/{name}.parquet") for name in ("series", "jobs"))

    assert set(SIMULATE_KEYS.split()) <= set(json.loads((tmp_path / "run/summary.json").read_text()))
    assert result["facility_kwh"] == pytest.approx(
        sum(result[f"{part}_kwh"] for part in ("it", "cooling", "power_loss", "other"))
    )
    assert series["facility_kw"].mean() * 48 == pytest.approx(result["facility_kwh"])
    assert len(jobs) == result["jobs_submitted"] and all(origin["synthetic"] for origin in result["inputs"].values())


@pytest.mark.slow
def test_sixty_days_on_real_jobs_weather_carbon_and_prices(racktwin, data):
    result = racktwin(
        f"simulate hybrid-40kw --jobs {data}/jobs/philly.csv.gz --load 0.7 --weather "
        f"{data}/weather/open-meteo_US-TEX-ERCO_2023.json "
        f"--carbon {data}/carbon/US-TEX-ERCO_2023_hourly.csv --price "
        f"{data}/price/US-TEX-ERCO_electricity_prices_2023.csv "
        "--start 2023-06-01 --days 60 --json"
    )
    carbon = (
        pd.read_csv(data / "carbon/US-TEX-ERCO_2023_hourly.csv", index_col=0).loc["2023-06-01":"2023-07-31"].iloc[:, 4]
    )

    assert result["gpu_hours"] == pytest.approx(0.7 * 1024 * 60 * 24, rel=0.02)
    assert 1000 * result["co2e_kg"] / result["facility_kwh"] == pytest.approx(carbon.mean(), rel=0.01)
    assert result["energy_balance_error"] < 1e-6 and result["currency"] == "USD"
    assert not any(origin["synthetic"] for origin in result["inputs"].values())


@pytest.mark.slow
def test_several_sites_add_up_but_currencies_do_not(racktwin, write):
    write(
        'days = 1\n[[sites]]\nsite = "air-12kw"\n[[sites]]\nsite = "hybrid-40kw"\nprice = "synthetic:germany"\n',
        "two.toml",
    )

    result = racktwin("simulate two.toml --json")

    assert result["facility_kwh"] == pytest.approx(sum(site["facility_kwh"] for site in result["sites"]))
    assert result["cost"] is None and [site["currency"] for site in result["sites"]] == ["USD", "EUR"]
    assert "currencies differ" in racktwin("simulate two.toml")
    assert "--site" in racktwin("drill two.toml --fail ups", status=2)


def test_inspect(racktwin, write):
    write("time,carbon_g_per_kwh\n2023-01-01T00:00Z,100\n2023-01-01T01:00Z,\n2023-01-01T02:00Z,300\n")

    result = racktwin("inspect input.csv --json")

    assert (result["kind"], result["rows"], result["skipped"], result["end"]) == (
        "carbon",
        3,
        0,
        "2023-01-01T02:00:00+00:00",
    )
    assert result["columns"] == {"carbon_g_per_kwh": {"mean": 200, "min": 100, "max": 300, "missing": 1}}
    assert "200.00" in racktwin("inspect input.csv")


@pytest.mark.slow
def test_train_evaluate_and_simulate_a_policy(racktwin, tmp_path):
    racktwin("train cooling air-12kw --days 3 --steps 6000 --out agent")

    result = racktwin("evaluate cooling air-12kw --days 2 --policy agent --rollouts --json")
    plain, controlled = (
        racktwin(f"simulate air-12kw --start 2023-01-01 --days 1 --json {flag}")
        for flag in ("", "--policy agent --policy scheduling:shipped")
    )

    assert [p["kind"] for p in result["policies"]] == ["default", "constant", "rule", "optimiser", "learned", "learned"]
    assert all(set(POLICY_KEYS.split()) <= set(policy) for policy in result["policies"]) and len(result["shifts"]) == 2
    assert len(pd.read_parquet(tmp_path / "runs/evaluate/rollouts.parquet")) == 6 * 2 * 288
    assert controlled["cooling_kwh"] < plain["cooling_kwh"] and controlled["idle_kwh"] < 0.5 * plain["idle_kwh"]
    assert sorted(path.name for path in (tmp_path / "agent").iterdir()) == [
        ".racktwin.lock",
        "policy.json",
        "report.html",
        "weights.safetensors",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["placement", "placement-v1"])
def test_evaluate_placement_has_every_kind_of_rival(racktwin, task):
    result = racktwin(f"evaluate {task} --days 4 --episodes 2 --no-shifts --json")

    assert [p["kind"] for p in result["policies"]] == ["default", "constant", "rule", "optimiser", "learned", "bound"]
    assert all(set(POLICY_KEYS.split()) <= set(policy) for policy in result["policies"])
    assert "steady load" in result["warnings"][0]


@pytest.mark.slow
def test_evaluate_tunes_its_rivals_on_another_period_only(racktwin, write):
    write('start = 2022-07-01\ndays = 0.05\nit_load = 0.7\n[[sites]]\nsite = "air-12kw"\n', "earlier.toml")
    line = "evaluate cooling air-12kw --days 1 --no-shifts --tune-on earlier.toml --start"

    assert "tuned on 2022-07-01" in racktwin(f"{line} 2023-07-01")
    assert "Tune on other dates" in racktwin(f"{line} 2022-07-01", status=2)


@pytest.mark.slow
def test_drills_and_availability(racktwin):
    result = racktwin("drill liquid-100kw --fail pump:all --at 2024-07-01T23:58 --minutes 5 --json")

    assert (
        result["first_throttle_s"] < 60
        and result["timeline"][0]["time_s"] == 0
        and result["at"].startswith("2024-07-01T23:58")
    )
    assert "chillers restarted" in racktwin("drill air-12kw --fail utility --fail generator:1")
    assert "ups-1" in racktwin("drill air-12kw --each --set power.redundancy=N")
    assert "generators" in racktwin("drill air-12kw --swing")
    result = racktwin("availability hybrid-40kw --years 2000 --json")
    assert result["interval"][0] < result["availability"] < result["interval"][1] and len(result["compared"]) == 3


@pytest.mark.slow
def test_demo(racktwin, tmp_path):
    printed = racktwin("demo --steps 6000")

    assert all(
        word in printed
        for word in (
            "air-12kw",
            "liquid-100kw",
            "best constant",
            "shipped",
            "Placement on",
            "synthetic",
            "GPU-simulated",
        )
    )
    assert (tmp_path / printed.split("Report: ")[1].strip()).stat().st_size > 1e6


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("simulate hybrid-40k", "Did you mean 'hybrid-40kw'"),
        ("simulate air-12kw --days -1", "days"),
        ("simulate air-12kw --days nan", "days"),
        ("simulate air-12kw --it-load 80", "it_load"),
        ("simulate air-12kw --start yesterday", "not a time"),
        ("simulate air-12kw --weather nowhere.epw", "nowhere.epw"),
        ("simulate air-12kw --policy nowhere", "racktwin train"),
        ("simulate air-12kw --set cooling.unit=3", "Did you mean 'units'"),
        ("simulate three-sites --policy placement:rule --step 700", "a --step that divides one"),
        ("simulate air-12kw --policy rule --policy cooling:shipped", "at most one"),
        ("drill air-12kw --fail generator:9", "air-12kw has"),
        ("availability air-12kw --years 0", "Years"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_earlier_output_whole(racktwin, tmp_path, line, words):
    (tmp_path / "summary.json").write_text("earlier")

    assert words in racktwin(f"{line} --out .", status=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.slow
def test_a_what_if_on_measurements_gives_the_twins_error_and_its_range(racktwin, tmp_path):
    racktwin("simulate air-12kw --days 4 --step 3600 --set power.ups=legacy --out real")
    series = pd.read_parquet(tmp_path / "real/series.parquet")
    series[["time", "it_kw", "facility_kw", "dry_bulb_c", "wet_bulb_c"]].to_csv(tmp_path / "meters.csv", index=False)

    before = racktwin("replay air-12kw --telemetry meters.csv --json")["errors"]["facility_kw"]
    racktwin("calibrate air-12kw --no-scale --telemetry meters.csv --out fitted.toml")
    result = racktwin("simulate fitted.toml --telemetry meters.csv --policy cooling:rule --json")

    assert before["bias"] < -0.03 and abs(result["what_if"]["errors"]["facility_kw"]["bias"]) < 0.005
    assert result["what_if"]["default_kwh"] == pytest.approx(series["facility_kw"].sum(), rel=0.02)
    assert result["what_if"]["saving"] > 0 and any("leaves the range" in text for text in result["warnings"])
    trained = racktwin("train cooling fitted.toml --telemetry meters.csv --steps 2000 --json")
    assert trained["inputs"]["weather"]["source"] == "meters.csv"
