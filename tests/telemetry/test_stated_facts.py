"""What a file states is used or named, and what it leaves open is asked for. Each right value is worked out by hand."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import load_scenario, read, read_telemetry, replay
from racktwin.twin import load_site

HOURS = [f"2025-03-04T{hour:02d}:00Z" for hour in range(6)]


def table(header, *rows):
    return "\n".join([header, *rows]) + "\n"


def hourly(header, *cells):
    return table(f"time,{header}", *(f"{time},{cell}" for time, cell in zip(HOURS, cells, strict=False)))


def hours_of(reading):
    return reading.times.dt.strftime("%d %H:%M").tolist()


@pytest.mark.parametrize(
    ("header", "cell", "per_mwh", "currency"),
    [
        ("Spot price (øre/kWh),currency", "52.5,NOK", 525, "NOK"),
        ("price (p/kWh)", "12", 120, "GBP"),
        ("price (ct/kWh),currency", "9,EUR", 90, "EUR"),
        ("price (A$/MWh)", "70", 70, "AUD"),
        ("price (C$/kWh)", "0.07", 70, "CAD"),
    ],
)
def test_money(write, header, cell, per_mwh, currency):
    reading = read(write(hourly(header, cell, cell)))

    assert (reading.frame["price_per_mwh"].tolist(), reading.currency) == (pytest.approx([per_mwh] * 2), currency)


def test_a_currency_is_one_in_any_case_and_outranks_a_bare_dollar_sign(write):
    mixed = read(write(hourly("price_per_mwh,currency", "1,eur", "2,EUR")))
    with_units = table("time,price,currency", ",$/MWh,", *(f"{time},5,CAD" for time in HOURS))

    assert (mixed.currency, read(write(with_units)).currency) == ("EUR", "CAD")
    assert read(write(with_units.replace("CAD", "EUR"))).currency == "EUR"


def test_units_are_converted_cell_by_cell_and_energy_becomes_power(write):
    prefixed = read(write(hourly("IT power", "800 kW", "1.2 MW", "900000 W")))
    halves = table(
        "time,Import (MWh)",
        *(f"2025-03-04T{at // 2:02d}:{at % 2 * 30:02d}Z,{kwh}" for at, kwh in enumerate((0.3, 0.2, 0.4, 0.1))),
    )
    register = read(write(hourly("Meter (kWh)", 1000, 1500, 2100, 2200)), map={"facility_kw": "Meter (kWh):kWh_total"})

    assert prefixed.frame["it_kw"].tolist() == pytest.approx([800, 1200, 900])
    assert read(write(halves), map={"facility_kw": "Import (MWh)"}).frame["facility_kw"].tolist() == pytest.approx(
        [600, 400, 800, 200]
    )
    assert register.frame["facility_kw"].tolist() == pytest.approx([500, 600, 100])


def test_a_carbon_unit_is_not_guessed(write):
    path = write(hourly("CO2 intensity", 0.9, 1.1))

    with pytest.raises(InputError, match="--map carbon_g_per_kwh"):
        read(path)
    pounds = read(path, map={"carbon_g_per_kwh": "CO2 intensity:lb/kWh"})
    assert pounds.frame["carbon_g_per_kwh"].mean() == pytest.approx(453.6, abs=0.1)


PRICE = "price (EUR/MWh)"


@pytest.mark.parametrize(
    ("text", "options", "first", "rows"),
    [
        (
            table(f"date,hour,{PRICE}", *(f"2025-07-02,{n},9" for n in range(1, 25))),
            {"tz": "Europe/Rome"},
            "01 22:00",
            24,
        ),
        (
            table(f"Date,Hour Ending,{PRICE}", *(f"2025-07-02,{n:02d}:00,9" for n in range(1, 25))),
            {"tz": "America/Denver"},
            "02 06:00",
            24,
        ),
        (
            table(f"time,{PRICE}", *(f"21.01.2025 {n}:00-{n + 1}:00,9" for n in range(10, 14))),
            {"tz": "Europe/Vienna"},
            "21 09:00",
            4,
        ),
        (
            table(
                f"MTU (CET/CEST),{PRICE}",
                *(f"26.10.2025 0{n}:00 - 26.10.2025 0{n + 1}:00,{at}" for at, n in enumerate((1, 2, 2, 3))),
            ),
            {"tz": "Europe/Paris", "map": {"time": "MTU (CET/CEST)"}},
            "25 23:00",
            4,
        ),
        (table(f"time,{PRICE}", *(f"2025-07-02 0{n}:00 UTC,9" for n in range(3))), {"tz": "Asia/Tokyo"}, "02 00:00", 3),
        (
            table(f"Time (UTC),{PRICE}", *(f"2025-07-02 0{n}:00,9" for n in range(3))),
            {"tz": "Asia/Tokyo"},
            "02 00:00",
            3,
        ),
        (
            table(
                "time,it_kw",
                *(
                    f"2025-11-02 {clock},{at}"
                    for at, clock in enumerate(("00:00 PDT", "01:00 PDT", "01:00 PST", "02:00 PST"))
                ),
            ),
            {"tz": "America/Los_Angeles"},
            "02 07:00",
            4,
        ),
        (
            table("time,it_kw", *(f"2025-10-26 0{n}:00,{at}" for at, n in enumerate((1, 2, 2, 3)))),
            {"tz": "Europe/Oslo"},
            "25 23:00",
            4,
        ),
    ],
    ids=["hour numbers", "ends", "ranges", "ranges in autumn", "UTC in cells", "UTC in the header", "labels", "autumn"],
)
def test_times_come_out_an_hour_apart_from_the_right_start(write, text, options, first, rows):
    reading = read(write(text), **options)

    assert (hours_of(reading)[0], len(reading.frame)) == (first, rows)
    assert set(reading.times.diff().dropna()) == {pd.Timedelta(hours=1)}


def test_flagged_rows_are_missing_and_keep_chooses_a_series(write):
    flagged = write(hourly("Status,Value (kW)", "{ok},500", "{fault},0", "{ok},520", "{stale},0"))
    assert read(flagged, map={"it_kw": "Value (kW)"}).frame["it_kw"].dropna().tolist() == [500, 520]

    zones = write(
        table(
            f"time,Zone,{PRICE}",
            *(f"{time},{zone},{price}" for time in HOURS for zone, price in (("N", 30), ("S", 70))),
        )
    )
    with pytest.raises(InputError, match="keep=Zone"):
        read(zones)
    assert read(zones, map={"keep": "Zone == 'S'"}).frame["price_per_mwh"].tolist() == [70] * 6
    with pytest.raises(InputError, match="has no effect"):
        read(write(hourly(PRICE, 1, 2)), map={"keep": "Zone == 'S'"})


def test_a_map_that_several_files_share_must_serve_one_of_them(write):
    weather = write(hourly("Outside,humidity", *["20,50"] * 6), "weather.csv")
    price = write(table(f"When,{PRICE}", *(f"{time},40" for time in HOURS)), "price.csv")
    shared = {"dry_bulb_c": "Outside", "time": "When"}

    inputs = load_scenario("air-12kw", weather=weather, price=price, map=shared, it_load=0.5).only()[1]

    assert (inputs.outside["dry_bulb_c"].mean(), inputs.outside["price_per_mwh"].mean()) == (20, 40)
    with pytest.raises(InputError, match="keep"):
        load_scenario("air-12kw", weather=weather, price=price, map=shared | {"keep": "Zone == 1"}, it_load=0.5)


def test_two_files_that_disagree_are_not_joined(write):
    files = [write(hourly(PRICE, *[price] * 6), f"{price}.csv") for price in (30, 70)]

    with pytest.raises(InputError, match="different price for 6 of the same times"):
        load_scenario("air-12kw", price=files, it_load=0.5)


def test_a_trace_that_is_cut_at_a_year_says_so(write):
    days = pd.date_range("2022-01-01", periods=730, freq="D")
    path = write(table("submit,duration_s,gpus", *(f"{day:%Y-%m-%d},60,1" for day in days)))

    assert (
        "leaves out 364 of its 730 jobs" in load_scenario("air-12kw", jobs=path).only()[1].origins["jobs"].warnings[0]
    )


def test_one_scrape_is_telemetry(write):
    summary = read(
        write(table("time,index,power.draw.instant [W]", f"{HOURS[0]},0,100 W", f"{HOURS[0]},1,200 W"))
    ).summary()

    assert (summary["devices"], summary["step_s"], summary["columns"]["gpu_w"]["mean"]) == (2, None, 150)


def test_an_unknown_label_tells_devices_apart(write):
    rows = [
        f"{time},{slot},{util},{watts}" for time in HOURS for slot, util, watts in (("top", 95, 600), ("low", 0, 70))
    ]
    gpus = read_telemetry(write(table("time,riser,utilization.gpu [%],power.draw [W]", *rows)))
    lines = [
        f"pdu,feed={feed} it_kw={kw} {1741046400 + 3600 * at}"
        for at in range(6)
        for feed, kw in (("a", 300), ("b", 500))
    ]

    assert replay(load_site("air-12kw"), gpus).summary["waste"]["idle_gpu_hours"] == 6
    pdus = replay(load_site("air-12kw"), read_telemetry(write("\n".join(lines), "pdu.lp")))
    assert pdus.series["it_kw"].mean() == pytest.approx(800)


def test_two_readings_of_one_time_are_merged_only_as_told(write):
    path = write(table("time,it_kw", *(f"{time},{kw}" for time in HOURS for kw in (300, 500))))

    with pytest.raises(InputError, match="repeats=sum"):
        read(path)
    assert [read(path, map={"repeats": how}).frame["it_kw"].mean() for how in ("sum", "mean")] == [800, 400]


def _prometheus_reply():
    series = [
        {
            "metric": {"__name__": "DCGM_FI_DEV_POWER_USAGE", "UUID": name},
            "values": [[1741046400 + s, watts] for s in (0, 60)],
        }
        for name, watts in (("a", "100"), ("b", "500"))
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": series}})


@pytest.mark.parametrize(
    "text",
    [
        _prometheus_reply(),
        hourly('"DCGM_FI_DEV_POWER_USAGE{gpu=""0""}","DCGM_FI_DEV_POWER_USAGE{gpu=""1""}"', "100,500", "100,500"),
        "".join(
            f"amd_rocm_smi,host=h,name=card{n},gpu_id=0x1 power_draw={w} 1741046400\n" for n, w in enumerate((100, 500))
        ),
        "".join(f'gpu_package_power{{hostname="h",gpu_id="{n}"}} {w}\n' for n, w in enumerate((100, 500))),
        "".join(f'DCGM_FI_DEV_BOARD_POWER_WATTS{{UUID="{n}"}} {w}\n' for n, w in enumerate((100, 500))),
    ],
    ids=["Prometheus", "Grafana", "rocm-smi", "AMD's exporter", "DCGM's newer name"],
)
def test_labelled_series(write, text):
    assert read(write(text)).frame.groupby("device")["gpu_w"].mean().tolist() == [100, 500]


@pytest.mark.parametrize("values", [(0, 80), (0, 0.8)])
def test_dcgms_ratio_is_in_percent_in_one_release(write, values):
    text = "".join(f'DCGM_FI_DEV_GPU_UTIL_RATIO{{UUID="{n}"}} {value}\n' for n, value in enumerate(values))

    assert read(write(text)).frame["gpu_util"].tolist() == [0, 0.8]


def test_a_header_for_cells_with_spaces(write):
    path = write("2025/03/04 00:00:00.0, 50 %, 410.00 W\n2025/03/04 00:01:00.0, 70 %, 430.00 W\n")

    frame = read(path, map={"header": "timestamp utilization.gpu power.draw"}).frame

    assert (frame["gpu_w"].mean(), frame["gpu_util"].mean()) == pytest.approx((420, 0.6))


def test_an_epw_location_may_have_a_further_field(write):
    head = [
        "LOCATION,Town,ST,USA,TMY3,700000,40.0,-105.0,-7.0,1600,extra",
        *["COMMENTS 1,"] * 6,
        "DATA PERIODS,1,1,Data,Sunday,1/1,1/1",
    ]
    rows = [f"2025,1,1,{hour},60,?,10,2,57,83000," + ",".join(["0"] * 25) for hour in range(1, 25)]

    reading = read(write(table(*head, *rows), "town.epw"))

    assert len(reading.frame) == 24 and reading.times.iloc[0].hour == 8


@pytest.mark.parametrize("unit", ["K Wh", "kW h", "kW·h"])
def test_a_kilowatt_hour_may_be_written_apart(write, unit):
    path = write(f"time,Price (ct/{unit})\n2024-06-17T00:00Z,4\n2024-06-17T01:00Z,4\n")

    assert read(path).frame["price_per_mwh"].tolist() == [40, 40]


def test_names_that_look_the_same_are_one_device(write):
    names = ["Sal\u00f3n a", "Salo\u0301n a", "Sal\u00f3n\u00a0a"]
    rows = [f"2024-06-17T0{hour}:00Z,{name},{hour + 1}\n" for hour, name in enumerate(names)]

    assert read(write("".join(["time,device,it_kw\n", *rows]))).frame["device"].nunique() == 1


def test_an_unreadable_start_is_not_a_job_that_never_started(write):
    path = write("JobID|Submit|Start|ElapsedRaw|AllocTRES\n1|1740960761|1,740,960,791|60|gres/gpu=2\n")

    with pytest.raises(InputError, match="no valid start time"):
        read(path)


@pytest.mark.slow
def test_output_is_utf_8_in_any_locale(write):
    path = write("Hall,GPU model,GPUs per server\nS\u00fcd,H100,8\n")
    command = [sys.executable, "-m", "racktwin", "init", "--from", path]

    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)

    assert "S\u00fcd" in done.stdout.decode()
