"""Train stock stable-baselines3 PPO on the cooling env, and score it beside the shipped agent."""

import sys

import gymnasium
from stable_baselines3 import PPO

from racktwin.agents import evaluate, shipped_policy
from racktwin.agents.sb3 import TwinVecEnv
from racktwin.envs import load_task


class FromSb3:
    name, kind = "stock PPO", "learned"

    def __init__(self, model):
        self.model = model

    def act(self, observations):
        return self.model.predict(observations, deterministic=True)[0]


batch = gymnasium.make_vec("racktwin/Cooling-v0", 64, source="hybrid-40kw")
model = PPO("MlpPolicy", TwinVecEnv(batch), n_steps=64, batch_size=1024, gamma=0.9, seed=0, device="cpu")
model.learn(int(sys.argv[1]) if len(sys.argv) > 1 else 500_000)

task, test = load_task("cooling", "hybrid-40kw", "test")
scores = evaluate(task, test, [FromSb3(model), shipped_policy(task)], episodes=12).summary
for policy in scores["policies"]:
    print(f"{policy['name']:18} {policy['objective']:12,.0f} kWh")
print(scores["verdict"])
