"""Slurm's accounting: `sacct -P` with or without a header, and `sacct --json`."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.job_traces import finish_jobs
from racktwin.telemetry.readers.parsing.times import parse_times
from racktwin.telemetry.readers.parsing.values import clock_seconds
from racktwin.telemetry.readers.result import Reading

EXPORT = (
    "SLURM_TIME_FORMAT=%s sacct -a -X -D -P -o "
    "JobID,State,Submit,Start,End,ElapsedRaw,TimelimitRaw,AllocTRES,ReqTRES,Account"
)
_ADVICE = f"Export it with: {EXPORT}"
_XDMOD = (
    "jobid jobidraw cluster partition qos account group gid user uid submit eligible start end elapsed exitcode "
    "state nnodes ncpus reqcpus reqmem reqtres alloctres timelimit nodelist jobname"
)
_FREE_TEXT = ("constraints", "jobname", "comment", "submitline", "workdir")
_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d{9,10}|Unknown|None|")


def _header(text: str) -> tuple[list[str], bool] | None:
    """Return the field names, and whether the first line holds them."""
    first = text.lstrip("\n").partition("\n")[0].split("|")
    names = [name.strip().lower() for name in first]
    if len(names) > 1 and {"jobid", "jobidraw", "alloctres"} & set(names):
        return names, True
    if len(first) >= 26 and all(cell and _TIME.fullmatch(cell) for cell in first[10:14]):
        return _XDMOD.split(), False
    return None


def is_sacct(text: str) -> bool:
    """Say whether text is `sacct` output, in pipes or in its default fixed widths."""
    return _header(text[:100_000]) is not None or re.match(r"\s*JobID .*\n-+( -+)+ *\n", text) is not None


def _records(lines: list[str], names: list[str], first_line: int) -> tuple[dict[int, list[str]], int]:
    """Split lines into records, by line number. Slurm escapes neither pipes nor newlines in free text."""
    width, records, broken = len(names), {}, 0
    free = [names.index(name) for name in _FREE_TEXT if name in names]
    timed = [at for at, name in enumerate(names) if name in ("submit", "start", "end")]
    pending: list[str] = []
    for number, line in enumerate(lines, first_line):
        cells = line.split("|")
        if pending and len(cells) < width:
            cells = [*pending[:-1], f"{pending[-1]} {cells[0]}", *cells[1:]]
        elif pending:
            broken += 1
        pending = cells if 1 < len(cells) < width else []
        if len(cells) < width:
            continue
        extra = len(cells) - width
        options = [[*cells[:at], "", *cells[at + extra + 1 :]] for at in free] if extra else [cells]
        fitting = [row for row in options if not extra or all(_TIME.fullmatch(row[at]) for at in timed)]
        if fitting:
            records[number] = fitting[0]
        else:
            broken += 1
    return records, broken + bool(pending)


def count_gpus(tres: pd.Series) -> pd.Series:
    """Count GPUs in a TRES or GRES list. The untyped total, where there is one, includes the typed ones."""
    total = tres.str.extract(r"(?:^|,)(?:gres/)?gpu[=:](\d+)(?:,|$)")[0].astype(float)
    typed = tres[total.isna()].str.extractall(r"(?:^|,)(?:gres/)?gpu:[^,=]+[=:](\d+)(?=,|$)")[0].astype(float)
    return total.fillna(typed.groupby(level=0).sum()).fillna(0.0)


def _jobs(path: Path, form: str, cells: pd.DataFrame, tz: str | None, skipped: dict[str, int]) -> Reading:
    tres = next((name for name in ("alloctres", "allocgres", "reqtres", "reqgres") if name in cells), None)
    timed = "elapsed" in cells or "elapsedraw" in cells or {"start", "end"} <= set(cells)
    if "submit" not in cells or tres is None or not timed:
        lacks = (
            "Submit" if "submit" not in cells else "AllocTRES, which counts GPUs" if tres is None else "Start and End"
        )
        raise InputError(f"{path}: this sacct output lacks {lacks}. {_ADVICE}")
    blank = pd.Series("", index=cells.index, dtype="str")
    parsed = {
        name: parse_times(cells.get(name, blank), str(path), tz or "UTC", events=True)
        for name in ("submit", "start", "end")
    }
    start, end = parsed["start"].utc, parsed["end"].utc
    # Without Elapsed, a running job has run at least until the last time that the file mentions.
    latest = pd.concat([times.utc for times in parsed.values()]).max()
    elapsed = pd.to_numeric(cells.get("elapsedraw", blank), errors="coerce").fillna(
        clock_seconds(cells.get("elapsed", blank))
    )
    limit = pd.to_numeric(cells.get("timelimitraw", blank), errors="coerce") * 60.0
    ids = cells.get("jobid", cells.get("jobidraw", blank))
    frame = pd.DataFrame(
        {
            "submit": parsed["submit"].utc,
            "gpus": count_gpus(cells[tres]),
            "duration_s": elapsed.fillna((end.fillna(latest) - start).dt.total_seconds()).astype(float),
            "limit_s": limit.fillna(clock_seconds(cells.get("timelimit", blank))).astype(float),
            "id": ids,
            "team": cells.get("account", cells.get("user", blank)),
        }
    )
    reading = Reading(path, "jobs", form, frame, {"gpus": tres}, skipped, list(parsed["submit"].notes))
    reading.skip(ids.str.contains(".", regex=False), "job step")
    unplaced = cells.get("nodelist", blank) == "None assigned"
    reading.skip(
        unplaced | (start.isna() & ("start" in cells)) | ((cells[tres] == "") & (frame["duration_s"] == 0)),
        "never started",
    )
    reading.skip(frame["gpus"] == 0, "uses no GPU")
    running = int((end.isna() & ("end" in cells))[reading.frame.index].sum())
    reading.notes += [f"{running} jobs were still running, and count with their time so far"] if running else []
    return finish_jobs(reading)


def read_sacct(text: str, path: Path, tz: str | None) -> Reading:
    """Read pipe-separated output. Without a header, the fields are taken to be those that Open XDMoD asks for."""
    header = _header(text)
    if header is None:
        raise InputError(f"{path}: sacct's default widths cut values short. {_ADVICE}")
    names, titled = header
    lines = text.lstrip("\n").split("\n")
    records, broken = _records(lines[titled:], names, 1 + titled)
    cells = pd.DataFrame(list(records.values()), index=list(records), columns=names, dtype="str")
    cells = cells.loc[:, ~cells.columns.duplicated()]
    skipped = {"line cut short or split wrongly": broken} if broken else {}
    return _jobs(path, "sacct" if titled else "sacct, in Open XDMoD's fields", cells, tz, skipped)


def plain_number(value: Any) -> str:
    """Return a plain number as text; Slurm 23 and later wrap it in {set, infinite, number}."""
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return str(round(value)) if isinstance(value, int | float) and 0 <= value < 0xFFFFFFFE else ""


def read_sacct_json(document: dict[str, Any], path: Path) -> Reading:
    """Read `sacct --json`, as Slurm 21 and later write it."""
    rows = []
    for job in document["jobs"]:
        if "time" not in job:
            raise InputError(
                f"{path}: this is the live queue (squeue or the REST API), not a history of jobs. {_ADVICE}"
            )
        time, allocated = job["time"], job.get("tres", {}).get("allocated") or []
        moments = {
            name: plain_number(time.get(key))
            for name, key in (("submit", "submission"), ("start", "start"), ("end", "end"))
        }
        rows.append(
            {
                **{name: "" if value == "0" else value for name, value in moments.items()},
                "jobid": str(job.get("job_id", "")),
                "account": job.get("account") or "",
                "nodelist": job.get("nodes") or "",
                "elapsedraw": plain_number(time.get("elapsed")),
                "timelimitraw": plain_number(time.get("limit")),
                "alloctres": ",".join(f"{item['type']}/{item['name']}={item['count']}" for item in allocated),
            }
        )
    if not rows:
        raise InputError(f"{path}: the list of jobs is empty.")
    return _jobs(path, "sacct JSON", pd.DataFrame(rows, index=range(1, len(rows) + 1), dtype="str"), None, {})
