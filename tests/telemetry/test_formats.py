"""Each format: on small samples written here, and on real files against their publishers' statistics."""

import contextlib
import gzip
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pvlib.iotools import read_epw

from racktwin.errors import ConfigError, InputError
from racktwin.telemetry import read

SACCT = """JobID|JobName|State|Submit|Start|End|Timelimit|AllocTRES|Account
7|a|b|COMPLETED|2024-05-01T10:00:00|2024-05-01T10:05:00|2024-05-02T11:05:00|2-00:00:00|cpu=4,gres/gpu:h100=4,gres/gpu=4|vision
7.batch|batch|COMPLETED|2024-05-01T10:05:00|2024-05-01T10:05:00|2024-05-02T11:05:00||cpu=4,gres/gpu=4|vision
8|two
lines|FAILED|2024-05-01T11:00:00|2024-05-01T11:00:00|2024-05-01T11:00:30|UNLIMITED|gres/gpu:a100=1,gres/gpu:v100=2,gres/gpumem=80|speech
9|cpu|COMPLETED|2024-05-01T12:00:00|2024-05-01T12:00:00|2024-05-01T13:00:00|30:00|cpu=4|speech
10_[1-5]|later|PENDING|2024-05-01T12:00:00|Unknown|Unknown|Partition_Limit||speech
"""
SWF = (
    "; UnixStartTime: 1700000000\n1 10 5 300 16 -1 -1 16 900 -1 1 3 2 -1 1 -1 -1 -1\n2 20 -1 -1 -1 -1 -1 4 900 "
    "-1 5 3 2 -1 1 -1 -1 -1\n"
)
PODS = """name,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time
p,1,460,5,100,40
q,0,0,6,50,6
r,2,1000,7,90,
"""
METEO = """latitude,longitude,elevation,utc_offset_seconds,timezone
52.5,13.4,0,7200,Europe/Berlin

time,temperature_2m (°F),relative_humidity_2m (%)
2023-01-01T00:00,86,80
"""
MAPS = (
    "Datetime (UTC),Country,Zone name,Zone id,Carbon intensity gCO₂eq/kWh (direct),Carbon intensity gCO₂eq/kWh "
    "(Life cycle),"
    "Carbon-free energy percentage (CFE%)\n2024-01-01 00:00:00,France,France,FR,10.5,20.5,97\n"
)
WATTTIME = json.dumps(
    {
        "data": [{"point_time": "2024-01-01T00:00:00+00:00", "value": 1000}],
        "meta": {"units": "lbs_co2_per_mwh", "signal_type": "co2_moer"},
    }
)
GB = json.dumps({"data": [{"from": "2024-01-01T00:00Z", "intensity": {"forecast": 150, "actual": 140}}]})


def test_sacct(write):
    reading = read(write(SACCT), tz="America/Chicago")
    jobs = reading.frame

    assert jobs[["id", "gpus", "duration_s", "team"]].to_numpy().tolist() == [
        ["7", 4, 90_000, "vision"],
        ["8", 3, 30, "speech"],
    ]
    assert jobs["limit_s"].fillna(0).tolist() == [172_800, 0]
    assert jobs["submit"][0] == pd.Timestamp("2024-05-01 15:00Z")
    assert reading.skipped == {"job step": 1, "never started": 1, "uses no GPU": 1}


def test_a_running_job_counts_until_the_last_time_in_the_file(write):
    text = "JobID|Submit|Start|End|AllocTRES\n1|1700000000|1700000000|Unknown|gres/gpu=8\n"
    text += "2|1700000100|1700000100|1700000900|gres/gpu=1\n"

    assert read(write(text)).frame["duration_s"].tolist() == [900, 800]


def test_a_trace_without_a_zone_is_utc_and_says_so(write):
    assert "times have no zone, and are read as UTC" in read(write(SACCT)).notes


def test_swf_and_alibaba_pods(write):
    swf, pods = read(write(SWF)), read(write(PODS))

    assert swf.frame[["submit", "gpus", "duration_s", "limit_s"]].to_numpy().tolist() == [
        [pd.Timestamp(1_700_000_010, unit="s", tz="UTC"), 16, 300, 900]
    ]
    assert pods.frame[["gpus", "duration_s"]].to_numpy().tolist() == [[0.46, 60]] and pods.relative


def test_open_meteo_uses_its_fixed_offset_not_its_zone_or_the_flag(write):
    row = read(write(METEO), tz="Asia/Tokyo").frame.iloc[0]

    assert row["time"] == pd.Timestamp("2022-12-31 22:00Z")
    assert (row["dry_bulb_c"], row["wet_bulb_c"]) == pytest.approx((30, 27.09), abs=0.05)


