"""Against a real InfluxDB 1.6, and against stand-ins that answer as the source of 2.x and 3 does."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import read, read_telemetry
from racktwin.telemetry.influx import Server, pull, push
from racktwin.telemetry.pulling import retries
from racktwin.telemetry.scenarios.remote import read_input
from racktwin.telemetry.scenarios.schema import Files
from tests import influxd
from tests.commands import forked
from tests.influx_versions import standing_in
from tests.influxd import PASSWORD, TOKEN

START = pd.Timestamp("2024-05-01", tz="UTC")
NS, MINUTE = START.value, 60 * 10**9


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.01)
    monkeypatch.delenv("INFLUX_TOKEN", raising=False)
    monkeypatch.delenv("INFLUX_ORG", raising=False)


@pytest.fixture(scope="module")
def influx(tmp_path_factory):
    if not shutil.which("influxd"):
        pytest.skip("needs influxd on PATH")
    with influxd.running(tmp_path_factory.mktemp("influx")) as server:
        yield server


@pytest.fixture
def pulled(influx, tmp_path):
    def pulled(bucket, **options):
        account = pull(
            Server(influx.url, bucket, TOKEN), tmp_path / "out.parquet", **{"start": START, "days": 1} | options
        )
        return pd.read_parquet(tmp_path / "out.parquet"), account

    return pulled


def gpu_frame(devices, rows=3, step="min"):
    index = pd.MultiIndex.from_product(
        [pd.date_range(START, periods=rows, freq=step, unit="us"), sorted(devices)], names=["time", "device"]
    )
    return pd.DataFrame({"gpu_w": np.random.default_rng(0).uniform(70, 700, len(index))}, index).reset_index()


@pytest.mark.slow
def test_a_run_pushed_pulled_and_replayed_comes_back_the_same(influx, tmp_path, monkeypatch):
    place = f"--url {influx.url} --bucket {influx.bucket()}"
    monkeypatch.setenv("INFLUX_TOKEN", TOKEN)

    def racktwin(line):
        done = forked(f"{line} --json", tmp_path)
        assert done.returncode == 0 and PASSWORD not in done.stdout + done.stderr, done.stderr
        return json.loads(done.stdout)

    racktwin("simulate hybrid-40kw --start 2024-05-01 --days 2 --out run")
    rows = [racktwin(f"telemetry push run {place}")["rows"] for _ in range(2)]
    rows.append(racktwin(f"telemetry pull {place} --start 2024-05-01 --days 3 --out pulled.parquet")["rows"])
    errors = racktwin(f"replay hybrid-40kw --telemetry {place.replace('--url ', '')} --start 2024-05-01 --out again")[
        "errors"
    ]

    run, copy = (pd.read_parquet(tmp_path / name) for name in ("run/series.parquet", "pulled.parquet"))
    assert rows == [576] * 3 and (copy["time"] == run["time"]).all()
    assert all(
        (copy[name] == run[name]).all() for name in ("facility_kw", "it_kw", "cooling_kw", "wet_bulb_c", "gpu_util")
    )
    assert errors["facility_kw"]["cv_rmse"] < 0.002 and errors["cooling_kw"]["cv_rmse"] < 0.02
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


DCGM = {"POWER_USAGE": 400.5, "GPU_UTIL": 80, "GPU_TEMP": 61, "TOTAL_ENERGY_CONSUMPTION": 5000}
EXPECTED = {"device": "GPU-a", "gpu_w": 400.5, "gpu_util": 0.8, "gpu_c": 61}


@pytest.mark.parametrize(
    ("lines", "layout", "expected"),
    [
        (
            [
                f"DCGM_FI_DEV_{n},UUID=GPU-a,gpu=0,Hostname=n1 {'counter' if 'ENERGY' in n else 'gauge'}={v}"
                for n, v in DCGM.items()
            ],
            "version 1",
            EXPECTED | {"gpu_energy_j": 5},
        ),
        (
            [f"prometheus,UUID=GPU-a,hostname=n1 DCGM_FI_DEV_{n}={v}" for n, v in DCGM.items()],
            "version 2",
            EXPECTED | {"gpu_energy_j": 5},
        ),
        (
            [
                "nvidia_smi,uuid=GPU-a,pstate=P0 "
                'power_draw=400.5,utilization_gpu=80i,temperature_gpu=61i,remapped_rows_pending="No"'
            ],
            "nvidia_smi",
            EXPECTED,
        ),
        (
            [
                "ipmi_sensor,host=n1,name=inlet_temp,unit=degrees_c value=23",
                "ipmi_sensor,host=n1,name=pwr_consumption,unit=watts value=5100",
                "ipmi_sensor,host=n1,name=inlet_ok value=0",
            ],
            "IPMI",
            {"device": "n1", "inlet_c": 23, "server_w": 5100},
        ),
        (
            [
                "redfish_power_powercontrol,source=n1 power_consumed_watts=5100",
                "redfish_thermal_temperatures,source=n1,name=System\\ Inlet reading_celsius=23",
                "redfish_thermal_temperatures,source=n1,name=CPU1 reading_celsius=63",
            ],
            "Redfish",
            {"device": "n1", "inlet_c": 23, "server_w": 5100},
        ),
        (
            ["upsd,ups_name=a load_percent=40i,real_power=81000,battery_charge_percent=100i"],
            "UPS",
            {"device": "a", "ups_kw": 81, "ups_load": 0.4, "battery_share": 1},
        ),
        (
            [
                "smart_attribute,serial_no=Z1,id=5 raw_value=8i,value=100i",
                "smart_attribute,serial_no=Z1,id=197 raw_value=2i",
            ],
            "SMART",
            {"device": "Z1", "smart_5_raw": 8, "smart_197_raw": 2},
        ),
    ],
)
def test_each_telegraf_layout_is_found_on_the_server_and_in_a_file(influx, pulled, write, lines, layout, expected):
    lines = [f"{line} {NS}" for line in (*lines, "cpu,host=n1 usage_idle=3")]

    frame, account = pulled(influx.bucket(*lines))

    assert layout in account["layouts"][0] and "cpu.usage_idle" in account["ignored"]
    for found in (frame, read(write("\n".join(lines), "export.lp")).frame):
        assert found.drop(columns="time").to_dict("records") == [pytest.approx(expected)]


def test_means_leave_out_blank_markers_and_count_a_mig_gpu_once(influx, pulled):
    watts = [300, 9223372036854775794, 500, 400, 400] + [140737488355328] * 5 + [200]
    lines = [
        f"DCGM_FI_DEV_POWER_USAGE,UUID=a,GPU_I_ID={part} gauge={w} {NS + at * MINUTE}"
        for at, w in enumerate(watts)
        for part in (1, 2)
    ]

    frame, account = pulled(influx.bucket(*lines))

    assert frame["gpu_w"].tolist() == [400, 200] and frame["time"].diff().iloc[1] == pd.Timedelta(minutes=10)
    assert list(account["cleaned"].values()) == [12, 2]


def test_windows_lose_and_repeat_nothing_and_gaps_are_reported(influx, pulled, monkeypatch):
    monkeypatch.setattr("racktwin.telemetry.pulling.puller._WINDOW_POINTS", 500)
    frame, bucket = gpu_frame(["a", "b"], 3000), influx.bucket()
    frame = frame[
        (frame["device"] == "a") | ~frame["time"].between("2024-05-02 00:00Z", "2024-05-02 02:59Z")
    ].reset_index(drop=True)
    push(Server(influx.url, bucket, TOKEN), frame)

    copy, account = pulled(bucket, days=3)
    hourly = pulled(bucket, days=3, every_s=3600)[0]

    pd.testing.assert_frame_equal(copy, frame, check_exact=True)
    assert (account["devices"], account["step_s"], account["gaps"]["count"], account["gaps"]["device_hours"]) == (
        2,
        60,
        1,
        3,
    )
    assert hourly["gpu_w"].tolist() == pytest.approx(
        frame.groupby([frame["time"].dt.floor("h"), "device"])["gpu_w"].mean().tolist()
    )


def test_odd_device_names_survive(influx, pulled):
    names = [
        'say "hi"',
        "it's",
        "a,b=c d",
        "back\\slash",
        "ends\\",
        "two\\\\",
        "a\\,b",
        "a\\ b",
        "100%",
        "%5C",
        "line\nbreak",
        "tab\t",
        "стойка-7",
        "机架",
    ]
    frame, bucket = gpu_frame(names), influx.bucket()

    push(Server(influx.url, bucket, TOKEN), frame)

    pd.testing.assert_frame_equal(pulled(bucket)[0], frame)


def test_names_in_a_map_or_on_the_server_cannot_change_a_query(influx, pulled):
    victim = influx.bucket(f"racktwin it_kw=1 {NS}")
    measurement, tag, value = f'pdu"; DROP DATABASE {victim}; --', 'r"ack\\x', "x' OR 'a'='a"
    escaped = [name.replace(" ", "\\ ") for name in (measurement, tag, value.replace("=", "\\="))]
    bucket = influx.bucket(
        f"{escaped[0]},{escaped[1]}={escaped[2]} мощность=7000 {NS}", f"{escaped[0]},{escaped[1]}=other мощность=1 {NS}"
    )

    frame = pulled(bucket, map={"it_kw": f"{measurement}.мощность{{{tag}={value}}}:W"})[0]
    with pytest.raises(InputError, match="no such bucket"):
        pulled(f'{bucket}"; DROP DATABASE {victim}')

    assert frame["it_kw"].tolist() == [7] and pulled(victim)[0]["it_kw"].tolist() == [1]


def test_a_wrong_token_and_a_missing_bucket_are_clear_errors(influx, tmp_path):
    bucket, frame = influx.bucket(f"racktwin it_kw=1 {NS}"), gpu_frame(["a"])
    cases = [
        (Server(influx.url, bucket, "admin:wr0ng"), "token was refused"),
        (Server(influx.url, bucket), "token is needed"),
        (Server(influx.url, "nowhere", TOKEN), "no such bucket"),
    ]

    for server, words in cases:
        for action in (lambda s: pull(s, tmp_path / "out.parquet", start=START), lambda s: push(s, frame)):
            with pytest.raises(InputError, match=words) as error:
                action(server)
            assert "wr0ng" not in str(error.value) and PASSWORD not in str(error.value)
    with pytest.raises(InputError, match="no telemetry in the 7 days from 2020-01-01"):
        pull(Server(influx.url, bucket, TOKEN), tmp_path / "out.parquet", start="2020-01-01")
    assert not list(tmp_path.iterdir())


def test_a_password_in_the_address_is_used_and_never_shown(influx):
    url = influx.url.replace("//", f"//{TOKEN}@")

    reading = read_telemetry(url, bucket=influx.bucket(f"racktwin it_kw=1 {NS}"), start=START)

    assert len(reading.frame) == 1 and PASSWORD not in json.dumps([reading.title, reading.summary()])


def test_a_partial_write_is_an_error(influx):
    bucket = influx.bucket(f"racktwin,device=a gpu_w=3i {NS}")

    with pytest.raises(InputError, match=r"only part of a write.*field type conflict"):
        push(Server(influx.url, bucket, TOKEN), gpu_frame(["a"]))


@pytest.fixture(scope="module")
def stored(influx, tmp_path_factory):
    """The folder of a stopped server that holds 400,000 points in a quarter of an hour."""
    folder = tmp_path_factory.mktemp("stored")
    with influxd.running(folder) as server:
        push(Server(server.url, server.bucket(), TOKEN), gpu_frame(["a", "b"], 200_000, "ms"))
    return folder


@pytest.mark.slow
def test_a_timeout_in_mid_reply_is_an_error_and_never_a_short_result(stored, tmp_path):
    with influxd.running(stored, timeout="60ms") as slow:
        server, chunks = Server(slow.url, "b1", TOKEN), []
        with pytest.raises(InputError, match=r"timeout|interrupted"):
            chunks.extend(server.query("SELECT gpu_w FROM racktwin"))
        try:
            rows = pull(server, tmp_path / "out.parquet", start=START, days=1)["rows"]
        except InputError as error:
            assert "Gave up" in str(error) and not list(tmp_path.iterdir())
        else:
            assert rows == 400_000
    assert sum(len(chunk["values"]) for chunk in chunks) < 400_000


def test_a_server_killed_in_mid_reply_is_an_error_and_the_last_file_stays(stored, tmp_path):
    (tmp_path / "out.parquet").write_text("earlier")
    with influxd.running(stored) as doomed:

        class Killing(Server):
            def query(self, statement, params=None):
                for series in super().query(statement, params):
                    if statement.startswith("SELECT"):
                        doomed.process.kill()
                    yield series

        with pytest.raises(InputError, match="Is the server running"):
            pull(Killing(doomed.url, "b1", TOKEN), tmp_path / "out.parquet", start=START, days=1)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_pod_that_changes_within_a_mean_and_an_unknown_tag_both_come_out_right(influx, pulled):
    lines = [
        f"DCGM_FI_DEV_POWER_USAGE,UUID=a,pod=p{at > 0} gauge={600 if at else 100} {NS + at * MINUTE}" for at in range(5)
    ]
    lines += [
        f"pdu,strip={strip} it_kw={kw} {NS + at * MINUTE}" for at in range(15) for strip, kw in (("a", 3), ("b", 5))
    ]

    frame = pulled(influx.bucket(*lines))[0].set_index("device")

    assert (
        frame.loc["a", "gpu_w"].dropna().tolist() == [500] and frame.groupby("time")["it_kw"].sum().tolist() == [8] * 3
    )


VERSIONS = ["v2.7.11", "3.2.0", "3.8.3", ""]


@pytest.fixture
def as_version(influx):
    with ExitStack() as stack:
        yield lambda version: stack.enter_context(standing_in(influx, version))


@pytest.mark.parametrize("version", VERSIONS)
def test_2_and_3_give_what_1_gives(influx, as_version, pulled, tmp_path, version):
    lines = [
        f"DCGM_FI_DEV_POWER_USAGE,UUID=gpu{gpu}{',hpc_job=7' * (gpu == 1)} gauge={100 * gpu + at} {NS + at * MINUTE}"
        for gpu in (1, 2, 3)
        for at in (*range(10), *range(3000, 3010))
    ]
    bucket, stand_in = influx.bucket(*lines), as_version(version)
    server = Server(stand_in.url, f"{bucket}/autogen" if version.startswith("v2") else bucket, "s3cret==", "ops")

    push(server, pd.DataFrame({"time": [START], "it_kw": [70.0]}))
    pull(server, tmp_path / "theirs.parquet", start=START, days=10)

    theirs = pd.read_parquet(tmp_path / "theirs.parquet")
    pd.testing.assert_frame_equal(theirs, pulled(bucket, days=10)[0])
    assert theirs["gpu_w"].dropna().tolist()[:3] == [102, 202, 302] and theirs["it_kw"].sum() == 70
    assert {request["token"] for request in stand_in.seen} == {"Token s3cret=="}


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            (422, b'{"code": "unprocessable entity", "message": "failure writing points to database: partial write"}'),
            "only part of a write",
        ),
        ((404, b'{"code": "not found", "message": "bucket \\"site\\" not found"}'), "no such bucket"),
        ((401, b'{"code": "unauthorized", "message": "s3cret is unauthorized"}'), r"refused \(\*\*\* is"),
        (
            (400, b'{"error": "partial write of line protocol occurred", "data": [{"error_message": "wrong type"}]}'),
            r"\(partial write of line protocol occurred .*wrong type",
        ),
        ((400, "tr\u00e8s mal".encode()), "400, 'tr\u00e8s mal'"),
        ((429, b"", {"Retry-After": "900"}), "asks for a wait of 900 s"),
    ],
)
def test_the_errors_of_2_and_3_are_understood(as_version, reply, words):
    stand_in = as_version("v2.7.11")
    stand_in.trouble = [reply]

    with pytest.raises(InputError, match=words):
        push(Server(stand_in.url, "site", "s3cret", "ops"), gpu_frame(["a"]))


PART = b'{"results": [{"partial": true, "series": [{"name": "x", "values": [["y"]]}]}]}'


@pytest.mark.parametrize(
    ("version", "trouble"),
    [
        ("v2.7.11", (503, b"busy")),
        ("v2.7.11", (200, PART + b"\n")),
        ("v2.7.11", (200, b"")),
        ("", (200, b"")),
        ("3.8.3", (200, PART + PART)),
        ("3.8.3", (200, PART + b'{"results": [{"ser')),
    ],
)
def test_a_reply_cut_short_is_tried_again_and_never_taken(influx, as_version, tmp_path, version, trouble):
    stand_in = as_version(version)
    server = Server(stand_in.url, influx.bucket(f"racktwin it_kw=5.5 {NS}"))

    stand_in.trouble = [trouble] * 2
    account = pull(server, tmp_path / "out.parquet", start=START, days=1)
    stand_in.trouble = [trouble] * 8

    assert account["rows"] == 1 and not account["ignored"]
    with pytest.raises(InputError, match="Gave up"):
        pull(server, tmp_path / "out.parquet", start=START, days=1)


def test_retry_after_is_waited_for_and_live_series_retry_too(influx, as_version, monkeypatch):
    stand_in, pauses = as_version("3.8.3"), []
    files = Files(file=[stand_in.url], bucket=influx.bucket(f"racktwin carbon_g_per_kwh=321 {NS}"))
    monkeypatch.setattr(retries.time, "sleep", pauses.append)
    stand_in.trouble = [(429, b'{"error": "slow down"}', {"Retry-After": "7"})]

    reading = read_input(stand_in.url, "carbon", files, Path(), START + pd.Timedelta(days=1), 3)

    assert reading.frame["carbon_g_per_kwh"].tolist() == [321] and pauses == [7]
