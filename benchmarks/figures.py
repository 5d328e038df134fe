"""The table in docs/results.md of the three designs on real weather.

    RACKTWIN_DATA=... python benchmarks/figures.py

The folder holds weather/open-meteo_ZONE_YEAR.json.
"""

import os
from pathlib import Path

from racktwin.report import tables
from racktwin.telemetry import load_scenario
from racktwin.twin import PRESETS, simulate

DATA = Path(os.environ["RACKTWIN_DATA"])
ZONES = {"Toronto": "CA-ON", "Frankfurt": "DE-LU", "Dallas": "US-TEX-ERCO", "Singapore": "SG"}
GOOD_LIQUID = Path(__file__).parent.parent / "examples/good-liquid.toml"


def weather(city, year):
    return DATA / f"weather/open-meteo_{ZONES[city]}_{year}.json"


def show(table):
    for row in (table.columns, ["-"] * len(table.columns), *table.rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def designs():
    rows = []
    for source in (*PRESETS[:3], GOOD_LIQUID):
        options = {"it_load": 0.8, "start": "2023-01-01", "days": 365}
        years = [
            simulate(*load_scenario(source, weather=weather(city, 2023), **options).only()).summary for city in ZONES
        ]
        rows.append([years[0]["site"], *(f"{s['facility_kwh'] / 1e3:,.0f} ({s['pue']:.3f})" for s in years)])
    show(tables.Table(["MWh (PUE)", *ZONES], rows))


if __name__ == "__main__":
    designs()
