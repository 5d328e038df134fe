"""`racktwin train`."""

from pathlib import Path
from typing import Annotated

import typer

from racktwin.cli import options, output


@options.with_inputs
def command(
    task: options.Task,
    inputs: options.Inputs,
    source: options.Source = "hybrid-40kw",
    steps: Annotated[int | None, typer.Option(min=1, help="Env steps. The default takes a few minutes.")] = None,
    site: options.SiteName = None,
    out: options.Out = Path("runs/policy"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Train a policy with PPO on a year of inputs, and save it."""
    from racktwin.agents import train
    from racktwin.envs import CoolingTask
    from racktwin.envs.episodes import load_period
    from racktwin.storage import check_writable

    built, period = load_period(source, "train", site=site, seed=seed, **inputs.keywords())
    check_writable(out)
    problem = CoolingTask(built)
    with output.stages() as stage:
        network = train(problem, period, steps=steps, seed=seed, progress=stage("Training"))
    network.save(out, problem)
    record = network.record
    if as_json:
        return output.show_json({"task": task.value, "out": str(out), **record})
    first, best = record["curve"][0]["objective"], min(point["objective"] for point in record["curve"])
    print(
        f"Trained on {record['site']} from {record['start']} to {record['end']}: "
        f"{record['steps']:,} steps in {record['seconds']:.0f} s."
    )
    print(
        f"Objective for a day of that period: {best:,.0f} kWh, from {first:,.0f} at the best constant setpoints "
        "(simulated)."
    )
    output.show_inputs(record["inputs"])
    print(f"Score it on other dates: racktwin evaluate {task.value} {source} --policy {out}")
