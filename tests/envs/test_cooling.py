import copy
import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env

import racktwin.envs
from racktwin.errors import ConfigError
from racktwin.twin import Inputs, meter
from tests.helpers import ROOT

ENV = "racktwin/Cooling-v0"
RECORDED_RETURN = -128.995
RECORDED_OBSERVATION = [
    0.332,
    0.429,
    0.677,
    0.713,
    -0.982,
    0.315,
    -0.395,
    -0.339,
    -0.32,
    -0.765,
    -0.931,
    -0.773,
    0.147,
    -0.06,
]
SHORT = {"days": 5, "episode_days": 0.1}


def actions(count, *shape):
    return np.random.default_rng(0).uniform(-1, 1, (count, *shape, 7)).astype(np.float32)


def test_it_passes_both_checkers_and_renders():
    env = gymnasium.make(ENV, render_mode="rgb_array", **SHORT).unwrapped
    check_env(env)
    sb3_check_env(env)

    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 3


def test_a_batch_equals_its_single_envs_across_resets():
    batch = gymnasium.make_vec(ENV, 3, **SHORT)
    singles = gymnasium.make_vec(ENV, 3, vectorization_mode="sync", **SHORT)
    assert isinstance(batch, racktwin.envs.CoolingVectorEnv)
    np.testing.assert_allclose(batch.reset(seed=0)[0], singles.reset(seed=0)[0], atol=1e-6)

    for action in actions(70, 3):
        ours, theirs = batch.step(action), singles.step(action)

        for got, expected in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-6)
        assert ours[4].keys() == theirs[4].keys()


def test_seed_zero_is_a_seed_and_envs_share_nothing():
    one, two = gymnasium.make(ENV, **SHORT), gymnasium.make(ENV, **SHORT)
    first = one.reset(seed=0)[0]
    one.step(actions(1)[0])

    assert (two.reset(seed=0)[0] == first).all() and (two.reset(seed=1)[0] != first).any()


def test_it_copies_and_pickles_in_mid_episode():
    env = gymnasium.make(ENV, settings={"faults.servers": True}, **SHORT)
    env.reset(seed=1)
    env.step(actions(1)[0])

    def rest(env):
        return [env.step(action)[1] for action in actions(20)], env.reset()[0].tolist()

    assert rest(copy.deepcopy(env)) == rest(pickle.loads(pickle.dumps(env))) == rest(env)


def test_changing_the_future_changes_no_observation():
    env = racktwin.envs.CoolingEnv(days=2, episode_days=1)
    known = env.twin.inputs
    outside, later = known.outside.copy(), known.jobs["submit_s"] >= 6000
    outside["wet_bulb_c"][20:] -= 10
    other = racktwin.envs.CoolingEnv(inputs=replace(known, outside=outside, jobs=known.jobs[~later]), episode_days=1)

    seen = [[e.reset(seed=0, options={"start_s": 0})[0], *(e.step(a)[0] for a in actions(21))] for e in (env, other)]

    assert np.array_equal(seen[0][:21], seen[1][:21]) and not np.array_equal(seen[0][21], seen[1][21])


def test_training_and_test_are_different_years_and_jobs():
    train, test = (racktwin.envs.CoolingEnv(part=part).twin.inputs for part in ("train", "test"))

    assert train.end <= test.start and not set(train.jobs["id"]) & set(test.jobs["id"])


def test_the_reward_is_the_meters_and_its_terms_add_up():
    env = racktwin.envs.CoolingEnv(inputs=Inputs.build(1, it_load=0.8), weights={"water": 0.02})
    env.reset(seed=0)
    observation, reward, _, _, info = env.step(env.task.to_action())
    total, unit_kwh = meter.totals(env.twin.readings), 0.1 * 1361.56 / 12

    assert reward == pytest.approx(sum(info.values()))
    assert info["water"] == pytest.approx(-0.02 * total["water_l"] / unit_kwh)
    # 128 hosts at 1.14 kW, 1,024 GPUs at 574 W and 56 kW of network are beyond any setpoint's reach.
    assert info["energy"] == pytest.approx(
        -(total["facility_kwh"] - (145.92 + 587.776 + 55.96) / 12) / unit_kwh, rel=1e-4
    )
    assert env.task.named(observation)["wet_bulb_c"] == pytest.approx(15, abs=1e-4)


def test_a_user_can_supply_the_reward():
    env = gymnasium.make(ENV, reward=lambda readings: -readings["co2e_kg"], **SHORT)
    env.reset(seed=0)

    assert env.step(actions(1)[0])[1] == -env.unwrapped.twin.readings["co2e_kg"].item() < 0


def test_a_scenarios_faults_reach_the_env():
    env = racktwin.envs.CoolingEnv(ROOT / "examples/outage.toml", episode_days=0.1)
    env.reset(options={"start_s": (2 * 24 + 19) * 3600.0})
    env.step(env.task.to_action())

    assert env.twin.readings["generator_kwh"].item() > 0


@pytest.mark.parametrize("action", [np.full(7, np.nan), np.zeros(6)])
def test_a_bad_action_is_a_clear_error(action):
    env = racktwin.envs.CoolingEnv(**SHORT)
    env.reset(seed=0)

    with pytest.raises(ConfigError, match="7 numbers"):
        env.step(action)


def test_recorded_trajectory():
    """Guards the id's version: if this moves, either mend a physics error on purpose or add a new id."""
    env = gymnasium.make(ENV)
    env.reset(seed=0)

    steps = [env.step(action) for action in actions(100)]

    assert sum(step[1] for step in steps) == pytest.approx(RECORDED_RETURN, rel=1e-4)
    assert steps[-1][0].tolist() == pytest.approx(RECORDED_OBSERVATION, abs=2e-3)
