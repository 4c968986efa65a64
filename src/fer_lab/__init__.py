"""Tune facial-expression classifiers with swarm optimizers, and score them honestly."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fer_lab.api import audit_dataset, compare_runs, run_experiment
    from fer_lab.inference.predictor import load
    from fer_lab.inference.video.bouts import find_bouts

    __version__: str

__all__ = ["__version__", "audit_dataset", "compare_runs", "find_bouts", "load", "run_experiment"]

_MODULES = {
    "audit_dataset": "fer_lab.api",
    "compare_runs": "fer_lab.api",
    "find_bouts": "fer_lab.inference.video.bouts",
    "load": "fer_lab.inference.predictor",
    "run_experiment": "fer_lab.api",
}


def __getattr__(name: str) -> Any:
    """Import each public name on first use, so that `fer_lab.optimizers` needs only NumPy."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("fer_lab")
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'fer_lab' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
