"""Choosing between the trees and the simple rules, by how they rank rows that they were not fitted on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from racktwin.progress import Progress, part_of
from racktwin.telemetry.failures.classifier import Aim, fit_curve, fit_pipeline, votes
from racktwin.telemetry.failures.fleet import Rows
from racktwin.telemetry.failures.model import Curve, log_odds
from racktwin.telemetry.failures.rules import Rule, fit_places, rule_scores
from racktwin.telemetry.failures.scoring import Scored

TREES, FOLDS = "trees", 5
FEW_FAILURES, LATER_SHARE = 30, 0.3
LATEST_SHARES = (0.1, LATER_SHARE)
"""The last parts of the time on which the trees must beat every rule, after a fit to the time before each."""

Scores = dict[str, NDArray]
"""Rows' scores by each rule, and last the trees' log odds."""


def folds(rows: Rows, seed: int) -> NDArray[np.int64]:
    """Return each row's fold. A group of devices lies in one fold, and those with failures are dealt out evenly."""
    groups = rows.groups[rows.device]
    order = np.random.default_rng(seed).permutation(np.unique(groups))
    order = order[np.argsort(np.isin(order, groups[np.isfinite(rows.fails_s[rows.spell])]), kind="stable")]
    fold = np.zeros(len(rows.groups), int)
    fold[order] = np.arange(len(order)) % FOLDS
    return fold[groups]


def scores_of(rows: Rows, known: Rows, labels: NDArray, seed: int) -> Scores:
    """Return the scores of rows, after a fit to those `known` rows whose label is not NaN."""
    rules = rule_scores(rows.signals, rows.features, fit_places(known, labels))
    return rules | {TREES: log_odds(votes(fit_pipeline(known, labels, seed), rows))}


def unseen_scores(rows: Rows, horizon_s: float, seed: int, progress: Progress | None = None) -> Scores:
    """Return each row's scores from fits that never saw its device."""
    labels, fold, scores = rows.labels(horizon_s), folds(rows, seed), Scores()
    for at in np.unique(fold):
        for name, own in scores_of(rows[fold == at], rows, np.where(fold == at, np.nan, labels), seed).items():
            scores.setdefault(name, np.zeros(len(fold), own.dtype))[fold == at] = own
        if progress:
            progress((at + 1) / FOLDS)
    return scores


def split_by_time(rows: Rows, horizon_s: float, cut_s: float | None = None) -> tuple[Rows, Rows, float]:
    """Return what could be trained on at a cut, the later rows, and the cut. A whole horizon lies between them."""
    cut_s = rows.time_s.max() - LATER_SHARE * np.ptp(rows.time_s) if cut_s is None else cut_s
    earlier = rows.before(cut_s)
    return earlier[earlier.time_s + horizon_s <= cut_s], rows[rows.time_s >= cut_s], cut_s


def _best(rows: Rows, horizon_s: float, runs: list[Scores]) -> str:
    """Return what has the highest mean PR-AUC. A rule wins a tie."""
    return max(runs[0], key=lambda name: sum(Scored(rows, horizon_s, run[name]).average_precision for run in runs))


def _has_enough(rows: Rows, horizon_s: float) -> bool:
    return rows.incidents(horizon_s) >= FEW_FAILURES and bool((rows.labels(horizon_s) == 0).any())


def choose(rows: Rows, horizon_s: float, unseen: list[Scores], seed: int) -> str:
    """Return the trees if they beat every rule on later times and on unseen devices, and else the rule that won.

    The latest time is asked first, since a model is used on the future and the causes of failure change. A time is
    asked only if it and the time before have enough failures.
    """
    times_s = rows.time_s[rows.followed(horizon_s)]
    for share in LATEST_SHARES if len(unseen[0]) > 1 and len(times_s) else ():
        earlier, later, _ = split_by_time(rows, horizon_s, times_s.max() - share * np.ptp(times_s))
        later = later[later.followed(horizon_s)]
        if _has_enough(earlier, horizon_s) and _has_enough(later, horizon_s):
            name = _best(later, horizon_s, [scores_of(later, earlier, earlier.labels(horizon_s), seed)])
            if name != TREES:
                return name
    return _best(rows, horizon_s, unseen)


def calibrated(rows: Rows, horizon_s: float, name: str, unseen: Scores) -> tuple[Rule | None, Curve, Scored]:
    """Return the rule if one is named, the curve from its scores or the trees' to risks, and the rows' risks."""
    rule = None if name == TREES else Rule(name, fit_places(rows, rows.labels(horizon_s))).scaled_to(unseen[name])
    odds = rule.as_odds(unseen[name]) if rule else unseen[name]
    curve = fit_curve(Scored(rows, horizon_s, odds))
    return rule, curve, Scored(rows, horizon_s, curve(odds))


@dataclass(frozen=True, eq=False)
class Fitted:
    """The trees, and a rule if it won, with the curve and the threshold that `validation`, on unseen devices, gave."""

    pipeline: Pipeline
    rule: Rule | None
    curve: Curve
    threshold: float
    validation: Scored
    unseen: Scores

    def tree_odds(self, rows: Rows) -> NDArray[np.float64]:
        return log_odds(votes(self.pipeline, rows))

    def risk(self, rows: Rows) -> NDArray[np.float64]:
        return self.curve(self.rule.odds(rows.signals, rows.features) if self.rule else self.tree_odds(rows))


def fit(rows: Rows, aim: Aim, seed: int, progress: Progress | None = None) -> Fitted:
    unseen = unseen_scores(rows, aim.horizon_s, seed, part_of(progress, 0.0, 0.8))
    rule, curve, validation = calibrated(rows, aim.horizon_s, choose(rows, aim.horizon_s, [unseen], seed), unseen)
    pipeline = fit_pipeline(rows, validation.labels, seed)
    return Fitted(pipeline, rule, curve, validation.threshold(aim.false_alarms, aim.miss_cost), validation, unseen)
