"""Small integers that only the engine uses: states of servers, rows of arrays, and kinds of event."""

from racktwin.twin.codes import MAX_GPUS

# Rows of `World.free_index`: one for each count of free GPUs, then one for each size of free fraction.
PART_ROWS = 20
"""Partly used GPUs and CPU nodes are indexed by their free part, in so many steps."""
FIRST_PART_ROW = MAX_GPUS + 1
INDEX_ROWS = FIRST_PART_ROW + PART_ROWS

# `Server.status`. A SERVING server is given over to inference.
AWAKE, SERVING, ASLEEP, WAKING, OFF = range(5)

# Bits of `Server.off_for`.
BROKEN = 1  # a random failure
OVERHEATED = 2  # a thermal shutdown
UNPOWERED = 4  # its rack has no power
TAKEN_OUT = 8  # a scheduled fault
SERVICED = 16  # drained for an inspection
TRIPPED = 32  # its rack's breaker is open

# Bits of `Server.maintenance_flags`.
RISKY = 1  # jobs of several servers avoid it
DRAINING = 2  # it is to go out for inspection, and all jobs avoid it
DRAIN_TIMED = 4  # `Server.back_s` holds the time at which it goes out
MENDED = 8  # its next failure has been repaired in advance

# Why a job is stopped.
DISPLACED, FAULT, DRAINED, PREEMPTED = range(4)

# Columns of `Jobs.mix`, which sums over the running jobs of each kind.
MIX_JOBS = 0  # their count
MIX_GPUS = 1  # their GPUs
MIX_DEMAND = 2  # their power demands, as shares from idle to TDP
MIX_GPU_DEMAND = 3  # those demands times GPUs

# Rows of `World.load`: means over the step. The scheduler sets the first `LOADS`, and keeps them in `Server.load` too.
ON = 0  # share of the step in which the server is on
HOST_W = 1  # the host, or a sleeping server
IDLE_W = 2  # the part of host and GPUs that no job uses
DYNAMIC_W = 3  # all GPUs, above idle
HOTTEST_W = 4  # the busiest GPU, above idle
HEADROOM_W = 5  # what the GPUs may add through leakage before they reach their caps
JOB_W = 6  # the GPUs that jobs hold, idle power included
LOADS = 7
POWER_W = 7  # the whole server at the wall, which the thermal solver sets

# Rows of `World.job_class`. `World.class_gpus` has four bits for each.
CLASSES = 8
SERVING_CLASS = 0  # whole GPUs that serve inference; also that of a free slot of `World.running`
NO_CLASS = -1

# Rows of `World.own_load`: the rows of `World.load` of the same names, without the GPUs that are in classes.
OWN_DYNAMIC_W, OWN_HOTTEST_W, OWN_HEADROOM_W = range(3)

# Rows of `World.chip`, in °C.
GPU_C = 0  # the hottest GPU
MEAN_C = 1  # the mean of the GPUs

# Rows of `World.thermal_scratch`.
GPU_WAS_C = 0  # `GPU_C` at the step's start
MEAN_WAS_C = 1  # `MEAN_C` at the step's start
THROTTLE = 2  # share of dynamic power allowed; if negative, minus the share of the step before a thermal shutdown

# `LogEntry.what`. `twin.event_log` puts them into words.
(
    UNIT_DOWN, UNIT_UP, UNIT_TRIPPED, NO_START, ON_BATTERY, ON_GENERATOR, ON_MAINS, BATTERY_EMPTY,
    FUEL_OUT, RACKS_DARK, RACKS_LIVE, COOLING_DARK, COOLING_LIVE, CHILLERS_READY, THROTTLING,
    THROTTLING_ENDS, THERMAL_SHUTDOWN, SERVER_FAILED, JOB_STOPPED, CAP_ON, CAP_OFF, OVERLOADED,
    SERVER_OUT, SERVER_BACK, SHARED_SHUTDOWN, SHARED_BACK, BREAKER_TRIPPED, BREAKER_RESET, LINKS_CHANGED,
) = range(29)  # fmt: skip
