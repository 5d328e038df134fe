"""Slurm's accounting as jobs: the fields of `sacct`, from its text, from a table of them, or from `sacct --json`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers import slurm
from racktwin.telemetry.readers.job_traces import NO_GPUS, finish_jobs
from racktwin.telemetry.readers.parsing.columns import Columns
from racktwin.telemetry.readers.parsing.tables import Table
from racktwin.telemetry.readers.parsing.values import as_text, clock_seconds
from racktwin.telemetry.readers.result import Reading
from racktwin.telemetry.readers.sacct_text import GPU_FIELDS, HEADERLESS
from racktwin.wording import counted

EXPORT = (
    "SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S 2025-01-01 -E 2025-04-01 -o JobID,JobIDRaw,State,Submit,Start,End,"
    "ElapsedRaw,TimelimitRaw,AllocTRES,ReqTRES,Account,User,Partition,Priority,NodeList"
)
_ADVICE = f"Export a period with: {EXPORT}"
_MOMENTS = ("submit", "start", "end")
_TEXTS = {"user": "user", "partition": "partition", "node_list": "nodelist"}
_SHARED = {"shard": "shards_per_gpu", "mps": "mps_per_gpu"}
"""GRES that are parts of a GPU, and the map's entry for how many make one. Only gres.conf says that."""
_UNUSED_TRES = r"(^|,)(mem|energy|billing|vmem|pages|fs/\w+|gres/gpu(mem|util))=[^,]*"
_SEAM_S = 60.0
"""One export may end at 23:59 and the next begin at 00:00."""


class _Fields:
    """A table's columns by Slurm's names for them. One that is absent is blank."""

    def __init__(self, cells: pd.DataFrame) -> None:
        self.cells = cells.rename(columns=str.lower)
        self.cells = self.cells.loc[:, ~self.cells.columns.duplicated()]

    def has(self, *names: str) -> bool:
        return any(name in self.cells for name in names)

    def text(self, *names: str) -> pd.Series:
        """Return, for each job, the first of these fields that is not blank."""
        text = pd.Series("", self.cells.index, dtype="str")
        for name in filter(self.has, names):
            cells = self.cells[name]
            typed = not isinstance(cells.dtype, pd.StringDtype)
            cells = as_text(cells).str.removesuffix(".0") if typed else cells.fillna("")
            text = text.mask(text == "", cells) if (text != "").any() else cells
        return text

    def number(self, *names: str) -> pd.Series:
        text = self.text(*names)
        plain = text.str.fullmatch(r"[0-9]{1,18}")
        return text.where(plain).astype(float).fillna(text[~plain & (text != "")].map(slurm.amount).astype(float))


def _by_value(texts: pd.Series, parse: Callable[[str], dict[str, Any]]) -> pd.DataFrame:
    """Parse each distinct text once."""
    codes, distinct = pd.factorize(texts)
    return pd.DataFrame(map(parse, distinct.tolist())).take(codes).set_axis(texts.index)


def _listed(text: str) -> dict[str, Any]:
    devices = slurm.counts(text)
    gpus, shared = slurm.whole_gpus(devices), {name: slurm.counts(text, name) for name in _SHARED}
    typed = {kind: count for kind, count in (gpus or shared["shard"] or shared["mps"]).items() if kind}
    return {
        "gpus": float(sum(gpus.values())),
        "gpu_type": max(typed, key=lambda kind: typed[kind], default=""),
        "sliced": gpus != devices,
        "mixed": len({slurm.without_mig(kind) for kind in typed}) > 1,
        **{name: float(sum(shared[name].values())) for name in _SHARED},
        **{name: slurm.counts(text, name).get("", np.nan) for name in ("cpu", "node")},
    }


def _allocation(fields: _Fields) -> pd.DataFrame:
    """Return what each job had. Its GPUs come from the best field that names any, and `field` says which."""
    amounts, found = ["gpus", *_SHARED], None
    for name in filter(fields.has, GPU_FIELDS):
        text = fields.text(name)
        own = _by_value(text.str.replace(_UNUSED_TRES, "", regex=True), _listed).assign(field=name)
        if found is not None:
            own[["cpu", "node"]] = found[["cpu", "node"]].fillna(own[["cpu", "node"]])
        own["node"] = fields.number("allocnodes", "nnodes").fillna(own["node"])
        if name == "reqgres":
            times = own["node"].mask(text.str.startswith("PER_JOB"), 1.0)
            times = times.mask(text.str.contains("PER_TASK|PER_SOCKET"), np.nan)
            own[amounts] = own[amounts].mul(times, axis="index").where(own[amounts] > 0, 0.0)
        if found is not None:
            settled = (found[amounts] != 0).any(axis="columns") | (own[amounts] == 0).all(axis="columns")
            # A Slurm that records no types for what it allocated may have them for what was asked.
            settled &= (found["gpu_type"] != "") | (own["gpu_type"] == "") | (own["sliced"] == found["sliced"])
            kept = found.assign(cpu=own["cpu"], node=own["node"])
            kept["gpu_type"] = kept["gpu_type"].mask(kept["gpu_type"] == "", own["gpu_type"])
            own = pd.concat([kept[settled], own[~settled]]).loc[found.index]
        found = own
    assert found is not None
    return found


