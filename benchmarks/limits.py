"""How soon an oversized input is refused, under a cap of 2 GB of memory: python benchmarks/limits.py

Each time is that of a whole command, beside `inspect` on a file of two rows.
"""

import gzip
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CASES = {
    "a file of two rows": "inspect small.csv",
    "a gzipped JSON list of 300 million rows": "inspect rows.json.gz",
    "a gzipped table of 60 million rows": "inspect tall.csv.gz",
    "a Parquet file that unpacks to 20 GB": "inspect text.parquet",
    "a terawatt of storage": "check air-12kw --set network.storage_kw=1e9",
    "a TOML key of 400 kB": "check key.toml",
}


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "small.csv").write_text("time,it_kw\n2024-01-01,1\n2024-01-02,2\n")
        (folder / "rows.json.gz").write_bytes(gzip.compress(b"[") + gzip.compress(b'{"a":1},' * 2**21) * 143)
        (folder / "tall.csv.gz").write_bytes(gzip.compress(b"1,1\n" * 2**22) * 15)
        (folder / "key.toml").write_text("rack" + ".a" * 200_000 + " = 1")
        text = pa.DictionaryArray.from_arrays(np.zeros(2_000_000, np.int8), ["x" * 10_000])
        pq.write_table(pa.table({"a": text}), folder / "text.parquet", store_schema=False)
        times_s = []
        for case, line in CASES.items():
            began, command = time.perf_counter(), [sys.executable, "-m", "racktwin", *line.split()]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=capped)
            times_s.append(time.perf_counter() - began)
            assert done.returncode == (2 if len(times_s) > 1 else 0), done.stderr
            print(f"{case}: {times_s[-1]:.1f} s (target 5), {times_s[-1] / times_s[0]:.1f} x the small file")


if __name__ == "__main__":
    main()
