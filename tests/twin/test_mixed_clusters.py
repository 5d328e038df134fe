"""Jobs as individuals: GPU types, partitions, CPU nodes, priorities, limits and recorded starts."""

import numpy as np
import pandas as pd
import pytest

from racktwin.telemetry import load_scenario, read
from racktwin.twin import Inputs, simulate
from tests.helpers import job_table, schedule, small_site

H100 = {"name": "new", "server": "8x-h100", "servers": 2, "per_rack": 1}
V100 = {"name": "old", "server": "8x-v100", "servers": 2, "per_rack": 1}
CPU = {"name": "cpu", "server": "cpu", "servers": 2, "per_rack": 2}


def run_of(site, jobs, days=1, **inputs):
    return simulate(site, Inputs.build(days, jobs=jobs, **inputs))


def test_gpu_hours_by_type_are_the_record_s_in_any_order_of_racks():
    rng = np.random.default_rng(0)
    rows = zip(rng.uniform(0, 80_000, 60), rng.uniform(60, 7200, 60), rng.choice([1, 2, 8], 60), strict=True)
    jobs = job_table(*rows, gpu_type=rng.choice(["nvidia_h100_80gb_hbm3", "Tesla-V100-SXM2-32GB"], 60), gpu_util=0.7)
    hours = (jobs["gpus"] * jobs["duration_s"] / 3600).groupby(jobs["gpu_type"].str.contains("h100")).sum()

    one, other = (run_of(small_site(racks=racks), jobs, 2).summary for racks in ([H100, V100], [V100, H100]))

    for summary in (one, other):
        assert summary["gpu_hours_by_type"] == pytest.approx({"h100": hours[True], "v100": hours[False]})
    assert one["it_kwh"] == pytest.approx(other["it_kwh"], rel=0.001)


@pytest.mark.parametrize("site", ["v100-first.toml", "h100-first.toml"])
def test_a_slurm_trace_of_two_types_keeps_its_hours(data, site):
    table = pd.read_csv(data / "faults/two-gpu-types.txt", sep="|")
    gpus = table["AllocTRES"].str.extract(r"gres/gpu=(\d+)")[0].astype(int)
    recorded = (gpus * table["ElapsedRaw"] / 3600).groupby(table["Partition"]).sum()

    run = simulate(*load_scenario(data / "faults" / site, jobs=data / "faults/two-gpu-types.txt").only())

    assert run.summary["gpu_hours_by_type"] == pytest.approx(recorded.to_dict())


def test_a_job_waits_for_its_own_type_and_holds_up_no_other():
    jobs = job_table((0, 1000, 16), (1, 500, 16), (2, 300, 8), gpu_type=["v100", "v100", "h100"])

    table = schedule(small_site(racks=[H100, V100], scheduler__queue="fifo"), jobs)

    assert table["start_s"].tolist() == [0, 1000, 2] and table["end_s"].tolist() == [1000, 1500, 302]


def test_a_job_stays_in_its_partition():
    racks = [H100 | {"partitions": ["main", "all"]}, H100 | {"name": "few", "servers": 1, "partitions": ["dev", "all"]}]
    jobs = job_table((0, 1000, 8), (1, 100, 8), (2, 100, 16), (3000, 100, 24), (3000, 100, 16))

    table = schedule(small_site(racks=racks), jobs.assign(partition=["dev", "dev", "main", "all", "dev"]))

    assert table["start_s"].tolist()[:4] == [0, 1000, 2, 3000] and table["state"].iloc[4] == "too big"


def test_a_job_wakes_the_servers_of_its_own_partition():
    racks = [H100 | {"partitions": ["main"]}, H100 | {"name": "more", "partitions": ["dev"]}]
    jobs = job_table((20_000, 100, 16), partition="dev")

    table = schedule(small_site(racks=racks, scheduler__sleep_after_minutes=5), jobs)

    assert 0 < table["wait_s"].item() < 1000 and table["state"].item() == "finished"


def test_a_type_that_the_site_lacks_is_named_and_rescaled_only_when_asked():
    jobs = job_table((0, 10_000, 1), gpu_type="a100")

    kept, scaled = (run_of(small_site(scheduler__rescale_run_times=asked), jobs) for asked in (False, True))

    assert kept.summary["gpu_hours"] == pytest.approx(10_000 / 3600)
    assert "recorded time" in " ".join(kept.summary["inputs"]["jobs"]["notes"])
    # NVIDIA's data sheets: 312 and 989 dense BF16 TFLOPS.
    assert scaled.summary["gpu_hours"] == pytest.approx(10_000 / 3600 * 312 / 989, rel=0.01)
    assert "rescaled by 0.32" in " ".join(scaled.summary["inputs"]["jobs"]["notes"])


def test_cpu_jobs_share_nodes_and_span_them():
    jobs = job_table((0, 1000, 0), (0, 2000, 0), (1, 100, 0), (2, 50, 8), cpus=[100, 28, 200, 32])

    table = schedule(small_site(racks=[CPU, H100]), jobs)

    # The third is larger than a node, so it waits for two whole ones.
    assert table["start_s"].tolist() == [0, 0, 2000, 2]
    assert table["core_hours"].tolist() == pytest.approx(np.array([100_000, 56_000, 20_000, 0]) / 3600)


