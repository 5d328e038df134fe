import runpy
import sys

import numpy as np
import pytest

from racktwin.agents import Constant, Controller, evaluate, load_policy, rival, shipped_policy
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.envs import TwinEnv, load_task
from racktwin.envs.episodes import Episodes
from racktwin.errors import ConfigError
from racktwin.twin import simulate
from tests.helpers import ROOT


@pytest.mark.parametrize("name", ["cooling", "scheduling"])
def test_a_policy_scores_the_same_in_evaluate_and_in_simulate(name):
    task, inputs = load_task(name, "air-12kw", "test", days=2)
    first_day = evaluate(task, inputs, [shipped_policy(task)], episodes=2).rollouts[1].steps["readings"][0]

    series = simulate(task.site, inputs, controller=Controller(task, shipped_policy(task))).series

    assert series["it_kw"][:288].sum() / 12 == pytest.approx(first_day["it_kwh"].sum(), rel=1e-6)
    assert series["chiller_kw"][:288].sum() / 12 == pytest.approx(first_day["chiller_kwh"].sum(), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", ["cooling", "placement"])
@pytest.mark.slow
def test_episodes_do_not_overlap_and_equal_policies_tie(name):
    task, period = load_task(name, part="test", days=30)

    evaluation = evaluate(task, period, [Constant(task.to_action())], bound=False)
    summary = evaluation.summary

    assert summary["episodes"] == 12 and np.diff(evaluation.starts_s).min() >= summary["episode_days"] * 86_400 - 1e-6
    assert summary["policies"][1]["difference_interval"] == [0, 0] and "tied" in summary["verdict"]


def test_it_says_so_when_a_rule_wins():
    task, inputs = load_task("cooling", part="test", days=12)
    idle = Constant(task.to_action(liquid_flow=0.9), "agent", "learned")

    verdict = evaluate(task, inputs, [idle, rival(task, shipped_policy(task).record["rivals"], "rule")]).summary[
        "verdict"
    ]

    assert verdict.startswith("No learned policy wins: the rule 'wet-bulb reset' beats 'agent'")


def test_scoring_on_another_site_or_for_another_objective_is_flagged():
    task, inputs = load_task("scheduling", "air-12kw", days=2, objective="cost")

    warnings = evaluate(task, inputs, [load_policy(SHIPPED / "scheduling-hybrid-40kw", task)]).summary["warnings"]

    assert ["built differently" in warnings[0], "another objective" in warnings[1]] == [True, True]


def test_a_policy_that_never_met_pausing_says_so():
    plain, pausing = (shipped_policy(load_task("placement", days=2, pausing=on)[0]) for on in (False, True))

    assert plain.misfits() == []
    assert ["trained without pausing" in warning for warning in pausing.misfits()] == [True]


def test_scoring_on_the_training_period_is_flagged(data):
    task, inputs = load_task(
        "cooling", weather=data / "weather/open-meteo_US-TEX-ERCO_2022.json", start="2022-03-01", days=2
    )

    assert "2 days of these very inputs" in evaluate(task, inputs, [shipped_policy(task)]).summary["warnings"][0]


def test_each_shift_changes_what_it_says():
    task, inputs = load_task("scheduling", part="test", days=8)

    summary = evaluate(task, inputs, episodes=4, shifts=True).summary
    usual, shifted = summary["policies"][0], {shift["name"]: shift["policies"][0] for shift in summary["shifts"]}

    assert (
        shifted["heat wave"]["cooling_kwh"] > usual["cooling_kwh"] and shifted["grid request"]["fallback_share"] > 0.1
    )
    assert shifted["other grid"]["co2e_kg"] < 0.8 * usual["co2e_kg"]
    assert list(shifted) == ["heat wave", "failed chiller", "worse forecast", "other grid", "grid request"]


@pytest.mark.slow
def test_a_worse_forecast_costs_placement_carbon():
    task, period = load_task("placement", part="test", days=24)

    summary = evaluate(task, period, [shipped_policy(task)], episodes=6, shifts=True, bound=False).summary
    worse = next(shift for shift in summary["shifts"] if shift["name"] == "worse forecast")

    assert worse["policies"][0]["co2e_kg"] == pytest.approx(summary["policies"][0]["co2e_kg"], rel=1e-4)
    assert worse["policies"][1]["co2e_kg"] > summary["policies"][1]["co2e_kg"]


@pytest.mark.slow
def test_the_planner_lies_between_the_shipped_placer_and_hindsight():
    task, period = load_task("placement-v1", part="test", days=12)

    summary = evaluate(task, period, [shipped_policy(task)], episodes=2).summary

    _, shipped, bound = summary["policies"]
    assert 0 < shipped["carbon_saving"] < summary["planner"]["carbon_saving"] < bound["carbon_saving"]
    assert shipped["share_of_bound"] < shipped["share_of_planner"] < 1 < bound["share_of_planner"]


def test_exported_rollouts_replay_in_the_env():
    task, inputs = load_task("scheduling", part="test", days=1)
    rows = (
        evaluate(task, inputs, [shipped_policy(task)], episodes=2)
        .transitions()
        .query("policy == 'shipped' and episode == 1")
    )
    env = TwinEnv("scheduling", inputs=inputs, episode_days=0.5)
    env.reset(options={"start_s": (rows["time"].iloc[0] - inputs.start).total_seconds()})

    steps = [env.step(action) for action in rows.filter(regex=r"^action\.").to_numpy()]

    assert [step[1] for step in steps] == pytest.approx(rows["reward"].tolist(), abs=1e-3)
    assert steps[-1][0] == pytest.approx(rows.filter(regex=r"^next\.").iloc[-1].to_numpy(), abs=1e-3)
    assert rows["truncated"].tolist() == [step[3] for step in steps]


@pytest.mark.parametrize(
    ("policy", "words"), [(object(), "has a `name`"), (Constant(np.zeros(3), "mine"), "mine: Each world's action is 7")]
)
def test_a_malformed_policy_is_a_clear_error(policy, words):
    with pytest.raises(ConfigError, match=words):
        evaluate(*load_task("cooling", days=1), [policy])


@pytest.mark.slow
@pytest.mark.parametrize(("example", "name"), [("stock_ppo.py", "stock PPO"), ("own_policy.py", "night shift")])
def test_the_examples_run(example, name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [example, "4096"])

    runpy.run_path(str(ROOT / "examples" / example))

    assert name in capsys.readouterr().out


def test_a_policy_that_reads_the_future_is_marked_and_cannot_win():
    task, inputs = load_task("cooling", part="test", days=2)

    class Keeper(Constant):
        def start(self, episodes):
            assert isinstance(episodes, Episodes)
            self.episodes, self.worlds = episodes, episodes.worlds

    class Peeker(Keeper):
        def act(self, observations):
            self.weather = self.episodes.period.outside
            return super().act(observations)

    policies = [Keeper(task.to_action(liquid_flow=0.9), "fair"), Peeker(task.to_action(liquid_flow=0.6), "peeker")]
    summary = evaluate(task, inputs, policies, episodes=2).summary

    assert [row["saw_future"] for row in summary["policies"]] == [False, False, True]
    assert "peeker" in summary["warnings"][0] and "peeker" not in summary["verdict"]
