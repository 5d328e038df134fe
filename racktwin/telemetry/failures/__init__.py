"""Predicting which devices will fail, from their telemetry or their age and position."""

from racktwin.telemetry.failures.anomaly_detection import anomalies
from racktwin.telemetry.failures.fleet import Fleet
from racktwin.telemetry.failures.loader import read_fleet
from racktwin.telemetry.failures.model import FailureModel, load_model
from racktwin.telemetry.failures.training import evaluate_model, evaluate_training, train_model

__all__ = [
    "FailureModel",
    "Fleet",
    "anomalies",
    "evaluate_model",
    "evaluate_training",
    "load_model",
    "read_fleet",
    "train_model",
]
