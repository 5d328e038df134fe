"""Failure figures in docs/results.md: RACKTWIN_DATA=... python benchmarks/failures.py [scores] [loop] [growth]

The data folder holds failures/backblaze_2013_fleet_daily.csv.gz, backblaze_2016_ST4000DM000_daily.csv.gz and
titan_gpu_history.csv.gz. `ship` remakes the model of simulated GPUs that the demo and the service show.
"""

import gzip
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from racktwin.report.failures import maintenance_table, ranking_table
from racktwin.studies.maintenance import HORIZON_DAYS, compare_maintenance, history_of
from racktwin.telemetry import load_scenario
from racktwin.telemetry.failures import Fleet, evaluate_training, read_fleet, train_model
from racktwin.twin import load_site

ROOT = Path(__file__).parent.parent


def file(name):
    return next(Path(os.environ["RACKTWIN_DATA"], "failures").glob(f"{name}*"))


def show(title, table):
    print(title, *(f"| {' | '.join(row)} |" for row in table.rows), sep="\n", flush=True)


def scores():
    disks, titan = read_fleet(file("backblaze_2013")), read_fleet(file("titan_gpu_history"))
    show("Backblaze 2013, by drive", ranking_table(evaluate_training(disks, repeats=5)))
    show("Backblaze 2013, later time", ranking_table(evaluate_training(disks, split="time")))
    show("Backblaze 2016, by drive", ranking_table(evaluate_training(read_fleet(file("backblaze_2016")), repeats=5)))
    for year in (2017, 2018):
        cut = Fleet(*(table[table["time"] < f"{year + 1}-04-01"] for table in (titan.frame, titan.events)))
        show(f"Titan, {year}", ranking_table(evaluate_training(cut, 90, test_from=f"{year}-01-01")))


def loop():
    for share, runs in ((0.4, 12), (0.8, 6), (0.1, 6)):
        site, inputs = load_scenario("llama3-16k", days=28, settings={"faults.warning_share": share}).only()
        show(f"{share:.0%} give warning, {runs} runs", maintenance_table(compare_maintenance(site, inputs, runs=runs)))


def ship():
    train_model(history_of(load_site("llama3-16k")), HORIZON_DAYS).save(ROOT / "racktwin/telemetry/failures/shipped")


def measure(path):
    began, fleet = time.process_time(), read_fleet(path)
    read = time.process_time()
    train_model(fleet)
    print(read - began, time.process_time() - read, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def growth():
    head, *lines = gzip.decompress(file("backblaze_2013").read_bytes()).splitlines(keepends=True)
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for copies in (1, 10):
            with (path := Path(folder, "fleet.csv")).open("wb") as out:
                out.write(head)
                out.writelines(line.replace(b",", b",%d-" % copy, 1) for line in lines for copy in range(copies))
            done = subprocess.run([sys.executable, __file__, "measure", path], capture_output=True, check=True)
            figures.append(list(map(float, done.stdout.split())))
    for what, one, ten in zip(("reading, s", "features and training, s", "peak memory, GB"), *figures, strict=True):
        print(f"{what}: {one:.1f}, and {ten:.1f} at ten times the drives: {ten / one:.1f} x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        measure(sys.argv[2])
    else:
        for part in sys.argv[1:] or ("scores", "loop", "growth"):
            {"scores": scores, "loop": loop, "growth": growth, "ship": ship}[part]()
