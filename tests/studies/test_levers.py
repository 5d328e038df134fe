"""Placement in `simulate` and `compare`, alone and with the other policies."""

import numpy as np
import pandas as pd
import pytest

from racktwin.agents import shipped_policy
from racktwin.agents.safety import SafetyShield
from racktwin.envs.placement.task import PlacementTaskV1
from racktwin.errors import ConfigError
from racktwin.studies import compare, run_scenario
from racktwin.studies.runs import combined
from racktwin.telemetry import load_scenario

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scenario():
    return load_scenario("three-sites", days=3)


def test_simulate_meters_what_the_env_does(scenario):
    task = PlacementTaskV1.from_scenario(scenario)[0]
    episodes, shield, kg = task.episodes(scenario, episode_days=3), SafetyShield(task, shipped_policy(task)), 0.0
    episodes.reset(0.0, np.zeros(1, int))
    shield.start(episodes)
    for _ in range(72):
        episodes.step(shield.act(episodes.observe()))
        kg += episodes.site_readings["co2e_kg"][0]

    runs = run_scenario(scenario, policy="placement:shipped")

    # Jobs that are carried in begin five minutes later here, which changes a few choices.
    assert sum(run.summary["co2e_kg"] for run in runs.values()) == pytest.approx(kg.sum(), rel=0.005)


@pytest.mark.parametrize("local", [[], ["scheduling:shipped", "cooling:shipped"], ["dispatch:shipped"]])
def test_every_job_is_at_one_site_and_the_accounts_add_up(scenario, local):
    at_home = pd.concat([run.jobs for run in run_scenario(scenario).values()])

    runs = run_scenario(scenario, policy=["placement:shipped", *local])

    jobs, total = pd.concat([run.jobs for run in runs.values()]), combined(runs)
    submitted, expected = (one.dropna(subset="wait_s") for one in (jobs, at_home))
    assert sorted(submitted["submit"]) == sorted(expected["submit"]) and submitted["wait_s"].mean() > 1800
    assert sum(total["gpu_hours_by_type"].values()) == pytest.approx(jobs["gpu_hours"].sum())
    assert total["max_wait_s"] <= 3 * 86_400 and total["energy_balance_error"] < 1e-6
    for run in runs.values():
        assert run.teams["facility_kwh"].sum() == pytest.approx(run.summary["facility_kwh"], rel=1e-6)
        assert (len(run.series), run.summary["end"]) == (3 * 288, scenario.end.isoformat())


def test_each_lever_is_added_to_those_before_it(scenario):
    policies = ["cooling:shipped", "scheduling:shipped", "placement:rule"]

    whole = compare(scenario, policy=policies, settings={"scheduler.gpu_cap_w": 600}).summary

    levers = whole["levers"]
    assert [one["lever"] for one in levers] == ["the changed site", *reversed(policies)]
    assert sum(one["co2e_share"] for one in levers) == pytest.approx(whole["change"]["equal_work_co2e_kg"]["share"])
    site, placing, scheduling, cooling = levers
    assert site["energy_share"] < 0 and 0 > cooling["energy_share"] > scheduling["energy_share"]
    assert placing["delay_s"] > 1800 > abs(site["delay_s"])


def test_the_command_says_what_each_adds(racktwin, tmp_path):
    line = "simulate three-sites --days 1 --policy placement:optimiser --policy cooling:shipped"

    printed = racktwin(line)

    assert "What each adds" in printed and "or at another if that is full" in printed
    assert "What each policy adds" in (tmp_path / "runs/simulate/report.html").read_text(encoding="utf-8")


def test_two_placement_policies_are_refused(scenario):
    with pytest.raises(ConfigError, match="at most one policy for each task"):
        run_scenario(scenario, policy=["placement:rule", "placement:shipped"])


@pytest.mark.parametrize("policy", [[], ["dispatch:shipped"]])
def test_a_run_above_its_limit_suggests_no_policy_that_it_has(write, policy):
    text = 'sites = [{ site = "hybrid-40kw" }]\npower_limits = [{ kw = 10, at = "1970-01-01" }]'

    (run,) = run_scenario(load_scenario(write(text, "tight.toml"), days=0.05), policy=policy).values()

    said = " ".join(run.summary["warnings"])
    assert "above its power limit" in said and ("try --policy dispatch:shipped" in said) == (not policy)
