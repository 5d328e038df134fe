"""A scenario of Philly's jobs on sites with real weather and grids, which several benchmarks share."""

import os
from pathlib import Path

DATA = Path(os.environ["RACKTWIN_DATA"]).resolve()
ZONES = {"texas": "US-TEX-ERCO", "pjm": "US-MIDA-PJM", "germany": "DE-LU"}


def write_scenario(path, start, days, *, zones=ZONES, preset="hybrid-40kw", load=0.7, changes="{}"):
    """Write it to `path`, and return that. `zones` has each site's grid by its name, and `changes` is their `set`.

    The files of 2022 are always given, so that a later start has a past to forecast from.
    """
    years = range(2022, int(start[:4]) + 1)
    lines = [f"start = {start}", f"days = {days}", "[jobs]", f"file = '{DATA}/jobs/philly.csv.gz'", f"load = {load}"]
    for name, zone in zones.items():
        lines += ["[[sites]]", f"name = '{name}'", f"site = '{preset}'", f"set = {changes}"]
        for kind, pattern in (("weather", "open-meteo_{}_{}.json"), ("carbon", "{}_{}_hourly.csv")):
            lines.append(f"{kind} = {[str(DATA / kind / pattern.format(zone, year)) for year in years]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))
    return path
