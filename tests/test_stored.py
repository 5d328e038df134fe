"""What users stored must go on opening. `stored/N` holds samples that release N wrote: never rewrite one.

`stored/2` has what was new in that release, or had gained keys or columns. All its inputs are made up.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest

from racktwin.agents import load_policy
from racktwin.agents.advice import Advisor, Job
from racktwin.agents.advice.jobs import ConflictError
from racktwin.agents.advice.placement_policy import choose_policy
from racktwin.envs import CoolingTask, DispatchTask, load_task
from racktwin.envs.placement.task import PlacementTaskV1
from racktwin.envs.scheduling.task import SchedulingTaskV1
from racktwin.errors import ConfigError
from racktwin.studies import account
from racktwin.studies.sweeps.axes import read_axes
from racktwin.telemetry import load_scenario, read_telemetry
from racktwin.telemetry.accounts.contracts import load_contracts
from racktwin.telemetry.failures import load_model, read_fleet
from racktwin.telemetry.scenarios.resolve import resolve_scenario
from racktwin.twin import load_site
from racktwin.twin.planning.prices import load_prices
from racktwin.watch.record import open_record
from tests.helpers import ROOT

AT = "2023-03-01T09:00Z"
SECOND = ROOT / "tests/stored/2"


@pytest.fixture(params=sorted(path.parent.name for path in (ROOT / "tests/stored").glob("*/expected.json")))
def stored(request, tmp_path):
    return shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path / "stored")


def expected(stored, name):
    return json.loads((stored / "expected.json").read_text())[name]


def test_site_scenario_prices_and_sweep(stored):
    site, inputs = load_scenario(stored / "scenario.toml").only()

    assert (site.racks[0].servers, site.setpoints.supply_air_c, site.accelerators["own"].tdp_w) == (8, 22, 650)
    assert site.calibration.errors["facility_kw"]["half_width"] == 3
    assert (inputs.faults[0].at_s, inputs.outside["limit_kw"].min(), inputs.duration_s) == (7200, 60, 21_600)
    assert load_prices(stored / "prices.toml").gpus["h100"].buy == 30_000
    assert read_axes(stored / "sweep.toml") == {"seed": [1], "redundancy": {"2N": {"power.redundancy": "2N"}}}


def test_run(stored):
    summary = json.loads((stored / "run/summary.json").read_text())

    assert read_telemetry(stored / "run").frame["facility_kw"].sum() / 4 == pytest.approx(summary["facility_kwh"])


def test_policy(stored):
    task = CoolingTask(load_site("hybrid-40kw"))

    action = load_policy(stored / "policy", task).act(np.zeros((1, len(task.observations)), np.float32))

    assert action[0] == pytest.approx(expected(stored, "action"), abs=1e-5)


def test_failure_model(stored):
    risks = load_model(stored / "failure-model").predict(read_fleet(stored / "disks.csv"))["risk"]

    assert risks.tolist() == pytest.approx(expected(stored, "risks"), abs=1e-5)


@pytest.mark.slow
def test_predicting_starts_no_usage_reports(stored, tmp_path):
    """ONNX Runtime's reporter keeps a device id and a queue of events in the cache folder."""
    env = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    code = "from racktwin.telemetry.failures import *; load_model('failure-model').predict(read_fleet('disks.csv'))"

    subprocess.run([sys.executable, "-c", code], cwd=stored, env=env | {"XDG_CACHE_HOME": str(tmp_path)}, check=True)

    assert not list(tmp_path.rglob("*onnxruntime*"))


def test_bookings(stored):
    advisor = Advisor(stored / "scenario.toml", state=stored / "service", at=AT)
    jobs = [Job(gpus=8, duration_h=2, book=True, name="kept"), Job(gpus=1, duration_h=1, book=True)]

    assert advisor.recommend(jobs, "a-key")[0]["booking_id"] == expected(stored, "booking")
    assert [row["state"] for row in advisor.ledger.listed(None, None, 10, 0)[1]] == ["cancelled", "booked"]
    assert advisor.occupancy["own"][1][0][2] == 16


def test_the_record_of_watch(stored):
    with open_record(stored / "watch") as record:
        totals, originals = record.totals("own"), record.originals("7", 1677661200.0)

    assert (totals["rounds"], totals["saved_kwh"], totals["saved_co2e_kg"], totals["changes"]) == (2, 2.0, 0.8, 1)
    assert originals == {("TimeLimit", "90"): "60"}


