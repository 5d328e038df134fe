"""How much any placement could have saved: the linear program with true carbon, arrivals and durations."""

import numpy as np
from numpy.typing import NDArray

from racktwin.envs.placement.episodes import MultiSiteEpisodes
from racktwin.envs.placement.linear_program import PlacementLp, job_classes

RELAXES = (
    "The hindsight LP knows all carbon, arrivals and true durations. It may split a job between sites and starts, "
    "start it at the top of the hour in which it arrives, and fill every GPU. It moves data for free, does not pause, "
    "and takes a site's carbon as linear in its work. Its figure is the default's metered carbon less the LP's saving."
)
_SMOOTHS, _ITERATIONS = (3.0, 0.4), 40


def _carried_in(jobs: NDArray, places: NDArray, start_s: float, hours: int) -> tuple[NDArray, NDArray]:
    """Return the GPUs and the kW of the jobs that run when an episode begins, by site and hour."""
    ends_h = (jobs["submit_s"] + jobs["work_s"] - start_s) / 3600.0
    jobs, ends_h = jobs[ends_h > 0], ends_h[ends_h > 0]
    homes = places[jobs["home"]]
    gpus = jobs["gpus"][:, None] * np.clip((ends_h / homes["speed"])[:, None] - np.arange(hours), 0.0, 1.0)
    there = jobs["home"] == np.arange(len(places))[:, None]
    return there @ gpus, there @ (gpus * (homes["gpu_kw"] + jobs["demand"] * homes["range_kw"])[:, None])


def whole_program(episodes: MultiSiteEpisodes, start_s: float) -> tuple[PlacementLp, float]:
    """Return the program of an episode's true jobs and carbon, and the grams of the jobs that run when it begins."""
    tables, first_hour, actual = episodes.multisite.tables, int(start_s // 3600), episodes.multisite.tables.actual
    hours = min(int(np.ceil(episodes.length * episodes.step_s / 3600.0)), actual.shape[1] - first_hour)
    carbon, stop_s = actual[:, first_hour : first_hour + hours], start_s + episodes.arrivals_s
    first, end = np.searchsorted(tables.submit_s, [start_s, stop_s])
    earlier, jobs = tables.jobs[:first], tables.jobs[first:end]
    held_gpus, held_kw = _carried_in(earlier[episodes.multisite.can_run(earlier) != 0], tables.places, start_s, hours)
    allowed = episodes.multisite.can_run(jobs)
    jobs, allowed = jobs[allowed != 0], allowed[allowed != 0]
    serving = np.array([inputs.hourly("inference_gpus").loc[inputs.start :] for inputs in tables.inputs])
    capacity = tables.places["gpus"][:, None] - serving[:, first_hour : first_hour + hours] - held_gpus
    begins, latest = (
        (seconds // 3600).astype(int) - first_hour
        for seconds in (jobs["submit_s"], np.minimum(jobs["latest_s"], stop_s + tables.wait_s))
    )
    merged = job_classes(begins, latest, jobs["work_s"] / 3600.0, jobs["gpus"], jobs["demand"], allowed)
    return PlacementLp(merged, tables.places, carbon, np.maximum(capacity, 0.0)), float((held_kw * carbon).sum())


def _least_kg(program: PlacementLp, carried_g: float) -> float:
    return (program.value(program.prices(_SMOOTHS, _ITERATIONS))[0] + carried_g) / 1000.0


def least_job_carbon_kg(episodes: MultiSiteEpisodes, starts_s: NDArray) -> NDArray[np.float64]:
    """Return, for each episode, a lower bound on the carbon that its jobs add to their sites."""
    return np.array([_least_kg(*whole_program(episodes, start_s)) for start_s in starts_s])


def job_carbon_kg(episodes: MultiSiteEpisodes, starts_s: NDArray, readings: NDArray) -> NDArray[np.float64]:
    """Return the same linear measure for episodes that were run, from their readings by episode, step and site."""
    tables = episodes.multisite.tables
    busy_kw = np.array([twin.design.layout.groups[0].busy_gpu_w for twin in episodes.multisite.twins]) / 1000.0
    added_kwh = readings["work_kwh"] - (busy_kw - tables.places["gpu_kw"]) * readings["work_gpu_h"]
    hours = ((starts_s[:, None] + episodes.step_s * np.arange(readings.shape[1])) // 3600).astype(int)
    return (added_kwh * tables.actual.T[np.minimum(hours, tables.actual.shape[1] - 1)]).sum(axis=(1, 2)) / 1000.0
