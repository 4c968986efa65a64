"""Caches a drawn dataset's files until its settings or its drawing code change."""

from pathlib import Path
from types import ModuleType
from typing import Protocol

from fer_lab.data.cache import open_cache
from fer_lab.data.readers.synthetic import canvas
from fer_lab.data.samples import Store
from fer_lab.io.checksums import fill_cache_directory
from fer_lab.io.files import hash_file, hash_value


class DrawnDataset(Protocol):
    """A generator of image files, whose `repr` contains all of its settings."""

    def write(self, directory: Path) -> None: ...


def cache_drawn_dataset(dataset: DrawnDataset, drawing_module: ModuleType, store: Store) -> Path:
    """Return the cache directory with the files of `dataset`, which are written on a cache miss.

    The cache key includes the source code of `drawing_module` and of `canvas`.
    """
    source_hashes = [hash_file(Path(str(module.__file__))) for module in (drawing_module, canvas)]
    key = hash_value([repr(dataset), source_hashes])[:16]
    return fill_cache_directory(open_cache(store.cache) / f"drawn-{key}", dataset.write)
