"""The twin: any number of independent worlds of one site, stepped together."""

import copy
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.errors import ConfigError, suggest
from racktwin.jit import is_compiled
from racktwin.twin import active_jobs, faults, job_table
from racktwin.twin.batch_parts import BatchParts
from racktwin.twin.engine import constants
from racktwin.twin.engine.initial_state import array_sizes, initial_world
from racktwin.twin.engine.queue_setup import set_up_queues
from racktwin.twin.engine.state.meter import Meter
from racktwin.twin.engine.state.world import KEPT, SHARED, Batch, new_batch
from racktwin.twin.engine.step import RESET, RUN_OUT, STEP, run_worlds
from racktwin.twin.inputs import Inputs
from racktwin.twin.site.schema import Site
from racktwin.twin.site.sizing import Design

CONTROL_RANGES = {
    "supply_air_c": (10.0, 40.0), "chilled_water_c": (4.0, 35.0), "liquid_supply_c": (10.0, 50.0),
    "air_flow": (0.5, 2.0), "chilled_flow": (0.2, 1.0), "liquid_flow": (0.2, 1.0), "tower_effort": (0.2, 1.0),
    "cap_pretrain": (0.0, 1.0), "cap_finetune": (0.0, 1.0), "cap_inference": (0.0, 1.0),
    "sleep_after_s": (0.0, math.inf), "spare_servers": (0.0, math.inf), "placement": (0.0, 2.0), "backfill": (0.0, 1.0),
    "admit": (0.0, 1.0), "hold_limit": (0.0, 1.0),
    "battery": (-1.0, 1.0), "battery_rule": (0.0, 1.0), "peak_kw": (0.0, math.inf),
}  # fmt: skip


