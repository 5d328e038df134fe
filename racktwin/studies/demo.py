"""The whole loop on built-in inputs: compare three designs, train an agent, and score it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from racktwin.agents import evaluate, train
from racktwin.envs import CoolingTask
from racktwin.envs.episodes import load_period
from racktwin.report import tables
from racktwin.report.evaluation import add_evaluation
from racktwin.report.page import Page
from racktwin.report.run import add_runs
from racktwin.studies.outputs import save
from racktwin.studies.rivals import constant_for
from racktwin.telemetry import load_scenario
from racktwin.twin import simulate
from racktwin.twin.simulation import Progress

DESIGNS = ("air-12kw", "hybrid-40kw", "liquid-100kw")
TRAINED_ON = "hybrid-40kw"
CLIMATE = "synthetic:texas"


def demo(folder: Path, steps: int, seed: int, stage: Callable[[str], Progress]) -> dict[str, Any]:
    """Run it, and write one report and the trained policy. `stage` names each part and returns its progress bar."""
    grid: dict[str, Any] = {"weather": CLIMATE, "carbon": CLIMATE, "price": CLIMATE, "seed": seed}
    runs = {}
    for name in DESIGNS:
        site, inputs = load_scenario(name, start="2023-01-01", days=365, **grid).only()
        runs[name] = simulate(site, inputs, seed=seed, progress=stage(f"A year of {name}"))

    site, training = load_period(TRAINED_ON, "train", **grid)
    task = CoolingTask(site)
    network = train(task, training, steps=steps, seed=seed, progress=stage("Training PPO on 2022"))
    network.save(folder / "policy", task)
    _, test = load_period(TRAINED_ON, "test", **grid)
    evaluation = evaluate(
        task, test, [constant_for(task, test, [network])[0], network], seed=seed, progress=stage("Scoring on 2023")
    )

    designs = {name: run.summary for name, run in runs.items()}
    page = Page("Racktwin demo", "All inputs are synthetic: a Texas-like climate and grid, and a made-up workload.")
    page.section(
        "Three ways to cool the same 1,024 GPUs",
        "The same year of work, at design setpoints.",
        table=tables.runs_table(designs),
    )
    page.heading(
        f"A cooling agent on {TRAINED_ON}",
        f"PPO, trained for {network.record['steps']:,} steps on another synthetic year.",
    )
    add_evaluation(page, evaluation)
    add_runs(page, runs)
    return save(
        folder, {"designs": designs, "evaluation": evaluation.summary, "policy": str(folder / "policy")}, page.html()
    )
