"""The closed loop: what acting on failure predictions saves in the twin, against checkpoints alone and a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.isotonic import IsotonicRegression

from racktwin.agents.evaluation.scores import interval
from racktwin.agents.maintenance import Foresight, FromTelemetry, Maintenance, Predictor
from racktwin.errors import ConfigError
from racktwin.progress import Progress, part_of
from racktwin.telemetry.failures import FailureModel, Fleet, train_model
from racktwin.telemetry.failures.rules import counter_rules
from racktwin.telemetry.failures.scoring import Scored
from racktwin.telemetry.failures.synthetic import STEP_S, emit, failing_twin
from racktwin.twin import Inputs, Site, load_site, meter
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.reliability.health.maintenance import Technicians

POLICIES = ("no prediction", "counter rule", "model", "perfect knowledge")
HORIZON_DAYS = 2.0
LOSSES = ("lost", "checkpoint", "stalled", "inspection")
_HISTORY_SEED, _HISTORY_GPUS, _HISTORY_DAYS = 1_000_000, 16_384, 42


@dataclass(frozen=True, eq=False)
class CounterRule:
    """The best of the counter rules on a history, with the share of GPUs that failed at each of its values."""

    model: FailureModel
    name: str
    curve: IsotonicRegression

    @classmethod
    def fit(cls, model: FailureModel, history: Fleet) -> "CounterRule":
        rows, horizon_s = model.rows(history), model.horizon_days * DAY_S
        rules = {name: Scored(rows, horizon_s, one) for name, one in counter_rules(rows.signals, rows.features).items()}
        if not rules:
            raise ConfigError("The model reads no error counters, so there is no rule to hold it against.")
        name = max(rules, key=lambda name: rules[name].average_precision)
        rule, curve = rules[name], IsotonicRegression(out_of_bounds="clip")
        rates = pd.Series(rule.labels[rule.settled]).groupby(rule.scores[rule.settled]).agg(["mean", "size"])
        return cls(model, name, curve.fit(rates.index.to_numpy(float), rates["mean"], rates["size"]))

    def __call__(self, features: NDArray) -> NDArray:
        return self.curve.predict(counter_rules(self.model.signals, features)[self.name].astype(float))


def history_of(site: Site, seed: int = 0, progress: Progress | None = None) -> Fleet:
    """Return a simulated past to learn from: this site's kinds of failure in `llama3-16k`, which has enough of them."""
    large = load_site("llama3-16k").model_copy(update={"faults": site.faults})
    job = pd.DataFrame(
        {"submit_s": [0.0], "duration_s": 1e9, "gpus": _HISTORY_GPUS, "kind": "pretrain", "gpu_util": 0.9}
    )
    return emit(large, Inputs.build(_HISTORY_DAYS, jobs=job), seed=_HISTORY_SEED + seed, progress=progress)


def maintained(site: Site, inputs: Inputs, predictor: Predictor | None, seed: int) -> dict[str, float]:
    """Run one world under the maintenance policy, or under none, and return what it lost."""
    technicians = Technicians(failing_twin(site, inputs, seed))
    policy, readings = (
        predictor and Maintenance(technicians, predictor),
        np.zeros(int(inputs.duration_s / STEP_S), meter.READING),
    )
    for step in range(len(readings)):
        if policy:
            policy(STEP_S)
        readings[step] = technicians.twin.step(STEP_S)[0]
        technicians.sensors.update()
    total = meter.totals(readings) | {"inspection_gpu_h": float(technicians.inspection_gpu_h)}
    return {
        "lost_gpu_hours": sum(total[f"{name}_gpu_h"] for name in LOSSES),
        **{f"{name}_part": total[f"{name}_gpu_h"] for name in LOSSES},
        "useful_gpu_hours": meter.useful_gpu_h(total),
        "unplanned_stops": total["jobs_stopped"],
        "planned_stops": total["jobs_preempted"],
        "mended": technicians.mended,
        "false_alarms": technicians.false_alarms,
    }


def _figures(name: str, runs: dict[str, pd.DataFrame]) -> dict[str, Any]:
    lost = runs[name]["lost_gpu_hours"].to_numpy()
    gains = {
        other: (runs[other]["lost_gpu_hours"] - lost) / max(runs[other]["lost_gpu_hours"].mean(), 1e-9)
        for other in POLICIES[:2]
    }
    return {
        "name": name,
        **runs[name].mean().to_dict(),
        "lost_by_run": lost.tolist(),
        "saving": {
            other: {"share": gain.mean(), "interval": interval(gain.to_numpy())} for other, gain in gains.items()
        },
    }


def compare_maintenance(
    site: Site,
    inputs: Inputs,
    model: FailureModel | None = None,
    *,
    runs: int = 8,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run the four policies through the same failures. The rule and a new model learn from another past."""
    if runs < 2 or inputs.duration_s < STEP_S:
        raise ConfigError("A comparison needs at least two runs of an hour or more.")
    history = history_of(site, seed, part_of(progress, 0.0, 0.05))
    model = model or train_model(history, HORIZON_DAYS, seed=seed, progress=part_of(progress, 0.05, 0.25))
    rule = CounterRule.fit(model, history)
    makers: list[Callable[[], Predictor | None]] = [
        lambda: None,
        lambda: FromTelemetry(model, rule),
        lambda: FromTelemetry(model),
        lambda: Foresight(model.horizon_days * DAY_S),
    ]
    results: dict[str, list[dict[str, float]]] = {name: [] for name in POLICIES}
    for run in range(runs):
        for name, make in zip(POLICIES, makers, strict=True):
            results[name].append(maintained(site, inputs, make(), seed + run))
        part_of(progress, 0.25, 1.0)((run + 1) / runs)
    tables = {name: pd.DataFrame(rows) for name, rows in results.items()}
    return {
        "site": site.name,
        "figures": "simulated",
        "days": inputs.duration_s / DAY_S,
        "runs": runs,
        "warning_share": site.faults.warning_share,
        "rule": rule.name,
        "model": {name: model.record.get(name) for name in ("data", "pr_auc", "recall_at_budget")},
        "policies": [_figures(name, tables) for name in POLICIES],
        "inputs": inputs.described(),
    }
