"""Advice on a whole queue, at a site of 16 servers."""

import json
import random
import shutil

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from racktwin.agents.advice import Advisor
from racktwin.agents.advice.squeue import FIELDS, read_squeue
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.api import create_app
from racktwin.errors import ConfigError

NOW = pd.Timestamp("2023-06-05T09:20Z")
NOW_S, QUEUE = NOW.timestamp(), "/v1/sites/own/queue"
SITE = '[[sites]]\nname = "own"\nsite = "hybrid-40kw"\nset = { "racks.servers" = 16 }\n'


@pytest.fixture
def server(write):
    def server(more=""):
        return TestClient(
            create_app(Advisor(write(SITE + more, "own.toml"), at=NOW, policy="rule")), "http://localhost"
        )

    return server


def limit(kw):
    return f'[[power_limits]]\nkw = {kw}\nat = "1970-01-01"\n'


def running(number, gpus=16, **more):
    times = {"start_time": NOW_S - 3600, "time_limit": 600}
    return {"job_id": number, "job_state": "RUNNING", "tres_per_job": f"gres:gpu:{gpus}", **times} | more


def waiting(number, gpus, minutes, waited_h=0.1, **more):
    times = {"start_time": 0, "time_limit": minutes, "submit_time": NOW_S - 3600 * waited_h}
    return running(number, gpus, job_state="PENDING", state_reason="Resources", **times) | more


FULL = [running(number) for number in range(1, 9)]


def advise(client, jobs, **terms):
    reply = client.post(QUEUE, json={"jobs": jobs}, params=terms)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_the_order_puts_short_jobs_first_but_starves_none(server):
    queue = [waiting(20, 64, 2000), waiting(21, 1, 10), waiting(22, 128, 4000, waited_h=80)]
    stuck = [waiting(23, 1, 10, state_reason="JobHeldUser"), waiting(24, 999, 10)]

    jobs = {job["id"]: job for job in advise(server(), FULL + queue + stuck, preempt=False)["jobs"]}

    assert [jobs[number]["position"] for number in ("22", "21", "20", "23")] == [1, 2, 3, None]
    assert "waited too long" in jobs["22"]["reason"] and "JobHeldUser" in jobs["23"]["reason"]
    assert (jobs["24"]["action"], jobs["24"]["reason"]) == ("leave", "The site file has no servers that could hold it.")
    assert {jobs[str(number)]["action"] for number in range(1, 9)} == {"run"}


def test_the_advice_does_not_depend_on_the_order_of_the_listing(server):
    client, jobs = server(limit(110)), FULL + [waiting(20 + n, 2**n, 60 * (7 - n), 0.1 * n) for n in range(6)]
    shuffled = random.Random(0).sample(jobs, len(jobs))

    first, second = (advise(client, one, preempt=False)["jobs"] for one in (jobs, shuffled))

    assert [job["id"] for job in first[:6]] == [job["id"] for job in second[:6]]


def test_caps_hold_the_limit_and_draw_what_the_gpus_give_up(server):
    free, limited = advise(server(), FULL), advise(server(limit(95)), FULL)

    assert limited["as_is_kw"] == pytest.approx(free["as_is_kw"]) and limited["as_is_kw"] > 120
    assert all(step["advised_kw"] <= 95 * 1.002 for step in limited["timeline"]) and limited["advised_kw"] > 90
    assert all("to hold the power limit" in job["reason"] for job in limited["jobs"])
    # Supplies, the UPS and cooling add a tenth to a third to each watt of a GPU. Uncapped, none draws above 700 W.
    gpus_kw = sum(job["gpus"] * job["gpu_cap_w"] for job in limited["jobs"]) / 1000
    assert 1.0 < (limited["as_is_kw"] - limited["advised_kw"]) / (128 * 0.6 - gpus_kw) < 1.6
    # The longer time limit covers the slowdown, with no more than as much again to spare.
    assert all(1 <= job["time_limit_s"] * job["speed"] / 36_000 < 2 for job in limited["jobs"])


