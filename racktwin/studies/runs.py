"""Simulating every site of a scenario, and saving the result."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from racktwin.errors import ConfigError
from racktwin.progress import Progress, part_of
from racktwin.report import run_report
from racktwin.studies.outputs import save
from racktwin.telemetry import Scenario
from racktwin.twin import Inputs, Run, Site, load_site, meter, simulate
from racktwin.twin.run_warnings import ROUNDING_KWH
from racktwin.twin.simulation import recorded_waits, service_figures

BASELINE = "the same site and inputs, simulated with no policy: design setpoints, and the site file's scheduler"
UNSTEERED = "placement:default"
PLACED_BASELINE = f"{BASELINE}. Each job starts at once at its own site, or at another if that is full"
_LIMIT_HINT = "Only a battery or a policy holds a limit: try --policy dispatch:shipped, or scheduler.gpu_cap_w."
_COMPARED = (
    *("facility_kwh", "it_kwh", "peak_kw", "co2e_kg", "cost", "water_l"),
    *("jobs_finished", "useful_gpu_hours", "core_hours", "wait_mean_s", "wait_p95_s"),
    *("max_wait_s", "jobs_preempted", "over_limit_kwh", "bill", "wear_cost"),
)


def policy_texts(policy: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(one) for one in ([policy] if isinstance(policy, str | Path) else policy) if one != "default"]


def _placing(texts: list[str]) -> list[str]:
    if not texts:
        return []
    from racktwin.studies.controls import task_named

    if len(placing := [text for text in texts if task_named(text) == "placement"]) > 1:
        raise ConfigError(f"Give at most one policy for each task, not {', '.join(placing)}.")
    return placing


def baseline_policy(policy: str | Path | Sequence[str | Path]) -> list[str]:
    """Return what these policies are held against: none, or with placement a placer that only balances load."""
    return [UNSTEERED] * len(_placing(policy_texts(policy)))


def in_place_of(site: Site, before: Site, inputs: Inputs, settings: Mapping[str, Any] | None) -> Site:
    """Return a site with settings, to run on another's inputs. Unless it gives `solar_kw`, it has the other's."""
    if inputs.solar_share is not None and "solar_kw" not in site.model_fields_set:
        site = site.model_copy(update={"solar_kw": before.solar_kw})
    site = load_site(site, settings)
    if site.solar_kw and inputs.solar_share is None:
        raise ConfigError(
            f"{site.name} has solar_kw, but no output. Give the site that it is held against `solar` in a scenario "
            "file, with solar_kw = 0."
        )
    return site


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
            A placement policy moves jobs between the sites, and each site gets its own copy of the others.
        step_s: Seconds between readings.
        seed: Of the random failures, and of any tuning.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        tuning_progress: The same, while a rule is tuned for a site that no shipped policy fits. The settings are kept
            in the user's cache, so only the first run does that.

    Returns:
        Each site's run, by name.
    """
    wanted, count = policy_texts(policy), len(scenario.sites)
    placing, spans = _placing(wanted), [(at / count, (at + 1) / count) for at in range(count)]
    each: list[Any] = [None] * count
    if local := [text for text in wanted if text not in placing]:
        from racktwin.studies.controls import Controls

        each = [
            Controls(local, site, inputs, step_s, seed, part_of(tuning_progress, *span))
            for (site, inputs), span in zip(scenario.sites.values(), spans, strict=True)
        ]
    runs: dict[str, Run] = {}
    if placing:
        from racktwin.studies.placed_runs import placed_runs

        runs = placed_runs(scenario, None if placing == [UNSTEERED] else placing[0], each, step_s, seed, progress)
    for at, (name, (site, inputs)) in enumerate(scenario.sites.items()):
        controls, tell = each[at], part_of(progress, *spans[at])
        if not placing:
            runs[name] = simulate(site, inputs, step_s=step_s, seed=seed + at, controller=controls, progress=tell)
        summary = runs[name].summary
        summary.update(site=name, policy=", ".join(wanted) or "default", step_s=step_s, seed=seed)
        summary["warnings"] = (controls.warnings() if controls else []) + summary["warnings"]
        if summary["over_limit_kwh"] > ROUNDING_KWH and not (controls and controls.heeds_limits):
            summary["warnings"].append(_LIMIT_HINT)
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
    jobs = pd.concat([run.jobs for run in runs.values()], ignore_index=True)
    total |= service_figures(total, jobs["wait_s"]) | recorded_waits(jobs)
    total |= meter.ratios(total) | {
        "site": ", ".join(runs),
        "peak_kw": float(pd.concat([run.series["facility_kw"] for run in runs.values()], axis=1).sum(axis=1).max()),
        "warnings": [f"{name}: {warning}" for name, run in runs.items() for warning in run.summary["warnings"]],
        "gpu_hours_by_type": dict(sum((Counter(one["gpu_hours_by_type"]) for one in summaries), Counter())),
        "sites": summaries,
    }
    total |= {} if total["currency"] else dict.fromkeys(meter.MONEY)
    return total | ({} if total["carbon_basis"] else {"co2e_kg": None, "cue": None})


