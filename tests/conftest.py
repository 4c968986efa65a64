import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import PLUG_INS, ROOT
from hypothesis import settings

from fer_lab.data.cache import Cache
from fer_lab.data.readers.synthetic.drawn_dogs import DrawnDogs
from fer_lab.errors import MissingWeightsError
from fer_lab.execution import InlineWorkers
from fer_lab.faces.dog import DOG_WEIGHTS
from fer_lab.faces.weights import Download
from fer_lab.faces.yunet import YUNET_WEIGHTS
from fer_lab.progress import Progress

sys.path.append(str(PLUG_INS))
settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")
REAL_DATA = Path(os.environ.get("FER_LAB_DATA") or ROOT / "data").absolute()


@pytest.fixture(autouse=True)
def _isolate_working_directory(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FER_LAB_DATA", str(tmp_path_factory.getbasetemp() / "store"))


@pytest.fixture(autouse=True)
def _restore_plug_in_module():
    """The API imports plug-ins again, and other tests patch the classes that they imported."""
    module = importlib.import_module("toy_plug_ins")
    yield
    sys.modules["toy_plug_ins"] = module


@pytest.fixture(autouse=True)
def _block_weight_downloads(monkeypatch):
    """Only a test's own server is reachable, so that results do not depend on the network."""
    retrieve = Download._retrieve

    def retrieve_from_loopback(download, directory, path):
        if not download.url.startswith("http://127.0.0.1:"):
            raise MissingWeightsError(f"Could not fetch {download.url}. Save it as {path}.")
        return retrieve(download, directory, path)

    monkeypatch.setattr(Download, "_retrieve", retrieve_from_loopback)


@pytest.fixture(scope="session")
def real():
    def find_real_data(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"needs {name} in FER_LAB_DATA")
        return REAL_DATA / name

    return find_real_data


@pytest.fixture(scope="session")
def _detector_weights(real, tmp_path_factory):
    directory = tmp_path_factory.mktemp("detectors")
    is_decompressed = (REAL_DATA / "weights" / DOG_WEIGHTS.name).exists()
    dog_file_name = DOG_WEIGHTS.name if is_decompressed else f"{DOG_WEIGHTS.name}.bz2"
    for name in (dog_file_name, YUNET_WEIGHTS.name):
        (directory / name).symlink_to(real(f"weights/{name}"))
    return [DOG_WEIGHTS.fetch(directory), YUNET_WEIGHTS.fetch(directory)]


@pytest.fixture
def weights_directory(_detector_weights, tmp_path, monkeypatch):
    """Gives the test a store of its own, which holds the dog detector and YuNet."""
    monkeypatch.setenv("FER_LAB_DATA", str(tmp_path / "store"))
    directory = tmp_path / "store/weights"
    directory.mkdir(parents=True)
    for path in _detector_weights:
        (directory / path.name).symlink_to(path)
    return directory


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache", InlineWorkers(), Progress())


@pytest.fixture(scope="session")
def _drawn_dogs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drawn")
    DrawnDogs(dogs=20).write(directory)
    return directory


@pytest.fixture
def dogs(_drawn_dogs, tmp_path):
    """A directory of 100 images in five classes, which the test may modify."""
    return shutil.copytree(_drawn_dogs, tmp_path / "dogs")


@pytest.fixture
def no_report(monkeypatch):
    """Skips the figures, which take most of a small run's time."""

    def write_empty_report(directory, figures):
        directory.report.touch()
        directory.figures.mkdir(exist_ok=True)

    monkeypatch.setattr("fer_lab.reporting.run_page.write_report", write_empty_report)
