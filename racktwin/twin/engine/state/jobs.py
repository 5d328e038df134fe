"""The scheduler's state: jobs as submitted, queued and running, and inference beside them."""

from math import inf

from racktwin.jit.records import Float32, Floats, Int16, Int32, Record, parameter, scratch, state
from racktwin.twin.codes import JOB_KINDS

DEMAND_BANDS = 4
"""`Jobs.known_speed` has a slot for each kind of job and each of so many bands of power demand."""
_SLOTS = DEMAND_BANDS * len(JOB_KINDS)


class SubmittedJob(Record):
    """A job of the trace."""

    submit_s: float = parameter("s", "When it arrives, before `Scheduler.job_shift_s`")
    work_s: float = parameter("s", "Its true run time, uncapped on the first pool")
    limit_s: float = parameter("s", "Its requested time")
    power_share: float = parameter("share", "Its GPUs' uncapped draw, from idle to TDP")
    due_s: float = parameter("s", "It is late if it ends after this")
    release_s: float = parameter("s", "A flexible job may be held back until then; NaN for others")
    milli_gpus: Int32 = parameter("GPUs/1000", "Its size")
    kind: Int32 = parameter("code", "One of `JOB_KINDS`")
    earlier_longer: int = parameter("index", "The nearest earlier job that would end later if neither waited")


class RemoteJob(Record):
    """An order from the placer: a job to queue, or a run to pause."""

    job: int = state("index", "Its row in `World.trace`")
    work_s: float = state("s", "The work that it has left")
    restarts: int = state("flag", "Whether it has to restart from a checkpoint")
    pause: int = state("index", "Unless -1, the row of `World.running` to give up; the other fields are then unused")


class QueuedJob(Record):
    """A job that waits."""

    job: Int32 = state("index", "Its row in `World.trace`")
    milli_gpus: Int32 = state("GPUs/1000", "Its size")
    submit_s: float = state("s", "When it was submitted")
    work_s: float = state("s", "The work that it has left")
    limit_s: float = state("s", "The requested time that it has left")
    stalled: int = state("flag", "Whether it was stopped, and has to restart from a checkpoint")


class RunningJob(Record):
    """One run of a job. Work is in seconds at full speed, and is brought up to date only when the speed changes."""

    job: Int32 = state("index", "Its row in `World.trace`; -1 in a free slot")
    milli_gpus: Int32 = state("GPUs/1000", "Its size")
    kind: Int16 = state("code", "One of `JOB_KINDS`")
    pool: Int16 = state("index", "The pool that it runs in")
    server: Int32 = state("index", "Its first server")
    allocation: Int32 = state("index", "The first of its allocations; in a free slot, the next free slot")
    submit_s: float = state("s", "When the job was submitted")
    start_s: float = state("s", "When this run began")
    since_s: float = state("s", "When `left_s` was last brought up to date")
    left_s: float = state("s", "What remained of `total_s` at `since_s`")
    total_s: float = state("s", "`work_s` with its restart and its checkpoints")
    work_s: float = state("s", "The work that the job had left when this run began")
    limit_s: float = state("s", "The requested time that it had left then")
    speed: float = state("ratio", "Seconds of work a second, given its pool, its cap and the network")
    throttle: float = state("share", "What thermal throttling leaves of `speed`")
    network: float = state("share", "The part of `speed` that is the network's: below 1 across pods")
    dynamic_w: float = state("W", "The draw of each of its GPUs above idle")
    headroom_w: float = state("W", "What each may add before it reaches its cap")
    efficiency: float = state("share", "Time in which it computes, and does not write a checkpoint")
    restart_s: float = state("s", "The part of `total_s` that goes to restarting")
    power_share: float = state("share", "Its GPUs' uncapped draw, from idle to TDP")
    carbon_sum: float = state("g/kWh·s", "`Conditions.carbon_sum` when it began")
    interval_s: float = state("s", "Computing time between checkpoints")
    hazard: Float32 = state("ratio", "The failure rate that `interval_s` is chosen for, over the usual one")


class Allocation(Record):
    """The part of a running job on one server."""

    server: Int32 = state("index", "The server")
    gpu_mask: Int32 = state("bits", "The GPUs that it holds there")
    next: Int32 = state("index", "The job's next allocation; in a free slot, the next free slot")


class Completion(Record):
    """An entry of the heap of runs that end soon."""

    time_s: float = state("s", "When the run ends")
    run: int = state("index", "Its row in `World.running`")