def merge_records(jobs: pd.DataFrame) -> pd.DataFrame:
    """Make one row of a job's records from several exports, whole or cut at an export's ends by `sacct -T`.

    Records are of one run if their id, submit time and GPUs are the same, and their times overlap or meet. The runs of
    a requeued job therefore stay apart.
    """
    name = "job_id" if "job_id" in jobs and (jobs["job_id"].fillna("") != "").all() else "id"
    same = [name, "submit", "gpus"]
    twice = jobs[jobs.duplicated(same, keep=False) & (jobs[name] != "")]
    if twice.empty:
        return jobs
    starts = twice["start"].fillna(twice["submit"]) if "start" in twice else twice["submit"]
    spans = pd.DataFrame({"job": twice.groupby(same).ngroup(), "from_s": (starts - twice["submit"]).dt.total_seconds()})
    spans["to_s"] = spans["from_s"] + twice["duration_s"]
    # A job that was still waiting when an export ended stands there with no length.
    lasted = twice["duration_s"] > 0
    spans = spans[lasted | ~lasted.groupby(spans["job"]).transform("any")].sort_values(["job", "from_s"], kind="stable")
    reached_s = spans.groupby("job")["to_s"].cummax().groupby(spans["job"]).shift()
    runs = spans.groupby((~(spans["from_s"] <= reached_s + _SEAM_S)).cumsum())
    first = runs.head(1).index
    merged = jobs.loc[first].assign(duration_s=(runs["to_s"].max() - runs["from_s"].min()).to_numpy())
    return pd.concat([jobs.drop(twice.index), merged]).sort_index()


def has_own_gpus(columns: Columns) -> bool:
    """Say whether a table counts GPUs in a column of its own, which makes it a plain table of jobs."""
    return any(name == "gpus" for name, _ in columns.mapping) or columns.find("gpus") is not None


def holds_accounting(columns: Columns) -> bool:
    """Say whether a table is sacct's output, saved in another form."""
    return any(name.lower() in GPU_FIELDS for name in columns.table.cells.columns) and not has_own_gpus(columns)


def _times(columns: Columns, fields: _Fields) -> pd.DataFrame:
    """Return each job's submit, start and end, and its duration and limit in seconds."""
    moments = {name: fields.has(name) and columns.times(name, fallback_tz="UTC", events=True) for name in _MOMENTS}
    never = pd.Series(pd.NaT, fields.cells.index, dtype="datetime64[us, UTC]")
    times = pd.DataFrame({name: found.utc if found else never for name, found in moments.items()})
    # Without Elapsed, a running job has run at least until the last time that the file mentions.
    spanned = (times["end"].fillna(times.max().max()) - times["start"]).dt.total_seconds()
    elapsed, limit = fields.number("elapsedraw"), 60.0 * fields.number("timelimitraw")
    return times.assign(
        duration_s=elapsed.fillna(clock_seconds(fields.text("elapsed")[elapsed.isna()])).fillna(spanned),
        limit_s=limit.fillna(clock_seconds(fields.text("timelimit")[limit.isna()])),
    )


def _frame(columns: Columns, fields: _Fields, times: pd.DataFrame, had: pd.DataFrame) -> pd.DataFrame:
    """Return the job table. An optional column is there only if the file has a value for it."""
    ids, mapped = fields.text("jobid", "jobidraw"), {name for name, _ in columns.mapping}
    frame = times[["submit"]].assign(
        gpus=had["gpus"],
        duration_s=times["duration_s"],
        limit_s=times["limit_s"],
        id=ids,
        team=columns.text("team") if "team" in mapped else fields.text("account" if fields.has("account") else "user"),
    )
    raw = fields.text("jobidraw")
    texts = {name: fields.text(field) for name, field in _TEXTS.items()}
    texts |= {"gpu_type": had["gpu_type"], "job_id": raw.mask((raw == "") & ids.str.isdecimal(), ids)}
    others = {
        "start": times["start"],
        "cpus": had["cpu"].fillna(fields.number("alloccpus", "ncpus", "reqcpus")),
        "nodes": had["node"],
        "priority": fields.number("priority"),
    }
    return frame.assign(
        **{name: text for name, text in texts.items() if (text != "").any()},
        **{name: values for name, values in others.items() if values.notna().any()},
    )


