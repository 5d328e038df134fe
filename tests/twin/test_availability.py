"""The Monte Carlo against closed forms."""

import math

import numpy as np
import pytest

from racktwin.errors import ConfigError
from racktwin.twin import availability, compare_redundancy, load_site
from racktwin.twin.reliability.availability_study import downtime_interval
from racktwin.twin.site.fault_schema import UNIT_RATES
from tests.helpers import preset


def only(units, redundancy, needed, **faults):
    """A site in which nothing fails or is maintained but `units`."""
    perfect = {kind: {"per_year": 0, "maintenance_hours": 0, **units.get(kind, {})} for kind in UNIT_RATES}
    faults = {"units": perfect, "logistics_hours": 0, "common_cause": 0, "switch_no_transfer": 0, **faults}
    return preset("air-12kw", power__redundancy=redundancy, power__units=needed, faults=faults)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redundancy", "common", "unavailability", "years"),
    [
        ("N", 0, 3.994e-3, 300),
        ("N+1", 0, 9.98e-6, 5000),
        ("N+2", 0, 2.00e-8, 50_000),
        ("2N", 0, 1.595e-5, 5000),
        ("N+1", 0.05, 5.90e-5, 5000),
    ],
)
def test_four_units_of_three_nines(redundancy, common, unavailability, years):
    site = only({"ups": {"per_year": 8760 / 999, "repair_hours": 1}}, redundancy, 4, common_cause=common)

    results = [availability(site, years, seed=seed) for seed in range(20)]
    estimates = np.array([1 - result["availability"] for result in results])
    covering = sum(low <= 1 - unavailability <= high for low, high in (result["interval"] for result in results))
    print(f"unavailability {estimates.mean():.3e}; {covering} of 20 intervals hold the closed form")

    # A true 95% interval misses more than three times in twenty with a chance of 1.6%.
    assert covering >= 17
    assert estimates.mean() == pytest.approx(unavailability, abs=3 * estimates.std(ddof=1) / math.sqrt(20))
    assert np.mean([np.diff(result["interval"]) for result in results]) < 8 * estimates.std(ddof=1)


@pytest.mark.parametrize(("redundancy", "needed", "expected"), [("N", 1, 0.9644), ("N+1", 4, 0.9882)])
def test_generators_carry_a_24_hour_outage_as_often_as_they_should(redundancy, needed, expected):
    """NREL REopt: available 0.995 of the time, 0.0094 fail to start, 1,100 hours to a failure when running."""
    units = {
        "utility": {"per_year": 0.01, "repair_hours": 24, "fixed_repair": True},
        "generator": {"per_year": 8760 / 1000 * 0.005 / 0.995, "repair_hours": 1000, "fixed_repair": True},
    }

    result = availability(only(units, redundancy, needed), 10_000_000)
    calls = result["mains_losses"]
    print("carried", result["mains_losses_carried"] / calls)

    # Outages are kept rare, so that repairs after failed starts add nothing to the 0.5% unavailability.
    assert result["mains_losses_carried"] / calls == pytest.approx(
        expected, abs=1.96 * math.sqrt(expected * (1 - expected) / calls)
    )


def test_the_interval_covers_the_truth_even_when_outages_are_rare():
    site = only({"ups": {"per_year": 8760 / 999, "repair_hours": 1}}, "N+1", 4)
    results = [availability(site, 10, seed=seed) for seed in range(200)]

    assert sum(result["outages"] == 0 for result in results) > 10
    assert sum(low <= 1 - 9.98e-6 <= high for low, high in (result["interval"] for result in results)) >= 190


def test_no_outage_seen_is_not_perfect_availability():
    result = availability(preset("liquid-100kw"), 1)

    assert result["outages"] == 0 and result["interval"][0] < 0.999
    # Garwood's exact Poisson limits for counts of 0 and 10.
    assert downtime_interval(0, 0, 1) == pytest.approx((0, 3.689), abs=1e-3)
    assert downtime_interval(10, 10, 1) == pytest.approx((4.795, 18.39), abs=1e-2)


def test_batteries_bridge_short_outages_only():
    site = only({"utility": {"per_year": 10, "repair_hours": 5 / 60}}, "N", 1)
    site = site.model_copy(update={"power": site.power.model_copy(update={"generators": False})})

    # An exponential outage outlasts its mean with chance 1/e, and then by its mean again.
    assert availability(site, 20_000)["downtime_minutes_per_year"] == pytest.approx(10 * 5 / math.e, rel=0.02)


def test_maintenance_is_downtime_only_without_a_spare():
    units = {"ups": {"maintenance_hours": 3}}

    assert availability(only(units, "N", 2), 10)["downtime_by_cause"] == [
        {"cause": "ups maintenance", "outages": 20, "minutes_per_year": pytest.approx(360)}
    ]
    assert availability(only(units, "N+1", 2), 10)["availability"] == 1


def test_more_redundancy_buys_availability_with_losses_and_units():
    bare, spared, doubled = compare_redundancy(preset("hybrid-40kw"), 50_000)["compared"]

    assert bare["availability"] < spared["availability"] < doubled["availability"]
    assert bare["power_loss_kw"] < spared["power_loss_kw"] < doubled["power_loss_kw"]
    assert [design["units"]["ups"] for design in (bare, spared, doubled)] == [2, 3, 4]
    assert sum(c["minutes_per_year"] for c in spared["downtime_by_cause"]) == pytest.approx(
        spared["downtime_minutes_per_year"]
    )


def test_given_ratings_decide_how_many_units_are_needed():
    spared = only({"ups": {"per_year": 8760 / 999, "repair_hours": 1}}, "N+1", 2)

    # Three modules of 500 kW are all needed for some 1,400 kW.
    assert 1 - availability(load_site(spared, {"power.ups_kw": 500}), 3000)["availability"] == pytest.approx(
        3e-3, rel=0.03
    )
    with pytest.raises(ConfigError, match="even the spares"):
        availability(load_site(spared, {"cooling.cold_loop.chiller_kw": 100}))
