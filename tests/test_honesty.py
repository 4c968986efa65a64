"""The model here memorizes its training images, so a leak would show."""

import shutil

import numpy as np
import pytest
from helpers import TOY, read_outcome, run_inline
from PIL import Image, ImageOps

from fer_lab.data.readers.synthetic.drawn_dogs import DrawnDogs
from fer_lab.io.tables import read_table

pytestmark = pytest.mark.usefixtures("no_report")
DIRECTORY_JOB = ["data=folder", "data.root=dogs", "crop=none", *TOY]


def test_shuffled_labels_score_chance_except_on_paper_validation(tmp_path):
    DrawnDogs(dogs=60).write(tmp_path / "unshuffled")
    paths = sorted((tmp_path / "unshuffled").glob("*/*"))
    labels = np.random.default_rng(0).permutation([path.parent.name for path in paths])
    for number, (path, label) in enumerate(zip(paths, labels, strict=True)):
        (tmp_path / "dogs" / label).mkdir(parents=True, exist_ok=True)
        image = Image.open(path)
        for name, copy in (
            ("a", image),
            ("b", image.rotate(2)),
            ("c", ImageOps.mirror(image)),
        ):
            copy.save(tmp_path / "dogs" / label / f"{number}{name}.png", compress_level=1)
    strict, paper = run_inline(*DIRECTORY_JOB), run_inline(*DIRECTORY_JOB, "protocol=paper")
    for directory in (strict, paper):
        low, high = directory.read_metrics()["test"]["accuracy_interval"]
        assert low < 0.2 < high < 0.45
    assert strict.read_metrics()["validation"]["accuracy"] < 0.35
    assert paper.read_metrics()["validation"]["accuracy"] > 0.55
    tested = [[row["path"] for row in read_table(f.predictions)] for f in (strict, paper)]
    assert tested[0] == tested[1]
    assert (
        run_inline(*DIRECTORY_JOB, "data.root=unshuffled").read_metrics()["test"][
            "accuracy_interval"
        ][0]
        > 0.2
    )


@pytest.mark.parametrize("protocol", ["strict", "paper"])
def test_replacing_test_images_changes_no_trial(dogs, protocol):
    first = run_inline(*DIRECTORY_JOB, f"protocol={protocol}")
    rng = np.random.default_rng(0)
    for row in read_table(first.predictions):
        Image.fromarray(rng.integers(0, 255, (96, 96), np.uint8)).save(dogs / row["path"])
    second = run_inline(*DIRECTORY_JOB, f"protocol={protocol}", f"split.from={first.path}")
    assert read_outcome(second.path)[0] == read_outcome(first.path)[0]
    assert second.predictions.read_text() != first.predictions.read_text()
    models = [
        np.load(directory.get_model_path() / "memory.npz")["features"]
        for directory in (first, second)
    ]
    assert np.array_equal(*models)


def test_subject_stays_in_one_split(dogs):
    rows = read_table(run_inline(*DIRECTORY_JOB, r"data.subject='dog_(\d+)'").split)
    assert len({(row["path"][-9:], row["part"]) for row in rows}) == 20


def test_training_copy_of_official_test_image_is_dropped(dogs):
    for path in sorted(dogs.glob("*/*")):
        target = dogs / ("test" if path.stem[-1] in "05" else "train") / path.relative_to(dogs)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    shutil.copy(dogs / "test/sad/synthetic_dog_00005.png", dogs / "train/sad/leak.png")
    rows = {row["path"]: row for row in read_table(run_inline(*DIRECTORY_JOB).split)}
    assert rows["train/sad/leak.png"]["reason"] == "copy or subject of a test image"
    assert all((row["part"] == "test") == path.startswith("test") for path, row in rows.items())


def test_test_split_can_be_scored_later():
    developed = run_inline(*TOY, "evaluate_test=false")
    trials = developed.trials.path.read_text()
    assert developed.read_metrics()["test"] is None
    assert not developed.predictions.exists()
    assert "mistakes" not in developed.read_report_arrays()
    assert run_inline(*TOY) == developed
    assert developed.trials.path.read_text() == trials
    assert read_outcome(developed.path) == read_outcome(run_inline(*TOY, "out=direct").path)
