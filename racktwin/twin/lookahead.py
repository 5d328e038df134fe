"""Copies of a twin's worlds that know nothing of the future, on which a controller can try actions."""

import math
from dataclasses import replace

import numpy as np

from racktwin.jit import jit_entry
from racktwin.twin.engine.constants import NO_CLASS
from racktwin.twin.engine.jobs.queue import forget_completions
from racktwin.twin.engine.state.world import KEPT, RESTORED, Batch
from racktwin.twin.physics.jobs import USED_SHARE, expected_left_s
from racktwin.twin.twin import Twin

_COPIED = [name for name, kept in KEPT.items() if kept.how == RESTORED]


@jit_entry
def _copy_jobs(real: Batch, copy: Batch, each: int, replay_s: float) -> None:
    for i in range(len(copy.clock)):
        clock, sched, jobs, source = copy.clock[i], copy.sched[i], copy.jobs[i], i // each
        for r in range(jobs.runs_used):
            copy.running[i, r] = real.running[source, r]
            run, copy.end_s[i, r], copy.run_class[i, r] = copy.running[i, r], math.inf, real.run_class[source, r]
            if run.job >= 0:
                if jobs.classed and copy.run_class[i, r] != NO_CLASS:
                    run.speed = copy.job_class[i, copy.run_class[i, r]].speed
                left_s = expected_left_s(USED_SHARE * run.limit_s, run.limit_s, clock.now_s - run.start_s)
                run.left_s, run.since_s = left_s if replay_s > 0.0 else 1e12, clock.now_s
                copy.end_s[i, r] = clock.now_s + run.left_s / (run.speed * run.throttle)
        for at in range(jobs.allocations_used):
            copy.allocation[i, at] = real.allocation[source, at]
        for at in range(copy.fabric[i, 0].flows if copy.fabric.shape[1] else 0):
            copy.flow[i, at] = real.flow[source, at]
        for q in range(copy.queues.shape[1]):
            queue = copy.queues[i, q]
            for position in range(queue.length):
                at = queue.first + position
                copy.queue[i, at] = real.queue[source, queue.first + ((queue.head + position) & queue.mask)]
                queued = copy.queue[i, at]
                queued.work_s = expected_left_s(USED_SHARE * queued.limit_s, queued.limit_s, 0.0)
            queue.head = 0
        clock.log_length = jobs.usage_length = 0
        forget_completions(jobs)
        copy.faults[i].failure_s = copy.faults[i].unit_event_s = math.inf
        clock.frozen_inputs, clock.begun_s = 1, clock.now_s - 1e-3
        sched.arrivals = sched.next_job
        # Jobs at the gate are found by their place in the trace, so a world that holds any replays none.
        if replay_s > 0.0 and not sched.gated:
            sched.job_shift_s += replay_s
            while sched.next_job > 0 and copy.trace[sched.next_job - 1].submit_s + sched.job_shift_s >= clock.now_s:
                sched.next_job -= 1


class Lookahead:
    """`each` copies of every world of a twin, side by side in `self.twin`.

    In a copy the weather, the grid and inference stay as last seen, and nothing fails. With `replay_s`, jobs end when
    their requested times suggest, and those that arrived in the last `replay_s` arrive once more; without it, the
    jobs that run go on running.
    """

    def __init__(self, real: Twin, each: int, replay_s: float = 0.0) -> None:
        self.real, self.each, self.replay_s = real, each, replay_s
        jobs = real.inputs.jobs
        guessed = replace(real.inputs, jobs=jobs.assign(duration_s=USED_SHARE * jobs["limit_s"]), faults=())
        self.twin = real._blank(real.worlds * each)
        self.twin.state = self.twin.state._replace(
            trace=guessed.trace, fault_schedule=self.twin.state.fault_schedule[:0]
        )

    def refresh(self) -> None:
        """Bring every copy up to its world's present."""
        real, copy = self.real.state, self.twin.state
        # A copy keeps no ledgers, so those are empty.
        for name in (name for name in _COPIED if getattr(copy, name).size):
            source = getattr(real, name).reshape(self.real.worlds, 1, -1).view(np.uint8)
            getattr(copy, name).reshape(self.real.worlds, self.each, -1).view(np.uint8)[:] = source
        _copy_jobs(real, copy, self.each, self.replay_s)
