"""Resets of a batch, against Gymnasium's and SB3's own batches of single envs."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from racktwin.envs import TwinEnv, TwinVectorEnv
from racktwin.errors import ConfigError
from racktwin.telemetry import load_scenario


@pytest.fixture(scope="module")
def options():
    """Episodes of four steps on a small site."""
    scenario = load_scenario("air-12kw", days=2, settings={"racks.servers": 8})
    return {"source": scenario, "step_s": 900, "episode_days": 1 / 24}


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        assert_same([ours[key] for key in theirs], list(theirs.values()))
    elif isinstance(theirs, tuple | list) or getattr(theirs, "dtype", None) == np.dtype(object):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("task", ["cooling", "scheduling", "scheduling-v1"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_and_partial_resets_equal_gymnasiums(options, task, mode):
    ours = gymnasium.make_vec("racktwin/Cooling-v0", 3, task=task, autoreset_mode=mode.value, **options)
    theirs = SyncVectorEnv([lambda: TwinEnv(task, **options)] * 3, autoreset_mode=mode)

    assert_same_through_resets(ours, theirs, mode)


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
def test_worlds_in_several_climates_equal_single_envs_in_each(mode):
    options = {"days": 2, "settings": {"racks.servers": 8}, "step_s": 900, "episode_days": 1 / 24}
    climates = ["synthetic:texas", "synthetic:california"]
    ours = TwinVectorEnv("scheduling-v1", 3, climates=climates, autoreset_mode=mode, **options)
    singles = [partial(TwinEnv, "scheduling-v1", weather=climates[at], **options) for at in (0, 1, 0)]

    assert_same_through_resets(ours, SyncVectorEnv(singles, autoreset_mode=mode), mode)


def assert_same_through_resets(ours, theirs, mode):
    resets = {
        0: (5, {}),
        6: (None, {"reset_mask": np.array([False, True, False])}),
        7: ([1, None, 2], {"reset_mask": np.array([True, True, False]), "start_s": 1800.0}),
        9: (11, {"reset_mask": np.array([True, False, False])}),
        22: (None, {}),
    }
    ended = np.zeros(3, bool)

    for step in range(28):
        if mode is AutoresetMode.DISABLED and ended.any():
            assert_same(*(env.reset(options={"reset_mask": ended}) for env in (ours, theirs)))
        if step in resets:
            assert_same(*(env.reset(seed=resets[step][0], options=dict(resets[step][1])) for env in (ours, theirs)))
        actions = np.random.default_rng(step).uniform(-1, 1, ours.action_space.shape).astype(np.float32)
        outcome = ours.step(actions)
        assert_same(outcome, theirs.step(actions))
        ended = outcome[3]

    assert ours.metadata["autoreset_mode"] is mode
    assert TwinVectorEnv.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP


def test_wrong_masks_and_modes_and_a_missing_reset_are_clear_errors(options):
    batch = TwinVectorEnv("cooling", 2, autoreset_mode="Disabled", **options)
    batch.reset(seed=0)

    for mask in ([True], [1, 0], [False, False]):
        with pytest.raises(ConfigError, match="reset_mask must hold a bool for each of the 2"):
            batch.reset(options={"reset_mask": np.array(mask)})
    with pytest.raises(ConfigError, match="autoreset is disabled"):
        for _ in range(5):
            batch.step(batch.action_space.sample())
    with pytest.raises(ConfigError, match="SameStep"):
        TwinVectorEnv("cooling", 2, autoreset_mode="same_step", **options)


@pytest.mark.slow
def test_options_hold_for_the_next_reset_as_in_sb3(options):
    from stable_baselines3.common.vec_env import DummyVecEnv

    from racktwin.agents.sb3 import TwinVecEnv

    both = TwinVecEnv(TwinVectorEnv("cooling", 2, **options)), DummyVecEnv([lambda: TwinEnv("cooling", **options)] * 2)
    for env in both:
        env.seed(3)
        env.reset()

    for given in ({"start_s": 2700.0}, [{}, {"start_s": 900.0}]):
        for env in both:
            env.set_options(given)
        # An episode's end does not use them up.
        for _ in range(5):
            assert_same(*(env.step(np.zeros((2, *env.action_space.shape), np.float32))[:3] for env in both))
        for _ in range(2):
            assert_same(*((env.reset(), env.reset_infos) for env in both))

    both[0].set_options({"begin": 0})
    with pytest.raises(ConfigError, match="'begin' is not an option"):
        both[0].reset()


@pytest.mark.parametrize("name", ["Placement-v0", "Placement-v1"])
def test_placement_gives_the_same_on_any_number_of_threads(name, threads):
    batch, results = gymnasium.make_vec(f"racktwin/{name}", 70, days=20), []
    for count in (1, 2):
        threads(count)
        batch.reset(seed=0), batch.action_space.seed(0)
        results.append([one.tobytes() for _ in range(6) for one in batch.step(batch.action_space.sample())[:2]])
    assert results[0] == results[1]
    assert len(batch.episodes.multisite._parts[0]._parts) == 2
