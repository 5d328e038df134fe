"""`telemetry pull` against its targets, on a private InfluxDB: python benchmarks/pull.py

Time is held against fetching the very same replies and parsing their JSON, with no other work. It needs `influxd`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from racktwin.telemetry.influx import Server, pull, push

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests import influxd

START, GPUS, ROWS = pd.Timestamp("2024-05-01", tz="UTC"), 100, 10_000
"""A million points are 100 GPUs at 30 s, for three and a half days."""
DAYS = ROWS * 30 / 86_400
PEAK = """import sys; from racktwin.telemetry.influx import Server, pull
rows = pull(Server(*sys.argv[1:4]), sys.argv[4], start="2024-05-01", days=float(sys.argv[5]))["rows"]
print(rows, next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))"""


class Recording(Server):
    def query(self, statement, params=None):
        self.asked.append({"q": statement})
        return super().query(statement, params)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder, influxd.running(Path(folder)) as influx:
        bucket, out, rng = influx.bucket(), Path(folder, "out.parquet"), np.random.default_rng(0)
        server = Recording(influx.url, bucket, influxd.TOKEN)
        for part in range(10):
            times = START + pd.to_timedelta(30 * (part * ROWS + np.arange(ROWS)), unit="s")
            frame = pd.DataFrame({"time": times.repeat(GPUS), "device": [f"GPU-{n:08d}" for n in range(GPUS)] * ROWS})
            push(server, frame.assign(gpu_w=rng.uniform(70, 700, len(frame)).round(3)))

        def ours():
            server.asked = []
            assert pull(server, out, start=START, days=DAYS)["rows"] == GPUS * ROWS

        def bare():
            for query in server.asked:
                for line in influx.request("query", db=bucket, epoch="u", chunked="true", chunk_size=10_000, **query):
                    json.loads(line)

        time.sleep(10)  # the server is still compacting
        rounds = [(seconds(ours), seconds(bare)) for _ in range(7)]
        ratio = statistics.median(own / theirs for own, theirs in rounds)
        print(
            f"a million points: {ratio:.2f} x fetching and parsing alone (target 1.5); "
            f"{statistics.median(r[0] for r in rounds):.1f} s"
        )
        peaks = []
        for millions in (1, 10):
            command = [sys.executable, "-c", PEAK, influx.url, bucket, influxd.TOKEN, out, str(millions * DAYS)]
            rows, peak_kib = map(
                int, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
            )
            assert rows == millions * GPUS * ROWS
            peaks.append(peak_kib / 1024)
        print(
            f"ten million: {peaks[1] / peaks[0]:.2f} x the memory (target 2); "
            f"{peaks[0]:.0f} and {peaks[1]:.0f} MB at peak"
        )


if __name__ == "__main__":
    main()
