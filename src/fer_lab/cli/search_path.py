"""Where Hydra finds configs and Python finds plug-ins: the package, and a plug-in directory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import hydra
from hydra.core.global_hydra import GlobalHydra

from fer_lab.errors import ConfigError, MissingFileError
from fer_lab.plug_ins import activate_plug_in_directory

CONFIGS = "fer_lab.configs"

_hydra_lock = threading.RLock()  # Hydra keeps its state in a process-wide singleton


def is_config_group(key: str) -> bool:
    return key.isidentifier() and (resources.files(CONFIGS) / key).is_dir()


def is_built_in_option(group: str, option: str) -> bool:
    return (resources.files(CONFIGS) / group / f"{option}.yaml").is_file()


@contextmanager
def use_built_in_configs() -> Iterator[None]:
    """Let `hydra.compose` read the package's configs, and restore any Hydra of the caller's."""
    with _hydra_lock:
        previous = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_module(CONFIGS, version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = previous


def add_plug_in_directory(directory: Path) -> None:
    """Check the configs in `directory`, and make its modules importable."""
    if not directory.is_dir():
        raise MissingFileError(f"There is no plug-in directory {directory}.")
    for path in directory.glob("*/*.yaml"):
        if is_built_in_option(path.parent.name, path.stem):
            raise ConfigError(
                f"{path} has a built-in's name, and Hydra would ignore it. Rename it."
            )
    activate_plug_in_directory(directory)
