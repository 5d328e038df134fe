"""Train stock stable-baselines3 PPO on the cooling env, and score it beside a rule of your own."""

import sys

import gymnasium
import numpy as np
from stable_baselines3 import PPO

import racktwin.envs
from racktwin.agents import evaluate
from racktwin.agents.sb3 import TwinVecEnv


class FromSb3:
    name, kind = "stock PPO", "learned"

    def __init__(self, model):
        self.model = model

    def act(self, observations):
        return self.model.predict(observations, deterministic=True)[0]


class WetBulbReset:
    """Let the chilled water follow the wet bulb, so that the economiser runs for longer."""

    name, kind = "wet-bulb reset", "rule"

    def __init__(self, task):
        self.task = task

    def act(self, observations):
        wet_bulb_c = self.task.named(observations)["wet_bulb_c"]
        return self.task.to_action(chilled_water_c=np.clip(wet_bulb_c + 6, 10, 18), liquid_flow=0.6)


batch = gymnasium.make_vec("racktwin/Cooling-v0", 64, source="hybrid-40kw")
model = PPO("MlpPolicy", TwinVecEnv(batch), n_steps=64, batch_size=1024, gamma=0.9, seed=0, device="cpu")
model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 500_000)

test = racktwin.envs.CoolingEnv("hybrid-40kw", part="test")
scores = evaluate(test.task, test.twin.inputs, [WetBulbReset(test.task), FromSb3(model)], episodes=12).summary
for policy in scores["policies"]:
    print(f"{policy['name']:18} {policy['objective']:12,.0f} kWh")
print(scores["verdict"])
