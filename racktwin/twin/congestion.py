"""Congestion of the fabric: what a twin has had so far, and what its running and waiting jobs will bring."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from racktwin.errors import ConfigError
from racktwin.storage import to_records
from racktwin.twin.lookahead import Lookahead
from racktwin.twin.site.topology import Topology
from racktwin.twin.twin import Twin

LIKELY = 0.5
_SAMPLES, _STEP_S, _MOST_HOURS = 16, 900.0, 48
_SPREAD = 0.6
"""Standard deviation of the logarithm of a run time about its prediction (an assumption)."""
_NOTICED = 0.01
"""A job counts as slowed when the fabric takes this share of its speed."""


def _topology(twin: Twin) -> Topology:
    if twin.design.topology is None:
        raise ConfigError(f"{twin.site.name} describes no fabric. Give it a [network.fabric]; see docs/network.md.")
    return twin.design.topology


def _summed_s(twin: Twin, level: str) -> NDArray[np.float64]:
    """Return `saturated` or `offered`, integrated until now, by world and link."""
    links = twin.state.switch[:, _topology(twin).first_link : -1]
    return links[f"{level}_s"] + links[level] * (twin.now_s[:, None] - twin.state.fabric["counted_s"])


def link_rows(twin: Twin) -> pd.DataFrame:
    """Return a row for each link of the first world. A load is what jobs would send, over the link's whole capacity."""
    topology, seconds = _topology(twin), float(twin.now_s[0] - twin.state.clock["begun_s"][0])
    links = twin.state.switch[0, topology.first_link : -1]
    return pd.DataFrame({
        "link": topology.link_names,
        "gbit_per_s": links["capacity"] * topology.fabric.link_gbit_per_s,
        "load": links["offered"] / links["capacity"],
        "mean_load": _summed_s(twin, "offered")[0] / max(seconds, 1e-9) / links["capacity"],
        "max_load": links["most_offered"] / links["capacity"],
        "saturated": links["saturated"] > 0,
        "saturated_hours": _summed_s(twin, "saturated")[0] / 3600.0,
    })  # fmt: skip


@dataclass(frozen=True, eq=False)
class Congestion:
    """What `forecast_congestion` expects. All of it is simulated.

    Attributes:
        links: A row for the uplinks of each leaf and pod: its name as `link`, whether it is `saturated` and its `load`
            now, and the `jobs` that cross it now, as rows of `Inputs.jobs`.
        saturated_share: By link and hour ahead, the share of that hour for which the link is expected to be saturated.
        jobs: A row for each job that may be slowed, by its row in `Inputs.jobs`: its `id`, `team`, `user` and `gpus`,
            whether it is `running`, the `speed` that the fabric leaves it now, the `expected_speed` while it runs in
            these hours, and the `chance` that it is slowed in them.
    """

    links: pd.DataFrame
    saturated_share: NDArray[np.float64]
    jobs: pd.DataFrame

    def summary(self) -> dict[str, Any]:
        """Return the links that are likely saturated in some hour, and the jobs that are likely slowed, worst first."""
        likely = self.saturated_share >= LIKELY
        links = self.links[["link", "saturated", "load"]].assign(
            from_hour=likely.argmax(axis=1),
            saturated_share=self.saturated_share.round(3).tolist(),
            hours=self.saturated_share.sum(axis=1),
        )
        links = links[likely.any(axis=1)].sort_values("hours", ascending=False, kind="stable")
        jobs = self.jobs[self.jobs["chance"] >= LIKELY]
        jobs = jobs.iloc[np.argsort(((jobs["expected_speed"] - 1.0) * jobs["gpus"]).to_numpy(), kind="stable")]
        return {
            "figures": "simulated",
            "hours": likely.shape[1],
            "links": links.drop(columns="hours").to_dict("records"),
            "jobs": to_records(jobs),
        }


