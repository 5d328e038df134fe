"""The simple rules that a failure model has to beat."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from racktwin.telemetry.failures.features import columns, total
from racktwin.telemetry.failures.fleet import Rows
from racktwin.telemetry.failures.signals import Signal

_MOST_PLACES = 32


def counter_rules(signals: Sequence[Signal], features: NDArray) -> dict[str, NDArray]:
    """Return each row's score by each rule, or nothing if the data counts no errors."""
    if not any(signal.counts_errors for signal in signals):
        return {}
    risen = features[:, [kind == "rise_7" for _, kind in columns(signals)]]
    return {
        "sum of error counters": total(signals, features, "level"),
        "their recent growth": total(signals, features, "rise_7"),
        "their growth, in logarithms": np.nansum(np.log1p(np.maximum(risen, 0.0)), axis=1),
    }


def age_rules(known: Rows, labels: NDArray, features: NDArray) -> dict[str, NDArray]:
    """Return age; and years of age, with ties ranked by the failure rates that the position had in the known rows."""
    names = [signal.name for signal, _ in columns(known.signals)]
    if "age_days" not in names:
        return {}
    age, labelled = np.nan_to_num(features[:, names.index("age_days")]), ~np.isnan(labels)
    score, usual = np.ones(len(age)), max(float(labels[labelled].mean()), 1e-9)
    for at in (at for at, name in enumerate(names) if name.startswith("position_")):
        places, which = np.unique(np.nan_to_num(known.features[labelled, at]), return_inverse=True)
        if len(places) <= _MOST_PLACES:
            # One failure's worth of the usual rate keeps a rare place from scoring zero.
            rates = (np.bincount(which, labels[labelled]) + 1.0) / (np.bincount(which) + 1.0 / usual)
            score *= np.interp(np.nan_to_num(features[:, at]), places, rates / usual)
    return {"age": age, "age and position": age // 365 + score / (1.0 + score)}
