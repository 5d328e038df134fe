"""The same inputs without and with a change: what it does to the site, and to each team."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import ConfigError
from racktwin.progress import Progress, part_of
from racktwin.report.comparison import comparison_report
from racktwin.studies.levers import levers
from racktwin.studies.outputs import save
from racktwin.studies.runs import baseline_policy, change_between, combined, in_place_of, run_scenario, tables_of
from racktwin.telemetry import Scenario
from racktwin.twin import Run, Site

OVERHEAD = "(overhead)"
_OWN = {"server_kwh": "server_kwh", "server_co2e_kg": "co2e_kg", "server_cost": "cost"}
_SUMMED = ["jobs_finished", "gpu_hours", "core_hours", "kwh", "co2e_kg", "cost"]
_NOTABLE_SHARE = 0.005


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two runs of the same inputs.

    Attributes:
        baseline: Each site's run as it stands, by name.
        changed: The same with the changes.
        summary: Both runs' summaries, the `change` between them and `teams`, as `racktwin compare --json` prints them.
            With several policies, `levers` says what each adds.
    """

    baseline: dict[str, Run]
    changed: dict[str, Run]
    summary: dict[str, Any]

    def save(self, folder: str | Path) -> dict[str, Any]:
        """Write `summary.json`, `report.html`, and the tables of both runs with a column `run`. Return the summary."""
        both = {"baseline": tables_of(self.baseline), "changed": tables_of(self.changed)}
        frames = {
            table: pd.concat([own[table].assign(run=run) for run, own in both.items()], ignore_index=True)
            for table in both["baseline"]
        }
        return save(Path(folder), self.summary, comparison_report(self.summary, frames["series"]), frames)


def _peak_kw(jobs: pd.DataFrame) -> float:
    """Return the most that some jobs drew together, each at its own mean."""
    kw = (jobs["server_kwh"] / (jobs["end"] - jobs["start"]).dt.total_seconds().clip(lower=1.0) * 3600.0).fillna(0.0)
    steps = pd.concat([kw.set_axis(jobs["start"]), -kw.set_axis(jobs["end"])]).groupby(level=0).sum()
    return float(np.max(steps.cumsum().to_numpy(), initial=0.0))


def _by_team(runs: Mapping[str, Run]) -> pd.DataFrame:
    """Return what each team's servers used. All overhead stands in a row of its own, so none moves between teams."""
    shares = pd.concat([run.teams for run in runs.values()]).groupby("team", sort=False).sum()
    table = shares[["gpu_hours", "core_hours", *_OWN]].rename(columns=_OWN | {"server_kwh": "kwh"})
    overhead = {"kwh": shares["overhead_kwh"].sum()} | {
        name: (shares[name] - table[name]).sum() for name in ("co2e_kg", "cost")
    }
    table.loc[OVERHEAD] = pd.Series(overhead)
    jobs = pd.concat([run.jobs.fillna({"end": run.inputs.end}) for run in runs.values()], ignore_index=True)
    teams = jobs.assign(done=jobs["state"] == "finished").groupby(jobs["team"].replace("", "(no team)"))
    return table.assign(
        jobs_finished=teams["done"].sum(),
        peak_kw=pd.Series({team: _peak_kw(own.dropna(subset="start")) for team, own in teams}, dtype=float),
        wait_mean_s=teams["wait_s"].mean(),
        wait_p95_s=teams["wait_s"].quantile(0.95),
        overhead_kwh=shares["overhead_kwh"],
    )


def _teams(baseline: Mapping[str, Run], changed: Mapping[str, Run]) -> list[dict[str, Any]]:
    before, after = _by_team(baseline), _by_team(changed)
    names = sorted(dict.fromkeys([*before.index, *after.index]), key=lambda name: name in ("(idle)", OVERHEAD))
    before, after = (table.reindex(names).fillna(dict.fromkeys(_SUMMED, 0.0)) for table in (before, after))
    parts = {"baseline": before, "changed": after, "change": after - before}
    rows = {key: table.astype(object).where(table.notna(), None).to_dict("index") for key, table in parts.items()}
    return [{"team": name, **{key: own[name] for key, own in rows.items()}} for name in names]