def _compared(runs: Mapping[str, Run]) -> dict[str, Any]:
    """Return the figures by which runs are compared. A job that has not ended counts up to the end of the run."""
    jobs = pd.concat([run.jobs.fillna({"end": run.inputs.end}).dropna(subset="wait_s") for run in runs.values()])
    summary, turnaround = combined(runs), (jobs["end"] - jobs["submit"]).dt.total_seconds()
    return {key: summary[key] for key in _COMPARED} | {"turnaround_mean_s": turnaround.mean() if len(jobs) else 0.0}


def change_between(baseline: Mapping[str, Run], changed: Mapping[str, Run]) -> dict[str, dict[str, float | None]]:
    """Return each compared figure's `baseline`, `changed`, `difference`, and that as a `share` of the baseline.

    `equal_work_kwh` is facility energy, with the GPU work that is left undone charged at the baseline's mean rate, and
    `equal_work_co2e_kg` is the same for carbon.
    """
    before, after = _compared(baseline), _compared(changed)
    undone = 1.0 - after["useful_gpu_hours"] / before["useful_gpu_hours"] if before["useful_gpu_hours"] else 0.0
    for key, of in (("equal_work_kwh", "facility_kwh"), ("equal_work_co2e_kg", "co2e_kg")):
        before[key], after[key] = (
            before[of],
            None if None in (before[of], after[of]) else after[of] + undone * before[of],
        )
    change = {}
    for key, was in before.items():
        difference = None if None in (was, after[key]) else after[key] - was
        share = difference / abs(was) if was and difference is not None else None
        change[key] = {"baseline": was, "changed": after[key], "difference": difference, "share": share}
    return change


def tables_of(runs: Mapping[str, Run]) -> dict[str, pd.DataFrame]:
    """Return the tables `series`, `jobs` and `racks`. With several runs, they get a `site` column."""
    frames = {}
    for table in ("series", "jobs", "racks"):
        parts = [getattr(run, table).assign(**({"site": name} if len(runs) > 1 else {})) for name, run in runs.items()]
        frames[table] = pd.concat(parts, ignore_index=True)
    return frames


def save_runs(
    runs: Mapping[str, Run],
    folder: str | Path,
    baseline: Mapping[str, Run] | None = None,
    levers: Sequence[dict[str, Any]] = (),
) -> dict[str, Any]:
    """Write `summary.json`, `report.html` and the Parquet tables `series`, `jobs` and `racks`, all or none.

    Args:
        runs: Runs by name. With several, the tables get a `site` column.
        folder: Where to write.
        baseline: The same runs without a policy. The summary then has the `change` against them.
        levers: What each of several policies adds, as in `Comparison.summary`.

    Returns:
        The summary.
    """
    summary = combined(runs)
    if baseline:
        placed = next(iter(baseline.values())).summary.get("policy") == UNSTEERED
        summary = summary | {
            "baseline": PLACED_BASELINE if placed else BASELINE,
            "change": change_between(baseline, runs),
        }
        summary |= {"levers": list(levers)} if levers else {}
    policy = summary.get("policy", "default")
    report = run_report(runs, "" if policy == "default" else policy, summary if baseline else None)
    return save(Path(folder), summary, report, tables_of(runs))
