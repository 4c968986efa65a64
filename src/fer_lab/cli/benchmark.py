"""Reads the config of `experiment=benchmark_functions`, runs it and prints its summary."""

import re
from contextlib import closing
from dataclasses import dataclass, replace

import hydra

from fer_lab.cli.config import (
    format_variant_label,
    make_repeatable,
    read_options,
    resolve_config,
)
from fer_lab.cli.terminal import Terminal
from fer_lab.components import build_component, get_field_values
from fer_lab.errors import ConfigError, MissingDependencyError
from fer_lab.execution import Executor
from fer_lab.function_benchmark.runner import (
    Benchmark,
    BenchmarkSizes,
    is_bbob_installed,
    run_benchmark,
)
from fer_lab.function_benchmark.summary import read_benchmark_metrics
from fer_lab.optimizers.base import Optimizer
from fer_lab.optimizers.surrogate import SURROGATE_SUFFIX, SurrogateScreening
from fer_lab.progress import format_duration
from fer_lab.reporting.summary import make_origin_bias_table
from fer_lab.runs.lifecycle import require_identity
from fer_lab.validation import ConfigNode, build_settings

_EXPERIMENT_OVERRIDE = re.compile(
    r"(?!search\.surrogate=)(search|data|crop|model|augment|split|protocol)\b"
)


@dataclass(frozen=True)
class BenchmarkJob:
    """`skips_bbob` is True if the BBOB suite was requested and its extra is not installed."""

    benchmark: Benchmark
    executor: Executor
    skips_bbob: bool

    def run(self, terminal: Terminal) -> None:
        """Run the benchmark unless it is finished, and print its summary."""
        directory = self.benchmark.directory
        options = self.benchmark.options
        require_identity(directory, self.benchmark.identity, options.fresh)
        if self.skips_bbob:
            terminal.log_message(
                'The BBOB suite is skipped: it needs the extra, pip install ".[bbob]".'
            )
        if options.fresh or not directory.is_finished:
            with closing(self.executor.start(options.workers)) as workers:
                terminal.log_message(self._describe_plan(workers.count))
                if options.dry_run:
                    return
                run_benchmark(self.benchmark, workers, terminal)
        self._print_summary(terminal)

    def _describe_plan(self, worker_count: int) -> str:
        benchmark = self.benchmark
        duration = format_duration(benchmark.estimate_seconds(worker_count))
        return (
            f"{', '.join(benchmark.optimizers)} on {', '.join(benchmark.sizes.suites)}, "
            f"with {benchmark.sizes.seeds} seeds: about {duration}, into {benchmark.directory.path}"
        )

    def _print_summary(self, terminal: Terminal) -> None:
        directory = self.benchmark.directory
        metrics = read_benchmark_metrics(directory)
        if metrics["origin_bias"]:
            terminal.print_table(make_origin_bias_table(metrics))
            terminal.log_message(
                "Origin bias: the error's increase, in orders of magnitude, when the optimum is "
                "moved."
            )
        terminal.log_message(f"Report: {directory.report}", style="bold")


def _compose_optimizer(option: str) -> ConfigNode:
    node: ConfigNode = resolve_config(hydra.compose("config", [f"optimizer={option}"]))["optimizer"]
    return node


def _build_optimizer(node: ConfigNode, has_surrogate: bool) -> Optimizer | None:
    optimizer: Optimizer | None = build_component(node, "optimizer")
    if not has_surrogate:
        return optimizer
    if optimizer is None:
        raise ConfigError("search.surrogate=true requires a swarm, such as optimizer=pso.")
    return SurrogateScreening(optimizer)


def _format_optimizer_label(node: ConfigNode, suffix: str, overrides: list[str]) -> str:
    """Return the option that `optimizer=` selects, `suffix`, and the overridden fields."""
    option = str(node["name"])
    for override in overrides:
        if override.startswith("optimizer="):
            option = override.partition("=")[2]
    if not any(override.lstrip("+").startswith("optimizer.") for override in overrides):
        return option + suffix
    optimizer = build_component(node, "optimizer")
    default_optimizer = build_component(_compose_optimizer(option), "optimizer")
    return format_variant_label(option + suffix, optimizer, get_field_values(default_optimizer))


def _build_optimizers(
    config: ConfigNode, overrides: list[str]
) -> tuple[dict[str, Optimizer], dict[str, ConfigNode]]:
    """Return the optimizers to compare and their config nodes, both by label."""
    listed = config["benchmark"]["optimizers"]
    if isinstance(listed, list):
        nodes = {
            name: _compose_optimizer(str(name).removesuffix(SURROGATE_SUFFIX)) for name in listed
        }
    elif isinstance(listed, dict):  # a run's config.yaml stores the full nodes
        nodes = listed
    else:
        raise ConfigError(f"benchmark.optimizers={listed} must be a list, such as [woa,gwo].")
    built = {
        label: _build_optimizer(node, SURROGATE_SUFFIX in label) for label, node in nodes.items()
    }
    has_surrogate = config["search"].get("surrogate", False)
    if not isinstance(has_surrogate, bool):
        raise ConfigError(f"search.surrogate={has_surrogate} must be true or false.")
    selected = _build_optimizer(config["optimizer"], has_surrogate)
    if selected and selected not in built.values():
        suffix = SURROGATE_SUFFIX if has_surrogate else ""
        label = _format_optimizer_label(config["optimizer"], suffix, overrides)
        built[label] = selected
        nodes[label] = config["optimizer"]
    optimizers = {label: optimizer for label, optimizer in built.items() if optimizer}
    if not optimizers:
        raise ConfigError("benchmark.optimizers names no optimizer.")
    return optimizers, nodes


def _drop_bbob_suite(sizes: BenchmarkSizes) -> BenchmarkSizes:
    suites = tuple(suite for suite in sizes.suites if suite != "bbob")
    if not suites:
        raise MissingDependencyError('The BBOB suite needs the extra: pip install ".[bbob]".')
    return replace(sizes, suites=suites)


def read_benchmark(config: ConfigNode, overrides: list[str], in_sweep: bool) -> BenchmarkJob:
    """Build the job that `config` describes. Hydra must be initialized.

    The optimizer that `optimizer=` selects is added to `benchmark.optimizers`, with its overrides.

    Args:
        config: The resolved config.
        overrides: The command line's overrides, from which `config` was composed.
        in_sweep: Whether `out` is the parent of several run directories.
    """
    for override in overrides:
        if _EXPERIMENT_OVERRIDE.match(override):
            raise ConfigError(
                f"{override} does not apply to test functions. Their sizes are "
                "benchmark.population, benchmark.iterations and so on."
            )
    optimizers, optimizer_nodes = _build_optimizers(config, overrides)
    sizes_node = {
        key: value
        for key, value in config["benchmark"].items()
        if key not in ("scales", "optimizers")
    }
    sizes = build_settings(BenchmarkSizes, sizes_node, "benchmark")
    skips_bbob = "bbob" in sizes.suites and not is_bbob_installed()
    if skips_bbob:
        sizes = _drop_bbob_suite(sizes)
    benchmark_node = sizes_node | {"optimizers": optimizer_nodes}
    recorded_config = make_repeatable(config | {"benchmark": benchmark_node})
    benchmark = Benchmark(read_options(config), sizes, optimizers, recorded_config, in_sweep)
    return BenchmarkJob(benchmark, build_component(config["executor"], "executor"), skips_bbob)
