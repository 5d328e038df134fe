"""A task's arithmetic for one step, compiled: a dozen NumPy calls would cost a tenth of a batch's step."""

import math

import numpy as np
from numpy.typing import NDArray

from racktwin.jit import jit_entry
from racktwin.jit.records import Array, Record, Records, parameter
from racktwin.twin.engine.state.meter import Meter

_SECONDS = tuple(Meter.fields).index("seconds")


class Link(Record):
    """An entry, other than zero, of a matrix from the meter's fields to observations or reward terms."""

    field: int = parameter("index", "Its column of the readings")
    output: int = parameter("index", "The observation or term that it adds to")
    weight: float = parameter("by output", "The factor")


def links(matrix: NDArray[np.float64]) -> NDArray:
    """Return a matrix as an array of `Link`."""
    rows = [
        {"field": field, "output": output, "weight": matrix[field, output]} for field, output in np.argwhere(matrix)
    ]
    return Link.from_rows(rows)


@jit_entry
def observe(readings: Array, links: Records[Link], is_rate: Array, offset: Array, limit: float, out: Array) -> None:
    """Fill `out` with clipped observations. Those marked in `is_rate` are per second of the step."""
    for world in range(len(readings)):
        per_s = 1.0 / readings[world, _SECONDS]
        for output in range(len(offset)):
            out[world, output] = -offset[output]
        for link in links:
            out[world, link.output] += (
                link.weight * readings[world, link.field] * (per_s if is_rate[link.output] else 1.0)
            )
        for output in range(len(offset)):
            out[world, output] = min(max(out[world, output], -limit), limit)


@jit_entry
def reward(readings: Array, links: Records[Link], scale: float, out: Array) -> None:
    """Add each term to its row of `out`, and all of them to the last row."""
    for world in range(len(readings)):
        for link in links:
            value = scale * link.weight * readings[world, link.field]
            out[link.output, world] += value
            out[len(out) - 1, world] += value


@jit_entry
def unscale(actions: Array, middle: Array, half: Array, columns: Array, controls: Array) -> bool:
    """Write clipped actions to these columns of `controls`; return False, having written none, if one is NaN."""
    for value in actions.flat:
        if math.isnan(value):
            return False
    for world in range(len(actions)):
        for at in range(len(middle)):
            controls[world, columns[at]] = middle[at] + half[at] * min(max(actions[world, at], -1.0), 1.0)
    return True


@jit_entry
def scale(values: Array, middle: Array, half: Array, limit: float, out: Array) -> None:
    """Fill `out` with scaled and clipped observations."""
    for row in range(len(values)):
        for at in range(len(middle)):
            out[row, at] = min(max((values[row, at] - middle[at]) / half[at], -limit), limit)
