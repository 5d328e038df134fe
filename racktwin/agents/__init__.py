"""Controllers, their training and their evaluation. Only `train` loads torch."""

from racktwin.agents.evaluation import evaluate
from racktwin.agents.policies import Constant, Policy, as_controller
from racktwin.agents.saved import Network, load_policy
from racktwin.agents.training import train
from racktwin.agents.tuning import best_constant

__all__ = ["Constant", "Network", "Policy", "as_controller", "best_constant", "evaluate", "load_policy", "train"]
