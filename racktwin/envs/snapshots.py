"""Saving an env's arrays and random streams, and writing them back in place.

A twin's buffers are sized for the worst case and run to megabytes, so only the part in use is copied.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.twin import Twin
from racktwin.twin.engine.state.world import OF_A_WORLD, Batch

SavedArrays = list[tuple[str, Any, NDArray]]
"""For each array: its name, the index of the part that was saved, and a copy of that."""

_COUNTED_BY = {
    "inbox": ("sched", "inbox_length"),
    "running": ("jobs", "runs_used"),
    "end_s": ("jobs", "runs_used"),
    "run_class": ("jobs", "runs_used"),
    "allocation": ("jobs", "allocations_used"),
    "completion": ("jobs", "completions"),
    "flow": ("fabric", "flows"),
}
"""Buffers that fill from the front, and the record and field that say how far. Any other is saved whole."""


class EnvState:
    """What `save_state` returns. Only the env that made it, or a copy of that env, can restore it."""

    def __init__(self, owner: UUID, streams: Sequence[np.random.Generator], saved: Any) -> None:
        self._owner, self._saved = owner, saved
        self._streams = [stream.bit_generator.state for stream in streams]

    @staticmethod
    def restore(state: object, owner: UUID, streams: Sequence[np.random.Generator]) -> Any:
        """Check that a state is an env's own, set that env's random streams, and return what else it saved."""
        if not isinstance(state, EnvState):
            raise ConfigError(f"restore_state takes what save_state returned, not a {type(state).__name__}.")
        if state._owner != owner:
            raise ConfigError("This state was saved by another env. Restore it there, or in a copy of that env.")
        for stream, position in zip(streams, state._streams, strict=True):
            stream.bit_generator.state = position
        return state._saved


@cache
def _opaque(size: int) -> np.dtype:
    """Return a type of so many bytes and no fields, since NumPy copies records field by field."""
    return np.dtype((np.void, size))


def save_arrays(holder: Any, names: Iterable[str], in_use: Mapping[str, Any]) -> SavedArrays:
    """Copy these attributes of an object: whole, or the part that `in_use` has an index for."""
    saved = []
    for name in names:
        array, part = getattr(holder, name), in_use.get(name, ...)
        saved.append((name, part, array.view(_opaque(array.itemsize))[part].copy()))
    return saved


def restore_arrays(holder: Any, saved: SavedArrays) -> None:
    """Write saved arrays into an object's own."""
    for name, part, values in saved:
        getattr(holder, name).view(values.dtype)[part] = values


def _queued(state: Batch) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the world of each queued job, and its slot in the queues' rings."""
    queues = state.queues.reshape(-1)
    lengths = queues["length"]
    queue = np.repeat(np.arange(len(queues)), lengths)
    position = np.arange(len(queue)) - (lengths.cumsum() - lengths)[queue]
    slot = queues["first"][queue] + ((queues["head"][queue] + position) & queues["mask"][queue])
    return queue // state.queues.shape[1], slot


def save_twin(twin: Twin) -> SavedArrays:
    """Copy all that a twin's worlds carry between steps, for `restore_arrays(twin.state, ...)`."""
    state = twin.state
    in_use = {
        name: np.s_[:, : getattr(state, record)[field].max(initial=0)] for name, (record, field) in _COUNTED_BY.items()
    }
    return save_arrays(state, OF_A_WORLD, in_use | {"queue": _queued(state)})
