"""The CPUs and GPUs that are allocated to this job."""

import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cache

from fer_lab.errors import ConfigError, ExecutionError
from fer_lab.execution.process import WORKER_ENVIRONMENT

_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
_NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_XLA_DETERMINISM_FLAG = "--xla_gpu_deterministic_ops=true"
POPULATION_VARIABLE = "FER_LAB_POPULATION"
NO_GPU_ENVIRONMENT = {_VISIBLE_DEVICES: "", "JAX_PLATFORMS": "cpu"}


def count_cpus() -> int:
    """Return the least of the CPU affinity, the cgroup quota and `SLURM_CPUS_PER_TASK`."""
    import joblib

    cpu_count: int = joblib.cpu_count()
    slurm_limit = os.environ.get("SLURM_CPUS_PER_TASK", "")  # not every cluster enforces it
    if slurm_limit.isdecimal() and int(slurm_limit) > 0:
        return min(cpu_count, int(slurm_limit))
    return cpu_count


def disable_gpu_preallocation() -> None:
    """Let Keras claim GPU memory only as it needs it. This must precede its first operation."""
    for name, value in _NO_PREALLOCATION.items():
        os.environ.setdefault(name, value)


def is_jax_requested() -> bool:
    """Return whether workers are told to run Keras on JAX, without importing either."""
    return os.environ.get("KERAS_BACKEND") == "jax"


def is_population_enabled() -> bool:
    """Population training is off by default, because its accuracy on a GPU is unmeasured."""
    return os.environ.get(POPULATION_VARIABLE) == "1"


@cache
def _query_keras_gpus(environment: frozenset[tuple[str, str]]) -> tuple[int, str]:
    """Return the number of GPUs that Keras finds, and the name of its back end.

    The query runs in a subprocess, because a process that lists GPUs keeps memory on them.
    """
    probe = subprocess.run(
        [sys.executable, "-P", "-m", "fer_lab.models.devices"],
        env=dict(environment) | WORKER_ENVIRONMENT | _NO_PREALLOCATION,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if probe.returncode:
        error_lines = probe.stderr.strip().splitlines()
        cause = error_lines[-1] if error_lines else f"exit code {probe.returncode}"
        raise ExecutionError(f"executor.gpus: Keras failed to list its GPUs: {cause}")
    gpu_count, backend = probe.stdout.split()[-2:]
    return int(gpu_count), backend


def require_gpus(gpu_count: int, environment: Mapping[str, str] | None = None) -> list[str]:
    """Return the job's first `gpu_count` GPUs, as identifiers for CUDA_VISIBLE_DEVICES.

    Args:
        gpu_count: The value of `executor.gpus`.
        environment: Variables that the workers get on top of this process's.

    Raises:
        ConfigError: The job has fewer GPUs, or Keras finds fewer.
    """
    visible = os.environ.get(_VISIBLE_DEVICES)
    device_ids = [name.strip() for name in (visible or "").split(",") if name.strip()]
    if visible is not None and len(device_ids) < gpu_count:
        raise ConfigError(
            f"executor.gpus={gpu_count}, but this job was given {len(device_ids)} "
            f"({_VISIBLE_DEVICES}={visible})."
        )
    variables = {**os.environ, **(environment or {})}
    found_count, backend = _query_keras_gpus(frozenset(variables.items()))
    if found_count < gpu_count:
        message = (
            f"executor.gpus={gpu_count}, but Keras finds {found_count} on its {backend} back end."
        )
        if found_count == 0:
            package = '"jax[cuda12]"' if backend == "jax" else '".[gpu]"'
            message += f" Check nvidia-smi, and install CUDA: pip install {package}."
        raise ConfigError(message)
    return device_ids[:gpu_count] or [str(index) for index in range(gpu_count)]


def make_gpu_environment(
    gpu_count: int | None, worker_index: int, environment: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the variables that assign a GPU to a worker, round-robin by `worker_index`.

    Without `gpu_count` they hide every GPU, or else a worker per core would share the first.
    """
    if not gpu_count:
        return NO_GPU_ENVIRONMENT
    device_ids = require_gpus(gpu_count, environment)
    variables = {**os.environ, **(environment or {})}
    return {
        _VISIBLE_DEVICES: device_ids[worker_index % gpu_count],
        "TF_DETERMINISTIC_OPS": "1",
        "XLA_FLAGS": f"{_XLA_DETERMINISM_FLAG} {variables.get('XLA_FLAGS', '')}".strip(),
        **_NO_PREALLOCATION,
    }
