"""The battery, solar and tariffs, against sums that are made by hand from the run's own series."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from racktwin.agents import shipped_policy
from racktwin.envs import CoolingTask
from racktwin.errors import ConfigError, InputError
from racktwin.studies import compare, cost_of_ownership, sweep
from racktwin.telemetry import load_scenario
from racktwin.telemetry.forecasting.rolling import forecast_table
from racktwin.twin import Inputs, Tariff, Twin, load_site, simulate
from tests.helpers import small_site

BATTERY = {"battery__kw": 10, "battery__kwh": 40, "battery__round_trip": 0.81}


def hourly(values):
    return np.repeat(np.asarray(values, float), 12)


def test_a_cycle_returns_the_round_trip_and_carries_its_carbon():
    """It is emptied, filled on clean power at 20, and emptied again into dirty hours at 200."""
    carbon, price = hourly([100] * 12 + [700] * 12), hourly([20] * 12 + [200] * 12)
    twin = Twin(small_site(**BATTERY), Inputs.build(1, it_load=0.5, carbon_g_per_kwh=carbon, price_per_mwh=price))
    parts = []
    for battery, hours in ((1, 4), (-1, 8), (1, 12)):
        twin.set(battery=battery)
        parts.append(twin.step(3600 * hours).copy()[0])
    _, filled, emptied = parts

    assert (filled["bess_kwh"], emptied["bess_kwh"]) == pytest.approx((-40 / 0.9, 36))
    assert emptied["wear_cost"] == pytest.approx(36 * 0.02) and emptied["bess_share"] == pytest.approx(0, abs=1e-9)
    assert filled["co2e_kg"] == pytest.approx((filled["grid_kwh"] - 40 / 0.9) * 0.1)
    assert emptied["co2e_kg"] == pytest.approx(emptied["grid_kwh"] * 0.7 + 40 / 0.9 * 0.1)
    assert emptied["cost"] == pytest.approx(emptied["grid_kwh"] * 0.2)


def test_the_battery_leaves_the_ups_alone_and_exports_nothing():
    twin = Twin(small_site(1, battery__kw=500, battery__kwh=500), Inputs.build(1, it_load=0.5))
    twin.set(battery=1)

    readings = twin.step(3600)[0]

    assert readings["grid_kwh"] == pytest.approx(0, abs=1e-9) and 4 < readings["bess_kwh"] < 50
    assert readings["battery_kwh"] == 0 and readings["battery_share"] == 1


def test_solar_serves_the_site_then_the_battery_and_the_meter_balances():
    sun = hourly([0] * 8 + [1] * 8 + [0] * 8)
    inputs = Inputs.build(1, it_load=0.5, solar_share=sun)
    plain, run = (simulate(small_site(solar_kw=200, **more), inputs) for more in ({}, BATTERY))

    noon = plain.series.iloc[96:192]
    assert noon["grid_kw"].abs().max() < 1e-9 and plain.summary["solar_kwh"] == pytest.approx(
        noon["facility_kw"].sum() / 12
    )
    assert plain.summary["solar_kwh"] + plain.summary["curtailed_kwh"] == pytest.approx(1600)
    assert run.summary["solar_kwh"] - plain.summary["solar_kwh"] == pytest.approx(20 / 0.9)
    assert run.summary["energy_balance_error"] < 1e-6 and run.teams["co2e_kg"].sum() == pytest.approx(
        run.summary["co2e_kg"]
    )


def test_a_solar_plant_without_any_output_is_pointed_out():
    summary = simulate(small_site(solar_kw=200), Inputs.build(0.1, it_load=0.5)).summary

    assert summary["solar_kwh"] == 0 and "no solar output" in summary["warnings"][-1]


@pytest.mark.parametrize("step_s", [60, 300, 900])
def test_the_demand_charge_is_each_local_month_s_highest_quarter_hour(step_s):
    load = np.random.default_rng(0).uniform(0.1, 0.9, 40 * 96).repeat(3) * np.linspace(1.0, 0.5, 40 * 288)
    tariff = Tariff(tz="America/Chicago", demand_per_kw_month=15)
    run = simulate(small_site(), Inputs.build(40, start="2023-01-25", it_load=load).with_tariff(tariff), step_s=step_s)

    quarters = run.series.set_index("time")["grid_kw"].tz_convert(tariff.tz).resample("15min").mean()
    months = quarters.groupby(quarters.index.month).agg(["max", "size"])
    # March loses an hour to the clock change.
    expected = (15 * months["max"] * months["size"] / 4 / [31 * 24, 28 * 24, 31 * 24 - 1]).sum()
    assert run.summary["demand_cost"] == pytest.approx(expected)
    assert run.summary["bill"] == pytest.approx(run.summary["cost"] + expected)


def test_rates_follow_the_local_clock_and_a_coincident_peak_is_charged_once():
    tariff = Tariff.model_validate({
        "tz": "Europe/Berlin",
        "rates": [{"per_mwh": 100, "from_hour": 22, "to_hour": 6}, {"per_mwh": 7, "days": [1]}],
        "coincident_peaks": [{"at": "2023-03-27T17:00", "minutes": 30, "per_kw": 12}],
    })  # fmt: skip
    run = simulate(small_site(), Inputs.build(3, start="2023-03-25", it_load=0.5, price_per_mwh=0).with_tariff(tariff))

    series = run.series.set_index("time")
    times = ["25 04:55", "25 05:00", "26 03:55", "26 04:00", "26 21:55", "26 22:00", "27 12:00"]
    assert [series.loc[f"2023-03-{time}Z", "price_per_mwh"] for time in times] == pytest.approx(
        [100, 0, 100, 0, 100, 107, 7]
    )
    then_kw = series.loc["2023-03-27 15:00Z":"2023-03-27 15:25Z", "grid_kw"].mean()
    assert run.summary["coincident_cost"] == pytest.approx(12 * then_kw)


def test_by_itself_the_battery_shaves_a_peak_meets_a_limit_and_buys_low():
    load, price = (
        hourly([0.3] * 30 + [0.6] + [0.3] * 17),
        hourly([50] * 10 + [10] * 4 + [50] * 4 + [300] * 2 + [50] * 28),
    )
    inputs = Inputs.build(2, it_load=load, price_per_mwh=price).with_tariff(
        Tariff(demand_per_kw_month=15, over_limit_per_kwh=3)
    )
    usual_kw = simulate(small_site(), inputs).series["grid_kw"].iloc[0]
    inputs = inputs.with_power_limit(usual_kw - 4, 40 * 3600, 60)

    without, run = (simulate(small_site(**more), inputs).summary for more in ({}, BATTERY))

    assert without["over_limit_cost"] == pytest.approx(12, rel=0.05) and run["over_limit_cost"] == pytest.approx(
        0, abs=1e-6
    )
    assert run["demand_cost"] < 0.95 * without["demand_cost"] and run["cost"] < without["cost"]


def test_day_ahead_prices_are_known_from_their_hour_and_no_sooner():
    price = np.random.default_rng(0).uniform(0, 100, 96)
    inputs = Inputs.build(4, price_per_mwh=hourly(price)).with_tariff(Tariff(day_ahead_hour=13))

    table = forecast_table(inputs, "price_per_mwh")

    assert table[12, :12] == pytest.approx(price[12:24]) and not np.isclose(table[12, 12:36], price[24:48]).any()
    assert table[13, :35] == pytest.approx(price[13:48]) and not np.isclose(table[13, 35], price[48])


SCENARIO = """
start = 2023-06-01
days = 2
it_load = 0.5
[[sites]]
site = "air-12kw"
solar = { file = "pv.csv", rated_kw = 100, tz = "Europe/Berlin" }
tariff = { currency = "EUR", rates = [{ per_mwh = 80 }], demand_per_kw_month = 10 }
"""


@pytest.fixture
def sunny(write):
    times = pd.date_range("2023-06-01", periods=96, freq="h")
    rows = [f"{time},{80 * (10 <= time.hour < 16)}" for time in times]
    write("\n".join(["time,solar_kw", *rows]), "pv.csv")
    return write(SCENARIO, "scenario.toml")


def test_a_scenario_gives_solar_of_any_size_and_rates_alone(sunny):
    own, doubled, none = (
        simulate(*load_scenario(sunny, settings=more).only()) for more in ({}, {"solar_kw": 200}, {"solar_kw": 0})
    )

    assert [run.summary["solar_kwh"] for run in (own, doubled, none)] == pytest.approx([960, 1920, 0])
    assert own.series.loc[own.series["solar_kw"] > 0, "time"].iloc[0].hour == 8
    assert own.summary["cost"] == pytest.approx(0.08 * own.summary["grid_kwh"]) and own.summary["currency"] == "EUR"


@pytest.mark.slow
def test_a_sweep_sizes_solar_and_the_battery(sunny, tmp_path):
    table = sweep(
        sunny, {"solar_kw": [0, 300], "battery.kwh": [0, 400]}, tmp_path / "out", settings={"battery.kw": 100}
    ).table

    assert list(table["solar_kwh"].round()) == [0, 0, 2880, 2880] and table["bill"].iloc[2] < table["bill"].iloc[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rated_kw = 100", "rated_kw = 10", "far above its rated_kw"),
        ("days = 2", "days = 9", "pv.csv: it covers"),
        (
            'site = "air-12kw"',
            'site = "air-12kw"\nprice = "usd.csv"',
            "tariff is in EUR, but the prices (usd.csv) are in USD",
        ),
        ("currency =", 'tz = "Europe/Berln", currency =', "Did you mean 'Europe/Berlin'"),
        ('solar = { file = "pv.csv", rated_kw = 100, tz = "Europe/Berlin" }', "set = { solar_kw = 5 }", "no output"),
        ("[[sites]]", "[[power_limits]]\nat = 2023-06-01\n[[sites]]", "either kw or share"),
    ],
)
def test_a_mistake_is_named(sunny, write, old, new, words):
    write("time,Price (USD/MWh)\n" + "".join(f"2023-06-0{day}T00:00Z,50\n" for day in range(1, 5)), "usd.csv")

    with pytest.raises((ConfigError, InputError), match=re.escape(words)):
        load_scenario(write(SCENARIO.replace(old, new), "wrong.toml"))


def test_requests_come_by_chance_and_are_a_share_of_the_usual_draw():
    site, inputs = load_scenario("flexible-site", start="2023-01-01", days=200, settings={"battery.kw": 0}).only()
    limits = pd.Series(inputs.outside["limit_kw"])
    later = load_scenario("flexible-site", start="2023-03-02", days=140).only()[1]
    outside = inputs.outside.copy()
    outside["limit_kw"] = np.inf

    usual = simulate(site, replace(inputs, outside=outside)).series["grid_kw"]

    events = usual[limits < np.inf].groupby(limits).agg(["mean", "size"])
    assert 10 <= len(events) <= 32 and set(events["size"]) == {36}
    assert list(events.index) == pytest.approx(list(0.75 * events["mean"]), rel=1e-3)
    assert (np.isfinite(later.outside["limit_kw"]) == np.isfinite(limits[60 * 288 :])).all()


@pytest.mark.slow
def test_the_cost_of_ownership_buys_them_and_pays_the_bill(sunny, write):
    sunny = write(SCENARIO.replace("EUR", "USD"), "dollars.toml")
    settings = {"battery.kw": 100, "battery.kwh": 400}
    bill = simulate(*load_scenario(sunny, settings=settings).only()).summary["bill"]

    costed = cost_of_ownership(sunny, settings=settings, years=1)

    building = costed["capital"]["building"]
    assert (building["battery"], building["solar"]) == (100 * 968 + 400 * 253, 100 * 1500)
    assert costed["options"][0]["parts"]["energy"] == pytest.approx(bill * 365.25 / 2)


def test_a_battery_does_not_make_it_another_site_for_a_cooling_policy():
    assert not shipped_policy(CoolingTask(load_scenario("flexible-site", days=1).only()[0])).misfits()


@pytest.mark.parametrize("night", [None, -0.02])
def test_a_night_without_rows_or_below_zero_has_no_sun(sunny, write, night):
    times = pd.date_range("2023-06-01", periods=96, freq="h")
    rows = [f"{time},{80 if 10 <= time.hour < 16 else night}" for time in times if night or 10 <= time.hour < 16]
    write("\n".join(["time,solar_kw", *rows]), "pv.csv")

    assert simulate(*load_scenario(sunny).only()).summary["solar_kwh"] == pytest.approx(960)


def test_a_night_rate_belongs_to_the_day_on_which_it_begins():
    friday_night = Tariff.model_validate({"rates": [{"per_mwh": 1, "from_hour": 22, "to_hour": 6, "days": [5]}]})
    hours = pd.date_range("2023-06-05", periods=168, freq="h", tz="UTC")

    assert list(np.flatnonzero(friday_night.rates_per_mwh(hours))) == list(range(4 * 24 + 22, 5 * 24 + 6))


@pytest.mark.slow
def test_a_short_run_s_coincident_peak_is_paid_once_a_year_and_a_battery_keeps_the_price_flat(write):
    text = 'start = 2023-06-01\ndays = 2\nit_load = 0.5\n[[sites]]\nsite = "air-12kw"\n'
    peak = "tariff = { coincident_peaks = [{ at = 2023-06-01T12:00:00, per_kw = PER_KW }] }"

    def energy(more="", **options):
        return cost_of_ownership(write(text + more, "own.toml"), years=1, **options)["options"][0]["parts"]["energy"]

    assert 13 * 600 < energy(peak.replace("PER_KW", "13")) - energy(peak.replace("PER_KW", "0")) < 13 * 1000
    assert energy(settings={"battery.kw": 1, "battery.kwh": 1}) == pytest.approx(energy(), rel=1e-4)


def test_a_site_in_another_s_place_keeps_its_solar_plant(sunny):
    scenario = load_scenario(sunny)

    kept, removed = (compare(scenario, site=load_site("hybrid-40kw", more)) for more in ({}, {"solar_kw": 0}))

    assert [one.summary["changed"]["solar_kwh"] for one in (kept, removed)] == pytest.approx([2 * 6 * 80, 0])


def test_added_solar_needs_its_output():
    with pytest.raises(ConfigError, match="no output"):
        compare(load_scenario(small_site(), days=1), settings={"solar_kw": 50})
    with pytest.raises(ConfigError, match="no output"):
        cost_of_ownership(small_site(), retrofit=small_site(solar_kw=50), days=1)


def test_a_tariff_is_in_the_currency_of_the_prices():
    with pytest.raises(InputError, match="in EUR, but the prices are in USD"):
        Inputs.build(1).with_tariff(Tariff(currency="EUR"))

    assert Inputs.build(1, currency="unstated").with_tariff(Tariff(currency="EUR")).currency == "EUR"
