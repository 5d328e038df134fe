"""How full a site is, as the tasks that schedule observe it."""

import math
from typing import Any

from racktwin.jit import inlined
from racktwin.jit.records import Records
from racktwin.twin.engine.state.jobs import Inference, Scheduler
from racktwin.twin.engine.state.meter import Meter
from racktwin.twin.engine.state.servers import Pool


@inlined
def write_utilisation(
    row: Any, sched: Scheduler, inference: Inference, pools: Records[Pool], meter: Meter, gpus: int, nameplate_kw: float
) -> None:
    """Fill a record of observations with shares of the site's GPUs and of its nameplate power."""
    per_gpu, free, asleep = 1.0 / gpus, 0, 0
    for pool in pools:
        if not pool.cores:
            free, asleep = free + pool.free_gpus, asleep + pool.asleep * pool.gpus
    row.busy_share, row.free_share, row.asleep_share = meter.gpus_busy * per_gpu, free * per_gpu, asleep * per_gpu
    row.queued_root = math.sqrt(max(sched.queued_gpus, 0.0) * per_gpu)
    row.jobs_queued_root = math.sqrt(sched.queue_length * per_gpu)
    row.arrivals_root = math.sqrt(sched.recent_jobs * per_gpu)
    row.serving_share = inference.serving_gpus * per_gpu
    row.power_share = meter.grid_kwh * 3600.0 / (meter.seconds * nameplate_kw)
