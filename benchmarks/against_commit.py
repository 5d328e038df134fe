"""The envs' speed over what it was at an earlier commit: python benchmarks/against_commit.py [COMMIT]

The default is the first release. With RACKTWIN_DATA set, the envs are also timed on the Philly trace.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from itertools import product
from pathlib import Path

from paired import ROOT, speed_over

FIRST_RELEASE = "560929d"


def main(commit=FIRST_RELEASE):
    workloads = {"synthetic": {}}
    if data := os.environ.get("RACKTWIN_DATA"):
        workloads["Philly"] = {"jobs": str(Path(data, "jobs/philly.csv.gz").resolve()), "load": 0.7}
    with tempfile.TemporaryDirectory() as earlier:
        archive = Path(earlier, "package.tar")
        subprocess.run(["git", "archive", "--output", archive, commit, "racktwin"], cwd=ROOT, check=True)
        with tarfile.open(archive) as files:
            files.extractall(earlier, filter="data")
        for jobs, name, worlds in product(workloads, ("Cooling", "Scheduling", "Placement"), (1, 256)):
            ratio = speed_over(earlier, name, worlds, **workloads[jobs])
            label = f"{worlds} {name} env, {jobs} jobs"
            print(f"{label:36} {ratio:5.2f} x  >=0.9  {'met' if ratio >= 0.9 else 'MISSED'}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
