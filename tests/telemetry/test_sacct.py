"""Slurm's accounting in its dialects, with jobs that stand in two exports and jobs on parts of a GPU."""

import csv
import io
import json
from itertools import pairwise

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from racktwin.errors import InputError
from racktwin.studies.calibration import read_jobs
from racktwin.telemetry import load_scenario, read
from racktwin.telemetry.readers.sacct import EXPORT
from racktwin.telemetry.scenarios.sources import Source
from tests.helpers import ROOT

T = 1_750_000_000
FIELDS = "JobID JobIDRaw Submit Start End AllocTRES ReqTRES Account User Partition Priority NodeList"
ROWS = [
    FIELDS.split(),
    f"40_2 43 {T} {T + 60} {T + 7260} cpu=16,gres/gpu:4090=4,gres/gpu=4,node=2 cpu=16,gres/gpu=4 bio ann gpu 900 "
    "g[01,03]".split(),
    f"44 44 {T + 5} {T + 5} {T + 3605} cpu=2,gres/gpu=1,node=1 cpu=1,gres/gpu:t4=1 cs NA short 7 t1".split(),
]
EXPECTED = {
    "id": ["40_2", "44"],
    "job_id": ["43", "44"],
    "gpus": [4, 1],
    "gpu_type": ["4090", "t4"],
    "duration_s": [7200, 3600],
    "start": [pd.Timestamp(T + 60, unit="s", tz="UTC"), pd.Timestamp(T + 5, unit="s", tz="UTC")],
    "cpus": [16, 2],
    "nodes": [2, 1],
    "node_list": ["g[01,03]", "t1"],
    "team": ["bio", "cs"],
    "user": ["ann", "NA"],
    "partition": ["gpu", "short"],
    "priority": [900, 7],
}


def joined(separator, end=""):
    return "".join(separator.join(row) + end + "\n" for row in ROWS)


def as_csv(**dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(ROWS)
    return text.getvalue()


def in_widths(width):
    rows = [ROWS[0], ["-" * width] * len(ROWS[0]), *ROWS[1:]]
    cut = [[cell if len(cell) <= width else cell[: width - 1] + "+" for cell in row] for row in rows]
    return "".join(" ".join(cell.rjust(width) for cell in row) + " \n" for row in cut)


def saved(method):
    getattr(pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"Submit": int, "Priority": float}), method)(
        file := io.BytesIO(), index=False
    )
    return file.getvalue()


