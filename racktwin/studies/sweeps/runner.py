"""Running a sweep, keeping each result as it comes, and finding the trade-off front."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from racktwin.errors import ConfigError, RacktwinError, suggest
from racktwin.progress import Progress
from racktwin.report.sweeps import sweep_report
from racktwin.runner import Runner
from racktwin.storage import RESULTS_FORMAT, check_format, check_writable, staged, to_json, to_records
from racktwin.studies.outputs import as_csv, save
from racktwin.studies.sweeps.axes import Axes, cases_of
from racktwin.studies.sweeps.cases import Packer, SweepCase, run_case
from racktwin.studies.tco import check_years
from racktwin.twin import Site
from racktwin.twin.planning.prices import Prices, load_prices

USUAL_GOALS: tuple[str, ...] = ("cost_per_useful_gpu_hour", "sci_g_per_gpu_hour")
_ALWAYS = (*USUAL_GOALS, "pue")
MIXED_GOALS = ("cost_per_pflops_hour", "sci_g_per_pflops_hour")
"""An hour of one GPU type is not an hour of another, so a sweep of several counts hours of their dense peak."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """The result of `sweep`.

    Attributes:
        table: A row for each case, with its keys and figures. `front` marks those that no other beats.
        summary: What `racktwin sweep --json` prints.
    """

    table: pd.DataFrame
    summary: dict[str, Any]


def undominated(costs: np.ndarray) -> np.ndarray:
    """Return which rows no other matches in every column and beats in one. A row with a NaN is none of them."""
    front, kept = np.zeros(len(costs), bool), costs[:0]
    # In lexical order, whatever dominates a row comes before it.
    for at in np.lexsort(costs.T[::-1]):
        row = costs[at]
        if not np.isnan(row).any() and not ((kept <= row).all(axis=1) & (kept < row).any(axis=1)).any():
            front[at], kept = True, np.vstack([kept, row])
    return front


def _kept(path: Path) -> dict[str, Any] | None:
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        found, result = stored["format"], dict(stored["result"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_format(found, RESULTS_FORMAT, path)
    return result


def _keep(path: Path, result: dict[str, Any]) -> None:
    with staged(path.parent) as scratch:
        (scratch / path.name).write_text(to_json({"format": RESULTS_FORMAT, "result": result}), encoding="utf-8")


def _results(
    packed_cases: Mapping[str, SweepCase], folder: Path, runner: Runner, progress: Progress | None
) -> tuple[dict[str, dict[str, Any]], int]:
    results = {key: result for key in packed_cases if (result := _kept(folder / f"{key}.json"))}
    resumed, left = len(results), [key for key in packed_cases if key not in results]
    for outcome in runner.each(run_case, ((packed_cases[key],) for key in left), len(left)):
        key, error = left[outcome.number], outcome.error
        if error:
            results[key] = {"error": str(error) if isinstance(error, RacktwinError) else repr(error)}
        else:
            results[key] = outcome.value
            _keep(folder / f"{key}.json", outcome.value)
        if progress:
            progress(len(results) / len(packed_cases))
    return results, resumed


def _designs(table: pd.DataFrame, axes: list[str], goals: Mapping[str, int]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the means over seeds, which are no choice of the designer's, and the design that each case belongs to."""
    chosen = [axis for axis in axes if axis != "seed"]
    which = (
        table[chosen].astype(str).groupby(chosen, sort=False).ngroup().to_numpy()
        if chosen
        else np.zeros(len(table), int)
    )
    figures = table.drop(columns=axes).select_dtypes("number")
    for goal in goals:
        if goal not in figures:
            raise ConfigError(
                f"The results have no figure {goal!r}. {suggest(goal, figures.columns)} The cases are kept."
            )
    sound = table["sound"].eq(True).groupby(which).all()
    figures = figures.reindex(columns=figures.columns.union(_ALWAYS, sort=False))
    designs = pd.concat([table[chosen].groupby(which).first(), figures.groupby(which).mean()], axis=1)
    costs = np.array(
        [[float(f"{sign * value:.9g}") for value in designs[goal].where(sound)] for goal, sign in goals.items()]
    )
    return designs.assign(sound=sound, front=undominated(costs.T)), which


