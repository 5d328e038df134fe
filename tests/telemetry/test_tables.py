"""One small table, saved in the many ways that people save tables."""

import gzip
import io
from pathlib import Path

import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import read
from racktwin.telemetry.readers.parsing import tables

PLAIN = "Time,Price (EUR/MWh)\n2023-03-13 00:00,1234.5\n2023-03-13 01:00,-5.25\n2023-03-13 02:00,80\n"


def workbook():
    book = io.BytesIO()
    pd.read_csv(io.StringIO(PLAIN), parse_dates=["Time"]).to_excel(book, index=False, startrow=2)
    return book.getvalue()


VARIANTS = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "mark and CRLF": b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode(),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": PLAIN.replace("EUR", "€").encode("cp1252"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace("1234.5", "1.234,5").replace("5.25", "5,25"),
    "thousands": PLAIN.replace("1234.5", '"1,234.5"'),
    "title, blank rows and a total": "Day-ahead prices, 2023\n\n"
    + PLAIN.replace("\n2", "\n,\n2")
    + "Total,1309.25\nSource: us\n",
    "units row": PLAIN.replace(" (EUR/MWh)\n", "\n,EUR/MWh\n"),
    "case and spacing": PLAIN.replace("Time,Price", " TIME , price"),
    "unordered and repeated": "\n".join(PLAIN.split("\n")[at] for at in (0, 3, 1, 2, 1)),
    "day first": PLAIN.replace("2023-03-13", "13/03/2023"),
    "month first": PLAIN.replace("2023-03-13 00:00", "3/13/23 12:00 AM")
    .replace("2023-03-13 0", "3/13/23 ")
    .replace(":00,", ":00 AM,"),
    "month names": PLAIN.replace("2023-03-13", "13 Mar 2023"),
    "date and time apart": PLAIN.replace("Time,", "Date,Time,").replace("13 0", "13,0"),
    "epoch milliseconds": "time,price (EUR/MWh)\n1678665600000,1234.5\n1678669200000,-5.25\n1678672800000,80\n",
    "offsets": "time,price "
    "(EUR/MWh)\n2023-03-13T01:00+01:00,1234.5\n2023-03-12T20:00-05:00,-5.25\n2023-03-13T02:00Z,80\n",
    "cents per kWh": "time,Price (EUR ct/kWh)\n2023-03-13 00:00,123.45\n2023-03-13 01:00,-0.525\n2023-03-13 02:00,8\n",
    "trailing minus": PLAIN.replace("-5.25", "5.25-"),
    "Excel": workbook(),
    "Parquet": pd.read_csv(io.StringIO(PLAIN), parse_dates=["Time"], index_col="Time").to_parquet(),
    "JSON rows": pd.read_csv(io.StringIO(PLAIN)).to_json(orient="records"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_variant_reads_the_same(write, name):
    reading = read(write(VARIANTS[name]), tz="UTC")

    assert reading.frame["time"].tolist() == list(pd.date_range("2023-03-13", periods=3, freq="h", tz="UTC"))
    assert reading.frame["price_per_mwh"].tolist() == pytest.approx([1234.5, -5.25, 80])
    assert (reading.kind, reading.currency) == ("price", "EUR")


@pytest.mark.parametrize(
    ("content", "tz", "words"),
    [
        (PLAIN, None, "no exact zone.*--tz"),
        (PLAIN, "Europe/Berln", "Did you mean 'Europe/Berlin'"),
        (PLAIN.replace("2023-03-13", "03/04/2023"), "UTC", "line 2.*day or the month first.*:dmy"),
        (PLAIN.replace(" (EUR/MWh)", ""), "UTC", "per MWh or per kWh"),
        (PLAIN.replace("-5.25", "cheap"), "UTC", "line 3.*not a number"),
        (PLAIN.replace("-5.25", "-5,25"), "UTC", "line 3: 3 cells under 2"),
        (PLAIN.replace("01:00", "00:00"), "UTC", "another value"),
        ("time\tprice EUR/MWh\n2023-03-13\t1,234\n2023-03-14\t5,678\n", "UTC", "decimal mark"),
        ("Time,Price (EUR/MWh)\n44998.5,1\n", "UTC", "day number, or seconds.*:serial"),
        ("Time (CET),price_per_mwh\n2023-06-01 02:00,1\n", None, "--tz"),
        ("submit,duration_s,gpus,timelimit\n2023-06-01,3600,1,120\n", None, "timelimit:min"),
        ("time,dry_bulb_c,wet_bulb_c\n2023-06-01,20,25\n", None, "swapped"),
        ("Time,Price (EUR/MWh)\n", "UTC", "no rows"),
        ("a,b\n1,2\n", "UTC", "cannot tell.*--map"),
        ("", "UTC", "empty"),
        (b"\x00\x01\x02", "UTC", "not text"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "UTC", "cut short"),
        ('{"hourly": {"time": [', "UTC", "not valid JSON"),
        ('{"hourly": 3}', "UTC", "not laid out"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(write, content, tz, words):
    with pytest.raises(InputError, match=words):
        read(write(content), tz=tz)


def test_the_map_settles_names_units_and_date_order(write):
    path = write("When,Outside,Damp\n03/04/2023 12:00,68,50\n")
    mapping = write('time = "When:dmy"\ndry_bulb_c = "Outside:F"\n', "map.toml")

    row = read(path, tz="+02:00", map=[str(mapping), "humidity=Damp"]).frame.iloc[0]

    assert (row["time"], row["dry_bulb_c"]) == (pd.Timestamp("2023-04-03 10:00Z"), pytest.approx(20))
    assert row["wet_bulb_c"] == pytest.approx(13.78, abs=0.05)


def test_spreadsheet_day_numbers_are_read_when_named(write):
    frame = read(write("Time,Price (EUR/MWh)\n44998.5,1\n"), tz="+01:00", map=["time=Time:serial"]).frame

    assert frame["time"].tolist() == [pd.Timestamp("2023-03-13 11:00Z")]


@pytest.mark.parametrize(
    "content",
    [
        "Time (Europe/Berlin),price_per_mwh\n2023-06-01 02:00,1\n",
        "time,timezone,price_per_mwh\n2023-06-01 02:00,Europe/Berlin,1\n",
        "Time (UTC+2),price_per_mwh\n2023060102,1\n",
    ],
)
def test_a_zone_that_the_file_states_outranks_the_flag(write, content):
    assert read(write(content), tz="Asia/Tokyo").frame["time"].tolist() == [pd.Timestamp("2023-06-01 00:00Z")]


def test_the_hour_that_a_clock_change_repeats_is_taken_in_order(write):
    rows = "".join(f"2023-10-29 {hour:02}:00,{at}\n" for at, hour in enumerate([1, 2, 2, 3]))

    frame = read(write("time,price (EUR/MWh)\n" + rows), tz="Europe/Berlin").frame

    assert frame["time"].tolist() == list(pd.date_range("2023-10-28 23:00", periods=4, freq="h", tz="UTC"))
    assert frame["price_per_mwh"].tolist() == [0, 1, 2, 3]


def test_a_few_bad_rows_are_skipped_counted_and_located(write):
    rows = [f"2023-03-13T00:{minute:02}Z,60,1" for minute in range(30)]
    rows[7] = "2023-03-13T00:07Z,-60,1"

    summary = read(write("submit,duration_s,gpus\n" + "\n".join(rows))).summary()

    assert (summary["rows"], summary["skipped_by_reason"]) == (29, {"no valid duration (first on line 9)": 1})


@pytest.mark.parametrize("oddity", ["", "\n", "# a note\n", "time,device,gpu_w,spare\n", '1,"a\nb",3,\n', "1,2\n"])
def test_a_large_table_reads_the_same_by_the_fast_path_or_is_left_to_the_slow_one(oddity, monkeypatch):
    monkeypatch.setattr(tables, "_LARGE", 0)
    monkeypatch.setattr(tables, "_SAMPLE", 400)
    rows = "".join(f'{1_700_000_000 + n}, 00{n % 3} ,"{n}.5",\r\n' for n in range(100))
    text = f"Export\r\n\r\ntime,device,gpu_w,spare\r\n{rows}{oddity}{rows}"

    fast = tables.from_large_text(text.encode(), Path("x"))

    assert (fast is None) == bool(oddity)
    if fast:
        pd.testing.assert_frame_equal(
            fast.cells, tables.from_text(text.replace("\r", ""), Path("x")).cells, check_index_type=False
        )
