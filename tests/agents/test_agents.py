import itertools
import json
import shutil

import numpy as np
import pytest
from scipy.optimize import minimize

from racktwin.agents import Constant, as_controller, best_constant, evaluate, load_policy, train
from racktwin.agents.rollouts import roll_out
from racktwin.agents.saved import Network
from racktwin.agents.sb3 import TwinVecEnv, actor_layers, make_ppo
from racktwin.envs import CoolingTask
from racktwin.envs.episodes import Episodes, load_period
from racktwin.errors import ConfigError
from racktwin.twin import Inputs, simulate
from tests.helpers import preset

TASK = CoolingTask(preset("air-12kw"))
STEADY = Inputs.build(1, it_load=0.7, dry_bulb_c=25, wet_bulb_c=18)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "ppo"
    train(TASK, load_period("air-12kw", "train")[1], steps=300_000).save(folder, TASK)
    return folder


def scores(task, inputs, *policies, **options):
    return evaluate(task, inputs, policies, **options).summary["policies"]


def test_ppo_learns_more_than_a_constant(trained):
    network = load_policy(trained, TASK)
    constant = Constant(TASK.to_action(**network.record["best_constant"]))

    result = evaluate(TASK, load_period("air-12kw", "test")[1], [constant, network]).summary
    default, fixed, learned = result["policies"]

    assert learned["objective"] < fixed["objective"] < default["objective"]
    assert result["verdict"].startswith("'ppo' beats 'constant'") and result["warnings"] == []


def test_ppo_trained_on_one_real_year_saves_energy_in_another(data):
    weather = str(data / "weather/open-meteo_US-TEX-ERCO_{}.json")
    site, training = load_period("hybrid-40kw", "train", weather=weather.format(2022))
    task = CoolingTask(site)

    default, learned = scores(
        task, load_period(site, "test", weather=weather.format(2023))[1], train(task, training, steps=200_000)
    )

    assert learned["facility_kwh"] < default["facility_kwh"] and learned["difference_interval"][1] < 0
    assert learned["work_done_share"] == pytest.approx(1)


def test_the_constant_search_is_as_good_as_scipys():
    episodes = Episodes(TASK, STEADY, step_s=900, episode_days=0.5)

    def objective(action):
        return roll_out(episodes, Constant(action), np.zeros(1), np.zeros(1, int)).objective.item()

    theirs = minimize(objective, TASK.to_action(), method="Powell", bounds=[(-1, 1)] * 7).fun

    assert objective(best_constant(TASK, STEADY).action) < 1.002 * theirs


def test_no_extreme_setting_beats_the_best_constant():
    corners = np.array(list(itertools.product([-1, 1], repeat=7)))
    candidates = np.vstack([corners, best_constant(TASK, STEADY).action])

    rollout = roll_out(
        Episodes(TASK, STEADY, 129, episode_days=0.5), Constant(candidates), np.zeros(129), np.zeros(129, int)
    )

    assert rollout.objective.argmin() == 128
    assert rollout.totals["overheat_c_h"].max() > 0


def test_a_policy_scores_the_same_in_evaluate_and_in_simulate(trained):
    network, inputs = load_policy(trained, TASK), load_period("air-12kw", "test", days=2)[1]
    first_day = evaluate(TASK, inputs, [network], episodes=2).rollouts[1].totals[0]

    series = simulate(TASK.site, inputs, controller=as_controller(TASK, network)).series

    assert series["it_kw"][:288].sum() / 12 == pytest.approx(first_day["it_kwh"], rel=1e-6)
    assert series["chiller_kw"][:288].sum() / 12 == pytest.approx(first_day["chiller_kwh"], rel=1e-4, abs=1e-3)


def test_episodes_do_not_overlap_and_equal_policies_tie():
    evaluation = evaluate(TASK, load_period("air-12kw", "test", days=10)[1], [Constant(TASK.to_action())], episodes=12)

    assert np.diff(evaluation.starts_s).min() >= evaluation.summary["episode_days"] * 86_400 - 1e-6
    assert (
        evaluation.summary["policies"][1]["difference_interval"] == [0, 0] and "tied" in evaluation.summary["verdict"]
    )


def test_scoring_on_the_training_period_or_another_site_is_flagged(trained):
    other = CoolingTask(preset("hybrid-40kw"))

    warnings = evaluate(other, load_period("hybrid-40kw", "train", days=2)[1], [load_policy(trained, other)]).summary[
        "warnings"
    ]

    assert ["built differently" in warnings[0], "flatters" in warnings[1]] == [True, True]


def test_the_saved_network_acts_as_sb3s_does():
    model = make_ppo(Episodes(TASK, STEADY, 4), {"n_steps": 16, "batch_size": 32}, TASK.to_action(), 0).learn(128)
    observations = np.random.default_rng(0).normal(size=(50, 14)).astype(np.float32)

    assert Network(actor_layers(model), {}).act(observations) == pytest.approx(
        model.predict(observations, deterministic=True)[0], abs=1e-6
    )


def test_the_vec_env_restarts_in_the_same_step_and_marks_truncation():
    env = TwinVecEnv(Episodes(TASK, STEADY, 2, episode_days=2 / 288))
    first = env.reset()

    ends = [env.step(np.ones((2, 7))) for _ in range(2)]
    observations, _, done, infos = ends[1]

    assert not ends[0][2].any() and done.all() and infos[0]["TimeLimit.truncated"]
    assert observations == pytest.approx(first) and infos[0]["terminal_observation"] != pytest.approx(first[0])


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("format", 9, "format 9"),
        ("env_id", "racktwin/Cooling-v7", "Cooling-v7"),
        ("weights_sha256", "0", "Copy both"),
        ("training", {}, "damaged"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(trained, tmp_path, key, value, words):
    shutil.copytree(trained, tmp_path / "copy")
    file = tmp_path / "copy/policy.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), key: value}))

    with pytest.raises(ConfigError, match=words):
        load_policy(tmp_path / "copy", TASK)
