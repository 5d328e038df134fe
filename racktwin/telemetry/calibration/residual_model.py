"""A learned residual: what the physics leaves, as a sum of broken lines in a channel's inputs.

It is kept in the site file and reported apart. Only a replay adds it; simulations and agents see the physics alone.
"""

import numpy as np
import pandas as pd

from racktwin.telemetry.calibration.observations import Observations
from racktwin.telemetry.calibration.predictions import inputs_of
from racktwin.twin.site.schema import Line

Residual = dict[str, Line]
_ROWS_PER_KNOT, _MOST_KNOTS, _PENALTY, _MOST_ROWS = 60, 14, 0.002, 100_000


def fit_residual(observations: Observations, name: str, errors: pd.Series) -> Residual:
    """Fit measured less twin. A ridge keeps it near zero where rows are few."""
    from sklearn.linear_model import Ridge

    inputs = inputs_of(observations, name)[errors.notna()].dropna()
    inputs = inputs.iloc[:: max(len(inputs) // _MOST_ROWS, 1)]
    count, knots = min(len(inputs) // _ROWS_PER_KNOT, _MOST_KNOTS), dict[str, np.ndarray]()
    for at, (column, values) in enumerate(inputs.items() if count > 2 else ()):
        # The load gets the finest line. Knots lie half by rank and half by value, since a GPU is mostly idle.
        shares = np.linspace(0.005, 0.995, max(count // 3, 2) if at else count)
        by_rank = values.quantile(shares).to_numpy()
        own = np.unique((0.5 * (by_rank + np.linspace(by_rank[0], by_rank[-1], len(shares)))).round(3))
        knots |= {column: own} if len(own) > 1 else {}
    if not knots:
        return {}
    design = np.column_stack([np.interp(inputs[c], own, unit) for c, own in knots.items() for unit in np.eye(len(own))])
    truth, weights = errors[inputs.index].to_numpy(), np.ones(len(inputs))
    # A temperature is judged by its mean absolute error, which reweighting leads to.
    for _ in range(8 if name.endswith("_c") else 1):
        model = Ridge(_PENALTY * weights.sum(), fit_intercept=False).fit(design, truth, weights)
        weights = 1.0 / np.maximum(np.abs(truth - model.predict(design)), 0.1)
    parts = np.split(model.coef_.round(4), np.cumsum([len(own) for own in knots.values()])[:-1])
    return {c: Line(at=own.tolist(), add=part.tolist()) for (c, own), part in zip(knots.items(), parts, strict=True)}


def residual_values(residual: Residual, rows: pd.DataFrame) -> pd.Series | None:
    """Return what to add to the twin's values, or None if the rows lack an input. Past its ends a line is flat."""
    if not residual or not set(residual) <= set(rows):
        return None
    return pd.Series(
        sum(np.interp(rows[name], line.at, line.add) for name, line in residual.items()), rows.index
    ).fillna(0.0)
