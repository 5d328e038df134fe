"""What the placer knows and remembers. Durations are those on the first site's GPUs."""

from typing import NamedTuple

from racktwin.envs.multisite.state import Place, PlacedJob, PlacerClock, Rules
from racktwin.jit.records import Array, Int16, Int32, Ints, Record, Records, state
from racktwin.twin.codes import MAX_GPUS


class Booking(Record):
    """A job in the placer's hands."""

    job: Int32 = state("index", "Its row in `PlacerState.jobs`; -1 once it has been sent")
    gpus: float = state("GPUs", "Its size")
    work_s: float = state("s", "The work that it truly has left")
    expected_s: float = state("s", "The work that plans assume")
    latest_s: float = state("s", "When it has to be sent")
    origin: Int16 = state("index", "The site where its data is")
    ready_s: float = state("s", "When that data can leave")
    site: Int16 = state("index", "The site that it is booked on, or -1")
    start_s: float = state("s", "Its booked start")
    restarts: Int32 = state("flag", "Whether it resumes from a checkpoint")
    run: Int32 = state("index", "For a job that could be paused, its run at its site")


class Room(Record):
    """The free GPUs in one pool of a site."""

    gpus: int = state("GPUs", "In each server")
    servers: int = state("servers", "Those that jobs may use")
    count: Ints = state("servers", "Those with each number of GPUs free", MAX_GPUS + 1)


class SiteLoad(Record):
    """A site at present."""

    busy_gpus: float = state("GPUs", "In use")
    queued_gpus: float = state("GPUs", "Wanted by its own queue")
    posted: int = state("count", "Orders in its outbox")
    accepts: int = state("count", "Further orders that it can take in this tick")


class PlacerState(NamedTuple):
    """Every array that the placer touches."""

    rules: Records[Rules]
    """Just one."""
    jobs: Records[PlacedJob]
    places: Records[Place]
    forecast: Array
    """Grams that a kWh more of IT is expected to cause, by hour, site and hour ahead."""

    clock: Records[PlacerClock]
    """By world."""
    waiting: Array
    """A `Booking` by world and position."""
    movable: Array
    """The same, for running jobs that could be paused."""
    room: Array
    """A `Room` by world, site and pool."""
    load: Array
    """A `SiteLoad` by world and site."""
    running: Array
    """GPUs that running jobs are expected to hold, by world, site and hour ahead."""
    booked: Array
    """The same, with the bookings added."""
    action: Array
    """The policy's action in its own units, by world, site and `scoring.ACTIONS`."""
    carbon: Array
    """Running sums of `forecast` from this hour, by world and site."""
    price: Array
    """Running sums of the grams that the action charges for a GPU-hour, likewise."""
    outbox: Array
    """A `RemoteJob` by site, world and position."""
