"""A learned policy, and its folder: weights as safetensors, and all else as JSON. Neither holds code."""

import hashlib
import json
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from racktwin import __version__
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.storage import check_format, staged, to_json
from racktwin.twin import Site

FORMAT = 1


def fingerprint(site: Site) -> str:
    """Return a hash of what a site is built of, whatever it is called and however it is run."""
    built = site.model_dump(
        exclude={"name", "description", "setpoints", "scheduler", "workload", "faults"}, exclude_defaults=True
    )
    return hashlib.sha256(json.dumps(built, sort_keys=True).encode()).hexdigest()[:16]


def _interface(task: Task) -> dict[str, Any]:
    """The env's version with the scales that normalise observations and actions."""
    scales = {"observations": task.observations, "actions": task.actions}
    return {
        "task": task.name,
        "env_id": task.env_id,
        **{key: [list(astuple(s)) for s in each] for key, each in scales.items()},
    }


@dataclass
class Network:
    """A tanh network that runs in NumPy, with the record of its training."""

    layers: list[tuple[NDArray, NDArray]]
    record: dict[str, Any]
    name: str = "ppo"
    kind: str = "learned"

    def act(self, observations: NDArray[np.float32]) -> NDArray:
        values = observations
        for weight, bias in self.layers[:-1]:
            values = np.tanh(values @ weight.T + bias)
        return np.clip(values @ self.layers[-1][0].T + self.layers[-1][1], -1.0, 1.0)

    def misfit(self, task: Task) -> str | None:
        """Return a warning if the policy was trained on another design than the task's."""
        if self.record["site_fingerprint"] == fingerprint(task.site):
            return None
        return (
            f"{self.name} was trained on {self.record['site']}, which is built differently from this site. "
            "Train it here before you trust it."
        )

    def save(self, folder: str | Path, task: Task) -> None:
        """Write `weights.safetensors` and `policy.json`."""
        tensors = {
            f"{at}.{part}": np.ascontiguousarray(v)
            for at, layer in enumerate(self.layers)
            for part, v in zip("wb", layer, strict=True)
        }
        weights = safetensors.numpy.save(tensors)
        described = {
            "format": FORMAT,
            "racktwin": __version__,
            **_interface(task),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
        }
        with staged(Path(folder)) as scratch:
            (scratch / "weights.safetensors").write_bytes(weights)
            (scratch / "policy.json").write_text(to_json({**described, "training": self.record}), encoding="utf-8")


def load_policy(folder: str | Path, task: Task) -> Network:
    """Load a saved policy, and refuse one that was made for another task or version of it."""
    folder = Path(folder)
    try:
        described = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        check_format(described.get("format"), FORMAT, folder / "policy.json")
        weights = (folder / "weights.safetensors").read_bytes()
        if any(described[key] != value for key, value in _interface(task).items()):
            raise ConfigError(
                f"{folder}: this policy is for {described['env_id']} as it was scaled then, "
                f"not for {task.env_id}. Train it again."
            )
        if hashlib.sha256(weights).hexdigest() != described["weights_sha256"]:
            raise ConfigError(
                f"{folder}: weights.safetensors is not the file that policy.json describes. Copy both again."
            )
        tensors, record = safetensors.numpy.load(weights), described["training"]
        layers = [(tensors[f"{at}.w"], tensors[f"{at}.b"]) for at in range(len(tensors) // 2)]
        for key in ("site", "site_fingerprint", "start", "end", "inputs", "best_constant"):
            record[key]
    except OSError as error:
        raise ConfigError(
            f"{error.filename}: {error.strerror}. A policy is the folder that `racktwin train` writes."
        ) from None
    except (
        json.JSONDecodeError,
        UnicodeDecodeError,
        KeyError,
        TypeError,
        AttributeError,
        safetensors.SafetensorError,
    ) as error:
        raise ConfigError(f"{folder}: the policy is damaged ({error!r}).") from None
    return Network(layers, record, folder.resolve().name)
