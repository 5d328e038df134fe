"""The ways in which one job could run, and what the placer makes of them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.advice.capacity import Calendar
from racktwin.agents.advice.jobs import LATEST_START_H, Job, iso
from racktwin.agents.advice.site_forecast import NEEDS, CappedRun, SiteForecast, best_cap
from racktwin.envs.multisite import schedule
from racktwin.envs.multisite.choice import BY_POLICY, LEAST, SOONEST
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.scenarios.schema import ScenarioFile
from racktwin.twin.codes import MILLI_PER_GPU

_RUNNERS_UP = 3
_CAP_SPREAD = 0.07
"""Single jobs' speeds scatter by up to this about the cap curve."""
_DESCRIBED = ("pool", "ready_s", "latest_s", "seconds", "it_kw", "moving", "unadvised", "offered")
_FOUND = (("score", "start_s"), ("second_score", "second_s"))
FIGURES = {"carbon": "co2e_kg", "cost": "cost", "energy": "energy_kwh"}


class Option(NamedTuple):
    score: float
    pool: int
    start_s: float
    run: CappedRun


class Booked(NamedTuple):
    """A booking under review, which was asked for at `asked_s`. With `start_only` it keeps its pool and its cap."""

    asked_s: float
    pool: int
    start_s: float
    run: CappedRun
    start_only: bool


@dataclass(frozen=True)
class Snapshot:
    """All that a choice depends on, at one moment. `sums` has each objective's `SiteForecast.sums`, by site."""

    spec: ScenarioFile
    forecasts: list[SiteForecast]
    calendar: Calendar
    sums: dict[str, NDArray[np.float64]]
    policy: str
    now_s: float


