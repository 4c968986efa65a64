"""The stable names of the built-in components, and the classes that they stand for.

Configs, manifests and run identities store these names. A class may be renamed or moved, as long
as its entry here follows it. A registered name never changes.
"""

import importlib
from typing import Any

from fer_lab.errors import ConfigError

_CLASS_PATHS: dict[str, dict[str, str]] = {
    "data": {
        "arrays": "data.readers.arrays.ArrayReader",
        "ckplus": "data.readers.lab_sets.CkPlus",
        "ckplus48": "data.readers.lab_sets.CkPlus48",
        "cmu_faces": "data.readers.lab_sets.CmuFaces",
        "dog_emotion": "data.readers.dog_emotion.DogEmotion",
        "drawn_dogs": "data.readers.synthetic.drawn_dogs.DrawnDogs",
        "drawn_faces": "data.readers.synthetic.drawn_faces.DrawnFaces",
        "fer2013": "data.readers.fer2013.Fer2013",
        "ferplus": "data.readers.fer2013.FerPlus",
        "folder": "data.readers.directory.DirectoryReader",
        "jaffe": "data.readers.lab_sets.Jaffe",
        "oulu_casia": "data.readers.lab_sets.OuluCasia",
        "raf_db": "data.readers.raf_db.RafDb",
        "table": "data.readers.table.TableReader",
    },
    "crop": {
        "auto": "faces.detectors.AutoCrop",
        "dog": "faces.dog.DogCrop",
        "viola_jones": "faces.viola_jones.ViolaJones",
        "whole_frame": "faces.crop.WholeFrame",
        "yunet": "faces.yunet.YuNetCrop",
    },
    "model": {
        "bilstm": "models.bilstm.BiLstm",
        "compact_cnn": "models.compact_cnn.CompactCnn",
        "ebagging": "models.ebagging.EBagging",
        "ferc": "models.ferc.Ferc",
        "hog_svm": "models.hog_svm.HogSvm",
        "lenet5": "models.lenet5.LeNet5",
        "pretrained": "models.pretrained.Pretrained",
        "slim_vgg": "models.slim_vgg.SlimVgg",
        "vgg16": "models.vgg16.Vgg16",
    },
    "optimizer": {
        "bayes": "optimizers.bayes.Bayes",
        "cmaes": "optimizers.cma_es.CmaEs",
        "gwo": "optimizers.gwo.Gwo",
        "iwoa": "optimizers.iwoa.Iwoa",
        "ngo": "optimizers.ngo.Ngo",
        "pso": "optimizers.pso.Pso",
        "random": "optimizers.random_search.RandomSearch",
        "ssa": "optimizers.ssa.Ssa",
        "tpe": "optimizers.tpe.Tpe",
        "woa": "optimizers.woa.Woa",
    },
    "executor": {
        "dask": "execution.cluster.DaskExecutor",
        "local": "execution.local.LocalExecutor",
    },
    # Dataclasses that no `_target_` selects, but that are part of a run's identity.
    "settings": {
        "augment": "data.augmentation.Augment",
        "benchmark": "function_benchmark.runner.BenchmarkSizes",
        "dimension": "search.space.Dimension",
        "search": "search.settings.SearchSettings",
    },
}
_NAMES_BY_CLASS_PATH = {
    f"fer_lab.{path}": name for paths in _CLASS_PATHS.values() for name, path in paths.items()
}


def list_registered_names(group: str) -> list[str]:
    return list(_CLASS_PATHS[group])


def import_class(path: str) -> Any:
    """Import the class at the dotted `path`, such as `my_file.MyClass`."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def get_registered_class(group: str, name: str) -> Any:
    """Return the built-in class registered as `name` in `group`, such as "model"."""
    if name not in _CLASS_PATHS[group]:
        raise ConfigError(
            f"{group}._target_={name} is not registered. Choose from: "
            f"{', '.join(_CLASS_PATHS[group])}, or name a plug-in as my_file.MyClass."
        )
    return import_class(f"fer_lab.{_CLASS_PATHS[group][name]}")


def get_component_name(cls: type) -> str:
    """Return the registered name of a built-in class, or the class name of a plug-in."""
    return _NAMES_BY_CLASS_PATH.get(f"{cls.__module__}.{cls.__qualname__}", cls.__qualname__)
