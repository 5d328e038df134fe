"""Scheduling-v1 and Placement-v1: no true durations, and no drain in the last reward."""

import re

import gymnasium
import numpy as np
import pytest

from racktwin.agents import Constant, load_policy, shipped_policy
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.agents.rollouts import roll_out
from racktwin.envs import TwinEnv, load_task
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs
from tests.helpers import ROOT, job_table, small_site

HOUR = 3600.0


def episode(env, seed=0, **controls):
    env.reset(seed=seed)
    steps = [env.step(env.unwrapped.task.to_action(**controls))]
    while not steps[-1][3]:
        steps.append(env.step(env.unwrapped.task.to_action(**controls)))
    return steps


@pytest.mark.parametrize(("version", "leaks"), [("v0", True), ("v1", False)])
@pytest.mark.parametrize(
    ("name", "holding"), [("Scheduling", {"admit_share": 0}), ("Placement", {"carbon_weight": 1, "delay_price": -1})]
)
def test_a_job_that_has_not_ended_does_not_show_how_long_it_will_last(name, holding, version, leaks):
    """It asks for two hours, comes five minutes before the step ends, and lasts for 20 minutes or for 100."""

    def seen(minutes):
        inputs = Inputs.build(1, jobs=job_table((HOUR - 300, 60 * minutes, 8, 2 * HOUR)))
        source = Scenario({"a": (small_site(2), inputs)}, longest_job_s=2 * HOUR)
        env = gymnasium.make(f"racktwin/{name}-{version}", source=source, step_s=HOUR)
        env.reset(seed=0)
        return env.step(env.unwrapped.task.to_action(**holding))[0]

    assert (seen(20) != seen(100)).any() == leaks


@pytest.fixture
def backlog():
    """One server, and two jobs of 10 h that each fill it. At 6 h the second has 4 h to wait, and will end late."""
    jobs = job_table((0, 10 * HOUR, 8), (0, 10 * HOUR, 8), slack_s=11 * HOUR)
    return {"source": small_site(1), "inputs": Inputs.build(0.25, jobs=jobs)}


@pytest.mark.parametrize(("reward", "per_job_h"), [(None, None), (lambda r: -r["delay_job_h"], -1.0)])
def test_the_drain_moves_from_the_last_reward_to_the_last_info(backlog, reward, per_job_h):
    old, new = (episode(TwinEnv(task, reward=reward, **backlog)) for task in ("scheduling", "scheduling-v1"))
    _, last, terminated, _, info = new[-1]

    assert [step[1] for step in old[:-1]] == [step[1] for step in new[:-1]]
    assert last == pytest.approx(new[-2][1], rel=0.01) and not terminated
    assert info["drain_reward"] < 10 * last < 0 and last + info["drain_reward"] == pytest.approx(old[-1][1])
    assert (info["delay_job_h"], info["drain_delay_job_h"]) == pytest.approx((1 / 12, 4), abs=1e-3)
    assert (info["jobs_late"], info["drain_jobs_late"], old[-1][4]["jobs_late"]) == (0, 1, 1)
    assert "drain_reward" not in new[-2][4] | old[-1][4]
    assert reward is None or info["drain_reward"] == pytest.approx(4 * per_job_h, abs=1e-3)


def test_a_rollout_is_still_charged_for_the_drain(backlog):
    def rollout(name):
        task, inputs = load_task(name, **backlog)
        return roll_out(task.episodes(inputs), Constant(task.to_action()), np.zeros(1), np.zeros(1, int))

    old, new = rollout("scheduling"), rollout("scheduling-v1")

    assert new.objective == old.objective and new.totals["delay_job_h"] == pytest.approx(10, abs=1e-3)


def test_inputs_given_to_the_task_later_go_by_requested_times_too(backlog):
    task = load_task("scheduling-v1", **backlog)[0]

    inputs = task.episodes(Inputs.build(1, jobs=job_table((0, 60, 1, HOUR)))).period

    assert inputs.may_wait_s.tolist() == [24 * HOUR]


def test_the_scheduling_policy_shipped_for_v0_loads():
    assert shipped_policy(load_task("scheduling-v1", days=1)[0]) is not None


@pytest.mark.parametrize("pausing", [False, True])
def test_placement_has_a_shipped_policy_of_its_own(pausing):
    assert shipped_policy(load_task("placement-v1", days=1, pausing=pausing)[0]).misfits() == []


def test_a_placement_policy_of_v0_sets_the_same_prices_in_v1():
    old, new = (load_task(name, days=1)[0] for name in ("placement", "placement-v1"))
    seen = np.random.default_rng(0).uniform(-1, 1, (1, *old.observation_space.shape)).astype(np.float32)

    policy = load_policy(SHIPPED / "placement-hybrid-40kw", new)

    before, after = old.to_controls(shipped_policy(old).act(seen)), new.to_controls(policy.act(seen))
    del before["overbooking"]
    assert after == pytest.approx(before | {"short_delay_price": 0, "last_minute_price": 0}, abs=1e-9)
    assert "Placement-v0" in policy.misfits()[0]


@pytest.mark.slow
def test_the_manuals_reward_does_not_pay_for_holding_jobs_back():
    shown = re.search(r"reward=(lambda r: .*?),?\n", (ROOT / "docs/envs.md").read_text(encoding="utf-8"))[1]

    def gains(reward):
        env = TwinEnv("scheduling-v1", days=30, reward=reward)
        returns = [[sum(s[1] for s in episode(env, seed, admit_share=a)) for a in (1, 0.5, 0)] for seed in range(4)]
        return np.array(returns)[:, 1:] - np.array(returns)[:, :1]

    assert (gains(eval(shown)) < 0).all()
    assert gains(lambda r: -r["co2e_kg"]).mean() > 0
