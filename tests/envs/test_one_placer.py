"""The placer's calendar against a plain count of minutes, and the env's decisions against the service's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from racktwin.agents import rival
from racktwin.agents.advice import Job
from racktwin.envs import load_task
from racktwin.envs.multisite import one_world
from racktwin.envs.multisite.booking import LEAD_S
from racktwin.envs.multisite.schedule import Option, Reservation, empty_schedule
from tests.api.test_live_inputs import NOW, advisor, grid

GPUS, HOURS = 8, 12
SPAN = st.tuples(st.integers(0, 3600 * HOURS), st.integers(1, 3600 * 5), st.integers(1, GPUS))


def minutes(start_s, seconds):
    return slice(start_s // 60, -(-(start_s + seconds) // 60))


@given(st.lists(SPAN, max_size=12), st.integers(0, 12), SPAN)
def test_the_earliest_start_is_the_first_minute_from_which_every_minute_has_room(spans, released, job):
    schedule, taken = empty_schedule(1, [0], [1000 * GPUS], HOURS, 60, 96), np.zeros(60 * HOURS)
    rows = [{"start_s": start, "end_s": start + length, "milli_gpus": 1000 * gpus} for start, length, gpus in spans]
    one_world.book(schedule, Reservation.from_rows(rows), 1)
    one_world.book(schedule, Reservation.from_rows(rows[:released]), -1)
    for start_s, seconds, gpus in spans[released:]:
        taken[minutes(start_s, seconds)] += gpus
    ready_s, seconds, gpus = job
    options = Option.from_rows([{"ready_s": ready_s, "seconds": seconds, "milli_gpus": 1000 * gpus, "unadvised": 1}])

    found = one_world.earliest(schedule, options)

    starts_s = [ready_s, *range(ready_s // 60 * 60 + 60, 3600 * HOURS, 60)]
    inside = [start_s for start_s in starts_s if start_s + seconds <= 3600 * HOURS]
    fitting = [start_s for start_s in inside if taken[minutes(start_s, seconds)].max() + gpus <= GPUS]
    assert (options["start_s"][:1].tolist() if found == 0 else []) == fitting[:1]


@pytest.mark.parametrize("pausing", [False, True])
def test_no_action_makes_the_env_book_more_than_a_site_has(pausing):
    """Jobs that start late at their site may run into others' time, so only the bookings themselves are summed."""
    task, period = load_task("placement-v1", days=4, pausing=pausing)
    episodes, rng, most = task.episodes(period, 2, episode_days=2), np.random.default_rng(0), 0.0
    episodes.reset(86_400.0, 0)
    placer = episodes.multisite.placer

    for _ in range(episodes.length - 1):
        episodes.step(rng.uniform(-1, 1, (2, *task.action_space.shape)))
        for world, clock in enumerate(placer.state.clock):
            booked = placer.state.waiting[world, : clock["waiting"]]["reserved"]
            during = (booked["start_s"] <= booked["start_s"][:, None]) & (booked["start_s"][:, None] < booked["end_s"])
            together = (during & (booked["pool"] == booked["pool"][:, None])) @ booked["milli_gpus"]
            most = (together / placer.schedule.pools["milli_gpus"][booked["pool"]]).max(initial=most)

    assert 0.5 < most <= 1.0
    left = placer.schedule.whole.repeat(12, axis=2) + placer.schedule.slots
    serving = [twin.state.inference["serving_gpus"] for twin in episodes.multisite.twins]
    assert left.max(axis=2) / 1000 == pytest.approx(np.transpose(serving), abs=0.002) and left.min() == 0


@pytest.mark.parametrize("kind", ["rule", "constant"])
def test_the_env_and_the_service_book_the_same_jobs_alike(write, tmp_path, kind):
    """Forty jobs arrive at once, and want the clean hours of two sites that cannot hold them all."""
    rng, start = np.random.default_rng(0), NOW.ceil("h")
    jobs = pd.DataFrame({"gpus": rng.choice([8, 16], 40), "duration_s": 1800 * rng.integers(2, 9, 40)})
    jobs = jobs.assign(submit=start, limit_s=jobs["duration_s"], gpu_util=rng.choice([0.4, 0.9], 40), site="own")
    write(jobs.to_csv(index=False), "jobs.csv")
    for name, hour in (("own", 14), ("other", 23)):
        write(grid(NOW + pd.Timedelta(days=8), hour).to_csv(index=False), f"{name}.csv")
    other = '[[sites]]\nname = "other"\nsite = "hybrid-40kw"\nset = { "racks.servers" = 8 }\ncarbon = "other.csv"'
    live = advisor(write, f'carbon = "own.csv"\n{other}\n[jobs]\nfile = "jobs.csv"', policy=kind)
    live.move_clock(start.timestamp())
    task, period = load_task("placement-v1", tmp_path / "live.toml", start=start, days=1)
    episodes = task.episodes(period, step_s=300)
    episodes.reset(0.0, 0)
    episodes.step(rival(task, advisor(write, "").policy.record["rivals"], kind).act(episodes.observe()))

    asked = [
        Job(
            gpus=job["gpus"], duration_h=job["limit_s"] / 3600, gpu_util=job["demand"], max_slowdown=0, book=True,
            deadline=start + pd.Timedelta(seconds=job["latest_s"] - LEAD_S + job["limit_s"]),
        )
        for job in episodes.multisite.tables.jobs
    ]  # fmt: skip
    served = [(one["site"], (pd.Timestamp(one["start"]) - start).total_seconds()) for one in live.recommend(asked)]

    state = episodes.multisite.state
    waiting = state.waiting[0, : state.clock["waiting"][0]]
    placed = {one["job"]: (list(task.sites)[one["reserved"]["pool"]], one["reserved"]["start_s"]) for one in waiting}
    assert placed == {job: one for job, one in enumerate(served) if one[1] > 0}
    assert len(set(placed.values())) > 4 and len({site for site, _ in placed.values()}) == 2