def test_every_newer_format_is_refused_by_name(stored):
    for path in [*stored.glob("*.toml"), stored / "policy/policy.json", stored / "failure-model/model.json"]:
        path.write_text(path.read_text().replace("format = 1", "format = 99").replace('"format": 1', '"format": 99'))
    series = pd.read_parquet(stored / "run/series.parquet")
    series.attrs["format"] = 99
    series.to_parquet(stored / "run/series.parquet")
    for path in stored.glob("*/*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    openers = {
        "site.toml": load_site,
        "scenario.toml": load_scenario,
        "prices.toml": load_prices,
        "sweep.toml": read_axes,
        "run": read_telemetry,
        "policy": lambda path: load_policy(path, CoolingTask(load_site("hybrid-40kw"))),
        "failure-model": load_model,
        "service": lambda path: Advisor(state=path),
        "watch": lambda path: open_record(path).__enter__(),
    }

    for name, opener in openers.items():
        with pytest.raises(ConfigError, match=f"{name}.*written in format 99.*Upgrade"):
            opener(stored / name)


def assert_has(table, **values):
    assert {name: getattr(table, name) for name in values} == values


def test_second_site_keeps_its_mixed_servers_and_their_queue():
    site = load_site(SECOND / "site.toml")
    new, old, cpu = site.racks

    assert_has(new, servers=8, nodes="new[1-8]", partitions=["train", "all"], gres_type="nvidia_h100", nvlink=False)
    assert_has(old, server="8x-a100", nodes="old[1-2]", partitions=["all"], gres_type="a100", nvlink=True)
    assert_has(cpu, server="own-cpu", partitions=["cpu"])
    assert_has(site.servers["own-cpu"], gpus=0, cores=64, accelerator=None)
    assert_has(site.accelerators["own"], tdp_w=650, max_clock_mhz=1900, all_reduce_gb_per_s=400)
    assert_has(site.scheduler, max_jobs_per_user=5, max_gpus_per_user=32, max_cpus_per_user=128)
    assert_has(site.scheduler, topology_aware=True, rescale_run_times=True)
    assert_has(site.scheduler.priority, age=1000, size=200, fair_share=5000, recorded=50)
    assert_has(site.scheduler.priority, max_age_days=3, half_life_days=14)


def test_second_site_keeps_its_plant_battery_and_calibration():
    site = load_site(SECOND / "site.toml")
    hall = site.halls[0]

    assert_has(hall, envelope_w_per_k=300, crahs=3, cdus=3)
    # Ten tons of refrigeration, and 7,000 cfm.
    assert (hall.crah_kw, hall.crah_unit_m3_per_s) == pytest.approx((35.1685, 3.30363), rel=1e-5)
    assert_has(site.cooling, coolant_l_per_min_per_kw=1.4, coolant_supply_c=32)
    assert_has(site.cooling.cold_loop, chillers=3, pumps=4, towers=3)
    assert_has(site.power, ups_modules=4, utility_kw=150, cap_delay_s=5)
    assert_has(site.power, breaker_hold=1.05, breaker_trip_s=60, breaker_instant=8)
    assert_has(site.battery, kw=10, kwh=40, round_trip=0.9, wear_per_mwh=15)
    assert_has(site.battery, charge_below=0.7, discharge_above=1.4, reserve=0.3, shave_above=1.2)
    assert site.solar_kw == 20
    assert (site.chillers["water-cooled"].cop, site.accelerators["own"].busy_share) == (8.77557, 0.671166)
    assert (len(site.calibration.errors), site.calibration.errors["facility_kw"]["half_width"]) == (9, 0.36408)
    assert list(site.calibration.seen["it_kw"]) == [18.121, 29.433]


def test_second_site_keeps_its_fabric():
    fabric = load_site(SECOND / "site.toml").network.fabric

    assert_has(fabric, leaf_oversubscription=8, spines=2, link_gbit_per_s=200)
    assert [(leaf.name, leaf.pod, leaf.servers) for leaf in fabric.leaves] == [
        ("a", "east", [1, 2, 3, 4]),
        ("b", "east", [5, 6, 7, 8]),
        ("c", "west", [9, 10]),
    ]


@pytest.fixture(scope="module")
def second_inputs():
    return load_scenario(SECOND / "scenario.toml").only()[1]


def test_second_scenario_keeps_its_tariff_limits_and_solar(second_inputs):
    tariff, hourly, limit_kw = second_inputs.tariff, second_inputs.outside[::12], second_inputs.outside["limit_kw"]

    assert_has(tariff, tz="America/Chicago", currency="USD", demand_per_kw_month=15, demand_minutes=30)
    assert_has(tariff, over_limit_per_kwh=3, day_ahead_hour=13)
    assert [(peak.at.hour, peak.minutes, peak.per_kw) for peak in tariff.coincident_peaks] == [(1, 30, 13)]
    # The second rate holds from 02:00 to 04:00 in Chicago, which is six hours behind.
    assert hourly["price_per_mwh"].tolist() == [50] * 8 + [75] * 2 + [50] * 2
    # Cells of five minutes: an hour from 01:00, and half an hour from 08:00 and from 11:00.
    assert np.flatnonzero(np.isfinite(limit_kw)).tolist() == [*range(12, 24), *range(96, 102), *range(132, 138)]
    assert limit_kw[12] == 60
    assert second_inputs.solar_share[::12].tolist() == [0] * 10 + [0.5] * 2


