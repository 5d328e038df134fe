"""A learned policy: a tuned baseline, and a small network that corrects its actions. It runs in NumPy."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from racktwin.agents.policies import start
from racktwin.agents.tuning import rival
from racktwin.envs.episodes import Episodes
from racktwin.envs.placement.task import PlacementTask, PlacementTaskV1
from racktwin.envs.task import Task
from racktwin.twin import Site
from racktwin.twin.site.variants import on_grid_alone

Layers = list[tuple[NDArray, NDArray]]


def fingerprint(site: Site) -> str:
    """Return a hash of what a site is built of, whatever it is called and however it is run."""
    built = site.model_dump(
        exclude={"name", "description", "setpoints", "scheduler", "workload", "faults", "calibration"},
        exclude_defaults=True,
    )
    return hashlib.sha256(json.dumps(built, sort_keys=True).encode()).hexdigest()[:16]


class Residual:
    """How a network's outputs change a baseline: they are added to its actions, for one site at a time.

    A baseline with `act_corrected` takes them itself, as moves of the settings in its `reach`, and its `features` are
    then the network's inputs. The network thus weighs what is known of each job, with weights that all jobs share.
    """

    def __init__(self, task: Task, base: Any, reach: float) -> None:
        self.task, self.base, self.reach, self._own = task, base, reach, hasattr(base, "act_corrected")
        self.inputs = base.feature_count if self._own else len(task.observations)
        self.outputs = len(base.reach) if self._own else task.main_actions

    def rows(self, observations: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the network's inputs: a row for each site of each world."""
        return self.base.features(observations) if self._own else observations.reshape(-1, self.inputs)

    def act(self, observations: NDArray[np.float32], corrections: NDArray) -> NDArray[np.float64]:
        """Return the baseline's actions, with a row of corrections for each of those rows."""
        if self._own:
            return self.base.act_corrected(observations, self.reach * corrections)
        rows = np.clip(self.base.act(observations), -1.0, 1.0).reshape(-1, len(self.task.actions))
        rows[:, : self.outputs] += self.reach * corrections
        return rows.reshape(len(observations), -1)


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
        self._residual = Residual(task, self.base, self.reach)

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
        return self._residual.act(observations, self.corrections(self._residual.rows(observations)))

    @property
    def fits_sites(self) -> bool:
        """Say whether it was trained on sites that are built like its task's, but for an added battery or solar."""
        known = set(self.record["site_fingerprints"])
        return all(known & {fingerprint(site), fingerprint(on_grid_alone(site))} for site in self.task.sites.values())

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


class OverbookingNetwork(Network):
    """A policy of `Placement-v0`, in `Placement-v1`. All its actions but `overbooking` take effect."""

    def __init__(self, task: PlacementTaskV1, layers: Layers, record: dict[str, Any], name: str | None = None) -> None:
        super().__init__(PlacementTask(task.sites, task.weights, task.pausing), layers, record, name)
        self._later = task

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        task, known = self.task, {variable.name for variable in self._later.actions}
        scaled = super().act(observations).clip(-1.0, 1.0).reshape(len(observations), len(task.sites), -1)
        values = zip(task.actions, np.moveaxis(task.middle + task.half * scaled, 2, 0), strict=True)
        return self._later.to_action(**{variable.name: value for variable, value in values if variable.name in known})

    def misfits(self) -> list[str]:
        return [*super().misfits(), f"{self.name} was trained for Placement-v0, which overbooks. Train it for v1."]
