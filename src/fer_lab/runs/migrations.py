"""Converts the records of earlier run formats to the current one, in memory.

Formats 1 to 3 named a component by its import path, and by its class name in a run's identity.
"""

from typing import Any

FORMAT = 6

Record = dict[str, Any]

_NAMES_BY_FORMAT_3_PATH = {
    "fer_lab.data.augment.Augment": "augment",
    "fer_lab.data.dog_emotion.DogEmotion": "dog_emotion",
    "fer_lab.data.drawn_dogs.DrawnDogs": "drawn_dogs",
    "fer_lab.data.drawn_faces.DrawnFaces": "drawn_faces",
    "fer_lab.data.fer2013.Fer2013": "fer2013",
    "fer_lab.data.fer2013.FerPlus": "ferplus",
    "fer_lab.data.folder.Folder": "folder",
    "fer_lab.data.lab_sets.CkPlus": "ckplus",
    "fer_lab.data.lab_sets.CkPlus48": "ckplus48",
    "fer_lab.data.lab_sets.CmuFaces": "cmu_faces",
    "fer_lab.data.lab_sets.Jaffe": "jaffe",
    "fer_lab.data.lab_sets.OuluCasia": "oulu_casia",
    "fer_lab.data.raf_db.RafDb": "raf_db",
    "fer_lab.data.table.Table": "table",
    "fer_lab.faces.auto.AutoCrop": "auto",
    "fer_lab.faces.crop.WholeFrame": "whole_frame",
    "fer_lab.faces.dog.DogCrop": "dog",
    "fer_lab.faces.viola_jones.ViolaJones": "viola_jones",
    "fer_lab.models.bilstm.BiLstm": "bilstm",
    "fer_lab.models.ebagging.EBagging": "ebagging",
    "fer_lab.models.ferc.Ferc": "ferc",
    "fer_lab.models.hog_svm.HogSvm": "hog_svm",
    "fer_lab.models.lenet5.LeNet5": "lenet5",
    "fer_lab.models.pretrained.Pretrained": "pretrained",
    "fer_lab.models.slim_vgg.SlimVgg": "slim_vgg",
    "fer_lab.models.vgg16.Vgg16": "vgg16",
    "fer_lab.optimizers.bayes.Bayes": "bayes",
    "fer_lab.optimizers.gwo.Gwo": "gwo",
    "fer_lab.optimizers.iwoa.Iwoa": "iwoa",
    "fer_lab.optimizers.ngo.Ngo": "ngo",
    "fer_lab.optimizers.pso.Pso": "pso",
    "fer_lab.optimizers.random_search.RandomSearch": "random",
    "fer_lab.optimizers.ssa.Ssa": "ssa",
    "fer_lab.optimizers.woa.Woa": "woa",
    "fer_lab.pipeline.function_benchmark.BenchmarkSizes": "benchmark",
    "fer_lab.search.cma_es.CmaEs": "cmaes",
    "fer_lab.search.loop.SearchSettings": "search",
    "fer_lab.search.space.Dimension": "dimension",
    "fer_lab.search.tpe.Tpe": "tpe",
    "fer_lab.workers.LocalExecutor": "local",
    "fer_lab.workers.cluster.DaskExecutor": "dask",
}
FORMAT_3_CLASS_NAMES = {
    name: path.rpartition(".")[2] for path, name in _NAMES_BY_FORMAT_3_PATH.items()
}
"""By registered name, the class name that format 3 stored."""
_NAMES_BY_FORMAT_3_CLASS = {old: name for name, old in FORMAT_3_CLASS_NAMES.items()}


_SEARCH_SETTINGS_BEFORE_FORMAT_5 = {
    "search.repeats": 1,
    "search.keep_defaults": False,
    "search.ensemble_size": 1,
    "search.initial_points": [],
    "search.stop_on_collapse": False,
    "search.surrogate": False,
    "search.timeout": None,
    "search.target_score": None,
    "search.max_trials_without_improvement": None,
    "search.max_parameter_count": None,
}
_SEARCH_SUMMARY_BEFORE_FORMAT_5 = {
    "repeats": 1,
    "stopped_by": "budget",
    "restarted_at": None,
    "kept_defaults": False,
}


_CROP_SETTINGS_BEFORE_FORMAT_6: dict[str, Record] = {
    "auto": {"human_detector": "viola_jones", "align": False, "retry": False},
    "dog": {"align": False, "retry": False},
}


def migrate_component(node: Record) -> Record:
    """Return a config node whose `_target_`, if it is a built-in's import path, is its name."""
    name = _NAMES_BY_FORMAT_3_PATH.get(str(node.get("_target_")))
    return node | {"_target_": name} if name else node


def migrate_config(config: Record) -> Record:
    """Migrate the content of `config.yaml`."""
    migrated = {
        key: migrate_component(value) if isinstance(value, dict) else value
        for key, value in config.items()
    }
    if config["format"] < 6 and (crop := migrated.get("crop")):
        migrated["crop"] = _CROP_SETTINGS_BEFORE_FORMAT_6.get(crop["_target_"], {}) | crop
    return migrated


def _rename_classes(settings: Record) -> Record:
    renamed = dict(settings)
    for key, value in settings.items():
        group, _, leaf = key.rpartition(".")
        # A plug-in may have a built-in's class name, but only a plug-in has source digests.
        is_plug_in = any(other.startswith(f"{group}.source.") for other in settings)
        if leaf == "class" and not is_plug_in:
            renamed[key] = _NAMES_BY_FORMAT_3_CLASS.get(value, value)
    return renamed


def _add_format_5_settings(settings: Record) -> Record:
    """Add each setting that format 5 introduced, with the value that earlier runs implied."""
    added: Record = {}
    if "search.budget" in settings:
        added |= _SEARCH_SETTINGS_BEFORE_FORMAT_5
    if "model.epoch_images" in settings:  # any network
        added["model.cpu_kernels"] = True
    if settings.get("model.class") == "lenet5":
        added["model.width"] = 1
    return added | settings


def migrate_identity(record: Record) -> Record:
    """Migrate the content of `run.json`. The digest needs no change."""
    settings = record["settings"]
    if record["format"] < 4:
        settings = _rename_classes(settings)
    if record["format"] < 5:
        settings = _add_format_5_settings(settings)
    return record | {"settings": settings}


def migrate_manifest(manifest: Record) -> Record:
    """Migrate the content of a model's `manifest.json`."""
    if manifest["format"] >= 4:
        return manifest
    added: Record = {"species": None, "cropped_up_to": None, "encoder": None, "curve": {}}
    migrated = added | manifest | {"model": migrate_component(manifest["model"])}
    migrated.pop("subset", None)
    return migrated


def migrate_metrics(metrics: Record) -> Record:
    """Migrate the content of an experiment's `metrics.json`, in place."""
    if metrics["format"] < 5:
        metrics["search"] = _SEARCH_SUMMARY_BEFORE_FORMAT_5 | metrics["search"]
    if metrics["format"] >= 3:
        return metrics
    metrics["search"] = {"subset": None, "equal_priors": False, "lost": 0} | metrics["search"]
    metrics["model"].setdefault("augmented", True)
    skips_misses = metrics["data"]["on_miss"] == "skip"
    for result in (metrics, *metrics.get("folds", [])):
        if result["best"]:
            result["best"]["source"] = "search"
        if test := result["test"]:
            scored_fraction = test["face_found"] if skips_misses else 1
            test["assigned_images"] = round(test["images"] / scored_fraction)
    return metrics
