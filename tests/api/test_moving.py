"""Jobs that end before their limits, and bookings that move. One site of 64 GPUs is clean from 14:00 to 17:00."""

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from racktwin.agents.advice import Job
from racktwin.api import create_app
from tests.api.test_live_inputs import NOW, advisor, grid


@pytest.fixture
def live(write):
    write(grid(NOW + pd.Timedelta(days=5)).to_csv(index=False), "grid.csv")
    return advisor(write, 'carbon = "grid.csv"')


def book(live, gpus, hours, **more):
    return live.recommend([Job(gpus=gpus, duration_h=hours, max_slowdown=0, book=True, **more)])[0]


@pytest.mark.parametrize("finished", [True, False])
def test_jobs_that_end_early_teach_it_to_put_a_jobs_first_hours_in_the_clean_ones(live, finished):
    earlier = [book(live, 1, 8, kind="inference")["booking_id"] for _ in range(30)]
    live.move_clock(NOW.timestamp() + 2 * 3600)
    for booking in earlier:
        live.close_booking(booking, "finished" if finished else "cancelled")
    live.move_clock(NOW.timestamp() + 33 * 3600)

    answer = book(live, 8, 12)

    # Any start from 05:00 to 14:00 covers the clean hours, but a job that uses a quarter of its limit needs the last.
    assert (pd.Timestamp(answer["start"]).hour == 14) == finished
    assert pd.Timestamp(answer["expected"]["finish"]) - pd.Timestamp(answer["start"]) == pd.Timedelta(hours=12)


def test_a_review_moves_a_booking_into_room_that_came_free_and_nowhere_else(live):
    client, deadline = TestClient(create_app(live), base_url="http://localhost"), NOW + pd.Timedelta(hours=20)
    first, second = (book(live, 64, 3, deadline=deadline) for _ in range(2))
    third = book(live, 64, 3, deadline=deadline)
    review = f"/v1/bookings/{third['booking_id']}/review"
    live.move_clock(NOW.timestamp() + 600)

    stays = client.post(review).json()
    client.delete(f"/v1/bookings/{first['booking_id']}")
    moves, again = client.post(review).json(), client.post(review).json()

    assert (stays["moved"], stays["start"]) == (False, third["start"])
    assert (moves["moved"], moves["start"], again["moved"]) == (True, "2023-06-05T14:00:00+00:00", False)
    assert "--begin=now+16200 " in moves["sbatch"] and third["booking_id"] in moves["sbatch"]
    stored = client.get(f"/v1/bookings/{third['booking_id']}").json()
    assert (stored["start"], stored["earlier"]) == (moves["start"], [third["expected"]])
    assert stored["run_now"] == third["run_now"] and book(live, 64, 3, deadline=deadline)["start"] == third["start"]
    assert [client.post(f"/v1/bookings/{one['booking_id']}/review").status_code for one in (first, second)] == [409] * 2


def test_reviews_do_not_lengthen_a_jobs_wait(live):
    book(live, 64, 12, kind="inference")
    late = book(live, 64, 3)

    live.move_clock(NOW.timestamp() + 11 * 3600)

    # Tomorrow's clean hours lie within a day of the review, but not of the booking.
    assert pd.Timestamp(live.review(late["booking_id"])["start"]) <= NOW + pd.Timedelta(days=1)


@pytest.mark.parametrize(
    ("more", "start_only", "site"), [({}, False, "own"), ({}, True, "dirty"), ({"data_gb": 1}, False, "dirty")]
)
def test_a_review_keeps_the_site_of_a_queued_job_and_of_one_with_data(write, more, start_only, site):
    write(grid().to_csv(index=False), "grid.csv")
    write(grid().eval("carbon_g_per_kwh = carbon_g_per_kwh + 300").to_csv(index=False), "dirty.csv")
    live = advisor(write, 'carbon = "grid.csv"\n[[sites]]\nname = "dirty"\nsite = "hybrid-40kw"\ncarbon = "dirty.csv"')
    blocking = book(live, 64, 48, kind="inference", sites=["own"])
    waiting = live.recommend([Job(gpus=8, duration_h=2, book=True, **more)])[0]
    live.close_booking(blocking["booking_id"], "cancelled")

    answer = live.review(waiting["booking_id"], start_only=start_only)

    assert (waiting["site"], answer["site"], answer["moved"]) == ("dirty", site, site == "own")


def test_a_sites_own_cap_is_the_highest_advised_and_lengthens_the_booking(write):
    write(grid().to_csv(index=False), "grid.csv")
    capping = '[[sites]]\nname = "capped"\nsite = "hybrid-40kw"\nset = { "scheduler.gpu_cap_w" = 400 }'
    live = advisor(write, f'carbon = "grid.csv"\n{capping}\ncarbon = "grid.csv"')

    answer = book(live, 8, 10, gpu_util=1.0, sites=["capped"])

    hours = (pd.Timestamp(answer["expected"]["finish"]) - pd.Timestamp(answer["start"])) / pd.Timedelta(hours=1)
    assert answer["gpu_cap_w"] == answer["run_now"]["gpu_cap_w"] == 400 and 10.5 < hours < 10 * 700 / 400
