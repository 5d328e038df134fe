"""Time and memory of reading a file of the usual size, and of ten times that: python benchmarks/reading.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FORMATS = {
    "jobs, CSV": ("id,submit,duration_s,gpus", "{n},{t},{v},8"),
    "jobs, sacct": ("JobID|State|Submit|Start|End|AllocTRES", "{n}|COMPLETED|{t}|{t}|{end}|cpu=1,gres/gpu=4"),
    "telemetry, semicolons": ("time;device;gpu_w", "{t};g{gpu};{v},5"),
    "telemetry, line protocol": ("", "nvidia_smi,uuid=g{gpu} power_draw={v} {t}000000000"),
}
MEASURE = """import sys, time; from racktwin.telemetry import read
kib = lambda key: next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(key))
before, began = kib("VmRSS"), time.process_time()
print(len(read(sys.argv[1]).frame), time.process_time() - began, (kib("VmHWM") - before) / 1024)"""


def measured(head, row, count):
    values = np.random.default_rng(0).integers(100, 700, count).tolist()
    rows = (
        row.format(n=n, t=1_700_000_000 + n, end=1_700_000_000 + n + v, v=v, gpu=n % 8) for n, v in enumerate(values)
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "file")).write_text("\n".join([head, *rows]).lstrip())
        done = subprocess.run([sys.executable, "-c", MEASURE, path], capture_output=True, check=True)
    read, *figures = map(float, done.stdout.split())
    assert read == count
    return np.array(figures)


if __name__ == "__main__":
    for name, form in FORMATS.items():
        usual, large = measured(*form, 100_000), measured(*form, 1_000_000)
        print(
            "{}: {:.1f} x the time and {:.1f} x the memory (target 12); {:.1f} s, {:.0f} MB".format(
                name, *large / usual, *large
            )
        )
