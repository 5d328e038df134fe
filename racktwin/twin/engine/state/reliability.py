"""What can fail: the rates of failure, the units of plant, and faults that are scheduled."""

from math import inf

from racktwin.jit.records import Floats, Int8s, Int32s, Record, UInt64, parameter, state
from racktwin.twin.codes import MAX_CAUSES, REPAIR_POINTS


class Faults(Record):
    """The site's random failures, and the checkpoints with which jobs guard against them."""

    seed: UInt64 = parameter("number", "Seeds every random stream of the world")
    server_faults: int = parameter("flag", "Whether servers fail at random")
    failures_per_server_s: float = parameter("1/s", "A new server's failure rate at `heat_reference_c`")
    age_s: float = parameter("s", "The servers' age at the reset")
    wear_per_s: float = parameter("1/s", "Growth of the failure rate with age")
    heat_reference_c: float = parameter("°C", "GPU temperature at which heat changes no rate")
    heat_doubling_k: float = parameter("K", "Warming that doubles the rate of the causes that follow heat")
    causes: int = parameter("count", "Causes of server failures")
    cause_share: Floats = parameter("share", "Each one's part of all failures", MAX_CAUSES)
    cause_heat: Int8s = parameter("flag", "Whether its rate follows heat", MAX_CAUSES)
    cause_repair: Int8s = parameter("flag", "Whether it needs a repair, and not just a restart of jobs", MAX_CAUSES)
    repair_quantile: Floats = parameter("share", "Quantiles of the repair time", REPAIR_POINTS)
    repair_s: Floats = parameter("s", "The repair time at each", REPAIR_POINTS)
    checkpoint_s: float = parameter("s", "Time to write a checkpoint: the fixed part")
    checkpoint_s_per_gpu: float = parameter("s", "The part for each GPU of the job")
    checkpoint_interval_s: float = parameter("s", "Computing time between checkpoints; 0 leaves it to Daly's formula")
    restart_s: float = parameter("s", "Time to restart from a checkpoint")
    plant_faults: int = parameter("flag", "Whether power and cooling units fail at random")
    generator_no_start: float = parameter("share", "Chance that a generator fails to start")
    switch_no_transfer: float = parameter("share", "Chance that a transfer switch fails to transfer")
    generator_late_s: float = parameter("s", "The most by which generators start late")
    generator_failures_per_s: float = parameter("1/s", "What running adds to a generator's failure rate")

    failure_s: float = state("s", "When the next candidate for a server failure is due", initial=inf)
    failure_draws: int = state("count", "Candidates drawn so far")
    cause_count: Int32s = state("count", "Server failures so far, by cause", MAX_CAUSES)
    unit_event_s: float = state("s", "When a unit next fails, returns or is ready", initial=inf)
    next_scheduled: int = state("index", "The next entry of `World.fault_schedule`")


class Unit(Record):
    """One unit of power or cooling plant. A bank is the equal units of one kind in one place, numbered together."""

    kind: int = parameter("code", "One of `UNIT_KINDS`")
    place: int = parameter("index", "Its side, loop or hall, by kind")
    number: int = parameter("index", "Its position in its bank")
    needed: int = parameter("count", "Units that the bank needs: the N of N+1")
    installed: int = parameter("count", "Units that the bank has")
    failures_per_s: float = parameter("1/s", "Its failure rate")
    repair_s: float = parameter("s", "Its mean time to repair")
    fixed_repair: int = parameter("flag", "Whether each repair takes just that long; if not, times are exponential")
    common: float = parameter("share", "Failures whose cause takes out its whole bank")
    common_both: float = parameter("share", "Failures whose cause also takes out the other side's bank of a 2N chain")
    common_cause_first: int = parameter("index", "The first unit of those banks")
    common_cause_end: int = parameter("index", "One past their last unit")

    scheduled_faults: int = state("count", "Scheduled faults or maintenance that keep it out")
    broken: int = state("flag", "Whether it has failed or tripped")
    fail_s: float = state("s", "When it next fails by chance")
    back_s: float = state("s", "When its repair ends")
    draws: int = state("count", "Numbers drawn from its random stream")
    stress: float = state("share", "How far overloads have brought it towards tripping")
    covers: int = state("index", "The block of racks that a PDU feeds")
    bank_short: int = state("flag", "In the availability study, on a bank's first unit: whether fewer than N are up")


class ScheduledFault(Record):
    """A unit or a server goes out or comes back, or a link changes."""

    time_s: float = parameter("s", "When")
    unit: int = parameter("index", "Its row in `World.unit`, or -1", initial=-1)
    server: int = parameter("index", "Its row in `World.server`, or -1", initial=-1)
    switch: int = parameter("index", "Or else the row in `World.switch` whose uplinks change")
    working: float = parameter("share", "What then works of those")
    change: int = parameter("sign", "+1 as it goes out, and -1 as it comes back")
