"""Write a task of your own, tune its baselines, train an agent on it, and score them all.

python examples/own_task.py [TRAINING_STEPS]
"""

import sys
from typing import ClassVar

import numpy as np

from racktwin.agents import Controller, evaluate, rival, train
from racktwin.envs import Mpc, Rule, SiteTask, Variable, load_task
from racktwin.twin import simulate


class FollowTheWetBulb(Rule):
    """Chilled water stays a fixed step above the wet bulb, and supply air a fixed step above the water."""

    name = "follow the wet bulb"
    # Each setting's lowest, usual and highest value. `tune` searches between them.
    ranges: ClassVar = {"water_k": (0, 6, 14), "air_k": (0, 6, 12), "warmest_water_c": (10, 16, 24)}

    def decide(self, seen):
        water_c = np.clip(seen["wet_bulb_c"] + self.settings.water_k, 7, self.settings.warmest_water_c)
        return self.task.to_action(chilled_water_c=water_c, supply_air_c=water_c + self.settings.air_k)

    def fall_back(self, seen):
        """Near a limit, go back to the design setpoints."""
        return self.task.to_action()


class DroughtTask(SiteTask):
    """Cool a site where water is scarce: a litre counts for as much as `kwh_per_litre` of electricity."""

    name = "drought"
    default_source = "air-12kw"
    observations = (
        Variable("dry_bulb_c", -5, 35),
        Variable("wet_bulb_c", -5, 27),
        Variable("max_inlet_c", 18, 32),
        Variable("it_share", 0.2, 0.9),
    )
    actions = (Variable("chilled_water_c", 5, 25), Variable("supply_air_c", 15, 30), Variable("tower_effort", 0.2, 1))
    terms: ClassVar = {"energy": ("facility_kwh",), "water": ("water_l",), "overheating": ("overheat_c_h",)}

    rule = FollowTheWetBulb
    optimiser = Mpc
    settings: ClassVar = {"validation_episodes": 12, "tuning": {"episodes": 12}, "ppo": {"steps": 500_000}}

    def __init__(self, site, weights=None, kwh_per_litre=0.1):
        self.kwh_per_litre = kwh_per_litre
        super().__init__(site, weights)

    def default_weights(self):
        return {"energy": 1.0, "water": self.kwh_per_litre, "overheating": 0.25 * self.nameplate_kw}

    def near_limit(self, seen):
        """The safety layer hands control to the rule's `fall_back` while an inlet is above 30 °C."""
        return seen["max_inlet_c"] > 30


def main(steps=None):
    options = {"weather": "synthetic:texas", "it_load": 0.7, "kwh_per_litre": 0.3}
    task, period = load_task(DroughtTask, **options)
    agent = train(task, period, steps=steps)

    task, test = load_task(DroughtTask, part="test", **options)
    baselines = [rival(task, agent.record["rivals"], kind) for kind in ("constant", "rule", "optimiser")]
    scores = evaluate(task, test, [*baselines, agent], episodes=6).summary
    for policy in scores["policies"]:
        print(f"{policy['name']:20} {policy['objective']:9,.0f} kWh-equivalent {policy['water_l']:9,.0f} L a week")
    print(scores["verdict"])

    year = simulate(task.site, test, controller=Controller(task, agent)).summary
    print(f"A simulated year under the agent: PUE {year['pue']:.3f}, WUE {year['wue']:.2f} L/kWh.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
