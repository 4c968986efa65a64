"""Times one of mealpy's optimizers on the sphere function. Runs in mealpy's own environment."""

import importlib
import json
import sys
import time
from typing import Any

import numpy as np


def evaluate_sphere(x: Any) -> Any:
    return np.sum(x * x)


def main(class_path: str, dimensions: int, population: int, iterations: int, seed: int) -> None:
    """Print the seconds and the evaluation count. `class_path` is such as "WOA.OriginalWOA"."""
    mealpy = importlib.import_module("mealpy")
    module_name, class_name = class_path.split(".")
    optimizer_class = getattr(getattr(mealpy, module_name), class_name)
    optimizer = optimizer_class(epoch=iterations, pop_size=population)
    bounds = mealpy.FloatVar(lb=[-100.0] * dimensions, ub=[100.0] * dimensions)
    problem = {"obj_func": evaluate_sphere, "bounds": bounds, "minmax": "min", "log_to": None}
    start_time = time.perf_counter()
    optimizer.solve(problem, seed=seed)
    seconds = time.perf_counter() - start_time
    print(json.dumps({"seconds": seconds, "evaluations": optimizer.nfe_counter}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
