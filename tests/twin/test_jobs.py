import heapq
import math

import numpy as np
import pandas as pd
import pytest

from racktwin.twin import Inputs, Site, Twin, meter, simulate
from tests.helpers import job_table, schedule, small_site

# Four servers. A holds three until 100. B needs all four, so it is promised 100. C fits the hole and
# ends in time. D asks for longer than the hole has left, though it would really fit. E fits after C.
ON_PAPER = job_table((0, 100, 24, 100), (1, 50, 32, 60), (2, 40, 8, 50), (3, 10, 8, 200), (4, 30, 8, 45))


@pytest.mark.parametrize("step_s", [1, 7, 900])
@pytest.mark.parametrize(("queue", "starts_s"), [("backfill", [0, 100, 2, 150, 42]), ("fifo", [0, 100, 150, 150, 150])])
def test_schedule_worked_out_on_paper(queue, starts_s, step_s):
    jobs = schedule(small_site(scheduler__queue=queue), ON_PAPER, days=0.02, step_s=step_s)

    assert jobs["start_s"].tolist() == starts_s
    assert (jobs["end_s"] - jobs["start_s"]).tolist() == ON_PAPER["duration_s"].tolist()


def test_a_long_job_may_backfill_only_on_what_the_head_leaves_spare():
    # The head needs three of four servers at 100, so one long job may start beside it, but not two.
    jobs = job_table((0, 100, 16, 100), (1, 50, 24, 50), (2, 500, 8, 500), (3, 500, 8, 500))

    assert schedule(small_site(), jobs)["start_s"].tolist() == [0, 100, 2, 150]


def textbook_easy(jobs, nodes):
    """EASY backfill on a count of nodes, after Mu'alem and Feitelson 2001, recomputed in full at every event."""
    pending, waiting, running, starts = list(jobs.itertuples()), [], [], {}
    while pending or waiting:
        now = min(pending[0].submit_s if pending else math.inf, running[0][0] if running else math.inf)
        while running and running[0][0] <= now:
            heapq.heappop(running)
        while pending and pending[0].submit_s <= now:
            waiting.append(pending.pop(0))
        for job in list(waiting):
            free = later = nodes - sum(size for _, _, size in running)
            allowed = job.gpus <= free
            if allowed and job is not waiting[0]:
                for _, promised, size in sorted(running, key=lambda run: run[1]):
                    if later >= waiting[0].gpus:
                        break
                    later, shadow = later + size, promised
                allowed = now + job.limit_s <= shadow or job.gpus <= later - waiting[0].gpus
            if allowed:
                heapq.heappush(running, (now + job.duration_s, now + job.limit_s, job.gpus))
                starts[job.Index] = now
                waiting.remove(job)
    return [starts[at] for at in jobs.index]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("servers", "gpus", "scale"), [(70, 1, 1), (1, 8, 1), (12, 8, 8)])
def test_backfill_matches_a_textbook_implementation(seed, servers, gpus, scale):
    rng, nodes = np.random.default_rng(seed), servers * gpus // scale
    sizes, durations = np.ceil(nodes * rng.random(400) ** 3), rng.exponential(300, 400)
    submits = np.cumsum(rng.exponential((sizes * durations).mean() / nodes / 0.85, 400))
    jobs = job_table(*zip(submits, durations, sizes, durations * rng.uniform(1, 3, 400), strict=True))

    starts_s = schedule(
        small_site(servers, gpus, scheduler__backfill_depth=400), jobs.assign(gpus=sizes * scale), days=2
    )["start_s"]

    assert starts_s.tolist() == pytest.approx(textbook_easy(jobs, nodes), abs=0.002)