def test_second_scenario_keeps_its_jobs_faults_and_forecasts(second_inputs):
    columns = ["id", "gpus", "cpus", "gpu_type", "partition", "user", "priority", "workload", "flex", "start_s"]
    forecast = np.zeros(3)

    second_inputs.forecasts["carbon_g_per_kwh"].overwrite(forecast, pd.Timestamp(AT).timestamp())

    assert second_inputs.jobs[columns].to_numpy().tolist() == [
        ["wide", 24, 48, "nvidia_h100", "train", "ana", 10, "llm-pretrain", 3, 0],
        ["tune", 8, 16, "a100", "all", "bo", 20, "llm-finetune", 2, 5400],
        ["prep", 0, 32, "", "cpu", "bo", 30, "", 0, 7200],
    ]
    assert [(fault.fail, fault.at_s, fault.minutes) for fault in second_inputs.faults] == [("uplink-1", 3600, 30)]
    assert forecast.tolist() == [209, 210, 211]


def test_second_scenarios_keep_the_keys_that_no_run_shows():
    spec, feeds = (resolve_scenario(SECOND / name).spec for name in ("scenario.toml", "feeds.toml"))

    assert_has(spec.jobs, infer_workloads=True, as_recorded=False)
    assert_has(spec.power_limits[1], share=0.75, every_hours=3, chance=1, spread_hours=0)
    assert spec.service.dispatch_policy == "policies/dispatch"
    for feed in (feeds.sites[0].carbon, feeds.sites[0].carbon_forecast):
        assert_has(feed, token_url="https://grid.example/login", token_env="GRID_LOGIN")


def test_second_prices_and_sweep():
    assert_has(load_prices(SECOND / "prices.toml"), battery_per_kw=900, battery_per_kwh=200, solar_per_kw=1100)
    assert read_axes(SECOND / "sweep.toml") == {
        "battery.kwh": [0, 40],
        "allocation": {"aware": {"scheduler.topology_aware": True}},
    }


def test_second_contracts(tmp_path):
    hours = pd.date_range("2023-03-01", periods=48, freq="h", tz="UTC")
    pd.DataFrame({"time": hours, "facility_kw": np.tile([90, 110], 24)}).to_csv(tmp_path / "meter.csv", index=False)

    totals = account(tmp_path / "meter.csv", carbon="400 g/kWh", contracts=SECOND / "contracts.toml")

    # A quarter of 4,800 kWh each: wind, nuclear, the supplier's mix at 300 g, and the residual mix at 700 g.
    assert (totals["market_co2e_kg"], totals["renewable_share"]) == pytest.approx((1200 * (0.3 + 0.7), 0.25))


def test_second_run():
    summary = json.loads((SECOND / "run/summary.json").read_text())
    series, jobs = (pd.read_parquet(SECOND / f"run/{name}.parquet") for name in ("series", "jobs"))

    assert read_telemetry(SECOND / "run").frame["facility_kw"].sum() == pytest.approx(summary["facility_kwh"])
    # Two hours at half of 20 kW.
    assert series["solar_kw"].sum() == summary["solar_kwh"] == 20
    assert summary["bill"] == pytest.approx(summary["cost"] + summary["demand_cost"] + summary["coincident_cost"])
    assert [team["team"] for team in summary["teams"]] == ["vision", "language", "(idle)"]
    assert sum(team["facility_kwh"] for team in summary["teams"]) == pytest.approx(summary["facility_kwh"])
    assert jobs[["gpu_type", "partition", "user", "core_hours", "recorded_wait_s"]].to_numpy().tolist() == [
        ["nvidia_h100", "train", "ana", 0, 0],
        ["a100", "all", "bo", 0, 1800],
        ["", "cpu", "bo", 32, 0],
    ]
    # Only the job of 24 GPUs spans two leaves.
    assert 24 * jobs["congested_s"][0] / 3600 == pytest.approx(summary["fabric"]["congested_gpu_hours"])
    assert [link["link"] for link in summary["fabric"]["links"]] == ["a to the spines", "b to the spines"]
    assert [one["sha256"] for one in summary["record"]["inputs"]] == [
        hashlib.sha256((SECOND / name).read_bytes()).hexdigest()
        for name in ("scenario.toml", "site.toml", "jobs.csv", "solar.csv")
    ]


