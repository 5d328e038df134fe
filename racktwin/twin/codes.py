"""Limits and small integer codes that site files, the engine and the layers above it share."""

MAX_GPUS = 8
"""Accelerators in one server."""
MILLI_PER_GPU = 1000
"""Jobs ask for GPUs in thousandths, as in Kubernetes."""
MAX_CAUSES = 16
"""Causes of server failures in a site file."""
REPAIR_POINTS = 16
"""Quantiles of the repair time in a site file."""

JOB_KINDS = ("pretrain", "finetune", "inference")
PRETRAIN, FINETUNE, INFERENCE = range(3)

JOB_STATES = ("unseen", "queued", "running", "finished", "too big")
UNSEEN, QUEUED, RUNNING, FINISHED, TOO_BIG = range(5)

PLACEMENTS = ("packed", "spread", "coolest")
PACKED, SPREAD, COOLEST = range(3)

SPANS = ("nvlink", "leaf", "spines", "core")
"""How far up the fabric a job's traffic goes."""
NVLINK, LEAF, SPINES, CORE = range(4)

# The two facility water loops, and the kinds of chiller on one.
COLD, WARM = range(2)
NO_CHILLER, WATER_COOLED, AIR_COOLED = range(3)

UNIT_KINDS = (
    "utility", "transformer", "switch", "generator", "ups", "pdu",
    "chiller", "tower", "loop-pump", "crah", "cdu", "pump", "server",
)  # fmt: skip
UTILITY, TRANSFORMER, SWITCH, GENERATOR, UPS, PDU, CHILLER, TOWER, LOOP_PUMP, CRAH, CDU, PUMP, SERVER = range(13)
STAGES = 6
"""The first six kinds of unit are the stages of one side of the power chain."""
