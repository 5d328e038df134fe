"""Training a failure model on a fleet, and scoring that way of training, or a model, on what it has not seen."""

import warnings
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from racktwin.errors import ConfigError, InputError, suggest
from racktwin.progress import Progress, part_of
from racktwin.telemetry.failures.classifier import Aim, check_enough
from racktwin.telemetry.failures.fleet import Fleet, Rows, moments
from racktwin.telemetry.failures.leaks import find_leaks
from racktwin.telemetry.failures.model import FailureModel
from racktwin.telemetry.failures.rules import fit_places, rule_scores
from racktwin.telemetry.failures.scoring import Scored
from racktwin.telemetry.failures.selection import (
    FEW_FAILURES,
    TREES,
    Scores,
    calibrated,
    choose,
    fit,
    split_by_time,
    unseen_scores,
)
from racktwin.twin.inputs import utc
from racktwin.twin.physics.time_units import DAY_S

SPLITS = ("devices", "time")
_FEWEST_HOSTS = 3
_OPSETS = {"": 17, "ai.onnx.ml": 3}


def _foldable(rows: Rows, horizon_s: float, doubts: list[str]) -> Rows:
    """Return the rows with a group for each device, if too few hosts have failures to hold whole ones out."""
    if len(np.unique(rows.groups[rows.device[rows.labels(horizon_s) == 1]])) >= _FEWEST_HOSTS:
        return rows
    doubts.append(
        f"Under {_FEWEST_HOSTS} hosts have failures, so no whole host can be held out. Scores on unseen devices, and "
        "the threshold, may be too good: trust only the score of --split time."
    )
    if len(np.unique(rows.device[rows.labels(horizon_s) == 1])) < _FEWEST_HOSTS:
        raise InputError(f"Under {_FEWEST_HOSTS} devices have failures, too few to learn from some and test on others.")
    return replace(rows, groups=np.arange(len(rows.groups)))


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
    return _foldable(rows, aim.horizon_s, doubts), period_s, doubts


def _described(fleet: Fleet, scored: Scored, doubts: list[str]) -> dict[str, Any]:
    rows, count = scored.rows, len(scored.peaks[0])
    incidents = rows.incidents(scored.horizon_s)
    few = [f"With {count} failures these scores are very uncertain; see their intervals."] * (count < FEW_FAILURES)
    if incidents < count:
        few.append(
            f"A host's devices fail together: the {count} failures are {incidents} incidents, and recall is less "
            "certain than its interval says. Hosts are held out and resampled whole."
        )
    return {
        "data": fleet.title,
        "simulated": fleet.simulated,
        "start": moments(rows.time_s.min()).isoformat(),
        "end": moments(rows.time_s.max()).isoformat(),
        "devices": len(np.unique(rows.device)),
        "failures": count,
        "rows": len(rows.device),
        "censored_rows": int((~scored.settled).sum()),
        "signals": [signal.name for signal in rows.signals],
        "notes": fleet.notes,
        "warnings": [*dict.fromkeys(doubts), *few],
    }


def _mean_ranking(each: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the first ranking's curve, with the means of all their figures."""
    figures = [name for name in each[0] if name != "curve" and each[0][name] is not None]
    return each[0] | {name: np.mean([one[name] for one in each], axis=0).tolist() for name in figures}


def _scores(scored: Scored, threshold: float, aim: Aim, chosen: str, *runs: Scores) -> dict[str, Any]:
    """Return the model's figures, the rules' in these runs, and the trees' where a rule was chosen over them."""
    ranked = {}
    for name in (name for name in runs[0] if not name == chosen == TREES):
        differing = runs[:1] if np.array_equal(runs[0][name], runs[-1][name]) else runs
        each = [Scored(scored.rows, aim.horizon_s, run[name]).ranking(aim.false_alarms) for run in differing]
        ranked[name] = _mean_ranking(each)
    return {
        **asdict(aim),
        **scored.ranking(aim.false_alarms),
        "threshold": threshold,
        "at_threshold": scored.alarms(threshold),
        "calibration": scored.calibration(),
        "chosen": chosen,
        "trees": ranked.pop(TREES, None),
        "rules": ranked,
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

    The model is an ensemble of trees, or a simple rule if that ranks held-out rows better.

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
    chosen = fitted.rule.name if fitted.rule else TREES
    record = _described(fleet, fitted.validation, doubts)
    record |= _scores(fitted.validation, fitted.threshold, aim, chosen, fitted.unseen)
    typical = np.nan_to_num(
        np.ma.median(np.ma.masked_invalid(rows.features[:: len(rows.device) // 50_000 + 1]), 0).filled(0)
    )
    graph = b"" if fitted.rule else _graph(fitted.pipeline, fitted.pipeline.n_features_in_)
    record |= {"split": "devices", "seed": seed}
    return FailureModel(
        graph,
        rows.signals,
        typical.tolist(),
        fitted.curve,
        fitted.threshold,
        horizon_days,
        period_s,
        record,
        fitted.rule,
    )


def _by_devices(rows: Rows, aim: Aim, seed: int, repeats: int, progress: Progress | None) -> tuple[Scored, dict]:
    horizon_s = aim.horizon_s
    runs = [
        unseen_scores(rows, horizon_s, seed + at, part_of(progress, at / repeats, (at + 1) / repeats))
        for at in range(repeats)
    ]
    chosen = choose(rows, horizon_s, runs, seed)
    risks = [calibrated(rows, horizon_s, chosen, run)[2] for run in runs]
    scores = _scores(risks[0], risks[0].threshold(aim.false_alarms, aim.miss_cost), aim, chosen, *runs)
    each = [risk.ranking(aim.false_alarms) for risk in risks]
    return risks[0], scores | {
        **_mean_ranking(each),
        "repeats": [{name: one[name] for name in ("pr_auc", "roc_auc", "recall_at_budget")} for one in each],
    }


def _by_time(
    rows: Rows, aim: Aim, seed: int, test_from: Any, doubts: list[str], progress: Progress | None
) -> tuple[Scored, dict]:
    """Train, and choose between the trees and the rules, as one could have at the cut."""
    cut_s = None if test_from is None else utc(test_from).timestamp()
    earlier, later, cut_s = split_by_time(rows, aim.horizon_s, cut_s)
    cut = moments(cut_s)
    check_enough(earlier, aim.horizon_s, f"The data up to one horizon before {cut:%Y-%m-%d}")
    check_enough(later, aim.horizon_s, f"The data from {cut:%Y-%m-%d}", fewest=1)
    fitted = fit(_foldable(earlier, aim.horizon_s, doubts), aim, seed, progress)
    scored, chosen = Scored(later, aim.horizon_s, fitted.risk(later)), fitted.rule.name if fitted.rule else TREES
    others = rule_scores(rows.signals, later.features, fit_places(earlier, fitted.validation.labels))
    others |= {TREES: fitted.tree_odds(later)} if fitted.rule else {}
    return scored, _scores(scored, fitted.threshold, aim, chosen, others) | {"test_from": cut.isoformat()}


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
        scored, scores = _by_time(rows, aim, seed, test_from, doubts, progress)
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
    rules = rule_scores(rows.signals, rows.features, fit_places(rows, scored.labels))
    result = _described(fleet, scored, model.misfits(fleet))
    result |= _scores(scored, model.threshold, aim, model.rule.name if model.rule else TREES, rules)
    if result["start"] <= model.record.get("end", "") and result["end"] >= model.record.get("start", ""):
        result["warnings"].append(
            "The model was trained on these dates. If on these devices too, its score is too high."
        )
    return result | {"split": "given model"}
