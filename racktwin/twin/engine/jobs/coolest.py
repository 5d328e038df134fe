"""Finding the coolest servers that have room, without looking at every server for every job."""

import math

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.constants import DYNAMIC_W
from racktwin.twin.engine.jobs.ranking import select_smallest
from racktwin.twin.engine.state.world import World
from racktwin.twin.engine.thermal.halls import server_inlet_c

SEARCHED_WHOLE = 256
"""A site of up to so many servers is searched whole."""


@kernel
def settling_c(w: World, s: int) -> float:
    """Return the mean GPU temperature that a server's inlet and present load lead to.

    The temperature itself is only as fresh as the step, and would send a whole step's jobs to one server.
    """
    server = w.server[s]
    group = w.group[server.group]
    hall, dynamic_w = w.hall[group.hall], server.load[DYNAMIC_W] if server.touched else w.load[DYNAMIC_W, s]
    inlet_c = hall.coolant_c if group.liquid else server_inlet_c(hall, w.warmth[s])
    return inlet_c + group.chip_k_per_w * (group.idle_w + dynamic_w / group.gpus)


@inlined
def _coolest_c(w: World, word: int) -> float:
    if w.coolest_c[word] == -math.inf:
        bits, coolest_c = 0, math.inf
        for row in range(1, MAX_GPUS + 1):
            bits |= int(w.free_index[row, word])
        while bits:
            bit = trailing_zeros(bits)
            coolest_c, bits = min(coolest_c, settling_c(w, (word << 6) + bit)), bits & (-2 << bit) if bit < 63 else 0
        w.coolest_c[word] = coolest_c
    return w.coolest_c[word]


@kernel
def next_coolest_word(w: World, first: int, end: int, last: int, found: int, wanted: int) -> int:
    """Return the word of the index in which to look after word `last`, for servers in [first, end).

    That is -1 once no other word can hold a server that is cooler than the best `wanted` of those in `World.ranked`.
    """
    last_c, best, best_c = w.coolest_c[last] if last >= 0 else -math.inf, -1, math.inf
    if found >= wanted:
        select_smallest(w.ranked, found, wanted)
        best_c = w.ranked[wanted - 1].key
    for word in range(first >> 6, (end + 63) >> 6 if best_c > last_c else 0):
        own_c = _coolest_c(w, word)
        if own_c < best_c and (own_c > last_c or (own_c == last_c and word > last)):
            best, best_c = word, own_c
    return best
