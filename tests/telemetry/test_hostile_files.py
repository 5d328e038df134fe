"""Damaged and oversized files give a result or a clear error, never a crash. FUZZ_ROUNDS searches further."""

import gzip
import io
import json
import os
import random
import subprocess
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from racktwin.errors import ConfigError, RacktwinError
from racktwin.storage import to_json
from racktwin.telemetry import load_scenario, read
from racktwin.twin import load_site
from racktwin.twin.site.files import preset_text
from racktwin.twin.site.sizing import Design

HOURS = [f"2023-03-13T{hour:02}:00" for hour in range(4)]


def lines(head, row):
    """Return a header with four rows, in which # is the row's number and @ its time."""
    return head + "".join(f"\n{row}".replace("#", str(n)).replace("@", time) for n, time in enumerate(HOURS, 1))


SAMPLES = {
    "weather": lines("time;dry_bulb_c;humidity\n;°F;%", "@Z;41,5;60"),
    "price": lines("time,price (EUR/MWh),currency", "@+01:00,-4.5,EUR"),
    "jobs": lines("id,submit,duration_s,gpus,deadline,kind", "a,@,1:00:00,8,2023-04-01,pretrain"),
    "telemetry": lines("time,device,gpu_w,gpu_util,failure", "167866560#,g,50#,0.9,0"),
    "sacct": lines(
        "JobID|State|Submit|Start|End|TimelimitRaw|AllocTRES", "1_#|COMPLETED|@:00|@:10|@:50|90|cpu=1,gres/gpu=4"
    ),
    "swf": lines("; UnixStartTime: 749458803\n; TimeZoneString: US/Pacific", "# 0 -1 1451 128" + " -1" * 13),
    "epw": lines(
        "LOCATION,X,,,,1,40.0,-80.0,-5.0,10\n" + "COMMENTS,x\n" * 6 + "DATA PERIODS,1,1",
        "1999,1,1,#,0,x,5.0,1.0,70,101000" + ",0" * 25,
    ),
    "open-meteo": json.dumps(
        {
            "utc_offset_seconds": 0,
            "hourly_units": {"temperature_2m": "°C"},
            "hourly": {"time": HOURS, "temperature_2m": [1, 2, 3, 4]},
        }
    ),
    "carbon api": json.dumps({"history": [{"datetime": f"{time}Z", "carbonIntensity": 400} for time in HOURS]}),
    "line protocol": lines("", 'nvidia_smi,host=a\\ b,uuid=G power_draw=5.5,temperature_gpu=50i,x="a,b" 167866560#000'),
    "prometheus": lines("# TYPE DCGM_FI_DEV_GPU_TEMP gauge", 'DCGM_FI_DEV_GPU_TEMP{UUID="G#"} 50 1678665600000'),
    "annotated": lines(
        "#group,false,false,false,false,true,true\n#datatype,string,long,dateTime:RFC3339,double,string,string\n"
        "#default,_result,,,,,\n,result,table,_time,_value,_field,_measurement",
        ",,0,@:00Z,900,it_kw,racktwin",
    ),
    "nvidia-smi": lines("timestamp, uuid, power.draw [W], temperature.gpu", "2023/03/13 08:12:5#.3, G, 631.9 W, [N/A]"),
}
SCENARIO = (
    'start = 2023-03-01\ndays = 1\n[jobs]\nload = 0.5\n[[sites]]\nsite = "air-12kw"\nweather = "synthetic:texas"\n'
)
PIECES = [
    *"\n\t\"',;|=\\ -+.:#{}[]()%é²0123456789",
    "\n\n",
    "1e308",
    "1e-320",
    "9" * 30,
    "-1",
    "nan",
    "inf",
    "null",
    "[]",
    "Z",
    "\ufeff",
]
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 40))


def mutations(text):
    rng = random.Random(text)
    for _ in range(ROUNDS):
        changed = text
        for _ in range(rng.choice([1, 1, 2, 4])):
            at, other = rng.randrange(len(changed) + 1), rng.randrange(len(changed) + 1)
            piece = rng.choice([rng.choice(PIECES), "", changed[other : other + rng.randrange(30)]])
            old = changed[at : at + rng.choice([0, 1, 3, 12])]
            changed = (
                changed.replace(old, piece)
                if old and rng.random() < 0.3
                else changed[:at] + piece + changed[at + len(old) :]
            )
        yield changed


def crashes(texts, work):
    found = {}
    for text in texts:
        try:
            with warnings.catch_warnings(action="ignore"):
                work(text)
        except RacktwinError:
            pass
        except Exception as error:
            found.setdefault(repr(error)[:70], text)
    return found


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.slow
def test_a_damaged_file_never_crashes_its_reader(write, name):
    assert len(read(write(SAMPLES[name])).frame) > 1

    assert crashes(mutations(SAMPLES[name]), lambda text: to_json(read(write(text)).summary())) == {}


def test_an_annotated_table_without_rows_is_passed_over(write):
    assert len(read(write(SAMPLES["annotated"] + "\n\n,result,table,_time,_value,host\n")).frame) == 4


