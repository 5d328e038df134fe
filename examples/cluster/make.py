"""Write the example cluster's node list and accounting, which are made up: python examples/cluster/make.py"""

import heapq
import random
from pathlib import Path

START_S, DAYS = 1_740_960_000, 7
PARTITIONS = {
    # name: nodes, GRES type, GPUs and CPUs of a node, sizes of jobs, jobs a day, their median hours
    "h100": (8, "nvidia_h100_80gb_hbm3", 4, 64, (1, 2, 4, 4, 8), 22, 3.0),
    "a100": (12, "a100", 4, 64, (1, 1, 2, 4), 45, 3.0),
    "v100": (10, "tesla_v100", 2, 32, (1, 1, 2), 30, 2.0),
    "cpu": (40, "", 0, 128, (8, 32, 64, 128, 256), 90, 3.0),
}
TEAMS = {"vision": ("ana", "bo"), "language": ("cy", "dee", "eli"), "chemistry": ("fay", "gus"), "climate": ("hal",)}


def node_lines():
    for name, (nodes, gres, gpus, cpus, *_) in PARTITIONS.items():
        for number in range(1, nodes + 1):
            listed = f"gpu:{gres}:{gpus}(S:0-1)" if gpus else "(null)"
            yield f"NodeName={name}-{number:02d} CPUTot={cpus} Gres={listed} State=MIXED Partitions={name}"


def job_rows(rng):
    """Yield jobs that start in order within each partition, when enough of it is free."""
    for name, (nodes, gres, gpus, cpus, sizes, a_day, median_h) in PARTITIONS.items():
        free, ends, start_s = nodes * (gpus or cpus), [], 0
        for submit_s in sorted(START_S + rng.randrange(DAYS * 86_400) for _ in range(a_day * DAYS)):
            size, seconds = rng.choice(sizes), min(round(3600 * median_h * rng.lognormvariate(0, 1)), 86_400)
            start_s = max(start_s, submit_s + rng.randrange(5, 60))
            while free < size or (ends and ends[0][0] <= start_s):
                end_s, freed = heapq.heappop(ends)
                free, start_s = free + freed, max(start_s, end_s)
            free -= size
            heapq.heappush(ends, (start_s + seconds, size))
            tres = f"cpu={8 * size},gres/gpu:{gres}={size},gres/gpu={size}" if gpus else f"cpu={size}"
            team, limit = rng.choice(list(TEAMS)), min(60 * -(-2 * seconds // 3600), 1440)
            yield submit_s, start_s, start_s + seconds, limit, tres, team, rng.choice(TEAMS[team]), name


if __name__ == "__main__":
    rows = [(number, "COMPLETED", *row) for number, row in enumerate(sorted(job_rows(random.Random(0))), 1001)]
    lines = ["JobID|State|Submit|Start|End|TimelimitRaw|AllocTRES|Account|User|Partition"]
    Path(__file__).with_name("jobs.txt").write_text("\n".join([*lines, *("|".join(map(str, row)) for row in rows), ""]))
    Path(__file__).with_name("nodes.txt").write_text("\n".join([*node_lines(), ""]))