FORMS = {
    **{f"--delimiter={one!r}": lambda one=one: joined(one) for one in ("|", ",", ";", "\t", "^|^", "@")},
    "sacct -p": lambda: joined("|", "|"),
    "below its command": lambda: "$ sacct -P -o JobID,AllocTRES\n" + joined("|"),
    "CSV": as_csv,
    "all quoted": lambda: as_csv(delimiter=";", quoting=csv.QUOTE_ALL),
    "fixed widths": lambda: in_widths(50),
    "Excel": lambda: saved("to_excel"),
    "Parquet": lambda: saved("to_parquet"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_dialect_gives_the_same_jobs(write, form):
    assert read(write(FORMS[form]())).frame[list(EXPECTED)].to_dict("list") == EXPECTED


def test_fixed_widths_that_cut_a_value_are_refused(write):
    with pytest.raises(InputError, match=r"line 3: .* cut alloctres short"):
        read(write(in_widths(20)))


def test_json_gives_the_same_columns(write):
    listed = [("cpu", None, 16), ("node", "", 2), ("energy", "", -2), ("gres", "gpu", 4), ("gres", "gpu:4090", 4)]
    job = {
        "job_id": 43, "account": "bio", "user": "ann", "partition": "gpu", "nodes": "g[01,03]",
        "priority": {"set": True, "infinite": False, "number": 900},
        "time": {"submission": T, "start": T + 60, "end": T + 7260, "elapsed": 7200},
        "tres": {"allocated": [{"type": kind, "name": name, "count": count} for kind, name, count in listed]},
    }  # fmt: skip
    expected = {name: values[0] for name, values in EXPECTED.items() if name != "id"}

    assert read(write(json.dumps({"jobs": [job]}))).frame[list(expected)].to_dict("records") == [expected]


@pytest.mark.parametrize(
    ("fields", "cells", "gpus"),
    [
        ("AllocTRES|AllocGRES", "cpu=4,node=3|gpu:6", 6),
        ("ReqGRES|NNodes|NCPUS", "gpu:k80:2|3|4", 6),
        ("ReqGRES|NNodes|AllocCPUS", "PER_JOB:gpu:5|3|4", 5),
    ],
)
def test_older_fields(write, fields, cells, gpus):
    (job,) = read(write(f"JobID|Submit|Elapsed|{fields}\n1|{T}|1-00:30:00|{cells}\n")).frame.itertuples()

    assert (job.gpus, job.nodes, job.cpus, job.duration_s) == (gpus, 3, 4, 88_200)


def test_gpus_for_each_node_need_the_count_of_nodes(write):
    with pytest.raises(InputError, match="NNodes"):
        read(write(f"JobID|Submit|Elapsed|ReqGRES\n1|{T}|30:00|gpu:2\n"))


def export(*jobs):
    rows = [f"{name}|{T + submit}|{T + start}|{T + end}|{tres}\n" for name, submit, start, end, tres in jobs]
    return "JobID|Submit|Start|End|AllocTRES\n" + "".join(rows)


def test_slices_are_shares_of_a_gpu_and_shards_are_asked_about(write):
    lists = ["gres/gpu:h100_3g.40gb=1,gres/gpu=1", "gres/gpu:1g.6gb=2", "gres/shard:l4=3,gres/shard=3", "gres/mps=50"]
    path = write(export(*((at, 0, 0, 600, tres) for at, tres in enumerate(lists))))
    unsettled = read(path)

    assert unsettled.frame["gpus"].tolist() == pytest.approx([3 / 7, 0.5])
    assert "shards_per_gpu" in str(unsettled.skipped) and "mps_per_gpu" in str(unsettled.skipped)
    settled = read(path, map=["shards_per_gpu=8", "mps_per_gpu=200"])
    assert settled.frame["gpus"].tolist() == pytest.approx([3 / 7, 0.5, 3 / 8, 0.25]) and not settled.skipped
    beside_telemetry, rest = read_jobs([str(path)], None, ["shards_per_gpu=8", "mps_per_gpu=200", "it_kw=P"])
    assert beside_telemetry.frame["gpus"].sum() == pytest.approx(3 / 7 + 1.125) and rest == ["it_kw=P"]


def test_an_export_without_any_gpu_names_the_setting(write):
    try:
        said = str(read(write(export((1, 0, 0, 600, "cpu=8,node=1")))).notes)
    except InputError as error:
        said = str(error)

    assert "AccountingStorageTRES" in said


HOUR = st.integers(0, 40).map(lambda hours: 3600 * hours)


@given(
    runs=st.lists(st.tuples(HOUR, HOUR, HOUR), min_size=1, max_size=5), cuts=st.sets(HOUR, max_size=3), data=st.data()
)
@pytest.mark.slow
def test_exports_of_adjoining_periods_hold_each_job_once(tmp_path_factory, runs, cuts, data):
    jobs = [(at, submit, submit + wait, submit + wait + run + 3600) for at, (submit, wait, run) in enumerate(runs)]
    # The first job was requeued, and ran again under its id.
    jobs.append((0, jobs[0][1], jobs[0][3] + 300, jobs[0][3] + 900))
    edges, texts, folder = [-1, *sorted(cuts), 10**6], [], tmp_path_factory.mktemp("exports")
    for first, last in pairwise(edges):
        low, high = (first, last) if data.draw(st.booleans(), "sacct -T") else (-1, 10**6)
        inside = [job for job in jobs if job[1] < last and job[3] > first]
        if any(start < high for _, _, start, _ in inside):
            cut = [(*job[:2], *(min(max(time, low), high) for time in job[2:]), "gres/gpu=2") for job in inside]
            texts.append(export(*cut))
    texts = data.draw(st.permutations(texts))
    texts = ["".join(texts)] if data.draw(st.booleans(), "appended") else texts
    for at, text in enumerate(texts):
        (folder / str(at)).write_text(text)

    found = Source("jobs", [read(path) for path in folder.iterdir()]).frame

    starts_s = found["start"].map(lambda time: time.timestamp() - T)
    assert sorted(zip(starts_s, found["duration_s"], strict=True)) == sorted((job[2], job[3] - job[2]) for job in jobs)


def test_a_run_takes_the_parts_of_a_cut_job_as_one(write):
    earlier, later = export((5, 0, 0, 3599, "gres/gpu=8")), export((5, 0, 3600, 9000, "gres/gpu=8"))
    _, inputs = load_scenario("air-12kw", jobs=[str(write(earlier, "a")), str(write(later, "b"))]).only()

    assert inputs.jobs["duration_s"].tolist() == [9000]


def test_the_manual_shows_the_command_that_errors_advise():
    assert EXPORT in (ROOT / "docs/slurm.md").read_text(encoding="utf-8")