class Twin:
    """Any number of independent worlds of one site, which share their inputs and are stepped together.

    A twin is a value: `copy.deepcopy` and `pickle` keep its whole state, random streams included. Use `simulate` for a
    plain run, and a twin to set controls between steps:

        twin = Twin(site, inputs, worlds=3)
        twin.set(liquid_supply_c=[22, 27, 32])
        twin.step(3600)["max_gpu_c"]

    A large batch is stepped on all cores; see `racktwin.twin.set_threads`. Results do not depend on their number.

    Args:
        site: The data center.
        inputs: Its weather, grid, jobs and scheduled faults.
        worlds: How many copies to run.
        seed: World i draws its random failures from `seed + i`.
        record: Whether to keep a ledger of every job and server, and a log of events.
        record_teams: Whether to keep each team's waits, which costs far less.
        job_classes: Whether alike jobs may share one speed, which makes a change of caps faster. That rounds
            differently, so the placement `coolest` may choose another of two equally cool servers.
    """

    def __init__(
        self,
        site: Site,
        inputs: Inputs,
        worlds: int = 1,
        *,
        seed: int = 0,
        record: bool = False,
        record_teams: bool = False,
        job_classes: bool = True,
    ) -> None:
        if worlds < 1:
            raise ConfigError(f"A twin needs at least one world, not {worlds}.")
        self.site, self.inputs, self.worlds = site, inputs, worlds
        self.design = Design(site)
        inputs.check()
        self._queues = queues = set_up_queues(self.design.layout, inputs)
        sizes = array_sizes(self.design, inputs, queues, record, record_teams)
        self._initial, self._all = initial_world(self.design, inputs, queues, sizes), np.arange(worlds)
        self._initial["jobs"]["may_class"] *= job_classes
        self.state: Batch = new_batch(
            worlds,
            sizes,
            exogenous=inputs.outside,
            trace=inputs.trace,
            cap_response=inputs._cap_responses,
            access=queues.access,
            warmth=self.design.layout.warmth_of,
            rack_of=self.design.layout.rack_of,
            fault_schedule=faults.plan(self.design, inputs.faults),
            **self._traffic(),
            **({"billing_cell": inputs._billing_cells} if _is_billed(site, inputs) else {}),
        )
        self._parts = BatchParts()
        self.reset(seeds=seed + self._all)

    def _blank(self, worlds: int) -> "Twin":
        """Return a twin of the same site and inputs that records nothing, and whose worlds have yet to be filled in."""
        twin, sizes = copy.copy(self), array_sizes(self.design, self.inputs, self._queues, record=False)
        shared = {name: getattr(self.state, name) for name, kept in KEPT.items() if kept.how == SHARED}
        twin.worlds, twin._all, twin._parts = worlds, np.arange(worlds), BatchParts()
        twin._initial, twin.state = (
            initial_world(self.design, self.inputs, self._queues, sizes),
            new_batch(worlds, sizes, **shared),
        )
        return twin

    def _traffic(self) -> dict[str, NDArray]:
        if self.design.topology is None:
            return {}
        traffic, servers = job_table.traffic(self.inputs.jobs, self.design.layout.as_listed)
        return {"switch_of": self.design.topology.domain_of, "traffic": traffic, "recorded_server": servers}

    @property
    def now_s(self) -> NDArray[np.float64]:
        """Return each world's time, in seconds from the start of the inputs."""
        return self.state.clock["now_s"].copy()

    @property
    def readings(self) -> NDArray:
        """Return each world's meter readings for its last step. The next step overwrites them."""
        return self.state.meter[:, 0]

    @property
    def controls(self) -> NDArray:
        """Return a copy of each world's present controls, as records with the names that `set` takes."""
        return self.state.control.copy()

    @property
    def gpu_c(self) -> NDArray[np.float64]:
        """Return the temperature of each server's hottest GPU, by world and server."""
        return self.state.chip[:, constants.GPU_C].copy()

    @property
    def server_w(self) -> NDArray[np.float64]:
        """Return each server's mean power at the wall in the last step, by world and server."""
        return self.state.load[:, constants.POWER_W].astype(np.float64)

    @property
    def headroom_w(self) -> NDArray[np.float64]:
        """Return what each world's servers may add to their draw under the power limit; infinity without one."""
        headroom_w = np.empty(self.worlds)
        self._parts.whole(self.state).read_headroom(self.state, headroom_w)
        return headroom_w

    def reset(
        self,
        worlds: ArrayLike | None = None,
        *,
        start_s: ArrayLike = 0.0,
        seeds: ArrayLike = 0,
        job_shift_s: ArrayLike = 0.0,
    ) -> None:
        """Start worlds anew, with design controls, jobs already running and temperatures settled.

        Args:
            worlds: The numbers of the worlds to reset; by default all.
            start_s: When they start, in seconds from the start of the inputs. This and the next two are one value, or
                one for each world.
            seeds: Seeds of their random failures.
            job_shift_s: Seconds added to every submit time, which pairs the same jobs with other weather.
        """
        which = self._all if worlds is None else np.ascontiguousarray(self._all[np.atleast_1d(worlds)])
        if not (np.isfinite(start_s).all() and np.isfinite(job_shift_s).all() and (np.asarray(seeds) >= 0).all()):
            raise ConfigError("A reset needs finite times, and seeds from 0.")
        for name, initial in self._initial.items():
            # As bytes, since NumPy copies records field by field.
            rows = getattr(self.state, name).reshape(self.worlds, initial.size)
            rows.view(np.uint8)[which] = initial.reshape(-1).view(np.uint8)
        self.state.meter.view(np.float64)[which] = 0.0
        self.state.clock["now_s"][which] = start_s
        self.state.faults["seed"][which] = seeds
        self.state.sched["job_shift_s"][which] = job_shift_s
        if worlds is None:
            self._parts.each(self.state, lambda part: part.run_worlds(part.state, part.worlds, RESET, 0.0))
        else:
            self._parts.whole(self.state).run_worlds(self.state, which, RESET, 0.0)

    def set(self, **controls: ArrayLike) -> None:
        """Set controls, which hold until they are set again.

        Args:
            **controls: One value for all worlds, or one for each. Setpoints in °C are `supply_air_c`, `chilled_water_c`
                and `liquid_supply_c`. Shares of design are `chilled_flow`, `liquid_flow` and `tower_effort`; `air_flow`
                is over what the racks draw. Power caps, as shares of TDP, are `cap_pretrain`, `cap_finetune` and
                `cap_inference`. The scheduler takes `sleep_after_s`, `spare_servers`, `placement` (0 packed, 1 spread,
                2 coolest), `backfill` (0 or 1) and `admit`, the share of busy GPUs up to which flexible jobs are let
                in. With `hold_limit` at 1, all jobs' caps are lowered by one factor whenever the power limit needs it.
                `battery` is what the site's battery gives, over its rating, and negative to charge it. While that is 0
                it follows the site file's rule, unless `battery_rule` is 0. It holds the grid's power below `peak_kw`.
        """
        for name, value in controls.items():
            if name not in CONTROL_RANGES:
                raise ConfigError(f"{name!r} is not a control. {suggest(name, CONTROL_RANGES)}")
            low, high = CONTROL_RANGES[name]
            values = np.asarray(value, dtype=float)
            if not ((values >= low) & (values <= high)).all():
                raise ConfigError(f"{name} must lie from {low:g} to {high:g}, not {values}.")
            self.state.control[name] = values

    def set_budgets(self, racks_kw: ArrayLike = math.inf, pdus_kw: ArrayLike = math.inf) -> None:
        """Lower jobs' caps as far as each rack and each PDU needs to keep its peaks within a budget, until a reset.

        A job takes the lowest cap among its racks. Inference, and GPUs at their lowest cap, can still break a budget.

        Args:
            racks_kw: One budget for all racks, or an array by rack, or by world and rack. Infinity is none.
            pdus_kw: The same for the blocks of racks that one PDU feeds, with their network and storage.
        """
        feeds, racks = self.state.feed, self.design.layout.racks
        budgets_w = np.empty(feeds.shape)
        for name, kw, part in (("racks", racks_kw, budgets_w[:, :racks]), ("pdus", pdus_kw, budgets_w[:, racks:])):
            given = np.asarray(kw, float)
            if given.shape not in ((), part.shape[1:], part.shape) or not (given > 0).all():
                raise ConfigError(
                    f"{name}_kw is one positive number, or {part.shape[1]} of them, for each world or all."
                )
            part[:] = 1000.0 * given
        feeds["budget_w"] = budgets_w
        self.state.power["has_budgets"] = self.state.power["watches_feeds"] = 1

    def active_jobs(self, rows: int = 1024) -> NDArray:
        """Return a table of the jobs with GPUs that wait or run, as a scheduler could know them.

        Args:
            rows: The table's length. With more jobs than that, it shows others from step to step.

        Returns:
            Records by world and row, such as `table["gpus"]`: running jobs, then waiting ones in the queue's order,
            then empty rows. `racktwin.twin.active_jobs.ActiveJob` lists the fields and their units.
        """
        if rows < 1:
            raise ConfigError(f"A table of jobs needs at least one row, not {rows}.")
        table = np.empty((self.worlds, rows), active_jobs.ActiveJob.dtype)
        history = self.inputs._run_time_history
        self._parts.each(self.state, lambda part: part.read_jobs(history, table[part.rows]))
        return table

    def dispatch(
        self,
        *,
        priority: ArrayLike | None = None,
        cap: ArrayLike | None = None,
        hold: ArrayLike | None = None,
        preempt_margin: ArrayLike = math.inf,
        max_wait_s: float = math.inf,
    ) -> None:
        """Decide for each job. The next step carries it out, and a decision stays with its job until the next one.

            jobs = twin.active_jobs()
            twin.dispatch(priority=-jobs["gpus"] * jobs["predicted_s"], cap=np.where(jobs["gpus"] >= 8, 0.6, 1.0))

        Args:
            priority: Higher goes first, and ties go by arrival. This takes the place of the site's own priorities. It
                and the next two are arrays by world and row of `active_jobs`, in which NaN changes nothing.
            cap: The job's power cap, as a share of TDP; 0 gives it that of its kind.
            hold: True keeps a waiting job from starting, and pre-empts a running one. That costs the work since its
                last checkpoint, and the site's restart time.
            preempt_margin: A job that finds no room now pre-empts those whose priority is lower by more than this.
                It is one value, or one for each world.
            max_wait_s: A job that has waited this long in all is not held, and outranks all that have not.
        """
        given = {at: np.asarray(values) for at, values in enumerate((priority, cap, hold)) if values is not None}
        shapes = {values.shape for values in given.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) != 2 or shape[0] != self.worlds:
            raise ConfigError("Give a priority, a cap or a hold: each by world and row, in the shape of `active_jobs`.")
        decisions, margins = (
            np.full((shape[0], 3, shape[1]), np.nan, np.float32),
            np.full(self.worlds, preempt_margin, np.float64),
        )
        for at, values in given.items():
            decisions[:, at] = values
        if (decisions[:, 1] < 0.0).any() or (decisions[:, 1] > 1.0).any() or not (margins >= 0.0).all():
            raise ConfigError("A cap is a share of TDP from 0 to 1, and preempt_margin a number from 0.")
        if self.inputs.as_recorded:
            raise ConfigError("Jobs that run as recorded cannot be dispatched.")
        self._parts.each(
            self.state, lambda part: part.write_decisions(decisions[part.rows], margins[part.rows], float(max_wait_s))
        )

    def step(self, step_s: float = 300.0) -> NDArray:
        """Advance every world by one step.

        Args:
            step_s: Its length in seconds. The engine splits a long one by itself.

        Returns:
            A record of meter readings for each world, such as `readings["it_kwh"]`. `racktwin.twin.engine.state.meter`
            lists the fields and their units. The next step overwrites them.
        """
        _check_step(step_s)
        self._parts.each(self.state, lambda part: part.step(float(step_s)))
        return self.readings

    def run(self, steps: int, step_s: float = 300.0) -> NDArray:
        """Advance every world by many steps under the present controls.

        Args:
            steps: How many.
            step_s: The length of each, in seconds.

        Returns:
            Meter readings as from `step`, by world and step.
        """
        _check_step(step_s)
        readings = np.zeros((self.worlds, steps), Meter.dtype)
        self._parts.each(self.state, lambda part: part.run_into(readings[part.rows], STEP, float(step_s)))
        if steps:
            self.state.meter[:, 0] = readings[:, -1]
        return readings

    def drain(self) -> NDArray:
        """Run every job that has arrived to its end, and return readings of the waits and work that this took.

        Only the scheduler runs, so no energy is metered; `work_kwh` says how much work the run had left behind.
        The worlds need a reset afterwards.
        """
        readings = np.zeros((self.worlds, 1), Meter.dtype)
        self._parts.each(self.state, lambda part: part.run_into(readings[part.rows], RUN_OUT, 0.0))
        return readings[:, 0]

    def stored_heat_kwh(self) -> NDArray[np.float64]:
        """Return the heat in each world's chips, air, metal and water, above 0 °C."""
        state = self.state
        joules = (state.loop["j_per_k"] * state.loop["supply_c"]).sum(axis=1)
        for store, temperature in (("air", "inlet_c"), ("mass", "mass_c"), ("coolant", "coolant_c")):
            joules += (state.hall[f"{store}_j_per_k"] * state.hall[temperature]).sum(axis=1)
        for group in state.group[0]:
            joules += (
                group.gpus * group.chip_j_per_k * state.chip[:, constants.MEAN_C, group.first : group.end].sum(axis=1)
            )
        return joules / 3.6e6


def _is_billed(site: Site, inputs: Inputs) -> bool:
    """Say whether a run has a battery, solar or a tariff."""
    return bool((site.battery.kw and site.battery.kwh) or site.solar_kw or inputs.tariff)


def engine_is_compiled() -> bool:
    """Say whether the first twin can start without a wait for the compiler."""
    return is_compiled(run_worlds)


def _check_step(step_s: float) -> None:
    if not 0.001 <= step_s < math.inf:
        raise ConfigError(f"A step must be at least a millisecond and finite, not {step_s} s.")
