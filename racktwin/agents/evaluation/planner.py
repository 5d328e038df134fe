"""How much can be saved without knowing the future's carbon: the hindsight LP, solved again and again on forecasts."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.evaluation.hindsight import whole_program
from racktwin.envs.placement.episodes import MultiSiteEpisodes
from racktwin.envs.placement.linear_program import PlacementLp

RELAXES = (
    "The planner is the hindsight LP with the policies' own carbon forecast in place of the truth. It knows every job "
    "of the next four days and its true duration, plans anew every three hours, and is charged the carbon that came."
)
_EVERY_H, _AHEAD_H, _PLANNED_H = 3, 96, 120
_SMOOTH, _FIRST_ITERATIONS, _ITERATIONS = 1.0, 60, 16
_SLIVER = 1e-3


def _over_plan(hourly: NDArray) -> NDArray[np.float64]:
    """Return the planned hours, for which the last day repeats, and then that day's mean for all that comes later."""
    day = hourly[:, -24:]
    hours = np.hstack([hourly, np.tile(day, _PLANNED_H // 24)])[:, :_PLANNED_H]
    return np.hstack([hours, day.mean(axis=1, keepdims=True)], dtype=np.float64)


def _running(starts_h: NDArray, hours: NDArray, amounts: NDArray, span_h: int) -> NDArray[np.float64]:
    """Return the mean in each hour of amounts that last for so many hours. The last hour takes all that comes later."""
    ends_h = starts_h + hours
    at = np.minimum(ends_h.astype(int), span_h - 1)
    changes = np.bincount(starts_h, amounts, span_h + 1) - np.bincount(at, amounts * (1 - ends_h + at), span_h + 1)
    return (changes - np.bincount(at + 1, amounts * (ends_h - at), span_h + 1)).cumsum()[:span_h]


def plan(program: PlacementLp, forecast: Callable[[int], NDArray]) -> tuple[NDArray, NDArray]:
    """Return the GPUs and the kW by site and hour, when each hour's `forecast` by site is all that is known of carbon.

    The starts that fall before the next plan are kept, and all others are planned again.
    """
    jobs, places, span_h = program.job_classes.copy(), program.places, program.carbon.shape[1]
    gpus, kw = np.zeros((2, len(places), span_h))
    prices = np.zeros((len(places), _PLANNED_H + 1))
    for hour in range(0, min(int(jobs["last"].max(initial=-1)) + 1, span_h), _EVERY_H):
        known = np.flatnonzero((jobs["gpus"] > 0) & (jobs["first"] < hour + _AHEAD_H) & (jobs["last"] >= hour))
        own = jobs[known]
        own["first"], own["last"] = (own["first"] - hour).clip(0), own["last"] - hour
        room = (program.capacity - gpus).clip(0.0)[:, np.minimum(hour + np.arange(_PLANNED_H + 1), span_h - 1)]
        ahead = PlacementLp(own, places, _over_plan(forecast(hour)), room)
        prices = ahead.prices((_SMOOTH,), _ITERATIONS if hour else _FIRST_ITERATIONS, prices)
        started = ahead.first_starts(prices, _SMOOTH, _EVERY_H)
        # A sliver that is left of a class starts with the rest of it.
        taken = started.sum(axis=(1, 2))
        done = (taken > 0) & (own["gpus"] - taken < _SLIVER * own["gpus"])
        started[done] *= (own["gpus"][done] / taken[done])[:, None, None]
        jobs["gpus"][known] = np.where(done, 0.0, own["gpus"] - taken)
        for s, place in enumerate(places):
            at, later_h = np.nonzero(started[:, s])
            span = np.minimum(hour + later_h, span_h - 1), own["hours"][at] / place["speed"]
            gpu_kw = place["gpu_kw"] + own["demand"][at] * place["range_kw"]
            gpus[s] += _running(*span, started[at, s, later_h], span_h)
            kw[s] += _running(*span, started[at, s, later_h] * gpu_kw, span_h)
        prices[:, : _PLANNED_H - _EVERY_H] = prices[:, _EVERY_H:_PLANNED_H].copy()
    return gpus, kw


def _planned_kg(episodes: MultiSiteEpisodes, start_s: float) -> float:
    (program, carried_g), table = whole_program(episodes, start_s), episodes.multisite.tables.forecast
    kw = plan(program, lambda hour: table[min(int(start_s // 3600) + hour, len(table) - 1)])[1]
    return (float((kw * program.carbon).sum()) + carried_g) / 1000.0


def planned_job_carbon_kg(episodes: MultiSiteEpisodes, starts_s: NDArray) -> NDArray[np.float64]:
    """Return, for each episode, the carbon that its jobs add to their sites under the planner."""
    return np.array([_planned_kg(episodes, start_s) for start_s in starts_s])
