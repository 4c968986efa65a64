"""The Python API gives what the commands give."""

import json
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
from helpers import PLUG_INS, ROOT, TOY, compose_config, read_outcome, run_command, run_inline
from PIL import Image

import fer_lab
from fer_lab.cli import compose
from fer_lab.data.readers.arrays import ArrayReader
from fer_lab.errors import UserError
from fer_lab.io.tables import read_table

TOY_JOB = {"model": "neighbours", "scale": "smoke", "figures": False, "workers": 1}


def run_toy_experiment(overrides, plug_ins=PLUG_INS, **data):
    return fer_lab.run_experiment(TOY_JOB | overrides, plug_ins=plug_ins, verbose=False, **data)


@pytest.fixture
def arrays(dogs):
    paths = sorted(dogs.glob("*/*"))
    return {
        "images": np.stack([np.asarray(Image.open(path)) for path in paths]),
        "labels": [path.parent.name for path in paths],
        "groups": np.array([int(path.stem[-5:]) for path in paths]),
    }


def test_api_and_command_share_one_run(dogs, capsys):
    overrides = {"data": "folder", "data.root": dogs, "crop": "none", "search.budget": np.int64(5)}
    result = run_toy_experiment(overrides)
    assert capsys.readouterr().out == ""
    job = [*TOY, "figures=false", "data=folder", "data.root=dogs", "crop=none", "search.budget=5"]
    assert "already finished" in run_command(*job)
    assert read_outcome(run_inline(*job, "out=inline").path) == read_outcome(
        result.output_directory
    )

    rows = read_table(result.output_directory / "predictions.csv")
    accuracy = np.mean([row["label"] == row["predicted"] for row in rows])
    assert result.metrics["test"]["accuracy"] == accuracy
    assert result.trials["trial"].tolist() == [0, 1, 2, 3, 4]
    assert result.trials["param_sharpness"][0] == 100
    predictions = result.load_model().predict([dogs / row["path"] for row in rows])
    assert [p.predicted for p in predictions] == [row["predicted"] for row in rows]


def test_arrays_keep_groups_together_and_resume(arrays):
    result = run_toy_experiment({"data.cropped": True}, **arrays)
    splits = [row["part"] for row in read_table(result.output_directory / "split.csv")]
    assert len(set(zip(arrays["groups"], splits, strict=True))) == 20
    assert result.metrics["data"]["subjects_known"]

    expected = read_outcome(result.output_directory)
    journal = result.output_directory / "trials.jsonl"
    first_lines = journal.read_text().splitlines(keepends=True)[:3]
    journal.write_text("".join(first_lines))
    result.report.unlink()
    assert run_toy_experiment({"data.cropped": True}, **arrays) == result
    assert journal.read_text().startswith("".join(first_lines))
    assert read_outcome(result.output_directory) == expected

    arrays["images"][0, 0, 0] ^= 1
    changed = run_toy_experiment({"data.cropped": True, "dry_run": True}, **arrays)
    assert changed.output_directory != result.output_directory
    assert "has not finished" in repr(changed)


def test_equivalent_containers_give_equal_datasets():
    images = np.random.default_rng(0).integers(0, 255, (4, 8, 6, 3), np.uint8)
    expected = ArrayReader().make_dataset(images, ["0", "1", "1", "0"], ["a", "a", "b", None])
    actual = ArrayReader().make_dataset(
        [Image.fromarray(image) for image in images],
        pd.Series([0.0, 1.0, 1.0, 0.0], index=[9, 7, 5, 3]),
        pd.Series(["a", "A ", "b", np.nan]),
    )
    assert actual.digest == expected.digest


IMAGES = np.zeros((3, 8, 8), np.uint8)


@pytest.mark.parametrize(
    ("overrides", "data", "error_type", "message"),
    [
        ({"serch.budget": 3}, {}, ValueError, "Did you mean search.budget?"),
        ({"search": {"budgt": 2}}, {}, ValueError, "no setting search.budgt"),
        ({"search.budget": 0}, {}, ValueError, "search.budget=0"),
        ({"optimizer": "iwao"}, {}, ValueError, "no optimizer=iwao. Choose from"),
        ({"optimizer": None}, {}, ValueError, 'Did you mean "none"'),
        ({"model._target_": "__main__.Mine"}, {}, ValueError, "plug-in file"),
        ({"seed": object()}, {}, ValueError, "seed is a"),
        ({"data": "folder", "data.root": "absent"}, {}, FileNotFoundError, "absent"),
        ({"data": "arrays"}, {}, ValueError, "`images` and `labels`"),
        ({"out": ROOT / "docs"}, {}, FileExistsError, "holds other files"),
        ({}, {"images": IMAGES}, ValueError, "both `images` and `labels`"),
        ({"data.root": "x"}, {"images": IMAGES, "labels": "abc"}, ValueError, "data.root"),
        ({}, {"images": IMAGES, "labels": [0, 1]}, ValueError, "labels has 2 items"),
        ({}, {"images": IMAGES / 255, "labels": [0, 1, 1]}, ValueError, "float64"),
        ({}, {"images": IMAGES.reshape(3, -1), "labels": [0, 1, 1]}, ValueError, r"\(64,\)"),
        ({}, {"images": IMAGES, "labels": np.eye(3)}, ValueError, "one-hot"),
        ({}, {"images": IMAGES, "labels": [0, np.nan, 1]}, ValueError, r"labels\[1\] is missing"),
        ({}, {"images": IMAGES, "labels": [0, 0.5, 1]}, ValueError, r"labels\[1\] is 0.5"),
    ],
)
def test_invalid_input_raises_built_in_exception(overrides, data, error_type, message):
    with pytest.raises(error_type, match=message) as error:
        run_toy_experiment(overrides, **data)
    assert isinstance(error.value, UserError) and "command" not in str(error.value)
    assert not Path("results").exists()


