"""Score a policy of your own beside the tuned rule and the shipped agent."""

import numpy as np

from racktwin.agents import evaluate, rival, shipped_policy
from racktwin.envs import load_task

task, test = load_task("scheduling", "hybrid-40kw", "test", days=84)


class NightShift:
    """Let idle servers sleep, and cap large jobs harder around midnight UTC."""

    name, kind = "night shift", "rule"

    def act(self, observations):
        night = task.named(observations)["hour_cos"] > 0.5
        return task.to_action(sleep_after_minutes=10, cap_pretrain=np.where(night, 0.5, 0.8))


shipped = shipped_policy(task)
scores = evaluate(task, test, [NightShift(), rival(task, shipped.record["rivals"], "rule"), shipped]).summary
for policy in scores["policies"]:
    print(f"{policy['name']:14} saves {policy['facility_saving']:5.1%}; jobs take {policy['completion_change']:+.1%}")
print(scores["verdict"])
