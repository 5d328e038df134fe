"""A batch of worlds cut into parts, which threads step side by side. Kernels release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.jit import DirectCall
from racktwin.twin import active_jobs
from racktwin.twin.engine.state.world import Batch, part_of
from racktwin.twin.engine.step import STEP, run_worlds
from racktwin.twin.run_times import RunTimeHistory

_SERVERS_A_THREAD = 4096
"""With fewer servers in its worlds than this, a thread takes longer to wake than to step them."""
_MOST_THREADS = 256
_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Set how many threads may step a batch of worlds in this process. Results do not depend on it.

    Args:
        count: From 1. None is the default: `RACKTWIN_THREADS`, or else `OMP_NUM_THREADS`, which joblib and Dask set for
            their workers, or else the cores that the process may use. A small batch takes fewer.
    """
    global _chosen
    if count is not None and not (isinstance(count, int) and count >= 1):
        raise ConfigError(f"The number of threads is a whole number from 1, or None, not {count!r}.")
    _chosen = count


@cache
def _default_threads() -> int:
    own, of_openmp = os.environ.get("RACKTWIN_THREADS", ""), os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if own and not (own.isdecimal() and int(own)):
        raise ConfigError(f"RACKTWIN_THREADS is a whole number from 1, not {own!r}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return next((int(text) for text in (own, of_openmp) if text.isdecimal() and int(text)), cores)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so gets a pool of its own."""
    return ThreadPoolExecutor(_MOST_THREADS, "racktwin")


def side_by_side(work: Callable[[Any], object], parts: list[Any]) -> None:
    """Call `work` with each part: the first in this thread, and the others in threads of their own."""
    if len(parts) == 1:
        work(parts[0])
        return
    others = [_pool(os.getpid()).submit(work, part) for part in parts[1:]]
    try:
        work(parts[0])
    finally:
        wait(others)
    for other in others:
        other.result()


def worlds_by_thread(state: Batch) -> list[slice]:
    """Return the worlds of each thread that a batch is worth."""
    worlds = len(state.clock)
    most = min(max(state.server.size // _SERVERS_A_THREAD, 1), worlds, _MOST_THREADS)
    count = 1 if most == 1 else min(most, _chosen or _default_threads())
    return [slice(worlds * at // count, worlds * (at + 1) // count) for at in range(count)]


class Part:
    """Some `rows` of a batch, as a batch whose `worlds` count from 0, and the entry points that work on it."""

    def __init__(self, state: Batch, rows: slice) -> None:
        self.state, self.rows, self.worlds = state, rows, np.arange(len(state.clock))
        self.run_worlds, self.read_headroom = DirectCall(run_worlds), DirectCall(active_jobs.read_headroom)
        self._read_jobs, self._write = DirectCall(active_jobs.read_jobs), DirectCall(active_jobs.write_decisions)
        self._prediction: tuple[NDArray, NDArray] | None = None
        self._meter = state.meter.view(np.uint8)

    def step(self, step_s: float) -> None:
        """Clear the meter, and take a step."""
        self._meter.fill(0)
        self.run_worlds(self.state, self.worlds, STEP, step_s)

    def run_into(self, readings: NDArray, mode: int, step_s: float) -> None:
        """Run with these readings, by world and step, in place of the meter."""
        run_worlds(self.state._replace(meter=readings), self.worlds, mode, step_s)

    def read_jobs(self, history: RunTimeHistory, table: NDArray) -> None:
        table.view(np.uint8).fill(0)
        self._prediction = self._prediction or active_jobs.prediction_scratch(history)
        self._read_jobs(self.state, history, *self._prediction, np.empty(table.shape[1], np.int64), table)

    def write_decisions(self, decisions: NDArray, margins: NDArray, max_wait_s: float) -> None:
        self._write(self.state, np.empty(decisions.shape[2], np.int64), decisions, margins, max_wait_s)


class BatchParts:
    """The parts of a twin's state. They view it, so they are made anew when it is replaced, copied or unpickled."""

    def __init__(self) -> None:
        self._whole: Part | None = None
        self._parts: list[Part] = []
        self._threads = _chosen

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchParts, ()

    def whole(self, state: Batch) -> Part:
        """Return all worlds as one part."""
        if self._whole is None or self._whole.state is not state:
            self._whole, self._parts = Part(state, slice(0, len(state.clock))), []
        return self._whole

    def split(self, state: Batch, rows: list[slice] | None = None) -> list[Part]:
        """Return a part for each of these `rows` of worlds, or else for each thread."""
        whole = self.whole(state)
        if not self._parts or self._threads != _chosen or (rows and rows != [part.rows for part in self._parts]):
            rows, self._threads = rows or worlds_by_thread(state), _chosen
            self._parts = [Part(part_of(state, one), one) for one in rows] if len(rows) > 1 else [whole]
        return self._parts

    def each(self, state: Batch, work: Callable[[Part], object]) -> None:
        """Call `work` for each part, side by side."""
        side_by_side(work, self.split(state))