def test_waits_match_erlang_c():
    rng, count, servers, offered = np.random.default_rng(1), 400_000, 8, 6.0
    jobs = pd.DataFrame(
        {
            "submit_s": np.cumsum(rng.exponential(60 / offered, count)),
            "duration_s": rng.exponential(60, count),
            "gpus": 1,
        }
    )
    queued = offered**servers / math.factorial(servers) * servers / (servers - offered)
    chance = queued / (queued + sum(offered**k / math.factorial(k) for k in range(servers)))

    run = simulate(small_site(2, 4), Inputs.build(47, jobs=jobs), step_s=900)

    # About three standard errors of 400,000 correlated waits.
    assert (run.jobs["wait_s"] > 0).mean() == pytest.approx(chance, rel=0.03)
    assert run.summary["wait_mean_s"] == pytest.approx(chance * 60 / (servers - offered), rel=0.06)
    assert run.summary["wait_p95_s"] == pytest.approx(60 / (servers - offered) * math.log(chance / 0.05), rel=0.06)


def test_a_burst_longer_than_the_engines_queue_keeps_its_order():
    jobs = schedule(small_site(1, 1), job_table(*[(0, 10, 1)] * 9000), days=1)

    assert jobs["start_s"].iloc[:8640].tolist() == list(range(0, 86_400, 10))
    assert (jobs["state"] == "queued").sum() == 359


def test_fractions_share_a_gpu():
    jobs = job_table((0, 100, 0.5), (0, 200, 0.3), (0, 50, 0.2), (0, 10, 0.25), (0, 10, 1))

    assert schedule(small_site(1, 1, scheduler__queue="fifo"), jobs)["start_s"].tolist() == [0, 0, 0, 100, 200]


@pytest.mark.parametrize(("placement", "busy"), [("packed", 1), ("spread", 4), ("coolest", 4)])
def test_placement(placement, busy):
    jobs = job_table(*[(600 * n, 1e5, 2) for n in range(4)])
    twin = Twin(small_site(scheduler__placement=placement), Inputs.build(1, jobs=jobs))
    twin.run(12)

    assert (twin.gpu_c > 50).sum() == busy


def test_coolest_first_takes_the_coolest_inlet():
    site = small_site(16, scheduler__placement="coolest", halls=[{"name": "main", "containment": "open"}])
    run = simulate(site, Inputs.build(0.1, jobs=job_table((600, 1e5, 8))))

    assert run.racks.loc[run.racks["mean_kw"].idxmax(), "inlet_c"] == pytest.approx(run.racks["inlet_c"].min())


def test_a_job_across_pods_runs_slower_and_one_that_fits_a_pod_does_not():
    site = small_site(8, network__racks_per_pod=4, network__oversubscription=5, network__cross_pod_share=0.1)
    jobs = schedule(site, job_table((0, 1000, 16), (0, 1000, 32), (5000, 1000, 40)))

    # A tenth of the time takes five times as long.
    assert (jobs["end_s"] - jobs["start_s"]).tolist() == pytest.approx([1000, 1000, 1400])


def test_a_job_too_big_is_reported_and_blocks_nothing():
    run = simulate(small_site(scheduler__queue="fifo"), Inputs.build(1, jobs=job_table((0, 100, 33), (1, 100, 32))))

    assert run.jobs["state"].tolist() == ["too big", "finished"]
    assert "too big" in run.summary["warnings"][0]


def test_a_job_runs_at_the_speed_of_the_gpu_that_it_lands_on():
    racks = [{"server": name, "servers": 1, "per_rack": 1} for name in ("8x-h100", "8x-a100")]
    jobs = schedule(Site.model_validate({"racks": racks}), job_table((0, 312, 8), (0, 312, 8)))

    assert jobs["end_s"].tolist() == pytest.approx([312, 989])


def test_a_cap_slows_only_jobs_that_want_more_and_holds_their_draw():
    jobs = job_table((0, 10_000, 8), (0, 10_000, 8), gpu_util=[(500 - 70) / 630, (300 - 70) / 630])
    site = small_site(2, scheduler__gpu_cap_w=350)

    assert schedule(site, jobs)["end_s"].tolist() == pytest.approx(
        [10_000 / 0.854, 10_000], rel=0.02
    )  # measured: 0.854
    twin = Twin(site, Inputs.build(1, jobs=job_table((0, 1e5, 16))))
    twin.set(supply_air_c=35)
    assert twin.run(12)["gpu_kwh"].max() * 12 <= 16 * 0.350 * (1 + 1e-6)


