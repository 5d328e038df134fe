"""All that the choice of a site and a start depends on. An env has one for each world, and the service has one."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.jit.records import Array, Int16, Int32, Record, Records, parameter, scratch, state

AHEAD_H = 96
"""Hours that are forecast. Prices go on past them by repeating their last day."""
QUANTILES = 4
LONG_S = 48 * 3600.0
"""Jobs with a limit from this on use a different share of it, since many of them ask for the most that is allowed."""
PRICE_EDGES_H = (*range(0, 49, 3), 72, 96)
SPAN_PRICES = tuple(f"price_{first}_{end}h" for first, end in pairwise(PRICE_EDGES_H))
ACTIONS = (
    "carbon_weight", "delay_price", "short_delay_price", "last_minute_price",
    "scarcity", "scarce_below", "crowding_price", "price", *SPAN_PRICES,
)  # fmt: skip
"""One site's action, in the order of the columns that the next lines name."""
CARBON_WEIGHT, DELAY_PRICE, SHORT_DELAY_PRICE, LAST_MINUTE_PRICE = range(4)
SCARCITY, SCARCE_BELOW, CROWDING, PRICE, FIRST_PRICE = range(4, 9)


class PoolSize(Record):
    """A site's GPUs of one type."""

    site: int = parameter("index", "Its site")
    milli_gpus: int = parameter("GPUs/1000", "Its size")


class PricedSite(Record):
    """What the prices of a site's GPUs are scaled by."""

    gpus: float = parameter("GPUs", "Its size")
    job_kw: float = state("kW", "What a GPU of a typical job adds to the IT")
    unpriced_gpu_h: float = state("GPU·h", "Booked or released since the prices were set")


class Reservation(Record):
    """GPUs that are set aside for a span of time."""

    start_s: float = state("s", "From when")
    end_s: float = state("s", "Until when")
    milli_gpus: Int32 = state("GPUs/1000", "How many; 0 where there is no reservation")
    pool: Int16 = state("index", "Where")
    certain: Int16 = state("flag", "Whether they will be used to the end, which a time limit seldom is")


class Option(Record):
    """One way to run a job: on a pool, and at some cap. Choosing gives it a start."""

    pool: int = parameter("index", "Where")
    milli_gpus: int = parameter("GPUs/1000", "The job's size")
    ready_s: float = parameter("s", "Its first possible start")
    latest_s: float = parameter("s", "Its last")
    seconds: float = parameter("s", "The time limit that it needs here")
    done_s: float = parameter("s", "How long it has run already")
    gpu_h: float = parameter("GPU·h", "Its size, the same for all of a job's options; scores are for each of these")
    it_kw: float = parameter("kW", "What it adds to the IT")
    moving: float = parameter("g", "What moving its data causes, in thousandths of the objective's unit")
    unadvised: int = parameter("flag", "Whether the job could run like this without advice")
    offered: int = parameter("code", "One of NEVER, ALWAYS and OTHERWISE")

    start_s: float = scratch("s", "The best start")
    score: float = scratch("g/GPU·h", "Its score, which is infinite if there is no start")
    second_s: float = scratch("s", "The best start that is well apart from that one, if asked for")
    second_score: float = scratch("g/GPU·h", "Its score")


NEVER, ALWAYS, OTHERWISE = range(3)
"""When an option may be chosen. The last is: if the one before it has no start."""


class Schedule(NamedTuple):
    """All but `pools` are by world. Hours count from `origin_s`, and each has the same number of slots."""

    pools: Records[PoolSize]
    sites: Array
    """A `PricedSite` for each site."""
    origin_s: Array
    """When the present hour began."""
    whole: Array
    """Thousandths of a GPU that are reserved throughout an hour, by pool and hour."""
    slots: Array
    """Those that are reserved on top of them, by pool and slot. A slot that is partly taken is taken."""
    peak: Array
    """The most of `slots`, by pool and hour."""
    shares: Array
    """What `usage.used_shares` gives."""
    use: Array
    """The change in the GPUs that are expected to be in use, by site, start before the origin or after it, and hour."""
    action: Array
    """The policy's action in its own units, by site and `ACTIONS`."""
    carbon: Array
    """Running sums of the grams that a kWh more of IT is expected to cause, by site and hour."""
    clean: Array
    """The grams that a typical job's GPU saves in a clean hour, by site and hour."""
    price: Array
    """Running sums of the grams that the action charges for a GPU-hour, by site and hour."""


def empty_schedule(
    worlds: int, sites: ArrayLike, milli_gpus: ArrayLike, hours: int, slots: int, priced_h: int
) -> Schedule:
    """Return a schedule of so many hours, of so many slots each. `sites` and `milli_gpus` are those of each pool."""
    pools = PoolSize.array(np.size(sites))
    pools["site"], pools["milli_gpus"] = sites, milli_gpus
    gpus = np.bincount(pools["site"], pools["milli_gpus"]) / 1000.0
    by_site, by_pool = (worlds, len(gpus)), (worlds, len(pools))
    priced = PricedSite.array(by_site)
    priced["gpus"] = gpus
    return Schedule(
        pools=pools,
        sites=priced,
        origin_s=np.zeros(worlds),
        whole=np.zeros((*by_pool, hours), np.int64),
        slots=np.zeros((*by_pool, hours * slots), np.int64),
        peak=np.zeros((*by_pool, hours), np.int64),
        shares=np.ones((worlds, 2, QUANTILES)),
        use=np.zeros((*by_site, 2, AHEAD_H + 2)),
        action=np.zeros((*by_site, len(ACTIONS))),
        carbon=np.zeros((*by_site, priced_h + 1)),
        clean=np.zeros((*by_site, AHEAD_H)),
        price=np.zeros((*by_site, priced_h + 1)),
    )


def expected_gpus(schedule: Schedule) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the GPUs that running jobs are expected to hold, and with them the booked, by world, site and hour."""
    use = schedule.use[..., :AHEAD_H].cumsum(axis=3)
    return use[:, :, 0], use[:, :, 0] + use[:, :, 1]
