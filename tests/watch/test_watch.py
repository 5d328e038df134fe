"""`racktwin watch` between a real service and a stand-in for Slurm's commands."""

import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

from racktwin.agents.advice import Advisor
from racktwin.api import create_app
from racktwin.watch.record import open_record
from tests.serving import in_thread

NOW_S, ASK = pd.Timestamp("2023-06-05T09:20Z").timestamp(), "/v1/recommendations"
SCENARIO = """
[[sites]]
name = "eu/west"
site = "hybrid-40kw"
set = { "racks.servers" = 8 }
[[power_limits]]
kw = 52
at = "1970-01-01"
"""


def job(number, state="PENDING", gpus=8, minutes=600, **more):
    times = {"submit_time": NOW_S - 60, "start_time": NOW_S - 60 if state != "PENDING" else 0, "time_limit": minutes}
    known = {"job_id": number, "job_state": state, "tres_per_job": f"gres:gpu:{gpus}", "priority": 1000 - number}
    return known | times | {"nice": 0, "comment": "", "nodes": "n1" * (state != "PENDING")} | more


BUSY = [job(1, "RUNNING", 64)]


class Cluster:
    def __init__(self, path):
        self.path = path
        path.write_text(json.dumps({"jobs": [], "changes": [], "now": NOW_S, "down": False, "refuses": None}))

    def __getitem__(self, key):
        return json.loads(self.path.read_text())[key]

    def set(self, **values):
        self.path.write_text(json.dumps(json.loads(self.path.read_text()) | values))

    def edit(self, number, **fields):
        self.set(jobs=[job | fields if job["job_id"] == number else job for job in self["jobs"]])

    def job(self, number):
        return next(job for job in self["jobs"] if job["job_id"] == number)


