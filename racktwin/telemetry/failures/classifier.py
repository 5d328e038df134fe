"""Fitting the trees of a failure model, and the curve that turns scores into probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from racktwin.errors import ConfigError, InputError
from racktwin.telemetry.failures.features import model_inputs, never_better, total
from racktwin.telemetry.failures.fleet import Rows
from racktwin.telemetry.failures.model import Curve, log_odds
from racktwin.telemetry.failures.scoring import Scored
from racktwin.telemetry.failures.signals import Signal
from racktwin.twin.physics.time_units import DAY_S
from racktwin.wording import counted

FEWEST_FAILURES = 10
_MOST_ROWS = {"failing": 20_000, "with errors": 15_000, "quiet": 10_000}
"""Rows of each kind that a fit samples. Weights make up for those left out."""
_SOUND_PER_FAILING, _STIFFNESS = 100.0, 2.0
_CHUNK = 200_000


@dataclass(frozen=True)
class Aim:
    """What to predict, and when to alarm: within a share of sound devices, or by what a miss costs in false alarms."""

    horizon_days: float = 7.0
    false_alarms: float = 0.01
    miss_cost: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.horizon_days <= 3660:
            raise ConfigError(f"--horizon-days must lie above 0 and at most 3,660, not {self.horizon_days:g}.")
        if not 0 <= self.false_alarms < 1:
            raise ConfigError(f"--false-alarms is a share of devices, such as 0.01, not {self.false_alarms:g}.")
        if self.miss_cost is not None and not 0 < self.miss_cost < math.inf:
            raise ConfigError(f"--miss-cost must be a number above 0, not {self.miss_cost:g}.")

    @property
    def horizon_s(self) -> float:
        return self.horizon_days * DAY_S


def check_enough(rows: Rows, horizon_s: float, what: str, fewest: int = FEWEST_FAILURES) -> None:
    """Refuse rows that hold too few failures, or too few devices that outlive the horizon."""
    labels = rows.labels(horizon_s)
    if (count := len(np.unique(rows.spell[labels == 1]))) < fewest:
        raise InputError(
            f"{what} has {counted(count, 'failure')} with a reading in the {counted(horizon_s / DAY_S, 'day')} before "
            f"them, and {fewest} are needed; a reading from the failure itself predicts nothing. Give failures in a "
            "`failure` column or with --events, or use `racktwin failures anomalies`, which needs none."
        )
    if len(np.unique(rows.spell[labels == 0])) < fewest:
        raise InputError(f"{what} shows too few devices that outlive the horizon. Shorten --horizon-days.")


def _weighted_sample(kinds: dict[str, NDArray], rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    chosen, weights = [], []
    for kind, among in kinds.items():
        rows = np.flatnonzero(among)
        chosen.append(rng.choice(rows, min(len(rows), _MOST_ROWS[kind]), replace=False))
        weights.append(np.full(len(chosen[-1]), len(rows) / max(len(chosen[-1]), 1)))
    return np.concatenate(chosen), np.concatenate(weights)


def _classifier(signals: Sequence[Signal], failing_rows: int, seed: int) -> VotingClassifier:
    """Return boosted trees, for which more errors never lower the risk, beside randomised ones.

    Without sensors the risk is one of wear, and later devices are older than any seen so far. Trees cannot follow
    that, so a logistic model takes the randomised ones' place.
    """
    leaf = max(10, failing_rows // 40)
    boosted = HistGradientBoostingClassifier(
        learning_rate=0.05, max_depth=5, min_samples_leaf=2 * leaf, l2_regularization=5.0, max_features=0.3,
        monotonic_cst=list(map(int, never_better(signals))), early_stopping=False, random_state=seed,
    )  # fmt: skip
    other = ExtraTreesClassifier(60, min_samples_leaf=leaf, max_features=0.4, random_state=seed)
    if all(signal.role in ("wear", "trait", "age") for signal in signals):
        other = LogisticRegression(solver="newton-cg")
    return VotingClassifier([("boosted", boosted), ("other", other)], voting="soft", flatten_transform=False)


def fit_pipeline(rows: Rows, labels: NDArray, seed: int) -> Pipeline:
    """Fit on the rows whose label is not NaN."""
    erring = (total(rows.signals, rows.features, "level") + total(rows.signals, rows.features, "rising")) != 0
    erring = erring if erring.any() else np.ones_like(erring)
    kinds = {"failing": labels == 1, "with errors": (labels == 0) & erring, "quiet": (labels == 0) & ~erring}
    chosen, weights = _weighted_sample(kinds, np.random.default_rng(seed))
    sound = labels[chosen] == 0
    weights[sound] /= max(weights[sound].sum() / weights[~sound].sum() / _SOUND_PER_FAILING, 1.0)
    vote = _classifier(rows.signals, int((~sound).sum()), seed)
    pipeline = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), vote)
    inputs = model_inputs(rows.signals, rows.features[chosen])
    return pipeline.fit(inputs, labels[chosen].astype(int), votingclassifier__sample_weight=weights)


def votes(pipeline: Pipeline, rows: Rows) -> NDArray[np.float64]:
    """Return the pipeline's own probabilities, which are not calibrated."""
    parts = np.array_split(rows.features, len(rows.features) // _CHUNK + 1)
    return np.concatenate([pipeline.predict_proba(model_inputs(rows.signals, part))[:, 1] for part in parts])


def fit_curve(scored: Scored) -> Curve:
    """Return the curve from log odds to the share that fails: Platt's straight line, which bends where data insist."""
    odds, labels = scored.scores[scored.settled], scored.labels[scored.settled]
    bends = np.quantile(odds[labels == 1], [0.3, 0.6, 0.85])
    knots = np.unique(np.concatenate([log_odds([0.0, 1.0]), bends]))
    points, which = np.unique(odds.round(2), return_inverse=True)
    rows, failing = np.bincount(which), np.bincount(which, labels)
    ramps = np.column_stack([np.ones(len(points)), (points[:, None] - knots[:-1]).clip(0.0, np.diff(knots))])

    def loss(terms: NDArray) -> float:
        true = ramps @ terms
        return float(rows @ np.logaddexp(0.0, true) - failing @ true + _STIFFNESS * (np.diff(terms[1:]) ** 2).sum())

    first = np.array([float(log_odds(labels.mean())), *[0.1] * (len(knots) - 1)])
    terms = optimize.minimize(loss, first, method="L-BFGS-B", bounds=[(-40, 10), *[(1e-3, 10)] * (len(knots) - 1)]).x
    return Curve(knots.tolist(), np.cumsum(terms * np.append(1.0, np.diff(knots))).tolist())
