"""Simulating every site of a scenario, and saving the result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.report import run_report
from racktwin.studies.outputs import save
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs, Run, Site, meter, simulate
from racktwin.twin.simulation import Controller, Progress, service_figures


def _controller(
    policy: str | Path | None, site: Site, inputs: Inputs, seed: int
) -> tuple[Controller | None, list[str]]:
    if policy is None or policy == "default":
        return None, []
    from racktwin.agents import as_controller, load_policy
    from racktwin.envs import CoolingTask
    from racktwin.studies.rivals import constant_for

    task = CoolingTask(site)
    if policy == "constant":
        return as_controller(task, constant_for(task, inputs, seed=seed)[0]), []
    network = load_policy(policy, task)
    return as_controller(task, network), [misfit] if (misfit := network.misfit(task)) else []


def run_scenario(
    scenario: Scenario,
    *,
    policy: str | Path | None = None,
    step_s: float = 300.0,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Run]:
    """Run each site. `policy` is `default`, `constant` (the best constant setpoints) or a saved policy's folder."""
    runs: dict[str, Run] = {}

    def tell(share: float) -> None:
        if progress:
            progress((len(runs) + share) / len(scenario.sites))

    for name, (site, inputs) in scenario.sites.items():
        controller, cautions = _controller(policy, site, inputs, seed)
        run = simulate(site, inputs, step_s=step_s, seed=seed + len(runs), controller=controller, progress=tell)
        run.summary.update(
            site=name,
            policy=str(policy or "default"),
            step_s=step_s,
            seed=seed,
            warnings=cautions + run.summary["warnings"],
        )
        runs[name] = run
    return runs


def combined(runs: Mapping[str, Run]) -> dict[str, Any]:
    """Return the summary of all sites together. Cost and carbon are None where currencies or bases differ."""
    summaries = [run.summary for run in runs.values()]
    if len(summaries) == 1:
        return summaries[0]
    total: dict[str, Any] = {}
    for key, first in summaries[0].items():
        values = [summary[key] for summary in summaries]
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
    """Write the summary, the report and the tables `series`, `jobs` and `racks`; several sites get a `site` column."""
    summary, frames = combined(runs), {}
    for table in ("series", "jobs", "racks"):
        parts = [getattr(run, table).assign(**({"site": name} if len(runs) > 1 else {})) for name, run in runs.items()]
        frames[table] = pd.concat(parts, ignore_index=True)
    policy = summary.get("policy", "default")
    return save(Path(folder), summary, run_report(runs, "" if policy == "default" else policy), frames)
