"""Job traces in tables (Philly, Alibaba pods, Helios, your own) and in the Standard Workload Format."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from racktwin.errors import InputError, suggest
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.units import SECONDS, SHARE, plain
from racktwin.telemetry.readers.parsing.zones import UTC_TYPE
from racktwin.telemetry.readers.result import Reading
from racktwin.twin.codes import JOB_KINDS

_KIND_WORDS = {
    **dict.fromkeys(("pretrain", "pre_train", "pretraining", "pre_training", "train", "training"), "pretrain"),
    **dict.fromkeys(("finetune", "fine_tune", "finetuning", "fine_tuning"), "finetune"),
    "inference": "inference",
    "": "",
}


def finish_jobs(reading: Reading) -> Reading:
    """Apply the rules that hold for jobs from any format."""
    frame = reading.frame
    reading.skip_bad(frame["submit"].isna(), "no valid submit time")
    reading.skip_bad(~(frame["gpus"] >= 0), "no valid count of GPUs")
    reading.skip(frame["gpus"] == 0, "uses no GPU")
    reading.skip_bad(~frame["duration_s"].between(0, 1e10), "no valid duration")
    if "limit_s" in frame:
        reading.frame = reading.frame.assign(limit_s=lambda jobs: jobs["limit_s"].where(jobs["limit_s"] > 0))
    return reading.finish()


def _kinds(columns: Columns, words: pd.Series) -> pd.Series:
    kinds = words.map({word: _KIND_WORDS.get(plain(word)) for word in words.unique()})
    if kinds.isna().any():
        line = kinds.isna().idxmax()
        raise InputError(
            f"{columns.table.path}, line {line}: {words[line]!r} is not a kind of job. "
            f"{suggest(words[line], JOB_KINDS)}"
        )
    return kinds


def read_job_table(columns: Columns) -> Reading:
    """Read one job a row. Without a duration, start and end give it."""
    table, names = columns.table, {plain(column): column for column in columns.table.cells.columns}
    submit = columns.times("submit", fallback_tz="UTC", events=True)
    gpus, duration = columns.number("gpus"), columns.number("duration_s", SECONDS)
    if submit is None or gpus is None:
        raise columns.missing("submit" if submit is None else "gpus")
    frame = pd.DataFrame({"submit": submit.utc, "gpus": gpus[0]})
    unstarted = pd.Series(False, index=frame.index)
    if duration is not None:
        frame["duration_s"] = duration[0]
        if not duration[1]:
            columns.notes.append("durations are read as seconds")
    else:
        start, end = (columns.times(name, fallback_tz="UTC", events=True) for name in ("start", "end"))
        if start is None or end is None:
            raise columns.missing("duration_s")
        frame["duration_s"] = (end.utc - start.utc).dt.total_seconds()
        unstarted = start.utc.isna() | end.utc.isna()

    form = "Philly trace" if {"gpu_time", "num_gpus", "cluster"} <= set(names) else "table"
    if "gpu_milli" in names:
        form = "Alibaba pods"
        frame["gpus"] *= columns.raw_numbers("gpu share", names["gpu_milli"]) / 1000.0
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
    for name in ("data_gb", "max_latency_ms"):
        if number := columns.number(name):
            frame[name] = number[0]
    for name in ("id", "team", "site", "kind", "allowed_sites"):
        if (text := columns.text(name)) is not None:
            frame[name] = _kinds(columns, text) if name == "kind" else text

    reading = Reading(
        table.path, "jobs", form, frame, columns.used, dict(table.skipped), columns.notes, relative=submit.relative
    )
    if submit.relative:
        reading.notes.append("times are seconds from the start of the trace")
    reading.skip(frame["gpus"] == 0, "uses no GPU")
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
        }
    )
    reading = Reading(path, "jobs", "SWF", frame, notes=["each processor is read as one GPU"], relative=epoch is None)
    reading.skip(frame["duration_s"].isna() | frame["gpus"].isna(), "never ran")
    return finish_jobs(reading)
