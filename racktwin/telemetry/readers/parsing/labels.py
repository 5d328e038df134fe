"""Finding the labels that tell apart several series in one table, whatever they are called."""

import re

import numpy as np
import pandas as pd

from racktwin.telemetry.readers.parsing.units import plain
from racktwin.telemetry.readers.parsing.values import as_text

_STATE = re.compile(r".*(status|state|flags?|quality|health|mode|dst|err_code|err_msg|reasons?)")
"""Labels that change in a device's life, and never name one."""
_MOST_LEFT, _MOST_LABELS, _MOST_TRIED = 0.1, 4, 40
_MOST_ROWS, _LONGEST_POLL = 200_000, pd.Timedelta(minutes=30)


def _codes(*columns: pd.Series) -> pd.Series:
    return pd.concat(columns, axis=1, ignore_index=True).groupby(list(range(len(columns))), dropna=False).ngroup()


def _is_text(cells: pd.Series) -> bool:
    text = as_text(cells.head(200))
    return bool((~text.str.fullmatch(r"[-+\d.,eE]*( ?[A-Za-z%°]{1,4})?")).mean() > 0.5 or text.str.isalpha().all())


def _at_one_time(labels: pd.DataFrame, slots: pd.Series, known: pd.Series) -> list[str]:
    """Return the fewest labels that leave one row in each slot, if they last as names do and readings do not."""
    crowded, chosen = slots.duplicated().sum(), list[str]()
    most_series = 2 * slots.groupby(slots).transform("size").groupby(known).max().sum()
    keys, series = slots, known
    while len(chosen) < _MOST_LABELS:
        scores = {
            name: (_codes(keys, cells).duplicated().sum(), not _is_text(cells), count)
            for name, cells in labels.items()
            if (count := _codes(series, cells).nunique()) <= most_series
        }
        best = min(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best][0] == keys.duplicated().sum():
            break
        chosen.append(str(best))
        keys, series = _codes(keys, labels[best]), _codes(series, labels[best])
    return [name for name in labels if name in chosen] if keys.duplicated().sum() <= _MOST_LEFT * crowded else []


def _take_turns(label: pd.Series, times: pd.Series, known: pd.Series) -> bool:
    """Say whether a label's values come round in turn, as devices do that are read one after another."""
    series = _codes(known, label)
    waits = known.groupby(known).cumcount().groupby(series).diff().dropna()
    usual = waits.groupby(known).transform("median")
    if len(waits) < len(label) / 2 or ((waits - usual).abs() <= usual // 4)[usual > 1].sum() <= 0.8 * len(waits):
        return False
    # So do weekdays and shifts, but slowly and at even distances.
    cycle, apart = times.groupby(series).diff().median(), times.groupby(known).diff().quantile(0.4)
    return bool(cycle <= _LONGEST_POLL or apart * usual.median() < cycle / 2)


def separating(labels: pd.DataFrame, times: pd.Series, known: pd.Series | None = None) -> list[str]:
    """Return the columns of `labels` that tell apart series which run side by side, or none if there is one series.

    `known` names each row's series as far as that is known already.
    """
    known = pd.Series(0, times.index) if known is None else known
    rows = times.dropna().sort_values(kind="stable").index[:_MOST_ROWS]
    labels, times, known = labels.loc[rows], times[rows], _codes(known[rows])
    varying = [name for name, cells in labels.items() if not _STATE.fullmatch(plain(str(name))) and cells.nunique() > 1]
    labels = labels[varying[:_MOST_TRIED]]
    if labels.empty:
        return []
    slots = _codes(known, times)
    crowded = slots.duplicated().sum()
    if (crowded > 2 or crowded > _MOST_LEFT * len(slots)) and (found := _at_one_time(labels, slots, known)):
        return found
    texts = sorted((name for name in labels if _is_text(labels[name])), key=lambda name: -labels[name].nunique())
    if texts and _take_turns(together := _codes(*(labels[name] for name in texts)), times, known):
        single = [name for name in texts if _codes(known, labels[name]).nunique() == _codes(known, together).nunique()]
        return single[:1] or [name for name in labels if name in texts]
    return [name for name in texts if _take_turns(labels[name], times, known)][:1]


def bursts(times: pd.Series, known: pd.Series | None) -> pd.Series | None:
    """Return when each row's burst began, if rows come in equal bursts, as those of several unnamed devices do."""
    ordered = times.dropna().sort_values(kind="stable")
    series = np.zeros(len(ordered)) if known is None else known[ordered.index]
    apart_s = ordered.groupby(series).diff().dt.total_seconds()
    if not 0 < (within_s := apart_s.quantile(0.4)) < 0.25:
        return None
    first = ~(apart_s < max(10 * within_s, 0.2))
    began = ordered.where(first).groupby(series).ffill()
    sizes = began.groupby([series, began]).size()
    equal = len(sizes) > 1 and 1 < sizes.median() <= 16 and (sizes == sizes.median()).mean() > 0.8
    return began.reindex(times.index) if equal else None
