"""A scenario as the placer's tables of jobs, sites and forecasts. Durations are those on the first site's GPUs."""

import math
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from racktwin.envs.multisite.state import Place, PlacedJob
from racktwin.envs.multisite.usage import REMEMBERED, used_shares
from racktwin.errors import ConfigError, InputError, suggest
from racktwin.telemetry import Scenario
from racktwin.telemetry.forecasting.rolling import forecast_table
from racktwin.twin import Inputs, Site
from racktwin.twin.marginal_energy import MarginalEnergy, held_gpu_w
from racktwin.twin.physics.jobs import USED_SHARE
from racktwin.twin.physics.time_units import DAY_S
from racktwin.twin.site.layout import Layout

MAX_SITES = 62
PROMPT_S = 3600.0
"""A job that is not flexible is late if it ends this much later than it could have."""
_PRIOR_JOBS = 20


def _allowed(jobs: pd.DataFrame, scenario: Scenario) -> NDArray[np.int64]:
    """Return the sites that residency and latency leave to each job."""
    names, home = list(scenario.sites), jobs["home"].to_numpy()
    usual_ms = np.where(jobs["kind"] == "inference", scenario.links.inference_latency_ms, math.inf)
    bound_ms = jobs.get("max_latency_ms", pd.Series(np.nan, jobs.index)).fillna(pd.Series(usual_ms)).to_numpy()
    latency_ms = np.array([[scenario.latency_ms(one, other) for other in names] for one in names])
    allowed = (latency_ms[home] <= bound_ms[:, None]) @ (1 << np.arange(len(names)))
    if "allowed_sites" in jobs:
        lists, bits = jobs["allowed_sites"].fillna(""), {}
        for text in lists.unique():
            listed = {name.strip() for name in text.replace("|", ";").replace(",", ";").split(";")} - {""}
            for name in listed - set(names):
                raise InputError(f"A job allows the site {name!r}, which the scenario lacks. {suggest(name, names)}")
            bits[text] = sum(1 << names.index(name) for name in listed) or -1
        allowed &= lists.map(bits).to_numpy(dtype=np.int64)
    if not allowed.all():
        raise InputError(f"Job {jobs['id'][allowed == 0].iloc[0]} has no site that is both allowed and near enough.")
    return allowed


