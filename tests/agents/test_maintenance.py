"""The twin's GPU telemetry, and what maintenance does with it."""

import numpy as np
import pandas as pd
import pytest

from racktwin.agents.maintenance import Foresight
from racktwin.studies.maintenance import maintained
from racktwin.telemetry import load_scenario
from racktwin.telemetry.failures import read_fleet
from racktwin.telemetry.failures.synthetic import emit, failing_twin, in_dcgm_names
from racktwin.twin import Inputs, meter
from racktwin.twin.reliability.health.maintenance import Technicians
from tests.helpers import job_table, preset, small_site

QUIET = {"faults__per_1000_server_days": 1e-9, "faults__checkpoint_minutes": 100, "faults__checkpoint_pause_s": 300}


def crew_of(*jobs, servers=4, days=2, **settings):
    site = small_site(servers, **QUIET | {"faults__checkpoint_gb_per_gpu": 0} | settings)
    return Technicians(failing_twin(site, Inputs.build(days, jobs=job_table(*jobs)), 0))


def run(technicians, hours, risky=(), drain=None, hazard=None):
    """Step by the hour. `drain` and `hazard` are by hour."""
    servers, readings = np.arange(len(technicians.back_s)), []
    for hour in range(hours):
        hazards = np.full(len(technicians.running().runs), (hazard or {}).get(hour, 1.0))
        technicians.order(np.isin(servers, risky), servers == (drain or {}).get(hour), hazards, 3600.0)
        readings.append(technicians.twin.step(3600.0).copy())
    return meter.totals(np.concatenate(readings))


def test_a_drain_waits_for_the_next_checkpoint_and_costs_one_restart():
    technicians = crew_of((1, 20 * 3600, 16))

    total = run(technicians, 24, drain={2: 0})

    assert (total["jobs_finished"], total["jobs_preempted"], total["jobs_stopped"]) == (1, 1, 0)
    assert technicians.twin.state.ledger[0, 0]["end_s"] == pytest.approx(1 + 20 * 3600 * 105 / 100 + 600, abs=1)
    assert technicians.back_s[0] == 4 * 3600 + 8 * 3600 and technicians.inspection_gpu_h == 64, (
        "out at 3.5 h, and seen at 4 h"
    )
    assert not technicians.draining.any() and technicians.twin.readings["servers_down"][0] == 0


@pytest.mark.parametrize(("gpus", "used"), [(16, [1, 3]), (8, [0]), (24, [0, 1, 2])])
def test_only_large_jobs_shun_risky_servers_and_only_if_they_can(gpus, used):
    technicians = crew_of((60, 9000, gpus))

    run(technicians, 1, risky=(0, 2))

    assert sorted(technicians.running().server) == used


def test_checkpoints_follow_the_hazard_and_no_work_appears_or_vanishes():
    technicians = crew_of((1, 10 * 3600, 16))

    total = run(technicians, 14, hazard=dict.fromkeys(range(2, 6), 16.0))

    # For four hours a 5-minute checkpoint follows every 25 minutes of work, not every 100.
    done_s = 4 * 3600 * 25 / 30
    assert technicians.twin.state.ledger[0, 0]["end_s"] == pytest.approx(4 * 3600 + (36_000 - done_s) * 1.05, abs=2)
    assert meter.useful_gpu_h(total) == pytest.approx(160)


def test_perfect_knowledge_removes_the_gpu_failures_and_leaves_the_others():
    site, inputs = load_scenario("llama3-16k", days=10).only()

    plain, knowing = (maintained(site, inputs, predictor, 0) for predictor in (None, Foresight(2 * 86_400.0)))

    assert knowing["unplanned_stops"] / plain["unplanned_stops"] == pytest.approx(151 / 419, abs=0.12)
    assert knowing["lost_gpu_hours"] < 0.8 * plain["lost_gpu_hours"] and knowing["false_alarms"] <= 2
    for result in (plain, knowing):
        held = result["useful_gpu_hours"] + result["lost_gpu_hours"] - result["inspection_part"]
        assert held == pytest.approx(16_384 * 240 / 1.03, rel=0.01), "every hour of the job is useful or lost"


def test_emitted_telemetry_reads_back_and_only_the_set_share_of_failures_warn(tmp_path):
    site = preset(
        "air-12kw", faults__per_1000_server_days=60, faults__repair_hours=[[0, 1], [1, 2]], faults__warning_share=0.5
    )
    fleet = emit(site, Inputs.build(40, it_load=0.9))
    in_dcgm_names(fleet).to_parquet(tmp_path / "gpus.parquet")

    back = read_fleet(tmp_path / "gpus.parquet")

    assert (
        back.simulated and set(back.channels) == set(fleet.channels) and list(back.host_names) == list(fleet.host_names)
    )
    assert back.fails_s.tolist() == fleet.fails_s.tolist() and np.isfinite(back.fails_s).sum() > 100
    counters = ["ecc_corrected", "pcie_replays", "nvlink_errors", "throttled_s"]
    errors = (
        back.frame[counters].sum(axis=1, skipna=False).groupby(back.code).agg(lambda e: e.iloc[-9:].diff().sum() > 0)
    )
    assert 0.3 < errors[np.isfinite(back.fails_s)].mean() < 0.6 and 0 < errors[np.isinf(back.fails_s)].mean() < 0.03
    assert pd.Series(back.frame["gpu_c"]).between(20, 100).mean() > 0.99


@pytest.mark.slow
def test_the_commands_go_from_simulated_telemetry_to_a_risk_list(racktwin, tmp_path):
    frail = "--set faults.per_1000_server_days=40 --set faults.warning_share=0.8"
    racktwin(f"failures simulate air-12kw --days 21 --every-hours 12 {frail} --out gpus.parquet")

    trained = racktwin("failures train gpus.parquet --horizon-days 2 --out model --json")
    listed = racktwin("failures predict model gpus.parquet --all-times --out risks.parquet --json")
    scored = racktwin("failures evaluate model gpus.parquet")

    assert trained["simulated"] and trained["pr_auc"] > 10 * trained["chance"] and listed["simulated"]
    assert {"time", "device", "risk"} <= set(pd.read_parquet(tmp_path / "risks.parquet"))
    assert "say nothing of real devices" in scored and "trained on these dates" in scored
    assert "model.json" in racktwin("failures predict nowhere gpus.parquet", status=2)
