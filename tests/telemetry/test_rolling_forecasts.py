from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.linear_model import Ridge

from racktwin.errors import ConfigError
from racktwin.telemetry import fit_forecaster, load_scenario
from racktwin.telemetry.forecasting.day_ahead import RIDGE_PENALTY
from racktwin.telemetry.forecasting.rolling import _MovingRidge, forecast_table
from racktwin.twin import Inputs

CARBON = "carbon_g_per_kwh"


def error(inputs):
    truth = sliding_window_view(inputs.hourly(CARBON).loc[inputs.start :].to_numpy(), 24)
    return np.abs(forecast_table(inputs, CARBON)[: len(truth), :24] - truth).mean()


def synthetic(days):
    return load_scenario("air-12kw", carbon="synthetic:texas", days=days, it_load=0.5).only()[1]


def test_a_short_history_repeats_yesterday():
    table = forecast_table(Inputs.build(3, cell_s=3600, carbon_g_per_kwh=np.arange(72.0) + 100), CARBON)

    assert table[0].tolist() == [100] * 96 and table[5, :19].tolist() == [104] * 19
    assert table[30].tolist() == list(range(106, 130)) * 4


def test_no_row_depends_on_a_later_hour_even_across_refits():
    known = synthetic(120)
    outside = known.outside.copy()
    outside[CARBON][12 * 2000 :] += 300

    one, other = forecast_table(known, CARBON), forecast_table(replace(known, outside=outside), CARBON)

    assert np.array_equal(one[:2001], other[:2001]) and not np.allclose(one[2001], other[2001])


def test_a_users_forecast_sees_only_the_past_and_takes_the_models_place():
    inputs, ends = synthetic(2), []

    def flat(history):
        ends.append(history.index[-1])
        return [history.iloc[-1], 7.0]

    table = forecast_table(replace(inputs, forecasts={CARBON: flat}), CARBON)

    assert ends[0] < inputs.start and ends[-1] < inputs.end and table[3, 1] == 7
    assert table[3, 0] == pytest.approx(inputs.outside[CARBON][24:36].mean())
    with pytest.raises(ConfigError, match="finite"):
        forecast_table(replace(inputs, forecasts={CARBON: lambda history: [np.nan]}), CARBON)


def test_a_fitted_forecaster_plugs_in():
    inputs = synthetic(5)
    history = inputs.hourly(CARBON)
    forecaster = fit_forecaster(history.loc[: inputs.start].iloc[-24 * 70 : -1])

    table = forecast_table(replace(inputs, forecasts={CARBON: forecaster}), CARBON)

    assert table[-2, :24] == pytest.approx(forecaster.predict(history.iloc[:-1])["mean"].to_numpy(), rel=1e-5)


def test_on_real_grids_it_is_28_percent_better_than_yesterday(data):
    gains = []
    for zone in ("US-TEX-ERCO", "US-MIDA-PJM", "DE-LU"):
        files = [data / f"carbon/{zone}_{year}_hourly.csv" for year in (2022, 2023)]
        inputs = load_scenario("air-12kw", carbon=files, start="2023-01-01", days=365, it_load=0.5).only()[1]
        ours, yesterday = error(inputs), error(replace(inputs, forecasts={CARBON: "yesterday"}))
        gains.append(1 - ours / yesterday)
        print(f"{zone}: MAE {ours:.1f}, yesterday {yesterday:.1f}, lower by {gains[-1]:.1%}")

    assert np.mean(gains) > 0.28


def test_a_ridge_whose_rows_come_and_go_predicts_as_scikit_learns():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(3.0, size=(900, 7)), rng.normal(50.0, size=(900, 96))
    moving, due = _MovingRidge(features, targets), np.arange(800, 900)

    for known in (np.arange(300), np.arange(200, 700, 2)):
        theirs = Ridge(RIDGE_PENALTY).fit(features[known], targets[known]).predict(features[due])
        np.testing.assert_allclose(moving.predict(known, due), theirs, rtol=1e-10)
