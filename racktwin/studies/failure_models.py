"""Training and using failure models as the commands do it, with their files."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.report.failures import scores_report
from racktwin.storage import staged
from racktwin.telemetry.failures import Fleet, train_model

TOP = 20


def train_into(folder: Path, fleet: Fleet, horizon_days: float, **options: Any) -> dict[str, Any]:
    """Train, write the model and its report, and return its record."""
    model = train_model(fleet, horizon_days, **options)
    working = (fleet.as_it_stands().fails_s == float("inf")) & (fleet.left_s >= fleet.left_s.max() - model.period_s)
    report = scores_report(model.record, model.predict(fleet).head(TOP) if working.any() else None)
    model.save(folder)
    with staged(folder) as scratch:
        (scratch / "report.html").write_text(report, encoding="utf-8")
    return model.record | {"out": str(folder), "report": str(folder / "report.html")}


def ranked(fleet: Fleet, table: pd.DataFrame, top: int = TOP) -> dict[str, Any]:
    """Return the head of a list of risks or anomalies, by each device's latest row."""
    by = "risk" if "risk" in table else "score"
    latest = table.sort_values("time", kind="stable").drop_duplicates("device", keep="last")
    latest = latest[~latest["device"].isin(fleet.devices[fleet.as_it_stands().fails_s < float("inf")])]
    head = latest.sort_values(by, ascending=False, kind="stable").head(top)
    return {
        "data": fleet.title,
        "simulated": fleet.simulated,
        "rows": len(table),
        "devices": len(latest),
        "failed_already": int((fleet.as_it_stands().fails_s < float("inf")).sum()),
        **({"alarms": int(latest["alarm"].sum())} if "alarm" in table else {}),
        "top": json.loads(head.to_json(orient="records", date_format="iso", date_unit="s")),
        "notes": fleet.notes,
    }
