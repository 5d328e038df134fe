"""Speed and memory against their targets, as ratios measured in one run, on one core unless said.

    python benchmarks/speed.py

The yardstick is one Pendulum-v1. Each figure is the median of several rounds, and each round times
the yardstick right beside its subject, since a shared machine's speed drifts. Times are CPU times.
With RACKTWIN_DATA set, the envs are also timed on the Philly trace, whose queue is far busier.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import torch
from stable_baselines3 import PPO

from racktwin.agents.sb3 import InProcess, TwinVecEnv
from racktwin.telemetry import load_scenario
from racktwin.twin import Inputs, availability, load_site, set_threads, simulate

ROUNDS = 3
ENVS = {
    "Cooling-v0": (10_000, 577, 6), "Scheduling-v0": (6000, 577, 4), "Scheduling-v1": (6000, 577, 4),
    "Placement-v0": (435, 60, 4), "Placement-v1": (435, 60, 4), "Dispatch-v0": (1200, 48, 1.5),
    "Flexibility-v0": (1200, 48, 1.5),
}  # fmt: skip
"""Steps to time for one env and for a batch, and the batch's target. Rates count one site for five minutes."""


def seconds(work, clock=time.process_time):
    began = clock()
    work()
    return clock() - began


def by_the_clock(work, threads):
    set_threads(threads)
    taken_s = seconds(work, time.perf_counter)
    set_threads(1)
    return taken_s


def stepping(env, steps):
    """Return work that takes random actions through whole episodes, resets included, and its count of steps."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(min(steps, 600))]
    batched = isinstance(env, gymnasium.vector.VectorEnv)
    env.reset(seed=0)

    def work():
        for step in range(steps):
            truncated = env.step(actions[step % len(actions)])[3]
            if not batched and truncated:
                env.reset()

    episodes = getattr(env.unwrapped, "episodes", None)
    site_steps = episodes.step_s / 300 * len(episodes.task.sites) if episodes else 1
    return work, steps * site_steps * (env.num_envs if batched else 1)


class Idle(InProcess):
    """An env that does nothing."""

    def reset(self):
        return np.zeros((self.num_envs, *self.observation_space.shape), np.float32)

    def step_wait(self):
        return self.outcome(self.reset(), np.zeros(self.num_envs), False, [{} for _ in range(self.num_envs)])


def learning(env):
    """Return two rollouts of PPO, with the settings at which it is fastest on one core."""
    model = PPO("MlpPolicy", env, n_steps=64, batch_size=2048, n_epochs=4, device="cpu", seed=0)
    return lambda: model.learn(2 * 64 * env.num_envs, reset_num_timesteps=False)


PENDULUM = stepping(gymnasium.make("Pendulum-v1"), 15_000)


def against_pendulum(work, count):
    """Return the median ratio of rates, and the subject's own rate."""
    work()
    rounds = [(count / seconds(work), PENDULUM[1] / seconds(PENDULUM[0])) for _ in range(ROUNDS)]
    return statistics.median(own / theirs for own, theirs in rounds), statistics.median(own for own, _ in rounds)


def growth(small, large, rounds=ROUNDS):
    return statistics.median(seconds(large) / seconds(small) for _ in range(rounds))


def simulation(servers, days=14.0, placement="packed"):
    site, inputs = load_scenario(
        "hybrid-40kw", days=days, settings={"racks.servers": servers, "scheduler.placement": placement}
    ).only()
    return lambda: simulate(site, inputs)


def job_stream(count):
    """The same week and load on 1,024 GPUs, cut into more or fewer jobs."""
    rng, week_s = np.random.default_rng(0), 7 * 86_400
    gpus = rng.choice([1, 1, 1, 2, 4, 8, 16], count)
    duration_s = rng.exponential(0.8 * 1024 * week_s / gpus.sum(), count)
    jobs = pd.DataFrame({"submit_s": rng.uniform(0, week_s, count), "duration_s": duration_s, "gpus": gpus})
    site, inputs = load_site("hybrid-40kw"), Inputs.build(7, jobs=jobs.assign(limit_s=2 * duration_s))
    return lambda: simulate(site, inputs)