def test_a_cap_changed_in_mid_run_counts_from_then():
    twin = Twin(small_site(1), Inputs.build(1, jobs=job_table((0, 2000, 8), gpu_util=430 / 630)), record=True)
    twin.step(1000)
    twin.set(cap_finetune=300 / 700)
    twin.step(3000)

    assert twin.state.ledger["end_s"][0, 0] == pytest.approx(1000 + 1000 / 0.728, rel=0.01)  # measured: 0.728


def test_sleep_saves_energy_and_waking_takes_time_at_idle_power():
    site = small_site(scheduler__sleep_after_minutes=10)
    inputs = Inputs.build(0.25, jobs=job_table((7230, 600, 8)))
    asleep, awake = simulate(site, inputs, step_s=30), simulate(small_site(), inputs, step_s=30)
    servers_kw = asleep.series["it_kw"] - asleep.series["shared_it_kw"]
    idle_kw = (awake.series["it_kw"] - awake.series["shared_it_kw"])[100] / 4

    assert asleep.jobs["wait_s"].tolist() == [300]
    assert servers_kw[100] == pytest.approx(4 * 0.1)
    assert servers_kw[248] == pytest.approx(3 * 0.1 + idle_kw, rel=0.01)
    assert asleep.series["servers_asleep"].iloc[-1] == 4


def test_inference_is_served_first_and_a_preempted_job_keeps_its_work():
    demand = np.where((np.arange(288) >= 12) & (np.arange(288) < 24), 20.0, 0.0)
    run = simulate(small_site(), Inputs.build(1, jobs=job_table(*[(0, 5000, 8)] * 4), inference_gpus=demand))
    ends_s = sorted((run.jobs["end"] - run.inputs.start).dt.total_seconds())

    assert run.summary["unserved_gpu_hours"] == 0
    assert run.teams.set_index("team").loc["(inference)", "gpu_hours"] == pytest.approx(20)
    # Three jobs give way at 3600 with 1400 s left. One takes the free server at 5000, one at 6400, one at 7200.
    assert ends_s == [5000, 6400, 7800, 8600]


def test_inference_beyond_the_site_is_counted_as_unserved():
    total = meter.totals(Twin(small_site(), Inputs.build(1, inference_gpus=40)).run(12))

    assert (total["served_gpu_h"], total["unserved_gpu_h"]) == pytest.approx((32, 8))


def test_a_run_starts_with_earlier_jobs_part_done():
    jobs = schedule(small_site(), job_table((-5000, 9000, 8), (-3000, 100, 8), (-100, 400, 8)))

    assert jobs["end_s"].tolist() == [4000, 300]


def test_energy_goes_to_jobs_teams_and_idle_and_adds_up():
    jobs = job_table((0, 3600, 8), (0, 7200, 8), (0, 3600, 8), team=["a", "b", "a"], gpu_util=[1, 1, 0.3])
    run = simulate(small_site(), Inputs.build(0.25, jobs=jobs, inference_gpus=4))
    teams, per_job = run.teams.set_index("team"), run.jobs["server_kwh"]

    for column in ("facility_kwh", "co2e_kg", "cost", "gpu_hours"):
        assert teams[column].sum() == pytest.approx(run.summary[column], rel=1e-9)
    assert teams.loc["(idle)", "server_kwh"] == pytest.approx(run.summary["idle_kwh"], rel=1e-5)
    assert per_job[1] == pytest.approx(2 * per_job[0], rel=0.02)
    assert 7.5 < per_job[0] < 9  # a loaded 8-GPU H100 server was measured at 8.2 kW on air
    assert per_job[2] < 0.5 * per_job[0]
