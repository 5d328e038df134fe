"""A task's arithmetic for one step, compiled: a dozen NumPy calls would cost a tenth of a batch's step."""

import math

import numpy as np
from numpy.typing import NDArray

from racktwin.jit import jit_entry
from racktwin.jit.records import Record

_LINK = np.dtype([("field", "i8"), ("output", "i8"), ("weight", "f8")])


def links(matrix: NDArray[np.float64]) -> NDArray:
    """Return the entries that are not zero, of a matrix from meter fields to outputs."""
    return np.array([(field, output, matrix[field, output]) for field, output in np.argwhere(matrix)], _LINK)


@jit_entry
def observe(readings: Record, links: Record, levels: int, offset: Record, limit: float, out: Record) -> None:
    """Fill `out` with clipped observations. Those after the first `levels` are per second of the step."""
    for world in range(len(readings)):
        per_s = 1.0 / readings[world, 0]
        for output in range(len(offset)):
            out[world, output] = -offset[output]
        for link in links:
            out[world, link.output] += (
                link.weight * readings[world, link.field] * (per_s if link.output >= levels else 1.0)
            )
        for output in range(len(offset)):
            out[world, output] = min(max(out[world, output], -limit), limit)


@jit_entry
def reward(readings: Record, links: Record, scale: float, out: Record) -> None:
    """Add each term to its row of `out`, and all of them to the last row."""
    for world in range(len(readings)):
        for link in links:
            value = scale * link.weight * readings[world, link.field]
            out[link.output, world] += value
            out[len(out) - 1, world] += value


@jit_entry
def unscale(actions: Record, middle: Record, half: Record, controls: Record) -> bool:
    """Write clipped actions to the first columns of `controls`; return False, having written none, if one is NaN."""
    for value in actions.flat:
        if math.isnan(value):
            return False
    for world in range(len(actions)):
        for at in range(len(middle)):
            controls[world, at] = middle[at] + half[at] * min(max(actions[world, at], -1.0), 1.0)
    return True


@jit_entry
def scale(values: Record, middle: Record, half: Record, limit: float, out: Record) -> None:
    """Fill `out` with scaled and clipped observations."""
    for row in range(len(values)):
        for at in range(len(middle)):
            out[row, at] = min(max((values[row, at] - middle[at]) / half[at], -limit), limit)
