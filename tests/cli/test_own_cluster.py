"""From a node list and a job trace to a scored what-if, as an operator does it."""

import pandas as pd
import pytest

from racktwin.errors import RacktwinError
from racktwin.studies import compare
from racktwin.telemetry import load_scenario
from tests.helpers import ROOT

CLUSTER = ROOT / "examples/cluster"
JOBS = f"--jobs {CLUSTER / 'jobs.txt'}"


@pytest.fixture
def site(racktwin):
    return racktwin(f"init --from {CLUSTER / 'nodes.txt'} --out site.toml --json")


def test_the_example_cluster_replays_its_record(racktwin, site):
    record = pd.read_csv(CLUSTER / "jobs.txt", sep="|")
    hours = (record["End"] - record["Start"]) / 3600
    gpus, cpus = (record["AllocTRES"].str.extract(rf"{name}=(\d+)")[0].astype(float) for name in ("gres/gpu", "cpu"))

    summary = racktwin(f"simulate site.toml {JOBS} --as-recorded --json")

    assert (site["gpus"], site["cores"]) == (100, 5120) and summary["jobs_finished"] == len(record)
    by_partition = (gpus * hours).groupby(record["Partition"]).sum().drop("cpu")
    assert sorted(summary["gpu_hours_by_type"].values()) == pytest.approx(sorted(by_partition))
    assert summary["core_hours"] == pytest.approx((cpus * hours)[gpus.isna()].sum())
    assert summary["wait_mean_s"] == pytest.approx((record["Start"] - record["Submit"]).mean())


def test_compare_gives_the_two_runs_of_simulate_and_teams_that_add_up(racktwin, site, tmp_path):
    change = "--set scheduler.sleep_after_minutes=10"

    result = racktwin(f"compare site.toml {JOBS} {change} --json")

    for run, flags in (("baseline", ""), ("changed", change)):
        alone = racktwin(f"simulate site.toml {JOBS} {flags} --json")
        assert all(result[run][key] == alone[key] for key in ("facility_kwh", "wait_mean_s", "recorded_wait_mean_s"))
        for own, key in (("kwh", "facility_kwh"), ("co2e_kg", "co2e_kg"), ("cost", "cost")):
            assert sum(team[run][own] for team in result["teams"]) == pytest.approx(alone[key])
    # Sleep saves on idle servers, and the overhead that they carried must not land on the teams.
    saved = {team["team"]: -team["change"]["kwh"] / team["baseline"]["kwh"] for team in result["teams"]}
    assert saved.pop("(idle)") > 0.2 and saved.pop("(overhead)") > 0 and max(map(abs, saved.values())) < 0.01
    assert set(pd.read_parquet(tmp_path / "runs/compare/jobs.parquet")["run"]) == {"baseline", "changed"}


def test_compare_with_another_site_says_how_the_jobs_ran_there(racktwin, site):
    text = racktwin(f"compare site.toml {JOBS} --with air-12kw")

    assert "the site air-12kw" in text and "which the site lacks" in text


def test_a_policy_s_run_names_its_baseline(racktwin):
    plain = racktwin("simulate hybrid-40kw --days 1 --json")

    ruled = racktwin("simulate hybrid-40kw --days 1 --policy cooling:rule --json")

    assert "no policy" in ruled["baseline"] and "change" not in plain
    assert ruled["change"]["facility_kwh"]["difference"] == pytest.approx(ruled["facility_kwh"] - plain["facility_kwh"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "nothing to compare"),
        ("--as-recorded --set scheduler.gpu_cap_w=250", "would seem to cost nothing"),
        ("--as-recorded --policy scheduling:rule", "would seem to cost nothing"),
    ],
)
def test_a_comparison_that_would_mislead_is_refused(racktwin, site, flags, words):
    assert words in racktwin(f"compare site.toml {JOBS} {flags}", 2)


def test_work_that_a_cap_leaves_undone_is_charged():
    result = compare(load_scenario("air-12kw", it_load=1.0, days=1), settings={"scheduler.gpu_cap_w": 200}).summary

    change = result["change"]
    assert change["facility_kwh"]["share"] < -0.3 and change["equal_work_kwh"]["share"] > 0
    assert "not for the same work" in result["warnings"][0]


def test_as_recorded_needs_recorded_starts(write):
    with pytest.raises(RacktwinError, match="start"):
        load_scenario("air-12kw", jobs=write("submit,duration,gpus\n2024-01-01T00:00Z,600,1\n"), as_recorded=True)