def test_second_pulled_telemetry_keeps_its_hosts_and_jobs():
    reading = read_telemetry(SECOND / "pulled.parquet")

    assert reading.frame.groupby("device")["gpu_w"].agg(list).to_dict() == {"GPU-0": [600] * 12, "GPU-1": [70] * 12}
    assert reading.tenancy.hosts == {"GPU-0": "new1", "GPU-1": "new1"}
    assert {span[:2] for span in reading.tenancy.spans} == {("GPU-0", "7")}


def three_sites(site):
    return PlacementTaskV1(dict.fromkeys(["texas", "pjm", "germany"], site))


TASKS = {
    "dispatch": partial(DispatchTask, rows=8),
    "flexibility": lambda _: load_task("flexibility", days=0.25, rows=8)[0],
    "scheduling-v1": SchedulingTaskV1,
    "placement-v1": three_sites,
}


@pytest.mark.parametrize("name", TASKS)
def test_second_policies_decide_as_they_did(name):
    """Their weights are random, so that the network's part in each decision is large."""
    folder = SECOND / "policies" / name
    decision = json.loads((folder / "decision.json").read_text())

    policy = load_policy(folder, TASKS[name](load_site("hybrid-40kw")))

    assert policy.act(np.float32([decision["observation"]]))[0] == pytest.approx(decision["action"], abs=1e-4)
    assert (set(policy.record["rivals"]), policy.misfits()) == ({"constant", "rule", "optimiser"}, [])


def test_second_evaluation_gives_the_service_its_winner():
    task = three_sites(load_site("hybrid-40kw"))

    winner = choose_policy(task, SECOND / "evaluation")

    controls = task.to_controls(winner.act(np.zeros((1, 3 * len(task.observations)), np.float32)))
    assert winner.name == "best constant"
    assert (controls["short_delay_price"], controls["last_minute_price"]) == pytest.approx((1, 20))


def test_second_failure_model_that_is_a_rule():
    folder = SECOND / "failure-rule"

    risks = load_model(folder).predict(read_fleet(folder / "history.csv"))

    assert risks["risk"].tolist() == pytest.approx(json.loads((folder / "risks.json").read_text()), rel=1e-6)


def test_second_failure_model_that_counts_earlier_failures():
    folder = SECOND / "failure-trees"

    risks = load_model(folder).predict(read_fleet(folder / "readings.csv")).set_index("device")

    assert risks["risk"].to_dict() == pytest.approx({"d0": 0.269724, "d6": 0.004562, "d1": 0.004283}, abs=1e-5)
    assert "earlier days with a failure: 5" in risks["reasons"]["d0"]


def test_second_bookings(tmp_path):
    state = shutil.copytree(SECOND / "service", tmp_path / "service")
    advisor = Advisor(SECOND / "scenario.toml", state=state, at="2023-03-01T09:10Z")
    job = Job(gpus=8, duration_h=2, gpu_type="a100", book=True, name="kept")

    (again,), (_, bookings) = advisor.recommend([job], "kept"), advisor.ledger.listed(None, None, 10, 0)

    assert again["sbatch"] == "--gpus=a100:8 --time=123 --comment=racktwin:2368a757ba9ea294:cap=260"
    assert again["gpu_freq_mhz"] == 1379
    assert [(row["job"]["name"], row["state"], row["gpu_type"], row["gpu_cap_w"]) for row in bookings] == [
        ("lost", "cancelled", "own", 450),
        ("done", "finished", "own", 420),
        ("kept", "booked", "a100", 260),
    ]
    assert bookings[1]["basis"]["ran_to_s"] - bookings[1]["basis"]["ran_from_s"] == 600
    assert [one[2:4] for one in advisor.occupancy["own"][1]] == [[gpus, "nvidia_h100"] for gpus in (24, 32, 12)]
    with pytest.raises(ConflictError, match="withdrawn"):
        advisor.recommend([job], "never")


def test_second_record_of_watch(tmp_path):
    with open_record(shutil.copytree(SECOND / "watch", tmp_path / "watch")) as record:
        totals, originals = record.totals("own"), record.originals("9", 1677660600.0)

    assert (totals["rounds"], totals["hours"], totals["work_share"]) == pytest.approx((2, 1 / 6, 1))
    assert (totals["changes"], totals["synthetic"], originals) == (1, True, {("Nice", "-1"): "0"})


def test_newer_contracts_are_refused_by_name(write):
    path = write((SECOND / "contracts.toml").read_text().replace("format = 1", "format = 99"), "contracts.toml")

    with pytest.raises(ConfigError, match=r"contracts.toml.*written in format 99.*Upgrade"):
        load_contracts(path)


@pytest.mark.parametrize("command", ["check", "drill --fail utility --minutes 2 --days 1"])
def test_a_site_with_solar_is_checked_and_drilled_without_its_output(racktwin, command):
    assert racktwin(f"{command} {SECOND / 'site.toml'} --json")["site"]