def test_a_cap_in_a_comment_is_never_raised(server):
    (job,) = advise(server(), [running(1, 1, comment="racktwin::cap=210")])["jobs"]

    assert job["gpu_cap_w"] <= 210 and "as its comment asks" in job["reason"]


@pytest.mark.parametrize(
    ("kw", "preempt", "met", "stops"),
    [(100, True, True, False), (68, True, True, True), (68, False, False, False), (5, True, False, False)],
)
def test_a_grid_request_is_met_with_the_least_that_will_do(server, kw, preempt, met, stops):
    advice = advise(server(), FULL, limit_kw=kw, minutes=90, start="2023-06-05T10:00:00Z", preempt=preempt)

    asked, during = advice["request"], [step for step in advice["timeline"] if step["limit_kw"]]
    assert (asked["start"], asked["end"]) == ("2023-06-05T10:00:00Z", "2023-06-05T11:30:00Z")
    assert sum(step["seconds"] for step in during) == 5400
    assert asked["met"] == met == (max(step["advised_kw"] for step in during) <= kw * 1.002)
    stopped = [job for job in advice["jobs"] if job["in_request"]["action"] == "preempt"]
    assert bool(stopped) == stops and len(stopped) == asked["jobs_preempted"] < 8
    assert {job["action"] for job in advice["jobs"]} == {"run"} and ("cannot be met" in advice["verdict"]) != met


def test_a_reported_queue_is_kept_and_goes_stale(server):
    client = server()
    assert client.get(QUEUE).status_code == 404
    client.put("/v1/sites/own/occupancy", json={"jobs": FULL})
    assert client.get(QUEUE).json() == advise(client, FULL)

    client.put("/v1/clock", json={"now": "2023-06-05T09:50:00Z"})

    assert client.get(QUEUE).json()["stale"] and "30 min ago" in client.get(QUEUE).json()["warnings"][0]


def test_odd_queues_get_an_answer(server):
    client = server()
    array = waiting(5, 1, 60, array_task_string="0-99999")

    assert advise(client, [])["jobs"] == advise(client, [running(1, 0)])["jobs"] == []
    assert [job["tasks"] for job in advise(client, [array])["jobs"]] == [100_000]
    as_text = {key: str(round(value)) if isinstance(value, int | float) else value for key, value in FULL[0].items()}
    assert advise(client, [as_text]) == advise(client, FULL[:1])
    later = waiting(6, 8, 60, state_reason="BeginTime", eligible_time=NOW_S + 7200)
    assert advise(client, [later])["jobs"][0]["reason"] == "It may not start for another 2.0 h."
    assert "no room for 1 running job with" in advise(client, [*FULL, running(9)])["warnings"][0]


@pytest.mark.parametrize(
    ("body", "terms", "said"),
    [
        ({"jobs": [running(1), {"job_id": 2}]}, {}, "Entry 2"),
        ({"jobs": [], "errors": [{"error": "Unspecified error"}]}, {}, "squeue reported errors"),
        ({"jobs": []}, {"minutes": 60}, "Give its limit_kw"),
        ({"jobs": []}, {"limit_kw": 50, "start": "2023-06-01T00:00:00Z"}, "must not be over"),
        ({"jobs": []}, {"limit": 50}, "limit"),
    ],
)
def test_bad_input_is_named(server, body, terms, said):
    reply = server().post(QUEUE, json=body, params=terms)

    assert reply.status_code == 422 and said in reply.json()["detail"]


@pytest.mark.parametrize(
    ("sample", "states"),
    [
        ("slurm-22.05/squeue.json", {"9": "waiting", "11": "running", "12": "waiting"}),
        ("slurm-24.11/jobs-v0.0.40.json", {}),
    ],
)
def test_real_listings_are_read_from_the_fields_that_watch_sends(server, data, sample, states):
    listing = json.loads((data / "formats" / sample).read_text())

    advice = server().post(QUEUE, json=listing).json()

    assert {job["id"]: job["state"] for job in advice["jobs"]} == states
    sent = [{key: job[key] for key in FIELDS if key in job} for job in listing["jobs"]]
    assert read_squeue(sent) == read_squeue(listing["jobs"])


