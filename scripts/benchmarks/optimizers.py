"""The swarm optimizers against mealpy's, on the sphere function, at equal evaluation counts."""

import argparse
import json
import subprocess
import time
import venv
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.data.cache import open_cache
from fer_lab.data.samples import Store
from fer_lab.optimizers import minimize

MEALPY_REQUIREMENT = "mealpy==3.2.0"
MEALPY_CLASS_PATHS = {
    "woa": "WOA.OriginalWOA",
    "iwoa": "WOA.OriginalWOA",  # mealpy has no IWOA
    "ngo": "NGO.OriginalNGO",
    "pso": "PSO.OriginalPSO",
    "gwo": "GWO.OriginalGWO",
    "ssa": "SSO.OriginalSSO",
}
SPHERE_VARIANTS = {
    "vectorized": lambda x: np.sum(x * x, axis=1),
    "plain": lambda x: np.sum(x * x),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dimensions", type=int, default=30)
    parser.add_argument("--population", type=int, default=100)
    parser.add_argument("--iterations", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3, help="the shortest time is reported")


def ensure_mealpy_environment() -> Path:
    """Return the Python of a virtual environment in the cache, installing mealpy on first use.

    mealpy is not a dependency of fer_lab.
    """
    directory = open_cache(Store.from_environment().cache) / MEALPY_REQUIREMENT.replace("==", "-")
    python = directory / "bin" / "python"
    ready_marker = directory / "ready"
    if not ready_marker.exists():
        print(f"Installing {MEALPY_REQUIREMENT} into {directory}", flush=True)
        venv.create(directory, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", MEALPY_REQUIREMENT], check=True)
        ready_marker.touch()
    return python


def make_mealpy_command(script_name: str, **arguments: Any) -> list[str]:
    """Return the command that calls `main(**arguments)` of a script in mealpy's environment."""
    script = Path(__file__).with_name(script_name)
    return [str(ensure_mealpy_environment()), "-I", str(script), json.dumps(arguments)]


def _time_method(method: str, sizes: argparse.Namespace, seed: int) -> dict[str, float]:
    """Return the seconds of mealpy, and those of `minimize` on each of `SPHERE_VARIANTS`."""
    command = make_mealpy_command(
        "mealpy_peer.py",
        class_path=MEALPY_CLASS_PATHS[method],
        dimensions=sizes.dimensions,
        population=sizes.population,
        iterations=sizes.iterations,
        seed=seed,
    )
    mealpy_result = json.loads(subprocess.check_output(command))
    seconds = {"mealpy": mealpy_result["seconds"]}
    for variant, sphere in SPHERE_VARIANTS.items():
        start_time = time.perf_counter()
        minimize(
            sphere,
            [(-100, 100)] * sizes.dimensions,
            method,
            budget=mealpy_result["evaluations"],
            population=sizes.population,
            seed=seed,
            vectorized=variant == "vectorized",
        )
        seconds[variant] = time.perf_counter() - start_time
    return seconds


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    speedups = {}
    for method in MEALPY_CLASS_PATHS:
        timings = [_time_method(method, arguments, seed) for seed in range(arguments.repeats)]
        shortest = {name: min(timing[name] for timing in timings) for name in timings[0]}
        speedups[method] = {
            variant: round(shortest["mealpy"] / shortest[variant], 1) for variant in SPHERE_VARIANTS
        }
        summary = ", ".join(f"{name} {seconds:.3f} s" for name, seconds in shortest.items())
        print(f"{method}: {summary}", flush=True)
    return {
        "peer": MEALPY_REQUIREMENT,
        "ratios": speedups,
        "ratio_plain": min(speedup["plain"] for speedup in speedups.values()),
        "ratio": min(speedup["vectorized"] for speedup in speedups.values()),
    }
