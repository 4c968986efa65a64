"""Workers import Keras without its optional modules. Other processes are left alone."""

import sys
from contextlib import closing

import pytest

from fer_lab.execution import LocalExecutor
from fer_lab.training.keras_import import preload_keras

OPTIONAL_MODULES = {"jax", "matplotlib", "scipy.signal", "sklearn"}


@pytest.mark.slow
def test_worker_skips_optional_modules_and_can_import_them_later(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")

    def list_modules(_):
        preload_keras()
        module_names = set(sys.modules)
        from scipy import signal
        from sklearn.svm import SVC

        return module_names, SVC.__name__, signal.__name__

    with closing(LocalExecutor().start(1)) as workers:
        module_names, *later_names = workers.submit(list_modules, None).result()
    assert "keras" in module_names and not module_names & OPTIONAL_MODULES
    assert later_names == ["SVC", "scipy.signal"]


def test_nothing_is_imported_outside_a_worker(monkeypatch):
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    preload_keras()
    assert "keras" not in sys.modules
