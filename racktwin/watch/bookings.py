"""Bookings follow their jobs: they are finished as those end, and reviewed while those wait."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from racktwin.agents.advice.jobs import iso
from racktwin.agents.advice.squeue import SlurmJob
from racktwin.watch.client import RefusedError, ServiceClient, seconds
from racktwin.watch.record import Change

_REVIEW_S, _PAGE = 3600.0, 10_000
_SAME_START_S = 300.0
"""`--begin` is a delay, so a job's start differs from its booking's by the time that submitting it took."""
log = logging.getLogger("racktwin.watch")


def _begins_at(job: SlurmJob, time: str) -> bool:
    return abs(job.eligible_s - seconds(time)) <= _SAME_START_S


class Bookings:
    """Without `apply` a review moves nothing, since the job could not follow its booking."""

    def __init__(self, service: ServiceClient, site: str, apply: bool) -> None:
        self._service, self._site, self._apply = service, site, apply
        self._reviewed_s: dict[str, float] = {}
        self._began_s: dict[str, float] = {}

    def _open(self) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = []
        while True:
            query = {"state": "booked", "site": self._site, "limit": _PAGE, "offset": len(found)}
            found += (page := self._service.ask("GET", "/v1/bookings", **query))
            if len(page) < _PAGE:
                return found

    def follow(self, jobs: list[SlurmJob], now_s: float) -> Iterator[Change]:
        """Close and review the bookings that jobs name. Yield a new start for each job whose booking has moved."""
        named = defaultdict(list)
        for job in jobs:
            if job.booking:
                named[job.booking].append(job)
        for memory in (self._reviewed_s, self._began_s):
            for gone in memory.keys() - named.keys():
                del memory[gone]
        for booking in self._open() if named else ():
            try:
                if own := named.get(booking["id"]):
                    yield from self._follow(booking, own, now_s)
            except RefusedError as error:
                log.warning("Booking %s stays as it is. %s", booking["id"], error)

    def _follow(self, booking: dict[str, Any], jobs: list[SlurmJob], now_s: float) -> Iterator[Change]:
        key = booking["id"]
        # Slurm forgets an array's first tasks before its last have ended.
        if starts := [job.start_s for job in jobs if job.ran or job.holds_gpus]:
            self._began_s[key] = min(*starts, self._began_s.get(key, math.inf))
        if all(job.ended for job in jobs):
            self._close(key, jobs, now_s)
        elif all(job.pending and job.reason == "BeginTime" for job in jobs):
            if all(_begins_at(job, booking["start"]) for job in jobs):
                booking = self._review(booking, now_s)
            # A start that was never booked is the owner's own choice.
            for job in jobs:
                if not _begins_at(job, booking["start"]) and any(
                    _begins_at(job, e["start"]) for e in booking["earlier"]
                ):
                    delay = f"now+{max(seconds(booking['start']) - now_s, 0):.0f}"
                    why = f"booking {key} has moved to {booking['start']}"
                    yield Change(job.id, job.submit_s, "StartTime", iso(job.eligible_s), delay, why)

    def _close(self, key: str, jobs: list[SlurmJob], now_s: float) -> None:
        if key not in self._began_s:
            self._service.ask("DELETE", f"/v1/bookings/{key}")
            log.info("Booking %s is cancelled: its job never ran.", key)
            return
        end_s = max((job.end_s for job in jobs if job.ran), default=now_s)
        self._service.ask("POST", f"/v1/bookings/{key}/finish", {"start": iso(self._began_s[key]), "end": iso(end_s)})
        log.info("Booking %s is finished.", key)

    def _review(self, booking: dict[str, Any], now_s: float) -> dict[str, Any]:
        """Return the booking as it stands afterwards."""
        key, path = booking["id"], f"/v1/bookings/{booking['id']}"
        if (
            now_s - self._reviewed_s.get(key, -math.inf) < _REVIEW_S
            or seconds(booking["start"]) < now_s + _SAME_START_S
        ):
            return booking
        answer = self._service.ask("POST", f"{path}/review", start_only=True, dry_run=not self._apply)
        self._reviewed_s[key] = now_s
        if not answer["moved"]:
            return booking
        verb = "moves" if self._apply else "would move, with --apply,"
        log.info("Booking %s %s from %s to %s.", key, verb, booking["start"], answer["start"])
        return dict(self._service.ask("GET", path))