@pytest.mark.parametrize(
    ("content", "grams", "basis"),
    [(MAPS, 20.5, "life-cycle average"), (WATTTIME, 453.59, "marginal"), (GB, 140, "direct average")],
)
def test_carbon_formats(write, content, grams, basis):
    reading = read(write(content), tz="Asia/Tokyo")

    assert reading.frame.to_numpy().tolist() == [[pd.Timestamp("2024-01-01 00:00Z"), pytest.approx(grams, abs=0.01)]]
    assert reading.carbon_basis == basis


def test_a_file_given_as_the_wrong_kind_is_refused(write):
    with pytest.raises(InputError, match="holds carbon"):
        read(write(GB), "weather")


@pytest.mark.slow
@given(st.sampled_from([SACCT, SWF, PODS, METEO, MAPS, WATTTIME, GB]), st.data())
def test_damage_gives_a_reading_or_a_clear_error_never_a_crash(tmp_path, sample, draws):
    for _ in range(draws.draw(st.integers(1, 3))):
        at = draws.draw(st.integers(0, len(sample)))
        patch = draws.draw(
            st.sampled_from(["", ",", "|", "\n", '"', "-", "9" * 25, "nan", "null", "[]", ";", "é", "1e999", ":", " "])
        )
        sample = sample[:at] + patch + sample[at + draws.draw(st.integers(0, 12)) :]
    (tmp_path / "damaged").write_text(sample, encoding="utf-8")

    with contextlib.suppress(InputError):
        assert json.dumps(read(tmp_path / "damaged").summary(), allow_nan=False)


@pytest.mark.parametrize(
    ("file", "rows", "start", "column", "mean"),
    [
        ("jobs/philly.csv.gz", 82_247, "2017-09-04T10:30:41", "duration_s", 13_136),
        ("jobs/openb_pod_list_default.csv", 6203, "1970-01-01T00:00:00", "duration_s", 30_851),
        ("jobs/NASA-iPSC-1993-3.1-cln.swf.gz", 18_239, "1993-10-01T07:00:03", "duration_s", 765),
        ("jobs/sacct_xdmod_phillips.log.gz", 2, "2016-12-22T07:15:12", "gpus", 2),
        ("jobs/sacct_slurm_21_8_8.json", 1, "2023-01-09T14:37:03", "limit_s", 86_400),
        ("jobs/sacct_slurm_23_11_5.json", 1, "2021-02-19T09:00:09", "gpus", 2),
        ("weather/open-meteo_US-TEX-ERCO_2023.json", 8760, "2023-01-01T05:00:00", "dry_bulb_c", 20.4),
        ("weather/USA_FL_Tampa.Intl.AP.722110_TMY3.epw.gz", 8760, "2023-01-01T06:00:00", "wet_bulb_c", 19.1),
        ("carbon/US-TEX-ERCO_2023_hourly.csv", 8760, "2023-01-01T00:00:00", "carbon_g_per_kwh", 381),
        ("carbon/SGIP_CAISO_PGE_2021-04.csv.gz", 9216, "2021-03-31T00:00:00", "carbon_g_per_kwh", 258),
        ("price/US-TEX-ERCO_electricity_prices_2023.csv", 8760, "2023-01-01T06:00:00", "price_per_mwh", 55.9),
    ],
)
def test_real_files(data, file, rows, start, column, mean):
    summary = read(data / file).summary()

    assert (summary["rows"], summary["start"]) == (rows, f"{start}+00:00")
    assert summary["columns"][column]["mean"] == pytest.approx(mean, rel=0.005)


def test_sacct_in_pipes_epochs_and_json_gives_the_same_jobs(data):
    frames = [
        read(data / "formats/slurm-22.05" / name).frame
        for name in ("sacct-P-steps.txt", "sacct-X-D-epoch.txt", "sacct.json")
    ]
    jobs = [sorted(frame[["submit", "gpus"]].to_numpy().tolist()) for frame in frames]

    assert jobs[0] == jobs[1] == jobs[2] and len(jobs[0]) == 9


def test_epw_matches_pvlib(data, write):
    path = write(gzip.decompress((data / "weather/USA_TX_Dallas-Fort.Worth.epw.gz").read_bytes()), "dallas.epw")
    theirs, ours = read_epw(path, coerce_year=2023)[0], read(path).frame

    assert ours["dry_bulb_c"].tolist() == theirs["temp_air"].tolist()
    # pvlib labels each row with the start of its hour.
    assert ours["time"].tolist() == (theirs.index + pd.Timedelta(hours=1)).tolist()


def test_pulled_telemetry_of_a_newer_format_is_refused(tmp_path):
    table = pa.table({"time": pd.date_range("2024-05-01", periods=2, tz="UTC"), "it_kw": [5.0, 6.0]})
    for number in "12":
        pq.write_table(table.replace_schema_metadata({"racktwin_format": number}), tmp_path / number)

    assert read(tmp_path / "1").frame["it_kw"].tolist() == [5, 6]
    with pytest.raises(ConfigError, match="written in format 2"):
        read(tmp_path / "2")
