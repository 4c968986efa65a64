"""Times loading fer2013.csv, against the pandas recipes in common use."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.data.readers.fer2013 import Fer2013
from fer_lab.data.samples import Store
from fer_lab.errors import ExecutionError

CELL_PARSERS: dict[str, Callable[[str], Any]] = {
    "pandas, split": lambda cell: np.array(cell.split(), np.uint8),
    "pandas, fromstring": lambda cell: np.fromstring(cell, np.uint8, sep=" "),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", type=Path, help="default: $FER_LAB_DATA/fer2013/fer2013.csv")
    parser.add_argument("--repeats", type=int, default=3, help="the median time is reported")


def _load_with_pandas(file: Path, parse_cell: Callable[[str], Any]) -> Any:
    import pandas

    cells = pandas.read_csv(file)["pixels"]
    return np.stack([parse_cell(cell) for cell in cells]).reshape(-1, 48, 48)


def _time_loaders(file: Path) -> tuple[dict[str, float], int]:
    """Run each loader once, from an empty cache. Return their seconds, and the image count."""
    seconds = {}
    results = {}
    with tempfile.TemporaryDirectory() as cache_directory:
        read_dataset = partial(Fer2013(file).read, Store(file.parent, Path(cache_directory)))
        # The first call fills the cache for the second.
        loaders: dict[str, Callable[[], Any]] = {
            "fer_lab": read_dataset,
            "fer_lab, cached": read_dataset,
        }
        for name, parse_cell in CELL_PARSERS.items():
            loaders[name] = partial(_load_with_pandas, file, parse_cell)
        for name, load in loaders.items():
            start_time = time.perf_counter()
            results[name] = load()
            seconds[name] = time.perf_counter() - start_time
    pixels = np.array([sample.source for sample in results["fer_lab"].samples])
    for name in CELL_PARSERS:
        if not np.array_equal(pixels, results[name]):
            raise ExecutionError(f"fer_lab and '{name}' read different pixels from {file}.")
    return seconds, len(pixels)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return each loader's median time, and fer_lab's speedup over the fastest pandas recipe."""
    import pandas  # noqa: F401  # so that its import is not timed

    file = arguments.file or Store.from_environment().root / "fer2013" / "fer2013.csv"
    timings: dict[str, list[float]] = {}
    for _ in range(arguments.repeats):
        seconds_by_loader, image_count = _time_loaders(file)
        for name, seconds in seconds_by_loader.items():
            timings.setdefault(name, []).append(seconds)
    medians = {name: round(statistics.median(values), 2) for name, values in timings.items()}
    fastest_peer = min(CELL_PARSERS, key=lambda name: medians[name])
    speedup = round(medians[fastest_peer] / medians["fer_lab"], 2)
    return {"images": image_count, "seconds": medians, "peer": fastest_peer, "ratio": speedup}
