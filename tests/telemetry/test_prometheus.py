"""Against a real Prometheus and a real VictoriaMetrics. Expected values come from pandas on the samples themselves."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import load_scenario, read, read_telemetry
from racktwin.telemetry.pulling import retries
from racktwin.telemetry.scenarios.remote import read_input
from racktwin.telemetry.scenarios.schema import Files
from tests.prometheus import running

pytestmark = pytest.mark.slow
START = pd.Timestamp("2024-05-01", tz="UTC")
BLANK = 9223372036854775794


def gpu_rows():
    """Two GPUs every 30 s for 30 hours. One changes its job within a step, and the other has a gap and a blank."""
    seconds = np.arange(0, 30 * 3600, 30)
    rows = pd.DataFrame({"s": seconds.repeat(2), "device": ["GPU-a", "GPU-b"] * len(seconds)})
    rows["gpu_w"] = np.random.default_rng(0).integers(70, 700, len(rows)).astype(float)
    rows["job"] = np.where(rows["device"] == "GPU-a", np.where(rows["s"] < 3630, "41", "42"), "")
    rows.loc[(rows["device"] == "GPU-b") & (rows["s"] == 80_010), "gpu_w"] = np.nan
    rows = rows[(rows["device"] == "GPU-a") | ~rows["s"].between(7200, 14_399)]
    return rows.assign(time=START + pd.to_timedelta(rows["s"], unit="s"))


def samples():
    found = []
    for row in gpu_rows().itertuples():
        job = f',hpc_job="{row.job}"' * bool(row.job)
        labels, at_s = f'{{UUID="{row.device}",Hostname="n1",job="dcgm"{job}}}', START.timestamp() + row.s
        found.append((f"DCGM_FI_DEV_POWER_USAGE{labels}", BLANK if np.isnan(row.gpu_w) else row.gpu_w, at_s))
        found.append((f"DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{labels}", 1000 * row.s, at_s))
    for minute in range(30 * 60):
        at_s = START.timestamp() + 60 * minute + 7
        found += [(f'pdu_watts{{strip="{strip}"}}', watts, at_s) for strip, watts in (("a", 3000), ('b\\"', 5000))]
        found += [
            (f'grid_carbon{{zone="{zone}"}}', n * (100 + minute // 60), at_s) for n, zone in ((1, "DE"), (2, "PL"))
        ]
        found.append(('ipmi_dcmi_power_consumption_watts{instance="n1:9290"}', 1500, at_s))
    return found


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.01)
    monkeypatch.delenv("PROMETHEUS_TOKEN", raising=False)


@pytest.fixture(scope="module", params=["prometheus", "victoria-metrics"])
def url(request, tmp_path_factory):
    if not shutil.which(request.param):
        pytest.skip(f"needs {request.param} on PATH")
    with running(request.param, tmp_path_factory.mktemp("server"), samples()) as address:
        yield address


def watts(frame):
    return frame.dropna(subset="gpu_w").set_index(["time", "device"])["gpu_w"].to_dict()


def test_means_are_those_of_the_samples(url):
    rows = gpu_rows()

    reading = read_telemetry(url, start=START, days=2)

    means = rows.groupby([rows["time"].dt.floor("5min"), "device"])["gpu_w"].mean()
    assert watts(reading.frame) == pytest.approx(means.to_dict())
    assert reading.cleaned["blank or impossible readings of DCGM_FI_DEV_POWER_USAGE"] == 1
    assert reading.frame.query("device == 'GPU-b'")["gpu_energy_j"].iloc[:2].tolist() == [270, 570]
    assert reading.frame["server_w"].dropna().unique().tolist() == [1500]
    assert set(reading.tenancy.hosts.values()) == {"n1"}


def test_pull_gives_every_sample_once_and_keeps_the_jobs(url, racktwin, tmp_path):
    account = racktwin(f"telemetry pull --url {url} --start 2024-05-01 --days 2 --every 0 --out all.parquet --json")

    reading = read(tmp_path / "all.parquet")
    assert watts(reading.frame) == watts(gpu_rows()) and account["gaps"]["device_hours"] == pytest.approx(2, abs=0.01)
    held = pd.DataFrame(reading.tenancy.spans).groupby([0, 1]).agg({2: "min", 3: "max"}) / 1e6 - START.timestamp()
    assert held.to_numpy().tolist() == [[0, 3600], [3630, 30 * 3600 - 30]]


def test_a_map_names_other_series_and_they_stay_text(url):
    both = read_telemetry(url, start=START, days=1, map={"it_kw": "pdu_watts:W"}).frame
    with pytest.raises(InputError, match="nothing there matches"):
        read_telemetry(url, start=START, days=0.1, map={"it_kw": 'pdu_watts"} or vector(1) #'})

    assert both.groupby("time")["it_kw"].sum().unique().tolist() == [8]


def test_a_scenarios_live_series_come_from_it_too(url):
    def carbon(name):
        files = Files(file=[url], map={"carbon_g_per_kwh": name})
        return read_input(url, "carbon", files, Path(), START + pd.Timedelta(days=2), 5).frame

    polish = carbon("grid_carbon{zone=PL}")

    assert polish["time"].iloc[0] == START and polish["carbon_g_per_kwh"].tolist() == list(range(200, 260, 2))
    with pytest.raises(InputError, match="several series"):
        carbon("grid_carbon")


def test_windows_shrink_to_what_the_server_allows(tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("needs prometheus on PATH")
    with running("prometheus", tmp_path, samples(), "--query.max-samples=150") as address:
        frame = read_telemetry(address, start=START, days=0.5).frame

    assert frame.query("device == 'GPU-a'")["gpu_w"].count() == 144


@pytest.fixture
def answering():
    """A server that lists one metric, and gives one fixed answer to every query."""
    state = {"tokens": set()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state["tokens"].add(self.headers["Authorization"])
            names = (200, json.dumps({"status": "success", "data": ["DCGM_FI_DEV_POWER_USAGE"]}))
            status, body = names if "/label/" in self.path else state["answer"]
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{http.server_port}", state
        http.shutdown()


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((200, '{"status": "success", "data": {"result": []}, "warnings": ["store 2 is down"]}'), "store 2 is down"),
        ((200, '{"status": "success", "isPartial": true, "data": {"result": []}}'), "may not be whole"),
        ((200, '{"status":"success","data":{"resu'), "cut short"),
        ((401, "s3cret is wrong"), "token was refused"),
        ((503, "s3cret is busy"), r"\*\*\* is busy.*Gave up"),
        ((404, "<html>"), "name the bucket"),
    ],
)
def test_what_is_not_whole_is_an_error(answering, monkeypatch, answer, words):
    address, state = answering
    state["answer"] = answer
    monkeypatch.setenv("PROMETHEUS_TOKEN", "s3cret")

    with pytest.raises(InputError, match=words) as error:
        read_telemetry(address, start=START, days=1)

    assert "s3cret" not in str(error.value) and state["tokens"] == {"Bearer s3cret"}


@pytest.mark.parametrize("entry", ["[sites.telemetry]", "[sites.solar]\nrated_kw = 100"])
def test_a_simulation_sends_the_token_that_its_scenario_names(answering, monkeypatch, write, entry):
    address, state = answering
    state["answer"] = (401, "no")
    monkeypatch.setenv("METERS_TOKEN", "s3cret")
    text = f'[[sites]]\nsite = "air-12kw"\n{entry}\nfile = "{address}"\ntoken_env = "METERS_TOKEN"'

    with pytest.raises(InputError, match="token was refused"):
        load_scenario(write(text, "metered.toml"), start=START, days=1, it_load=0.5)

    assert state["tokens"] == {"Bearer s3cret"}