def _cautions(table: pd.DataFrame, axes: list[str], goals: Mapping[str, int]) -> list[str]:
    warnings = [
        f"The cases differ in {name.replace('_', ' ')} ({', '.join(map(str, found))}), "
        f"so their {figure} cannot be compared."
        for name, figure in (("currency", "`cost`"), ("carbon_basis", "carbon"), ("simulated_days", "totals"))
        if len(found := table[name].dropna().unique()) > 1 and (name != "currency" or "cost" in goals)
    ]
    warnings += [f"Some cases have no cost of ownership. {why}" for why in table["uncosted"].dropna().unique()]
    if table["synthetic"].str.contains("price").any():
        warnings.append("Without a price file or a tariff, ownership is costed at one flat price of electricity.")
    done = table[table["error"].isna()]
    results = pd.util.hash_pandas_object(done.drop(columns=axes).select_dtypes("number"), index=False)
    for axis in axes:
        alike = results.groupby([done[other].astype(str) if other != axis else 0 * results for other in axes])
        if alike.size().max() > 1 and alike.nunique().max() == 1:
            warnings.append(f"Varying {axis} changed no figure. Another key or flag may override it.")
    return warnings


def sweep(
    source: str | Path | Site,
    vary: Axes,
    out: str | Path,
    *,
    minimise: Sequence[str] = (),
    maximise: Sequence[str] = (),
    policy: Sequence[str] = (),
    step_s: float = 300.0,
    prices: str | Path | Prices | None = None,
    years: float = 5.0,
    seed: int = 0,
    runner: Runner | None = None,
    progress: Progress | None = None,
    **inputs: Any,
) -> Sweep:
    """Simulate every combination of some keys.

    Args:
        source: A preset, a site file, a scenario file or a `Site`.
        vary: The values to try, by key, such as `{"setpoints.supply_air_c": [18, 24]}`. docs/sweeps.md lists the keys.
        out: The folder for the results. They are kept under a hash of each case, so a second call runs only what is
            missing.
        minimise: Columns on which the front is judged; by default cost and carbon for a useful GPU-hour.
        maximise: The same, where more is better.
        policy: Policies for every case, as for `run_scenario`.
        step_s: Seconds between readings.
        prices: A TOML file of your own prices.
        years: The period that is costed.
        seed: Of the synthetic inputs and the failures.
        runner: Where the cases run; by default on every core.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
        **inputs: Arguments of `load_scenario`.
    """
    check_years(years)
    folder, cases = Path(out), cases_of(vary)
    packer = Packer(source, inputs, {"seed": seed, "policy": list(policy), "step": step_s}, load_prices(prices), years)
    packed_cases, refused, keys = dict[str, SweepCase](), dict[str, dict[str, Any]](), []
    for number, (_, changes) in enumerate(cases):
        try:
            packed = packer.pack(changes)
            packed_cases[key := packed.key] = packed
        except RacktwinError as error:
            refused[key := str(number)] = {"error": str(error)}
        keys.append(key)
    if packed_cases:
        check_writable(folder)
    results, resumed = _results(packed_cases, folder / "cases", runner or Runner(None), progress)
    results |= refused
    if all("error" in result for result in results.values()):
        raise RacktwinError(f"Every case failed. The first: {results[keys[0]]['error']}")

    rows = [labels | results[key] | labels for (labels, _), key in zip(cases, keys, strict=True)]
    table = pd.DataFrame(rows)
    table = table.reindex(columns=[*table.columns.drop("error", errors="ignore"), "error"]).astype({"error": object})
    usual = MIXED_GOALS if table["gpu_tflops"].astype(float).round().nunique() > 1 else USUAL_GOALS
    usual = tuple(goal for goal in usual if table[goal].notna().any()) or ("facility_kwh",)
    goals = dict.fromkeys(minimise, 1) | dict.fromkeys(maximise, -1) or dict.fromkeys(usual, 1)
    designs, which = _designs(table, list(vary), goals)
    table["front"] = designs["front"].to_numpy()[which]
    summary = {
        "figures": "simulated",
        "axes": list(vary),
        "goals": {goal: "minimise" if sign > 0 else "maximise" for goal, sign in goals.items()},
        "currency": packer.prices.currency,
        "years": years,
        "failed": int(table["error"].notna().sum()),
        "resumed": resumed,
        "cases": to_records(table),
        "designs": to_records(designs),
        "warnings": _cautions(table, list(vary), goals),
    }
    summary = save(folder, summary, sweep_report(summary), texts={"cases.csv": as_csv(table)})
    return Sweep(table, summary | {"csv": str(folder / "cases.csv")})
