"""The scheduler's state: jobs as submitted, queued and running, and inference beside them."""

from math import inf

from racktwin.jit.records import Float32, Floats, Int8, Int16, Int32, Record, parameter, scratch, state
from racktwin.twin.codes import JOB_KINDS

DEMAND_BANDS = 4
"""`Jobs.known_speed` has a slot for each kind of job and each of so many bands of power demand."""
_SLOTS = DEMAND_BANDS * len(JOB_KINDS)


class SubmittedJob(Record):
    """A job of the trace."""

    submit_s: float = parameter("s", "When it arrives, before `Scheduler.job_shift_s`")
    work_s: float = parameter("s", "Its true run time, uncapped and at an `Access.speed` of 1")
    limit_s: float = parameter("s", "Its requested time")
    power_share: float = parameter("share", "Its GPUs' uncapped draw, from idle to TDP")
    due_s: float = parameter("s", "It is late if it ends after this")
    release_s: float = parameter("s", "A flexible job may be held back until then; NaN for others")
    milli_gpus: Int32 = parameter("GPUs/1000", "Its size")
    cores: Int32 = parameter("cores", "Its size if it is a job for CPU nodes, and else 0")
    kind: Int16 = parameter("code", "One of `JOB_KINDS`")
    team: Int16 = parameter("index", "Its row in `World.team`; -1 if it has none")
    constraint: Int32 = parameter("index", "Its row in `World.access`, which says where it may run")
    user: Int32 = parameter("index", "Its row in `World.user`; -1 if it has none")
    priority: Float32 = parameter("share", "Its recorded priority, over the trace's highest")
    earlier_longer: int = parameter("index", "The nearest earlier job that would end later if neither waited")


class CapResponse(Record):
    """How a job of the trace responds to a power cap; see `workload_speed`."""

    slope: Float32 = parameter("ratio", "Its workload's `cap_slope`; 0 if it has none, and follows its GPU's curve")
    knee: Float32 = parameter("ratio", "Its workload's `cap_knee`")
    peak_share: Float32 = parameter("share", "The peaks of its uncapped draw, from idle to TDP")
    sensitivity: Float32 = parameter("ratio", "The time that a cap adds to it, over that for its workload")


class Access(Record):
    """What jobs of one GPU type and partition may do on one node set."""

    speed: float = parameter("ratio", "Their speed in its pool; 0 if they may use none of that")
    servers: Int32 = parameter("servers", "The most that one of them can have in that pool")
    queue: Int16 = parameter("index", "The row of `World.queues` in which they wait")
    allowed: Int8 = parameter("flag", "Whether they may use this node set")


class User(Record):
    """What one user holds and has used, for limits and fair share."""

    jobs: int = state("count", "Running jobs")
    milli_gpus: int = state("GPUs/1000", "Held by those")
    cores: int = state("cores", "Held by those on CPU nodes")
    servers: float = state("servers", "Both, as servers' worth")
    usage_s: float = state("server·s", "Past use, which fades")
    since_s: float = state("s", "When `usage_s` was last brought up to date")
    fair_share: float = state("share", "Slurm's factor: 1 without use, and 0.5 at an equal share", initial=1)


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
    cores: Int32 = state("cores", "Its size on CPU nodes")
    constraint: Int32 = state("index", "Its row in `World.access`")
    submit_s: float = state("s", "When it was submitted")
    work_s: float = state("s", "The work that it has left")
    limit_s: float = state("s", "The requested time that it has left")
    stalled: Int16 = state("flag", "Whether it was stopped, and has to restart from a checkpoint")
    held: Int16 = state("flag", "Whether a dispatcher holds it back")
    cap: Float32 = state("share", "Its own power cap over TDP; 0 leaves it to that of its kind")
    ran_s: Float32 = state("s", "The length of its earlier runs")
    priority: Float32 = state("number", "With priorities, the queue's order; infinite for a job that has run before")


class Queue(Record):
    """The jobs that wait for one part of the site. Two queues share no server, so neither holds up the other."""

    first: int = parameter("index", "Where its ring begins in `World.queue`")
    mask: int = parameter("number", "The ring's length, which is a power of two, less 1")

    head: int = state("index", "Where in the ring its first job is")
    length: int = state("count", "Its jobs")
    tested: int = state("count", "Jobs at its head that are known not to start")
    over_limit: int = state("count", "Those among them that a hold or their user's limits keep back")
    leader: int = state("index", "The position of the first of the others, for which backfill reserves")
    reserved_job: int = state("index", "The job that the reservation was made for")
    reserved_pool: int = state("index", "The pool that is reserved; -1 if that has to be worked out", initial=-1)
    shadow_s: float = state("s", "When that job is sure to fit there: EASY backfill's shadow time")
    reserved_gpus: int = state("GPUs", "What it needs on each server")
    reserved_spare: int = state("servers", "Those that will suit it then, beyond the number that it needs")


