"""Plans a function benchmark, runs its units on workers, and resumes it from saved curves."""

import importlib.util
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, MinLen

from fer_lab.errors import ConfigError
from fer_lab.execution import Workers
from fer_lab.execution.completion import iter_completed
from fer_lab.function_benchmark.curves import EQUAL_ITERATIONS_SUITE, get_curve_path
from fer_lab.function_benchmark.functions import FUNCTIONS
from fer_lab.function_benchmark.summary import summarize_benchmark
from fer_lab.function_benchmark.units import Unit, run_unit
from fer_lab.io.files import write_arrays
from fer_lab.optimizers.base import Optimizer
from fer_lab.optimizers.surrogate import SurrogateScreening
from fer_lab.pipeline.config import Options
from fer_lab.pipeline.plan import get_package_versions, resolve_run_directory
from fer_lab.plug_ins import hash_plug_in_sources
from fer_lab.progress import Progress
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.identity import Identity
from fer_lab.runs.lifecycle import initialize_run, lock_run
from fer_lab.types import PositiveInt

_BBOB_FUNCTIONS = [f"f{number}" for number in range(1, 25)]

# The time estimate, for an average swarm on one AMD Zen 3 core.
_SECONDS_PER_COORDINATE = 1.2e-7  # for each evaluation
_MIN_ESTIMATED_DIMENSIONS = 30
_OVERHEAD_SECONDS = 30
_SURROGATE_SECONDS = 0.015  # for each evaluation

_MAX_SURROGATE_BUDGET = 2000


@dataclass(frozen=True)
class BenchmarkSizes:
    """The `benchmark` settings. Each optimizer gets `population` x (`iterations` + 1) evaluations.

    `functions` applies to the suites "published" and "moved". The suite "bbob" runs all of its 24
    functions, with `bbob_dimensions` and `bbob_iterations`.
    """

    suites: Annotated[tuple[Literal["published", "moved", "bbob"], ...], MinLen(1)]
    functions: Annotated[tuple[str, ...], MinLen(1)]
    dimensions: Annotated[int, Ge(2)]
    population: PositiveInt
    iterations: PositiveInt
    seeds: PositiveInt
    bbob_dimensions: Annotated[int, Ge(2)]
    bbob_iterations: PositiveInt

    def __post_init__(self) -> None:
        if unknown := set(self.functions) - FUNCTIONS.keys():
            raise ValueError(f"there is no function {min(unknown)}; choose from F1 to F13")


def _estimate_unit_seconds(unit: Unit) -> float:
    seconds = _SECONDS_PER_COORDINATE * max(unit.dimensions, _MIN_ESTIMATED_DIMENSIONS)
    if isinstance(unit.optimizer, SurrogateScreening):
        seconds += _SURROGATE_SECONDS
    return seconds * unit.budget * len(unit.seeds)


def is_bbob_installed() -> bool:
    return importlib.util.find_spec("ioh") is not None


@dataclass(frozen=True)
class Benchmark:
    """A planned function benchmark.

    Attributes:
        optimizers: Indexed by the label that tables and file names use.
        config: The content of the run's `config.yaml`.
        in_sweep: Whether `options.out` is the parent of several run directories.
    """

    options: Options
    sizes: BenchmarkSizes
    optimizers: dict[str, Optimizer]
    config: dict[str, Any]
    in_sweep: bool

    def __post_init__(self) -> None:
        for label, optimizer in self.optimizers.items():
            budget = max(self._make_unit(name, "", optimizer).budget for name in self.sizes.suites)
            if isinstance(optimizer, SurrogateScreening) and budget > _MAX_SURROGATE_BUDGET:
                raise ConfigError(
                    f"{label} would fit a surrogate for each of {budget} evaluations in every run, "
                    f"and the limit is {_MAX_SURROGATE_BUDGET}. Set, for example, "
                    "benchmark.population=6 benchmark.iterations=4 benchmark.bbob_iterations=4."
                )

    @cached_property
    def identity(self) -> Identity:
        swarms = [
            optimizer.optimizer if isinstance(optimizer, SurrogateScreening) else optimizer
            for optimizer in self.optimizers.values()
        ]
        return Identity.from_settings(
            {
                "seed": self.options.seed,
                "benchmark": self.sizes,
                "optimizers": self.optimizers,
                "source": hash_plug_in_sources(*swarms),
            }
        )

    @property
    def directory(self) -> RunDirectory:
        return resolve_run_directory(self.options, self.in_sweep, "functions", self.identity)

    @property
    def functions_by_suite(self) -> dict[str, list[str]]:
        return {
            suite: list(_BBOB_FUNCTIONS if suite == "bbob" else self.sizes.functions)
            for suite in self.sizes.suites
        }

    def find_pending_units(self) -> dict[Path, Unit]:
        """Return the units that have to be run, by the path of their curves."""
        return {
            path: unit
            for path, unit in self._iter_units()
            if self.options.fresh or not path.exists()
        }

    def estimate_seconds(self, worker_count: int) -> float:
        seconds = sum(map(_estimate_unit_seconds, self.find_pending_units().values()))
        return _OVERHEAD_SECONDS + seconds / worker_count

    def _iter_units(self) -> Iterator[tuple[Path, Unit]]:
        directory = self.directory
        for suite, functions in self.functions_by_suite.items():
            for function in functions:
                for name, optimizer in self.optimizers.items():
                    unit = self._make_unit(suite, function, optimizer)
                    yield get_curve_path(directory, suite, function, name), unit
                    # The paper compares at equal iterations, which gives these a larger budget.
                    if suite == "published" and optimizer.evaluations_per_agent > 1:
                        path = get_curve_path(directory, EQUAL_ITERATIONS_SUITE, function, name)
                        per_agent = 1 + self.sizes.iterations * optimizer.evaluations_per_agent
                        yield path, replace(unit, budget=unit.population * per_agent)

    def _make_unit(self, suite: str, function: str, optimizer: Optimizer) -> Unit:
        sizes = self.sizes
        iterations = sizes.bbob_iterations if suite == "bbob" else sizes.iterations
        return Unit(
            suite,
            function,
            optimizer,
            dimensions=sizes.bbob_dimensions if suite == "bbob" else sizes.dimensions,
            population=sizes.population,
            budget=sizes.population * (iterations + 1),
            seeds=range(self.options.seed, self.options.seed + sizes.seeds),
        )


def run_units(units: Mapping[Path, Unit], workers: Workers, progress: Progress) -> None:
    """Run `units`, and write the curves of each to its path as soon as it completes.

    The first error is raised, and the units that have not started are cancelled.
    """
    paths = list(units)
    results = iter_completed(workers, run_unit, units.values())
    with closing(results):
        for index, curves in progress.track(results, "Optimizing", len(paths)):
            write_arrays(paths[index], curves)


def run_benchmark(benchmark: Benchmark, workers: Workers, progress: Progress) -> None:
    """Run the pending units, and then write the metrics and the report."""
    # Deferred, because it imports Matplotlib.
    from fer_lab.function_benchmark.page import OUTPUT_PATTERNS, write_report

    directory = benchmark.directory
    fresh = benchmark.options.fresh
    with lock_run(directory, benchmark.identity, fresh, OUTPUT_PATTERNS):
        config = benchmark.config | {"versions": get_package_versions()}
        initialize_run(directory, benchmark.identity, config, fresh)
        run_units(benchmark.find_pending_units(), workers, progress)
        progress.log_message("Drawing the report.")
        metrics = summarize_benchmark(
            directory, benchmark.functions_by_suite, list(benchmark.optimizers)
        )
        directory.write_metrics(metrics)
        write_report(directory)
