"""What each user holds, the limits on that, and the past use from which fair share follows."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.jobs.queue import retest
from racktwin.twin.engine.state.jobs import RunningJob, User
from racktwin.twin.engine.state.world import World


@inlined
def catch_up_usage(w: World, user: User) -> None:
    """Add what a user has held until now to a past that fades."""
    fading = math.exp(-max(w.clock.now_s - user.since_s, 0.0) / w.sched.usage_decay_s)
    user.usage_s = user.usage_s * fading + user.servers * w.sched.usage_decay_s * (1.0 - fading)
    user.since_s = w.clock.now_s


@kernel
def count_for_user(w: World, run: RunningJob, sign: int) -> None:
    """Add a run to what its user holds, or take it out."""
    if w.trace[run.job].user < 0:
        return
    user, pool = w.user[w.trace[run.job].user], w.pool[run.pool]
    catch_up_usage(w, user)
    user.jobs += sign
    user.milli_gpus += sign * run.milli_gpus
    user.cores += sign * run.cores
    user.servers += sign * (run.milli_gpus + run.cores) * pool.per_unit / pool.gpus
    if sign < 0 and w.sched.limited:
        retest(w)


@inlined
def over_limit(w: World, job: int, alone: bool) -> bool:
    """Say whether a job would take its user over a limit: `alone`, or with what the user holds now."""
    sched, asked = w.sched, w.trace[job]
    if not sched.limited or asked.user < 0:
        return False
    user, others = w.user[asked.user], 0 if alone else 1
    return (
        1 + others * user.jobs > sched.user_jobs
        or asked.milli_gpus + others * user.milli_gpus > sched.user_milli_gpus
        or asked.cores + others * user.cores > sched.user_cores
    )
