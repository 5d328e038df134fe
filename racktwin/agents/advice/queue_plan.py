"""A dispatch policy on a real queue: its decision now, and the hours that follow from it on the twin.

The policy meets the env's own observations, actions and safety layer. Three things are the site's and not the policy's:
when servers sleep, the caps that the site or a booking has set already, and whether jobs may be held or pre-empted.
"""

import copy
import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.agents.policies import Policy
from racktwin.agents.safety import SafetyShield
from racktwin.envs.dispatch.snapshot import LEAD_S, twin_at_snapshot
from racktwin.envs.dispatch.spaces import NO_LIMIT_SHARE, read_job_actions
from racktwin.envs.dispatch.task import DispatchTask
from racktwin.twin import Inputs, Twin, forecast_congestion, meter

TOLERANCE = 0.002
"""A step whose mean power is within this share of the limit holds it."""
_AMPLE_HEADROOM = 0.5


@dataclass(frozen=True)
class Course:
    """What happens in each step, and the jobs as the first step leaves them and as the grid request's first does.

    A table of jobs has a row for each row of the inputs' jobs that was active. Its columns are `priority`, `waiting`,
    `waited_s`, `predicted_s`, `done_s` and `unsaved_s` as the policy saw them; `held`, `cap` and `free_cap`, the cap
    without a limit; and `running`, `speed` and `tdp_w` once the decision is carried out.
    """

    readings: NDArray
    now: pd.DataFrame
    in_request: pd.DataFrame | None

    @property
    def kw(self) -> NDArray[np.float64]:
        return meter.per_hour(self.readings, "grid_kwh")


