"""Job traces in tables (Philly, Polaris, Alibaba pods, Helios, your own) and in the Standard Workload Format."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from racktwin.errors import InputError, suggest
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.units import SECONDS, SHARE, WATTS, plain
from racktwin.telemetry.readers.parsing.zones import UTC_TYPE
from racktwin.telemetry.readers.result import Reading
from racktwin.twin.codes import JOB_KINDS
from racktwin.twin.job_table import numbers
from racktwin.twin.site.workloads import workloads
from racktwin.wording import counted

NO_GPUS = (
    "no job has a GPU. Slurm records GPUs only if slurm.conf has AccountingStorageTRES=gres/gpu, and only from then on"
)
_NO_GPU = "uses no GPU"
_KIND_WORDS = {
    **dict.fromkeys(("pretrain", "pre_train", "pretraining", "pre_training", "train", "training"), "pretrain"),
    **dict.fromkeys(("finetune", "fine_tune", "finetuning", "fine_tuning"), "finetune"),
    "inference": "inference",
    "": "",
}


def finish_jobs(reading: Reading) -> Reading:
    """Apply the rules that hold for jobs from any format.

    The frame has `submit`, `duration_s` and `gpus`; without `gpus`, jobs take whole `nodes`. It may have the texts
    `id`, `job_id` (the scheduler's own number, which telemetry carries), `team`, `user`, `gpu_type`, `partition` and
    `node_list`, empty where unknown; the numbers `limit_s`, `cpus`, `nodes`, `priority` and `mean_gpu_w`; and the
    recorded `start`, in UTC. Jobs with `cpus` and no GPUs stay in it until `without_cpu_jobs` takes them out.
    """
    frame = reading.frame
    reading.skip_bad(frame["submit"].isna(), "no valid submit time")
    if "gpus" in frame:
        reading.skip_bad(~frame["gpus"].between(0, 1e15), "no valid count of GPUs")
        reading.skip((frame["gpus"] == 0) & ~(numbers(frame, "cpus") > 0), _NO_GPU)
    else:
        reading.skip_bad(~frame["nodes"].between(1, 1e9), "no valid count of nodes")
    reading.skip_bad(~frame["duration_s"].between(0, 1e10), "no valid duration")
    for name, most in {"cpus": 1e9, "nodes": 1e9, "mean_gpu_w": 1e5}.items():
        if name in frame:
            reading.skip_bad((frame[name] < 0) | (frame[name] > most), f"{name} outside 0 to {most:,.0f}")
    frame = reading.frame
    if "limit_s" in frame:
        frame = frame.assign(limit_s=frame["limit_s"].where(frame["limit_s"] > 0))
    if "start" in frame and (early := frame["start"] < frame["submit"]).any():
        frame = frame.assign(start=frame["start"].mask(early, frame["submit"]))
        reading.notes.append(f"{counted(early.sum(), 'job')} started before the submit, which is taken as the start")
    reading.frame = frame
    return _finished(reading)


def _finished(reading: Reading) -> Reading:
    if reading.frame.empty and NO_GPUS in reading.notes:
        raise InputError(f"{reading.path}: {NO_GPUS}.")
    return reading.finish()


def without_cpu_jobs(reading: Reading) -> Reading:
    """Skip and count the jobs that use no GPU, for sites that have no CPU nodes."""
    if reading.kind == "jobs" and "gpus" in reading.frame:
        reading.skip(reading.frame["gpus"] == 0, _NO_GPU)
        _finished(reading)
    return reading


def _kinds(columns: Columns, words: pd.Series) -> pd.Series:
    kinds = words.map({word: _KIND_WORDS.get(plain(word)) for word in words.unique()})
    if kinds.isna().any():
        line = kinds.isna().idxmax()
        raise InputError(
            f"{columns.table.path}, line {line}: {words[line]!r} is not a kind of job. "
            f"{suggest(words[line], JOB_KINDS)}"
        )
    return kinds


def _workloads(columns: Columns, words: pd.Series) -> pd.Series:
    """Return the catalogue's names. Sites use such a column for labels of their own too, so others are only noted."""
    known = {plain(name): name for name in workloads()}
    names = words.map({word: known.get(plain(word), "") for word in words.unique()}).astype("str")
    if len(others := words[(names == "") & (words != "")]):
        columns.notes.append(
            f"{counted(len(others), 'job names', 'jobs name')} a workload that the catalogue lacks, such as "
            f"{others.iloc[0]!r}, which counts as none. {suggest(others.iloc[0], workloads())}"
        )
    return names


def _flex(columns: Columns, words: pd.Series) -> pd.Series:
    """Return the classes of flexibility, which are written as 2 or as Flex 2."""
    classes = words.str.extract(r"(?i)^(?:flex[ _-]?)?([0-3])(?:[.,]0*)?$", expand=False).astype(float)
    if len(others := words[classes.isna() & (words != "")]):
        columns.notes.append(
            f"{counted(len(others), 'job has', 'jobs have')} a flex that is not 0, 1, 2 or 3, such as "
            f"{others.iloc[0]!r}, which counts as none"
        )
    return classes


def _start(columns: Columns, submit: pd.Series) -> pd.Series | None:
    """Return the recorded starts, from a column of them or of the waits."""
    if start := columns.times("start", fallback_tz="UTC", events=True):
        return start.utc
    if wait := columns.number("wait_s", SECONDS):
        columns.notes += [] if wait[1] else ["waits are read as seconds"]
        return (submit + pd.to_timedelta(wait[0].where(wait[0].between(0, 1e9)), unit="s")).astype(UTC_TYPE)
    return None


def _own_columns(columns: Columns) -> dict[str, pd.Series]:
    """Return the optional columns that need no more than their units."""
    found = {}
    counted = ["cpus", "nodes", "data_gb", "max_latency_ms"]
    if (nodes := columns.text("nodes")) is not None and nodes.str.match(r"[A-Za-z][\w.-]*[\d\[]").any():
        counted.remove("nodes")
        found["node_list"], columns.used["node_list"] = nodes, columns.used.pop("nodes")
    for name in counted:
        if number := columns.number(name):
            found[name] = number[0]
    if watts := columns.number("mean_gpu_w", WATTS):
        found["mean_gpu_w"] = watts[0]
    for name in ("id", "job_id", "team", "user", "gpu_type", "partition", "node_list", "site", "kind", "allowed_sites"):
        if (text := columns.text(name)) is not None:
            found[name] = _kinds(columns, text) if name == "kind" else text
    if (words := columns.text("workload")) is not None:
        found["workload"] = _workloads(columns, words)
    if (words := columns.text("flex")) is not None:
        found["flex"] = _flex(columns, words)
    if (words := columns.text("priority")) is not None:
        if words.str.contains(r"\d").any():
            found["priority"] = columns.raw_numbers("priority", columns.used["priority"])
        else:
            columns.notes.append(f"ignored {columns.used.pop('priority')!r}: a priority has to be a number")
    return found


def read_job_table(columns: Columns) -> Reading:
    """Read one job a row. Without a duration, start and end give it; without GPUs, a job takes whole nodes."""
    table, names = columns.table, {plain(column): column for column in columns.table.cells.columns}
    submit = columns.times("submit", fallback_tz="UTC", events=True)
    gpus, duration = columns.number("gpus"), columns.number("duration_s", SECONDS)
    if submit is None:
        raise columns.missing("submit")
    frame = pd.DataFrame({"submit": submit.utc, **({"gpus": gpus[0]} if gpus else {})})
    start, unstarted = _start(columns, submit.utc), pd.Series(False, index=frame.index)
    if duration is not None:
        frame["duration_s"] = duration[0]
        if not duration[1]:
            columns.notes.append("durations are read as seconds")
    else:
        end = columns.times("end", fallback_tz="UTC", events=True)
        if start is None or end is None:
            raise columns.missing("duration_s")
        frame["duration_s"] = (end.utc - start).dt.total_seconds()
        unstarted = start.isna() | end.utc.isna()
    frame = frame.assign(**_own_columns(columns), **({} if start is None else {"start": start}))
    if not gpus and "nodes" not in frame:
        raise columns.missing("gpus")
    if gpus and columns.used.get("nodes") == columns.used["gpus"]:
        del frame["nodes"], columns.used["nodes"]

    form = "Philly trace" if {"gpu_time", "num_gpus", "cluster"} <= set(names) else "table"
    if "gpu_milli" in names and gpus:
        form = "Alibaba pods"
        frame["gpus"] *= columns.raw_numbers("gpu share", names["gpu_milli"]) / 1000.0
    if "cpu_milli" in names and "cpus" not in frame:
        frame["cpus"] = columns.raw_numbers("cpus", names["cpu_milli"]) / 1000.0
    if limit := columns.number("limit_s", SECONDS):
        frame["limit_s"] = limit[0]
        if not limit[1] and (frame["duration_s"] / limit[0].where(limit[0] > 0)).median() > 2:
            column = columns.used["limit_s"]
            raise InputError(
                f"{columns.where(column)}: read as seconds, most limits are far below their jobs' durations. "
                f"Give the unit: --map limit_s='{column}:min'."
            )
    if util := columns.number("gpu_util", SHARE):
        in_percent = not util[1] and (util[0] > 1.5).mean() > 0.1
        frame["gpu_util"] = util[0] / 100.0 if in_percent else util[0]
        columns.notes += ["gpu_util is often above 1, so it is read as percent"] if in_percent else []
    if deadline := columns.times("deadline", fallback_tz="UTC", events=True):
        frame["deadline"] = deadline.utc

    reading = Reading(
        table.path, "jobs", form, frame, columns.used, dict(table.skipped), columns.notes, relative=submit.relative
    )
    if submit.relative:
        reading.notes.append("times are seconds from the start of the trace")
    if gpus:
        reading.skip((frame["gpus"] == 0) & (unstarted | ~(numbers(frame, "cpus") > 0)), _NO_GPU)
    else:
        reading.notes.append("there is no column of GPUs, so each job takes all the GPUs of its nodes")
    reading.skip(unstarted, "never started, or has no end")
    if "gpu_util" in frame:
        reading.skip_bad((frame["gpu_util"] < 0) | (frame["gpu_util"] > 1), "gpu_util outside 0 to 1")
    for name in {"data_gb", "max_latency_ms"} & set(frame):
        reading.skip_bad(frame[name] < 0, f"{name} below 0")
    return finish_jobs(reading)


def is_swf(text: str) -> bool:
    """Say whether the first line that is no comment has the format's 18 numbers."""
    line = re.search(r"^[ \t]*[^;\s].*$", text[:200_000], re.MULTILINE)
    return line is not None and re.fullmatch(r"(\s*-?[\d.]+(\s+|$)){18}", line[0]) is not None


def read_swf(text: str, path: Path) -> Reading:
    """Read the Parallel Workloads Archive's format. It knows no GPUs, so each processor stands for one."""
    try:
        fields = pd.read_csv(io.StringIO(text), sep=r"\s+", comment=";", header=None, names=range(18), index_col=False)
    except pd.errors.ParserError as error:
        raise InputError(f"{path}: an SWF line has 18 fields ({str(error).strip()}).") from None
    fields = fields.apply(pd.to_numeric, errors="coerce").replace(-1, np.nan).set_axis(range(1, len(fields) + 1))
    epoch = re.search(r"^;\s*UnixStartTime:\s*(\d{1,10})\b", text, re.MULTILINE)
    seconds = (fields[1] + (int(epoch[1]) if epoch else 0)).where(lambda s: s.abs() < 7e9)
    frame = pd.DataFrame(
        {
            "submit": pd.to_datetime(seconds, unit="s", utc=True).astype(UTC_TYPE),
            "gpus": fields[4].fillna(fields[7]).astype(float),
            "duration_s": fields[3].astype(float),
            "limit_s": fields[8].astype(float),
            "id": fields[0].map("{:.0f}".format),
            "team": fields[12].map("group {:.0f}".format).where(fields[12].notna(), ""),
            "user": fields[11].map("user {:.0f}".format).where(fields[11].notna(), ""),
        }
    )
    if fields[2].notna().any():
        started = seconds + fields[2].where(fields[2].between(0, 1e9))
        frame["start"] = pd.to_datetime(started, unit="s", utc=True).astype(UTC_TYPE)
    if fields[15].notna().any():
        frame["partition"] = fields[15].map("{:.0f}".format).where(fields[15].notna(), "")
    reading = Reading(path, "jobs", "SWF", frame, notes=["each processor is read as one GPU"], relative=epoch is None)
    reading.skip(frame["duration_s"].isna() | frame["gpus"].isna(), "never ran")
    return finish_jobs(reading)
