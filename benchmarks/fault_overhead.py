"""What the fault machinery costs a run in which nothing fails: python benchmarks/fault_overhead.py

A copy of the package has the step's fault checks cut out, and is timed beside the whole.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from paired import ROOT, speed_over

CUTS = {
    "step.py": {
        "if w.faults.unit_event_s <= start_s:": "if False:",
        "min(start_s + _longest_step_s(w), max(w.faults.unit_event_s, start_s + _TINY_S))": "start_s + LONGEST_STEP_S",
        "if needs_power_update(w.power, w.side):": "if False:",
    },
    "jobs/event_loop.py": {
        "inference.update_s, w.faults.failure_s,": "inference.update_s,",
        "elif w.faults.failure_s <= clock.now_s:": "elif False:",
    },
    "jobs/checkpoints.py": {"if faults.server_faults:": "if False:"},
}


def without_faults(folder):
    shutil.copytree(ROOT / "racktwin", folder / "racktwin")
    for name, cuts in CUTS.items():
        file = folder / "racktwin/twin/engine" / name
        text = file.read_text()
        for old, new in cuts.items():
            if old not in text:
                sys.exit(f"{name} has no {old!r}; update CUTS.")
            text = text.replace(old, new)
        file.write_text(text)
    return folder


def main():
    with tempfile.TemporaryDirectory() as scratch:
        cut = without_faults(Path(scratch))
        subjects = {
            "one cooling env": ("Cooling", 1),
            "256 cooling envs": ("Cooling", 256),
            "simulate": ("simulate", 1),
        }
        for name, subject in subjects.items():
            loss = 1 - speed_over(cut, *subject)
            print(f"{name:18} loses {loss:6.1%}  <10%  {'met' if loss < 0.1 else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main()
