"""Saving and restoring, against a deep copy made at the same moment."""

import copy
import pickle

import numpy as np
import pytest

from racktwin.envs import TwinEnv, TwinVectorEnv
from racktwin.errors import ConfigError
from racktwin.twin.engine.state.world import OF_A_WORLD

BUSY = {"days": 6, "load": 1.3, "episode_days": 0.25, "step_s": 1800}
FAILING = {"settings": {"faults.servers": True, "racks.servers": 16}}


def play(env, steps, seed):
    """Return all that so many random steps give, through the ends of episodes."""
    rng, seen = np.random.default_rng(seed), []
    for _ in range(steps):
        seen.append(env.step(rng.uniform(-1, 1, env.action_space.shape).astype(np.float32)))
        if isinstance(env, TwinEnv) and seen[-1][3]:
            seen.append(env.reset())
    return seen


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("cooling", {}),
        ("scheduling", {}),
        ("scheduling-v1", {}),
        pytest.param("placement", {"pausing": True}, marks=pytest.mark.slow),
        pytest.param("placement-v1", {"pausing": True}, marks=pytest.mark.slow),
    ],
)
def test_a_state_can_be_restored_many_times_even_from_other_episodes(task, options):
    env = TwinEnv(task, **BUSY, **FAILING, **options)
    env.reset(seed=1)
    steps = env.episodes.length + 5
    seen = play(env, 7, 0)[-1][0]
    state, expected = env.save_state(), play(copy.deepcopy(env), steps, 1)

    for seed in (2, 3):
        play(env, steps, seed), env.reset(seed=seed), play(env, 3, seed)

        np.testing.assert_array_equal(env.restore_state(state), seen)
        np.testing.assert_equal(play(env, steps, 1), expected)
    assert env.np_random_seed == 1


def test_nothing_that_a_state_leaves_out_is_read_again():
    """Every array is wiped before the restore, while the queue is long."""
    env = TwinEnv("scheduling", **BUSY | {"episode_days": 4, "load": 2}, **FAILING)
    env.reset(seed=0), play(env, 120, 0)
    state, expected, arrays = env.save_state(), play(copy.deepcopy(env), 100, 1), env.episodes.twin.state
    assert env.episodes.readings["jobs_queued"] > 10

    for name in OF_A_WORLD:
        getattr(arrays, name).reshape(-1).view(np.uint8).fill(0)
    env.restore_state(state)

    assert env.episodes.twin.state is arrays
    np.testing.assert_equal(play(env, 100, 1), expected)


def test_a_state_from_the_end_of_an_episode_has_ended():
    env = TwinEnv("scheduling", **BUSY, **FAILING)
    env.reset(seed=0)
    last = [env.step(env.task.to_action())[0] for _ in range(12)][-1]
    state, following = env.save_state(), env.reset()

    np.testing.assert_array_equal(env.restore_state(state), last)
    with pytest.raises(ConfigError, match="Call reset"):
        env.step(env.task.to_action())
    np.testing.assert_equal(env.reset(), following)


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"climates": ["synthetic:texas", None]}, marks=pytest.mark.slow)], ids=["one", "two"]
)
def test_a_batch_goes_back_to_worlds_that_were_reset_at_different_times(options):
    batch = TwinVectorEnv("scheduling-v1", 3, **BUSY, **FAILING, **options)
    batch.reset(seed=0), play(batch, 3, 0)
    together = batch.save_state(), play(copy.deepcopy(batch), 15, 1)
    batch.reset(options={"reset_mask": np.array([False, True, True])}), play(batch, 4, 0)
    apart = batch.save_state(), play(copy.deepcopy(batch), 15, 1)

    for state, expected in (apart, together, apart):
        batch.restore_state(state)

        np.testing.assert_equal(play(batch, 15, 1), expected)


@pytest.mark.slow
def test_the_vec_env_of_sb3_saves_too():
    from racktwin.agents.sb3 import TwinVecEnv

    env, actions = TwinVecEnv(TwinVectorEnv("scheduling", 2, **BUSY, **FAILING), terms=True), np.zeros((2, 7))
    first = env.reset()
    state, expected = env.save_state(), [env.step(actions) for _ in range(15)]

    np.testing.assert_array_equal(env.restore_state(state), first)
    np.testing.assert_equal([env.step(actions) for _ in range(15)], expected)


def test_a_state_fits_its_env_and_copies_of_it_but_no_other():
    env, other = (TwinEnv("cooling", days=1) for _ in range(2))
    first = env.reset(seed=0)[0]
    copied, state = pickle.loads(pickle.dumps(env)), pickle.loads(pickle.dumps(env.save_state()))
    copied.reset(seed=1)

    np.testing.assert_array_equal(copied.restore_state(state), first)
    with pytest.raises(ConfigError, match="saved by another env"):
        other.restore_state(state)
    with pytest.raises(ConfigError, match="not a dict"):
        env.restore_state({})