def _count_shared(columns: Columns, reading: Reading, had: pd.DataFrame) -> None:
    for name, entry in _SHARED.items():
        if any(key == entry for key, _ in columns.mapping) and (per_gpu := columns.number(entry)):
            if not (per_gpu[0] >= 1).all():
                raise InputError(f"--map {entry}: give how many make one GPU, as in gres.conf.")
            reading.frame["gpus"] += (had[name] / per_gpu[0]).where(had["gpus"] == 0, 0.0)[reading.frame.index]
        else:
            reading.skip(
                (had[name] > 0) & (had["gpus"] == 0),
                f"uses part of a GPU as gres/{name}; say how many make one with --map {entry}=N",
            )


def read_sacct(columns: Columns, form: str | None = None) -> Reading:
    """Read a table of sacct's fields: a row for each run of a job, with gpus = 0 for a job that had none."""
    table, fields = columns.table, _Fields(columns.table.cells)
    needs = {
        "Submit": fields.has("submit"),
        "AllocTRES, which counts GPUs": fields.has(*GPU_FIELDS),
        "Start and End": fields.has("elapsed", "elapsedraw") or (fields.has("start") and fields.has("end")),
    }
    for lacks in (name for name, there in needs.items() if not there):
        raise InputError(f"{table.path}: this sacct output lacks {lacks}. {_ADVICE}")
    if table.cells.empty:
        raise InputError(f"{table.path}: there are no jobs under the header. {_ADVICE}")
    times, had = _times(columns, fields), _allocation(fields)
    form = form or ("sacct, in Open XDMoD's fields" if table.preamble == [[HEADERLESS]] else "sacct")
    best = next(filter(fields.has, GPU_FIELDS))
    reading = Reading(
        table.path, "jobs", form, _frame(columns, fields, times, had), {}, dict(table.skipped), columns.notes
    )
    reading.skip(reading.frame["id"].str.contains(".", regex=False), "job step")
    unstarted = times["start"].isna() & fields.has("start")
    reading.skip_bad(unstarted & fields.text("start").str.contains("[1-9]"), "no valid start time")
    unplaced = (fields.text("nodelist") == "None assigned") | unstarted
    reading.skip(unplaced | ((fields.text(best) == "") & (times["duration_s"] == 0)), "never started")
    ran = had.loc[reading.frame.index]
    reading.used["gpus"] = ", ".join(ran["field"].unique())
    _count_shared(columns, reading, had)
    if ran["gpus"].isna().any() and (ran["field"] == "reqgres")[ran["gpus"].isna()].all():
        raise InputError(f"{table.path}: ReqGRES counts GPUs for each node or task. Add NNodes, or better AllocTRES.")
    noted = {
        "had not ended, so the time so far counts": times["end"].isna() & fields.has("end"),
        "ran on MIG slices, which count as their share of a GPU": had["sliced"],
        "had GPUs of several types, and the most numerous type counts": had["mixed"],
    }
    counts = {text: int(rows[reading.frame.index].sum()) for text, rows in noted.items()}
    reading.notes += [f"{counted(count, 'job')} {text}" for text, count in counts.items() if count]
    if len(ran) and not ran[["gpus", *_SHARED]].any(axis=None):
        reading.notes.append(NO_GPUS)
    sound = reading.frame["submit"].notna() & reading.frame["gpus"].notna() & (reading.frame["duration_s"] >= 0)
    merged = merge_records(reading.frame[sound])
    reading.skip(sound & ~reading.frame.index.isin(merged.index), "the same run as another row, and joined with it")
    reading.frame.loc[merged.index, "duration_s"] = merged["duration_s"]
    return finish_jobs(reading)


def _json_row(job: dict[str, Any]) -> dict[str, str]:
    time, tres = job["time"], job.get("tres", {})
    moments = {name: slurm.plain_number(time.get("submission" if name == "submit" else name)) for name in _MOMENTS}
    lists = {
        name: ",".join(
            f"{'/'.join(filter(None, (item['type'], item['name'])))}={item['count']}" for item in tres.get(key) or []
        )
        for name, key in (("alloctres", "allocated"), ("reqtres", "requested"))
    }
    return {
        **{name: "" if value == "0" else value for name, value in moments.items()},
        **{name: job.get(name) or "" for name in ("account", "user", "partition")},
        **lists,
        "jobidraw": str(job.get("job_id", "")),
        "nodelist": job.get("nodes") or "",
        "priority": slurm.plain_number(job.get("priority")),
        "elapsedraw": slurm.plain_number(time.get("elapsed")),
        "timelimitraw": slurm.plain_number(time.get("limit")),
    }


def json_table(document: dict[str, Any], path: Path) -> Table:
    """Lay out `sacct --json`, as Slurm 21 and later write it, as a table of sacct's fields."""
    if any("time" not in job for job in document["jobs"]):
        raise InputError(f"{path}: this is the live queue (squeue or the REST API), not a history of jobs. {_ADVICE}")
    if not (rows := [_json_row(job) for job in document["jobs"]]):
        raise InputError(f"{path}: the list of jobs is empty.")
    cells = pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype="str")
    return Table(path, cells, decimal_comma=False)
