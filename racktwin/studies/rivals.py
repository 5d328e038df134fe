"""Choosing what a policy is held against, without tuning on the period that it is scored on."""

from collections.abc import Sequence

from racktwin.agents import Constant, Network, best_constant
from racktwin.envs.episodes import load_period
from racktwin.envs.task import Task
from racktwin.telemetry.synthetic import REGIONS
from racktwin.twin import Inputs
from racktwin.twin.simulation import Progress


def constant_for(
    task: Task,
    inputs: Inputs,
    networks: Sequence[Network] = (),
    tune_on: Inputs | None = None,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> tuple[Constant, str]:
    """Return the best constant action, and say what it was tuned on.

    That is `tune_on`; or else a given policy's own training period, so that both had the same chance;
    or else a synthetic year of the climate that is nearest to that of `inputs`.
    """
    if tune_on is not None:
        return best_constant(
            task, tune_on, seed=seed, progress=progress
        ), f"{tune_on.start:%Y-%m-%d} to {tune_on.end:%Y-%m-%d}, as given"
    for network in networks:
        if network.misfit(task) is None:
            return Constant(
                task.to_action(**network.record["best_constant"]), "best constant"
            ), f"the training period of {network.name}"
    wet_bulb_c = inputs.outside["wet_bulb_c"].mean()
    place = min(REGIONS, key=lambda name: abs(REGIONS[name].mean_c - REGIONS[name].wet_depression_k - wet_bulb_c))
    held = inputs.outside["it_load"].mean()
    _, synthetic = load_period(
        task.site, "train", weather=f"synthetic:{place}", seed=seed, it_load=float(held) if held >= 0 else None
    )
    return best_constant(task, synthetic, seed=seed, progress=progress), f"a synthetic year like {place}"
