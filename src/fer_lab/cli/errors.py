"""Translates Hydra's errors, and prints a command's error as one message with shell advice."""

import errno
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from fer_lab.cli.search_path import is_built_in_option, use_built_in_configs
from fer_lab.errors import ConfigError, TransientError, UntrustedPlugInError, UserError
from fer_lab.validation import suggest_closest

OVERRIDE_SYNTAX_HINT = "Write key=value, and quote a value that holds spaces."
_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INTERRUPTED_EXIT_CODE = 130


def _iter_keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict) and key != "scales":
            yield from _iter_keys(value, f"{prefix}{key}.")


def _describe_unknown_key(key: str, config_name: str, overrides: list[str]) -> str:
    """Suggest a key of the config that the built-in options in `overrides` compose."""
    if key == "data.root":
        return "data.root needs a dataset that is read from a directory. Set data=folder."
    options = []
    for override in overrides:
        group, _, values = override.partition("=")
        option = values.split(",")[0].strip("'")
        if group.isidentifier() and is_built_in_option(group, option):
            options.append(f"{group}={option}")
    with use_built_in_configs():
        config = OmegaConf.to_container(hydra.compose(config_name, options))
    return f"There is no setting {key}.{suggest_closest(key, list(_iter_keys(config)))}"


def _describe_hydra_error(error: Exception, config_name: str, overrides: list[str]) -> str:
    text = str(error) or str(error.__cause__)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group}={name}. Choose from: {', '.join(error.options)}."
    if match := re.match(r"Could not override '([\w.]+)'", text):
        cause = error.__cause__  # for a dict value, it names the key inside the dict
        inner_key = cause.full_key if isinstance(cause, OmegaConfBaseException) else None
        key = max(match[1], inner_key or "", key=len)
        return _describe_unknown_key(key, config_name, overrides)
    if match := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{match[1]} lists several values. Add -m to run each of them."
    if match := re.search(r"Error parsing override '(.*)'", text):
        return f"Cannot read '{match[1]}'. {OVERRIDE_SYNTAX_HINT}"
    return text.split("Config search path")[0].split("See https://")[0].strip()


@contextmanager
def translate_hydra_errors(config_name: str, overrides: list[str]) -> Iterator[None]:
    """Re-raise an error of Hydra, OmegaConf or YAML as a ConfigError with a short message."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise ConfigError(_describe_hydra_error(error, config_name, overrides)) from error


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard standard error, to which TensorFlow writes on import whatever its log level is."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    saved_stderr = os.dup(2)
    try:
        if not os.environ.get("FER_LAB_DEBUG"):
            with open(os.devnull, "wb") as null_file:
                os.dup2(null_file.fileno(), 2)
        yield
    finally:
        os.dup2(saved_stderr, 2)
        os.close(saved_stderr)


def _describe_resuming() -> str:
    exception = ", without fresh=true," if "fresh=true" in map(str.lower, sys.argv) else ""
    return f"The same command{exception} resumes from here."


def add_shell_advice(message: str, error: BaseException) -> str:
    """Return `message`, followed by what to do about `error` in a shell."""
    if isinstance(error, TransientError):
        return f"{message} {_describe_resuming()}"
    if isinstance(error, UntrustedPlugInError):
        return f"{message} In a command, that is --config-dir DIR."
    if isinstance(error, OSError) and error.errno in _DISK_FULL_CODES:
        return f"{message}. Free some space. {_describe_resuming()}"
    return message


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a message and no traceback, on an interrupt or an error that a user can correct."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", [])
        print(f"\nStopped. {_describe_resuming()}", *notes, file=sys.stderr)
        sys.exit(_INTERRUPTED_EXIT_CODE)
    except (UserError, OSError) as error:
        if os.environ.get("FER_LAB_DEBUG"):
            raise
        sys.exit(add_shell_advice(f"Error: {error}", error))
