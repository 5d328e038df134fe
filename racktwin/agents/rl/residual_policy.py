"""A learned policy: a tuned baseline, and a small network that corrects its actions. It runs in NumPy."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.policies import start
from racktwin.agents.tuning import rival
from racktwin.envs.episodes import Episodes
from racktwin.envs.task import Task
from racktwin.twin import Site

Layers = list[tuple[NDArray, NDArray]]


def fingerprint(site: Site) -> str:
    """Return a hash of what a site is built of, whatever it is called and however it is run."""
    built = site.model_dump(
        exclude={"name", "description", "setpoints", "scheduler", "workload", "faults", "calibration"},
        exclude_defaults=True,
    )
    return hashlib.sha256(json.dumps(built, sort_keys=True).encode()).hexdigest()[:16]


def corrected(task: Task, actions: NDArray, corrections: NDArray, reach: float) -> NDArray[np.float64]:
    """Return actions moved by a row of corrections for each site of each world."""
    rows = np.clip(actions, -1.0, 1.0).reshape(-1, len(task.actions))
    rows[:, : task.main_actions] += reach * corrections
    return rows.reshape(len(actions), -1)


class Network:
    """A residual policy: a tuned baseline, and a small network that corrects its actions. `train` makes one.

    The network sees one site at a time, so it serves any number.

    Args:
        task: The task that it acts in.
        layers: The weights and biases of each layer.
        record: How it was trained. `record["rivals"]` holds the tuned baselines' settings, for `rival`.
        name: What scores call it; by default its algorithm.
    """

    kind = "learned"

    def __init__(self, task: Task, layers: Layers, record: dict[str, Any], name: str | None = None) -> None:
        self.task, self.layers, self.record, self.name = task, layers, record, name or record["algorithm"].upper()
        self.base, self.reach = rival(task, record["rivals"], record["base"]), float(record["settings"]["reach"])

    def start(self, episodes: Episodes) -> None:
        """Tell the baseline that new episodes have begun."""
        start(self.base, episodes)

    def corrections(self, rows: NDArray[np.float32]) -> NDArray:
        """Return the network's output, from -1 to 1, for rows of one site's observations."""
        for weight, bias in self.layers[:-1]:
            rows = np.tanh(rows @ weight.T + bias)
        rows = rows @ self.layers[-1][0].T + self.layers[-1][1]
        return np.tanh(rows) if self.record["algorithm"] == "sac" else np.clip(rows, -1.0, 1.0)

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        """Return the baseline's scaled actions with the network's corrections, for each row of scaled observations."""
        corrections = self.corrections(observations.reshape(-1, len(self.task.observations)))
        return corrected(self.task, self.base.act(observations), corrections, self.reach)

    @property
    def fits_sites(self) -> bool:
        """Say whether it was trained on sites that are built like its task's."""
        return {fingerprint(site) for site in self.task.sites.values()} <= set(self.record["site_fingerprints"])

    def misfits(self) -> list[str]:
        """Return a warning for each way in which its task is not the one that it was trained for."""
        record, task = self.record, self.task
        paying = [{term for term, weight in weights.items() if weight} for weights in (record["weights"], task.weights)]
        found = {
            f"on {record['site']}, which is built differently from this site": not self.fits_sites,
            "for another objective": paying[0] != paying[1],
            "without pausing" if task.pausing else "with pausing": record["pausing"] != task.pausing,
        }
        return [f"{self.name} was trained {how}. Train it here before you trust it." for how in found if found[how]]
