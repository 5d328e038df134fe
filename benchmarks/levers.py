"""Placement, scheduling or dispatch, and cooling together, on Philly's later jobs and three real grids of 2023.

    RACKTWIN_DATA=... python benchmarks/levers.py [START ...]

Each run is 28 days on three sites of 1,024 GPUs, which are 70% full. All policies are the shipped ones.
"""

import sys
import tempfile
from pathlib import Path

from real_sites import write_scenario

from racktwin.envs import load_task
from racktwin.studies import compare

if __name__ == "__main__":
    for start in sys.argv[1:] or ("2023-03-06", "2023-09-04"):
        with tempfile.TemporaryDirectory() as folder:
            path = write_scenario(Path(folder, "sites.toml"), start, 28)
            scenario = load_task("placement", path, "test")[1]
        for task in ("scheduling", "dispatch"):
            summary = compare(scenario, policy=[f"{one}:shipped" for one in ("placement", task, "cooling")]).summary
            change, took = summary["change"], summary["change"]["turnaround_mean_s"]
            print(
                f"{start}: carbon {change['equal_work_co2e_kg']['share']:+.1%} for equal work (target -22%), and "
                f"{change['co2e_kg']['share']:+.1%} as metered for {change['useful_gpu_hours']['share']:+.1%} work; "
                f"a job takes {took['changed'] / 3600:.2f} h, against {took['baseline'] / 3600:.2f}",
                *(f"{e['lever']}: {e['co2e_share']:+.1%}, {e['delay_s'] / 3600:+.2f} h" for e in summary["levers"]),
                sep="\n  ",
                flush=True,
            )
