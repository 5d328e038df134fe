"""One table, written in random mixes of layouts, units, zones and labels, is read back the same or is refused."""

import gzip
import io
import json
import random
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.telemetry import read

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Sydney"]
STARTS = [
    "2024-06-16 22:00",
    "2024-10-26 12:00",
    "2024-03-30 12:00",
    "2024-11-02 18:00",
    "2024-03-09 18:00",
    "2024-01-02 00:00",
]
"""Some lie a day before a change of clocks, and one has days that could be months."""
UNITS = {
    "it_kw": ("IT power", {"kW": (1, 0), "W": (1e3, 0), "MW": (1e-3, 0)}, (200, 900)),
    "gpu_w": ("power.draw", {"W": (1, 0), "kW": (1e-3, 0)}, (70, 700)),
    "dry_bulb_c": ("Temperature", {"°C": (1, 0), "°F": (1.8, 32), "K": (1, 273.15)}, (-5, 35)),
    "carbon_g_per_kwh": (
        "Carbon intensity",
        {"g/kWh": (1, 0), "kg/kWh": (1e-3, 0), "lb/MWh": (2.20462262, 0), "t/MWh": (1e-3, 0)},
        (20, 800),
    ),
    "price_per_mwh": ("Price", {"EUR/MWh": (1, 0), "€/kWh": (1e-3, 0), "ct/kWh": (0.1, 0)}, (-20, 300)),
}


def time_columns(rng, times, step, zone):
    """Return the columns that state the times, in one of the ways that exports do."""
    local, ends = times.tz_convert(ZoneInfo(zone)), (times + step).tz_convert(ZoneInfo(zone))
    date = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d-%b-%Y", "%Y/%m/%d"])
    clock = rng.choice(["%H:%M", "%H:%M:%S", "%I:%M:%S %p"])
    both = f"{date} {clock}"
    forms = [
        {"time": times.strftime("%Y-%m-%dT%H:%M:%SZ")},
        {"timestamp": [time.isoformat() for time in local]},
        {"timestamp": times.as_unit(rng.choice(["s", "ms", "us", "ns"])).asi8.astype(str)},
        {"Time": local.strftime(both)},
        {"Time": local.strftime(f"{both} %Z")},
        {"Time": times.strftime(f"{both} UTC")},
        {"Time (UTC)": times.strftime(both)},
        {"Date": local.strftime(date), "Time": local.strftime(clock)},
        {"time": local.strftime(f"{date} %H:%M - ") + ends.strftime(f"{date} %H:%M")},
        {"time": local.strftime(f"{date} %H:%M-") + ends.strftime("%H:%M")},
        {"Interval End": ends.strftime(both)},
    ]
    return rng.choice(forms)


def value_columns(rng, column, values, comma):
    name, units, _ = UNITS[column]

    def text(value, unit):
        return (
            f"{value * units[unit][0] + units[unit][1]:.7f}".rstrip("0").rstrip(".").replace(".", "," if comma else ".")
        )

    unit, mixed = rng.choice(list(units)), [rng.choice(list(units)) for _ in values]
    plain = [text(value, unit) for value in values]
    forms = [{f"{name} ({unit})": plain}, {f"{name} [{unit}]": plain}, {name: [f"{cell} {unit}" for cell in plain]}]
    forms.append({name: [f"{text(value, own)} {own}" for value, own in zip(values, mixed, strict=True)]})
    forms.append({name: plain, "Unit": [unit] * len(plain)})
    if column in ("it_kw", "gpu_w"):
        forms.append({"metric": [name] * len(plain), "value": plain, "unit": [unit] * len(plain)})
    return rng.choice(forms)


def saved(rng, cells, comma):
    form = rng.choice(["text"] * 5 + ["parquet", "json", "excel"] * (not comma))
    if form == "json":
        return json.dumps(cells.to_dict("records")).encode()
    if form != "text":
        getattr(cells, f"to_{form}")(buffer := io.BytesIO(), index=False)
        return buffer.getvalue()
    text = cells.to_csv(
        index=False, sep=rng.choice(";\t" if comma else ",;\t"), lineterminator=rng.choice(["\n", "\r\n"])
    )
    raw = (rng.choice(["", "Exported by the meter\n\n"]) + text).encode(
        rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    )
    return gzip.compress(raw) if rng.random() < 0.2 else raw


def case(seed):
    """Return a file's bytes, the options to read it with, and the true frame."""
    rng = random.Random(seed)
    column, zone, comma = rng.choice(list(UNITS)), rng.choice(ZONES), rng.random() < 0.3
    step, devices = pd.Timedelta(minutes=rng.choice([15, 30, 60])), rng.choice([1, 3]) if column.endswith("w") else 1
    times = pd.date_range(rng.choice(STARTS), periods=pd.Timedelta(hours=50) // step, freq=step, tz="UTC").repeat(
        devices
    )
    values = [round(rng.uniform(*UNITS[column][2]), 1) for _ in times]
    names = [f"d{at % devices}" for at in range(len(times))]
    cells = pd.DataFrame(time_columns(rng, times, step, zone) | value_columns(rng, column, values, comma))
    options = {"tz": zone, "map": {"time": "Interval End"} if "Interval End" in cells else {}}
    if devices > 1:
        cells.insert(rng.randrange(cells.shape[1]), rng.choice(["device", "uuid", "host", "Panel", "circuit"]), names)
    if column == "dry_bulb_c":
        cells["humidity (%)"] = "50"
    true = pd.DataFrame({"time": times, column: values})
    if rng.random() < 0.15:
        cells = cells.iloc[::-1]
    return saved(rng, cells, comma), options, true


@pytest.mark.parametrize("first", range(0, 500, 100))
@pytest.mark.slow
def test_the_same_frame_or_a_refusal_and_never_another_value(write, first):
    refused = []
    for seed in range(first, first + 100):
        raw, options, true = case(seed)
        try:
            frame = read(write(raw), **options).frame
        except InputError as error:
            refused.append((seed, str(error)))
            continue
        column = true.columns[1]
        assert column in frame and frame["time"].tolist() == true["time"].tolist(), seed
        assert frame[column].tolist() == pytest.approx(true[column].tolist(), abs=0.01), seed

    assert len(refused) < 25 and all("the day or the month first" in text for _, text in refused), refused
