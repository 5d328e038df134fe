import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import fit_forecaster, read
from racktwin.telemetry.scenarios import synthetic

START = pd.Timestamp("2022-01-01", tz="UTC")
WEATHER = synthetic.weather(START, START).set_index("time")["dry_bulb_c"]


@pytest.fixture(scope="module")
def forecaster():
    return fit_forecaster(WEATHER[:"2022-04-30"])


def scored(forecaster, series, since):
    """Return the model's MAE, yesterday's, and the share of outcomes inside the intervals."""
    made = {name: frame[since:].iloc[:-24] for name, frame in forecaster.hindcast(series).items()}
    truth, yesterday = (
        pd.DataFrame({h: series.shift(lag - h) for h in range(1, 25)}).loc[made["mean"].index] for lag in (0, 24)
    )
    inside = (made["low"] <= truth) & (truth <= made["high"])
    return (
        (made["mean"] - truth).abs().mean(axis=None),
        (yesterday - truth).abs().mean(axis=None),
        inside.mean(axis=None),
    )


def test_it_beats_yesterday_and_its_intervals_hold(forecaster):
    error, yesterday, coverage = scored(forecaster, WEATHER, "2022-05-01")

    assert error < 0.9 * yesterday and coverage == pytest.approx(0.9, abs=0.07)


def test_changing_the_future_changes_no_forecast(forecaster):
    changed = WEATHER.mask(WEATHER.index > "2022-06-01 12:00Z", 99.0)

    before, after = (forecaster.hindcast(series[:"2022-06-10"])["mean"] for series in (WEATHER, changed))

    pd.testing.assert_frame_equal(before[:"2022-06-01 12:00"], after[:"2022-06-01 12:00"])
    assert (before.loc["2022-06-01 13:00"] != after.loc["2022-06-01 13:00"]).all()


def test_predict_gives_the_next_day_as_the_hindcast_does(forecaster):
    forecast = forecaster.predict(WEATHER[:"2022-06-01 12:00"].tz_convert("Asia/Tokyo"))

    assert forecast.index.tolist() == list(pd.date_range("2022-06-01 13:00Z", periods=24, freq="h"))
    assert forecast["mean"].to_numpy() == pytest.approx(
        forecaster.hindcast(WEATHER)["mean"].loc["2022-06-01 12:00"].to_numpy()
    )


def test_a_short_history_repeats_yesterday(forecaster):
    for short in (forecaster, fit_forecaster(WEATHER.iloc[:100])):
        forecast = short.predict(WEATHER.iloc[:100])

        assert forecast["mean"].tolist() == WEATHER.iloc[76:100].tolist()
        assert (forecast["low"] < forecast["high"]).all()


@pytest.mark.parametrize(
    ("series", "words"),
    [
        (WEATHER.tz_localize(None), "zone"),
        (WEATHER.iloc[:5], "at least 24"),
        (WEATHER.drop(WEATHER.index[50:90]), "gap"),
    ],
)
def test_an_unusable_series_is_refused(series, words):
    with pytest.raises(InputError, match=words):
        fit_forecaster(series)


@pytest.mark.slow
def test_carbon_fitted_on_2022_beats_yesterday_by_28_percent_in_2023(data):
    gains = []
    for zone in ("US-TEX-ERCO", "US-MIDA-PJM", "DE-LU"):
        years = [
            read(data / f"carbon/{zone}_{year}_hourly.csv").frame.set_index("time")["carbon_g_per_kwh"]
            for year in (2022, 2023)
        ]
        error, yesterday, coverage = scored(fit_forecaster(years[0]), pd.concat(years), "2023-01-01")
        gains.append(1 - error / yesterday)
        print(f"{zone}: MAE {error:.1f} against {yesterday:.1f}, {gains[-1]:.1%} lower; coverage {coverage:.1%}")

    assert np.mean(gains) >= 0.28
