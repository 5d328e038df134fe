"""Finding columns that give away the date or the label, and would make a model look better than it is."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from racktwin.telemetry.failures.fleet import Fleet, signal_values
from racktwin.telemetry.failures.signals import Signal
from racktwin.telemetry.failures.spells import HISTORY

_TELLS_DATE, _TELLS_LAST_DATE, _TELLS_LABEL = 0.9, 0.75, 0.98
_MOST_ROWS, _FEWEST = 20_000, 10


def _separation(values: NDArray, truth: NDArray) -> float:
    """Return the area under the ROC curve of a column, or of its being blank or zero, whichever way round."""
    if min(truth.sum(), (~truth).sum()) < _FEWEST:
        return 0.5
    scores = (np.nan_to_num(values, nan=-1e300), np.nan_to_num(values) == 0)
    return max(0.5 + abs(float(roc_auc_score(truth, score)) - 0.5) for score in scores)


def _sample(truth: NDArray, among: NDArray) -> NDArray:
    sides = (np.flatnonzero(among & (truth == side)) for side in (False, True))
    return np.concatenate([rows[:: len(rows) // _MOST_ROWS + 1] for rows in sides])


def _blank_when_down(fleet: Fleet) -> set[str]:
    """Return the channels that a device stops reporting when it fails, while it goes on with others."""
    down = (fleet.spells.of_reading < 0) & (fleet.time_s > fleet.fails_s[fleet.code])
    channels = [name for name in fleet.channels if name != "failure"]
    blank = fleet.frame.loc[down, channels].isna()
    blank = blank[~blank.all(axis=1)]
    missing = [name for name in channels if len(blank) >= _FEWEST and blank[name].mean() > 0.5]
    return {name for name in missing if fleet.frame.loc[~down, name].isna().mean() < 0.5}


def find_leaks(fleet: Fleet, horizon_s: float) -> tuple[list[Signal], list[str]]:
    """Return the signals that are safe to learn from, and a warning for each that is doubtful."""
    spell, gone = fleet.spells.of_reading, _blank_when_down(fleet)
    middle_s = np.median(fleet.time_s)
    ahead_s = fleet.spells.fails_s[np.where(spell < 0, fleet.code, spell)] - fleet.time_s
    late, fails = fleet.time_s >= middle_s, ahead_s <= horizon_s
    before = ahead_s > 0 if (fails & (ahead_s > 0)).any() else ahead_s >= 0
    by_date, by_label = _sample(late, ahead_s >= 0), _sample(fails, before)
    # A column that was filled in afterwards marks all of a failed device's rows, and not only its last ones.
    by_fate = _sample(fails, before & (fails | np.isinf(ahead_s)))
    safe, warnings, snapshot = [], [], len(fleet.frame) < 2 * len(fleet.devices)
    for signal in fleet.signals:
        if signal.name in HISTORY and signal.name not in fleet.frame:
            safe.append(signal)
            continue
        if signal.role == "gauge" and gone.intersection(signal.channels):
            warnings.append(
                f"{signal.name} goes blank when a device fails, and is left out: it gives away a failure that is "
                "logged late."
            )
            continue
        values = signal_values(fleet, signal)
        area = 0.5 if signal.counts_errors or signal.role == "wear" else _separation(values[by_date], late[by_date])
        # Devices age, as expected of a time series. With one row each, the ones that stopped early just look young.
        if area >= (_TELLS_LAST_DATE if snapshot else _TELLS_DATE):
            kept = signal.role == "age" and not snapshot
            ending = ". Trust only the score of --split time." if kept else ", and is left out."
            warnings.append(f"{signal.name} reveals the date (AUC {area:.2f}){ending}")
            if not kept:
                continue
        if (area := max(_separation(values[rows], fails[rows]) for rows in (by_label, by_fate))) >= _TELLS_LABEL:
            warnings.append(
                f"{signal.name} alone tells which devices fail (AUC {area:.3f}), and is left out: it may have been "
                "filled in afterwards."
                if not signal.counts_errors
                else f"{signal.name} alone tells which devices fail (AUC {area:.3f}). Check that it was known by then."
            )
        safe += [signal] if signal.counts_errors or area < _TELLS_LABEL else []
    return safe, warnings
