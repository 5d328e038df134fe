"""Replaying and calibrating as the commands do it, with their files."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from racktwin.errors import RacktwinError
from racktwin.report.telemetry import calibration_report, replay_report
from racktwin.storage import check_writable, staged
from racktwin.studies.outputs import save
from racktwin.telemetry import Reading, calibrate, read_telemetry, replay
from racktwin.telemetry.readers.parsing.columns import read_map
from racktwin.telemetry.readers.result import check_map
from racktwin.telemetry.scenarios.resolve import site_of
from racktwin.telemetry.scenarios.schema import Files
from racktwin.telemetry.scenarios.sources import Source
from racktwin.twin import Site
from racktwin.twin.site.files import site_text

_JOB_NAMES = {
    "submit", "start", "end", "wait_s", "duration_s", "limit_s", "id", "job_id", "team", "user",
    "gpus", "cpus", "nodes", "node_list", "shards_per_gpu", "mps_per_gpu",
}  # fmt: skip


def open_site_and_telemetry(
    source: str, site: str | None, telemetry: Sequence[str], settings: Mapping[str, Any], **options: Any
) -> tuple[Site, Reading]:
    """Return the site of a preset, site file or scenario, and the telemetry."""
    return site_of(source, site, settings), read_telemetry(telemetry, **options)


def read_jobs(
    files: Sequence[str], tz: str | None, map: Sequence[str], cpu_jobs: bool = True
) -> tuple[Source, list[str]]:
    """Return the job traces that measurements are shared out to, and the map's entries for the telemetry."""
    entries: dict[bool, list[str]] = {True: [], False: []}
    for name, column in read_map(map):
        entries[name in _JOB_NAMES].append(f"{name}={column}")
    trace = Source.open("jobs", Files(file=list(files), tz=tz, map=entries[True]), Path(), cpu_jobs=cpu_jobs)
    check_map(trace.readings)
    return trace, entries[False]


def replay_into(folder: Path, site: Site, telemetry: Reading, jobs: Source | None = None) -> dict[str, Any]:
    """Replay, and write the summary, the report, `series.parquet`, the whole site's `site.parquet`, and any jobs."""
    check_writable(folder)
    result = replay(site, telemetry, jobs.frame if jobs else None)
    result.summary["notes"] += [f"{jobs.name}: {note}" for note in jobs.account] if jobs else []
    frames = {"series": result.series, "site": result.whole} | ({"jobs": result.jobs} if len(result.jobs) else {})
    return save(folder, result.summary, replay_report(result), frames)


def calibrate_into(path: Path, site: Site, telemetry: Reading, **options: Any) -> dict[str, Any]:
    """Calibrate, and write the site file and its report. A file that was there is kept as `NAME.bak`."""
    if path.is_dir() or path.suffix == ".html":
        raise RacktwinError(f"--out {path}: name the site file to write, such as {path.parent / 'site.toml'}.")
    check_writable(path.parent)
    result, report = calibrate(site, telemetry, **options), path.with_suffix(".html")
    heading = f"Fitted by `racktwin calibrate`. {report.name} says which parameters moved, and how well they are known."
    with staged(path.parent) as scratch:
        if path.exists():
            shutil.copy(path, scratch / f"{path.name}.bak")
        (scratch / path.name).write_text(site_text(result.site, heading), encoding="utf-8")
        (scratch / report.name).write_text(calibration_report(result), encoding="utf-8")
    return result.summary | {"out": str(path), "report": str(report)}
