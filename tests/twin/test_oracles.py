"""The whole twin against two published simulators, given the same inputs as they had.

A: Lei and Masanet 2022 (doi 10.1016/j.resconrec.2022.106323), a whole facility; PUE within 0.05.
B: EnergyPlus 25.2, the cooling plant alone; partial PUE within 0.02 and water within 20%.
"""

import numpy as np
import pytest

from racktwin.telemetry import load_scenario
from racktwin.twin import Site, simulate
from racktwin.twin.physics.moist_air import SEA_LEVEL_PA, saturation_pa, wet_bulb_c
from tests.helpers import settled

WEATHER = {
    "Chicago": "USA_IL_Chicago-OHare.Intl.AP.725300_TMY3.epw.gz",
    "San Francisco": "USA_CA_San.Francisco.Intl.AP.724940_TMY3.epw.gz",
    "Tampa": "USA_FL_Tampa.Intl.AP.722110_TMY3.epw.gz",
}


def constant_megawatt(cooling, ups_loss=0.0, pdu_loss=0.0, lighting=0.0, **tables):
    """Both oracles have a constant IT load whose air warms by 12 K, which is how the twin treats storage."""
    nothing = [0, 0, 0]
    return Site.model_validate(
        {
            "halls": [{"name": "main", "recirculation": 0}],
            "racks": [{"server": "8x-l4", "servers": 1, "per_rack": 1}],
            "network": {"storage_kw": 999.6, "w_per_gpu": 0},
            "ups": {"fixed": {"loss": [0, ups_loss, 0]}},
            "power": {
                "redundancy": "N",
                "ups": "fixed",
                "pdu_loss": [0, pdu_loss, 0],
                "transformer_loss": nothing,
                "switch_loss": nothing,
                "wiring_loss": 0,
                "lighting_share": lighting,
                "generator_heater_share": 0,
            },
            "cooling": {"redundancy": "N", "units": 1, **cooling},
            **tables,
        }
    )


def lei_site(design):
    air = design == 3
    cops = {0: 13.6, 15: 7.0, 20: 5.5, 25: 4.4, 30: 3.7, 35: 3.1} if air else {15: 8.4, 20: 7.7, 25: 7.0, 30: 6.3}
    square, linear, fixed = np.polyfit(list(cops), 1 / np.array(list(cops.values())), 2).tolist()
    chiller = {
        "condenser": "air" if air else "water",
        "cop": 7,
        "capacity": [1, 0, 0, 0, 0, 0],
        "energy": [7 * fixed, 0, 0, 7 * linear, 7 * square, 0],
        "part_load": [0, 1, 0, 0],
        "least_load": 0.01,
        "leaving_c": [4, 30],
        "condenser_c": [0, 45],
    }
    loop = {
        "chiller": "lei",
        "economiser": design == 2,
        "rise_k": 7,
        "pump_kpa": 170,
        "economiser_kpa": 150,
        "tower_pump_kpa": 200,
        "approach_k": 4,
        "approach_widens": False,
        "range_k": 5,
        "cycles": 5,
        "exchanger_approach_k": 2,
        "condenser_min_c": 0,
        "fan_share": 0,
    }
    return constant_megawatt(
        {"crah_effectiveness": 0.7, "crah_pa": 600, "cold_loop": loop},
        ups_loss=1 / 0.96 - 1,
        pdu_loss=0.02,
        lighting=0.005,
        chillers={"lei": chiller},
        setpoints={"supply_air_c": 24, "chilled_water_c": 18.9, "air_flow": 1},
    )


def energyplus_site(water_cooled):
    rated_kw, litres_per_s = (1406.6, 60.6) if water_cooled else (1500, 64.3)
    loop = {
        "chiller": "water-cooled" if water_cooled else "air-cooled",
        "chiller_kw": rated_kw,
        "economiser": False,
        "capacity_kw": rated_kw,
        "rise_k": rated_kw / (litres_per_s * 4.18),
        "pump_kpa": 170,
        "tower_pump_kpa": 200,
        "tower_kw": 75.7 * 4.18 * 5.6,
        "fan_share": 18 / (75.7 * 4.18 * 5.6),
        "approach_k": 3.9,
        "range_k": 5.6,
        "cycles": 4,
    }
    return constant_megawatt({"crah_pa": 0, "design_wet_bulb_c": 25.6, "cold_loop": loop})


def year(site, data, city):
    scenario = load_scenario(site, weather=data / "weather" / WEATHER[city], it_load=0.0, start="2023-01-01", days=365)
    return simulate(*scenario.only(), step_s=900).summary


LEI_HOURS = {
    1: [1.270, 1.282, 1.299, 1.319, 1.325],
    2: [1.158, 1.158, 1.204, 1.319, 1.326],
    3: [1.224, 1.265, 1.342, 1.436, 1.489],
}
LEI_YEARS = {1: [1.288, 1.290, 1.311], 2: [1.196, 1.167, 1.274], 3: [1.288, 1.293, 1.366]}
ENERGYPLUS = [
    (True, "Chicago", 1.160, 1.57),
    (True, "Tampa", 1.177, 1.85),
    (False, "Chicago", 1.178, 0),
    (False, "Tampa", 1.213, 0),
]


def lei_hours(design):
    hours = [
        (dry, wet_bulb_c(dry, rh * saturation_pa(dry), SEA_LEVEL_PA))
        for dry, rh in [(0, 0.7), (10, 0.6), (20, 0.6), (30, 0.5), (35, 0.4)]
    ]
    totals = [settled(lei_site(design), it_load=0, dry_bulb_c=dry, wet_bulb_c=wet)[0] for dry, wet in hours]
    return [total["facility_kwh"] / total["it_kwh"] for total in totals]


@pytest.mark.parametrize("design", LEI_HOURS)
def test_lei_single_hours(design):
    pues = lei_hours(design)
    print("largest PUE difference", np.abs(np.subtract(pues, LEI_HOURS[design])).max())

    assert pues == pytest.approx(LEI_HOURS[design], abs=0.05)


@pytest.mark.parametrize("design", LEI_YEARS)
def test_lei_years(data, design):
    years = [year(lei_site(design), data, city) for city in WEATHER]
    print("PUE and WUE", [(round(s["pue"], 3), round(s["wue"], 2)) for s in years])

    assert [s["pue"] for s in years] == pytest.approx(LEI_YEARS[design], abs=0.05)


@pytest.mark.parametrize(("water_cooled", "city", "pue", "wue"), ENERGYPLUS)
def test_energyplus_years(data, water_cooled, city, pue, wue):
    summary = year(energyplus_site(water_cooled), data, city)
    print("partial PUE and WUE", round(summary["pue"], 3), round(summary["wue"], 2))

    assert summary["pue"] == pytest.approx(pue, abs=0.02)
    assert summary["wue"] == pytest.approx(wue, rel=0.2)
