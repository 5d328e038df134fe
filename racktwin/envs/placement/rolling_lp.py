"""The rolling LP: the placement program on forecasts, solved anew every three hours. Its prices are its action."""

from collections.abc import Mapping
from itertools import pairwise
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.multisite.schedule import PRICE_EDGES_H, SPAN_PRICES
from racktwin.envs.placement.episodes import MultiSiteEpisodes
from racktwin.envs.placement.linear_program import JobClass, PlacementLp
from racktwin.envs.task import Task
from racktwin.twin.physics.time_units import DAY_S

SLOT_H = 3
_SLOTS, _DAY_SLOTS = PRICE_EDGES_H[-1] // SLOT_H, 24 // SLOT_H
_LENGTHS_H, _DEMANDS = (3, 10, 22, 40, 62), (0.57, 0.8)
_LOOK_BACK_S, _SMOOTH, _ITERATIONS = 14 * DAY_S, 1.0, 15


def _classes(jobs: NDArray, allowed: NDArray, expected_s: NDArray, slack: NDArray) -> NDArray:
    """Return classes of jobs of like length, demand, allowed sites and slack, which may all start in the first slot."""
    kinds, kind = np.unique(allowed, return_inverse=True)
    lengths, demands = np.searchsorted(_LENGTHS_H, expected_s / 3600.0), np.searchsorted(_DEMANDS, jobs["demand"])
    shape = (len(kinds), _SLOTS, len(_LENGTHS_H) + 1, len(_DEMANDS) + 1)
    keys, key = np.unique(
        np.ravel_multi_index((kind, slack.clip(0, _SLOTS - 1), lengths, demands), shape), return_inverse=True
    )
    work = jobs["gpus"] * expected_s / (3600.0 * SLOT_H)
    merged, (kind, last, _, _) = np.zeros(len(keys), JobClass.dtype), np.unravel_index(keys, shape)
    merged["allowed"], merged["last"], merged["gpus"] = kinds[kind], last, np.bincount(key, jobs["gpus"])
    merged["hours"] = np.bincount(key, work) / merged["gpus"]
    merged["demand"] = np.bincount(key, work * jobs["demand"]) / np.bincount(key, work)
    return merged


def _in_slots(hourly: NDArray) -> NDArray[np.float64]:
    return hourly.reshape(len(hourly), _SLOTS, SLOT_H).mean(axis=2, dtype=np.float64)


def _extended(slots: NDArray) -> NDArray[np.float64]:
    """Add the last day once more, and then its mean, for what runs past the forecast."""
    day = slots[:, -_DAY_SLOTS:]
    return np.hstack([slots, day, day.mean(axis=1, keepdims=True)])


class RollingLp:
    """It knows waiting and running jobs by requested times, and expects arrivals like the last fortnight's."""

    name, kind = "rolling LP", "optimiser"
    trials: ClassVar = [{"usable_share": share, "delay_price": price} for share in (0.94, 0.98) for price in (0.1, 0.6)]

    def __init__(self, task: Task, guide: object, settings: Mapping[str, float]) -> None:
        """It needs no guide."""
        self.task, self.settings = task, settings

    def start(self, episodes: MultiSiteEpisodes) -> None:
        self._episodes, self._every = episodes, round(SLOT_H * 3600.0 / episodes.step_s)
        self._prices = np.zeros((episodes.worlds, len(self.task.sites), _SLOTS * SLOT_H))
        self._hours, self._usual = episodes.hours, [np.zeros(0, JobClass.dtype)] * episodes.worlds

    def _classes_of(self, jobs: NDArray, expected_s: NDArray, slack_s: NDArray) -> NDArray:
        allowed, slack = self._episodes.multisite.can_run(jobs), (slack_s.clip(0.0) // (3600.0 * SLOT_H)).astype(int)
        runs = allowed != 0
        return (
            _classes(jobs[runs], allowed[runs], expected_s[runs], slack[runs])
            if runs.any()
            else np.zeros(0, JobClass.dtype)
        )

    def _usual_arrivals(self, now_s: float) -> NDArray:
        """Return the classes of jobs that arrive in a mean slot, repeated for each slot of the horizon."""
        tables = self._episodes.multisite.tables
        since_s = min(max(now_s - _LOOK_BACK_S, 0.0), now_s - 3600.0)
        jobs = tables.jobs[slice(*np.searchsorted(tables.submit_s, [since_s, now_s]))]
        usual = self._classes_of(jobs, jobs["expected_s"], jobs["latest_s"] - jobs["submit_s"])
        usual["gpus"] *= 3600.0 * SLOT_H / (now_s - since_s)
        coming = np.tile(usual, _SLOTS)
        coming["first"] = np.repeat(np.arange(_SLOTS), len(usual))
        coming["last"] += coming["first"]
        return coming

    def _solve(self, world: int, running_gpus: NDArray) -> None:
        placer_state = self._episodes.multisite.state
        clock = placer_state.clock[world]
        if self._episodes.steps % (self._every * _DAY_SLOTS) == 0:
            self._usual[world] = self._usual_arrivals(clock.now_s)
        waiting = placer_state.waiting[world, : clock.waiting]
        known = self._classes_of(
            placer_state.jobs[waiting["job"]], waiting["expected_s"], waiting["latest_s"] - clock.now_s
        )
        capacity = self.settings["usable_share"] * placer_state.places["gpus"][:, None] - _in_slots(running_gpus)
        carbon = _extended(_in_slots(placer_state.forecast[self._hours[world]]))
        program = PlacementLp(
            np.concatenate([self._usual[world], known]), placer_state.places, carbon, _extended(capacity.clip(0.0))
        )
        prices = program.prices((_SMOOTH,), _ITERATIONS, _extended(_in_slots(self._prices[world])))
        self._prices[world] = prices[:, :_SLOTS].repeat(SLOT_H, axis=1)

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        episodes, hours = self._episodes, self._episodes.hours
        if hours[0] > self._hours[0]:
            self._prices[..., :-1] = self._prices[..., 1:]
        self._hours = hours
        if episodes.steps % self._every == 0:
            running_gpus = episodes.multisite.placer.expected_gpus()[0]
            for world in np.flatnonzero(episodes.multisite.state.clock["waiting"] + (episodes.steps == 0)):
                self._solve(int(world), running_gpus[world])
        spans = zip(SPAN_PRICES, pairwise(PRICE_EDGES_H), strict=True)
        prices = {name: self._prices[..., first:end].mean(axis=2) for name, (first, end) in spans}
        own = {name: value for name, value in self.settings.items() if name != "usable_share"}
        return self.task.to_action(carbon_weight=1.0, **own, **prices)


class RollingLpV1(RollingLp):
    """The same, for a placer whose bookings cannot fill every GPU, and that can price a start at the last minute."""

    trials: ClassVar = [
        {"usable_share": share, "delay_price": price, "last_minute_price": 20.0}
        for share in (0.94, 0.98)
        for price in (0.3, 1.0)
    ]