class JobOptions:
    """A job's options. `best` is None if it fits nowhere in its time. In a review, `moves` says if it is another."""

    def __init__(self, snapshot: Snapshot, job: Job, booked: Booked | None = None) -> None:
        self.snapshot, self.job, self.warnings = snapshot, job, list[str]()
        self.asked_s = booked.asked_s if booked else snapshot.now_s
        self.pools, self.names = snapshot.calendar.pools, [view.live.name for view in snapshot.forecasts]
        self.deadline_s = job.deadline.timestamp() if job.deadline else math.inf
        self._choose_sites()
        usable = [
            p
            for p, pool in enumerate(self.pools)
            if pool.site in self.sites
            and (job.gpu_type is None or job.gpu_type in (pool.gpu_type, snapshot.calendar.gres_types[p]))
        ]
        self.usable = sorted(usable, key=lambda p: self.pools[p].site != self.home)
        self.large = [p for p in self.usable if self.pools[p].gpus >= job.gpus]
        self.stale = [
            f"{kind} at {self.names[s]}"
            for s in self.sites
            for kind in snapshot.forecasts[s].stale
            if kind in NEEDS[job.objective]
        ]
        self.policy = (
            "run now" if self.stale else snapshot.policy if job.objective == "carbon" else f"least {job.objective}"
        )
        self.uncapped = {p: self._run_on(p, False) for p in self.usable}
        self._decide(booked)

    @property
    def best(self) -> Option | None:
        return self.options[0] if self.options else None

    def _choose_sites(self) -> None:
        job, spec, names = self.job, self.snapshot.spec, self.names
        for name in [*(job.sites or ()), *([job.home] if job.home else ())]:
            if name not in names:
                raise ConfigError(f"There is no site {name!r}. {suggest(name, names)}")
        types = dict.fromkeys(
            [*(pool.gpu_type for pool in self.pools), *filter(None, self.snapshot.calendar.gres_types)]
        )
        if job.gpu_type not in (None, *types):
            raise ConfigError(f"No site has GPUs of type {job.gpu_type!r}. {suggest(str(job.gpu_type), types)}")
        if self.deadline_s <= self.snapshot.now_s:
            raise ConfigError(f"The deadline has passed: it is {iso(self.snapshot.now_s)}.")
        self.sites = [names.index(name) for name in dict.fromkeys(job.sites or names)]
        self.home = names.index(job.home_among(names))
        if job.kind == "inference":
            own = spec.sites[self.home].latency_ms
            far_ms = [
                own.get(names[s], spec.sites[s].latency_ms.get(names[self.home], spec.links.latency_ms))
                for s in self.sites
            ]
            self.sites = [
                s
                for s, ms in zip(self.sites, far_ms, strict=True)
                if s == self.home or ms <= spec.links.inference_latency_ms
            ]
        if job.objective == "cost" and self.sites:
            currency = self.snapshot.forecasts[self.home if self.home in self.sites else self.sites[0]].currency
            if others := [s for s in self.sites if self.snapshot.forecasts[s].currency != currency]:
                self.warnings.append(
                    f"Left out {', '.join(names[s] for s in others)}: prices there are not in {currency}."
                )
                self.sites = [s for s in self.sites if s not in others]

    def ready_s(self, p: int) -> float:
        """Return when the job's data can be at a pool."""
        away = self.pools[p].site != self.home
        return max(
            self.asked_s + math.ceil(away * self.job.data_gb / self.snapshot.spec.links.gb_per_s), self.snapshot.now_s
        )

    def moved(self, p: int) -> tuple[float, float]:
        """Return the kWh and the kg of moving the data."""
        site = self.pools[p].site
        if site == self.home or not self.job.data_gb:
            return 0.0, 0.0
        kwh = self.job.data_gb * self.snapshot.spec.links.kwh_per_gb
        return kwh, kwh * sum(
            float(self.snapshot.forecasts[s].ahead["carbon_g_per_kwh"].values[0]) for s in (site, self.home)
        ) / 2000.0

    def speed(self, p: int) -> float:
        """Return a pool's speed over that of the GPUs for which the job's duration is given."""
        meant = next(pool for pool in self.pools if pool.site == self.home)
        return 1.0 if self.job.gpu_type else self.pools[p].gpu.tflops / meant.gpu.tflops

    def _run_on(self, p: int, capped: bool) -> CappedRun:
        job, pool = self.job, self.pools[p]
        seconds, unadvised = 3600.0 * job.duration_h / self.speed(p), best_cap(pool, job.gpus, job.gpu_util, 1.0)[1]
        stretch = min((1.0 + job.max_slowdown) / unadvised, (self.deadline_s - self.ready_s(p) - 1.0) / seconds)
        # A cap holds for the whole GPU, and would slow the jobs that share it.
        slowest = math.ceil(1000.0 / stretch) / 1000.0 if capped and stretch > 1 and job.gpus >= 1 else 1.0
        cap_w, speed, watts = best_cap(pool, job.gpus, job.gpu_util, slowest)
        return CappedRun(cap_w, float(max(math.ceil(seconds / speed - 1e-6), 1)), job.gpus * watts / 1000.0)

    def latest_s(self, p: int, run: CappedRun) -> float:
        job, rules = self.job, self.snapshot.spec.jobs
        if job.deadline:
            return min(self.deadline_s - run.seconds, self.snapshot.now_s + 3600.0 * LATEST_START_H)
        flexible = 60.0 * job.duration_h >= rules.flexible_minutes and job.kind != "inference"
        return max(self.asked_s + 3600.0 * rules.flexible_wait_hours * flexible, self.ready_s(p))

    def _ways(self, booked: Booked | None) -> list[tuple[int, CappedRun, bool, int]]:
        """Return each pool and cap, whether the job would run so without advice, and when the placer may choose it."""
        ways, fixed = [], bool(booked and booked.start_only)
        for p in self.large:
            run, plain = self._run_on(p, not (self.stale or fixed)), self.uncapped[p]
            ways += [(p, run, False, schedule.ALWAYS)] * (run != plain)
            offered = schedule.ALWAYS if run == plain else schedule.OTHERWISE
            ways.append((p, plain, True, schedule.NEVER if fixed else offered))
        if booked:
            ways += [(booked.pool, booked.run, False, schedule.ALWAYS)] * fixed
            ways.append((booked.pool, booked.run, False, schedule.NEVER))
        return ways

    def _decide(self, booked: Booked | None) -> None:
        """Set `at_once`, the job as it would run without advice, and `options`: each pool's two best, best first."""
        snapshot, job, ways = self.snapshot, self.job, self._ways(booked)
        self._rows = rows = schedule.Option.array(len(ways))
        rows["milli_gpus"], rows["gpu_h"] = round(job.gpus * MILLI_PER_GPU), job.gpus * job.duration_h
        described = []
        for p, run, unadvised, offered in ways:
            kwh, kg = self.moved(p)
            moving = 1000.0 * {"energy": kwh, "carbon": kg}.get(job.objective, 0.0)
            span = self.ready_s(p), self.latest_s(p, run)
            described.append((p, *span, run.seconds, run.it_kw, moving, unadvised, offered))
        for name, values in zip(_DESCRIBED, zip(*described, strict=True), strict=False):
            rows[name] = values
        if booked:
            rows["ready_s"][-1] = booked.start_s
        goal = SOONEST if self.stale else BY_POLICY if job.objective == "carbon" else LEAST
        best, now = snapshot.calendar.decide(snapshot.sums[job.objective], rows, snapshot.now_s, goal, bool(booked))
        self.at_once = Option(0.0, ways[now][0], self.ready_s(ways[now][0]), ways[now][1]) if now >= 0 else None
        self.moves = bool(booked) and best < len(ways) - 1
        first, second = (
            [Option(score, p, start_s, run) for (p, run, *_), score, start_s in zip(ways, *found, strict=True)]
            for found in ((rows[score].tolist(), rows[start].tolist()) for score, start in _FOUND)
        )
        self.options = [first[best]] if best >= 0 else []
        if self.stale and self.at_once and not booked:
            self.options = [self.at_once]
        elif best >= 0:
            others = [one for one in first[: len(ways) - bool(booked)] + second if one[1:3] != first[best][1:3]]
            self.options += sorted((one for one in others if one.score < math.inf), key=lambda one: round(one.score, 9))

    def described(self, option: Option) -> dict[str, Any]:
        pool, run = self.pools[option.pool], option.run
        figures = self.snapshot.forecasts[pool.site].figures(run, option.start_s, self.moved(option.pool))
        lost = 1.0 - self.uncapped[option.pool].seconds / run.seconds
        ends_s = [run.seconds * (1.0 - lost) / max(1.0 - lost + side * min(lost, _CAP_SPREAD), 0.1) for side in (1, -1)]
        figures["finish_interval"] = [iso(option.start_s + seconds) for seconds in ends_s]
        return {"site": self.names[pool.site], "gpu_type": pool.gpu_type, "gpu_cap_w": run.cap_w, **figures}

    def baseline(self) -> Option:
        """Return running now, or where nothing has room, what that would have caused."""
        p = (self.large or self.usable)[0]
        return self.at_once or Option(0.0, p, self.snapshot.now_s, self.uncapped[p])

    def runners_up(self) -> list[dict[str, Any]]:
        return [self.described(option) for option in self.options[1 : 1 + _RUNNERS_UP]]

    def earliest(self) -> tuple[float, int] | None:
        """Return the first time and pool with room, whatever the deadline."""
        at = self.snapshot.calendar.earliest(self._rows)
        return (float(self._rows["start_s"][at]), int(self._rows["pool"][at])) if at >= 0 else None
