import pytest

from racktwin.errors import ConfigError
from racktwin.studies import cost_of_ownership
from racktwin.twin.planning.ownership import annuity
from racktwin.twin.planning.prices import Prices
from tests.helpers import small_site

YEAR_H = 8766


def cost(site=None, prices=None, **options):
    return cost_of_ownership(
        site or small_site(16), prices=Prices.model_validate(prices or {}), **{"days": 7} | options
    )


def totals(summary):
    return {option["option"]: option["total"] for option in summary["options"]}


def test_an_annuity_repays_its_loan():
    debt = 1000.0
    for _ in range(7):
        debt = 1.08 * debt - annuity(1000, 7, 0.08)

    assert debt == pytest.approx(0, abs=1e-9)


def test_a_case_worked_by_hand():
    prices = {
        "discount_rate": 0, "gpus": {"h100": {"buy": 30_000, "on_demand_per_hour": 2}}, "network_per_gpu": 0,
        "electricity_per_mwh": 100, "colocation_per_kw_month": 100, "spot_share": 0.4, "spot_lost_share": 0.2,
        "embodied_kg_per_gpu": 300, "embodied_kg_per_it_kw": 0,
    }  # fmt: skip

    summary = cost(prices=prices, years=3, it_load=1.0)

    own, colocated, on_demand, spot = (option["parts"] for option in summary["options"])
    assert (own["hardware"], own["energy"]) == pytest.approx((128 * 30_000, 100 * summary["facility_mwh"]))
    assert own["build"] == pytest.approx(sum(summary["capital"]["building"].values()) * 3 / 15)
    assert colocated["rent"] == pytest.approx(36 * 100 * (16 * 10.2 + 128 * 0.04))
    assert (on_demand["rent"], spot["rent"]) == pytest.approx((2 * 128 * 3 * YEAR_H, 128 * 3 * YEAR_H))
    carbon = summary["carbon"]
    assert carbon["sci_g_per_gpu_hour"] == pytest.approx(
        (1e6 * carbon["operational_t"] + 128 * 300e3) / (128 * 3 * YEAR_H)
    )
    assert [summary["prices"][key]["origin"] for key in ("gpus.h100.buy", "per_rack")] == ["given", "assumed"]


def test_a_site_that_is_simulated_at_the_break_even_costs_what_the_cloud_does():
    (point,) = (p for p in cost(load=0.8, days=60)["break_even"] if p["options"] == ["on-premises", "cloud on demand"])

    there = cost(load=point["utilisation"], days=60)

    assert point["cheaper_when_full"] == "on-premises"
    assert totals(there)["on-premises"] == pytest.approx(
        totals(there)["cloud on demand"] * point["utilisation"] / there["utilisation"], rel=0.01
    )


def test_currencies_are_never_mixed(write):
    euros = write(
        "time,price (EUR/MWh)\n" + "".join(f"2023-01-{d:02}T{h:02}:00Z,50\n" for d in range(1, 9) for h in range(24))
    )
    with pytest.raises(ConfigError, match=r"in EUR, .* in USD"):
        cost(price=euros)
    with pytest.raises(ConfigError, match=r"Give these in EUR: .*per_rack"):
        cost(prices={"currency": "EUR"}, price=euros)


def test_a_retrofit_pays_back_when_its_savings_have_added_up():
    before = small_site(16, power__ups="legacy")

    change = cost(before, retrofit=small_site(16), retrofit_cost=50_000, it_load=0.8)["retrofit"]

    assert change["facility_mwh_saved_per_year"] > 50 and change["savings_per_year"]["energy"] == pytest.approx(
        90 * change["facility_mwh_saved_per_year"]
    )
    assert change["payback_years"] == pytest.approx(50_000 / change["saving_per_year"])
    assert annuity(50_000, change["discounted_payback_years"], 0.08) == pytest.approx(change["saving_per_year"])
