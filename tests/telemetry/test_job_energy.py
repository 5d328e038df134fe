"""Telemetry joined to jobs, and node power."""

import numpy as np
import pandas as pd
import pytest

from racktwin.telemetry import calibrate, load_scenario, read, read_telemetry, replay
from racktwin.twin import Inputs, Site, Twin, load_site, simulate
from tests.helpers import small_site

START = pd.Timestamp("2025-01-06", tz="UTC")
TIMES = pd.date_range(START, periods=24, freq="10min")
SACCT = """JobID|State|Submit|Start|End|AllocTRES|Account|NodeList
7|COMPLETED|1736121600|1736121600|1736128800|cpu=8,gres/gpu=1|vision|gpu01
8|COMPLETED|1736121600|1736128800|1736136000|cpu=8,gres/gpu=2|speech|gpu01
9|COMPLETED|1736121600|1736121600|1736128800|cpu=8,gres/gpu=1|speech|gpu02
"""


def dcgm(write, labels=lambda job: ""):
    """Job 7 has GPU 1 at 400 W for two hours. Then job 8 has both, and leaves GPU 1 idle."""
    lines = []
    for time in TIMES:
        early = time < START + pd.Timedelta(hours=2)
        for gpu, (job, watts) in enumerate([(None, 70), (7, 400)] if early else [(8, 600), (8, 100)]):
            tags = f'gpu="{gpu}",UUID="GPU-{gpu}",Hostname="gpu01.example.org"{labels(job) if job else ""}'
            lines.append(f"DCGM_FI_DEV_POWER_USAGE{{{tags}}} {watts} {time.value // 10**6}")
            lines.append(f"DCGM_FI_DEV_GPU_UTIL{{{tags}}} {90 * (watts > 100)} {time.value // 10**6}")
        node = 'ipmi_dcmi_power_consumption_watts{instance="gpu01:9290"}'
        lines.append(f"{node} {1000 if early else 1500} {time.value // 10**6}")
    return write("\n".join([*lines, ""]), "metrics.prom")


@pytest.mark.parametrize(
    ("labels", "way"), [(lambda job: f',hpc_job="{job}"', "label"), (lambda job: "", "node and time")]
)
def test_each_job_and_team_gets_its_measured_energy_and_idle_hours(write, labels, way):
    result = replay(small_site(), read_telemetry(dcgm(write, labels)), read(write(SACCT)).frame)

    table = result.jobs.set_index("id")[["gpu_hours", "idle_gpu_hours", "gpu_kwh", "server_kwh"]]
    np.testing.assert_allclose(table.loc[["7", "8"]], [[2, 0, 0.8, 2], [4, 2, 1.4, 3]])
    summary = result.summary["jobs"]
    assert summary["matched_by"] == {way: 2} and summary["jobs_unmatched"] == 1
    assert [(team["team"], round(team["gpu_kwh"], 6)) for team in summary["teams"]] == [
        ("speech", 1.4),
        ("vision", 0.8),
    ]


def test_pods_need_no_trace(write):
    path = dcgm(write, lambda job: f',namespace="team-{job}",pod="train"')

    jobs = replay(small_site(), read_telemetry(path)).jobs

    assert jobs.set_index("team")["gpu_kwh"].to_dict() == pytest.approx({"team-7": 0.8, "team-8": 1.4})


def test_replay_writes_the_jobs_and_takes_a_map_for_them(racktwin, write, tmp_path):
    path = write("Nummer,submit,start,duration,gpus,Knoten\n7,2025-01-06T00:00Z,2025-01-06T00:00Z,7200,1,gpu01\n")

    text = racktwin(f"replay air-12kw --telemetry {dcgm(write)} --jobs {path} --map id=Nummer --map node_list=Knoten")

    assert "1 by node and time" in text
    assert pd.read_parquet(tmp_path / "runs/replay/jobs.parquet")["mean_gpu_w"].tolist() == pytest.approx([400])


def test_jobs_that_match_nothing_get_a_warning(write):
    jobs = read(write(SACCT.replace("gpu0", "other0"))).frame

    assert "No job matches" in replay(small_site(), read_telemetry(dcgm(write)), jobs).summary["warnings"][-1]


def test_a_job_s_measured_draw_replaces_the_guess(write):
    site = write('[[racks]]\nserver = "8x-h100"\nservers = 1\nper_rack = 1\n', "site.toml")
    jobs = write("".join(SACCT.splitlines(keepends=True)[:3]))

    run = simulate(*load_scenario(site, jobs=jobs, telemetry=dcgm(write), as_recorded=True).only())
    idle = simulate(run.site, Inputs.build(1, it_load=0.0)).summary["gpu_kwh"] / 24 / 8

    # Of the server's 32 GPU-hours, the jobs had 6.
    assert run.summary["gpu_kwh"] - 26 * idle == pytest.approx(0.8 + 1.4, rel=0.05)


@pytest.mark.slow
def test_node_power_fits_the_hosts_of_each_type(tmp_path):
    def site(**hosts):
        servers = {name: {"like": "8x-a100", "gpus": len(name)} | hosts.get(name, {}) for name in ("ab", "abcd")}
        racks = [{"server": name, "servers": 1, "per_rack": 1} for name in servers]
        return Site.model_validate({"servers": servers, "racks": racks})

    truth = site(ab={"host_idle_w": 90, "host_busy_w": 300}, abcd={"host_idle_w": 420, "host_busy_w": 480})
    loads = np.random.default_rng(0).random(60)
    twin, rows = Twin(truth, Inputs.build(2.5, cell_s=3600, it_load=loads)), []
    for time in pd.date_range(START, periods=60, freq="h"):
        twin.step(3600)
        for at, gpus in enumerate((2, 4)):
            gpu_w = twin.state.group["gpu_w"][0, at] / gpus
            rows += [{"time": time, "device": f"n{at}/{gpu}", "gpu_w": gpu_w} for gpu in range(gpus)]
            rows.append({"time": time, "device": f"n{at}", "server_w": twin.server_w[0, at]})
    pd.DataFrame(rows).to_parquet(tmp_path / "nodes.parquet")

    result = calibrate(site(), read_telemetry(tmp_path / "nodes.parquet"), residual=False)

    scores = result.summary["errors"]["server_w"]
    assert scores["after"]["cv_rmse"] < 0.01 < 0.04 < scores["before"]["cv_rmse"]
    assert [result.site.servers[name].host_idle_w for name in ("ab", "abcd")] == pytest.approx([90, 420], abs=15)


def test_gwdg_s_later_node_power_is_as_near_as_a_straight_line_s(data):
    telemetry = read_telemetry([data / f"failures/gwdg_{part}_10min.parquet" for part in ("gpu", "node")])

    result = calibrate(load_site("air-12kw"), telemetry, scale=True)

    scores = result.summary["errors"]["server_w"]
    assert all(scores["after"][key] < 1.05 * scores["linear"][key] for key in ("cv_rmse", "mae"))
    assert abs(replay(result.site, telemetry).summary["errors"]["server_w"]["bias"]) < 0.02
