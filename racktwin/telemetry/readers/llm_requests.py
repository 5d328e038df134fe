"""A trace of requests to a language model, as the figures that a plan needs."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.readers.detect import read_table
from racktwin.telemetry.readers.parsing.columns import Columns, read_map
from racktwin.telemetry.readers.result import Reading

PEAK_WINDOW_S = 60.0


def read_requests(path: Path, map: Iterable[str] | Mapping[str, str] = ()) -> tuple[dict[str, float], list[str]]:
    """Return the mean rate, that of the busiest minute and the token counts, with an account of the reading."""
    columns = Columns(read_table(path), read_map(map), "UTC")
    if (times := columns.times("time", events=True)) is None:
        raise columns.missing("time")
    frame = pd.DataFrame({"time": times.utc})
    for name in ("prompt_tokens", "output_tokens"):
        if (found := columns.number(name)) is None:
            raise columns.missing(name)
        frame[name] = found[0].where(found[0] >= 0)
    reading = Reading(path, "requests", "table", frame, columns.used, dict(columns.table.skipped), columns.notes)
    reading.skip_bad(frame.isna().any(axis=1), "no valid time or token count")
    frame = reading.finish().frame
    seconds = (frame["time"] - frame["time"].iloc[0]).dt.total_seconds().to_numpy()
    prompts, outputs = frame["prompt_tokens"], frame["output_tokens"]
    if not (seconds[-1] > 0 and prompts.any() and outputs.any()):
        raise InputError(f"{path}: a trace needs requests with tokens, at two or more times.")
    rate = (len(frame) - 1) / seconds[-1]
    busiest = (np.searchsorted(seconds, seconds + PEAK_WINDOW_S) - np.arange(len(frame))).max()
    figures = {
        "rate": rate,
        "peak_rate": max(busiest / PEAK_WINDOW_S, rate),
        "prompt_tokens": max(prompts.mean(), 1.0),
        "prompt_cv": prompts.std(ddof=0) / prompts.mean(),
        "output_tokens": max(outputs.mean(), 1.0),
        # A long answer stays in the batch for longer, so its context counts for more.
        "context_tokens": max(np.average(prompts + outputs / 2, weights=outputs), 1.0),
    }
    account = [f"{len(frame):,} requests in {seconds[-1] / 3600:,.2f} h", *reading.account()]
    return {name: float(value) for name, value in figures.items()}, account
