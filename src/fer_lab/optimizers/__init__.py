"""Black-box optimizers over a bounded search space. Importing this package requires only NumPy."""

from fer_lab.optimizers.base import Leader, Optimizer, Problem, Proposals
from fer_lab.optimizers.minimization import METHODS, Result, minimize

__all__ = ["METHODS", "Leader", "Optimizer", "Problem", "Proposals", "Result", "minimize"]
