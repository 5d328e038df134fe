"""What a trace says of each job reaches the inputs."""

import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import load_scenario, read
from tests.helpers import small_site

TABLE = """job_id,submit,start,duration_s,gpus,cpus,nodes,gpu_type,partition,user,account,priority,NodeList,mean_gpu_w
41,2024-06-03T10:00Z,2024-06-03T10:20Z,600,8,64,2,A100-SXM4,gpu,ana,vision,900,g[01-02],310
42,2024-06-03T11:00Z,2024-06-03T11:00Z,900,0,48,1,,batch,bo,speech,100,c07,
43,2024-06-03T12:00Z,2024-06-03T11:59Z,300,1,,,,,,,,,
"""


def test_a_table_keeps_its_columns(write):
    reading = read(write(TABLE), cpu_jobs=True)
    first, cpu, early = reading.frame.to_dict("records")

    assert first == {
        "submit": pd.Timestamp("2024-06-03T10:00Z"), "start": pd.Timestamp("2024-06-03T10:20Z"), "duration_s": 600,
        "gpus": 8, "cpus": 64, "nodes": 2, "gpu_type": "A100-SXM4", "partition": "gpu", "user": "ana",
        "team": "vision", "priority": 900, "node_list": "g[01-02]", "mean_gpu_w": 310, "id": "41", "job_id": "41",
    }  # fmt: skip
    assert (cpu["gpus"], cpu["cpus"]) == (0, 48)
    assert early["start"] == early["submit"] and "1 job started before the submit" in " ".join(reading.notes)


def test_cpu_jobs_are_skipped_and_counted_unless_asked_for(write):
    assert read(write(TABLE)).skipped == {"uses no GPU": 1}


def test_a_shifted_trace_keeps_its_recorded_waits_and_a_looped_one_drops_them(write):
    shifted = load_scenario(small_site(), jobs=write(TABLE), start="2023-01-02", days=1).only()[1].jobs
    looped = load_scenario(small_site(), jobs=write(TABLE), load=0.1, days=1).only()[1].jobs

    assert (shifted["start_s"] - shifted["submit_s"]).tolist() == [1200, 0]
    assert "start_s" not in looped


def test_a_trace_of_nodes_takes_whole_servers(write):
    path = write("submit,wait (min),runtime_s,nodes\n1700000000,2,60,3\n1700000100,0,60,1\n")
    jobs = load_scenario(small_site(4, 2), jobs=path).only()[1].jobs

    assert jobs["gpus"].tolist() == [6, 2] and (jobs["start_s"] - jobs["submit_s"]).tolist() == [120, 0]


def test_words_are_no_priority_and_names_no_count_of_nodes(write):
    reading = read(write("submit,duration_s,gpus,priority,nodes\n1700000000,60,1,high,gpu01\n"))

    assert "priority" not in reading.frame and "a priority has to be a number" in " ".join(reading.notes)
    assert reading.frame["node_list"].tolist() == ["gpu01"]
    with pytest.raises(InputError, match="no column for gpus"):
        read(write("submit,duration_s,nodes\n1700000000,60,gpu01\n"), "jobs")


@pytest.mark.parametrize(
    ("name", "rows", "first_wait_s", "columns"),
    [
        ("polaris_jobs_2023.csv.gz", 16_548, 4859, {"nodes", "limit_s"}),
        ("thetagpu_jobs_2023.csv.gz", 22_606, 11_578_629, {"nodes", "limit_s", "user", "team"}),
    ],
)
def test_argonnes_traces(data, name, rows, first_wait_s, columns):
    frame = read(data / "jobs" / name).frame

    assert len(frame) == rows and columns <= set(frame)
    assert (frame["start"][0] - frame["submit"][0]).total_seconds() == first_wait_s
