"""The scores of a job's starts on one pool. They are compiled, since a request weighs about a hundred."""

import math

from racktwin.jit import inlined, jit_entry
from racktwin.jit.records import Array
from racktwin.twin.physics.curves import area_over

Terms = tuple[float, float, float, float, float, float, float, float, float]
"""When the curves begin, the present, the job's hours and kW, and what moving its data causes; then the weights of
what it causes, of the price of its GPUs, of an hour's wait, and of an hour's wait times what it causes."""

_APART_S = 3 * 3600.0


@inlined
def _caused(start_s: float, sums: Array, terms: Terms) -> float:
    return terms[3] * area_over(sums, (start_s - terms[0]) / 3600.0, terms[2]) + terms[4]


@jit_entry
def caused(start_s: float, sums: Array, terms: Terms) -> float:
    """Return the objective of a job that runs to its limit, in thousandths of its unit."""
    return _caused(start_s, sums, terms)


@jit_entry
def two_best(
    starts_s: Array, sums: Array, prices: Array, used: Array, terms: Terms, most: float
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the score and time of the best start that causes no more than `most`, and of the best well apart from it.

    A start is scored over the `used` shares of the job's time. A score is infinite where there is no such start.
    """
    origin_s, now_s, hours, it_kw, moving, of_caused, of_price, of_wait, of_both = terms
    best = second = (math.inf, -math.inf)
    for _ in range(2):
        best, second = second, (math.inf, -math.inf)
        for start_s in starts_s:
            if abs(start_s - best[1]) < _APART_S or _caused(start_s, sums, terms) > most:
                continue
            first_h, value, price, whole = (start_s - origin_s) / 3600.0, 0.0, 0.0, 0.0
            for share in used:
                value += it_kw * area_over(sums, first_h, share * hours) + moving
                price += area_over(prices, first_h, share * hours)
                whole += share
            wait = of_wait + of_both * abs(value / whole)
            score = (of_caused * value + of_price * price) / whole + wait * (start_s - now_s) / 3600.0
            if score < second[0]:
                second = (score, start_s)
    return best, second
