"""The Python API. It takes the keys of the commands, and calls the same functions."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from fer_lab.cli.compose import compose_config
from fer_lab.cli.config import read_dataset, read_selection, read_settings
from fer_lab.cli.terminal import Terminal
from fer_lab.components import build_component
from fer_lab.data.samples import Dataset, Store
from fer_lab.errors import ConfigError
from fer_lab.execution import Workers
from fer_lab.pipeline.audit import run_audit
from fer_lab.pipeline.comparison import run_comparison
from fer_lab.pipeline.experiment import run_plan
from fer_lab.pipeline.plan import make_plan
from fer_lab.progress import Progress
from fer_lab.results import AuditResult, ComparisonResult, ExperimentResult
from fer_lab.validation import ConfigNode

Overrides = Mapping[str, Any]


def _copy_overrides(overrides: Overrides | None) -> dict[str, Any]:
    if not isinstance(overrides, Mapping | None):
        raise ConfigError(
            f'overrides must be a mapping, such as {{"data.root": "my_dogs"}}, not {overrides!r}.'
        )
    return dict(overrides or {})


def _add_array_reader(
    overrides: Overrides | None, images: Any, labels: Any, groups: Any
) -> Overrides:
    """Return `overrides`, with `data=arrays` if the data is given in memory."""
    overrides = _copy_overrides(overrides)
    if images is None and labels is None and groups is None:
        return overrides
    if images is None or labels is None:
        raise ConfigError("Data in memory needs both `images` and `labels`.")
    if overrides.setdefault("data", "arrays") != "arrays" or "data.root" in overrides:
        raise ConfigError("`images` is the dataset, so the keys data and data.root cannot be set.")
    return overrides


def _load_dataset(node: ConfigNode, images: Any, labels: Any, groups: Any, store: Store) -> Dataset:
    if images is None:
        return read_dataset(node, store)
    reader = build_component(node, "data")
    return read_selection(node, reader)(reader.make_dataset(images, labels, groups))


def run_experiment(
    overrides: Overrides | None = None,
    *,
    images: Any = None,
    labels: Any = None,
    groups: Any = None,
    plug_ins: str | Path | None = None,
    verbose: bool = True,
) -> ExperimentResult:
    """Tune and score a classifier, as `python -m fer_lab.run` does.

    An interrupted run resumes, and a finished one is returned without training.

        result = fer_lab.run_experiment({"experiment": "best", "data.root": "my_dogs"})
        result = fer_lab.run_experiment({"model": "hog_svm"}, images=x, labels=y, groups=subjects)

    Args:
        overrides: The command's keys, with Python values.
        images: The dataset, in place of `data`: a uint8 array of shape (n, height, width) or
            (n, height, width, 3) in RGB order, or a sequence of arrays, PIL images or paths.
        labels: The class of each image, as n names or integers.
        groups: The individual in each image. One individual's images stay in one split.
        plug_ins: A directory of your own components, as the command's `--config-dir`.
        verbose: Whether to print progress.

    Raises:
        fer_lab.errors.UserError: The settings, the data or the output directory are unusable.
            Each subclass is also a built-in exception, such as ValueError.
    """
    overrides = _add_array_reader(overrides, images, labels, groups)
    plug_in_directory = Path(plug_ins).expanduser().absolute() if plug_ins else None
    config = compose_config("config", overrides, plug_in_directory)
    if "benchmark" in config:
        raise ConfigError(
            f"experiment={config['experiment']} trains no classifier. Use "
            "fer_lab.optimizers.minimize, or the command fer_lab.run."
        )
    settings = read_settings(config)
    dataset = _load_dataset(config["data"], images, labels, groups, settings.store)
    plan = make_plan(settings, dataset)
    with ExitStack() as stack:

        def start_workers() -> Workers:
            return stack.enter_context(closing(settings.executor.start(settings.options.workers)))

        run_plan(plan, start_workers, Terminal() if verbose else Progress())
    return ExperimentResult(plan.directory.path.absolute(), plug_in_directory)


def audit_dataset(
    overrides: Overrides | None = None,
    *,
    images: Any = None,
    labels: Any = None,
    groups: Any = None,
    plug_ins: str | Path | None = None,
    verbose: bool = True,
) -> AuditResult:
    """Find the duplicates, leaks and shortcuts in a dataset, as `python -m fer_lab.audit` does.

        audit = fer_lab.audit_dataset({"data.root": "my_dogs"})

    The arguments are those of `run_experiment`.
    """
    overrides = _add_array_reader(overrides, images, labels, groups)
    config = compose_config("audit", overrides, Path(plug_ins).expanduser() if plug_ins else None)
    load_dataset = partial(_load_dataset, config["data"], images, labels, groups)
    return AuditResult.from_output(
        run_audit(config, load_dataset, Terminal() if verbose else Progress())
    )


def compare_runs(
    runs: ExperimentResult | str | Path | Iterable[ExperimentResult | str | Path],
    overrides: Overrides | None = None,
) -> ComparisonResult:
    """Test which of several runs' methods is better, as `python -m fer_lab.compare` does.

        comparison = fer_lab.compare_runs([first, second], {"metric": "macro_f1"})

    Args:
        runs: Results of `run_experiment`, or directories that hold runs at any depth.
        overrides: The command's other keys: `out`, `metric`, `by` and `alpha`.
    """
    if isinstance(runs, str) or not isinstance(runs, Iterable):
        runs = [runs]
    paths = [run.output_directory if isinstance(run, ExperimentResult) else run for run in runs]
    if not paths or None in paths:
        raise ConfigError("`runs` must hold results of run_experiment, or directories.")
    config = compose_config("compare", _copy_overrides(overrides) | {"runs": paths})
    return ComparisonResult.from_comparison(*run_comparison(config))
