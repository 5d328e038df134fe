"""A learned policy's folder: weights as safetensors, and all else as JSON. Neither holds code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from racktwin import __version__
from racktwin.agents.rl.residual_policy import Layers, Network, OverbookingNetwork
from racktwin.agents.tuning import baselines_of
from racktwin.envs.placement.task import PlacementTask, PlacementTaskV1
from racktwin.envs.task import Task
from racktwin.errors import ConfigError
from racktwin.storage import check_format, staged, to_json

FORMAT = 1
SHIPPED = Path(__file__).with_name("shipped")
_RECORD_KEYS = ("site", "site_fingerprints", "pausing", "weights", "start", "end", "inputs")


def _interface(task: Task) -> dict[str, Any]:
    """The env's version with the scales that normalise observations and actions."""
    variables = {"observations": task.observations, "actions": task.actions}
    return {
        "task": task.name,
        "env_id": task.env_id,
        **{key: [list(astuple(s)) for s in each] for key, each in variables.items()},
    }


def to_tensors(layers: Layers) -> dict[str, NDArray]:
    return {
        f"{at}.{part}": np.ascontiguousarray(v)
        for at, layer in enumerate(layers)
        for part, v in zip("wb", layer, strict=True)
    }


def to_layers(tensors: dict[str, NDArray]) -> Layers:
    return [(tensors[f"{at}.w"], tensors[f"{at}.b"]) for at in range(len(tensors) // 2)]


def save_policy(network: Network, folder: str | Path) -> None:
    """Save a trained policy as `weights.safetensors` and `policy.json`, neither of which holds code.

    Args:
        network: From `train`.
        folder: Where to write; it is made if need be.
    """
    weights = safetensors.numpy.save(to_tensors(network.layers))
    described = {
        "format": FORMAT,
        "racktwin": __version__,
        **_interface(network.task),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "training": network.record,
    }
    with staged(Path(folder)) as scratch:
        (scratch / "weights.safetensors").write_bytes(weights)
        (scratch / "policy.json").write_text(to_json(described), encoding="utf-8")


@contextmanager
def _reading(folder: Path) -> Iterator[dict[str, Any]]:
    try:
        described = json.loads((folder / "policy.json").read_text(encoding="utf-8"))
        check_format(described.get("format"), FORMAT, folder / "policy.json")
        yield described
    except OSError as error:
        raise ConfigError(
            f"{error.filename}: {error.strerror}. A policy is the folder that `racktwin train` writes."
        ) from None
    except ConfigError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise ConfigError(f"{folder}: the policy is damaged ({error!r}).") from None


def trained_for(folder: str | Path) -> tuple[str, str | None]:
    """Return the task of a saved policy, and its objective if the task has a choice."""
    with _reading(Path(folder)) as described:
        return described["task"], described["training"].get("objective")


def load_policy(folder: str | Path, task: Task) -> Network:
    """Load a saved policy.

    Args:
        folder: What `save_policy` or `racktwin train` wrote.
        task: The task to use it in. One with another name, other observations or other actions raises `ConfigError`.
    """
    folder = Path(folder)
    with _reading(folder) as described:
        if described["task"] != task.name:
            raise ConfigError(f"{folder}: this policy is for {described['task']}, not for {task.name}.")
        same_env = str(described["env_id"]).rsplit("-v", 1)[0] == str(task.env_id).rsplit("-v", 1)[0]
        overbooks = type(task) is PlacementTaskV1 and described["env_id"] == PlacementTask.env_id
        interface = _interface(PlacementTask(task.sites) if overbooks else task)
        if not same_env or any(described[key] != value for key, value in interface.items() if key != "env_id"):
            raise ConfigError(
                f"{folder}: this policy is for {described['env_id'] or task.name} as it was scaled then, "
                f"not for {task.env_id or 'the task as it is now'}. Train it again."
            )
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != described["weights_sha256"]:
            raise ConfigError(
                f"{folder}: weights.safetensors is not the file that policy.json describes. Copy both again."
            )
        record = described["training"]
        for key in _RECORD_KEYS:
            record[key]
        for kind in baselines_of(task):
            dict(record["rivals"][kind])
        network: Any = OverbookingNetwork if overbooks else Network
        return network(task, to_layers(safetensors.numpy.load(weights)), record, folder.resolve().name)


def shipped_policy(task: Task) -> Network | None:
    """Return the trained policy that comes with Racktwin, or None if there is none that suits.

    Args:
        task: The task and its sites. Scheduling and placement policies carry over to other designs, and `misfits` then
            warns. A cooling policy does not.
    """
    networks = []
    for folder in sorted(SHIPPED.glob("*/")):
        # Most are for other tasks.
        with suppress(ConfigError):
            networks.append(load_policy(folder, task))
    fitting = [network for network in networks if network.fits_sites]
    usable = fitting or (networks if task.carries_over else [])
    if (best := min(usable, key=lambda network: len(network.misfits()), default=None)) is not None:
        best.name = "shipped"
    return best