def _sampled_left_s(jobs: NDArray, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draw the work that is left, by sample and job: about the prediction, past what is done, within the limit."""
    predicted_s, done_s = np.maximum(jobs["predicted_s"], 1.0, dtype=float), np.maximum(jobs["done_s"], 1e-3)
    limit_s = np.where(jobs["limit_s"] > done_s, jobs["limit_s"], 2.0 * done_s)
    # Upper tails keep their precision for a job that has far outlived its prediction.
    low, high = (scipy.special.ndtr(np.log(predicted_s / bound_s) / _SPREAD) for bound_s in (limit_s, done_s))
    quantiles = rng.permuted(np.tile((np.arange(_SAMPLES)[:, None] + 0.5) / _SAMPLES, len(jobs)), axis=0)
    whole_s = predicted_s * np.exp(-_SPREAD * scipy.special.ndtri(low + quantiles * (high - low)))
    return np.maximum(np.minimum(whole_s, limit_s) - done_s, 1.0)


def _futures(twin: Twin, jobs: NDArray, seed: int) -> Twin:
    """Return copies of a twin in which these active jobs take sampled times, and no other job arrives."""
    ahead = Lookahead(twin, _SAMPLES, replay_s=1e-3)
    ahead.refresh()
    state, left_s = ahead.twin.state, _sampled_left_s(jobs, np.random.default_rng(seed))
    column_of = pd.Index(jobs["job"]).get_indexer
    columns = column_of(state.running[0, : state.jobs["runs_used"][0]]["job"])
    slots, runs = np.flatnonzero(columns >= 0), state.running
    runs["left_s"][:, slots] = left_s[:, columns[slots]]
    state.end_s[:, slots] = twin.now_s[0] + (runs["left_s"][:, slots] / (runs["speed"] * runs["throttle"])[:, slots])
    for queue in state.queues[0]:
        columns = column_of(state.queue[0, queue.first :][: queue.length]["job"])
        state.queue["work_s"][:, queue.first + np.flatnonzero(columns >= 0)] = left_s[:, columns[columns >= 0]]
    return ahead.twin


def _runs(twin: Twin) -> NDArray[np.float64]:
    """Return a row for each run that uses the fabric: its world, its job, and what the fabric leaves of its speed."""
    used = twin.state.jobs["runs_used"]
    slots = twin.state.running[:, : used.max()]
    sample, slot = np.nonzero(slots["span"] > 0)
    rows = np.column_stack([sample, slots["job"][sample, slot], slots["network"][sample, slot]])
    return rows[(slot < used[sample]) & (rows[:, 1] >= 0)]


def forecast_congestion(twin: Twin, hours: int = 4, *, seed: int = 0) -> Congestion:
    """Say which links will saturate in the next hours, and which jobs will slow.

    The running and waiting jobs are played forward under the present controls, many times, with run times drawn about
    their predictions. No true run time is used. Jobs that have yet to arrive are not foreseen, so later hours read low.

    Args:
        twin: One world of a site with a fabric. It is left as it is.
        hours: How far to look, from 1 to 48.
        seed: Of the run times.
    """
    links, state = link_rows(twin), twin.state
    if twin.worlds != 1 or hours not in range(1, _MOST_HOURS + 1):
        raise ConfigError(f"A forecast of congestion is of one world, for 1 to {_MOST_HOURS} whole hours.")
    active = twin.active_jobs(int(state.jobs["runs_used"][0] + state.sched["queue_length"][0]) + 1)[0]
    futures = _futures(twin, active[(active["waiting"] | active["running"]) > 0], seed)
    saturated_s, seen = [_summed_s(futures, "saturated")], [_runs(futures)]
    for _ in range(int(hours)):
        for _ in range(round(3600.0 / _STEP_S)):
            futures.step(_STEP_S)
            seen.append(_runs(futures))
        saturated_s.append(_summed_s(futures, "saturated"))

    runs = pd.DataFrame(np.concatenate(seen), columns=["sample", "job", "speed"]).astype({"job": int})
    running = active[active["running"] > 0]
    now = pd.Series(1.0 - running["network_loss"].astype(float), running["job"])
    chance = runs[runs["speed"] < 1.0 - _NOTICED].groupby("job")["sample"].nunique() / _SAMPLES
    named = twin.inputs.jobs.iloc[chance.index].reindex(columns=["id", "team", "user"]).astype("str").fillna("")
    jobs = named.assign(
        gpus=twin.inputs.jobs["gpus"].astype(float).iloc[chance.index],
        running=chance.index.isin(now.index),
        speed=now.reindex(chance.index),
        expected_speed=runs.groupby("job")["speed"].mean().reindex(chance.index),
        chance=chance,
    )
    flows = state.flow[0, : state.fabric["flows"][0, 0]]
    crossing = pd.Series(state.running[0]["job"][flows["run"]]).groupby(flows["switch"] - _topology(twin).first_link)
    by_link = crossing.agg(list)
    links = links[["link", "saturated", "load"]].assign(jobs=[by_link.get(link, []) for link in links.index])
    return Congestion(links, np.diff(saturated_s, axis=0).mean(axis=1).T.clip(0.0, 3600.0) / 3600.0, jobs)
