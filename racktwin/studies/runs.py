"""Simulating every site of a scenario, and saving the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.progress import Progress, part_of
from racktwin.report import run_report
from racktwin.studies.outputs import save
from racktwin.telemetry import Scenario
from racktwin.twin import Run, meter, simulate
from racktwin.twin.simulation import service_figures


def run_scenario(
    scenario: Scenario,
    *,
    policy: str | Path | Sequence[str | Path] = (),
    step_s: float = 300.0,
    seed: int = 0,
    progress: Progress | None = None,
    tuning_progress: Progress | None = None,
) -> dict[str, Run]:
    """Simulate each site of a scenario.

    Args:
        scenario: From `load_scenario`.
        policy: A saved policy's folder or `TASK:KIND`, such as "cooling:rule"; or one for each task. By default none.
        step_s: Seconds between readings.
        seed: Of the random failures, and of any tuning.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        tuning_progress: The same, while a rule is tuned for a site that no shipped policy fits. The settings are kept
            in the user's cache, so only the first run does that.

    Returns:
        Each site's run, by name.
    """
    runs: dict[str, Run] = {}
    wanted = [str(one) for one in ([policy] if isinstance(policy, str | Path) else policy) if one != "default"]
    for at, (name, (site, inputs)) in enumerate(scenario.sites.items()):
        controls, span = None, (at / len(scenario.sites), (at + 1) / len(scenario.sites))
        if wanted:
            from racktwin.studies.controls import Controls

            controls = Controls(wanted, site, inputs, step_s, seed, part_of(tuning_progress, *span))
        tell = part_of(progress, *span)
        runs[name] = simulate(site, inputs, step_s=step_s, seed=seed + at, controller=controls, progress=tell)
        summary = runs[name].summary
        summary.update(site=name, policy=", ".join(wanted) or "default", step_s=step_s, seed=seed)
        summary["warnings"] = (controls.warnings() if controls else []) + summary["warnings"]
        if inputs.telemetry:
            from racktwin.studies import what_if

            summary["what_if"], cautions = what_if.of_run(runs[name], controls.table if controls else None, seed + at)
            summary["warnings"] += cautions
    return runs


def combined(runs: Mapping[str, Run]) -> dict[str, Any]:
    """Return the summary of all sites together. Cost and carbon are None where currencies or bases differ."""
    summaries = [run.summary for run in runs.values()]
    if len(summaries) == 1:
        return summaries[0]
    total: dict[str, Any] = {}
    for key, first in summaries[0].items():
        values: list[Any] = [summary.get(key) for summary in summaries]
        if key.startswith("max_") or key == "energy_balance_error":
            total[key] = max(values)
        elif isinstance(first, str) or key in ("step_s", "seed"):
            total[key] = first if len(set(values)) == 1 else None
        elif all(isinstance(value, int | float) for value in values):
            total[key] = sum(values)
    total |= service_figures(total, pd.concat([run.jobs["wait_s"] for run in runs.values()]))
    total |= meter.ratios(total) | {
        "site": ", ".join(runs),
        "peak_kw": float(pd.concat([run.series["facility_kw"] for run in runs.values()], axis=1).sum(axis=1).max()),
        "warnings": [f"{name}: {warning}" for name, run in runs.items() for warning in run.summary["warnings"]],
        "sites": summaries,
    }
    total |= {} if total["currency"] else {"cost": None}
    return total | ({} if total["carbon_basis"] else {"co2e_kg": None, "cue": None})


def save_runs(runs: Mapping[str, Run], folder: str | Path) -> dict[str, Any]:
    """Write `summary.json`, `report.html` and the Parquet tables `series`, `jobs` and `racks`, all or none.

    Args:
        runs: Runs by name. With several, the tables get a `site` column.
        folder: Where to write.

    Returns:
        The summary.
    """
    summary, frames = combined(runs), {}
    for table in ("series", "jobs", "racks"):
        parts = [getattr(run, table).assign(**({"site": name} if len(runs) > 1 else {})) for name, run in runs.items()]
        frames[table] = pd.concat(parts, ignore_index=True)
    policy = summary.get("policy", "default")
    return save(Path(folder), summary, run_report(runs, "" if policy == "default" else policy), frames)
