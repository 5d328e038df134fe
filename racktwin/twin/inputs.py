"""What the outside world does to a site during a run, on one UTC clock."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from racktwin.errors import InputError
from racktwin.jit import jit_entry
from racktwin.jit.records import Records
from racktwin.twin import job_table
from racktwin.twin.codes import JOB_KINDS, MILLI_PER_GPU
from racktwin.twin.engine.state.inputs import Exogenous
from racktwin.twin.engine.state.jobs import SubmittedJob
from racktwin.twin.faults import Fault
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.run_times import RunTimeHistory, history_of
from racktwin.twin.site.constraints import Constraint
from racktwin.twin.tariff import Tariff, billing_cells

MAX_CELLS = 20_000_000
_RANGES = {
    "dry_bulb_c": (-100.0, 100.0),
    "wet_bulb_c": (-100.0, 100.0),
    "carbon_g_per_kwh": (-1e12, 1e12),
    "price_per_mwh": (-1e12, 1e12),
    "inference_gpus": (0.0, 1e12),
    "it_load": (-1.0, 1.0),
    "limit_kw": (0.0, math.inf),
}


@dataclass(frozen=True)
class Origin:
    """Where an input came from, and what was done to it."""

    source: str
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def utc(time: Any) -> pd.Timestamp:
    """Return a time as a UTC timestamp; one without a zone is taken to be UTC."""
    try:
        # Text must begin with its year: 01/06/2023 could be either of two days.
        stamp = pd.Timestamp(time) if not isinstance(time, str) or time.strip()[:4].isdecimal() else pd.NaT
    except (ValueError, TypeError):
        stamp = pd.NaT
    if pd.isna(stamp) or not 1900 <= stamp.year <= 2200:
        raise InputError(f"{time!r} is not a time. Write it as 2023-06-01 or 2023-06-01T12:00Z.")
    return (stamp.tz_localize("UTC") if stamp.tzinfo is None else stamp.tz_convert("UTC")).as_unit("us")


@cache
def _no_jobs() -> pd.DataFrame:
    """A calibration builds thousands of inputs without jobs."""
    return job_table.completed(pd.DataFrame({"submit_s": [], "duration_s": [], "gpus": []}), utc("2000"))


def _checked_outside(outside: NDArray, cells: int, cell_s: float) -> NDArray:
    """Return the series as the engine reads them, or raise `InputError`. They are copied only if they have to be."""
    if not isinstance(outside, np.ndarray) or set(outside.dtype.names or ()) != set(_RANGES) or outside.ndim != 1:
        raise InputError(f"outside must be a NumPy array of records with the fields {', '.join(_RANGES)}.")
    if len(outside) < cells:
        raise InputError(f"outside has {len(outside)} rows, but the run needs {cells}: one for each {cell_s:g} s.")
    for name, (low, high) in _RANGES.items():
        values = outside[name]
        if values.dtype.kind not in "fiu" or values.ndim != 1:
            raise InputError(f"outside[{name!r}] must hold plain numbers, not {outside.dtype[name]}.")
        if not low <= values.min() <= values.max() <= high:
            cell = int(np.argmin((values >= low) & (values <= high)))
            raise InputError(f"{name} must lie from {low:g} to {high:g}, but is {values[cell]:g} in cell {cell}.")
    if outside["it_load"].min() < 0 <= outside["it_load"].max():
        raise InputError("The IT load is a share of full GPU power, from 0 to 1, in every cell or in none.")
    as_read = outside.dtype == Exogenous.dtype and outside.flags.carray
    if as_read and (outside["wet_bulb_c"] <= outside["dry_bulb_c"]).all():
        return outside
    copy = Exogenous.array(len(outside))
    for name in _RANGES:
        copy[name] = outside[name]
    copy["wet_bulb_c"] = np.minimum(copy["wet_bulb_c"], copy["dry_bulb_c"])
    return copy


@jit_entry
def _link_longer(trace: Records[SubmittedJob]) -> None:
    for job in range(len(trace)):
        end_s, earlier = trace[job].submit_s + trace[job].work_s, job - 1
        while earlier >= 0 and trace[earlier].submit_s + trace[earlier].work_s <= end_s:
            earlier = trace[earlier].earlier_longer
        trace[job].earlier_longer = earlier


@dataclass(frozen=True, eq=False)
class Inputs:
    """What happens to a site during a run. `load_scenario` makes it from files, and `Inputs.build` from numbers.

    `dataclasses.replace` makes changed inputs. They are checked like any others, and their jobs put in order.

    Attributes:
        start: The run's first moment, in UTC.
        duration_s: Its length.
        cell_s: Seconds that each row of `outside` stands for.
        outside: Weather, grid and demand by cell, with the names and units of `build`, and `limit_kw`.
        jobs: A row for each job: `submit_s` (from `start`; earlier jobs may still be running), `duration_s`, `gpus`,
            `limit_s` (the requested time), `gpu_util` (draw from idle to TDP, 0 to 1), `kind`, `id` and `team`. It may
            have `slack_s` (from submit to deadline), `gpu_type`, `partition`, `user`, `cpus`, `priority`,
            `workload`, `cap_sensitivity`, `flex` and `start_s` (when it really started); see docs/jobs.md. On a fabric
            it may also have `network_share`, `all_to_all_share` and `servers`; see docs/network.md.
        faults: Scheduled faults.
        currency: Of the prices.
        carbon_basis: "average" or "marginal".
        origins: Where each input came from, for reports.
        flexible_from_s: A job without a deadline is flexible if it lasts this long and is not inference.
        flexible_wait_s: How long such a job may be held back.
        posted: Whether jobs arrive only when a placer sends them.
        past: Hourly series from before `start`, from which forecasts are made.
        forecasts: Your own forecast of a series, by its name; see docs/envs.md.
        telemetry: The measurements that these inputs were made from, if any.
        as_recorded: Whether each job starts at its `start_s` and lasts its recorded time, whatever the scheduler says.
        flexible_by_limit: Whether `flexible_from_s` is held against a job's requested time, and not its true one.
        repeats_every_s: The time after which the jobs come again, if they are a looped trace.
        tariff: What the utility charges beside `price_per_mwh`, which holds its rates already; see `with_tariff`.
        solar_share: By cell, solar power over the site's `solar_kw`.
    """

    start: pd.Timestamp
    duration_s: float
    cell_s: float
    outside: NDArray
    jobs: pd.DataFrame
    faults: tuple[Fault, ...] = ()
    currency: str = "USD"
    carbon_basis: str = "average"
    origins: dict[str, Origin] = field(default_factory=dict)
    flexible_from_s: float = 1800.0
    flexible_wait_s: float = DAY_S
    posted: bool = False
    past: pd.DataFrame | None = None
    forecasts: Mapping[str, Any] = field(default_factory=dict)
    telemetry: Any = None
    as_recorded: bool = False
    flexible_by_limit: bool = False
    repeats_every_s: float = math.inf
    tariff: Tariff | None = None
    solar_share: NDArray | None = None

    def __post_init__(self) -> None:
        vars(self).update(self._checked())

    def _checked(self) -> dict[str, Any]:
        for name in ("duration_s", "cell_s", "flexible_from_s", "flexible_wait_s"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(f"{name} must be a number from 0, not {value!r}.")
        if not (isinstance(self.faults, tuple | list) and all(isinstance(fault, Fault) for fault in self.faults)):
            raise InputError("faults must be a tuple of Fault.")
        start = utc(self.start)
        outside = _checked_outside(self.outside, self.cells(self.duration_s / DAY_S, self.cell_s), self.cell_s)
        solar = None if self.solar_share is None else np.asarray(self.solar_share, float)
        if solar is not None and not (solar.shape == outside.shape and ((solar >= 0) & (solar <= 2)).all()):
            raise InputError(f"solar_share must be {len(outside)} numbers from 0 to 2: one for each cell.")
        if not isinstance(self.tariff, Tariff | None):
            raise InputError(f"tariff must be a Tariff, not a {type(self.tariff).__name__}.")
        jobs = job_table.completed(self.jobs, start)
        if outside["it_load"][0] >= 0 and (len(jobs) or outside["inference_gpus"].any()):
            raise InputError("A fixed IT load takes every GPU, so it cannot be combined with jobs or inference.")
        if len(jobs):
            jobs = job_table.in_order(jobs, job_table.arrivals_s(jobs, self.as_recorded))
        return {"start": start, "outside": outside, "jobs": jobs, "solar_share": solar}

    def check(self) -> None:
        """Raise `InputError` if `outside` or `jobs` were changed in place to what the engine cannot run."""
        if self._checked()["jobs"] is not self.jobs or len(self.trace) != len(self.jobs):
            raise InputError("The jobs were changed in place. Use dataclasses.replace(inputs, jobs=...).")

    @classmethod
    def build(
        cls,
        days: float,
        *,
        start: Any = "2023-01-01",
        cell_s: float = 300.0,
        dry_bulb_c: ArrayLike = 20.0,
        wet_bulb_c: ArrayLike = 15.0,
        carbon_g_per_kwh: ArrayLike = 400.0,
        price_per_mwh: ArrayLike = 60.0,
        inference_gpus: ArrayLike = 0.0,
        it_load: ArrayLike | None = None,
        jobs: pd.DataFrame | None = None,
        **described: Any,
    ) -> Self:
        """Make inputs from numbers. Each series is one value, or an array with a value for each cell.

        Args:
            days: The run's length.
            start: Its first moment; without a zone, in UTC.
            cell_s: Seconds that each value stands for.
            dry_bulb_c: Outdoor air.
            wet_bulb_c: Outdoor wet bulb, which is lowered to the dry bulb where it is higher.
            carbon_g_per_kwh: The grid's carbon intensity.
            price_per_mwh: The price of its energy.
            inference_gpus: GPUs that inference needs, uncapped.
            it_load: Holds every GPU at this share of the way from idle to TDP, in place of jobs and inference.
            jobs: A table with `submit_s`, `duration_s` and `gpus`, and any of the other columns of `Inputs.jobs`.
            **described: Other attributes of `Inputs`, such as `currency` or `faults`.
        """
        outside = Exogenous.array(cls.cells(days, cell_s))
        series = {
            "dry_bulb_c": dry_bulb_c,
            "wet_bulb_c": wet_bulb_c,
            "carbon_g_per_kwh": carbon_g_per_kwh,
            "price_per_mwh": price_per_mwh,
            "inference_gpus": inference_gpus,
            "it_load": it_load,
        }
        for name, values in series.items():
            given = np.asarray(-1.0 if values is None else values, dtype=float)
            if given.shape not in ((), outside.shape) or not np.isfinite(given).all():
                raise InputError(f"{name} must be one finite number, or {len(outside)}: one for each {cell_s:g} s.")
            outside[name] = given
        if it_load is not None and (outside["it_load"].min() < 0 or outside["it_load"].max() > 1):
            raise InputError("The IT load is a share of full GPU power, from 0 to 1.")
        if outside["inference_gpus"].min() < 0:
            raise InputError("Inference demand cannot be negative.")
        table = _no_jobs().copy(deep=False) if jobs is None else job_table.completed(jobs, utc(start))
        table = table if jobs is None else table.reset_index(drop=True)
        return cls(utc(start), days * DAY_S, cell_s, outside, table, **described)

    @staticmethod
    def cells(days: float, cell_s: float) -> int:
        """Return how many cells cover a run."""
        if not (days > 0 and 0 < cell_s < math.inf and days * DAY_S / cell_s <= MAX_CELLS):
            raise InputError(
                f"A run must be longer than zero and at most {MAX_CELLS * cell_s / DAY_S:,.0f} days, not {days:g}."
            )
        return max(math.ceil(days * DAY_S / cell_s - 1e-9), 1)

    @property
    def end(self) -> pd.Timestamp:
        """Return the run's last moment, in UTC."""
        return self.start + pd.Timedelta(seconds=self.duration_s)

    def described(self) -> dict[str, dict[str, Any]]:
        """Return each input's origin as plain data, for a summary or a record."""
        return {name: asdict(origin) for name, origin in self.origins.items()}

    def with_faults(self, *faults: Fault) -> Self:
        """Return these inputs with further scheduled faults."""
        return replace(self, faults=(*self.faults, *faults))

    def with_jobs_of(self, other: "Inputs") -> Self:
        """Return these inputs with another's jobs, sharing what was derived from them."""
        taken = ("jobs", "flexible_from_s", "flexible_wait_s", "flexible_by_limit")
        inputs = replace(self, **{name: getattr(other, name) for name in taken})
        derived = ("may_wait_s", "_constraints", "trace", "_cap_responses", "most_at_once")
        vars(inputs).update({name: getattr(other, name) for name in derived})
        return inputs

    def with_power_limit(
        self, kw: float, at_s: float = 0.0, minutes: float = math.inf, every_s: float = math.inf
    ) -> Self:
        """Return these inputs with a limit on the site's draw from the grid.

        Controllers see it, and the meter counts any excess.

        Args:
            kw: The limit.
            at_s: When it begins, in seconds from the start.
            minutes: How long it lasts.
            every_s: Seconds after which it begins again; by default it comes once.
        """
        if not (kw > 0 and minutes > 0 and every_s > 0 and math.isfinite(at_s)):
            raise InputError("A power limit needs positive kW, a finite start and a positive length.")
        outside, middle_s = self.outside.copy(), (np.arange(len(self.outside)) + 0.5) * self.cell_s
        during = (middle_s >= at_s) & (np.maximum(middle_s - at_s, 0.0) % every_s < 60.0 * minutes)
        outside["limit_kw"][during] = np.minimum(outside["limit_kw"][during], kw)
        return replace(self, outside=outside)

    def with_tariff(self, tariff: Tariff) -> Self:
        """Return these inputs under a tariff, whose time-of-use rates are added to their prices."""
        if self.tariff is not None:
            raise InputError("These inputs have a tariff already, whose rates are in their prices.")
        if tariff.currency and self.currency not in (tariff.currency, "unstated"):
            raise InputError(f"The tariff is in {tariff.currency}, but the prices are in {self.currency}.")
        outside, past = self.outside.copy(), self.past
        middle_s = (np.arange(len(outside)) + 0.5) * self.cell_s
        outside["price_per_mwh"] += tariff.rates_per_mwh(self.start + pd.to_timedelta(middle_s, unit="s"))
        if past is not None and "price_per_mwh" in past:
            past = past.assign(price_per_mwh=past["price_per_mwh"] + tariff.rates_per_mwh(past.index))
        return replace(self, outside=outside, past=past, tariff=tariff, currency=tariff.currency or self.currency)

    @cached_property
    def _billing_cells(self) -> NDArray:
        """Return solar and the tariff by cell, as the engine reads them."""
        solar = 0.0 if self.solar_share is None else self.solar_share
        return billing_cells(self.tariff or Tariff(), self.start, self.cell_s, self.outside["price_per_mwh"], solar)

    def hourly(self, name: str) -> pd.Series:
        """Return a series of `outside` as means of the hours from `start`, with as much of its past as is known."""
        times = self.start + pd.to_timedelta(np.arange(len(self.outside)) * self.cell_s, unit="s")
        own = pd.Series(self.outside[name], times).resample("h", origin="start").mean().ffill()
        if self.past is None or name not in self.past:
            return own
        hours = pd.date_range(end=self.start, periods=2 * 366 * 24, freq="h", unit="us")[:-1]
        before = self.past[name].reindex(hours, method="ffill", tolerance=pd.Timedelta(minutes=59))
        return pd.concat([before[before.notna().cummax()], own])

    @cached_property
    def may_wait_s(self) -> NDArray[np.float64]:
        """Return how long each job may be held back: until its requested time would just meet its deadline."""
        jobs, numbers = self.jobs, job_table.numbers
        length_s = numbers(jobs, "limit_s" if self.flexible_by_limit else "duration_s")
        flexible = (length_s >= self.flexible_from_s) & (jobs["kind"] != "inference").to_numpy(bool)
        wait_s = np.maximum(numbers(jobs, "slack_s") - numbers(jobs, "limit_s"), 0.0)
        wait_s = np.where(np.isnan(wait_s), np.where(flexible, self.flexible_wait_s, 0.0), wait_s)
        return np.where((numbers(jobs, "gpus") > 0) & (not self.as_recorded), wait_s, 0.0)

    @cached_property
    def _constraints(self) -> tuple[NDArray[np.intp], list[Constraint]]:
        """Return each job's place in a list of what the jobs ask for, and that list."""
        return job_table.constraints(self.jobs)

    @cached_property
    def trace(self) -> NDArray:
        """Return the jobs as the engine reads them. More than one GPU rounds up to whole ones."""
        jobs, trace = self.jobs, SubmittedJob.array(len(self.jobs))
        if not len(trace):
            return trace
        gpus = np.minimum(jobs["gpus"].to_numpy(dtype=float), 2e6)
        trace["milli_gpus"] = np.where(
            gpus > 1, np.ceil(gpus - 1e-9) * MILLI_PER_GPU, np.maximum(np.rint(gpus * MILLI_PER_GPU), gpus > 0)
        )
        trace["cores"] = np.where(gpus > 0, 0, np.ceil(job_table.numbers(jobs, "cpus")))
        trace["submit_s"], trace["work_s"] = job_table.arrivals_s(jobs, self.as_recorded), jobs["duration_s"]
        trace["limit_s"], trace["power_share"] = jobs["limit_s"], np.where(gpus > 0, jobs["gpu_util"], 1.0)
        trace["constraint"], trace["user"] = self._constraints[0], job_table.users(jobs)
        trace["team"] = job_table.teams(jobs)[0]
        priority = np.nan_to_num(job_table.numbers(jobs, "priority"))
        trace["priority"] = priority / (np.abs(priority).max() or 1.0)
        trace["kind"] = pd.Index(JOB_KINDS).get_indexer(jobs["kind"])
        trace["due_s"] = (jobs["submit_s"] + jobs["slack_s"]).fillna(math.inf) if "slack_s" in jobs else math.inf
        # Jobs pass the gate in order, so each must go when any behind it has to.
        flexible = self.may_wait_s > 0
        latest_s = np.where(flexible, trace["submit_s"] + self.may_wait_s, math.inf)
        trace["release_s"] = np.where(flexible, np.minimum.accumulate(latest_s[::-1])[::-1], math.nan)
        _link_longer(trace)
        return trace

    @cached_property
    def teams(self) -> list[str]:
        """Return the names of the teams, by their numbers in `trace`."""
        return job_table.teams(self.jobs)[1]

    @cached_property
    def _cap_responses(self) -> NDArray:
        """Return how each job responds to a cap, as the engine reads it."""
        return job_table.cap_responses(self.jobs)

    @cached_property
    def _run_time_history(self) -> RunTimeHistory:
        """Return the links from each job to earlier ones, from which its run time is predicted."""
        return history_of(self.jobs)

    @cached_property
    def most_at_once(self) -> int:
        """Return the most jobs that would run at once if none had to wait."""
        starts = self.trace["submit_s"]
        ended = np.searchsorted(np.sort(starts + self.trace["work_s"]), starts, side="left")
        return int((np.arange(1, len(starts) + 1) - ended).max(initial=0))
