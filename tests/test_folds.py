import shutil

import numpy as np
import pytest
from helpers import TOY, plan_run, run_inline
from sklearn.metrics import f1_score

from fer_lab.data.cache import Cache
from fer_lab.errors import UserError
from fer_lab.execution import InlineWorkers
from fer_lab.io.tables import read_table
from fer_lab.pipeline.stages import prepare_data
from fer_lab.pipeline.validation import plan_validation
from fer_lab.progress import Progress
from fer_lab.search.trial import Trial

pytestmark = pytest.mark.usefixtures("no_report")


def get_dog_id(row):
    return row["path"][-9:]


def test_inner_folds_score_each_image_once_with_its_group_held_out():
    plan = plan_run(*TOY, "search.folds=4", "search.metric=macro_f1")
    cache = Cache(plan.settings.store.cache, InlineWorkers(), Progress())
    data = prepare_data(plan, cache)
    objective = plan_validation(plan.settings, data).objective
    groups_by_pixels = {
        image.tobytes(): g for image, g in zip(data.inputs, data.split.groups, strict=True)
    }
    held_out, labels, predicted = [], [], []
    params = plan.settings.space.defaults
    for task in objective.tasks:
        train = [groups_by_pixels[image.tobytes()] for image in task.train.images]
        held = [groups_by_pixels[image.tobytes()] for image in task.validation.images]
        assert not set(train) & set(held)
        held_out += held
        labels += list(task.validation.labels)
        fit = objective.model.fit(params, task, None)
        predicted += list(fit.classifier.predict(task.validation.images).argmax(axis=1))
    assert sorted(held_out) == sorted(data.split.groups[data.split.split_names != "test"])
    assert objective.evaluate(Trial(0, params)).trial.score == pytest.approx(
        f1_score(labels, predicted, average="macro")
    )


def test_outer_folds_test_every_image_once_and_resume():
    directory = run_inline(*TOY, "split.folds=3")
    rows, metrics = read_table(directory.predictions), directory.read_metrics()
    assert [row["path"] for row in rows] == [row["path"] for row in read_table(directory.split)]
    assert len({(get_dog_id(row), row["fold"]) for row in rows}) == 20
    assert metrics["test"]["accuracy"] == np.mean(
        [row["label"] == row["predicted"] for row in rows]
    )
    assert metrics["search"]["evaluations"] == 3 * 6
    assert "Out-of-fold confusion" in directory.report.read_text()
    for number in (1, 2, 3):
        seen = {
            get_dog_id(row)
            for row in read_table(directory.get_fold(number).split)
            if row["part"] != "test"
        }
        assert not seen & {get_dog_id(row) for row in rows if row["fold"] == str(number)}

    directory.report.unlink()
    shutil.rmtree(directory.get_fold(2).path)
    assert run_inline(*TOY, "split.folds=3").read_metrics() == metrics


def test_leave_one_subject_out_where_a_subject_lacks_a_class(dogs):
    for path in [*dogs.glob("*/*0001?.png"), *dogs.glob("*/*[6-9].png"), *dogs.glob("sad/*0.png")]:
        path.unlink(missing_ok=True)
    job = [
        "data=folder",
        "data.root=dogs",
        "crop=none",
        *TOY,
        "optimizer=none",
        "split.folds=subject",
    ]
    with pytest.raises(UserError, match="needs subjects"):
        run_inline(*job)
    rows = read_table(run_inline(*job, r"data.subject='\d+'").predictions)
    assert len(rows) == 29
    assert (
        len({row["fold"] for row in rows}) == len({(get_dog_id(r), r["fold"]) for r in rows}) == 6
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("split.folds=21", "split.folds=21 is too many folds for 100 images in 20 groups"),
        ("search.folds=17", "search.folds=17 is too many folds"),
        ("search.folds=3 protocol=paper", "takes no search.folds"),
        ("search.metric=auc", "'accuracy'"),
    ],
)
def test_impossible_folds_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        run_inline(*TOY, *overrides.split())