JOBS = st.fixed_dictionaries(
    {
        "job_state": st.sampled_from(["RUNNING", "PENDING", "PENDING", "COMPLETED", "COMPLETING", "SUSPENDED"]),
        "tres_per_job": st.sampled_from(["", "gres:gpu:1", "gres:gpu:a100:4", "gres:gpu:1g.10gb:1", "gres:gpu:100"]),
    },
    optional={
        "time_limit": st.sampled_from([None, 1, 600, 525_600]),
        "comment": st.sampled_from(["racktwin::cap=1", "racktwin::cap=99999"]),
        "array_task_string": st.just("0-40%30"),
        "partition": st.just("a,b"),
        "nodes": st.just("n1"),
        "cpus": st.sampled_from([1, 5000]),
        **{
            f"{key}_time": st.sampled_from([0, NOW_S - 1e7, NOW_S - 30, NOW_S, NOW_S + 900, NOW_S + 1e6])
            for key in ("submit", "eligible", "start", "end")
        },
    },
)


@pytest.mark.slow
def test_any_queue_gets_an_answer_for_each_job(server):
    client = server(limit(90))

    @settings(max_examples=settings().max_examples // 2)
    @given(st.lists(JOBS, max_size=5), st.sampled_from([{}, {"limit_kw": 60, "start": "2023-06-05T09:50:00Z"}]))
    def check(jobs, terms):
        jobs = [job | {"job_id": number} for number, job in enumerate(jobs, 1)]
        live = [job for job in jobs if job["tres_per_job"] and not job["job_state"].startswith("COMPLET")]

        advice = advise(client, jobs, **terms)["jobs"]

        assert sorted(int(job["id"]) for job in advice) == [job["job_id"] for job in live]
        assert all(job["gpu_cap_w"] is None or 200 <= job["gpu_cap_w"] < 700 for job in advice)

    check()


def test_the_policy_is_the_shipped_agent_or_the_one_that_the_scenario_names(server, tmp_path):
    shutil.copytree(SHIPPED / "dispatch-polaris", tmp_path / "ours")

    assert advise(server(), FULL)["policy"] == "shipped"
    assert advise(server('[service]\ndispatch_policy = "ours"'), FULL)["policy"] == "ours"
    with pytest.raises(ConfigError, match="nowhere"):
        server('[service]\ndispatch_policy = "nowhere"')


def test_congestion_is_forecast_from_the_nodes_that_jobs_are_on(write, server):
    fabric = '16, "racks.nodes" = "n[1-16]", "network.fabric" = { servers_per_leaf = 4, leaf_oversubscription = 4 } }'
    client = TestClient(
        create_app(Advisor(write(SITE.replace("16 }", fabric), "fabric.toml"), at=NOW, policy="rule")),
        "http://localhost",
    )
    apart = [running(7, nodes="n[1,5]", user_name="ann"), running(8, nodes="n[9,13]"), running(9, nodes="n[2-3]")]
    assert advise(client, apart)["congestion"]["verdict"].startswith("No link")
    answer = advise(client, [*apart, running(10, nodes="n[4,10]")])
    links, jobs = answer["congestion"]["links"], answer["congestion"]["jobs"]
    assert [(one["link"], one["load"], one["jobs"]) for one in links] == [
        ("leaf-1 to the spines", 2, ["7", "10"]),
        ("leaf-3 to the spines", 2, ["8", "10"]),
    ]
    # With half its bandwidth, pre-training that communicates for a fifth of its time takes 1.2 times as long.
    assert {one["id"]: one["speed"] for one in jobs} == dict.fromkeys(["7", "8", "10"], pytest.approx(1 / 1.2))
    assert not any("racks.nodes" in text for text in answer["warnings"])
    assert any("racks.nodes" in text for text in advise(client, [running(1, nodes="other[1-2]")])["warnings"])
    assert advise(client, [])["congestion"]["links"] == []
    assert advise(server(), apart)["congestion"] is None
