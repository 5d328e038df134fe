"""Controllers, their training and their evaluation. Only `train` loads torch."""

from racktwin.agents.evaluation.runner import evaluate
from racktwin.agents.policies import Constant, Policy
from racktwin.agents.rl.policy_io import load_policy, save_policy, shipped_policy
from racktwin.agents.rl.residual_policy import Network
from racktwin.agents.rl.training import train
from racktwin.agents.safety import Controller
from racktwin.agents.tuning import rival, tune

__all__ = [
    "Constant",
    "Controller",
    "Network",
    "Policy",
    "evaluate",
    "load_policy",
    "rival",
    "save_policy",
    "shipped_policy",
    "train",
    "tune",
]
