"""The advisor: live inputs, a policy and bookings, safe to call from many threads."""

import hashlib
import math
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from racktwin.agents.advice.answers import Answer, answer, offer_of, repeated
from racktwin.agents.advice.bookings import Booking, Ledger
from racktwin.agents.advice.capacity import Calendar, pool_named, pools_at, pools_of
from racktwin.agents.advice.jobs import ConflictError, Job, NotFoundError, iso
from racktwin.agents.advice.occupancy import Held, beyond_booking
from racktwin.agents.advice.options import Booked, JobOptions, Snapshot
from racktwin.agents.advice.placement_policy import choose_policy, steer
from racktwin.agents.advice.site_forecast import NEEDS, CappedRun, SiteForecast, best_cap
from racktwin.envs.multisite.prices import TYPICAL_DEMAND
from racktwin.envs.multisite.usage import used_shares
from racktwin.envs.placement.task import PlacementTaskV1
from racktwin.errors import ConfigError, suggest
from racktwin.telemetry.live.feeds import open_live
from racktwin.telemetry.readers.slurm import mig_share
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.inputs import utc
from racktwin.twin.marginal_energy import MarginalEnergy

_WITHDRAWN = "withdrawn"


class Advisor:
    """Says where, when and at what power cap to run jobs, and keeps their bookings. `racktwin serve` is its API.

    Args:
        source: The sites: a preset, a site file or a scenario file.
        state: The folder for the bookings; by default they are kept in memory.
        at: A past moment at which the clock stands until `move_clock`. Nothing later is known.
        policy: "shipped", "rule", "constant", a trained placement policy's folder, or an evaluation's for its winner.
    """

    def __init__(
        self,
        source: str | Path = "three-sites",
        *,
        state: str | Path | None = None,
        at: Any = None,
        policy: str | Path = "shipped",
    ) -> None:
        self.at_s = None if at is None else float(math.floor(utc(at).timestamp()))
        folder = None if state is None else Path(state)
        self.ledger, self.lock = Ledger(folder), threading.RLock()
        self.spec, self.folder, self.sites = open_live(source, self.now_s, folder and folder / "inputs")
        self.task = PlacementTaskV1({live.name: live.site for live in self.sites})
        self.policy = choose_policy(self.task, policy)
        self.pools = [pool for at, live in enumerate(self.sites) for pool in pools_of(at, live.site)]
        self._pool_of = {(self.sites[pool.site].name, pool.gpu_type): p for p, pool in enumerate(self.pools)}
        self.gpus = np.bincount([pool.site for pool in self.pools], [pool.gpus for pool in self.pools])
        self._marginal_energies = [MarginalEnergy.of(live.site) for live in self.sites]
        self._changes, self._spelled = 0, dict[int, str]()
        self._rebuild()

    @property
    def now_s(self) -> float:
        """Return the advisor's present, in seconds since 1970."""
        return float(math.floor(time.time())) if self.at_s is None else self.at_s

    def site_number(self, name: str) -> int:
        """Return a site's position in the scenario."""
        names = [live.name for live in self.sites]
        if name not in names:
            raise NotFoundError(f"There is no site {name[:200]!r}. {suggest(name[:200], names)}")
        return names.index(name)

    def _versions(self) -> list[int]:
        return [feed.version for live in self.sites for feed in live.feeds if feed is not live.telemetry]

    def _rebuild(self) -> None:
        """Make the forecasts and the calendar for the present hour."""
        now_s, self._read = self.now_s, self._versions()
        self.forecasts = [
            SiteForecast(live, own, now_s) for live, own in zip(self.sites, self._marginal_energies, strict=True)
        ]
        self._recount(int(now_s // 3600))

    def _recount(self, hour: int) -> None:
        """Make the calendar from what is stored, and let the policy act on it."""
        now_s, self._changes = self.now_s, self._changes + 1
        calendar = Calendar(self.pools, hour, used_shares(self.ledger.used_before(3600.0 * hour)))
        open_now = self.ledger.open_after(calendar.origin_s)
        booked = [row for row in open_now if (row["site"], row["gpu_type"]) in self._pool_of]
        by_id = {(row["site"], row["id"]): row for row in booked if row["end_s"] > now_s}
        calendar.book([self._span(row) for row in booked])
        self.occupancy = self.ledger.occupancy()
        for s, live in enumerate(self.sites):
            outside = [Held(*one) for one in self.occupancy.get(live.name, (0.0, []))[1]]
            self._add_outside(
                calendar, s, outside, {key: row for (name, key), row in by_id.items() if name == live.name}
            )
        sums = {objective: np.array([view.sums[objective] for view in self.forecasts]) for objective in NEEDS}
        schedule, sites = calendar.schedule, range(len(self.sites))
        schedule.carbon[0] = sums["carbon"]
        for s in sites:
            first = next(iter(pools_at(self.pools, s).values()))
            schedule.sites["job_kw"][0, s] = best_cap(first, 1.0, TYPICAL_DEMAND, 1.0)[2] / 1000.0
        busy_gpus = np.array([calendar.busy_gpus(s, now_s) for s in sites])
        steer(self.task, self.policy, schedule, busy_gpus, sum(row["start_s"] > now_s for row in booked))
        self._scene = (self.forecasts, calendar, sums)

    def _span(self, booking: Any) -> tuple[int, float, float, float]:
        pool = self._pool_of[booking["site"], booking["gpu_type"]]
        return pool, booking["start_s"], booking["end_s"], booking["gpus"]

    def _add_outside(self, calendar: Calendar, site: int, held: list[Held], bookings: dict[str, Any]) -> None:
        """Count in what others hold. GPUs of no known type fill what is left of the site's pools in turn."""
        own, name = pools_at(self.pools, site), self.sites[site].name
        pool_of = {kind: pool_named(own, kind) for kind in {one.gpu_type for one in held}}
        for kind, p in sorted(pool_of.items(), key=str):
            if p is not None and kind and mig_share(kind) == 1 and self._spelled.get(p) in (None, own[p].gpu_type):
                self._spelled[p] = kind
        spans: dict[int | None, list[tuple[float, float, float]]] = defaultdict(list)
        booked: dict[tuple[int, str], list[Held]] = defaultdict(list)
        for one in held:
            booking = bookings.get(one.booking or "")
            if booking and pool_of[one.gpu_type] in (None, meant := self._pool_of[name, booking["gpu_type"]]):
                booked[meant, booking["id"]].append(one)
            else:
                spans[pool_of[one.gpu_type]].append(one[:3])
        for (p, key), jobs in booked.items():
            spans[p] += [part[:3] for part in beyond_booking(jobs, bookings[key])]
        left, minutes = calendar.steps(spans[None]), {p: calendar.steps(spans[p]) for p in own}
        for at, (p, pool) in enumerate(own.items(), 1):
            calendar.gres_types[p] = pool.gres_type or self._spelled.get(p)
            room = (pool.gpus * MILLI_PER_GPU - calendar.taken(p) - minutes[p]).clip(0)
            untyped = left if at == len(own) else np.minimum(left, room)
            minutes[p] += untyped
            left = left - untyped
        calendar.occupy(minutes, self.now_s)

    def scene(self) -> Snapshot:
        """Return the present state. Reading it needs no lock."""
        if (now_s := self.now_s) // 3600 != self._scene[1].origin_s // 3600:
            with self.lock:
                self._rebuild()
        forecasts, calendar, sums = self._scene
        return Snapshot(self.spec, forecasts, calendar, sums, self.policy.name, max(now_s, calendar.origin_s))

    def refresh(self, at_once: bool = False) -> None:
        """Read the inputs that are due, and settle the finished bookings whose hours have become known."""
        for live in self.sites:
            for feed in live.feeds:
                feed.refresh(self.now_s, at_once)
        turned = any(view.stale_at(self.now_s) != view.stale for view in self.forecasts)
        if turned or self._versions() != self._read or self.now_s // 3600 != self._scene[0][0].hour:
            with self._changing():
                self._rebuild()
                for booking in self.ledger.unsettled():
                    if self._settle(booking):
                        self.ledger.save(booking)

    def move_clock(self, time_s: float) -> None:
        """Set the clock of an advisor that was made with `at`, in seconds since 1970."""
        if self.at_s is None or time_s < self.at_s:
            raise ConflictError("The clock moves only forward, and only in a service that was started with --at.")
        self.at_s = float(math.floor(time_s))
        self.refresh(at_once=self.at_s // 3600 != self.forecasts[0].hour)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock and a transaction. If that fails, the calendar goes back to what is stored."""
        with self.lock:
            before = self._changes
            try:
                with self.ledger.writing():
                    yield
            except BaseException:
                if self._changes != before:
                    self._recount(self.forecasts[0].hour)
                raise

    def _take(self, booking: Booking, sign: int) -> None:
        if (booking["site"], booking["gpu_type"]) in self._pool_of:
            self._changes += 1
            self._scene[1].book([self._span(booking)], sign)

    def _advise(self, job: Job, offer: str | None = None) -> Answer:
        plan = JobOptions(self.scene(), job)
        if not (job.book and plan.best) or offer not in (None, offer_of(plan, plan.best)):
            return answer(plan)
        advice, now = answer(plan, secrets.token_hex(8)), plan.baseline()
        basis = {
            "now_it_kw": now.run.it_kw,
            "now_moved": plan.moved(now.pool),
            "now_s": now.run.seconds,
            "now_start_s": now.start_s,
        }
        booking = {
            "id": advice["booking_id"], "state": "booked", "gpus": job.gpus, "job": job.model_dump(mode="json"),
            "made_s": plan.snapshot.now_s, "basis": basis, "run_now": advice["run_now"],
        }  # fmt: skip
        self._book(booking, plan, advice)
        return advice

    def _book(self, booking: Booking, plan: JobOptions, advice: Answer) -> None:
        best = plan.best
        assert best is not None
        booking |= {key: advice[key] for key in ("site", "gpu_type", "gpu_cap_w", "policy", "expected")}
        booking |= {"start_s": best.start_s, "end_s": best.start_s + best.run.seconds}
        booking["basis"] |= {"it_kw": best.run.it_kw, "moved": plan.moved(best.pool)}
        booking["basis"] |= {key: advice[key] for key in ("sbatch", "gpu_freq_mhz")}
        self.ledger.save(booking)
        self._take(booking, 1)

    def review(self, booking_id: str, *, start_only: bool = False, dry_run: bool = False) -> Answer:
        """Move a booking that has not started to a better place, if there is one now. The answer says if it `moved`.

        It keeps its id and its deadline, and with `start_only` its site, GPUs and cap. A job with data to move keeps
        its site, since the data may be on its way. With `dry_run` the answer is the same, and nothing moves.
        """
        with self._changing():
            snapshot, booking = self.scene(), self.ledger.get(booking_id)
            start_s, end_s, site = booking["start_s"], booking["end_s"], booking["site"]
            p = self._pool_of.get((site, booking["gpu_type"]))
            if booking["state"] != "booked" or start_s <= snapshot.now_s or p is None:
                raise ConflictError(f"Booking {booking_id} is not waiting at one of the sites, so it cannot move.")
            job = Job.model_validate(booking["job"])
            if start_only or job.data_gb:
                home = job.home_among([live.name for live in self.sites])
                job = job.model_copy(update={"home": home, "sites": [site]})
            # A large job would otherwise flee from its own crowding.
            self._take(booking, -1)
            run = CappedRun(booking["gpu_cap_w"], end_s - start_s, booking["basis"]["it_kw"])
            plan = JobOptions(snapshot, job, Booked(booking["made_s"], p, start_s, run, start_only))
            advice, moved = answer(plan, booking_id), plan.moves
            if moved and not dry_run:
                booking["basis"].setdefault("earlier", []).append(booking["expected"])
                self._book(booking, plan, advice)
            else:
                self._take(booking, 1)
            return advice | {"moved": moved}

    def recommend(self, jobs: Sequence[Job], key: str | None = None, offer: str | None = None) -> list[Answer]:
        """Advise on each job in turn, so that it meets the bookings of those before it. An error books none of them.

        Args:
            jobs: The jobs.
            key: An idempotency key. One that has booked before gives those bookings again, and makes no others.
            offer: The `offer` of an earlier answer. If the advice is now another, it is given but not booked.

        Returns:
            For each job its `site`, `start`, `gpu_cap_w` and `expected` figures, as docs/service.md describes them.
        """
        if not any(job.book for job in jobs):
            return [self._advise(job) for job in jobs]
        request = hashlib.sha256("".join(job.model_dump_json() for job in jobs).encode()).hexdigest()
        with self._changing():
            if key and (known := self.ledger.answer_to(key)):
                if known[0] == _WITHDRAWN:
                    raise ConflictError("The request with this Idempotency-Key was withdrawn, so nothing is booked.")
                if known[0] != request:
                    raise ConfigError("This Idempotency-Key was used for another request. Give each its own.")
                return [
                    repeated(one, self.ledger.get(one["booking_id"]), self.now_s) if one["booking_id"] else one
                    for one in known[1]
                ]
            answers = [self._advise(job, offer) for job in jobs]
            if key and any(one["booking_id"] for one in answers):
                self.ledger.remember(key, request, answers)
        return answers

    def _settle(self, booking: Booking) -> bool:
        """Work out from measured carbon and weather what a job caused, and what running at once would have."""
        basis, forecasts = booking["basis"], {view.live.name: view for view in self.forecasts}
        here, there = forecasts.get(booking["site"]), forecasts.get(booking["run_now"]["site"])
        start_s, end_s, then_s = basis["ran_from_s"], basis["ran_to_s"], basis["now_start_s"]
        done = (end_s - start_s) / (booking["end_s"] - booking["start_s"])
        it_kwh = basis["it_kw"] * (end_s - start_s) / 3600.0
        own = here and here.measured(start_s, end_s, it_kwh, basis["moved"])
        now_kwh = basis["now_it_kw"] * done * basis["now_s"] / 3600.0
        now = there and there.measured(then_s, then_s + done * basis["now_s"], now_kwh, basis["now_moved"])
        booking["achieved"] = own | {"run_now": now, "share_run": done} if own and now else None
        return booking["achieved"] is not None

    def close_booking(
        self, booking_id: str, state: str, start_s: float | None = None, end_s: float | None = None
    ) -> Booking:
        """Mark a booking `finished` or `cancelled`, and free its GPUs. Doing so twice changes nothing.

        Unless told, a finished job ran from its booked start until now, or until its booked end if that is earlier.
        """
        with self._changing():
            now_s, booking = self.scene().now_s, self.ledger.get(booking_id)
            if booking["state"] == state:
                return booking
            if booking["state"] != "booked":
                raise ConflictError(f"Booking {booking_id} is {booking['state']} already.")
            if state == "finished":
                end_s = min(now_s, booking["end_s"]) if end_s is None else end_s
                start_s = min(booking["start_s"], end_s) if start_s is None else start_s
                if start_s > max(now_s, end_s):
                    raise ConfigError(f"It starts only at {iso(start_s)}, so it has not run. Cancel it instead.")
                if not booking["made_s"] - 60.0 <= start_s <= end_s <= now_s + 60.0:
                    raise ConfigError(f"A job starts after it was booked, and ends after that and by {iso(now_s)}.")
                booking["basis"] |= {"ran_from_s": start_s, "ran_to_s": end_s}
                self._settle(booking)
            booking |= {"state": state, "closed_s": now_s}
            self.ledger.save(booking)
            self._release(booking)
            return booking

    def _release(self, booking: Booking) -> None:
        """Free a closed booking's GPUs. Reported jobs that name it stay, unless its only job has finished."""
        told_s, held = self.occupancy.get(booking["site"], (0.0, []))
        own = [one for one in held if one[4] == booking["id"]]
        if booking["state"] == "finished" and len(own) == 1 and own[0][2] <= math.ceil(booking["gpus"]):
            self.ledger.occupy(booking["site"], told_s, [one for one in held if one not in own])
        if own:
            self._recount(self.forecasts[0].hour)
        elif booking["end_s"] > self._scene[1].origin_s:
            self._take(booking, -1)

    def withdraw(self, key: str) -> list[str]:
        """Cancel what a request with this idempotency key booked, and return the ids. One that comes later fails."""
        with self._changing():
            if not (known := self.ledger.answer_to(key)):
                self.ledger.remember(key, _WITHDRAWN, [])
            named = [self.ledger.get(one["booking_id"]) for one in (known[1] if known else ()) if one["booking_id"]]
            for booking in (still := [booking for booking in named if booking["state"] == "booked"]):
                self.ledger.save(booking := booking | {"state": "cancelled", "closed_s": self.now_s})
                self._release(booking)
        return [booking["id"] for booking in still]

    def occupy(self, site: str, held: list[Held]) -> None:
        """Replace what others hold at a site."""
        self.site_number(site)
        with self._changing():
            self.ledger.occupy(site, self.now_s, held)
            self._rebuild()
