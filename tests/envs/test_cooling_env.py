import pytest

from racktwin.envs import TwinEnv
from racktwin.twin import Inputs, meter
from tests.helpers import ROOT


def test_the_reward_is_the_meters():
    env = TwinEnv("cooling", inputs=Inputs.build(1, it_load=0.8), weights={"water": 0.02})
    env.reset(seed=0)
    observation, _, _, _, info = env.step(env.task.to_action())
    total, unit_kwh = meter.totals(env.episodes.readings), 0.1 * 1361.56 / 12

    assert info["water"] == pytest.approx(-0.02 * total["water_l"] / unit_kwh)
    # 128 hosts at 1.14 kW, 1,024 GPUs at 574 W and 56 kW of network are beyond any setpoint's reach.
    assert info["energy"] == pytest.approx(
        -(total["facility_kwh"] - (145.92 + 587.776 + 55.96) / 12) / unit_kwh, rel=1e-4
    )
    assert env.task.named(observation)["wet_bulb_c"] == pytest.approx(15, abs=1e-4)


def test_a_scenarios_faults_reach_the_env():
    env = TwinEnv("cooling", ROOT / "examples/outage.toml", episode_days=0.1)
    env.reset(options={"start_s": (2 * 24 + 19) * 3600.0})
    env.step(env.task.to_action())

    assert env.episodes.readings["generator_kwh"].item() > 0
