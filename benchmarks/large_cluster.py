"""A year of a million made-up Slurm jobs on 2,000 mixed nodes: python benchmarks/large_cluster.py

Each time is that of a whole command, reading and reports included, beside pandas reading the same trace.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

JOBS, START_S, YEAR_S, LOAD = 1_000_000, 1_672_531_200, 364 * 86_400, 0.8
PARTITIONS = {
    # name: nodes, GPUs of a node, sizes of jobs in GPUs or cores, share of the jobs
    "h100": (200, 8, (1, 1, 2, 4, 8, 8, 16, 64), 0.1),
    "a100": (400, 4, (1, 1, 1, 2, 4, 16), 0.25),
    "v100": (200, 2, (1, 1, 2), 0.15),
    "cpu": (1200, 0, (1, 4, 16, 32, 64, 128, 512), 0.5),
}
CASES = {
    "as scheduled": "",
    "with fair share and limits": "--set scheduler.priority.fair_share=1 --set scheduler.max_jobs_per_user=50",
    "as recorded": "--as-recorded",
}


def write_cluster(folder):
    rng, lines, parts = np.random.default_rng(0), [], []
    for name, (nodes, gpus, sizes, share) in PARTITIONS.items():
        gres = f"gpu:{name}:{gpus}" if gpus else "(null)"
        lines.append(f"NodeName={name}-[1-{nodes}] CPUTot=128 Gres={gres} Partitions={name}\n")
        count = round(share * JOBS)
        size, seconds = pd.Series(rng.choice(sizes, count)), rng.lognormal(0, 1.2, count).clip(max=20)
        seconds = np.ceil(seconds * LOAD * nodes * (gpus or 128) * YEAR_S / (size @ seconds)).astype(int)
        submit, user = START_S + rng.integers(0, YEAR_S, count), pd.Series(rng.integers(0, 500, count))
        start = submit + rng.integers(1, 600, count)
        tres = size.map(f"cpu=8,gres/gpu={{0}},gres/gpu:{name}={{0}}".format if gpus else "cpu={}".format)
        times = {"Submit": submit, "Start": start, "End": start + seconds, "TimelimitRaw": seconds // 20 + 1}
        owners = {"Account": (user // 10).map("team{}".format), "User": user.map("user{}".format)}
        parts.append(pd.DataFrame({"State": "COMPLETED", **times, "AllocTRES": tres, **owners, "Partition": name}))
    (folder / "nodes.txt").write_text("".join(lines))
    jobs = pd.concat(parts).sort_values("Submit", ignore_index=True)
    jobs.set_axis(jobs.index + 1).to_csv(folder / "jobs.txt", sep="|", index_label="JobID")


def measure(line, folder):
    """Return a command's JSON, its seconds and its peak memory in GB."""
    began, command = time.perf_counter(), [sys.executable, "-m", "racktwin", *line.split(), "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return json.loads(printed), time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_cluster(folder)
        measure("init --from nodes.txt --out site.toml", folder)
        measure("check site.toml", folder)
        began = time.perf_counter()
        pd.read_csv(folder / "jobs.txt", sep="|")
        reading_s = time.perf_counter() - began
        for case, flags in CASES.items():
            summary, seconds, gb = measure(f"simulate site.toml --jobs jobs.txt --days 365 {flags}", folder)
            assert summary["jobs_submitted"] == JOBS and summary["jobs_finished"] > 0.99 * JOBS
            print(f"{case}: {seconds:.0f} s (target 60), {seconds / reading_s:.0f} x pandas, {gb:.2f} GB (target 2)")


if __name__ == "__main__":
    main()
