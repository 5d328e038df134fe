"""One round: report the queue, tend the bookings, record the advice, and apply it if told to."""

import logging
import time
from typing import Any
from urllib.parse import quote

from racktwin.agents.advice.squeue import SlurmJob, read_squeue
from racktwin.client import NoAnswerError
from racktwin.watch import slurm
from racktwin.watch.bookings import Bookings
from racktwin.watch.changes import LiveJob, changes
from racktwin.watch.client import RefusedError, ServiceClient
from racktwin.watch.record import Change, Record

log = logging.getLogger("racktwin.watch")


class Watch:
    def __init__(self, url: str, site: str, record: Record, apply: bool, first_jobs: int) -> None:
        self._service, self._site = ServiceClient(url), f"/v1/sites/{quote(site, safe='')}"
        self._record, self._apply, self._bookings = record, apply, Bookings(self._service, site, apply)
        self._first_jobs = first_jobs
        self._warned: list[str] = []

    def _live(self, jobs: list[SlurmJob]) -> dict[str, LiveJob]:
        originals = self._record.originals
        return {job.id: LiveJob.of(job, originals(job.id, job.submit_s)) for job in jobs if not job.ended}

    def _make(self, steps: list[Change]) -> None:
        """Make one job's changes in turn. After a refusal the rest are left, since a cap needs its time limit."""
        for change in steps if self._apply else ():
            command = f"scontrol update JobId={change.job} {change.field}={change.value}"
            number = self._record.begin(change, time.time())
            try:
                slurm.update(change.job, change.field, change.value)
            except slurm.SlurmError as error:
                self._record.end(number, str(error))
                log.warning("%s: %s", command, error)
                return
            self._record.end(number, "done")
            log.info("%s: %s", command, change.reason)

    def _advice(self, listing: list[dict[str, Any]], jobs: list[SlurmJob], live: dict[str, LiveJob]) -> Any:
        now_s = self._service.now_s()
        self._service.ask("PUT", f"{self._site}/occupancy", {"jobs": listing})
        for change in self._bookings.follow(jobs, now_s):
            self._make([change])
        pairs = zip(listing, jobs, strict=True)
        submitted = [entry if job.ended else entry | live[job.id].as_submitted() for entry, job in pairs]
        advice = self._service.ask("POST", f"{self._site}/queue", {"jobs": submitted}, preempt=False)
        self._record.add_round(advice, now_s)
        for text in advice["warnings"]:
            if text not in self._warned:
                log.warning("%s", text)
        self._warned = advice["warnings"]
        return advice

    def round(self) -> dict[str, Any]:
        """Return the queue's advice. Where the service gives none, earlier changes are undone and the error raised."""
        listing = slurm.squeue()
        live = self._live(jobs := read_squeue(listing))
        try:
            advice = self._advice(listing, jobs, live)
        except (NoAnswerError, RefusedError):
            self.undo()
            raise
        for steps in changes(live, advice["jobs"], self._first_jobs):
            self._make(steps)
        return dict(advice)

    def undo(self) -> None:
        """Give waiting jobs their own order, comment and time limit again. A time limit needs the second pass."""
        for _ in range(2 * self._apply):
            for steps in changes(self._live(read_squeue(slurm.squeue())), [], 0):
                self._make(steps)
