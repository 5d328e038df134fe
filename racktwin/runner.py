"""Running many cases: in this process, on every core through joblib, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from racktwin import __version__
from racktwin.errors import ConfigError, RacktwinError
from racktwin.progress import Progress

__all__ = ["Outcome", "Runner"]

Case = tuple[Any, ...]
_Numbered = Iterator[tuple[int, Case]]
_DIED = "The worker process died, perhaps for lack of memory."
_CONNECT_S, _WORKERS_S = 10, 300


@dataclass(frozen=True)
class Outcome:
    """What came of one case that a `Runner` ran.

    Attributes:
        number: Its position among the cases.
        value: What its function returned.
        error: What it raised instead, if anything.
    """

    number: int
    value: Any = None
    error: Exception | None = None


def _attempt(function: Callable[..., Any], number: int, case: Case) -> Outcome:
    try:
        return Outcome(number, function(*case))
    except Exception as error:
        return Outcome(number, error=error)


def _attempt_copy(version: str, packed: bytes) -> Outcome:
    """Threads of one Dask worker would otherwise share arguments, and find their arrays read-only."""
    import cloudpickle

    if version != __version__:
        raise ConfigError(f"A Dask worker has Racktwin {__version__}, but this is {version}. Install the same there.")
    return _attempt(*cloudpickle.loads(packed))


def _on_cores(function: Callable[..., Any], cases: _Numbered, workers: int) -> Iterator[Outcome]:
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    begun: dict[int, Case] = {}

    def run(some: Iterable[tuple[int, Case]]) -> Iterator[Outcome]:
        def calls() -> Iterator[Any]:
            for number, case in some:
                begun[number] = case
                yield delayed(_attempt)(function, number, case)

        for outcome in Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)(calls()):
            del begun[outcome.number]
            yield outcome

    while True:
        try:
            yield from run(cases)
            return
        except TerminatedWorkerError:
            # One death ends the whole pool. Trying its cases one at a time shows which of them, if any, was to blame.
            for number, case in list(begun.items()):
                try:
                    yield from run([(number, case)])
                except TerminatedWorkerError:
                    del begun[number]
                    yield Outcome(number, error=RacktwinError(_DIED))


def _on_dask(function: Callable[..., Any], cases: _Numbered, address: str) -> Iterator[Outcome]:
    import cloudpickle

    try:
        from distributed import Client, KilledWorker, wait
        from distributed.client import FutureCancelledError
    except ImportError:
        raise ConfigError("--dask needs Dask: pip install 'racktwin[dask]'") from None
    try:
        with Client(address, timeout=_CONNECT_S, set_as_default=True) as client:
            client.wait_for_workers(1, timeout=_WORKERS_S)
            running: dict[Any, int] = {}
            while True:
                room = 2 * max(sum(client.nthreads().values()), 1) - len(running)
                for number, case in islice(cases, max(room, 0)):
                    packed = cloudpickle.dumps((function, number, case))
                    running[client.submit(_attempt_copy, __version__, packed, pure=False)] = number
                if not running:
                    return
                try:
                    done = wait(list(running), _CONNECT_S, "FIRST_COMPLETED").done
                except TimeoutError:
                    client.wait_for_workers(1, timeout=_WORKERS_S)
                    continue
                for future in done:
                    number = running.pop(future)
                    try:
                        yield future.result()
                    except KilledWorker:
                        yield Outcome(number, error=RacktwinError(_DIED))
    except (OSError, FutureCancelledError, ImportError, ValueError) as error:
        if isinstance(error, RacktwinError):
            raise
        raise RacktwinError(
            f"--dask {address}: {error}. It needs a running scheduler, and workers that have Racktwin."
        ) from None


@dataclass(frozen=True)
class Runner:
    """Where many cases run: in this process, on several cores, or on a Dask cluster.

    A case carries all that it needs as its arguments, since a worker may have no disk in common with the caller.

    Attributes:
        workers: Processes on this machine; None takes every core.
        dask: The address of a Dask scheduler to use instead.
    """

    workers: int | None = 1
    dask: str | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise ConfigError(f"There must be at least one worker, not {self.workers}.")

    def each(self, function: Callable[..., Any], cases: Iterable[Case], count: int) -> Iterator[Outcome]:
        """Yield the outcomes of `count` cases as they come. One that fails does not stop the others."""
        from joblib import cpu_count

        workers = self.workers or cpu_count()
        if self.dask and count:
            return _on_dask(function, enumerate(cases), self.dask)
        if workers > 1 and count:
            # With one worker joblib would use this process, which a case could then kill.
            return _on_cores(function, enumerate(cases), min(workers, max(count, 2)))
        return (_attempt(function, number, case) for number, case in enumerate(cases))

    def all(self, function: Callable[..., Any], cases: list[Case], progress: Progress | None = None) -> list[Any]:
        """Return the values in the order of their cases, or raise the first error."""
        values = {}
        for outcome in self.each(function, cases, len(cases)):
            if outcome.error:
                raise outcome.error
            values[outcome.number] = outcome.value
            if progress:
                progress(len(values) / len(cases))
        return [values[number] for number in range(len(cases))]


SERIAL = Runner()
