"""Inputs that change, fail and go stale under a running service."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from racktwin.agents.advice import Advisor, Job
from racktwin.api import create_app
from racktwin.errors import ConfigError
from tests import influxd

NOW = pd.Timestamp("2023-06-05T09:20Z")
JOB = Job(gpus=8, duration_h=2, max_slowdown=0)


def grid(until=NOW, clean_hour=14):
    """A grid that is clean for the same three hours each day."""
    times = pd.date_range(end=until.floor("h"), periods=24 * 30, freq="h")
    return pd.DataFrame({"time": times, "carbon_g_per_kwh": np.where((times.hour - clean_hour) % 24 < 3, 100.0, 600.0)})


def advisor(write, more, **options):
    text = f'[[sites]]\nname = "own"\nsite = "hybrid-40kw"\nset = {{ "racks.servers" = 8 }}\n{more}'
    return Advisor(write(text, "live.toml"), at=NOW, **options)


def start_hour(advising):
    return pd.Timestamp(advising.recommend([JOB])[0]["start"]).hour


def test_a_file_is_read_again_and_stale_data_means_now(write):
    write(grid().to_csv(index=False), "grid.csv")
    live = advisor(write, 'carbon = "grid.csv"')
    assert start_hour(live) in (14, 15)

    write(grid(clean_hour=20).to_csv(index=False), "grid.csv")
    live.refresh(at_once=True)
    assert start_hour(live) in (20, 21)

    live.move_clock(NOW.timestamp() + 6 * 3600)
    (answer,) = live.recommend([JOB])
    assert (
        answer["stale"] and "stale" in answer["reason"] and pd.Timestamp(answer["start"]) == NOW + pd.Timedelta(hours=6)
    )


def test_a_tariffs_rates_are_in_the_advice_and_its_cost(write):
    rates = "rates = [{ per_mwh = 200 }, { per_mwh = -150, from_hour = 22, to_hour = 2 }]"
    tariff = f'tariff = {{ tz = "Europe/Berlin", currency = "EUR", {rates} }}'
    write(grid()[["time"]].assign(price_per_mwh=30.0).to_csv(index=False), "prices.csv")
    job = Job(gpus=8, duration_h=2, max_slowdown=0, objective="cost")

    for more, per_mwh in (("", 50), ('price = "prices.csv"', 80)):
        (answer,) = advisor(write, f"{tariff}\n{more}").recommend([job])

        expected = answer["expected"]
        assert 20 <= pd.Timestamp(answer["start"]).hour <= 22 and expected["currency"] == "EUR"
        assert 1000 * expected["cost"] / expected["energy_kwh"] == pytest.approx(per_mwh, rel=1e-3)


def test_history_after_the_served_moment_changes_nothing(write):
    answers = []
    for later in (1.0, 900.0):
        frame = grid(NOW + pd.Timedelta(days=3))
        frame.loc[frame["time"] > NOW, "carbon_g_per_kwh"] = later
        write(frame.to_csv(index=False), "grid.csv")
        answers.append(advisor(write, 'carbon = "grid.csv"').recommend([JOB]))

    assert answers[0] == answers[1]


def test_a_url_gets_its_token_and_may_fail(write, tmp_path, monkeypatch):
    seen, status = [], [200]

    class Grid(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["auth-token"])
            self.send_response(status[0])
            self.end_headers()
            self.wfile.write(grid().to_csv(index=False).encode())

    monkeypatch.setenv("GRID_TOKEN", "never-shown")
    with ThreadingHTTPServer(("127.0.0.1", 0), Grid) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        entry = (
            f"carbon = "
            f'{{ file = "http://127.0.0.1:{server.server_port}/", '
            f'token_env = "GRID_TOKEN", token_header = "auth-token" }}'
        )
        live = advisor(write, entry, state=tmp_path / "state")
        status[0] = 503
        live.refresh(at_once=True)
        live.refresh()
        described = live.sites[0].inputs["carbon"].described(live.now_s)
        assert seen == ["never-shown"] * 2 and "503" in described["error"] and start_hour(live) in (14, 15)

        live.ledger.close()
        assert start_hour(advisor(write, entry, state=tmp_path / "state")) in (14, 15)
        server.shutdown()
    assert not any(b"never-shown" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.skipif(not shutil.which("influxd"), reason="needs influxd on the PATH")
def test_carbon_comes_from_influxdb(write, tmp_path, monkeypatch):
    monkeypatch.setenv("INFLUX_TOKEN", influxd.TOKEN)
    with influxd.running(tmp_path) as server:
        bucket = server.bucket(*(f"grid g={row.carbon_g_per_kwh} {row.time.value}" for row in grid().itertuples()))
        entry = f'carbon = {{ file = "{server.url}", bucket = "{bucket}", map = {{ carbon_g_per_kwh = "grid.g" }} }}'

        assert start_hour(advisor(write, entry)) in (14, 15)


def test_telemetry_comes_from_all_of_an_entrys_sources(write):
    def log(node):
        times = pd.date_range(end=NOW, periods=48, freq="h")
        tags = f"nvidia_smi,host={node},index=0,uuid=GPU-{node}"
        return "\n".join(f"{tags} power_draw={400 + time.hour} {time.value}" for time in times)

    class Export(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(log("remote").encode())

    write(log("local"), "gpus.lp")
    with ThreadingHTTPServer(("127.0.0.1", 0), Export) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        live = advisor(write, f'telemetry = ["http://127.0.0.1:{server.server_port}/gpus.lp", "gpus.lp"]')
        server.shutdown()

    assert live.sites[0].telemetry.reading.frame.groupby("device").size().tolist() == [48, 48]


def test_pods_are_steered_to_the_cooler_node(write):
    rng, times = np.random.default_rng(0), pd.date_range(end=NOW, periods=48, freq="h")
    lines = [
        f"nvidia_smi,host=node{node},index={gpu},uuid=GPU-{node}-{gpu} "
        f"temperature_gpu={55 + 20 * (node == 3) + rng.normal()},power_draw={500 + rng.normal()},"
        f"utilization_gpu=90 "
        f"{time.value}"
        for node in range(4) for gpu in range(8) for time in times
    ]  # fmt: skip
    write("\n".join(lines), "gpus.lp")
    pod = {"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}}

    client = TestClient(create_app(advisor(write, 'telemetry = "gpus.lp"')), "http://localhost")
    reply = client.post("/v1/kubernetes/prioritize", json={"Pod": pod, "NodeNames": [f"node{n}" for n in range(4)]})

    *cool, hot = (one["Score"] for one in reply.json())
    assert hot < min(cool)


@pytest.mark.slow
def test_an_evaluations_winner_is_served_and_two_services_share_no_bookings(write, tmp_path):
    policies = [
        {"name": "greedy", "kind": "rule", "objective": 1},
        {"name": "shipped", "kind": "learned", "objective": 2},
    ]
    first = advisor(write, "", state=tmp_path / "state")
    summary = {
        "format": 1,
        "task": "placement",
        "policies": policies,
        "rivals": first.policy.record["rivals"],
        "folders": {},
    }
    write(json.dumps(summary), "summary.json")

    assert advisor(write, "", policy=tmp_path).policy.kind == "rule"
    with pytest.raises(ConfigError, match="Another Racktwin"):
        advisor(write, "", state=tmp_path / "state")


def test_faster_gpus_never_shorten_the_time_limit(write):
    older = '[[sites]]\nname = "old"\nsite = "air-12kw"\nset = { "racks.server" = "8x-a100", "racks.servers" = 8 }'
    job = Job(gpus=8, duration_h=6, home="old", sites=["own"], max_slowdown=0)

    (answer,) = advisor(write, older).recommend([job])

    assert pd.Timestamp(answer["expected"]["finish"]) - pd.Timestamp(answer["start"]) < pd.Timedelta(hours=2)
    assert answer["sbatch"].startswith(("--gpus=8 --time=360 ", "--gpus=8 --time=361 "))
