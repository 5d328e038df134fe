"""Small integers that kernels use in place of names."""

MAX_GPUS = 8
"""Accelerators in one server."""
MILLI_PER_GPU = 1000
"""Thousandths in one GPU; jobs ask for thousandths."""
PART_STEP = 50
"""Partly used GPUs are indexed by their free thousandths, in steps of this."""
FIRST_PART_ROW = MAX_GPUS + 1
INDEX_ROWS = FIRST_PART_ROW + MILLI_PER_GPU // PART_STEP

JOB_KINDS = ("pretrain", "finetune", "inference")
PRETRAIN, FINETUNE, INFERENCE = range(3)

PLACEMENTS = ("packed", "spread", "coolest")
PACKED, SPREAD, COOLEST = range(3)

JOB_STATES = ("unseen", "queued", "running", "finished", "too big")
UNSEEN, QUEUED, RUNNING, FINISHED, TOO_BIG = range(5)

# What a server is doing, and why it may be off.
AWAKE, SERVING, ASLEEP, WAKING, OFF = range(5)
BROKEN, OVERHEATED, UNPOWERED, TAKEN_OUT, SERVICED = 1, 2, 4, 8, 16

# Bits of a server's `care`, which maintenance sets: large jobs shun it; it is to go out for service; the time for
# that is fixed; its next failure has been mended.
RISKY, DRAINING, DUE, MENDED = 1, 2, 4, 8

# Why a job is stopped.
PREEMPTED, FAULT, DRAINED = range(3)

# Rows of three arrays with a column for each server. They are kept small, since a batch is bound by memory.
# `World.load`: means over the step, in single precision. All but the last come from the scheduler.
ON, HOST_W, IDLE_W, DYNAMIC_W, HOTTEST_W, HEADROOM_W, JOB_W, POWER_W = range(8)
LOADS = 7
# `World.chip`: temperatures of the hottest GPU and of the mean one.
GPU_C, MEAN_C = range(2)
# `World.bench`, shared by all worlds: where a server stands, and what is needed only while a step is solved.
WARMTH, GPU_WAS_C, MEAN_WAS_C, THROTTLE = range(4)

COLD, WARM = range(2)
NO_CHILLER, WATER_COOLED, AIR_COOLED = range(3)

UNIT_KINDS = (
    "utility", "transformer", "switch", "generator", "ups", "pdu",
    "chiller", "tower", "loop-pump", "crah", "cdu", "pump", "server",
)  # fmt: skip
UTILITY, TRANSFORMER, SWITCH, GENERATOR, UPS, PDU, CHILLER, TOWER, LOOP_PUMP, CRAH, CDU, PUMP, SERVER = range(13)
STAGES = 6
"""The first six unit kinds are the stages of one side of the power chain."""

MAX_CAUSES = 16
REPAIR_POINTS = 16

(
    UNIT_DOWN, UNIT_UP, UNIT_TRIPPED, NO_START, ON_BATTERY, ON_GENERATOR, ON_MAINS, BATTERY_EMPTY,
    FUEL_OUT, RACKS_DARK, RACKS_LIVE, COOLING_DARK, COOLING_LIVE, CHILLERS_READY, THROTTLING,
    THROTTLING_ENDS, THERMAL_SHUTDOWN, SERVER_FAILED, JOB_STOPPED, CAP_ON, CAP_OFF, OVERLOADED,
    SERVER_OUT, SERVER_BACK,
) = range(24)  # fmt: skip
