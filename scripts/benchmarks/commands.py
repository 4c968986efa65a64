"""Wall time of every command and model, with a cold and a warm cache, at two dataset sizes."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fer_lab.data.class_selection import ClassSelection
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.samples import Sample, Store
from fer_lab.errors import ExecutionError
from fer_lab.reporting.tables import Table

MODELS = (
    "compact_cnn slim_vgg modern_vgg lenet5 bilstm vgg16 improved_vgg16 hog_svm ebagging ferc "
    "pretrained"
).split()

_DATASET_DIRECTORY = "images"
_LARGE_DATASET_FACTOR = 10
_MAX_ERROR_LENGTH = 300


class _Command(NamedTuple):
    """`repeat_arguments` are added for a second timing on a warm cache. None skips that timing."""

    title: str
    module: str
    arguments: list[str]
    repeat_arguments: list[str] | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--root", type=Path, help="human faces, in one subdirectory per class (default: genki)"
    )
    parser.add_argument(
        "--pictures", type=int, default=100, help="the number of images in the smaller dataset"
    )


def _iter_commands() -> Iterator[_Command]:
    """Yield the commands in order. The audit caches the duplicates and face boxes for the runs."""
    data = ["data=folder", f"data.root={_DATASET_DIRECTORY}", "crop=viola_jones", "cache=cache"]
    run = [*data, "scale=smoke", "optimizer=none"]
    yield _Command("run --help", "run", ["--help"])
    yield _Command("audit", "audit", [*data, "out=audit"], repeat_arguments=[])
    for model in MODELS:
        arguments = [*run, f"model={model}", f"out=runs/{model}"]
        yield _Command(f"run model={model}", "run", arguments, repeat_arguments=["fresh=true"])
    yield _Command("run, when finished", "run", [*run, "model=slim_vgg", "out=runs/slim_vgg"])
    yield _Command("compare", "compare", ["runs=runs", "out=comparison"])
    yield _Command("predict", "predict", ["run=runs/slim_vgg", f"input={_DATASET_DIRECTORY}"])
    yield _Command("export", "export", ["run=runs/slim_vgg", "out=exported"])


def _time_command(module: str, arguments: list[str], working_directory: Path) -> float:
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", f"fer_lab.{module}", *arguments],
        cwd=working_directory,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        command = " ".join([module, *arguments])
        raise ExecutionError(f"{command} failed: {process.stderr[-_MAX_ERROR_LENGTH:]}")
    return round(time.perf_counter() - start_time, 1)


def _link_samples(samples: Sequence[Sample], directory: Path) -> None:
    for sample in samples:
        link = directory / sample.path
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(str(sample.source))


def _time_all_commands(samples: Sequence[Sample]) -> dict[str, list[float | None]]:
    """Return each command's seconds on its first start and on its repeat, by title."""
    timings = {}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        _link_samples(samples, directory / _DATASET_DIRECTORY)
        for command in _iter_commands():
            first_seconds = _time_command(command.module, command.arguments, directory)
            repeat_seconds = None
            if command.repeat_arguments is not None:
                arguments = [*command.arguments, *command.repeat_arguments]
                repeat_seconds = _time_command(command.module, arguments, directory)
            timings[command.title] = [first_seconds, repeat_seconds]
    return timings


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    store = Store.from_environment()
    root = arguments.root or store.root / "genki"
    dataset = DirectoryReader(root.absolute()).read(store)
    columns = []
    timings: dict[str, list[float | None]] = {}
    for image_count in (arguments.pictures, _LARGE_DATASET_FACTOR * arguments.pictures):
        samples = ClassSelection(limit=image_count)(dataset).samples
        columns += [f"{len(samples):,} images", "Again"]
        for title, seconds in _time_all_commands(samples).items():
            timings.setdefault(title, []).extend(seconds)
    rows = [[title, *(str(seconds or "") for seconds in row)] for title, row in timings.items()]
    print(Table("", [["Seconds", *columns], *rows]).to_markdown())
    return {"columns": columns, "seconds": timings}
