"""Tasks written outside the package work wherever a built-in one does."""

import copy
import json
import pickle
import runpy
from typing import ClassVar

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from racktwin.agents import Constant, Controller, evaluate, load_policy, rival, save_policy, shipped_policy, train, tune
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.envs import (
    CoolingTask,
    PlacementTask,
    SchedulingTask,
    SiteTask,
    TwinEnv,
    TwinVectorEnv,
    Variable,
    load_task,
)
from racktwin.envs.factory import LATER_VERSIONS, TASKS
from racktwin.envs.settings import settings_of
from racktwin.errors import ConfigError
from racktwin.report import evaluation_report
from racktwin.twin import Inputs, simulate
from tests.commands import forked
from tests.helpers import ROOT, small_site

DroughtTask = runpy.run_path(f"{ROOT}/examples/own_task.py")["DroughtTask"]
QUICK = {
    "validation_episodes": 2,
    "validation_days": 0.25,
    "episode_days": 0.25,
    "tuning": {"candidates": 6, "episodes": 2, "days": 0.25, "rounds": 14},
    "ppo": {"steps": 2000, "worlds": 8, "n_steps": 4, "batch_size": 32},
}


class Bare(SiteTask):
    """No name, rule, optimiser, limit or weights."""

    observations = (Variable("wet_bulb_c", -5, 27), Variable("facility_share", 0, 2))
    actions = (Variable("chilled_water_c", 5, 20),)
    terms: ClassVar = {"cooling": ("cooling_kwh",)}
    settings = QUICK


class TwoSetpoints(CoolingTask):
    name = "two setpoints"
    actions = (Variable("tower_effort", 0.2, 1), Variable("chilled_water_c", 5, 20))
    observations = (*CoolingTask.observations, Variable("carbon_g_per_kwh", 0, 800))
    terms: ClassVar = CoolingTask.terms | {"carbon": ("co2e_kg",)}
    settings = QUICK


class CapsOnly(SchedulingTask):
    name = "caps only"
    actions = (Variable("cap_finetune", 0.5, 1), Variable("cap_pretrain", 0.5, 1))
    observations = SchedulingTask.observations[::-1]
    settings = QUICK


class Patient(PlacementTask):
    name = "patient"
    actions = (Variable("delay_price", 0, 1), Variable("carbon_weight", 0, 2))
    optimiser = None
    settings = QUICK


def small(kind, **options):
    if issubclass(kind, PlacementTask):
        return load_task(kind, days=4, settings={"racks.servers": 8}, **options)
    return load_task(kind, small_site(8), days=4, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Bare, TwoSetpoints, CapsOnly, Patient])
def test_it_is_trained_saved_scored_and_reported(kind, tmp_path):
    task, period = small(kind)
    save_policy(train(task, period), tmp_path)
    agent = load_policy(tmp_path, task)
    baselines = [rival(task, agent.record["rivals"], baseline) for baseline in agent.record["rivals"]]

    evaluation = evaluate(*small(kind, part="test"), [*baselines, agent], episodes=2, shifts=kind is Bare)

    kinds = [policy["kind"] for policy in evaluation.summary["policies"]]
    assert ("rule" in kinds, "optimiser" in kinds) == (kind.rule is not None, kind.optimiser is not None)
    assert "learned" in kinds and evaluation.summary["env_id"] is None and shipped_policy(task) is None
    assert f"{kind.name.capitalize()} policies" in evaluation_report(evaluation)
    assert len(evaluation.transitions().filter(like="action.").columns) == task.action_space.shape[0]


def test_tuning_finds_what_physics_says():
    """Warmer water saves the chillers' work, and nothing else is priced."""
    task, period = small(Bare)

    assert tune(task, period)["constant"]["chilled_water_c"] > task.default_controls()["chilled_water_c"] + 3
    with pytest.raises(ConfigError, match="Bare task has no rule"):
        tune(task, period, only="rule")


@pytest.mark.parametrize("kind", [Bare, TwoSetpoints, CapsOnly])
def test_it_is_an_env_alone_and_in_a_batch(kind):
    env, batch = TwinEnv(kind, small_site(), days=3), TwinVectorEnv(kind, 2, small_site(), days=3)
    check_env(env, skip_render_check=True)
    env.reset(seed=1), batch.reset(seed=0)
    action = env.action_space.sample()

    for copied in (copy.deepcopy(env), env):
        assert copied.step(action)[1] != 0
    assert env.step(action)[0] == pytest.approx([batch.step([action, action]) for _ in range(2)][-1][0][1])


