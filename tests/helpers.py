from pathlib import Path

import pandas as pd

from racktwin.config import overridden
from racktwin.twin import Inputs, Site, Twin, load_site, meter, simulate

ROOT = Path(__file__).parent.parent


def small_site(servers=4, gpus=8, **settings):
    """H100 servers on air, one to a rack. Keyword names use __ for the dots of a site key."""
    table = {
        "servers": {"box": {"like": "8x-h100", "gpus": gpus}},
        "racks": [{"server": "box", "servers": servers, "per_rack": 1}],
    }
    return Site.model_validate(overridden(table, dotted(settings)))


def preset(name, /, **settings):
    return load_site(name, dotted(settings))


def dotted(settings):
    return {key.replace("__", "."): value for key, value in settings.items()}


def job_table(*rows, **columns):
    """Rows are (submit_s, duration_s, gpus), with limit_s as an optional fourth."""
    names = ["submit_s", "duration_s", "gpus", "limit_s"][: len(rows[0])]
    return pd.DataFrame(rows, columns=names, dtype=float).assign(**columns)


def schedule(site, jobs, days=1, step_s=300, **inputs):
    """Return the job table of a run, with starts and ends in seconds and in the order given."""
    run = simulate(site, Inputs.build(days, jobs=jobs, **inputs), step_s=step_s)
    table = run.jobs.assign(order=run.jobs["id"].astype(int)).sort_values("order")
    seconds = {f"{name}_s": (table[name] - run.inputs.start).dt.total_seconds() for name in ("start", "end")}
    return table.assign(**seconds)


def settled(site, controls=None, it_load=0.8, **weather):
    """Return an hour's totals, and the twin, after a day at a fixed load in fixed weather."""
    twin = Twin(site, Inputs.build(2, it_load=it_load, **weather))
    twin.set(**(controls or {}))
    twin.step(86_400)
    return meter.totals(twin.step(3600)), twin
