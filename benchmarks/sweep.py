"""A sweep on two workers beside the same on one, as whole commands: python benchmarks/sweep.py"""

import subprocess
import sys
import tempfile
import time

LINE = (
    "-m racktwin sweep hybrid-40kw --vary setpoints.chilled_water_c=10:20:2 "
    "--vary climate=texas,germany --vary seed=0:3"
)


def seconds(workers):
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, *LINE.split(), "--workers", str(workers), "--out", out], check=True, capture_output=True
        )
        return time.perf_counter() - began


if __name__ == "__main__":
    # In this order, a shared machine's drift falls on both alike.
    times = [seconds(workers) for workers in (1, 2, 2, 1)]
    one, two = (times[0] + times[3]) / 2, (times[1] + times[2]) / 2
    print(f"48 site-years: {one:.0f} s on one worker and {two:.0f} s on two: {one / two:.2f} x (target 1.7)")
