"""The arrays of `Placement-v0`'s placer, and the calls that a simulation makes of it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.multisite.placer import INPUTS, AnyPlacer
from racktwin.envs.multisite.state import PlacerClock
from racktwin.envs.multisite.tables import Tables
from racktwin.envs.multisite.v0 import booking, scoring, site_link
from racktwin.envs.multisite.v0.state import Booking, PlacerState, Room, SiteLoad
from racktwin.envs.snapshots import SavedArrays, restore_arrays, save_arrays
from racktwin.twin import Twin
from racktwin.twin.engine.state.jobs import RemoteJob


class OverbookingPlacer(AnyPlacer):
    """It books whole hours for the time that a job is expected to run, up to the action's share beyond the GPUs."""

    actions = scoring.ACTIONS

    def __init__(self, tables: Tables, twins: Sequence[Twin], rules: NDArray) -> None:
        places, worlds = tables.places, twins[0].worlds
        each = (worlds, len(twins))
        movable = int(places["gpus"].sum()) if rules["pausing"][0] else 0
        self.state = PlacerState(
            rules=rules,
            jobs=tables.jobs,
            places=places,
            forecast=tables.forecast,
            clock=PlacerClock.array(worlds),
            waiting=Booking.array((worlds, tables.most_waiting + movable)),
            movable=Booking.array((worlds, movable)),
            room=Room.array((*each, places["pools"].max())),
            load=SiteLoad.array(each),
            running=np.zeros((*each, tables.forecast.shape[2])),
            booked=np.zeros((*each, scoring.STARTS)),
            action=np.zeros((*each, len(scoring.ACTIONS))),
            carbon=np.zeros((*each, scoring.CURVE_H + 1)),
            price=np.zeros((*each, scoring.CURVE_H + 1)),
            outbox=RemoteJob.array((len(twins), worlds, min(twin.state.inbox.shape[1] for twin in twins))),
        )
        self.action, self._twins, fields = self.state.action, twins, site_link.SiteArrays._fields
        self._sites = [site_link.SiteArrays(*(getattr(twin.state, name) for name in fields)) for twin in twins]

    def begin(self) -> None:
        """A survey and a review overwrite all that it knows."""

    def place(self, worlds: NDArray, reviewing: bool, carry_in: bool) -> None:
        booking.place(self.state, worlds, reviewing, carry_in)

    def deliver(self, worlds: NDArray, s: int) -> None:
        site_link.deliver(self.state, worlds, s, self._twins[s].state.sched, self._twins[s].state.inbox)

    def survey(self, worlds: NDArray, s: int, last: bool) -> None:
        site_link.survey(self.state, worlds, s, self._sites[s], last)

    def expected_gpus(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self.state.running, self.state.booked

    def save(self) -> list[SavedArrays]:
        return [save_arrays(self.state, [name for name in self.state._fields if name not in INPUTS], self._in_use())]

    def restore(self, saved: list[SavedArrays]) -> None:
        restore_arrays(self.state, saved[0])
