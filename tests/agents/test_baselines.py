"""The rivals are strong, the safety layer works, and the benchmark cannot be gamed."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from racktwin.agents import Constant, Controller, evaluate, rival, shipped_policy, tune
from racktwin.agents.evaluation.planner import plan
from racktwin.agents.rollouts import roll_out
from racktwin.envs import CoolingTask, load_task
from racktwin.envs.episodes import changed
from racktwin.envs.multisite.state import Place
from racktwin.envs.placement.linear_program import JobClass, PlacementLp, job_classes
from racktwin.twin import Inputs, simulate
from tests.helpers import preset

COOLING = CoolingTask(preset("air-12kw"))
STEADY = Inputs.build(1, it_load=0.7, dry_bulb_c=25, wet_bulb_c=18)
ZERO = np.zeros(1, int)


def shipped_rival(task, kind):
    return rival(task, shipped_policy(task).record["rivals"], kind)


def unguarded(episodes, actions):
    """Return each world's objective under a constant action, as the bare env scores it."""
    episodes.reset(episodes.latest_start_s / 2 // 3600 * 3600, 0)
    objective = 0.0
    while not episodes.ended:
        episodes.step(actions)
        objective += episodes.task.objective_terms(episodes.readings).sum(axis=1)
    return objective + (
        0 if episodes.left_behind is None else episodes.task.objective_terms(episodes.left_behind).sum(axis=1)
    )


def cheats(task):
    if task.name == "cooling":
        return [task.to_action(), *map(np.array, itertools.product([-1.0, 1.0], repeat=7))]
    if task.name == "scheduling":
        lowest = dict.fromkeys(("cap_pretrain", "cap_finetune", "cap_inference"), 0.25)
        asleep = {"sleep_after_minutes": 0}
        return [
            task.to_action(**controls)
            for controls in ({}, {"admit_share": 0} | asleep, lowest | asleep, lowest | {"admit_share": 0})
        ]
    one_site = [task.to_action(price=120 * (1.0 - np.eye(3)[[at]]) - 60)[0] for at in range(3)]
    return [task.to_action(), task.to_action(delay_price=-1), *one_site]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cooling", "scheduling", "placement"])
def test_doing_nothing_deferring_one_site_and_extremes_all_lose_to_the_tuned_rule(name):
    task, period = load_task(name, part="test", days=40)
    actions, days = np.array(cheats(task)), {"cooling": 1, "scheduling": 4, "placement": 10}[name]
    batch, one = (task.episodes(period, worlds, episode_days=days) for worlds in (len(actions), 1))
    start_s = np.array([one.latest_start_s / 2 // 3600 * 3600])

    rule = roll_out(one, shipped_rival(task, "rule"), start_s, ZERO).objective.item()

    assert rule < unguarded(batch, actions).min()
    assert rule < roll_out(batch, Constant(actions), start_s.repeat(len(actions)), ZERO).objective.min()


@pytest.mark.slow
def test_tuning_finds_as_good_a_constant_as_scipy_and_mpc_keeps_up():
    episodes, tuned = COOLING.episodes(STEADY, episode_days=1), tune(COOLING, STEADY, effort=0.6)

    def objective(policy):
        return roll_out(episodes, policy, np.zeros(1), ZERO).objective.item()

    theirs = minimize(
        lambda action: objective(Constant(action)),
        COOLING.to_action(),
        method="Powell",
        bounds=[(-1, 1)] * 7,
        options={"maxfev": 300},
    ).fun

    assert max(objective(rival(COOLING, tuned, kind)) for kind in tuned) < 1.003 * theirs


@pytest.mark.parametrize("name", ["cooling", "scheduling", "placement"])
@pytest.mark.slow
def test_an_optimiser_acts_alike_whatever_the_future_holds(name):
    task, known = load_task(name, days=8)
    cut_s = 3 * 86_400 + 6 * 3600

    def otherwise(inputs):
        outside, jobs = inputs.outside.copy(), inputs.jobs[inputs.jobs["submit_s"] <= cut_s + 1]
        for series in ("wet_bulb_c", "carbon_g_per_kwh", "inference_gpus"):
            outside[series][int(cut_s / inputs.cell_s) :] *= 0.5
        running = (jobs["submit_s"] + jobs["duration_s"] > cut_s + 60) & (jobs["duration_s"] >= 1800)
        return replace(inputs, outside=outside, jobs=jobs.assign(duration_s=jobs["duration_s"] + 5000 * running))

    def actions(period):
        episodes = task.episodes(period, episode_days=1)
        kept = roll_out(episodes, shipped_rival(task, "optimiser"), np.array([3 * 86_400.0]), ZERO, keep=True)
        return np.split(kept.steps["actions"][0], [round(6 * 3600 / episodes.step_s)])

    (before, after), (other_before, other_after) = actions(known), actions(changed(known, otherwise))

    assert before == pytest.approx(other_before, abs=1e-4) and after != pytest.approx(other_after, abs=1e-4)


def test_the_safety_layer_stops_a_reckless_policy_from_cooking_the_site_and_counts_it():
    reckless = COOLING.to_action(chilled_water_c=29, chilled_flow=0.2, tower_effort=0.2)
    shield = Controller(COOLING, Constant(reckless))

    bare = simulate(COOLING.site, STEADY, controller=lambda twin: COOLING.apply(twin, reckless[None])).summary
    safe = simulate(COOLING.site, STEADY, controller=shield).summary

    assert safe["overheat_c_h"] < 0.1 * bare["overheat_c_h"] and safe["thermal_shutdowns"] == 0
    assert 0.1 < shield.fallback_share < 1


def test_the_safety_layer_holds_any_policy_to_a_grids_request():
    task, inputs = load_task("scheduling", days=1)
    usual_kw = simulate(task.site, inputs).series["facility_kw"]
    asked = inputs.with_power_limit(0.75 * usual_kw[144:180].mean(), 12 * 3600, 180)

    series = simulate(task.site, asked, controller=Controller(task, Constant(task.to_action()))).series

    assert series["facility_kw"][144:180].max() < 0.76 * usual_kw[144:180].mean()
    assert series["facility_kw"][:130].tolist() == pytest.approx(usual_kw[:130].tolist())


def test_the_dual_search_agrees_with_highs():
    rng, sites, hours = np.random.default_rng(0), 3, 40
    places, jobs = np.zeros(sites, Place.dtype), np.zeros(60, JobClass.dtype)
    places["gpus"], places["speed"], places["gpu_kw"], places["range_kw"] = 50, 1, 0.04, 0.63
    jobs["first"], jobs["hours"], jobs["gpus"] = (
        rng.integers(0, 15, 60),
        rng.integers(1, 10, 60),
        rng.integers(1, 9, 60),
    )
    jobs["last"], jobs["demand"], jobs["allowed"] = jobs["first"] + 8, rng.random(60), rng.choice([3, 7], 60)
    carbon = rng.uniform(100, 600, (sites, hours))
    choices = [
        (j, s, t)
        for j, job in enumerate(jobs)
        for s in range(sites)
        if job["allowed"] >> s & 1
        for t in range(job["first"], job["last"] + 1)
    ]
    uses, once, costs = np.zeros((sites, hours, len(choices))), np.zeros((60, len(choices))), []
    for at, (j, s, t) in enumerate(choices):
        span = slice(t, t + int(jobs["hours"][j]))
        uses[s, span, at], once[j, at] = jobs["gpus"][j], 1
        costs.append(jobs["gpus"][j] * (0.04 + 0.63 * jobs["demand"][j]) * carbon[s, span].sum())
    exact = linprog(costs, uses.reshape(sites * hours, -1), np.full(sites * hours, 30), once, np.ones(60)).fun

    program = PlacementLp(jobs, places, carbon, np.full((sites, hours), 30.0))
    ours, unlimited = program.value(program.prices((3.0, 0.4), 40))[0], program.value(0 * carbon)[0]

    assert unlimited < 0.97 * exact and 0.997 * exact < ours <= exact


def test_the_planner_nears_the_lp_on_a_true_forecast_and_pays_for_a_false_one():
    rng, hours = np.random.default_rng(0), 240
    places, jobs = np.zeros(2, Place.dtype), np.zeros(300, JobClass.dtype)
    places["gpus"], places["speed"], places["gpu_kw"], places["range_kw"] = 60, 1, 0.04, 0.63
    jobs["first"], jobs["hours"], jobs["gpus"] = rng.integers(0, 100, 300), rng.uniform(1, 12, 300), 4
    jobs["last"], jobs["demand"], jobs["allowed"] = jobs["first"] + 24, rng.random(300), 3
    carbon = 400 + 200 * np.sin(np.arange(hours) / [[4.0], [7.0]])
    program = PlacementLp(jobs, places, carbon, np.full((2, hours), 60.0))
    least = program.value(program.prices((3.0, 0.4), 40))[0]

    (gpus, kw), (_, misled_kw) = (
        plan(program, lambda hour, seen=seen: seen[:, hour:]) for seen in (carbon, 800 - carbon)
    )

    assert gpus.sum() == pytest.approx((jobs["gpus"] * jobs["hours"]).sum())
    assert (gpus - 60).clip(0).sum() < 0.01 * gpus.sum()
    assert (kw * carbon).sum() == pytest.approx(least, rel=0.02) and (misled_kw * carbon).sum() > 1.3 * least


def test_merging_jobs_keeps_their_work_and_energy():
    rng = np.random.default_rng(0)
    first, hours, gpus, demand = (
        rng.integers(0, 3, 500),
        rng.lognormal(1, 1, 500),
        rng.integers(1, 9, 500),
        rng.random(500),
    )

    merged = job_classes(first, first + 24, hours, gpus, demand, np.full(500, 7))

    assert len(merged) < 400 and (merged["gpus"] * merged["hours"] * merged["demand"]).sum() == pytest.approx(
        (gpus * hours * demand).sum()
    )


@pytest.mark.slow
def test_no_policy_beats_the_hindsight_bound_and_each_saves():
    task, period = load_task("placement", part="test", days=30)
    policies = [shipped_rival(task, kind) for kind in ("constant", "rule", "optimiser")]

    default, *others, bound = evaluate(task, period, policies, episodes=4).summary["policies"]

    assert all(bound["objective"] < policy["objective"] < default["objective"] for policy in others)
    assert all(abs(policy["share_of_bound"] - policy["linear_share_of_bound"]) < 0.15 for policy in others)
