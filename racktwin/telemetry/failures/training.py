"""Training a failure model on a fleet, and scoring that way of training, or a model, on what it has not seen."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racktwin.errors import ConfigError, InputError, suggest
from racktwin.progress import Progress, part_of
from racktwin.telemetry.failures.classifier import Aim, check_enough, fit, fit_curve, unseen_votes
from racktwin.telemetry.failures.fleet import Fleet, Rows, moments
from racktwin.telemetry.failures.leaks import find_leaks
from racktwin.telemetry.failures.model import FailureModel, log_odds
from racktwin.telemetry.failures.rules import age_rules, counter_rules
from racktwin.telemetry.failures.scoring import Scored
from racktwin.twin.inputs import utc
from racktwin.twin.physics.time_units import DAY_S

SPLITS = ("devices", "time")
_FEW_FAILURES, _LATER_SHARE = 30, 0.3
_OPSETS = {"": 17, "ai.onnx.ml": 3}


def _prepared(fleet: Fleet, aim: Aim) -> tuple[Rows, float, list[str]]:
    signals, doubts = find_leaks(fleet, aim.horizon_s)
    period_s = fleet.period_s(aim.horizon_s)
    if period_s > aim.horizon_s:
        raise InputError(f"{fleet.title}: readings come every {period_s / DAY_S:g} days. Raise --horizon-days to that.")
    try:
        if not signals:
            raise InputError(f"{fleet.title}: no column is left to learn from.")
        rows = fleet.rows(signals, period_s)
        check_enough(rows, aim.horizon_s, fleet.title)
    except InputError as error:
        raise InputError("\n".join([str(error), *(f"Warning: {doubt}" for doubt in doubts)])) from None
    return rows, period_s, doubts


def _described(fleet: Fleet, scored: Scored, doubts: list[str]) -> dict[str, Any]:
    rows, count = scored.rows, len(scored.peaks[0])
    few = [f"With {count} failures these scores are very uncertain; see their intervals."] * (count < _FEW_FAILURES)
    return {
        "data": fleet.title,
        "simulated": fleet.simulated,
        "start": moments(rows.time_s.min()).isoformat(),
        "end": moments(rows.time_s.max()).isoformat(),
        "devices": len(np.unique(rows.device)),
        "failures": count,
        "rows": len(rows.device),
        "censored_rows": int(np.isnan(scored.labels).sum()),
        "signals": [signal.name for signal in rows.signals],
        "notes": fleet.notes,
        "warnings": doubts + few,
    }


def _rules(known: Rows, rows: Rows, horizon_s: float) -> dict[str, NDArray]:
    return counter_rules(rows.signals, rows.features) | age_rules(known, known.labels(horizon_s), rows.features)


def _scores(scored: Scored, threshold: float, aim: Aim, known: Rows) -> dict[str, Any]:
    """Return the model's figures, and the rules'. Rules are fitted on the `known` rows."""
    rules = _rules(known, scored.rows, aim.horizon_s)
    return {
        **asdict(aim),
        **scored.ranking(aim.false_alarms),
        "threshold": threshold,
        "at_threshold": scored.alarms(threshold),
        "calibration": scored.calibration(),
        "rules": {
            name: Scored(scored.rows, aim.horizon_s, scores).ranking(aim.false_alarms) for name, scores in rules.items()
        },
    }


def _graph(pipeline: Any, width: int) -> bytes:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType

    inputs = [("inputs", FloatTensorType([None, width]))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graph = to_onnx(pipeline, None, "racktwin", inputs, _OPSETS, {id(pipeline[-1]): {"zipmap": False}})
    return bytes(graph.SerializeToString())


def train_model(
    fleet: Fleet,
    horizon_days: float = 7.0,
    *,
    false_alarms: float = 0.01,
    miss_cost: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> FailureModel:
    """Fit a failure model on all of a fleet. Five folds by device give its calibration, threshold and recorded scores.

    Args:
        fleet: Readings and failures, from `read_fleet`.
        horizon_days: How far ahead a failure is to be predicted.
        false_alarms: The share of sound devices that may alarm at some time in the data, which sets the threshold.
        miss_cost: What a missed failure costs, in false alarms. If given, the threshold is the cheapest instead.
        seed: Of the folds and the trees.
        progress: Called now and then with the share of the work that is done, from 0 to 1.
    """
    aim = Aim(horizon_days, false_alarms, miss_cost)
    rows, period_s, doubts = _prepared(fleet, aim)
    fitted = fit(rows, aim, seed, part_of(progress, 0.0, 0.8))
    record = _described(fleet, fitted.validation, doubts) | _scores(fitted.validation, fitted.threshold, aim, rows)
    typical = np.nan_to_num(
        np.ma.median(np.ma.masked_invalid(rows.features[:: len(rows.device) // 50_000 + 1]), 0).filled(0)
    )
    graph = _graph(fitted.pipeline, fitted.pipeline.n_features_in_)
    record |= {"split": "devices", "seed": seed}
    return FailureModel(
        graph, rows.signals, typical.tolist(), fitted.curve, fitted.threshold, horizon_days, period_s, record
    )


def _by_devices(rows: Rows, aim: Aim, seed: int, repeats: int, progress: Progress | None) -> tuple[Scored, dict]:
    runs = []
    for at in range(repeats):
        tell = part_of(progress, at / repeats, (at + 1) / repeats)
        odds = log_odds(unseen_votes(rows, aim.horizon_s, seed + at, tell))
        runs.append(Scored(rows, aim.horizon_s, fit_curve(Scored(rows, aim.horizon_s, odds))(odds)))
    scores = _scores(runs[0], runs[0].threshold(aim.false_alarms, aim.miss_cost), aim, rows)
    each = [scores, *(run.ranking(aim.false_alarms) for run in runs[1:])]
    figures = ("pr_auc", "roc_auc", "recall_at_budget")
    means = [*figures, "pr_auc_interval", "recall_at_budget_interval"]
    return runs[0], scores | {
        **{name: np.mean([one[name] for one in each], axis=0).tolist() for name in means},
        "repeats": [{name: one[name] for name in figures} for one in each],
    }


def _by_time(rows: Rows, aim: Aim, seed: int, test_from: Any, progress: Progress | None) -> tuple[Scored, dict]:
    """Train as one could have at the cut: the last labelled row lies a whole horizon before the first scored one."""
    first_s, last_s = rows.time_s.min(), rows.time_s.max()
    cut_s = last_s - _LATER_SHARE * (last_s - first_s) if test_from is None else utc(test_from).timestamp()
    earlier, later, cut = rows.before(cut_s), rows[rows.time_s >= cut_s], moments(cut_s)
    earlier = earlier[earlier.time_s + aim.horizon_s <= cut_s]
    check_enough(earlier, aim.horizon_s, f"The data up to one horizon before {cut:%Y-%m-%d}")
    check_enough(later, aim.horizon_s, f"The data from {cut:%Y-%m-%d}", fewest=1)
    fitted = fit(earlier, aim, seed, progress)
    scored = Scored(later, aim.horizon_s, fitted.risk(later))
    return scored, _scores(scored, fitted.threshold, aim, earlier) | {"test_from": cut.isoformat()}


def evaluate_training(
    fleet: Fleet,
    horizon_days: float = 7.0,
    *,
    split: str = "devices",
    test_from: Any = None,
    repeats: int = 3,
    false_alarms: float = 0.01,
    miss_cost: float | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Score `train_model` on data that it has not seen.

    Args:
        fleet: Readings and failures, from `read_fleet`.
        horizon_days: As for `train_model`, like `false_alarms` and `miss_cost`.
        split: "devices" scores unseen devices in five folds, and "time" scores a later period.
        test_from: The time at which that period begins. It implies `split="time"`.
        repeats: Ways to deal the devices into folds, whose scores are averaged.
        seed: Of the folds and the trees.
        progress: Called now and then with the share of the work that is done, from 0 to 1.

    Returns:
        What `racktwin failures evaluate --json` prints: PR-AUC and recall with intervals, beside simple rules'.
    """
    if split not in SPLITS:
        raise ConfigError(f"There is no split {split!r}. {suggest(split, SPLITS)}")
    aim, split = Aim(horizon_days, false_alarms, miss_cost), split if test_from is None else "time"
    rows, _, doubts = _prepared(fleet, aim)
    if split == "time":
        scored, scores = _by_time(rows, aim, seed, test_from, progress)
    else:
        scored, scores = _by_devices(rows, aim, seed, max(repeats, 1), progress)
    return _described(fleet, scored, doubts) | scores | {"split": split, "seed": seed}


def evaluate_model(model: FailureModel, fleet: Fleet) -> dict[str, Any]:
    """Score a trained model.

    Args:
        model: From `train_model` or `load_model`.
        fleet: Readings and failures. The simple rules that it is compared with are fitted on these.

    Returns:
        Scores as from `evaluate_training`.
    """
    aim = Aim(model.horizon_days, model.record.get("false_alarms", 0.01), model.record.get("miss_cost"))
    rows = model.rows(fleet)
    check_enough(rows, aim.horizon_s, fleet.title, fewest=1)
    scored = Scored(rows, aim.horizon_s, model.risk(rows.features))
    result = _described(fleet, scored, model.misfits(fleet)) | _scores(scored, model.threshold, aim, rows)
    if result["start"] <= model.record.get("end", "") and result["end"] >= model.record.get("start", ""):
        result["warnings"].append(
            "The model was trained on these dates. If on these devices too, its score is too high."
        )
    return result | {"split": "given model"}