@pytest.mark.slow
def test_a_damaged_site_scenario_or_expression_never_crashes(write):
    def computed(text):
        return read(write("time,a,b\n2023-01-01,1,2\n2023-01-02,3,4\n", "t.csv"), map={"it_kw": text})

    site = "\n".join(line.partition("#")[0].strip() for line in preset_text("liquid-100kw").splitlines())

    assert crashes(mutations(site), lambda text: Design(load_site(write(text, "s.toml")))) == {}
    assert crashes(mutations(SCENARIO), lambda text: load_scenario(write(text, "s.toml"), days=1)) == {}
    assert crashes(mutations("2 * mean(a, previous(`b`)) / abs(a - 1.5):kW"), computed) == {}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_site_file_may_be_saved_and_spelled_in_other_ways(write, encoding):
    usual = 'name = "Zürich"\n[[racks]]\nserver = "8x-h100"\nservers = 4\nper_rack = 2\n[power]\nredundancy = "2N"\n'
    other = (
        usual.replace("racks", "Racks")
        .replace("per_rack", '"Per Rack"')
        .replace("[power", "[POWER")
        .replace("2N", "2n")
    )

    site = load_site(write(other.replace("\n", "\r\n"), "other.toml", encoding), {"power.units": 3})

    assert site == load_site(write(usual, "usual.toml"), {"power.units": 3})
    with pytest.raises(ConfigError, match="given twice"):
        load_site(write(f"{usual}[Power]\n", "twice.toml"))


@pytest.mark.parametrize(
    "text",
    [
        "When,Values\ntime,price_per_mwh\n2023-03-13 00:00,50\n2023-03-13 01:00,70\n",
        "time,price_per_mwh\n,$\n2023-03-13 00:00,50\n2023-03-13 01:00,70\n",
    ],
)
def test_rows_beside_the_header_of_a_narrow_table(write, text):
    assert read(write(text)).frame["price_per_mwh"].tolist() == [50, 70]


def test_a_unit_may_stand_in_every_cell(write):
    jobs = read(write("submit,duration,gpus\n2023-03-13,2 h,1\n2023-03-14,1.5 h,1\n")).frame

    assert jobs["duration_s"].tolist() == [7200, 5400]


@pytest.mark.slow
def test_a_sheet_with_one_far_cell_takes_no_more_than_its_cells(write):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in (["time", "it_kw"], ["2023-03-13", 5], ["2023-03-14", 6]):
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0"
    book.save(saved)

    assert read(write(saved.getvalue(), "far.xlsx")).frame["it_kw"].tolist() == [5, 6]


CAPPED = """
import resource, sys
from racktwin.telemetry import load_scenario, read
from racktwin.twin import simulate
now = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (now + (1 << 29),) * 2)
for line in sys.argv[1:]:
    try:
        eval(line)
    except ValueError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to cap memory")
def test_what_is_over_a_limit_is_refused_by_name_within_half_a_gigabyte(write, tmp_path):
    write(gzip.compress(b"0" * 2**24) * 70, "long.gz")
    write(gzip.compress((b"0" * 1023 + b"\n") * 2**14) * 70, "large.gz")
    write(gzip.compress(b"[") + gzip.compress(b'{"a":1},' * 2**21) * 143, "rows.json.gz")
    text = pa.DictionaryArray.from_arrays(np.zeros(2_000_000, np.int8), ["x" * 10_000])
    pq.write_table(pa.table({"a": text}), tmp_path / "text.parquet", store_schema=False)
    write(gzip.compress(b"1,1\n" * 2**22) * 13, "tall.gz")
    write(",".join(f"c{n}" for n in range(10_000)) + "\n" + "1,1\n" * 20_000, "wide.csv")
    write("submit,duration_s,gpus\n2024-01-01,60,1\n2024-01-02,60,1\n", "jobs.csv")
    write("a = " + "[" * 5000, "deep.toml")
    with pq.ParquetWriter(
        tmp_path / "tall.parquet", (part := pa.table(pd.DataFrame({"a": [False] * 2**22}))).schema
    ) as writer:
        for _ in range(13):
            writer.write_table(part)
    tried = {
        "read('long.gz')": "16 MiB",
        "read('large.gz')": "1024 MiB",
        "read('rows.json.gz')": "20,000,000 objects",
        "read('text.parquet')": "1024 MiB",
        "load_scenario('air-12kw', settings={'network.storage_kw': 1e9})": "network.storage_kw",
        "read('tall.gz')": "50,000,000 rows",
        "read('tall.parquet')": "50,000,000 rows",
        "read('wide.csv')": "100,000,000 cells",
        "load_scenario('deep.toml')": "not valid TOML",
        "load_scenario('air-12kw', settings={'racks.servers': 10**9})": "200000",
        "load_scenario('air-12kw', days=1e6)": "days",
        "load_scenario('air-12kw', days=60000, it_load=0.5)": "days",
        "load_scenario('llama3-16k', jobs='jobs.csv', days=3000, load=5)": "20,000,000",
        "simulate(*load_scenario('air-12kw').only(), step_s=0.01)": "5,000,000 steps",
    }

    done = subprocess.run([sys.executable, "-c", CAPPED, *tried], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert [
        words for words, line in zip(tried.values(), done.stdout.splitlines(), strict=True) if words not in line
    ] == []
