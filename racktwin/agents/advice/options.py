"""One job's options, the choice among them, and the answer in words and flags."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.advice.capacity import Calendar
from racktwin.agents.advice.jobs import LATEST_START_H, Job, iso
from racktwin.agents.advice.policy_prices import ShadowPrices
from racktwin.agents.advice.scoring import Terms, caused, two_best
from racktwin.agents.advice.site_forecast import NEEDS, CappedRun, SiteForecast, best_cap
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.scenarios.schema import ScenarioFile

_RUNNERS_UP = 3
_WAIT_SHARE = 1e-4
"""Without a policy, an hour's wait must gain this share of the objective."""
_WORTH_MOVING = 0.002
_CAP_SPREAD = 0.07
"""Single jobs' speeds scatter by up to this about the cap curve."""
FIGURES = {"carbon": "co2e_kg", "cost": "cost", "energy": "energy_kwh"}


class Option(NamedTuple):
    score: float
    pool: int
    start_s: float
    run: CappedRun


@dataclass(frozen=True)
class Snapshot:
    """All that a choice depends on, at one moment."""

    spec: ScenarioFile
    forecasts: list[SiteForecast]
    calendar: Calendar
    prices: ShadowPrices
    policy: str
    now_s: float


class JobOptions:
    """A job's options. `best` is None if it fits nowhere in its time, which counts from `asked_s` or else from now."""

    def __init__(self, snapshot: Snapshot, job: Job, asked_s: float | None = None) -> None:
        self.snapshot, self.job, self.warnings = snapshot, job, list[str]()
        self.asked_s = snapshot.now_s if asked_s is None else asked_s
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
        self.at_once = self._at_once()
        self.options = [self.at_once] if self.stale and self.at_once else self._ranked()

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
        seconds = 3600.0 * job.duration_h / self.speed(p)
        stretch = min(1.0 + job.max_slowdown, (self.deadline_s - self.ready_s(p) - 1.0) / seconds)
        # A cap holds for the whole GPU, and would slow the jobs that share it.
        slowest = math.ceil(1000.0 / stretch) / 1000.0 if capped and stretch > 1 and job.gpus >= 1 else 1.0
        cap_w, speed, watts = best_cap(pool, job.gpus, job.gpu_util, slowest)
        return CappedRun(cap_w, float(max(math.ceil(seconds / speed - 1e-6), 1)), job.gpus * watts / 1000.0)

    def _at_once(self) -> Option | None:
        """Return the job as it would run without advice: uncapped, at home if there is room, else elsewhere."""
        for p in self.large:
            run, start_s = self.uncapped[p], self.ready_s(p)
            if start_s + run.seconds <= self.deadline_s and len(
                self.snapshot.calendar.starts(p, self.job.gpus, start_s, start_s, run.seconds)
            ):
                return Option(0.0, p, start_s, run)
        return None

    def latest_s(self, p: int, run: CappedRun) -> float:
        job, rules = self.job, self.snapshot.spec.jobs
        if job.deadline:
            return min(self.deadline_s - run.seconds, self.snapshot.now_s + 3600.0 * LATEST_START_H)
        flexible = 60.0 * job.duration_h >= rules.flexible_minutes and job.kind != "inference"
        return max(self.asked_s + 3600.0 * rules.flexible_wait_hours * flexible, self.ready_s(p))

    def _terms(self, p: int, run: CappedRun) -> Terms:
        snapshot, job, site = self.snapshot, self.job, self.pools[p].site
        kwh, kg = self.moved(p)
        moving = 1000.0 * {"energy": kwh, "carbon": kg}.get(job.objective, 0.0)
        if self.stale:
            weights = (0.0, 0.0, 1.0, 0.0)
        elif job.objective == "carbon":
            per_h = 1.0 / job.duration_h
            weights = (snapshot.prices.carbon_weight[site] * per_h / job.gpus, per_h, snapshot.prices.delay[site], 0.0)
        else:
            weights = (1.0, 0.0, 0.0, _WAIT_SHARE)
        return (snapshot.calendar.origin_s, snapshot.now_s, run.seconds / 3600.0, run.it_kw, moving, *weights)

    def _options_on(self, p: int, run: CappedRun, most: float) -> list[Option]:
        calendar, span = self.snapshot.calendar, (self.ready_s(p), self.latest_s(p, run))
        starts_s = calendar.starts(p, self.job.gpus, *span, run.seconds)
        if not len(starts_s):
            starts_s = calendar.starts(p, self.job.gpus, *span, run.seconds, every=1, most=1)
        return self._best_of(starts_s, p, run, most)

    def _best_of(self, starts_s: NDArray[np.float64], p: int, run: CappedRun, most: float) -> list[Option]:
        snapshot, site = self.snapshot, self.pools[p].site
        sums = snapshot.forecasts[site].sums[self.job.objective]
        found = two_best(starts_s, sums, snapshot.prices.sums[site], snapshot.prices.used, self._terms(p, run), most)
        return [Option(score, p, start_s, run) for score, start_s in found if score < math.inf]

    def _most(self) -> float:
        """Return what running now would cause. No option may be expected to do worse."""
        if (now := self.at_once) is None:
            return math.inf
        sums = self.snapshot.forecasts[self.pools[now.pool].site].sums[self.job.objective]
        most = caused(now.start_s, sums, self._terms(now.pool, now.run))
        return most + 1e-9 * abs(most)

    def _ranked(self) -> list[Option]:
        """Return each pool's best start and a second one, best first."""
        options, most = [], self._most()
        for p in self.large:
            run, plain = self._run_on(p, not self.stale), self.uncapped[p]
            found = self._options_on(p, run, most)
            options += found or (self._options_on(p, plain, most) if plain != run else [])
        return sorted(options, key=lambda option: round(option.score, 9))

    def improves_on(self, p: int, start_s: float, run: CappedRun, start_only: bool) -> bool:
        """Say whether the best option beats the one that is booked. If not, that one becomes the best."""
        if start_only:
            self.options = self._options_on(p, run, self._most())
        (booked,) = self._best_of(np.array([start_s]), p, run, math.inf)
        if self.best and not self.stale and self.best.score < booked.score - _WORTH_MOVING * abs(booked.score):
            return True
        self.options = [booked, *(one for one in self.options if one[1:3] != booked[1:3])]
        return False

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
        calendar, found = self.snapshot.calendar, []
        for p in self.large:
            starts_s = calendar.starts(p, self.job.gpus, self.ready_s(p), 1e11, self.uncapped[p].seconds, 1, 1)
            found += [(start_s, p) for start_s in starts_s.tolist()]
        return min(found, key=lambda one: one[0], default=None)