class RankedServer(Record):
    """A server and a number: a candidate for a job, or a figure that is needed for each server in turn."""

    server: int = scratch("index", "The server")
    key: float = scratch("by use", "The number by which it is ranked or weighted")


class Scheduler(Record):
    """Jobs that have not started: arrivals, the admission gate, the queue, and backfill's reservation."""

    job_shift_s: float = parameter("s", "Added to every time of the trace")
    arrivals: int = parameter("count", "Jobs of the trace that arrive by themselves, without a placer")
    queue_window: int = parameter("count", "Jobs that the queue takes; later ones wait in the trace")
    backfill_depth: int = parameter("count", "Jobs behind the first that backfill looks at")

    next_job: int = state("index", "The next job of the trace to arrive")
    recent_jobs: float = state("count", "Arrivals, fading with a time constant of an hour")
    next_gated: int = state("index", "The first job that admission control holds back")
    gated: int = state("count", "Jobs that it holds back")
    gated_gpus: float = state("GPUs", "Wanted by those jobs")
    inbox_length: int = state("count", "Orders in `World.inbox`")
    queue_head: int = state("index", "Where the queue begins in the ring `World.queue`")
    queue_length: int = state("count", "Jobs in the queue")
    queue_tested: int = state("count", "Jobs at its head that are known not to fit")
    queued_gpus: float = state("GPUs", "Wanted by the jobs in the queue")
    backfill: int = state("flag", "`Control.backfill` as last seen")
    placement: int = state("code", "`Control.placement` as last seen")
    reserved_pool: int = state("index", "The pool that backfill reserves for the first job", initial=-1)
    shadow_s: float = state("s", "When that job is sure to fit there: EASY backfill's shadow time")
    reserved_gpus: int = state("GPUs", "What it needs on each server")
    reserved_spare: int = state("servers", "Those that will suit it then, beyond the number that it needs")


class Jobs(Record):
    """The running jobs together. Each start and end updates the sums, so that no step walks through all jobs."""

    cross_pod_speed: float = parameter("share", "Speed of a job that spans pods")
    busy_gpu_w: float = parameter("W", "An idle GPU of the first pool, with its part of a busy host")
    range_gpu_w: float = parameter("W", "That GPU's TDP less its idle power")

    counted_s: float = state("s", "Up to when the meter has counted the jobs")
    held_gpus: float = state("GPUs", "Held by running jobs")
    progress_gpus: float = state("GPUs", "Those times their speeds")
    work_gpus: float = state("GPUs", "The part of that which is not checkpointing")
    work_w: float = state("W", "What that work would draw uncapped")
    throttled_gpus: float = state("GPUs", "Progress that throttling takes away")
    stalled_gpus: float = state("GPUs", "Wanted by stopped jobs that wait to restart")
    delay_rate: float = state("jobs", "Waiting jobs, plus each running job's share of lost speed")
    runs_used: int = state("count", "Slots of `World.running` that have ever been used")
    free_run: int = state("index", "The first free one among them", initial=-1)
    allocations_used: int = state("count", "Slots of `World.allocation` that have ever been used")
    free_allocation: int = state("index", "The first free one among them", initial=-1)
    completions: int = state("count", "Entries in the heap `World.completion`")
    completions_until_s: float = state("s", "The heap holds every run that ends by then", initial=-inf)
    usage_length: int = state("count", "Entries in `World.usage`")
    caps: Floats = state("share", "Power caps in force over TDP, by kind of job", len(JOB_KINDS), initial=1)
    mix: Floats = state("by column", "Sums by kind of job; see MIX_JOBS", (len(JOB_KINDS), 4))
    known_demand: Floats = state("key", "The demand and pool whose speed each slot remembers", _SLOTS, initial=-1)
    known_speed: Floats = state("share", "That speed under the present cap", _SLOTS)


class Inference(Record):
    """Load that is not queued: inference, or a fixed load on every GPU."""

    active: int = parameter("flag", "Whether the inputs have any such load")
    power_share: float = parameter("share", "A serving GPU's uncapped draw, from idle to TDP")

    update_s: float = state("s", "When the demand is next read", initial=inf)
    reload: int = state("flag", "Whether caps or working servers have changed since it was last read")
    it_load: float = state("share", "The fixed load that is held; negative if there is none", initial=-1)
    top_server: int = state("index", "The server that last began to serve, and the first to stop", initial=-1)
    serving_gpus: float = state("GPUs", "Held for this load")
    served_gpus: float = state("GPUs", "Demand that is met")
    unserved_gpus: float = state("GPUs", "Demand that is not")