class QueuePlan:
    """Plans from `LEAD_S` to the end of the inputs, whose jobs also have `most_cap`: the cap that each has already.

    Args:
        task: The task, with a row for each job.
        policy: Its policy.
        inputs: As for `twin_at_snapshot`, with the power limits, in cells of a minute.
        request_s: When a grid request begins and ends.
        preempt: Whether jobs may be held and pre-empted.
    """

    def __init__(
        self, task: DispatchTask, policy: Policy, inputs: Inputs, request_s: tuple[float, float] | None, preempt: bool
    ) -> None:
        self.task, self.inputs, self.preempt, self._shield = task, inputs, preempt, SafetyShield(task, policy)
        limits, self._most_cap = inputs.outside["limit_kw"], inputs.jobs["most_cap"].to_numpy(float)
        changes_s = inputs.cell_s * (np.flatnonzero(limits[1:] != limits[:-1]) + 1)
        edges_s = np.union1d(np.arange(LEAD_S, inputs.duration_s, task.step_s), [*changes_s, *(request_s or ())])
        self.edges_s = np.union1d(edges_s[edges_s >= LEAD_S], [round(inputs.duration_s)])
        self.limit_kw = limits[(self.edges_s[:-1] // inputs.cell_s).astype(int)]
        first_s, end_s = request_s or (0.0, 0.0)
        self.requested = (self.edges_s[:-1] >= first_s) & (self.edges_s[:-1] < end_s)
        """Which steps lie within the request."""

        twin = twin_at_snapshot(task.site, inputs, self._keep_caps)
        self.congestion = forecast_congestion(twin) if twin.design.topology else None
        """What the fabric will do without advice."""
        self._sleep = {name: twin.controls[name] for name in ("sleep_after_s", "spare_servers")}
        self.as_is = Course(np.concatenate([twin.step(s).copy() for s in np.diff(self.edges_s)]), pd.DataFrame(), None)
        self._start = twin_at_snapshot(task.site, inputs, lambda twin: self._decide(twin, False, ()))
        self.advised, self.stopped = self._course(preempt, ()), list[int]()
        if preempt and not self._meets_request(self.advised):
            self._stop_enough()

    def _ceilings(self, jobs: NDArray) -> NDArray[np.float64]:
        return self._most_cap[jobs["job"]] if len(self._most_cap) else np.ones(jobs.shape)

    def _keep_caps(self, twin: Twin) -> None:
        twin.dispatch(cap=self._ceilings(twin.active_jobs(self.task.rows)))

    def _caps(self, actions: NDArray, jobs: NDArray) -> NDArray[np.float64]:
        decided = np.empty((len(jobs), 3, jobs.shape[1]), np.float32)
        read_job_actions(actions, len(self.task.actions), decided)
        return np.minimum(decided[:, 1], self._ceilings(jobs))

    def _decide(self, twin: Twin, preempt: bool, stopped: tuple[int, ...]) -> tuple[NDArray, NDArray, NDArray]:
        """Let the policy act. Return its observations, and the jobs with their caps."""
        seen = self.task.observe(twin)
        self.task.apply(twin, actions := self._shield.act(seen))
        twin.set(**self._sleep)
        jobs = twin.active_jobs(self.task.rows)
        caps, jobs["held"] = self._caps(actions, jobs), jobs["held"] * preempt | np.isin(jobs["job"], stopped)
        margin = twin.state.sched["preempt_margin"].copy() if preempt else math.inf
        twin.dispatch(cap=caps, hold=jobs["held"], preempt_margin=margin)
        return seen, jobs, caps

    def _decision(self, twin: Twin, seen: NDArray, jobs: NDArray, caps: NDArray) -> pd.DataFrame:
        """Carry a decision out on a copy of the twin, and return the table that `Course` describes."""
        ample = {"headroom_share": np.array([_AMPLE_HEADROOM]), "limit_share": np.array([NO_LIMIT_SHARE])}
        free = self._caps(self._shield.act(self.task.from_named(self.task.named(seen) | ample)), jobs)
        after = copy.deepcopy(twin)
        after.step(0.001)
        table = _active(jobs, cap=caps[0] * after.state.jobs["cap_scale"][0], free_cap=free[0])
        outcome = _active(after.active_jobs(self.task.rows))[["running", "speed", "tdp_w"]]
        return table.drop(columns=outcome.columns).join(outcome, how="inner")

    def _course(self, preempt: bool, stopped: tuple[int, ...]) -> Course:
        twin, readings, tables = copy.deepcopy(self._start), [], {}
        first = int(self.requested.argmax()) if self.requested.any() else -1
        for at, (start_s, end_s) in enumerate(pairwise(self.edges_s)):
            decided = self._decide(twin, preempt, stopped if self.requested[at] else ())
            if at in (0, first):
                tables[at] = self._decision(twin, *decided)
            readings.append(twin.step(end_s - start_s).copy())
        return Course(np.concatenate(readings), tables[0], tables.get(first))

    def over_limit(self, course: Course) -> NDArray[np.bool_]:
        """Say in which steps a course breaks the limit."""
        return course.kw > self.limit_kw * (1.0 + TOLERANCE)

    def _meets_request(self, course: Course) -> bool:
        return not (self.over_limit(course) & self.requested).any()

    def _stop_enough(self) -> None:
        """Where the lowest caps do not meet the request, stop the fewest jobs that do: waiting ones, then by priority.

        If the idle site is over the limit too, no job is stopped.
        """
        assert self.advised.in_request is not None
        active = self.advised.in_request.sort_values(["waiting", "priority"], ascending=[False, True]).index
        order = (*self.inputs.jobs.index[self.inputs.jobs["submit_s"] > LEAD_S].difference(active), *active)
        count = bisect_left(
            range(len(order) + 1), True, key=lambda n: self._meets_request(self._course(True, order[:n]))
        )
        if count <= len(order):
            self.advised, self.stopped = self._course(True, order[:count]), list(order[:count])


def _active(jobs: NDArray, **more: NDArray) -> pd.DataFrame:
    table = pd.DataFrame({name: jobs[name][0] for name in jobs.dtype.names or ()} | more)
    return table[(table["waiting"] | table["running"]) > 0].set_index("job")
