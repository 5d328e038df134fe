"""The event log, and random draws that do not depend on what a controller does."""

import math

import numpy as np

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.state.world import World

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_A = np.uint64(0xBF58476D1CE4E5B9)
_MIX_B = np.uint64(0x94D049BB133111EB)


@inlined
def log(w: World, what: int, subject: int, value: float) -> None:
    """Note an event. `log_length` counts on past a full log, so that a reader can tell."""
    clock = w.clock
    if clock.log_length < len(w.log):
        entry = w.log[clock.log_length]
        entry.time_s, entry.what, entry.subject, entry.value = clock.now_s, what, subject, value
    clock.log_length += 1


@inlined
def _mixed(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_A
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_B
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(seed: np.uint64, stream: int, count: int) -> float:
    """Return draw number `count` of a stream, strictly between 0 and 1 (SplitMix64, by counter)."""
    origin = _mixed(_mixed(np.uint64(seed) + _GOLDEN) + np.uint64(stream + 1) * _GOLDEN)
    return (float(_mixed(origin + np.uint64(count + 1) * _GOLDEN) >> np.uint64(12)) + 0.5) / 2.0**52


@inlined
def wait_s(draw: float, per_s: float) -> float:
    """Turn a uniform draw into the wait for an event that comes at a constant rate."""
    return -math.log(draw) / per_s if per_s > 0.0 else math.inf
