"""What the placer knows and remembers. Durations are those on the first site's GPUs."""

from typing import NamedTuple

from racktwin.jit.records import Array, Int16, Int32, Ints, Record, Records, parameter, state
from racktwin.twin.codes import MAX_GPUS


class PlacedJob(Record):
    """A job of any site's trace."""

    submit_s: float = parameter("s", "When it arrives")
    latest_s: float = parameter("s", "Its latest start")
    work_s: float = parameter("s", "Its true run time, which no plan may use")
    expected_s: float = parameter("s", "The run time that plans assume")
    limit_s: float = parameter("s", "Its requested time")
    demand: float = parameter("share", "Its GPUs' draw, from idle to TDP")
    data_gb: float = parameter("GB", "Data that must move with it")
    gpus: float = parameter("GPUs", "Its size")
    milli_gpus: int = parameter("GPUs/1000", "The same")
    home: int = parameter("index", "The site that it is submitted at")
    allowed: int = parameter("bits", "The sites that it may run on")
    flexible: int = parameter("flag", "Whether it may wait")
    earlier_longer: int = parameter("index", "The nearest earlier job that would end later if neither waited")


class Place(Record):
    """A site, as somewhere to run a job."""

    gpus: float = parameter("GPUs", "Its size")
    pools: int = parameter("count", "Its types of server")
    speed: float = parameter("ratio", "Its GPUs' speed over the first site's")
    gpu_kw: float = parameter("kW", "What a job adds to the IT for each GPU that it holds")
    range_kw: float = parameter("kW", "What it adds on top, times its demand")
    restart_s: float = parameter("s", "Time to resume a paused job")


class Rules(Record):
    """What holds for all sites."""

    tick_s: float = parameter("s", "Time between two rounds of placing")
    gb_per_s: float = parameter("GB/s", "Bandwidth between sites")
    kwh_per_gb: float = parameter("kWh/GB", "Energy to move data")
    wait_s: float = parameter("s", "The longest that a flexible job may wait")
    pausing: int = parameter("flag", "Whether running jobs may be paused and moved")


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


class PlacerClock(Record):
    """A world's time, and what the placer has counted in the step."""

    stop_s: float = parameter("s", "Jobs arrive until then")

    now_s: float = state("s", "The present")
    forced_s: float = state("s", "When the first waiting job can wait no longer")
    next_job: int = state("index", "The next job to arrive")
    waiting: int = state("count", "Entries in `PlacerState.waiting`")
    movable: int = state("count", "Entries in `PlacerState.movable`")
    submitted: float = state("count", "Jobs that arrived")
    too_big: float = state("count", "Jobs that no allowed site could hold")
    waited_h: float = state("job·h", "Time spent in the placer's hands")
    pauses: float = state("count", "Runs that were paused")
    moved_kwh: float = state("kWh", "Energy of moving data")
    moved_kg: float = state("kg", "Its emissions")


COUNTS = {
    "submitted": "jobs_submitted",
    "too_big": "jobs_too_big",
    "waited_h": "delay_job_h",
    "pauses": "jobs_preempted",
    "moved_kwh": "transfer_kwh",
    "moved_kg": "transfer_co2e_kg",
}
"""The reading in which each of a clock's counts shows."""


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
