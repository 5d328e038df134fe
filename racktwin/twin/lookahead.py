"""Copies of a twin's worlds that know nothing of the future, on which a controller can try actions."""

import math
from dataclasses import replace

import numpy as np

from racktwin.jit import jit_entry, kernel
from racktwin.twin.engine.state import World
from racktwin.twin.twin import Twin

_WHOLE = ("site", "control", "pool", "group", "hall", "loop", "side", "unit", "server", "load", "chip", "index")
_USED_SHARE = 0.6
"""The part of its requested time that a job is expected to use."""


@kernel
def _expected_s(done_s: float, limit_s: float) -> float:
    return max(_USED_SHARE * limit_s - done_s, 0.5 * (limit_s - done_s), 60.0)


@jit_entry
def _copy_jobs(real: World, copy: World, each: int, replay_s: float) -> None:
    for i in range(len(copy.site)):
        site, source = copy.site[i], i // each
        for r in range(site.runs_used):
            copy.run[i, r] = real.run[source, r]
            run, copy.end_s[i, r] = copy.run[i, r], math.inf
            if run.job >= 0 and replay_s > 0.0:
                run.since_s, run.left_s = site.now_s, _expected_s(site.now_s - run.start_s, run.limit_s)
                copy.end_s[i, r] = site.now_s + run.left_s / (run.speed * run.throttle)
            elif run.job >= 0:
                run.left_s = 1e12
        for at in range(site.shares_used):
            copy.share[i, at] = real.share[source, at]
        for position in range(site.queue_length):
            at = (site.queue_head + position) & (real.queue.shape[1] - 1)
            copy.queue[i, position] = real.queue[source, at]
            copy.queue[i, position].work_s = _expected_s(0.0, real.queue[source, at].limit_s)
        site.queue_head = site.due_length = site.log_length = site.usage_length = 0
        site.due_until_s, site.failure_s, site.unit_event_s = -math.inf, math.inf, math.inf
        site.blind, site.begun_s, site.arrivals = 1, site.now_s - 1e-3, site.next_job
        # Jobs at the gate are found by their place in the trace, so a world that holds any replays none.
        if replay_s > 0.0 and not site.gated:
            site.job_shift_s += replay_s
            while site.next_job > 0 and copy.trace[site.next_job - 1].submit_s + site.job_shift_s >= site.now_s:
                site.next_job -= 1


class Lookahead:
    """`each` copies of every world of a twin, side by side in `self.twin`.

    In a copy the weather, the grid and inference stay as last seen, and nothing fails. With `replay_s`, jobs end when
    their requested times suggest, and those that arrived in the last `replay_s` arrive once more; without it, the
    jobs that run go on running.
    """

    def __init__(self, real: Twin, each: int, replay_s: float = 0.0) -> None:
        self.real, self.each, self.replay_s = real, each, replay_s
        jobs = real.inputs.jobs
        guessed = replace(real.inputs, jobs=jobs.assign(duration_s=_USED_SHARE * jobs["limit_s"]), faults=())
        self.twin = Twin(real.site, real.inputs, real.worlds * each)
        self.twin.state = self.twin.state._replace(trace=guessed.trace, planned=self.twin.state.planned[:0])

    def refresh(self) -> None:
        """Bring every copy up to its world's present."""
        real, copy = self.real.state, self.twin.state
        for name in _WHOLE:
            source = getattr(real, name).reshape(self.real.worlds, 1, -1).view(np.uint8)
            getattr(copy, name).reshape(self.real.worlds, self.each, -1).view(np.uint8)[:] = source
        _copy_jobs(real, copy, self.each, self.replay_s)
