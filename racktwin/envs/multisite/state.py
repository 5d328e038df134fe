"""The jobs, sites and clocks of a scenario that is being placed. Durations are those on the first site's GPUs."""

from racktwin.jit.records import Record, parameter, state


class PlacedJob(Record):
    """A job of any site's trace."""

    submit_s: float = parameter("s", "When it arrives")
    latest_s: float = parameter("s", "Its latest start")
    work_s: float = parameter("s", "Its true run time, which no plan may use")
    expected_s: float = parameter("s", "The run time that the LP and v0's plans assume")
    limit_s: float = parameter("s", "Its requested time")
    demand: float = parameter("share", "Its GPUs' draw, from idle to TDP")
    data_gb: float = parameter("GB", "Data that must move with it")
    gpus: float = parameter("GPUs", "Its size")
    milli_gpus: int = parameter("GPUs/1000", "The same")
    home: int = parameter("index", "The site that it is submitted at")
    allowed: int = parameter("bits", "The sites that it may run on")
    kind: int = parameter("code", "One of `JOB_KINDS`")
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
    awake_kw: float = parameter("kW", "`gpu_kw` while idle servers stay awake")
    sleeping_kw: float = parameter("kW", "`gpu_kw` while they sleep")
    idle_w: float = parameter("W", "An idle GPU's draw")
    cap_stall_w: float = parameter("W", "The cap at which a job would stand still")
    cap_exponent: float = parameter("number", "The shape of a job's slowing under a cap")


class Rules(Record):
    """What holds for all sites."""

    tick_s: float = parameter("s", "Time between two rounds of placing")
    gb_per_s: float = parameter("GB/s", "Bandwidth between sites")
    kwh_per_gb: float = parameter("kWh/GB", "Energy to move data")
    wait_s: float = parameter("s", "The longest that a flexible job may wait")
    pausing: int = parameter("flag", "Whether running jobs may be paused and moved")


class PlacerClock(Record):
    """A world's time, and what the placer has counted in the step."""

    stop_s: float = parameter("s", "Jobs arrive until then")

    now_s: float = state("s", "The present")
    forced_s: float = state("s", "When the first waiting job has to be looked at again")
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
