"""A trained failure model: plain JSON, and ONNX for its trees, so that it opens under any scikit-learn, or none."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from racktwin import __version__
from racktwin.errors import ConfigError, InputError, RacktwinError
from racktwin.storage import check_format, staged, to_json
from racktwin.telemetry.failures.features import columns, model_inputs
from racktwin.telemetry.failures.fleet import Fleet, Rows, moments
from racktwin.telemetry.failures.reasons import reasons
from racktwin.telemetry.failures.rules import Rule
from racktwin.telemetry.failures.signals import Signal
from racktwin.telemetry.failures.spells import HISTORY
from racktwin.twin.physics.time_units import DAY_S

# ONNX Runtime reports to its maker as soon as it is imported, which is too early for its own function to stop that.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

FORMAT = 2
"""It adds `rule`, and signals that count earlier failures. A model with neither is still written as format 1."""
_CHUNK = 200_000
_EXPLAINED = 100
"""Besides every alarm, this many of the highest risks get reasons."""


def log_odds(probability: Any) -> NDArray[np.float64]:
    return logit(np.clip(np.asarray(probability, dtype=float), 1e-4, 1.0 - 1e-4))


class Curve(NamedTuple):
    """A rising curve from the trees' log odds to the true ones, through these points."""

    given: list[float]
    true: list[float]

    def __call__(self, odds: NDArray) -> NDArray[np.float64]:
        return expit(np.interp(odds, self.given, self.true))