def test_a_cpu_node_draws_from_idle_to_busy_by_its_cores():
    node = {"like": "cpu", "host_idle_w": 200, "host_busy_w": 600, "fan_w": 0, "supply_loss": [0, 0, 0]}
    site = small_site(servers__cpu=node, racks=[H100, CPU | {"servers": 1}])
    watts = []
    for cpus in (1, 64, 128):
        racks = run_of(site, job_table((-1, 1e6, 0), cpus=cpus)).racks
        watts.append(1000 * racks.loc[racks["group"] == "cpu", "mean_kw"].item())

    assert watts == pytest.approx([203, 400, 600], rel=0.03)


def test_cpu_jobs_are_counted_where_the_site_has_no_cpu_nodes(write):
    path = write("submit,duration,gpus,cpus\n2024-01-01T00:00Z,600,1,8\n2024-01-01T00:05Z,600,0,64\n")

    summary = simulate(*load_scenario("air-12kw", jobs=path).only()).summary

    assert summary["jobs_submitted"] == 1 and "skipped 1" in " ".join(summary["inputs"]["jobs"]["notes"])


@pytest.mark.parametrize(
    ("weights", "order"),
    [({}, [1, 2, 3]), ({"age": 1}, [1, 2, 3]), ({"size": 1}, [2, 1, 3]), ({"fair_share": 1}, [3, 1, 2]),
     ({"recorded": 1}, [3, 2, 1])],
)  # fmt: skip
def test_priorities_order_the_queue(weights, order):
    jobs = job_table((0, 7200, 8), (10, 600, 6), (20, 600, 8), (30, 600, 5), user=list("aaab"), priority=[0, 1, 2, 3])

    table = schedule(small_site(1, scheduler__queue="fifo", scheduler__priority=weights), jobs)

    assert table.sort_values("start_s")["order"].tolist() == [0, *order]


def test_age_lets_a_small_job_pass_a_newer_large_one():
    site = small_site(1, scheduler__queue="fifo", scheduler__priority={"age": 1, "size": 1, "max_age_days": 0.25})

    # Its size is a quarter less, which 90 minutes of age make up for.
    firsts = [
        schedule(site, job_table((0, 14_400, 8), (10, 600, 6), (later_s, 600, 8)))["start_s"].iloc[1:].argmin()
        for later_s in (5000, 6000)
    ]

    assert firsts == [1, 0]


@pytest.mark.parametrize("limit", [{"max_jobs_per_user": 2}, {"max_gpus_per_user": 5}])
@pytest.mark.parametrize("queue", ["fifo", "backfill"])
def test_a_user_s_limit_holds_that_user_alone(limit, queue):
    jobs = job_table((0, 1000, 2), (1, 2000, 2), (2, 100, 2), (3, 100, 2), user=list("aaab"))

    assert schedule(small_site(scheduler=limit | {"queue": queue}), jobs)["start_s"].tolist() == [0, 1, 1000, 3]


def test_as_recorded_jobs_start_when_they_did_and_an_overlap_is_reported():
    jobs = job_table((0, 3600, 8), (0, 3600, 4), start_s=[600, 2400])

    run = run_of(small_site(1), jobs, as_recorded=True)

    assert sorted(run.jobs["wait_s"]) == [600, 2400] and run.summary["gpu_hours"] == pytest.approx(12)
    (period,) = run.summary["overlap"]["periods"]
    assert (period["hours"], period["gpu_hours"], period["most_gpus"]) == pytest.approx((0.5, 2, 4))
    assert period["start"] == (run.inputs.start + pd.Timedelta(minutes=40)).isoformat()
    assert "holds more than the site has" in run.summary["warnings"][-1]


def test_polaris_as_recorded_has_the_record_s_busy_nodes_and_waits(data, write):
    path = data / "jobs/polaris_jobs_2023.csv.gz"
    site = '[servers.node]\nlike = "8x-a100"\ngpus = 4\n[[racks]]\nserver = "node"\nservers = 552\nper_rack = 4\n'
    record = pd.read_csv(path).query("run_s > 0")
    start_s = (record["submit_unix"] + record["wait_s"]).to_numpy()

    run = simulate(*load_scenario(write(site, "polaris.toml"), jobs=path, as_recorded=True).only(), step_s=3600)

    ends_s = run.inputs.start.timestamp() + 3600 * np.arange(1, len(run.series) + 1)
    busy = [record["nodes"][(start_s < end) & (end < start_s + record["run_s"])].sum() for end in ends_s]
    np.testing.assert_allclose(run.series["gpus_busy"] / 4, busy)
    assert run.summary["gpu_hours"] == pytest.approx(4 * record["nodes"] @ record["run_s"] / 3600)
    assert len(run.jobs) == len(read(path).frame) and (run.jobs["wait_s"] == run.jobs["recorded_wait_s"]).all()
    steps = [record["nodes"].set_axis(start_s), -record["nodes"].set_axis(start_s + record["run_s"])]
    held = pd.concat(steps).groupby(level=0).sum().cumsum()
    over = (4 * (held.max() - 552), np.diff(held.index)[held.iloc[:-1] > 552].sum() / 3600)
    assert (run.summary["overlap"]["most_gpus"], run.summary["overlap"]["hours"]) == pytest.approx(over)