def test_python_values_reach_config_unchanged():
    text = "Hündchen, it's ${x} [1] \\"
    overrides = {
        "data": "folder",
        "data.root": Path(text),
        "data.classes": ["fröhlich", "1e3"],
        "model": "slim_vgg",
        "model.params.l2": 1e-7,
        "model.space.decay": {"low": 0.5},
        "model.space.l2": None,
    }
    config = compose.compose_config("config", overrides)
    assert (config["data"]["root"], config["data"]["classes"]) == (text, ["fröhlich", "1e3"])
    assert config["model"]["params"]["l2"] == 1e-7
    assert config["model"]["space"]["decay"] == {"kind": "linear", "low": 0.5, "high": 0.99}
    assert config["model"]["space"]["l2"] is None
    assert compose.compose_config("config", {}) == compose_config()


def test_hydra_of_caller_is_preserved(tmp_path):
    (tmp_path / "app.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose.compose_config("config", {"seed": 3})["split"]["seed"] == 3
        assert hydra.compose("app").answer == 42


def test_results_display_summaries_with_class_names_as_text(arrays):
    rename = {"data.cropped": True, "data.rename": {"sad": "<b>trübe, $x$"}}
    audit = fer_lab.audit_dataset(rename | {"workers": 1}, verbose=False, **arrays)
    assert "&lt;b&gt;trübe, $x$" in audit._repr_html_() and "<b>" not in audit._repr_html_()
    assert len(read_table(audit.groups_table)) == 100 and audit.report.exists()

    runs = [run_toy_experiment(rename | {"optimizer": name}, **arrays) for name in ("woa", "gwo")]
    headline = f"Test accuracy {runs[0].metrics['test']['accuracy']:.1%}"
    assert headline in runs[0]._repr_html_() and headline in repr(runs[0])
    comparison = fer_lab.compare_runs(runs)
    methods = comparison.summary["problems"][0]["methods"]
    assert methods["gwo"]["mean"] == runs[1].metrics["test"]["accuracy"]
    assert "gwo" in comparison._repr_html_()


SCRIPT = """
import json, pathlib
import fer_lab

def run_once():
    overrides = {"model": "neighbours", "data": "stripes", "optimizer": "climber",
                 "scale": "smoke", "figures": False, "workers": 2}
    result = fer_lab.run_experiment(overrides, plug_ins="mine", verbose=False)
    print(json.dumps(result.trials["param_sharpness"].tolist()))

run_once()
import toy_plug_ins
source = pathlib.Path("mine/toy_plug_ins.py")
source.write_text(source.read_text().replace("+ self.step", "- self.step"))
run_once()
"""


def test_script_without_main_guard_runs_and_sees_edited_plug_in():
    shutil.copytree(PLUG_INS, "mine", ignore=shutil.ignore_patterns("__pycache__"))
    Path("script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py"], text=True, timeout=300)
    before, after = map(json.loads, output.splitlines())
    assert before[:2] == after[:2] and before[2:] != after[2:]


@pytest.mark.slow
def test_each_plug_in_directory_supplies_its_own_module():
    script = """
import fer_lab
overrides = {"model": "neighbours", "data": "stripes", "optimizer": "none", "figures": False}
results = [fer_lab.run_experiment(overrides, plug_ins=name, verbose=False) for name in "ab"]
print(*(result.load_model().saved.model.input.size for result in results))
"""
    for name, size in (("a", 24), ("b", 16)):
        shutil.copytree(PLUG_INS, name, ignore=shutil.ignore_patterns("__pycache__"))
        source = Path(name, "toy_plug_ins.py")
        source.write_text(source.read_text().replace("InputSpec(24)", f"InputSpec({size})"))
    assert subprocess.check_output([sys.executable, "-c", script], timeout=300) == b"24 16\n"


def test_split_from_follows_images_whose_index_changed(arrays):
    def read_test_images(result, images):
        rows = read_table(result.output_directory / "split.csv")
        pairs = zip(rows, images, strict=True)
        return {image.tobytes() for row, image in pairs if row["part"] == "test"}

    overrides = {"data.cropped": True, "optimizer": "none"}
    first = run_toy_experiment(overrides, **arrays)
    order = np.random.default_rng(0).permutation(100)
    shuffled = {name: np.asarray(values)[order] for name, values in arrays.items()}
    overrides |= {"split.from": first.output_directory, "seed": 1}
    second = run_toy_experiment(overrides, **shuffled)
    assert read_test_images(second, shuffled["images"]) == read_test_images(first, arrays["images"])


def test_threads_compose_configs_concurrently():
    with ThreadPoolExecutor(4) as threads:
        configs = threads.map(
            lambda seed: compose.compose_config("config", {"seed": seed}), range(8)
        )
    assert [config["seed"] for config in configs] == list(range(8))


def test_package_lists_its_commands_and_version():
    output = subprocess.check_output([sys.executable, "-m", "fer_lab"], text=True)
    entry_points = [
        path.stem
        for path in (ROOT / "src/fer_lab").glob("[a-z]*.py")
        if '__name__ == "__main__"' in path.read_text()
    ]
    assert len(entry_points) == 6
    assert all(f"python -m fer_lab.{name} " in output for name in entry_points)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert fer_lab.__version__ == version
