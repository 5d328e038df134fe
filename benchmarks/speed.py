"""Speed and memory against their targets, as ratios measured in one run on one core.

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
import time
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import torch
from stable_baselines3 import PPO

from racktwin.agents.sb3 import InProcess, TwinVecEnv
from racktwin.telemetry import load_scenario
from racktwin.twin import Inputs, availability, load_site, simulate

ROUNDS = 5
STEPS = {"Cooling": (10_000, 577), "Scheduling": (6000, 577), "Placement": (435, 60)}
"""For one env and for a batch. A placement step is an hour: twelve 5-minute steps of each of three sites."""


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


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
    site_steps = getattr(episodes, "ticks", 1) * (len(episodes.task.sites) if episodes else 1)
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


def simulation(servers, days=14.0):
    site, inputs = load_scenario("hybrid-40kw", days=days, settings={"racks.servers": servers}).only()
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
        for name, (alone, batched) in STEPS.items():
            env, batch = (
                gymnasium.make(f"racktwin/{name}-v0", **options),
                gymnasium.make_vec(f"racktwin/{name}-v0", 256, **options),
            )
            for what, subject, target in (
                ("one", stepping(env, alone), ">=0.3"),
                ("256", stepping(batch, batched), ">=4"),
            ):
                ratio, rate = against_pendulum(*subject)
                report(f"{what} {name} env{label}", ratio, target, "x Pendulum", f"{rate:,.0f} site steps/s")
            if not options:
                idle = Idle(256, batch.single_observation_space, batch.single_action_space)
                share = growth(learning(TwinVecEnv(batch)), learning(idle), 1 if name == "Placement" else 5)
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


if __name__ == "__main__":
    main()
