"""The simple models that a fitted twin has to beat. They see the same rows and the same inputs."""

import pandas as pd

from racktwin.telemetry.calibration.observations import Observations
from racktwin.telemetry.calibration.predictions import inputs_of, measured_values

_MOST_ROWS = 200_000


def predictions(observations: Observations, name: str, fitted: pd.Series) -> dict[str, pd.Series]:
    """Fit a constant ratio to the load (for the facility, a constant PUE), a linear model and gradient boosting."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.linear_model import LinearRegression

    inputs = inputs_of(observations, name).dropna()
    truth = measured_values(observations, name).reindex(inputs.index)
    known = truth.index[fitted.reindex(inputs.index) & truth.notna()]
    known = known[:: max(len(known) // _MOST_ROWS, 1)]
    if len(known) < 2:
        return {}
    models = {"linear": LinearRegression(), "boosting": HistGradientBoostingRegressor(random_state=0)}
    found = {
        key: pd.Series(model.fit(inputs.loc[known], truth[known]).predict(inputs), inputs.index)
        for key, model in models.items()
    }
    load = inputs.iloc[:, 0]
    if name.endswith("_kw") and load.name.endswith("_kw") and load[known].sum() > 0:
        return {"constant_ratio": load * truth[known].sum() / load[known].sum()} | found
    return found
