"""Writing a study's folder: its summary, tables and report, all or none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin import __version__
from racktwin.storage import staged, to_json

FORMAT = 1


def save(
    folder: Path, summary: dict[str, Any], report: str, frames: Mapping[str, pd.DataFrame] | None = None
) -> dict[str, Any]:
    """Write `summary.json`, `report.html` and a Parquet file for each frame; return the summary with the paths."""
    stamp = {"format": FORMAT, "racktwin": __version__}
    with staged(folder) as scratch:
        for name, frame in (frames or {}).items():
            frame = frame.copy(deep=False)
            frame.attrs = stamp
            frame.to_parquet(scratch / f"{name}.parquet", index=False)
        (scratch / "report.html").write_text(report, encoding="utf-8")
        (scratch / "summary.json").write_text(to_json({**stamp, **summary}), encoding="utf-8")
    return {**stamp, **summary, "out": str(folder), "report": str(folder / "report.html")}