def _used_share(jobs: pd.DataFrame, wait_s: NDArray) -> NDArray[np.float64]:
    """Return, for each job, the mean part of its requested time that a job had used by the day of its submit."""
    sure_s = (jobs["submit_s"] + np.maximum(wait_s, PROMPT_S) + jobs["duration_s"]).to_numpy()
    order = np.argsort(sure_s, kind="stable")
    sums = np.cumsum(np.append(0.0, (jobs["duration_s"] / jobs["limit_s"].clip(lower=1.0)).clip(upper=2.0).iloc[order]))
    known = np.searchsorted(sure_s[order], jobs["submit_s"].to_numpy() // DAY_S * DAY_S)
    return (sums[known] + USED_SHARE * _PRIOR_JOBS) / (known + _PRIOR_JOBS)


def _sleeping(site: Site, minutes: float | None) -> Site:
    return site.model_copy(update={"scheduler": site.scheduler.model_copy(update={"sleep_after_minutes": minutes})})


def _padded(inputs: Inputs, extra_s: float) -> NDArray:
    """Return the outside with its last day repeated, for jobs that run on after the period."""
    day = inputs.outside[-max(round(DAY_S / inputs.cell_s), 1) :]
    return np.concatenate([inputs.outside, np.resize(day, math.ceil(extra_s / inputs.cell_s) + 1)])


class Tables:
    """A scenario made ready for the placer: all jobs in one list, and each site's inputs, costs and forecasts."""

    def __init__(self, scenario: Scenario) -> None:
        sites, periods = zip(*scenario.sites.values(), strict=True)
        if len(sites) > MAX_SITES:
            raise ConfigError(f"Placement takes at most {MAX_SITES} sites, not {len(sites)}.")
        if len({inputs.carbon_basis for inputs in periods}) > 1:
            bases = ", ".join(f"{name}: {inputs.carbon_basis}" for name, (_, inputs) in scenario.sites.items())
            raise ConfigError(f"Placement compares carbon between sites, so it needs one basis; these are {bases}.")
        jobs = pd.concat([inputs.jobs.assign(home=at) for at, inputs in enumerate(periods)])
        # The placer moves jobs between sites, whose partitions and CPU nodes it does not know.
        jobs = jobs[jobs["gpus"] > 0].drop(columns=["gpu_type", "partition"], errors="ignore")
        if jobs.empty:
            raise ConfigError("Placement needs jobs, and this scenario has none.")
        self.wait_s = periods[0].flexible_wait_s
        self.drain_s = max(self.wait_s, PROMPT_S) + min(scenario.longest_job_s, 30 * DAY_S) + PROMPT_S
        whole = replace(periods[0], jobs=jobs.sort_values("submit_s", kind="stable", ignore_index=True))
        self.jobs = self._job_table(whole, scenario)
        self.submit_s = np.ascontiguousarray(self.jobs["submit_s"])
        gone = np.searchsorted(np.sort(self.jobs["latest_s"]) + PROMPT_S, self.submit_s)
        self.most_waiting = int((np.arange(len(gone)) - gone).max()) + whole.most_at_once + 1

        layouts, self.marginal_energies = [Layout(site) for site in sites], [MarginalEnergy.of(site) for site in sites]
        speeds = [layout.groups[0].gpu.tflops / layouts[0].groups[0].gpu.tflops for layout in layouts]
        self.overheads = np.array([marginal_energy.overheads.mean() for marginal_energy in self.marginal_energies])
        as_run = {speed: replace(whole, jobs=self._as_run(whole, speed)) for speed in set(speeds)}
        self.places = Place.array(len(sites))
        self.inputs: list[Inputs] = []
        forecasts = []
        for at, (site, inputs, marginal_energy) in enumerate(zip(sites, periods, self.marginal_energies, strict=True)):
            place = self.places[at]
            place.pools, place.gpus, place.speed = layouts[at].gpu_groups[-1].pool + 1, layouts[at].gpus, speeds[at]
            place.gpu_kw, place.range_kw = marginal_energy.gpu_w / 1000.0, marginal_energy.range_w / 1000.0
            place.restart_s, group = 60.0 * site.faults.restart_minutes, layouts[at].gpu_groups[0]
            place.awake_kw, place.sleeping_kw = (held_gpu_w(_sleeping(site, one), group) / 1000.0 for one in (None, 0))
            place.idle_w, place.cap_stall_w = group.gpu.idle_w, group.gpu.cap_stall_w
            place.cap_exponent = group.gpu.cap_exponent
            own = replace(inputs, outside=_padded(inputs, self.drain_s), posted=True).with_jobs_of(as_run[speeds[at]])
            self.inputs.append(own)
            forecasts.append(
                forecast_table(own, "carbon_g_per_kwh").clip(0.0)
                * marginal_energy.overhead(forecast_table(own, "wet_bulb_c"))
            )
        self.forecast = np.stack(forecasts, axis=1).astype(np.float32)
        """By hour, site and hour ahead: the grams that a kWh more of IT is expected to cause."""

    def _job_table(self, whole: Inputs, scenario: Scenario) -> NDArray:
        jobs, trace, table = whole.jobs, whole.trace, PlacedJob.array(len(whole.jobs))
        for name in ("submit_s", "work_s", "milli_gpus", "earlier_longer", "kind"):
            table[name] = trace[name]
        table["latest_s"], table["flexible"] = trace["submit_s"] + whole.may_wait_s, whole.may_wait_s > 0
        table["limit_s"] = np.minimum(trace["limit_s"], scenario.longest_job_s)
        expected_s = _used_share(jobs, whole.may_wait_s) * trace["limit_s"]
        table["expected_s"] = np.clip(expected_s, 60.0, scenario.longest_job_s)
        table["demand"], table["gpus"], table["home"] = trace["power_share"], trace["milli_gpus"] / 1000.0, jobs["home"]
        table["data_gb"] = jobs["data_gb"].fillna(0.0) if "data_gb" in jobs else 0.0
        table["allowed"] = _allowed(jobs, scenario)
        return table

    def _as_run(self, whole: Inputs, speed: float) -> pd.DataFrame:
        """Return the jobs with the durations and deadlines that they have on a site of this speed."""
        jobs = whole.jobs.assign(duration_s=self.jobs["work_s"] / speed, limit_s=self.jobs["limit_s"] / speed)
        usual_s = jobs["duration_s"] + np.maximum(whole.may_wait_s, PROMPT_S)
        return jobs.assign(slack_s=jobs["slack_s"].fillna(usual_s) if "slack_s" in jobs else usual_s)

    @cached_property
    def used_shares(self) -> NDArray[np.float64]:
        """Return, for each hour, the `used_shares` of the last jobs whose time was surely over when its day began."""
        jobs = self.jobs
        over_s = np.maximum(jobs["latest_s"], jobs["submit_s"]) + jobs["limit_s"]
        order, limit_s = np.argsort(over_s, kind="stable"), jobs["limit_s"].clip(1.0)
        past = np.column_stack([jobs["gpus"], limit_s, jobs["work_s"] / limit_s])[order]
        known = np.searchsorted(over_s[order], DAY_S * np.arange(len(self.forecast) // 24 + 1))
        return np.array([used_shares(past[max(end - REMEMBERED, 0) : end]) for end in known]).repeat(24, axis=0)

    @cached_property
    def actual(self) -> NDArray[np.float64]:
        """Return, by site and hour, the grams that a kWh more of IT does cause. Only hindsight may use it."""
        pairs = zip(self.inputs, self.marginal_energies, strict=True)
        grams = [
            own.hourly("carbon_g_per_kwh").loc[own.start :] * f.overhead(own.hourly("wet_bulb_c").loc[own.start :])
            for own, f in pairs
        ]
        return np.array(grams)


_made: WeakKeyDictionary[Scenario, Tables] = WeakKeyDictionary()


def tables_of(scenario: Scenario) -> Tables:
    """Return a scenario's tables, which are made once."""
    if scenario not in _made:
        _made[scenario] = Tables(scenario)
    return _made[scenario]
