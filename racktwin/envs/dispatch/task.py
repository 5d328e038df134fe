"""`racktwin/Dispatch-v0`: give each job a priority and a power cap, hold it back, or pre-empt it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from racktwin.config import read_toml
from racktwin.envs.dispatch.rule import JobRule, QueueRule
from racktwin.envs.dispatch.shadow_price import ShadowPrice
from racktwin.envs.dispatch.spaces import (
    ACTIONS,
    JOB_ACTIONS,
    JOB_OBSERVATIONS,
    NEVER_MARGIN,
    OBSERVATIONS,
    read_job_actions,
    read_site,
    set_site,
    write_job_rows,
)
from racktwin.envs.episodes import SiteEpisodes, TaskInputs
from racktwin.envs.shifts import FAILED_CHILLER, GRID_REQUEST, HEAT_WAVE
from racktwin.envs.task import OBSERVATION_LIMIT, SiteTask, Variable
from racktwin.errors import ConfigError
from racktwin.twin import Inputs, Site, Twin, meter
from racktwin.twin.batch_parts import side_by_side, worlds_by_thread
from racktwin.twin.marginal_energy import MarginalEnergy
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.layout import Layout

_MOST_ROWS = 65_536
_LEAST_SCORED_S = 12 * DAY_S
_JOB_SEEN_HALF = np.array([one.high for one in JOB_OBSERVATIONS], np.float32)


class DispatchTask(SiteTask):
    """Minimise facility energy and the jobs' delay under a power limit, by deciding for each job.

    Observations: the site's 13 numbers in `observations`, and then `rows` rows of the 20 in `job_observations`. The
    first two of a row are its masks, `waiting` and `running`; an empty row is all zeros. `named` gives them by name.

    Actions: the site's 5 numbers in `actions`, and then for each row those in `job_actions`: a priority, a cap, and a
    hold, which above 0.9 keeps a waiting job back and pre-empts a running one. All run from -1 to 1, and `to_action`
    makes them from their own units. docs/dispatch.md defines each.

    Reward: minus the weighted `terms`, with a refund for work done. Steps are 5 minutes, and episodes are cut off after
    2 days. What it takes to run out the jobs that are left counts in `evaluate`, and is not in the last reward.

    Args:
        site: The site to control.
        weights: What a unit of `energy` (kWh), `delay` (job-hours), `gpu_delay` (GPU-hours), `late` (jobs), `unserved`
            (GPU-hours of inference) or `over_limit` (kWh) counts for.
        rows: The length of the table of jobs. With more jobs than that, it shows others from step to step.
        max_wait_hours: A job that has waited this long goes first, and can no longer be held or pre-empted.
        safety: Whether the safety layer lowers the caps as far as the power limit needs.
    """

    name = "dispatch"
    env_id = "racktwin/Dispatch-v0"
    observations: ClassVar[tuple[Variable, ...]] = OBSERVATIONS
    actions: ClassVar[tuple[Variable, ...]] = ACTIONS
    job_observations = JOB_OBSERVATIONS
    job_actions = JOB_ACTIONS
    terms: ClassVar[dict[str, tuple[str, ...]]] = {
        "energy": ("facility_kwh",),
        "delay": ("delay_job_h", "lost_job_h"),
        "gpu_delay": ("delay_gpu_h", "lost_gpu_h"),
        "late": ("jobs_late",),
        "unserved": ("unserved_gpu_h",),
        "over_limit": ("over_limit_kwh",),
    }
    constraints = ("over_limit_kwh", "clipped_s", "max_wait_s", "overheat_c_h", "unserved_gpu_h", "jobs_late")
    drain_in_reward = False
    default_name = "FIFO, one cap"
    default_source = "power-limited"
    rule: ClassVar[type[JobRule]] = QueueRule
    optimiser: ClassVar[type[JobRule]] = ShadowPrice
    settings = read_toml(Path(__file__).with_name("settings.toml"))
    carries_over = True
    clips = True
    infers_workloads = True
    shifts = (HEAT_WAVE, FAILED_CHILLER, GRID_REQUEST)
    objective_text = "the facility's energy plus prices on delay and on power above the limit"
    score_columns: ClassVar = {
        "Facility saved": ("facility_saving", ".1%"),
        "Completion time": ("completion_change", "+.0%"),
        "Longest wait, h": ("longest_wait_h", ".1f"),
        "Worst team's wait, h": ("worst_team_wait_h", ".2f"),
        "Over limit": ("over_limit_share", ".3%"),
    }
    plotted_by = "gpus_busy"

    def __init__(
        self,
        site: Site,
        weights: Mapping[str, float] | None = None,
        rows: int = 1024,
        max_wait_hours: float = 72.0,
        safety: bool = True,
    ) -> None:
        if not (isinstance(rows, int) and 1 <= rows <= _MOST_ROWS and max_wait_hours > 0):
            raise ConfigError(
                f"rows is a whole number from 1 to {_MOST_ROWS:,}, and max_wait_hours is above 0. "
                f"Got {rows!r} and {max_wait_hours!r}."
            )
        self.rows, self.max_wait_hours, self.safety = rows, max_wait_hours, safety
        self.overhead = self.drain_overhead = float(MarginalEnergy.of(site).overheads.mean())
        super().__init__(site, weights)
        self.tdp_w, self.restart_h = Layout(site).groups[0].gpu.tdp_w, site.faults.restart_minutes / 60.0
        self.gpu_hour_price = self.weights["energy"] * self.overhead * self.tdp_w / 1000.0
        """What the energy of one GPU at TDP counts for in an hour."""
        seen, taken = len(self.observations) + rows * len(JOB_OBSERVATIONS), len(self.actions) + rows * len(JOB_ACTIONS)
        self.observation_space = spaces.Box(-OBSERVATION_LIMIT, OBSERVATION_LIMIT, (seen,), np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, (taken,), np.float32)

    def episodes(self, period: TaskInputs, worlds: int = 1, **options: Any) -> SiteEpisodes:
        if isinstance(period, Inputs):
            options["twin"] = Twin(self.site, period, worlds, record_teams=True)
        return super().episodes(period, worlds, **options)

    def default_weights(self) -> dict[str, float]:
        """An hour of a job's delay is worth 2 kWh, and a quarter more for each of its GPUs."""
        return {"delay": 2.0, "gpu_delay": 0.25, "late": 50.0, "unserved": 20.0, "over_limit": 50.0}

    def default_controls(self) -> dict[str, float]:
        """No cap but the safety layer's, no pre-emption, and the idle timeout that scheduling's rule was tuned to."""
        return {
            "new_job_cap": 1.0,
            "cap_inference": 1.0,
            "sleep_after_minutes": 0.3,
            "spare_share": 0.012,
            "preempt_margin": NEVER_MARGIN,
        }

    def credits(self) -> dict[str, tuple[str, float]]:
        return {"energy": ("work_kwh", self.overhead)}

    def scored_s(self, period: TaskInputs) -> float:
        """A few bursts hold most of a trace's delay, so a looped trace is scored once, unless it is very short."""
        assert isinstance(period, Inputs)
        return min(period.duration_s, max(period.repeats_every_s, _LEAST_SCORED_S))

    def site_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """Return the site's part of a scaled action, as `to_action` does for a task without jobs."""
        return super().to_action(**controls)

    def to_action(self, **controls: ArrayLike) -> NDArray[np.float64]:
        """Return the scaled action for these controls. By default jobs go by arrival, at the `new_job_cap`.

        A control of the site is one value, or one for each world. One of the jobs is one value, or an array by row, or
        by world and row. `hold` may be bools.
        """
        usual = {"priority": 0.0, "cap": np.asarray(controls.get("new_job_cap", 1.0))[..., None], "hold": 0.0}
        jobs = [
            (2.0 * np.asarray(controls.pop(one.name, usual[one.name]), float) - one.low - one.high)
            / (one.high - one.low)
            for one in JOB_ACTIONS
        ]
        site = self.site_action(**controls)
        try:
            shape = np.broadcast_shapes((*site.shape[:-1], self.rows), *(values.shape for values in jobs))
        except ValueError:
            raise ConfigError(f"A control of the jobs is one value, or has a last axis of {self.rows} rows.") from None
        table = np.stack([np.broadcast_to(values, shape) for values in jobs], axis=-1).reshape(*shape[:-1], -1)
        return np.concatenate([np.broadcast_to(site, (*shape[:-1], len(self.actions))), table], axis=-1)

    def to_controls(self, action: ArrayLike) -> dict[str, float]:
        """Return the site's controls that an action sets, in their own units."""
        return super().to_controls(np.asarray(action)[..., : len(self.actions)])

    def named_site(self, observations: NDArray) -> dict[str, NDArray]:
        """Return the site's observations by name, in their own units."""
        return super().named(observations[..., : len(self.observations)])

    def named(self, observations: NDArray) -> dict[str, NDArray]:
        """Return scaled observations by name and in their own units. Those of the jobs have a last axis of rows."""
        table = (
            observations[..., len(self.observations) :].reshape(*observations.shape[:-1], self.rows, -1)
            * _JOB_SEEN_HALF
        )
        return self.named_site(observations) | {one.name: table[..., at] for at, one in enumerate(JOB_OBSERVATIONS)}

    def from_named(self, seen: Mapping[str, NDArray]) -> NDArray[np.float32]:
        """Return the scaled observations that `named` turns into these, for a batch of worlds."""
        site = self.scaled(np.stack([seen[one.name] for one in self.observations], axis=1))
        table = np.stack([seen[one.name] for one in JOB_OBSERVATIONS], axis=2) / _JOB_SEEN_HALF
        return np.concatenate([site, table.reshape(len(site), -1)], axis=1, dtype=np.float32)

    def _rows_needed(self, twin: Twin) -> int:
        """Return how many rows can hold a job now. The rest need no work."""
        return min(max(int((twin.state.jobs["runs_used"] + twin.state.sched["queue_length"]).max()), 1), self.rows)

    def observe(self, twin: Twin) -> NDArray[np.float32]:
        out, first = np.empty((twin.worlds, *self.observation_space.shape), np.float32), len(self.observations)
        out[:, :first], table = self.scaled(self._read_site(twin)), twin.active_jobs(self._rows_needed(twin))
        side_by_side(lambda own: write_job_rows(table[own], self.tdp_w, out[own], first), worlds_by_thread(twin.state))
        return out

    def _read_site(self, twin: Twin) -> NDArray[np.float64]:
        return read_site(twin, self.nameplate_kw, self.tdp_w)

    def apply(self, twin: Twin, actions: ArrayLike) -> None:
        given, first = np.ascontiguousarray(actions), len(self.actions)
        given = given if given.dtype == np.float32 else given.astype(np.float64, copy=False)
        if given.shape != (twin.worlds, *self.action_space.shape) or math.isnan(given.max()):
            raise self.refusal(given)
        site = self.middle + self.half * given[:, :first].clip(-1.0, 1.0)
        jobs = np.empty((twin.worlds, len(JOB_ACTIONS), self._rows_needed(twin)), np.float32)
        side_by_side(lambda own: read_job_actions(given[own], first, jobs[own]), worlds_by_thread(twin.state))
        self._carry_out(twin, site, jobs)

    def _carry_out(self, twin: Twin, site: NDArray[np.float64], jobs: NDArray[np.float32]) -> None:
        """`site` has each world's row of `actions`, and `jobs` is from `read_job_actions`."""
        margins, max_wait_s = np.empty(twin.worlds), 3600.0 * self.max_wait_hours
        set_site(np.ascontiguousarray(site), self.servers, bool(self.safety), twin.state.control, margins)
        twin.dispatch(
            priority=jobs[:, 0], cap=jobs[:, 1], hold=jobs[:, 2], preempt_margin=margins, max_wait_s=max_wait_s
        )

    def plotted(self, readings: NDArray, controls: Mapping[str, NDArray]) -> dict[str, NDArray]:
        counts = {"GPUs busy": "gpus_busy", "jobs queued": "jobs_queued", "GPUs queued": "gpus_queued"}
        return {
            "facility, kW": meter.per_hour(readings[:, 0], "facility_kwh"),
            **{label: readings[name][:, 0] for label, name in counts.items()},
            "jobs pre-empted so far": readings["jobs_preempted"][:, 0].cumsum(),
        }
