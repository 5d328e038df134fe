"""What the fault machinery costs a run in which nothing fails: python benchmarks/fault_overhead.py

A copy of the package has the step's fault checks cut out. The two engines then take turns at the
same work in two processes, and the best time of each is compared.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "racktwin"
CUTS = {
    "step.py": {
        "if w.faults.unit_event_s <= start_s:": "if False:",
        "min(start_s + _longest_step_s(w), max(w.faults.unit_event_s, start_s + _TINY_S))": "start_s + LONGEST_STEP_S",
        "if needs_power_update(w.power, w.side):": "if False:",
    },
    "jobs/event_loop.py": {
        "inference.update_s, w.faults.failure_s)": "inference.update_s)",
        "elif w.faults.failure_s <= clock.now_s:": "elif False:",
    },
    "jobs/checkpoints.py": {"if faults.server_faults:": "if False:"},
}
WORKER = """
import sys, time, gymnasium, racktwin.envs
from racktwin.telemetry import load_scenario
from racktwin.twin import simulate

def stepping(env, steps):
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    return lambda: (env.reset(seed=0), [env.step(action) for action in actions])

season = load_scenario("hybrid-40kw", days=90).only()
work = [
    stepping(gymnasium.make("racktwin/Cooling-v0"), 576),
    stepping(gymnasium.make_vec("racktwin/Cooling-v0", 256), 100),
    lambda: simulate(*season),
]
for line in sys.stdin:
    began = time.process_time()
    work[int(line)]()
    print(time.process_time() - began, flush=True)
"""


def without_faults(folder):
    shutil.copytree(PACKAGE, folder / "racktwin")
    for name, cuts in CUTS.items():
        file = folder / "racktwin/twin/engine" / name
        text = file.read_text()
        for old, new in cuts.items():
            if old not in text:
                sys.exit(f"{name} has no {old!r}; update CUTS.")
            text = text.replace(old, new)
        file.write_text(text)
    return folder


def timed(worker, subject):
    print(subject, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main():
    with tempfile.TemporaryDirectory() as scratch:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        folders = (PACKAGE.parent, without_faults(Path(scratch)))
        whole, cut = (subprocess.Popen([sys.executable, "-c", WORKER], cwd=folder, **pipes) for folder in folders)
        with whole, cut:
            for subject, name in enumerate(("one cooling env", "256 cooling envs", "simulate")):
                rounds = [(timed(whole, subject), timed(cut, subject)) for _ in range(40)]
                loss = 1 - min(pair[1] for pair in rounds) / min(pair[0] for pair in rounds)
                print(f"{name:18} loses {loss:6.1%}  <10%  {'met' if loss < 0.1 else 'MISSED'}")


if __name__ == "__main__":
    main()