class RunningJob(Record):
    """One run of a job. Work is in seconds at full speed, and is brought up to date only when the speed changes."""

    job: Int32 = state("index", "Its row in `World.trace`; -1 in a free slot")
    milli_gpus: Int32 = state("GPUs/1000", "Its size")
    kind: Int8 = state("code", "One of `JOB_KINDS`")
    held: Int8 = state("flag", "Whether a dispatcher has asked to pre-empt it and hold it back")
    span: Int8 = state("code", "On a fabric, the highest level that its traffic reaches: one of `SPANS`")
    pool: Int16 = state("index", "The pool that it runs in")
    server: Int32 = state("index", "Its first server")
    allocation: Int32 = state("index", "The first of its allocations; in a free slot, the next free slot")
    cores: Int32 = state("cores", "Its size on CPU nodes")
    submit_s: float = state("s", "When the job was submitted")
    start_s: float = state("s", "When this run began")
    since_s: float = state("s", "When `left_s` was last brought up to date")
    left_s: float = state("s", "What remained of `total_s` at `since_s`")
    total_s: float = state("s", "`work_s` with its restart and its checkpoints")
    work_s: float = state("s", "The work that the job had left when this run began")
    limit_s: float = state("s", "The requested time that it had left then")
    pool_speed: float = state("ratio", "Its `Access.speed`")
    speed: float = state("ratio", "Seconds of work a second, given its pool, its cap and the network")
    throttle: float = state("share", "What thermal throttling leaves of `speed`")
    network: float = state("share", "The part of `speed` that is the network's")
    dynamic_w: float = state("W", "The draw of each of its GPUs above idle")
    headroom_w: float = state("W", "What each may add before it reaches its cap")
    efficiency: float = state("share", "Time in which it computes, and does not write a checkpoint")
    restart_s: float = state("s", "The part of `total_s` that goes to restarting")
    power_share: float = state("share", "Its GPUs' uncapped draw, from idle to TDP")
    carbon_sum: float = state("g/kWh·s", "`Conditions.carbon_sum` when it began")
    interval_s: float = state("s", "Computing time between checkpoints")
    hazard: Float32 = state("ratio", "The failure rate that `interval_s` is chosen for, over the usual one")
    missing: Int32 = state("units", "What a job that started as recorded has found no room for yet")
    cap: Float32 = state("share", "Its own power cap over TDP; 0 leaves it to that of its kind")
    feed_cap: Float32 = state("share", "The cap that the budgets of its racks and PDUs allow")
    swing_w: Float32 = state("W", "How far each of its GPUs peaks above its mean draw")
    priority: Float32 = state("number", "What a waiting job has to outrank to pre-empt it")
    ran_s: Float32 = state("s", "The length of the job's earlier runs")
    full_draw: Float32 = state("share", "Its draw over TDP when no cap slowed it; 0 if a dispatcher never saw that")
    lowest_cap: Float32 = state("share", "The lowest cap, over TDP, at which a dispatcher has seen it run")
    lowest_speed: Float32 = state("share", "What that cap left of its speed")


class JobClass(Record):
    """Runs that respond alike to their kind's cap, and so share one speed and one draw; see `jobs.classes`."""

    kind: Int16 = state("code", "One of `JOB_KINDS`")
    pool: Int16 = state("index", "The pool that they run in")
    runs: Int32 = state("count", "Its members; without any the row is free")
    power_share: float = state("share", "Their GPUs' uncapped draw, from idle to TDP")
    pool_speed: float = state("ratio", "Their `Access.speed`")
    gpus: Int32 = state("GPUs", "Held by all of them")
    gpus_squared: float = state("GPUs²", "The sum of the squares of their sizes")
    peak_w: float = state("W", "The peaks of a GPU's uncapped draw, above idle")
    speed: float = state("ratio", "As for `RunningJob`")
    dynamic_w: float = state("W", "As for `RunningJob`")
    headroom_w: float = state("W", "As for `RunningJob`")
    swing_w: Float32 = state("W", "As for `RunningJob`")

    stretch: float = scratch("ratio", "What the last change of cap did to the time that they have left")


class Allocation(Record):
    """The part of a running job on one server."""

    server: Int32 = state("index", "The server; -1 in a free slot")
    run: Int32 = state("index", "Its row in `World.running`")
    gpu_mask: Int16 = state("bits", "The GPUs that it holds there")
    units: Int16 = state("units", "Its part of each of those; see `Pool.units`")
    next: Int32 = state("index", "The job's next allocation; in a free slot, the next free slot")
    since_s: float = state("s", "When it was made")


class Completion(Record):
    """An entry of the heap of runs that end soon."""

    time_s: float = state("s", "When the run ends")
    run: int = state("index", "Its row in `World.running`")


