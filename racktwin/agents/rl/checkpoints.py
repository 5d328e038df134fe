"""A training run's state in one file, from which it can go on after a kill."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from racktwin.agents.rl.policy_io import FORMAT, to_layers, to_tensors
from racktwin.agents.rl.residual_policy import Layers
from racktwin.errors import ConfigError
from racktwin.storage import check_format, staged

_BEST = "best/"


@dataclass
class Checkpoint:
    """The record so far, the best weights so far, and the learner as it stands."""

    record: dict[str, Any]
    best: Layers
    learner: dict[str, NDArray]

    def save(self, path: Path) -> None:
        tensors = self.learner | {_BEST + name: value for name, value in to_tensors(self.best).items()}
        with staged(path.parent) as scratch:
            described = {"racktwin": json.dumps({"format": FORMAT, "record": self.record})}
            (scratch / path.name).write_bytes(safetensors.numpy.save(tensors, described))


def load_checkpoint(path: Path, plan: dict[str, Any]) -> Checkpoint:
    """Load a checkpoint, and refuse one whose record differs from the plan of this run."""
    try:
        with safetensors.safe_open(path, "np") as file:
            described = json.loads(file.metadata()["racktwin"])
        check_format(described["format"], FORMAT, path)
        record, tensors = described["record"], safetensors.numpy.load_file(path)
        differing = [key for key, value in json.loads(json.dumps(plan)).items() if record.get(key) != value]
        best = to_layers({name.removeprefix(_BEST): value for name, value in tensors.items() if name.startswith(_BEST)})
    except (OSError, json.JSONDecodeError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise ConfigError(f"{path}: this checkpoint cannot be read ({error}). Remove it to train anew.") from None
    if differing:
        raise ConfigError(
            f"{path} is from an unfinished run with other {', '.join(differing)}. "
            "Repeat that run's command to finish it, choose another --out, or remove the file."
        )
    return Checkpoint(record, best, {name: value for name, value in tensors.items() if not name.startswith(_BEST)})
