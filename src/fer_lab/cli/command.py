"""Starts a command under Hydra."""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from fer_lab.cli.arguments import quote_for_hydra, quote_value
from fer_lab.cli.errors import (
    OVERRIDE_SYNTAX_HINT,
    add_shell_advice,
    exit_on_error,
    translate_hydra_errors,
)
from fer_lab.cli.launcher import get_launcher, open_launch_directory, remove_launcher_overrides
from fer_lab.cli.search_path import CONFIGS, add_plug_in_directory, is_config_group
from fer_lab.errors import ConfigError, UserError

HydraTask = Callable[[DictConfig], object]

_KEYS_ALLOWED_IN_REPEAT = (
    "out cache workers fresh dry_run evaluate_test data.root crop.weights crop.landmarks "
    "refit_all figures min_face_fraction data.images split.from "
    "executor.address executor.gpus executor.timeout"
).split()
_HELP_FLAGS = {"-h", "--help", "--hydra-help", "-c", "--cfg", "-i", "--info"}
# Given as overrides and not in a config, so that they also apply to a run's own config.yaml.
_NO_HYDRA_OUTPUT = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
)


@dataclass(frozen=True)
class _Arguments:
    """A command line, with its `key=value` overrides quoted for Hydra."""

    overrides: list[str]
    flags: list[str]
    is_multirun: bool
    plug_ins: Path | None


def get_plug_in_directory() -> Path | None:
    """Return the running command's --config-dir."""
    for source in HydraConfig.get().runtime.config_sources:
        if source.provider == "command-line":
            return Path(source.path)
    return None


def is_overridden(group: str) -> bool:
    """Whether the running command itself chooses an option of `group`."""
    return any(override.startswith(f"{group}=") for override in HydraConfig.get().overrides.task)


def _check_syntax(arguments: list[str]) -> None:
    """Catch the two mistakes for which Hydra prints only a usage text or a traceback."""
    for previous, argument in pairwise(["", *arguments]):
        key, equals, values = argument.partition("=")
        if not (equals or argument.startswith(("-", "~")) or previous.startswith("-")):
            raise ConfigError(f"Cannot read '{argument}'. {OVERRIDE_SYNTAX_HINT}")
        if is_config_group(key) and "null" in values.split(","):
            raise ConfigError(f"There is no {key}=null. Did you mean {key}=none?")


def _check_repeat(overrides: list[str]) -> None:
    """A recorded config is resolved, so a new seed or scale would not reach the derived values."""
    for key in (override.partition("=")[0] for override in overrides):
        if key not in _KEYS_ALLOWED_IN_REPEAT:
            raise ConfigError(
                f"A run's config.yaml repeats that run, so {key} cannot change. Only these can: "
                f"{', '.join(_KEYS_ALLOWED_IN_REPEAT)}."
            )


def _is_override(argument: str) -> bool:
    return ("=" in argument or argument.startswith("~")) and not argument.startswith("-")


def _parse_arguments() -> _Arguments:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-cp", "--config-path")
    options, remaining = parser.parse_known_args()
    _check_syntax(remaining)
    quoted = [quote_for_hydra(argument, options.multirun) for argument in sys.argv[1:]]
    overrides = [argument for argument in quoted if _is_override(argument)]
    if options.config_path and Path(options.config_path, "run.json").exists():
        _check_repeat(overrides)
    return _Arguments(
        overrides=overrides,
        flags=[argument for argument in quoted if not _is_override(argument)],
        is_multirun=options.multirun,
        plug_ins=options.config_dir.resolve() if options.config_dir else None,
    )


def launch_command(task: HydraTask, config_name: str, check: HydraTask | None = None) -> None:
    """Call `task` with each config that the command line composes from `config_name`.

    With `check`, a Hydra launcher may run `task` in other processes, once every config has passed
    `check` in this one.
    """
    arguments = _parse_arguments()
    overrides = arguments.overrides
    if arguments.plug_ins:
        add_plug_in_directory(arguments.plug_ins)
    shows_help = not _HELP_FLAGS.isdisjoint(arguments.flags)
    is_queued = check and not shows_help and get_launcher(overrides, arguments.is_multirun)
    local_task = check if check and is_queued else task

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # otherwise Hydra prints each error itself
    # Python 3.14 refuses Hydra 1.3's help text for --shell-completion, which is not a string.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]

    def run_hydra(job: HydraTask, job_overrides: list[str], sweep_directory: str) -> None:
        sweep_override = f"hydra.sweep.dir={quote_value(sweep_directory)}"
        sys.argv[1:] = [*_NO_HYDRA_OUTPUT, sweep_override, *job_overrides, *arguments.flags]
        with translate_hydra_errors(config_name, overrides):
            hydra.main(f"pkg://{CONFIGS}", config_name, version_base="1.3")(job)()

    def run_local_job(config: DictConfig) -> None:
        """Errors are handled here, before Hydra adds its own text to them."""
        with exit_on_error(), translate_hydra_errors(config_name, overrides):
            local_task(config)

    visible_gpus = os.environ.get("CUDA_VISIBLE_DEVICES")

    def run_queued_job(config: DictConfig) -> None:
        """Errors propagate to the launcher, which would take an exit for a crash."""
        if visible_gpus is not None and os.environ.get("SUBMITIT_EXECUTOR") == "local":
            os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus  # which submitit has overwritten
        if arguments.plug_ins:
            add_plug_in_directory(arguments.plug_ins)
        try:
            with translate_hydra_errors(config_name, overrides):
                task(config)
        except (UserError, OSError) as error:
            print(add_shell_advice(f"Error: {error}", error), file=sys.stderr)
            raise

    local_overrides = overrides if shows_help else remove_launcher_overrides(overrides)
    with tempfile.TemporaryDirectory(prefix="fer_lab-") as temporary_directory:
        run_hydra(run_local_job, local_overrides, temporary_directory)
    if is_queued:
        with open_launch_directory(overrides) as launch_directory:
            run_hydra(run_queued_job, overrides, launch_directory)
