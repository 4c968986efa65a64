"""The exceptions that fer_lab raises. Each is also the built-in exception that fits its cause.

Messages name the parameter, its value and the rule, in words that hold for the commands and the
Python API alike. `cli.errors` adds the advice that applies only in a shell.
"""


class UserError(Exception):
    """Base class of the errors that a user can correct. Commands print them without a traceback."""


class ConfigError(UserError, ValueError):
    """A setting or an argument is invalid, or conflicts with another."""


class DataError(UserError, ValueError):
    """The content of an input file or a dataset is invalid."""


class DamagedFileError(DataError):
    """A file that fer_lab wrote is missing, truncated or changed."""


class MissingFileError(UserError, FileNotFoundError):
    """An input file or directory does not exist."""


class MissingWeightsError(MissingFileError):
    """Weights are not on this machine, and could not be downloaded."""


class MissingDependencyError(UserError, ImportError):
    """An optional dependency is not installed."""


class UntrustedPlugInError(ConfigError):
    """A saved run names a plug-in, and the caller did not give the directory that holds it."""


class OutputConflictError(UserError, FileExistsError):
    """Writing the output would replace files that are foreign, edited or in use."""


class UnwritableDirectoryError(UserError, PermissionError):
    """A directory is read-only, or belongs to another user."""


class ExecutionError(UserError, RuntimeError):
    """A job failed although its settings are valid. Repeating it would not help."""


class TransientError(ExecutionError):
    """A worker, a device or a connection failed. Repeating the job resumes it."""


class ImpossibleCandidate(ValueError):
    """A model cannot be trained with these parameters. The search records the reason."""


JOB_ERRORS = (UserError, MemoryError, ImportError)
"""Errors that end one job of a sweep or a study, and leave the others running."""


def format_error(error: Exception) -> str:
    """Return the message of `error`, prefixed with its type unless it is a `UserError`."""
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
