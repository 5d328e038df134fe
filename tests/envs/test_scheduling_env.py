import numpy as np
import pytest

from racktwin.envs import DispatchTask, SchedulingTask, TwinEnv, load_task
from racktwin.errors import ConfigError
from racktwin.twin import Inputs, Twin, meter, simulate
from tests.helpers import job_table, small_site

HOUR = 3600.0


def episode(task, inputs, days, **controls):
    """Return an episode's totals, drain included, and its return."""
    episodes, totals, earned = task.episodes(inputs, episode_days=days), np.zeros(1, meter.READING), 0.0
    episodes.reset(0.0, 0)
    while not episodes.ended:
        earned += episodes.step(task.to_action(**controls)[None])[0].item()
        meter.accumulate(totals, episodes.readings)
    meter.add_sums(totals, episodes.left_behind)
    return totals, earned


def starts_h(jobs, admit):
    run = simulate(small_site(2), Inputs.build(3, jobs=jobs), controller=lambda twin: twin.set(admit=admit))
    return ((run.jobs["start"] - run.inputs.start).dt.total_seconds() / HOUR).tolist()


def test_the_gate_holds_flexible_jobs_until_there_is_room_or_a_day_has_passed():
    jobs = job_table((HOUR, 5 * HOUR, 8), (2 * HOUR, 2 * HOUR, 8), (3 * HOUR, 600, 1))

    assert starts_h(jobs, 1.0) == [1, 2, 4]
    assert starts_h(jobs, 0.5) == [1, 6, 3]
    assert starts_h(jobs, 0.0) == [25, 26, 3]


def test_the_gate_opens_in_time_for_a_deadline():
    jobs = job_table((HOUR, HOUR, 1, HOUR), (2 * HOUR, HOUR, 1, 2 * HOUR), slack_s=[np.nan, 5 * HOUR])

    assert starts_h(jobs, 0.0) == [5, 5]


def test_work_left_at_the_end_is_drained_and_charged():
    """One server, and two jobs of 10 h that each fill it. At 6 h the second has not begun."""
    task, inputs = SchedulingTask(small_site(1)), Inputs.build(2, jobs=job_table((0, 10 * HOUR, 8), (0, 10 * HOUR, 8)))

    totals = episode(task, inputs, 0.25)[0]

    assert totals["jobs_finished"] == 2 and totals["delay_job_h"] == pytest.approx(10, abs=1e-3)
    # Had neither waited, both would have worked for the 6 h. At full power a GPU and its part of the host draw 850 W.
    assert totals["work_gpu_h"] == pytest.approx(96) and totals["work_kwh"] == pytest.approx(96 * 0.85)
    assert totals["completion_s"] / HOUR == pytest.approx(6 + 6 + 10, abs=1e-3)


def test_the_drains_price_is_near_what_running_on_would_cost():
    site, jobs = small_site(16), job_table(*[(0, 12 * HOUR, 8)] * 12, gpu_util=0.7)
    task, inputs = SchedulingTask(site), Inputs.build(3, jobs=jobs, wet_bulb_c=10, dry_bulb_c=14)
    held = {"admit_share": 0, "sleep_after_minutes": 0}

    cut_short = meter.totals(episode(task, inputs, 0.5, **held)[0])["facility_kwh"]
    run_out = meter.totals(episode(task, inputs, 2, **held)[0])["facility_kwh"]
    asleep = meter.totals(episode(task, Inputs.build(3, wet_bulb_c=10, dry_bulb_c=14), 1.5, **held)[0])["facility_kwh"]

    assert cut_short == pytest.approx(run_out - asleep, rel=0.08)


@pytest.mark.parametrize("objective", ["energy", "carbon", "cost"])
def test_returns_differ_as_objectives_do(objective):
    task, inputs = load_task("scheduling", days=3, objective=objective)
    runs = [episode(task, inputs, 1, **controls) for controls in ({}, {"cap_pretrain": 0.4, "admit_share": 0.5})]
    objectives, unit = [task.objective_terms(totals).sum() for totals, _ in runs], 0.1 * 1361.56 / 12 * task.per_kwh

    assert (runs[0][1] - runs[1][1]) * unit == pytest.approx(objectives[1] - objectives[0], rel=1e-4)
    assert runs[0][0]["work_gpu_h"] == pytest.approx(runs[1][0]["work_gpu_h"])


def test_the_default_action_is_the_site_left_alone():
    task, inputs = load_task("scheduling", days=1)
    steered, alone = Twin(task.site, inputs), Twin(task.site, inputs)
    task.apply(steered, task.to_action()[None])

    assert meter.totals(steered.run(288)) == meter.totals(alone.run(288))


def test_a_power_limit_is_announced_an_hour_ahead_and_its_excess_is_metered(write):
    limit = "[[power_limits]]\nkw = 500\nat = 2022-01-01T03:00:00\nminutes = 60\nevery_hours = 24\n"
    env = TwinEnv("scheduling", write(f'days = 2\nit_load = 0.8\n[[sites]]\nsite = "hybrid-40kw"\n{limit}', "s.toml"))
    env.reset(options={"start_s": 0})

    steps = [(env.step(env.task.to_action())[0], env.episodes.readings.copy()) for _ in range(575)]
    warned = [env.task.named(seen)["limit_ahead_share"] < 1 for seen, _ in steps]
    over = np.concatenate([readings for _, readings in steps])

    assert np.flatnonzero(over["over_limit_kwh"]).tolist() == [*range(36, 48), *range(324, 336)]
    assert over["over_limit_kwh"][40] == pytest.approx(over["grid_kwh"][40] - 500 / 12)
    assert np.flatnonzero(warned)[0] == 24


def test_a_drained_episode_needs_a_reset():
    env = TwinEnv("scheduling", days=1, episode_days=1 / 288)
    env.reset(seed=0)
    assert env.step(env.task.to_action())[3]

    with pytest.raises(ConfigError, match="Call reset"):
        env.step(env.task.to_action())


@pytest.mark.parametrize("kind", [SchedulingTask, DispatchTask])
def test_cpu_nodes_count_as_neither_free_nor_sleeping_gpus(kind):
    """A job holds 4 of 16 GPUs. The other server, and the CPU nodes, fall asleep."""
    racks = [{"name": name, "server": name, "servers": 2, "per_rack": 1} for name in ("8x-h100", "cpu")]
    task = kind(small_site(racks=racks))
    twin = Twin(task.site, Inputs.build(1, jobs=job_table((-1, 10 * HOUR, 4))))
    awake = task.named(task.observe(twin))

    twin.set(sleep_after_s=60, spare_servers=0)
    twin.run(3)
    later = task.named(task.observe(twin))

    shares = [seen[name].item() for seen in (awake, later) for name in ("busy_share", "free_share", "asleep_share")]
    assert shares == pytest.approx([0.25, 0.75, 0, 0.25, 0.25, 0.5], abs=1e-6)