def child(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()[-1]


def report(name, value, target, unit, note=""):
    met = value >= float(target[2:]) if target.startswith(">") else value <= float(target[2:])
    print(f"{name:46} {value:8.2f} {unit:22} {target:7} {'met' if met else 'MISSED':7} {note}", flush=True)


def main():
    torch.set_num_threads(1)
    set_threads(1)
    print(
        f"{platform.machine()}, Python {platform.python_version()}; "
        f"Pendulum-v1 runs {PENDULUM[1] / seconds(PENDULUM[0]):,.0f} steps/s"
    )
    workloads = {"": {}}
    if data := os.environ.get("RACKTWIN_DATA"):
        workloads[", Philly jobs"] = {"jobs": Path(data, "jobs/philly.csv.gz"), "load": 0.7}
    for label, options in workloads.items():
        year = load_scenario("hybrid-40kw", days=365, **options).only()
        ratio, rate = against_pendulum(lambda year=year: simulate(*year), 365 * 288)
        report("a year of simulate" + label, ratio, ">=0.5", "x Pendulum", f"{rate:,.0f} steps/s")
        for name, (alone, batched, target) in ENVS.items() if not options else list(ENVS.items())[:3]:
            batch = gymnasium.make_vec(f"racktwin/{name}", 256, **options)
            many = stepping(batch, batched)
            for what, subject, least in (
                ("one", stepping(gymnasium.make(f"racktwin/{name}", **options), alone), 0.3),
                ("256", many, target),
            ):
                ratio, rate = against_pendulum(*subject)
                report(f"{what} {name}{label}", ratio, f">={least}", "x Pendulum", f"{rate:,.0f} site steps/s")
            if not options:
                gain = statistics.median(by_the_clock(many[0], 1) / by_the_clock(many[0], 2) for _ in range(ROUNDS))
                report(f"256 {name} on two cores", gain, ">=1.7", "x one core")
                worlds = 256 if batch.single_observation_space.shape[0] < 1000 else 32
                batch = gymnasium.make_vec(f"racktwin/{name}", worlds)
                idle = Idle(worlds, batch.single_observation_space, batch.single_action_space)
                share = growth(learning(TwinVecEnv(batch)), learning(idle), 3 if batched > 100 else 1)
                report(f"PPO on {name}", share, ">=0.7", "of PPO on an idle env")

    for preset in ("liquid-100kw", "llama3-16k"):
        ratio, rate = against_pendulum(lambda preset=preset: availability(load_site(preset), 10_000), 10_000)
        report(f"a site-year of availability, {preset}", 1 / ratio, "<=10", "Pendulum steps", f"{rate:,.0f} years/s")

    report("128 to 1,280 servers, with their jobs", growth(simulation(128), simulation(1280)), "<=12", "x the time")
    report(
        "1,280 to 12,800 servers, with their jobs",
        growth(simulation(1280, 3), simulation(12_800, 3)),
        "<=12",
        "x the time",
    )
    coolest = (simulation(servers, 3, "coolest") for servers in (1280, 12_800))
    report("the same, placed on the coolest", growth(*coolest), "<=12", "x the time")
    report("50,000 to 500,000 jobs", growth(job_stream(50_000), job_stream(500_000)), "<=12", "x the time")

    peak_kib = child(
        "import tempfile; from racktwin.telemetry import load_scenario; from racktwin.studies import *\n"
        "scenario = load_scenario('hybrid-40kw', days=7, settings={'racks.servers': 12500})\n"
        "with tempfile.TemporaryDirectory() as out: save_runs(run_scenario(scenario), out)\n"
        "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    )
    report("a week of 100,000 GPUs, report included", int(peak_kib) / 2**20, "<=2", "GB at peak")
    heavy = child(
        "import sys; from racktwin.cli import app; app(['--help'], standalone_mode=False)\n"
        "print(sum(name in sys.modules for name in ('torch', 'numba')))"
    )
    report("--help", int(heavy), "<=0", "of torch and Numba")
    compiled = child(
        "from racktwin.twin import *; from racktwin.twin.engine.step import run_worlds\n"
        "[simulate(load_site(name), Inputs.build(0.1, it_load=0.5)) for name in PRESETS]\n"
        "print(sum(run_worlds.stats.cache_misses.values()))"
    )
    report("a second process, on four sites", int(compiled), "<=0", "compilations")
    with tempfile.TemporaryDirectory() as empty:
        first_s = child(
            f"import os, time; os.environ['RACKTWIN_CACHE'] = {empty!r}; from racktwin.twin import *\n"
            "began = time.perf_counter(); simulate(load_site('air-12kw'), Inputs.build(1, it_load=0.5))\n"
            "print(time.perf_counter() - began)"
        )
    report("the first compilation", float(first_s), "<=40", "s")


if __name__ == "__main__":
    main()