def test_actions_and_observations_are_found_by_name_in_any_order():
    own, whole = (gymnasium.make("racktwin/Scheduling-v0", task=kind, days=3) for kind in (CapsOnly, SchedulingTask))
    seen = []
    for env in (own, whole):
        env.reset(seed=0)
        task = env.unwrapped.task
        seen.append(task.named(env.step(task.to_action(cap_pretrain=0.6, cap_finetune=0.9))[0]))
    controls = pickle.loads(pickle.dumps(own.unwrapped.episodes.twin)).controls

    assert seen[0] == seen[1]
    assert controls[["cap_pretrain", "cap_finetune", "cap_inference"]].item() == pytest.approx((0.6, 0.9, 1))


def test_its_own_limit_and_rule_keep_a_reckless_policy_safe():
    task, inputs = DroughtTask(small_site()), Inputs.build(0.5, it_load=1.0)
    reckless = Constant(task.to_action(supply_air_c=30, chilled_water_c=25))
    controller = Controller(task, reckless)

    guarded = simulate(task.site, inputs, controller=controller).series["max_inlet_c"]
    alone = simulate(task.site, inputs, controller=lambda twin: task.apply(twin, reckless.action[None])).series

    assert controller.fallback_share > 0.1 and guarded.mean() < 30 < alone["max_inlet_c"].mean()


def test_its_constructor_gets_its_own_options():
    task, _ = load_task(DroughtTask, kwh_per_litre=0.7, weights={"energy": 2}, days=1)

    assert (task.weights["water"], task.weights["energy"], task.site.name) == (0.7, 2, "air-12kw")


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"terms": {}}, "needs `observations`, `actions` and `terms`"),
        ({"terms": {"water": ("water_litres",)}}, "Did you mean 'water_l'"),
        ({"terms": {"water": "water_l"}}, "must be a tuple"),
        ({"constraints": ("overheat_ch",)}, "Did you mean 'overheat_c_h'"),
        ({"constraints": "water_l"}, "must be a tuple"),
        ({"actions": (Variable("suply_air_c", 15, 30),)}, "override `apply`.*Did you mean 'supply_air_c'"),
        ({"actions": (Variable("air_flow", 0, 1),)}, "only from 0.5 to 2"),
        ({"actions": (Variable("air_flow", 1, 1),)}, "low below its high"),
        ({"observations": (Variable("moon", 0, 1),)}, "override `observe`"),
        ({"rule": CoolingTask.rule}, "reads 'it_share', which the task does not observe"),
        ({"settings": {"tunning": {}}}, "Did you mean 'tuning'"),
        ({"settings": {"group": 7}}, "multiple of a group"),
    ],
)
def test_a_mistake_in_a_task_is_named(declared, words):
    with pytest.raises(ConfigError, match=words):
        tune(*small(type("Mistaken", (Bare,), declared), it_load=0.5))


def test_an_instance_is_not_a_class():
    with pytest.raises(ConfigError, match="subclass of SiteTask"):
        load_task(Bare(small_site()))


@pytest.mark.parametrize("folder", sorted(SHIPPED.iterdir()), ids=lambda folder: folder.name)
def test_a_built_in_task_has_the_settings_that_its_shipped_policy_was_trained_with(folder):
    described = json.loads((folder / "policy.json").read_text())

    (kind,) = (kind for kind in (TASKS | LATER_VERSIONS).values() if kind.env_id == described["env_id"])
    settings = settings_of(kind)

    unused = {"ppo", "sac", "es"} - {described["training"]["algorithm"]}
    assert described["training"]["settings"] == {key: value for key, value in settings.items() if key not in unused}


@pytest.mark.slow
def test_the_example_beats_the_design_setpoints(tmp_path):
    done = forked("20000", tmp_path, ROOT / "examples/own_task.py")
    objectives = {line[:20].strip(): float(line[20:30].replace(",", "")) for line in done.stdout.splitlines()[:5]}

    assert max(objectives["PPO"], objectives["MPC"]) < 0.99 * objectives["site's settings"], done.stderr
