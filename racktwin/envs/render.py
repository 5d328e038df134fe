"""A picture of a world: one cell for each server, coloured by its hottest GPU."""

import math

import numpy as np
from numpy.typing import NDArray

from racktwin.twin import Twin

_STOPS_C = (20.0, 45.0, 65.0, 87.0)
_COLOURS = np.array([(33, 102, 172), (209, 229, 240), (253, 174, 97), (178, 24, 43)])
_WIDTH = 512


def rack_picture(twin: Twin, world: int) -> NDArray[np.uint8]:
    """Return RGB pixels, from blue at 20 °C to red at 87 °C, with servers in reading order."""
    gpu_c = twin.gpu_c[world]
    columns = math.ceil(math.sqrt(2 * len(gpu_c)))
    cells = np.full((math.ceil(len(gpu_c) / columns) * columns, 3), 255, np.uint8)
    cells[: len(gpu_c)] = np.stack([np.interp(gpu_c, _STOPS_C, channel) for channel in _COLOURS.T], axis=1)
    size = max(_WIDTH // columns, 2)
    pixels = cells.reshape(-1, columns, 3).repeat(size, axis=0).repeat(size, axis=1)
    pixels[::size] = pixels[:, ::size] = 255
    return pixels
