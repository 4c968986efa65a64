"""Sweeps that a Hydra launcher submits to a queue, which may stop and restart a job."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from fer_lab.errors import ConfigError, ExecutionError, MissingDependencyError
from fer_lab.io.files import write_atomically
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.identity import Identity
from fer_lab.runs.lifecycle import initialize_run, lock_run

_LAUNCHES = Path("results", "launches")
_SLURM = ("slurm", "submitit_slurm")
_SUBMITIT = (*_SLURM, "slurm_local", "submitit_local")


def _get_override(overrides: list[str], key: str) -> str | None:
    values = [item.partition("=")[2] for item in overrides if item.startswith(f"{key}=")]
    return values[-1].strip("'\"") if values else None


def remove_launcher_overrides(overrides: list[str]) -> list[str]:
    if _get_override(overrides, "hydra/launcher") is None:
        return overrides  # so that Hydra refuses a launcher's key that has no launcher
    prefixes = ("hydra/launcher", "hydra.launcher")
    return [item for item in overrides if not item.lstrip("+~").startswith(prefixes)]


def get_launcher(overrides: list[str], sweeping: bool) -> str | None:
    """Return the launcher that `overrides` choose, or None for the basic one or a dry run."""
    name = _get_override(overrides, "hydra/launcher")
    if name in (None, "basic") or (_get_override(overrides, "dry_run") or "").lower() == "true":
        return None
    if not sweeping:
        raise ConfigError(f"hydra/launcher={name} needs -m, even for one job.")
    if name in _SUBMITIT and not find_spec("submitit"):
        raise MissingDependencyError(
            f'hydra/launcher={name} needs the extra: pip install ".[cluster]".'
        )
    if name in _SLURM and not shutil.which("sbatch"):
        raise ConfigError(
            "There is no sbatch here. Submit from a SLURM cluster's login node, or rehearse with "
            "hydra/launcher=slurm_local."
        )
    return name


@contextmanager
def open_launch_directory(overrides: list[str]) -> Iterator[str]:
    """Yield the directory for the jobs' inputs and logs. Compute nodes must be able to read it."""
    directory = _get_override(overrides, "hydra.sweep.dir")
    if directory is None:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
        directory = str(_LAUNCHES.absolute() / name)
    print(f"Submitting the jobs. Their logs are under {directory}", flush=True)
    try:
        yield directory
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        cause = "\n".join(str(error).strip().splitlines()[:3])
        raise ExecutionError(
            "A job did not finish; the same command resumes it. "
            f"The logs are under {directory}\n{cause}"
        ) from error
    print("All jobs have finished.")


def is_queued_job() -> bool:
    hydra = HydraConfig.get()
    return hydra.mode == RunMode.MULTIRUN and not hydra.launcher._target_.endswith(".BasicLauncher")


def apply_fresh_once(directory: RunDirectory, identity: Identity, config: dict[str, Any]) -> None:
    """Archive the earlier run only at a job's first start, so that a requeued job resumes."""
    hydra = HydraConfig.get()
    marker = Path(hydra.runtime.output_dir, f"began-afresh-{hydra.job.id}")
    if not marker.exists():
        with lock_run(directory, identity, fresh=True):
            if directory.is_started:
                initialize_run(directory, identity, config, fresh=True)
        write_atomically(marker, "")
