"""The placer between a batch of sites' twins: its arrays, and the calls that a simulation makes of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.multisite import site_link
from racktwin.envs.multisite.booking import place
from racktwin.envs.multisite.booking_state import Booking, BookingState, HeldRun, SiteLoad
from racktwin.envs.multisite.schedule import ACTIONS, AHEAD_H, Option, Reservation, empty_schedule, expected_gpus
from racktwin.envs.multisite.state import PlacerClock
from racktwin.envs.multisite.tables import Tables
from racktwin.envs.snapshots import SavedArrays, restore_arrays, save_arrays
from racktwin.jit import DirectCall
from racktwin.twin import Twin
from racktwin.twin.engine.state.jobs import RemoteJob

INPUTS = ("rules", "jobs", "places", "forecast", "used_shares")
"""The arrays that no step changes."""
_LONGEST_H, _MOST_SLOTS = 720, 60


def largest_jobs(twins: Sequence[Twin]) -> NDArray[np.float64]:
    """Return the GPUs of the largest job that each site can run."""
    pools = [twin.state.pool for twin in twins]
    return np.array([(pool["batch_servers"] * pool["gpus"] * (pool["cores"] == 0)).max() for pool in pools], float)


class AnyPlacer(ABC):
    """Made of a scenario's tables, its twins and one row of `Rules`."""

    actions: ClassVar[tuple[str, ...]]
    """The columns of `action`."""
    action: NDArray[np.float64]
    """The policy's action in its own units, by world, site and column."""
    state: Any
    """It has the tables' `jobs`, `places` and `forecast`, and by world a `clock`, the `waiting` and each `load`."""

    @abstractmethod
    def __init__(self, tables: Tables, twins: Sequence[Twin], rules: NDArray) -> None: ...

    @abstractmethod
    def begin(self) -> None:
        """Forget the last episode, once the clocks are set."""

    @abstractmethod
    def place(self, worlds: NDArray, reviewing: bool, carry_in: bool) -> None:
        """Do one tick's placing, and move the clocks on."""

    @abstractmethod
    def deliver(self, worlds: NDArray, s: int) -> None:
        """Move what was posted to a site into its twin."""

    @abstractmethod
    def survey(self, worlds: NDArray, s: int, last: bool) -> None:
        """Read a site after a tick, which may be the `last` of its step."""

    @abstractmethod
    def expected_gpus(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the GPUs that running jobs are expected to hold, and with them the booked, by world, site and hour."""

    @abstractmethod
    def save(self) -> list[SavedArrays]:
        """Return a copy of all that it carries from one step to the next."""

    @abstractmethod
    def restore(self, saved: list[SavedArrays]) -> None: ...

    def _in_use(self) -> dict[str, Any]:
        clock = self.state.clock
        return {
            "waiting": np.s_[:, : clock["waiting"].max()],
            "movable": np.s_[:, : clock["movable"].max()],
            "outbox": np.s_[:, :, : self.state.load["posted"].max()],
        }


class Placer(AnyPlacer):
    """It reserves each job's whole time limit, as the service does, and never overbooks."""

    actions = ACTIONS

    def __init__(self, tables: Tables, twins: Sequence[Twin], rules: NDArray) -> None:
        places, worlds = tables.places, twins[0].worlds
        each = (worlds, len(twins))
        movable = int(places["gpus"].sum()) if rules["pausing"][0] else 0
        inbox = min(twin.state.inbox.shape[1] for twin in twins)
        self.state = BookingState(
            rules=rules,
            jobs=tables.jobs,
            places=places,
            forecast=tables.forecast,
            used_shares=tables.used_shares,
            clock=PlacerClock.array(worlds),
            waiting=Booking.array((worlds, tables.most_waiting + movable)),
            movable=Booking.array((worlds, movable)),
            load=SiteLoad.array(each),
            runs=HeldRun.array((*each, max(twin.state.running.shape[1] for twin in twins))),
            pending=Reservation.array((*each, 2 * inbox + 1)),
            options=Option.array((worlds, len(twins) + 1)),
            outbox=RemoteJob.array((len(twins), worlds, inbox)),
        )
        self.state.load["largest_gpus"] = largest_jobs(twins)
        longest_h = min(tables.jobs["limit_s"].max() / places["speed"].min() / 3600.0, _LONGEST_H)
        reach_h = max(math.ceil(longest_h + tables.wait_s / 3600.0) + 2, AHEAD_H)
        slots = min(round(3600.0 / rules["tick_s"][0]), _MOST_SLOTS)
        milli_gpus = np.rint(1000.0 * places["gpus"])
        self.schedule = empty_schedule(worlds, np.arange(len(twins)), milli_gpus, 2 * reach_h, slots, reach_h)
        self.action = self.schedule.action
        fields = site_link.SiteArrays._fields
        self._sites = [site_link.SiteArrays(*(getattr(twin.state, name) for name in fields)) for twin in twins]
        entries = (place, site_link.deliver, site_link.survey, site_link.recount)
        self._place, self._deliver, self._survey, self._recount = map(DirectCall, entries)

    def begin(self) -> None:
        schedule = self.schedule
        for array in (schedule.whole, schedule.slots, schedule.peak):
            array.fill(0)
        self.state.load["runs"] = self.state.load["pending"] = 0
        schedule.origin_s[:] = np.floor(self.state.clock["now_s"] / 3600.0 + 1e-9) * 3600.0

    def place(self, worlds: NDArray, reviewing: bool, carry_in: bool) -> None:
        self._place(self.state, self.schedule, worlds, reviewing, carry_in)

    def deliver(self, worlds: NDArray, s: int) -> None:
        self._deliver(self.state, worlds, s, self._sites[s])

    def survey(self, worlds: NDArray, s: int, last: bool) -> None:
        self._survey(self.state, self.schedule, worlds, s, self._sites[s], last)
        if last and s == len(self._sites) - 1:
            self._recount(self.state, self.schedule, worlds)

    def expected_gpus(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return expected_gpus(self.schedule)

    def save(self) -> list[SavedArrays]:
        counted = {name: np.s_[:, :, : self.state.load[name].max()] for name in ("runs", "pending")}
        names = [name for name in self.state._fields if name not in INPUTS]
        return [
            save_arrays(self.state, names, self._in_use() | counted),
            save_arrays(self.schedule, self.schedule._fields, {}),
        ]

    def restore(self, saved: list[SavedArrays]) -> None:
        restore_arrays(self.state, saved[0])
        restore_arrays(self.schedule, saved[1])