@pytest.fixture
def slurm(tmp_path, monkeypatch, write):
    for name in ("squeue", "scontrol"):
        stand_in = Path(__file__).with_name("stand_in_slurm.py")
        write(f'#!/bin/sh\nexec "{sys.executable}" -IS "{stand_in}" {name} "$@"\n', name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("STAND_IN_SLURM", str(tmp_path / "cluster.json"))
    return Cluster(tmp_path / "cluster.json")


@pytest.fixture
def api(write):
    with in_thread(
        create_app(Advisor(write(SCENARIO, "own.toml"), at=pd.Timestamp(NOW_S, unit="s"), policy="rule"))
    ) as client:
        yield client


@pytest.fixture
def watch(racktwin, api, slurm):
    return lambda more="", status=0: racktwin(f"watch --url {api.base_url} --site eu/west --once --json {more}", status)


def move_clock(api, slurm, seconds):
    api.put("/v1/clock", json={"now": pd.Timestamp(NOW_S + seconds, unit="s", tz="UTC").isoformat()})
    slurm.set(now=NOW_S + seconds)


def book(api, **more):
    answer = api.post(ASK, json={"gpus": 8, "duration_h": 2, "book": True} | more).json()
    start_s = pd.Timestamp(answer["start"]).timestamp()
    return answer["booking_id"], start_s, answer["sbatch"].rpartition("--comment=")[2]


def logged(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs/watch/watch.sqlite")) as record:
        return record.execute("SELECT job || ' ' || field || '=' || value, outcome FROM changes").fetchall()


def test_it_reports_the_queue_adds_up_the_saving_and_changes_nothing(api, slurm, watch):
    slurm.set(jobs=[*BUSY, job(2), job(3, gpus=1, minutes=5)])
    watch()
    move_clock(api, slurm, 600)
    watch()
    advice = api.get("/v1/sites/eu%2Fwest/queue?preempt=false").json()
    move_clock(api, slurm, 7200)

    totals = watch()

    assert (totals["rounds"], totals["hours"]) == (3, pytest.approx(1 / 6)), "a gap is not counted"
    assert totals["saved_kwh"] == pytest.approx(advice["saved_kw"] / 6) and totals["saved_kwh"] != 0
    assert totals["saved_co2e_kg"] == pytest.approx(totals["saved_kwh"] * advice["carbon_g_per_kwh"] / 1000)
    assert api.get("/v1/sites").json()[0]["gpus_busy"] == 73 and slurm["changes"] == []


def test_bookings_are_closed_as_their_jobs_end(api, slurm, watch):
    (ran, _, first), (never, _, second), (array, _, third) = (book(api, kind="inference") for _ in range(3))
    move_clock(api, slurm, 3600)
    times = {"start_time": NOW_S + 100, "end_time": NOW_S + 1900}
    ended = [job(1, "COMPLETED", comment=first, **times), job(2, "CANCELLED", comment=second, nodes="", **times)]
    tasks = [job(3, "FAILED", comment=third, **times), job(4, "RUNNING", comment=third)]
    slurm.set(jobs=[*ended, *tasks, job(5, "COMPLETED", comment="racktwin:../savings:cap=1", **times)])

    watch()

    found = {booking["id"]: booking for booking in api.get("/v1/bookings").json()}
    assert [found[key]["state"] for key in (ran, never, array)] == ["finished", "cancelled", "booked"]
    booked_s = (pd.Timestamp(found[ran]["end"]) - pd.Timestamp(found[ran]["start"])).total_seconds()
    move_clock(api, slurm, 86_400)
    assert api.get(f"/v1/bookings/{ran}").json()["achieved"]["share_run"] == pytest.approx(1800 / booked_s, rel=1e-3)


def test_a_job_follows_its_booking_only_with_apply_and_never_against_its_owner(api, slurm, watch):
    api.put("/v1/sites/eu%2Fwest/occupancy", json={"gpus": 64, "until": "2023-06-06T05:00:00Z"})
    (key, start_s, comment), (other, other_s, chosen) = book(api), book(api)
    begins = {"state_reason": "BeginTime"}
    own_choice = job(2, comment=chosen, eligible_time=other_s + 7200, **begins)
    slurm.set(jobs=[job(1, comment=comment, eligible_time=start_s + 2, **begins), own_choice])

    def booked_s(key):
        return pd.Timestamp(api.get(f"/v1/bookings/{key}").json()["start"]).timestamp()

    watch()
    assert booked_s(key) == start_s and slurm["changes"] == []
    slurm.set(refuses="StartTime")
    watch("--apply")
    assert booked_s(key) < start_s == slurm.job(1)["eligible_time"] - 2

    slurm.set(refuses=None)
    watch("--apply")
    assert slurm.job(1)["eligible_time"] == booked_s(key)
    assert slurm.job(2) == own_choice and booked_s(other) == other_s


def test_apply_orders_and_caps_once_and_logs_it(api, slurm, watch, tmp_path):
    untouched = [job(5, nice=100), job(6, array_job_id=6, array_task_string="0-3"), job(7, state_reason="JobHeldUser")]
    slurm.set(jobs=[*BUSY, job(2, gpus=32), job(3, gpus=1, minutes=5), job(4, comment="mine; $(x)"), *untouched])

    watch("--apply")

    assert slurm.job(3)["priority"] > slurm.job(4)["priority"] > slurm.job(2)["priority"] == 998
    cap_w = int(slurm.job(2)["comment"].removeprefix("racktwin::cap="))
    assert 200 <= cap_w < 700 and slurm.job(2)["time_limit"] >= 600 * 700 / cap_w
    assert (slurm.job(4)["comment"], slurm.job(4)["time_limit"]) == ("mine; $(x)", 600)
    assert [slurm.job(number) for number in (1, 5, 6, 7)] == BUSY + untouched
    made = slurm["changes"]
    assert watch("--apply")["changes"] == len(made) and slurm["changes"] == made
    assert logged(tmp_path) == [(change, "done") for change in made]


@pytest.mark.parametrize(("flags", "capped"), [("--apply", 20), ("--apply --first-jobs 2000", 24)])
def test_apply_reaches_as_far_down_the_queue_as_it_is_told(slurm, watch, flags, capped):
    slurm.set(jobs=[*BUSY, *(job(number, gpus=32) for number in range(2, 26))])

    watch(flags)

    assert sum(one["comment"].startswith("racktwin::cap=") for one in slurm["jobs"]) == capped


def test_no_cap_is_set_without_its_time_limit(slurm, watch, tmp_path):
    slurm.set(jobs=[*BUSY, job(2, gpus=32)], refuses="TimeLimit")

    watch("--apply")

    assert slurm["changes"] == [] and "permission denied" in logged(tmp_path)[0][1]


def test_without_the_service_waiting_jobs_are_as_their_owners_left_them(slurm, watch, racktwin, api):
    queue = [*BUSY, job(2, gpus=32), job(3, gpus=1, minutes=5), job(4, gpus=16), job(5, gpus=24)]
    slurm.set(jobs=queue)
    watch("--apply")
    slurm.edit(4, comment="changed by its owner", time_limit=30)
    slurm.edit(5, job_state="RUNNING")
    started = slurm.job(5)
    slurm.set(changes=[])

    assert "does not answer" in racktwin("watch --url http://127.0.0.1:0 --site eu/west --once --apply", status=2)

    assert slurm["jobs"] == [*queue[:3], queue[3] | {"comment": "changed by its owner", "time_limit": 30}, started]
    assert slurm["changes"].index("2 Comment=") < slurm["changes"].index("2 TimeLimit=600")
    assert started["time_limit"] > 600


def test_a_job_that_was_held_meanwhile_stays_held(slurm, watch):
    slurm.set(jobs=[*BUSY, job(2, gpus=32), job(3, gpus=1, minutes=5)])
    watch("--apply")
    assert slurm.job(3)["nice"]
    slurm.edit(3, priority=0, state_reason="JobHeldUser")

    watch("--apply")

    assert slurm.job(3)["priority"] == 0


def test_a_slurm_that_is_down_is_not_an_empty_queue(api, slurm, watch):
    slurm.set(jobs=BUSY)
    watch()
    slurm.set(down=True)

    assert "squeue failed: Failed while looking for jobs" in watch(status=2)
    assert api.get("/v1/sites").json()[0]["gpus_busy"] == 64


def test_mistakes_are_named(api, watch, racktwin, tmp_path, monkeypatch):
    assert "Did you mean 'eu/west'" in racktwin(f"watch --url {api.base_url} --site eu/wst", status=2)
    with open_record(tmp_path / "runs/watch"):
        assert "Another `racktwin watch` uses" in watch(status=2)
    monkeypatch.setenv("PATH", "/nonexistent")
    assert "Slurm's commands are on the PATH" in watch(status=2)
