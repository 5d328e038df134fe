"""Timing this checkout beside another copy of the package, closely enough to see a tenth on a shared machine.

The two take turns at the same seeded work, each in a process of its own. Other load only ever adds time, so each
step's best time counts. Where a process's memory lands matters too, so both are started several times.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
STARTS, TURNS, ROUNDS_A_TURN = 3, 3, 4
WORKER = """
import json, sys, time, gymnasium, racktwin.envs
from racktwin.telemetry import load_scenario
from racktwin.twin import simulate

name, worlds, options = json.loads(sys.argv[1])
if name == "simulate":
    season = load_scenario("hybrid-40kw", days=90, **options).only()
    work = [lambda: simulate(*season)]
else:
    env_id = f"racktwin/{name}-v0"
    env = gymnasium.make(env_id, **options) if worlds == 1 else gymnasium.make_vec(env_id, worlds, **options)
    env.action_space.seed(0)
    steps = (576 if worlds == 1 else 96) // (12 if name == "Placement" else 1)
    work = [lambda action=env.action_space.sample(): env.step(action) for _ in range(steps)]

def seconds(step):
    began = time.perf_counter()
    step()
    return time.perf_counter() - began

for line in sys.stdin:
    rounds = []
    for _ in range(int(line)):
        if name != "simulate":
            env.reset(seed=0)
        rounds.append([seconds(step) for step in work])
    print(json.dumps(rounds), flush=True)
"""


def speed_over(other, name, worlds, **options):
    """Return this checkout's speed over that of the package in the folder `other`, at an env or at "simulate"."""
    command = [sys.executable, "-c", WORKER, json.dumps([name, worlds, options])]
    settings = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    settings["env"] = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    ours, theirs = [], []
    for _ in range(STARTS):
        with (
            subprocess.Popen(command, cwd=ROOT, **settings) as we,
            subprocess.Popen(command, cwd=other, **settings) as they,
        ):
            for worker, rounds in TURNS * [(we, ours), (they, theirs)]:
                print(ROUNDS_A_TURN, file=worker.stdin, flush=True)
                rounds += json.loads(worker.stdout.readline())
    return np.min(theirs, axis=0).sum() / np.min(ours, axis=0).sum()
