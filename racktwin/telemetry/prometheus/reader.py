"""Reading telemetry from Prometheus: which queries to ask for each window of time."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from racktwin.errors import InputError
from racktwin.telemetry.measured.labelled import split_labels
from racktwin.telemetry.measured.mapping import Map
from racktwin.telemetry.prometheus.client import Prometheus, selector
from racktwin.telemetry.pulling.puller import USUAL_EVERY_S, Aggregation, Points, Puller, Window
from racktwin.telemetry.pulling.retries import retried

_MOST_STEPS = 10_000
"""Prometheus refuses more than 11,000 points in a series."""
_FUNCTIONS = {"mean": "avg_over_time", "last": "last_over_time", "max": "max_over_time"}


def _stepped(one: Points, aggregation: Aggregation, step_us: int) -> Points:
    """Do here what the server does for a step's readings."""
    possible = (one.values >= aggregation.low) & (one.values <= aggregation.high)
    steps = pd.Series(one.values[possible]).groupby(one.times_us[possible] // step_us * step_us)
    values = steps.agg(aggregation.how)
    return one._replace(times_us=values.index.to_numpy(), values=values.to_numpy(), counts=steps.size().to_numpy())


class PrometheusPuller(Puller):
    """By default it reads 5-minute means."""

    format = "Prometheus"

    def __init__(self, server: Prometheus, mapping: Map, every_s: int | None = None) -> None:
        super().__init__(server, mapping, USUAL_EVERY_S if every_s is None else every_s)
        # VictoriaMetrics lists only recent names unless it is given a start.
        names = retried(lambda: server.get("label/__name__/values", start="1"))
        self.server = server
        self.metrics = {
            name: self._aggregation(name, "value") for name in names if self.gatherer.candidates(name, "value")
        }
        self.gatherer.ignored.update(name for name in names if name not in self.metrics)
        if not self.metrics:
            raise self._nothing_known("METRIC") if names else InputError(f"{server}: the server holds no series.")

    def _samples(self, name: str, start_ms: int, stop_ms: int) -> Iterator[Points]:
        """Yield every sample. Servers differ on whether a range has its first moment, so it is cut here."""
        for labels, rows in self.server.series(f"{selector(name)}[{stop_ms - start_ms + 1}ms]", stop_ms):
            times_ms = np.rint(rows[:, 0])
            kept = (times_ms >= start_ms) & (times_ms < stop_ms) & np.isfinite(rows[:, 1])
            labels.pop("__name__", None)
            yield Points(name, "value", labels, 1000 * times_ms[kept].astype(np.int64), rows[kept, 1])

    def _by_server(
        self, name: str, aggregation: Aggregation, start_ms: int, stop_ms: int, step_s: int
    ) -> list[Points] | None:
        """Return the server's value for each step, or None if one is spoilt by a reading that is not possible."""
        ranged, steps = f"{selector(name)}[{step_s}s]", (stop_ms - start_ms) // (1000 * step_s)

        def ask(query: str) -> dict[frozenset[tuple[str, str]], np.ndarray]:
            found = self.server.series(query, stop_ms - 1, steps, step_s)
            return {frozenset(item for item in labels.items() if item[0] != "__name__"): rows for labels, rows in found}

        outside = f"max_over_time({ranged}) > {aggregation.high:f} or min_over_time({ranged}) < {aggregation.low:f}"
        if aggregation.how == "mean" and ask(outside):
            return None
        values, counts = ask(f"{_FUNCTIONS[aggregation.how]}({ranged})"), ask(f"count_over_time({ranged}) > 0")
        found = []
        for labels, rows in values.items():
            counted = counts.get(labels, rows[:0])
            # VictoriaMetrics carries a value on into a step that has no sample.
            _, own, theirs = np.intersect1d(rows[:, 0], counted[:, 0], return_indices=True)
            if not np.isfinite(rows[own, 1]).all():
                return None
            times_us = 1000 * (np.rint(rows[own, 0]).astype(np.int64) + 1 - 1000 * step_s)
            found.append(Points(name, "value", dict(labels), times_us, rows[own, 1], counted[theirs, 1]))
        return found

    def _window(self, start_us: int, stop_us: int) -> Window:
        window, step_s = Window(), self.every_s or 0
        start_ms, stop_ms = math.ceil(start_us / 1000), math.ceil(stop_us / 1000)
        whole_steps = step_s and not (start_ms % (1000 * step_s) or stop_ms % (1000 * step_s))
        by_server = whole_steps and stop_ms - start_ms <= 1000 * step_s * _MOST_STEPS
        for name, aggregation in self.metrics.items():
            found = self._by_server(name, aggregation, start_ms, stop_ms, step_s) if by_server else None
            if found is None:
                found = samples = list(self._samples(name, start_ms, stop_ms))
                if step_s:
                    found = [_stepped(one, aggregation, 10**6 * step_s) for one in samples]
                    kept = sum(np.sum(one.counts) for one in found if one.counts is not None)
                    window.rejected[name] = sum(len(one.values) for one in samples) - int(kept)
            window.series += found
        return window


def hourly_means(server: Prometheus, name: str, start: pd.Timestamp, end: pd.Timestamp) -> pd.Series:
    """Return the means by hour of a metric, which must be one series."""
    last = end.floor("h") + pd.Timedelta(hours=1)
    ranged, hours = f"{selector(*split_labels(name))}[1h]", (last - start.floor("h")) // pd.Timedelta(hours=1)
    query = f"avg_over_time({ranged}) and count_over_time({ranged}) > 0"
    found = retried(lambda: server.series(query, last.value // 10**6 - 1, hours, 3600))
    times_ms, values = np.concatenate([np.empty((0, 2)), *(rows for _, rows in found)]).T
    means = pd.Series(values, pd.to_datetime(np.rint(times_ms) + 1 - 3_600_000, unit="ms", utc=True).as_unit("us"))
    if means.groupby(level=0).nunique().gt(1).mean() > 0.1:
        raise InputError(f"{server}: {name} is several series, such as {found[0][0]}. Map one: METRIC{{LABEL=VALUE}}.")
    return means.groupby(level=0).mean()
