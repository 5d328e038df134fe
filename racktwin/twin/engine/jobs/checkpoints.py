"""How often a job writes a checkpoint, and what that costs it."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.jobs.occupancy import shape
from racktwin.twin.engine.state.jobs import RunningJob
from racktwin.twin.engine.state.reliability import Faults
from racktwin.twin.engine.state.servers import Pool
from racktwin.twin.physics.reliability import checkpoint_write_s, daly_interval_s


@kernel
def checkpoints(faults: Faults, pool: Pool, run: RunningJob) -> tuple[float, float]:
    """Return a job's computing time between checkpoints, and the time to write one."""
    write_s = checkpoint_write_s(faults.checkpoint_s, faults.checkpoint_s_per_gpu, run.milli_gpus / MILLI_PER_GPU)
    if faults.checkpoint_interval_s > 0.0:
        return faults.checkpoint_interval_s / math.sqrt(run.hazard), write_s
    per_s = shape(pool, run.milli_gpus)[0] * faults.failures_per_server_s * run.hazard
    return daly_interval_s(write_s, 1.0 / max(per_s, 1e-12)), write_s


@inlined
def efficiency(run: RunningJob, write_s: float) -> float:
    """Return the share of its time in which a job computes. One that ends before its first checkpoint writes none."""
    return run.interval_s / (run.interval_s + write_s) if run.work_s > run.interval_s * run.speed else 1.0


@inlined
def plan_checkpoints(faults: Faults, pool: Pool, run: RunningJob, stalled: int) -> None:
    """Checkpoints cost time only where servers can fail; elsewhere a trace's durations include them."""
    run.efficiency = run.hazard = 1.0
    if faults.server_faults:
        run.interval_s, write_s = checkpoints(faults, pool, run)
        run.efficiency = 1.0 if run.cores else efficiency(run, write_s)
    run.restart_s = stalled * faults.restart_s * run.speed
    run.left_s = run.total_s = run.restart_s + run.work_s / run.efficiency
