"""The placer on cases small enough to work out by hand. Sites have two servers each. Most hold for both versions."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from racktwin.envs import load_task
from racktwin.errors import InputError
from racktwin.telemetry import Scenario, load_scenario
from racktwin.telemetry.scenarios.schema import Links
from racktwin.twin import Inputs, meter
from tests.helpers import job_table, small_site

HOUR, DAYS = 3600.0, 6
GREEDY = {"carbon_weight": 1, "delay_price": 0.01}


def grid(*spans):
    """Carbon of 500 g/kWh, but for spans of (first hour, end hour, g/kWh)."""
    hourly = np.full(24 * DAYS, 500.0)
    for first, end, grams in spans:
        hourly[first:end] = grams
    return hourly


def knowing(hourly):
    return lambda history: np.append(hourly, np.full(200, hourly[-1]))[len(history) :]


@pytest.fixture(params=["placement", "placement-v1"])
def run(request):
    return partial(run_task, request.param)


def run_task(name, jobs, grids, controls=GREEDY, pausing=False, sites=None, padded=False, **scenario):
    """All jobs belong to the first site. Return readings by hour and site, and by hour."""
    built = {}
    if name == "placement-v1" and not padded:
        jobs = jobs.assign(limit_s=jobs["duration_s"])
    for at, hourly in enumerate(grids):
        forecasts = {"carbon_g_per_kwh": knowing(hourly)}
        inputs = Inputs.build(DAYS, carbon_g_per_kwh=hourly.repeat(12), jobs=None if at else jobs, forecasts=forecasts)
        built["abc"[at]] = (sites[at] if sites else small_site(2), inputs)
    task, period = load_task(name, Scenario(built, longest_job_s=72 * HOUR, **scenario), pausing=pausing)
    if name == "placement" and controls is GREEDY:
        controls = GREEDY | {"overbooking": 0}
    episodes, by_site, whole = task.episodes(period, episode_days=1), [], []
    episodes.reset(0.0, 0)
    while not episodes.ended:
        episodes.step(task.to_action(**controls)[None])
        by_site.append(episodes.multisite.site_readings[0].copy())
        whole.append(episodes.readings[0].copy())
    return np.array(by_site), meter.totals(np.array(whole))


def where_and_when(by_site):
    """Return (site, hour) of each hour with work."""
    return [("abc"[site], int(hour)) for hour, site in np.argwhere(by_site["work_gpu_h"] > 1e-3)]


def one_job(hours=2, **columns):
    """v0 expects a job to use 60% of its limit. With no past to learn from, v1 expects all of it."""
    return job_table((2 * HOUR, hours * HOUR, 8, hours * HOUR / 0.6), **columns)


def test_round_robin_starts_at_once_at_home_and_greedy_finds_the_clean_hours(run):
    grids = [grid(), grid((10, 12, 100))]

    assert where_and_when(run(one_job(), grids, {})[0]) == [("a", 2), ("a", 3)]
    assert where_and_when(run(one_job(), grids)[0]) == [("b", 10), ("b", 11)]


def test_a_full_site_sends_the_next_job_to_the_next_best_hours(run):
    by_site, total = run(pd.concat([one_job()] * 3, ignore_index=True), [grid((20, 22, 200)), grid((10, 12, 100))])

    assert by_site["work_gpu_h"][10, 1] == pytest.approx(16) and by_site["work_gpu_h"][20, 0] == pytest.approx(8)
    assert total["jobs_finished"] == 3 and total["jobs_late"] == 0


def test_a_job_waits_at_most_a_day_and_a_short_one_not_at_all(run):
    grids, forever = [grid((40, 60, 10))], {"delay_price": -1}

    assert where_and_when(run(one_job(), grids, forever)[0])[0] == ("a", 25)
    assert where_and_when(run(one_job(0.25), grids, forever)[0]) == [("a", 2)]
    assert run(one_job(), grids, forever)[1]["jobs_late"] == 0


def test_a_deadline_takes_the_place_of_the_day(run):
    by_site, total = run(one_job(slack_s=9 * HOUR), [grid((6, 8, 300), (12, 14, 100))])

    assert where_and_when(by_site) == [("a", 6), ("a", 7)] and total["jobs_late"] == 0


def test_a_late_jobs_carbon_is_noted(run):
    """Three jobs of 30 h on two servers: the third cannot start within a day."""
    _, total = run(pd.concat([one_job(30)] * 3, ignore_index=True), [grid()])

    assert total["jobs_late"] == 1
    assert 1.0 < total["late_co2e_kg"] / (8 * 0.85 * 30 * 0.5) < 1.5


@pytest.mark.parametrize(
    ("columns", "latency_ms", "site"),
    [
        ({}, 60, "c"),
        ({"allowed_sites": "a; b"}, 60, "b"),
        ({"max_latency_ms": 30}, 25, "b"),
        ({"kind": "inference"}, 60, "a"),
        ({"kind": "inference"}, 10, "b"),
    ],
)
def test_residency_and_latency_bound_the_choice(run, columns, latency_ms, site):
    grids = [grid(), grid((0, 99, 300)), grid((0, 99, 100))]

    by_site, _ = run(one_job(**columns), grids, latencies_ms={frozenset("ab"): latency_ms})

    assert {name for name, _ in where_and_when(by_site)} == {site}


@pytest.mark.parametrize(
    ("columns", "words"), [({"allowed_sites": "x"}, "lacks"), ({"allowed_sites": "b", "kind": "inference"}, "no site")]
)
def test_a_job_with_nowhere_to_go_is_an_error(run, columns, words):
    with pytest.raises(InputError, match=words):
        run(one_job(**columns), [grid(), grid()])


def test_moving_data_takes_time_and_energy(run):
    grids, job = [grid(), grid((0, 99, 100))], one_job(data_gb=3 * HOUR)

    by_site, total = run(job, grids, links=Links(gb_per_s=1.0, kwh_per_gb=1e-4))

    assert where_and_when(by_site)[0] == ("b", 5) and total["transfer_kwh"] == pytest.approx(1.08)
    assert where_and_when(run(job, grids, links=Links(kwh_per_gb=0.01))[0])[0] == ("a", 2)


def test_a_long_job_pauses_through_dirty_hours_and_loses_only_its_restart(run):
    grids = [grid((40, 52, 3000))]

    steady, paused = (run(one_job(60), grids, pausing=pausing) for pausing in (False, True))

    assert paused[1]["jobs_preempted"] >= 1 and paused[1]["jobs_finished"] == 1 and paused[1]["jobs_late"] == 0
    assert paused[1]["co2e_kg"] < steady[1]["co2e_kg"]
    assert meter.useful_gpu_h(paused[1]) == pytest.approx(480, abs=8 / 6 * paused[1]["jobs_preempted"])


def test_a_job_takes_longer_on_slower_gpus_and_one_too_big_is_counted(run):
    slow = small_site(2, servers__box__like="8x-a100")
    jobs = pd.concat([one_job(allowed_sites="b"), job_table((0, HOUR, 64, HOUR))], ignore_index=True)

    by_site, total = run(jobs, [grid(), grid()], sites=[small_site(2), slow])

    assert by_site["gpu_hours"][:, 1].sum() == pytest.approx(16 * 989 / 312) and total["jobs_too_big"] == 1


@pytest.mark.parametrize("name", ["placement", "placement-v1"])
def test_every_job_is_done_whatever_the_actions(name):
    task, period = load_task(name, days=6, pausing=True)
    episodes, rng = task.episodes(period, 4, episode_days=2), np.random.default_rng(0)
    episodes.reset(86_400.0, 0)

    readings = []
    while not episodes.ended:
        episodes.step(rng.uniform(-1, 1, (4, *task.action_space.shape)))
        readings.append(episodes.readings.copy())
    jobs = pd.concat(inputs.jobs for _, inputs in period.sites.values())
    due = jobs[(jobs["submit_s"] + jobs["duration_s"].clip(lower=300) > 86_400) & (jobs["submit_s"] < 3 * 86_400)]

    finished = np.array(readings)["jobs_finished"].sum(axis=0) + episodes.left_behind["jobs_finished"]
    assert finished.tolist() == [len(due)] * 4


def test_a_scenario_file_sets_the_links_and_a_trace_the_jobs_limits(write):
    write("submit,duration_s,gpus,site,allowed_sites,data_gb\n2023-01-01 00:00,400000,8,a,a|b,12\n", "jobs.csv")
    sites = (
        '[[sites]]\nname = "a"\nsite = "air-12kw"\nlatency_ms = { b = 7 }\n[[sites]]\nname = "b"\nsite = "air-12kw"\n'
    )
    scenario = load_scenario(
        write(f'[jobs]\nfile = "jobs.csv"\nlongest_hours = 10\n[links]\ngb_per_s = 5\n{sites}', "s.toml")
    )

    job = scenario.sites["a"][1].jobs.iloc[0]

    assert (job["duration_s"], job["allowed_sites"], job["data_gb"]) == (36_000, "a|b", 12)
    assert (scenario.latency_ms("b", "a"), scenario.links.gb_per_s) == (7, 5)


def test_v1_reserves_a_whole_limit_and_a_review_takes_what_an_early_end_leaves():
    """Each job fills the site, and asks for 10 h. The first ends after 2, so the second need not wait for 10."""
    jobs = job_table((0, 2 * HOUR, 16, 10 * HOUR), (0.5 * HOUR, 2 * HOUR, 16, 10 * HOUR))

    by_site, total = run_task("placement-v1", jobs, [grid()], {}, padded=True)

    assert by_site["jobs_queued"].max() == 0 and total["jobs_finished"] == 2
    assert total["delay_job_h"] == pytest.approx(1.5, abs=1.01) and by_site["work_gpu_h"][5:].sum() == 0


def test_v1_books_a_job_that_has_no_room_in_its_time_for_the_first_start_that_has():
    by_site, total = run_task("placement-v1", pd.concat([one_job(30)] * 3, ignore_index=True), [grid()], {})

    assert by_site["jobs_queued"].max() == 0 and where_and_when(by_site)[-1] in (("a", 61), ("a", 62))
    assert (total["jobs_finished"], total["jobs_late"]) == (3, 1)


@pytest.mark.parametrize(
    ("setting", "site"), [({}, "b"), ({"scheduler__gpu_cap_w": 450}, "a")], ids=["no cap", "the dirtier site caps"]
)
def test_v1_knows_that_a_job_draws_less_under_a_sites_cap(setting, site):
    sites, job = [small_site(2, **setting), small_site(2)], one_job(gpu_util=1.0)

    by_site, _ = run_task("placement-v1", job, [grid(), grid((0, 99, 480))], sites=sites)

    assert {name for name, _ in where_and_when(by_site)} == {site}


@pytest.mark.parametrize(("setting", "site"), [({}, "b"), ({"scheduler__sleep_after_minutes": 5}, "a")])
def test_v1_knows_that_a_job_wakes_a_server_where_they_sleep(setting, site):
    sites = [small_site(2), small_site(2, **setting)]

    by_site, _ = run_task("placement-v1", one_job(), [grid(), grid((0, 99, 480))], sites=sites)

    assert {name for name, _ in where_and_when(by_site)} == {site}
