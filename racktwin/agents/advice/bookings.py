"""Bookings, idempotency keys and outside occupancy in SQLite. What a call has returned is on the disk."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from racktwin.agents.advice.jobs import NotFoundError
from racktwin.envs.multisite.usage import REMEMBERED
from racktwin.errors import ConfigError, RacktwinError
from racktwin.storage import check_format, check_writable

FORMAT = 1
Booking = dict[str, Any]
_JSON = ("job", "expected", "run_now", "basis", "achieved")
_MATCHING = (
    "site = coalesce(:site, site) AND (:search = '' OR "
    "instr(casefold(id || ' ' || site || ' ' || coalesce(json_extract(job, '$.name'), '')), casefold(:search)))"
)
_SCHEMA = f"""
BEGIN;
CREATE TABLE bookings (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state TEXT NOT NULL, site TEXT NOT NULL,
    gpu_type TEXT NOT NULL, gpus REAL NOT NULL, gpu_cap_w REAL NOT NULL, policy TEXT NOT NULL,
    made_s REAL NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL, closed_s REAL,
    job TEXT NOT NULL, expected TEXT NOT NULL, run_now TEXT NOT NULL, basis TEXT NOT NULL, achieved TEXT
);
CREATE INDEX open_bookings ON bookings (end_s) WHERE state = 'booked';
CREATE INDEX unsettled_bookings ON bookings (number) WHERE state = 'finished' AND achieved IS NULL;
CREATE TABLE answers (key TEXT PRIMARY KEY, request TEXT NOT NULL, answer TEXT NOT NULL);
CREATE TABLE occupancy (site TEXT PRIMARY KEY, told_s REAL NOT NULL, held TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StorageError(RacktwinError):
    """The bookings cannot be written."""


def _booking(row: sqlite3.Row) -> Booking:
    return {name: json.loads(row[name]) if name in _JSON and row[name] else row[name] for name in dict(row)}


class Ledger:
    """One process at a time has the file, so that no GPU is promised twice. Its caller keeps threads apart."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder / "bookings.sqlite" if folder else ":memory:"
        if folder:
            check_writable(folder)
        try:
            self._db = sqlite3.connect(self.path, timeout=5.0, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            self._db.create_function("casefold", 1, str.casefold, deterministic=True)
            self._db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            if version := self._db.execute("PRAGMA user_version").fetchone()[0]:
                check_format(version, FORMAT, self.path)
            self._db.executescript(
                f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {'' if version else _SCHEMA}"
            )
        except sqlite3.Error as error:
            how = (
                "Another Racktwin has it open: ask that one with --url, or"
                if "locked" in str(error)
                else "Restore it, or"
            )
            raise ConfigError(f"{self.path}: {error}. {how} choose another --state.") from None

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Store all that a block does, or none of it."""
        try:
            self._db.execute("BEGIN IMMEDIATE")
            yield
            self._db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise StorageError(f"The bookings cannot be written ({error}), so nothing has changed.") from None
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")

    def save(self, booking: Booking) -> None:
        values = {name: json.dumps(value) if name in _JSON and value else value for name, value in booking.items()}
        self._db.execute(f"REPLACE INTO bookings ({', '.join(values)}) VALUES (:{', :'.join(values)})", values)

    def _select(self, where: str, *values: Any) -> list[Booking]:
        return [_booking(row) for row in self._db.execute(f"SELECT * FROM bookings WHERE {where}", values)]

    def get(self, booking_id: str) -> Booking:
        for booking in self._select("id = ?", booking_id):
            return booking
        raise NotFoundError(f"There is no booking {booking_id[:64]!r}.")

    def listed(
        self, state: str | None, site: str | None, limit: int, offset: int, search: str = ""
    ) -> tuple[int, list[Booking]]:
        """Return how many bookings match, and a page of them, the newest first. `search` is in a name, id or site."""
        source = f"FROM bookings WHERE state = coalesce(:state, state) AND {_MATCHING}"
        values = {"state": state, "site": site, "search": search, "limit": limit, "offset": offset}
        rows = self._db.execute(f"SELECT * {source} ORDER BY number DESC LIMIT :limit OFFSET :offset", values)
        return self._db.execute(f"SELECT count(*) {source}", values).fetchone()[0], [_booking(row) for row in rows]

    def open_after(self, time_s: float) -> list[sqlite3.Row]:
        columns = "id, site, gpu_type, start_s, end_s, gpus"
        return self._db.execute(
            f"SELECT {columns} FROM bookings WHERE state = 'booked' AND end_s > ?", (time_s,)
        ).fetchall()

    def used_before(self, time_s: float) -> list[sqlite3.Row]:
        """Return the GPUs and seconds of the latest bookings whose time is over, and the share that their jobs used.

        Those that still have time are left out, finished or not, or short runs would count too much.
        """
        ran = "json_extract(basis, '$.ran_to_s') - json_extract(basis, '$.ran_from_s')"
        return self._db.execute(
            f"SELECT gpus, end_s - start_s, coalesce(({ran}) / (end_s - start_s), 1) FROM bookings "
            f"WHERE state != 'cancelled' AND end_s <= ? ORDER BY number DESC LIMIT {REMEMBERED}",
            (time_s,),
        ).fetchall()

    def unsettled(self) -> list[Booking]:
        return self._select("state = 'finished' AND achieved IS NULL")

    def totals(self, search: str = "") -> list[dict[str, Any]]:
        """Return, by state, the bookings and the kWh and kg that they promised to save; settled ones also did save.

        A settled booking's promise counts for the share of its time that the job ran.
        """
        sums = [
            f"total({part} * (json_extract({a}, '$.{of}{name}') - json_extract({b}, '$.{name}'))) AS {what}_{name}"
            for what, part, a, of, b in (
                ("promised", "coalesce(json_extract(achieved, '$.share_run'), 1)", "run_now", "", "expected"),
                ("achieved", "1", "achieved", "run_now.", "achieved"),
            )
            for name in ("energy_kwh", "co2e_kg")
        ]
        state = "CASE WHEN achieved IS NULL THEN state ELSE 'settled' END"
        rows = self._db.execute(
            f"SELECT {state} AS state, count(*) AS bookings, {', '.join(sums)} "
            f"FROM bookings WHERE {_MATCHING} GROUP BY 1",
            {"site": None, "search": search},
        )
        return [dict(row) for row in rows]

    def answer_to(self, key: str) -> tuple[str, Any] | None:
        row = self._db.execute("SELECT request, answer FROM answers WHERE key = ?", (key,)).fetchone()
        return row and (row["request"], json.loads(row["answer"]))

    def remember(self, key: str, request: str, answer: Any) -> None:
        self._db.execute("INSERT INTO answers VALUES (?, ?, ?)", (key, request, json.dumps(answer)))

    def occupancy(self) -> dict[str, tuple[float, list[Any]]]:
        return {
            row["site"]: (row["told_s"], json.loads(row["held"])) for row in self._db.execute("SELECT * FROM occupancy")
        }

    def occupy(self, site: str, told_s: float, held: list[Any]) -> None:
        self._db.execute("REPLACE INTO occupancy VALUES (?, ?, ?)", (site, told_s, json.dumps(held)))