def _warnings(before: dict[str, Any], after: dict[str, Any], change: dict[str, Any]) -> list[str]:
    common = [text for text in before["warnings"] if text in after["warnings"]]
    own = [
        f"{name}: {text}"
        for name, s in (("Baseline", before), ("Changed", after))
        for text in s["warnings"]
        if text not in common
    ]
    done = change["useful_gpu_hours"]["share"] or 0.0
    uneven = (
        f"The changed run does {abs(done):.1%} {'more' if done > 0 else 'less'} GPU work by the end, so its energy "
        "is not for the same work. Go by the figure for equal work, or lengthen --days."
    )
    return [uneven] * (abs(done) > _NOTABLE_SHARE) + common + own


def _changed_sites(scenario: Scenario, settings: Mapping[str, Any], site: Site | None) -> Scenario:
    if site and len(scenario.sites) > 1:
        raise ConfigError(f"--with replaces one site. Choose it with --site, from: {', '.join(scenario.sites)}.")
    for key in (key for key in settings if key.partition(".")[0] == "workload"):
        raise ConfigError(f"Both runs meet the same jobs, so {key} would change nothing. Vary it with `sweep`.")
    sites = {
        name: (in_place_of(site or own, own, inputs, settings), inputs)
        for name, (own, inputs) in scenario.sites.items()
    }
    for (before, inputs), (after, _) in zip(scenario.sites.values(), sites.values(), strict=True):
        if inputs.as_recorded and before.scheduler != after.scheduler:
            raise ConfigError(
                "As recorded, no job can start later or run longer, so a change to the scheduler would seem to cost "
                "nothing. Leave out --as-recorded."
            )
    return replace(scenario, sites=sites)


def compare(
    scenario: Scenario,
    *,
    settings: Mapping[str, Any] | None = None,
    policy: str | Path | Sequence[str | Path] = (),
    site: Site | None = None,
    step_s: float = 300.0,
    seed: int = 0,
    progress: Progress | None = None,
    tuning_progress: Progress | None = None,
) -> Comparison:
    """Run a scenario as it stands, and again with changes. Both meet the same jobs, weather and grid.

    Args:
        scenario: From `load_scenario`.
        settings: Site keys to change, by dotted name.
        policy: Policies for the changed run, as for `run_scenario`, like the remaining arguments.
        site: Another site to run in its place.
        step_s: Seconds between readings.
        seed: Of the random failures, and of any tuning.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        tuning_progress: The same, while a rule is tuned.
    """
    if not (settings or policy or site):
        raise ConfigError("There is nothing to compare. Give a change with --set, --policy or --with.")
    other, options = _changed_sites(scenario, settings or {}, site), dict[str, Any](step_s=step_s, seed=seed)
    changed = run_scenario(
        other, policy=policy, progress=part_of(progress, 0.0, 0.5), tuning_progress=tuning_progress, **options
    )
    baseline = run_scenario(scenario, policy=baseline_policy(policy), progress=part_of(progress, 0.5, 1.0), **options)
    before, after = combined(baseline), combined(changed)
    what = [f"the site {site.name}"] if site else []
    what += [f"{key} = {value}" for key, value in (settings or {}).items()] + [after["policy"]] * bool(policy)
    change, teams = change_between(baseline, changed), _teams(baseline, changed)
    for key in ("co2e_kg", "cost"):
        # Sites may differ in currency or in their basis of carbon.
        for figures in (
            team[part] for team in teams for part in ("baseline", "changed", "change") if before[key] is None
        ):
            figures[key] = None
    summary = {
        "figures": "simulated",
        "changes": what,
        "baseline": before,
        "changed": after,
        "change": change,
        "teams": teams,
    }
    if added := levers(other, policy, baseline, changed, bool(settings or site), **options):
        summary["levers"] = added
    return Comparison(baseline, changed, summary | {"warnings": _warnings(before, after, change)})
