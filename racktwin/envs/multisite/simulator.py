"""A scenario's twins on one clock, with the placer between them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from racktwin.envs.multisite.placer import AnyPlacer, largest_jobs
from racktwin.envs.multisite.state import COUNTS, Rules
from racktwin.envs.multisite.tables import tables_of
from racktwin.telemetry import Scenario
from racktwin.twin import Twin, meter
from racktwin.twin.batch_parts import BatchParts, Part, side_by_side, worlds_by_thread
from racktwin.twin.engine.step import STEP

_CHUNK = 16


class MultiSiteSim:
    """Worlds that each hold every site. The placer acts every `tick_s`, and reviews its bookings every step."""

    def __init__(
        self,
        scenario: Scenario,
        placer: type[AnyPlacer],
        worlds: int,
        tick_s: float,
        pausing: bool,
        record: bool = False,
    ) -> None:
        self.tables, self.tick_s, self.carry_in_s = tables_of(scenario), tick_s, tick_s
        sites = [site for site, _ in scenario.sites.values()]
        self.twins = [
            Twin(site, inputs, worlds, record=record) for site, inputs in zip(sites, self.tables.inputs, strict=True)
        ]
        self.readings, self.site_readings = (
            np.zeros(worlds, meter.READING),
            np.zeros((worlds, len(sites)), meter.READING),
        )
        rules = {"tick_s": tick_s, "wait_s": self.tables.wait_s, "pausing": pausing}
        rules |= {"gb_per_s": scenario.links.gb_per_s, "kwh_per_gb": scenario.links.kwh_per_gb}
        self.placer = placer(self.tables, self.twins, Rules.from_rows([rules]))
        self.state = self.placer.state
        self._parts = [BatchParts() for _ in self.twins]

    def reset(self, start_s: NDArray, seeds: ArrayLike, arrivals_s: float, action: NDArray) -> None:
        """Start anew with jobs running where `action` put them. Further jobs arrive for `arrivals_s`."""
        clock = self.state.clock
        clock.view(np.uint8).fill(0)
        clock["now_s"], clock["stop_s"] = start_s - self.tick_s, start_s + arrivals_s
        clock["next_job"] = np.searchsorted(self.tables.submit_s, clock["now_s"])
        self.placer.action[:] = action
        self.placer.begin()
        for s, twin in enumerate(self.twins):
            twin.reset(
                start_s=start_s - self.carry_in_s, seeds=np.asarray(seeds, np.uint64) * np.uint64(64) + np.uint64(s)
            )
            self.placer.survey(np.arange(twin.worlds), s, True)
        self.step(1, carry_in=True)

    def step(self, ticks: int, carry_in: bool = False) -> None:
        """Advance by so many ticks under the present action, and leave the sums in `readings`."""
        placer_state = self.state
        self._clear_meters()
        rows = worlds_by_thread(self.twins[0].state)
        by_site = [parts.split(twin.state, rows) for parts, twin in zip(self._parts, self.twins, strict=True)]
        side_by_side(lambda parts: self._step_parts(parts, ticks, carry_in), list(zip(*by_site, strict=True)))
        self.readings = self.together([twin.readings for twin in self.twins])
        for counted, field in COUNTS.items():
            self.readings[field] += placer_state.clock[counted]
            placer_state.clock[counted] = 0.0
        self.readings["jobs_queued"] += placer_state.clock["waiting"]

    def _step_parts(self, parts: tuple[Part, ...], ticks: int, carry_in: bool) -> None:
        """A few worlds at a time go through all ticks, while their state is in the processor's cache."""
        for first in range(0, len(parts[0].worlds), _CHUNK):
            own = parts[0].worlds[first : first + _CHUNK]
            worlds = own + parts[0].rows.start
            for tick in range(ticks):
                self.placer.place(worlds, tick == 0, carry_in)
                for s, part in enumerate(parts):
                    self.placer.deliver(worlds, s)
                    self._advance(s, part, own, carry_in)
                    self.placer.survey(worlds, s, tick == ticks - 1)

    def _clear_meters(self) -> None:
        for twin in self.twins:
            twin.state.meter.view(np.float64).fill(0.0)

    def _advance(self, s: int, part: Part, worlds: NDArray, carry_in: bool) -> None:
        part.run_worlds(part.state, worlds, STEP, float(self.carry_in_s if carry_in else self.tick_s))

    def together(self, each: list[NDArray]) -> NDArray:
        """Keep the sites' readings, and return theirs as one. A late job's carbon gets its site's overhead here."""
        matrix = meter.as_matrix(self.site_readings)
        for s, readings in enumerate(each):
            matrix[:, s] = meter.as_matrix(readings)
        self.site_readings["late_co2e_kg"] *= self.tables.overheads
        return meter.of_sites(self.site_readings)

    def can_run(self, jobs: NDArray) -> NDArray[np.int64]:
        """Return, as bits, the sites that are both allowed and big enough for each of these jobs."""
        largest = largest_jobs(self.twins)
        return jobs["allowed"] & (jobs["gpus"][:, None] <= largest) @ (1 << np.arange(len(largest)))