class RankedServer(Record):
    """A server and a number: a candidate for a job, or a figure that is needed for each server in turn."""

    server: int = scratch("index", "The server")
    key: float = scratch("by use", "The number by which it is ranked or weighted")


class Scheduler(Record):
    """Jobs that have not started: arrivals, the admission gate, and all queues together."""

    job_shift_s: float = parameter("s", "Added to every time of the trace")
    arrivals: int = parameter("count", "Jobs of the trace that arrive by themselves, without a placer")
    queue_window: int = parameter("count", "Jobs that the queue takes; later ones wait in the trace")
    backfill_depth: int = parameter("count", "Jobs behind the first that backfill looks at")
    as_recorded: int = parameter("flag", "Whether jobs start on arrival, with or without room, and last as recorded")
    topology_aware: int = parameter("flag", "Whether jobs take idle servers that are close in the fabric")
    limited: int = parameter("flag", "Whether users have any of the next three limits")
    user_jobs: float = parameter("count", "The most jobs that a user may run", initial=inf)
    user_milli_gpus: float = parameter("GPUs/1000", "The most that a user may hold", initial=inf)
    user_cores: float = parameter("cores", "The same on CPU nodes", initial=inf)
    prioritised: int = parameter("flag", "Whether any of the next four weights is set")
    age_weight: float = parameter("number", "Priority of a job that has waited for `max_age_s`")
    size_weight: float = parameter("number", "Priority of a job that wants the whole site")
    fair_share_weight: float = parameter("number", "Priority of a user who has used nothing")
    recorded_weight: float = parameter("number", "Priority of the job with the trace's highest")
    max_age_s: float = parameter("s", "A longer wait adds no priority")
    usage_decay_s: float = parameter("s", "Time constant with which past use fades")

    next_job: int = state("index", "The next job of the trace to arrive")
    recent_jobs: float = state("count", "Arrivals, fading with a time constant of an hour")
    next_gated: int = state("index", "The first job that admission control holds back")
    gated: int = state("count", "Jobs that it holds back")
    gated_gpus: float = state("GPUs", "Wanted by those jobs")
    inbox_length: int = state("count", "Orders in `World.inbox`")
    queue_length: int = state("count", "Jobs in all queues")
    queued_gpus: float = state("GPUs", "Wanted by those jobs")
    changed: int = state("flag", "Whether a job may be able to start that could not before")
    decided: int = state("flag", "Whether a dispatcher has made decisions that are not yet carried out")
    preempt_margin: float = state("number", "By how much a job must outrank those that it pre-empts", initial=inf)
    priorities_s: float = state("s", "When priorities are next worked out", initial=inf)
    backfill: int = state("flag", "`Control.backfill` as last seen")
    placement: int = state("code", "`Control.placement` as last seen")


class Jobs(Record):
    """The running jobs together. Each start and end updates the sums, so that no step walks through all jobs."""

    cross_pod_speed: float = parameter("share", "Speed of a job that spans pods")
    busy_gpu_w: float = parameter("W", "An idle GPU of the first pool, with its part of a busy host")
    range_gpu_w: float = parameter("W", "That GPU's TDP less its idle power")
    may_class: int = parameter("flag", "Whether nothing needs each run's speed to be up to date between steps")

    classed: int = state("flag", "Whether runs are kept in classes")
    counted_s: float = state("s", "Up to when the meter has counted the jobs")
    held_gpus: float = state("GPUs", "Held by running jobs")
    held_cores: float = state("cores", "Held by running jobs on CPU nodes")
    missing_gpus: float = state("GPUs", "The part of `held_gpus` that has found no room")
    missing_cores: float = state("cores", "The same for `held_cores`")
    progress_gpus: float = state("GPUs", "The held GPUs times their speeds")
    work_gpus: float = state("GPUs", "The part of that which is not checkpointing")
    work_w: float = state("W", "What that work would draw uncapped")
    throttled_gpus: float = state("GPUs", "Progress that throttling takes away")
    congested_gpus: float = state("GPUs", "Progress that the fabric takes away")
    flows_changed: int = state("flag", "Whether the links have to be shared out anew")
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
    most_cap: float = state("share", "No job's cap is above this: `Power.emergency_cap` while that holds", initial=1)
    cap_scale: float = state("share", "What holding the power limit leaves of every job's cap", initial=1)
    caps_stale: int = state("flag", "Whether caps have changed since the runs' speeds were set")
    budget_w: float = state("W", "What the servers may draw under the limit, before fans and losses", initial=inf)
    checked_w: float = state("W", "What they drew when `cap_scale` was last worked out")
    caps_due_s: float = state("s", "Where caps take time to act, when they next do", initial=inf)
    swing_w: float = state("W", "The sum of the running jobs' swings")
    swing_w2: float = state("W²", "The sum of their squares")
    highest_w: float = state("W", "The most that the servers have drawn in this step, swings included")
    drawn_j: float = state("J", "What they have drawn in it")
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
