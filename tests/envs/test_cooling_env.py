import pandas as pd
import pytest

from racktwin.envs import TwinEnv
from racktwin.twin import Inputs, check, simulate
from tests.helpers import ROOT, preset

WARM_DAY = Inputs.build(1, it_load=0.8, dry_bulb_c=30, wet_bulb_c=22)


def episode(weights=None, **controls):
    """Return each term's sum over a warm day under fixed controls."""
    env = TwinEnv("cooling", inputs=WARM_DAY, episode_days=1, weights=weights)
    env.reset(seed=0)
    return pd.DataFrame([env.step(env.task.to_action(**controls))[4] for _ in range(288)]).sum()


def simulated(**controls):
    return simulate(preset("hybrid-40kw"), WARM_DAY, controller=lambda twin: twin.set(**controls)).summary


def test_the_reward_ranks_setpoints_as_a_simulation_of_them_does():
    """Rewards differ by what the site's meter differs, in one unit for energy and for water at its price."""
    tried = [{}, {"chilled_water_c": 16, "supply_air_c": 24}, {"tower_effort": 0.5, "liquid_flow": 0.6}]
    terms = pd.DataFrame([episode({"water": 0.02}, **controls) for controls in tried]).diff()[1:]
    meters = pd.DataFrame([simulated(**controls) for controls in tried])[["facility_kwh", "water_l"]].diff()[1:]

    kwh_each = [*(-meters["facility_kwh"] / terms["energy"]), *(-0.02 * meters["water_l"] / terms["water"])]

    assert kwh_each == pytest.approx([check(preset("hybrid-40kw"))["nameplate_it_kw"] / 12 / 10] * 4)


def test_running_hot_earns_nothing_although_it_lowers_pue():
    hot = {"supply_air_c": 35, "chilled_water_c": 29, "liquid_supply_c": 45, "air_flow": 0.7}

    assert simulated(**hot)["pue"] < simulated()["pue"]
    assert episode(**hot).sum() < episode().sum()


def test_a_scenarios_faults_reach_the_env():
    env = TwinEnv("cooling", ROOT / "examples/outage.toml", episode_days=0.1)
    env.reset(options={"start_s": (2 * 24 + 19) * 3600.0})
    env.step(env.task.to_action())

    assert env.episodes.readings["generator_kwh"].item() > 0
