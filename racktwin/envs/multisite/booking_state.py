"""What the placer of `Placement-v1` remembers beside its `Schedule`. Durations are those on the first site's GPUs."""

from typing import NamedTuple

from racktwin.envs.multisite.schedule import Reservation
from racktwin.envs.multisite.state import Place, PlacedJob, PlacerClock, Rules
from racktwin.jit.records import Array, Floats, Int32, Record, Records, parameter, state
from racktwin.twin.codes import JOB_KINDS


class Booking(Record):
    """A job in the placer's hands."""

    job: Int32 = state("index", "Its row in `BookingState.jobs`; -1 once it has been sent")
    origin: Int32 = state("index", "The site where its data is")
    restarts: Int32 = state("flag", "Whether it resumes from a checkpoint")
    run: Int32 = state("index", "For a job that could be paused, its run at its site")
    work_s: float = state("s", "The work that it truly has left")
    limit_s: float = state("s", "The requested time that it has left")
    expected_s: float = state("s", "The work that the rolling LP assumes")
    ready_s: float = state("s", "When its data can leave")
    latest_s: float = state("s", "When it has to be sent")
    reserved: Reservation = state("record", "Its site and time")


class HeldRun(Record):
    """The GPUs that a running job holds until its limit."""

    job: int = state("index", "Its row in `BookingState.jobs`")
    reserved: Reservation = state("record", "From its start")


class SiteLoad(Record):
    """A site at present."""

    largest_gpus: float = parameter("GPUs", "The largest job that it can run")

    busy_gpus: float = state("GPUs", "In use")
    queued_gpus: float = state("GPUs", "Wanted by its own queue")
    gpu_kw: float = state("kW", "What a job adds to the IT for each GPU that it holds, as its servers sleep or not")
    caps: Floats = state("share", "Its power cap for each kind of job, over TDP", len(JOB_KINDS))
    posted: int = state("count", "Orders in its outbox")
    accepts: int = state("count", "Further orders that it can take in this tick")
    runs: int = state("count", "Entries in `BookingState.runs`")
    pending: int = state("count", "Entries in `BookingState.pending`")


class BookingState(NamedTuple):
    """Every array that the placer touches, but for the schedule's."""

    rules: Records[Rules]
    """Just one."""
    jobs: Records[PlacedJob]
    places: Records[Place]
    forecast: Array
    """Grams that a kWh more of IT is expected to cause, by hour, site and hour ahead."""
    used_shares: Array
    """`Schedule.shares` by hour."""

    clock: Records[PlacerClock]
    """By world."""
    waiting: Array
    """A `Booking` by world and position."""
    movable: Array
    """The same, for running jobs that could be paused."""
    load: Array
    """A `SiteLoad` by world and site."""
    runs: Array
    """A `HeldRun` by world, site and row of the twin's running jobs."""
    pending: Array
    """A `Reservation` by world, site and position, for one tick: of what was sent, is queued, or serves inference."""
    options: Array
    """Scratch: an `Option` by world, for each site and one more."""
    outbox: Array
    """A `RemoteJob` by site, world and position."""