@dataclass(frozen=True, eq=False)
class FailureModel:
    """The risk that a device fails soon, from `train_model` or `load_model`. `predict` ranks a fleet.

    Attributes:
        graph: The trees, as ONNX. It is empty if there is a rule.
        signals: The signs of health that it reads.
        typical: Usual values of its features, against which reasons are given.
        curve: From the classifier's output to a probability.
        threshold: A risk above this is an alarm.
        horizon_days: The time within which the risk holds.
        period_s: The step at which it reads a device.
        record: How it was trained, and its scores.
        rule: The simple rule that ranks devices, if it did so better than the trees.
    """

    graph: bytes
    signals: Sequence[Signal]
    typical: Sequence[float]
    curve: Curve
    threshold: float
    horizon_days: float
    period_s: float
    record: dict[str, Any]
    rule: Rule | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        return onnxruntime.InferenceSession(self.graph, options, providers=["CPUExecutionProvider"])

    def _odds(self, features: NDArray) -> NDArray[np.float64]:
        if self.rule:
            return self.rule.odds(self.signals, features)
        parts = np.array_split(features, len(features) // _CHUNK + 1) if len(features) else []
        votes = [
            self._session.run(["probabilities"], {"inputs": model_inputs(self.signals, part)})[0] for part in parts
        ]
        return log_odds(np.concatenate([np.zeros((0, 2)), *votes])[:, 1])

    def risk(self, features: NDArray) -> NDArray[np.float64]:
        """Return the probability of failure, from 0 to 1, for each row of features."""
        return self.curve(self._odds(features))

    def _reasons(self, features: NDArray) -> list[list[str]]:
        """A signal weighs as much as the odds fall when it is set to a usual device's."""
        odds, layout = self._odds(features), columns(self.signals)
        without = (np.where([own == signal for own, _ in layout], self.typical, features) for signal in self.signals)
        falls = np.column_stack([odds - self._odds(one.astype(np.float32)) for one in without])
        return reasons(self.signals, features, falls, self.period_s)

    def rows(self, fleet: Fleet, all_times: bool = True) -> Rows:
        """Return a fleet's features as this model reads them: for every period, or for each device's latest."""
        rows = (fleet.rows if all_times else fleet.latest)(self.signals, self.period_s)
        if not len(rows.device):
            raise InputError(f"{fleet.title}: every device has failed, so there is nothing to predict.")
        return rows

    def predict(self, fleet: Fleet, all_times: bool = False) -> pd.DataFrame:
        """Return `time`, `device`, `host`, `risk`, `alarm` and `reasons`.

        That is each device's latest row, the riskiest first, or else every period in time order.
        """
        rows = self.rows(fleet, all_times)
        risk, told = self.risk(rows.features), np.full(len(rows.device), "", object)
        explained = risk > self.threshold
        explained[np.argsort(-risk, kind="stable")[: _EXPLAINED * (not all_times)]] = True
        told[explained] = ["; ".join(one) for one in self._reasons(rows.features[explained])]
        table = listing(fleet, rows).assign(risk=risk, alarm=risk > self.threshold, reasons=pd.array(told, "str"))
        return table if all_times else table.sort_values("risk", ascending=False, kind="stable", ignore_index=True)

    def misfits(self, fleet: Fleet) -> list[str]:
        """Say why the risks of this fleet may not be what they seem."""
        needed, given = [name for signal in self.signals for name in signal.channels], [*fleet.channels, *HISTORY]
        empty = [name for name in needed if name not in given]
        step_s = fleet.period_s(self.horizon_days * DAY_S)
        doubts = {
            "The model learned from simulated failures. Nothing is known of its accuracy on real devices.": (
                self.record["simulated"] and not fleet.simulated
            ),
            "The model counts each device's earlier failures, and the data gives none. Add --events.": (
                HISTORY[0] in needed and fleet.events is None and not {"failure", HISTORY[0]} & set(fleet.frame)
            ),
            f"The data has no values of {', '.join(empty)}.": empty,
            f"The model needs a reading every {self.period_s / 3600:g} h, and these come every {step_s / 3600:g} h.": (
                step_s > self.period_s and len(fleet.frame) > len(fleet.devices)
            ),
            "Each device has one reading, so the model cannot see what has risen.": len(fleet.frame)
            == len(fleet.devices),
        }
        return [text for text, holds in doubts.items() if holds]

    def save(self, folder: str | Path) -> None:
        """Write `model.json` and `model.onnx`, which is empty for a rule."""
        described = {
            "format": FORMAT if self.rule or any(signal.name in HISTORY for signal in self.signals) else 1,
            "racktwin": __version__,
            "sha256": hashlib.sha256(self.graph).hexdigest(),
            "signals": {signal.name: signal.role for signal in self.signals},
            "curve": self.curve._asdict(),
            **({"rule": asdict(self.rule)} if self.rule else {}),
            **{name: getattr(self, name) for name in ("typical", "threshold", "horizon_days", "period_s", "record")},
        }
        with staged(Path(folder)) as scratch:
            (scratch / "model.onnx").write_bytes(self.graph)
            (scratch / "model.json").write_text(to_json(described), encoding="utf-8")


def listing(fleet: Fleet, rows: Rows) -> pd.DataFrame:
    """Return the time, device and host of each row."""
    names = {"device": fleet.devices.take(rows.device), "host": fleet.host_names.take(rows.device)}
    return pd.DataFrame({"time": moments(rows.time_s), **names})


def load_model(folder: str | Path) -> FailureModel:
    """Open a failure model.

    Args:
        folder: What `FailureModel.save` or `racktwin failures train` wrote.
    """
    path = Path(folder, "model.json")
    try:
        described = json.loads(path.read_text(encoding="utf-8"))
        check_format(described["format"], FORMAT, path)
        graph = path.with_suffix(".onnx").read_bytes()
        if hashlib.sha256(graph).hexdigest() != described["sha256"]:
            raise ConfigError(f"{path.with_suffix('.onnx')}: not the file that {path.name} describes. Copy both again.")
        model = FailureModel(
            graph,
            [Signal(*pair) for pair in described["signals"].items()],
            [float(value) for value in described["typical"]],
            Curve(**described["curve"]),
            **{name: float(described[name]) for name in ("threshold", "horizon_days", "period_s")},
            record={"simulated": False, **described["record"]},
            rule=Rule(**described["rule"]) if "rule" in described else None,
        )
        model.risk(np.array([model.typical], np.float32))
    except RacktwinError:
        raise
    except OSError as error:
        raise ConfigError(
            f"{error.filename}: {error.strerror}. A model is the folder that `racktwin failures train` writes."
        ) from None
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise ConfigError(f"{path}: this failure model is damaged ({error!r:.200}). Train it again.") from None
    return model
