import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_plug_ins import Neighbours

from fer_lab.adapter import adapt_plug_in
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.errors import UserError
from fer_lab.execution import InlineWorkers
from fer_lab.models.base import Model
from fer_lab.optimizers.bayes import Bayes
from fer_lab.optimizers.iwoa import Iwoa
from fer_lab.optimizers.random_search import RandomSearch
from fer_lab.progress import Progress
from fer_lab.search.early_stopping import EarlyStopping
from fer_lab.search.loop import run_search
from fer_lab.search.objective import Objective
from fer_lab.search.runner import TrialRunner
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Dimension, Space
from fer_lab.search.storage import JournalFile
from fer_lab.search.trial import Trial, TrialStatus, select_best_trial

DEFAULTS = {"sharpness": 5.0, "coarseness": 1}
WIDE = Space(DEFAULTS, {"sharpness": Dimension("log", 1, 100)})


def test_decoding_by_hand():
    space = Space(
        {"a": 0, "b": 0, "c": 0, "d": 0, "fixed": 7},
        {
            "a": Dimension("linear", 2, 4),
            "b": Dimension("log", 0.001, 10),
            "c": Dimension("integer", 1, 3),
            "d": Dimension("categorical", choices=("x", None, 2)),
        },
    )
    assert space.decode(-np.ones(4)) == {"a": 2, "b": 0.001, "c": 1, "d": "x", "fixed": 7}
    assert space.centre == {"a": 3, "b": 0.1, "c": 2, "d": None, "fixed": 7}
    assert space.decode(np.ones(4)) == {"a": 4, "b": 10, "c": 3, "d": 2, "fixed": 7}


def test_default_written_as_integer_decodes_to_same_trial():
    space = Space({"decay": 5}, {"decay": Dimension("log", 0.4, 16)})
    assert Trial(0, space.decode(space.encode({}))).key == Trial(0, space.defaults).key


def test_encoding_by_hand():
    assert Dimension("linear", 2, 4).encode(3.5) == 0.5
    assert Dimension("log", 0.001, 10).encode(0.01) == pytest.approx(-0.5)
    assert Dimension("log", 0.001, 10).encode(0) == -1
    assert Dimension("integer", 1, 4).encode(4) == 0.75
    assert [Dimension("categorical", choices=("x", None)).encode(v) for v in (None, 7)] == [0.5, 0]


def test_integers_are_equally_likely():
    values = [Dimension("integer", -1, 2).decode(x) for x in np.linspace(-1, 1, 400)]
    assert Counter(values) == {-1: 100, 0: 100, 1: 100, 2: 100}


@given(
    st.floats(-1, 1),
    st.floats(1e-9, 1e3),
    st.floats(1.001, 1e6),
    st.sampled_from(["linear", "log"]),
)
def test_values_stay_in_range(x, low, ratio, kind):
    assert low <= Dimension(kind, low, low * ratio).decode(x) <= low * ratio


@pytest.mark.parametrize(
    ("losses", "rates", "status"),
    [
        ([1.0, math.nan], [1, 1], "diverged"),
        ([500.0], [1], "diverged"),
        ([1.0] * 4, [1] * 4, None),
        ([1.0] * 5, [1] * 5, "stalled"),
        ([3.0, 1, 1, 1, 1], [1] * 5, "stalled"),
        ([1.0, 1, 1, 1, 0.98], [1] * 5, None),
        ([1.0, 0.8, 0.6, 0.5, 1.2], [1] * 5, None),
        ([0.9, 0.8], [1, 1e-5], "decayed"),
    ],
)
def test_early_stopping_status(losses, rates, status):
    curve = {"loss": losses, "learning_rate": rates}
    assert (EarlyStopping(1.0)(curve, 10) or [None])[0] == status
    assert bool(EarlyStopping(1.0, enabled=False)(curve, 10)) == (status == "diverged")


def test_loss_breaks_ties_and_failures_rank_last():
    trials = [Trial(0, {}), Trial(1, {}, 0.5, loss=0.9), Trial(2, {}, 0.5, loss=0.8)]
    assert select_best_trial(trials).trial == 2
    assert select_best_trial([*trials, Trial(3, {}, 0.50001, loss=16)]).trial == 3
    assert select_best_trial([Trial(0, {}), Trial(1, {}, 0.0, loss=16)]).trial == 1


@dataclass(frozen=True)
class RecordingModel(Neighbours):
    fits: list = field(default_factory=list)
    error: Exception | None = None
    collapses_on: int = 0

    def fit(self, params, task, should_stop):
        self.fits.append(params)
        if self.error:
            raise self.error
        if len(task.train) == self.collapses_on:
            task = replace(task, train=task.train.select(np.arange(1)))
        return super().fit(params, task, should_stop)


def make_objective(model):
    images = np.random.default_rng(0).integers(0, 255, (40, 24, 24, 1), np.uint8)
    examples = Examples(images, np.arange(40) % 2)
    train = examples.select(np.arange(25))
    validation = examples.select(np.arange(25, 40))
    return Objective(adapt_plug_in(model, Model), (Task(train, validation, 2, Augment(), 0),))


@pytest.fixture
def journal(tmp_path):
    return JournalFile(tmp_path / "trials.jsonl")


def run_test_search(journal, model, space=WIDE, budget=13, optimizer=None, seed=0):
    runner = TrialRunner(make_objective(model), InlineWorkers(), journal, synthetic=True)
    run_search(optimizer or Iwoa(), space, SearchSettings(budget, 4), seed, runner, Progress())
    return [replace(trial, seconds=0) for trial in journal.read()]


@pytest.mark.parametrize("budget", [1, 3, 4, 13])
def test_the_budget_is_exact(journal, budget):
    trials = run_test_search(journal, Neighbours(), budget=budget)
    assert [trial.trial for trial in trials] == list(range(budget))
    assert [trial.generation for trial in trials] == ([0] * 4 + [1] * 8 + [2])[:budget]


def test_a_repeat_spends_budget_and_is_not_trained(journal):
    model = RecordingModel()
    trials = run_test_search(
        journal, model, Space(DEFAULTS, {"coarseness": Dimension("integer", 1, 2)})
    )
    assert len(model.fits) == 2
    assert Counter(trial.status for trial in trials) == {"complete": 2, "cached": 11}
    assert all(t.score == trials[t.same_as].score for t in trials if t.status == "cached")


def test_impossible_candidate_is_never_selected(journal):
    space = Space(DEFAULTS, {"sharpness": Dimension("linear", -9, 9)})
    trials = run_test_search(journal, Neighbours(), space, optimizer=RandomSearch())
    refused = [trial for trial in trials if trial.params["sharpness"] <= 0]
    assert {(t.status, t.reason) for t in refused} == {("impossible", "sharpness must be positive")}
    assert select_best_trial(trials) not in refused


def test_error_lists_reasons_when_all_trials_fail(journal):
    with pytest.raises(UserError, match=r"All 13 trials failed: failed, RuntimeError: no luck"):
        run_test_search(journal, RecordingModel(error=RuntimeError("no luck")))


def test_full_disk_is_not_recorded_as_failed_trial(journal):
    with pytest.raises(OSError, match="No space"):
        run_test_search(journal, RecordingModel(error=OSError(28, "No space left on device")))
    assert journal.read() == []


def test_bayes_tries_the_defaults_and_the_centre_first(journal):
    trials = run_test_search(journal, Neighbours(), optimizer=Bayes())
    assert [trial.params["sharpness"] for trial in trials[:2]] == [5, 10]


def test_bayes_starts_trials_before_it_waits_for_one(journal):
    events = []

    class RecordingRunner(TrialRunner):
        def submit_trials(self, batch):
            events.append("+")
            super().submit_trials(batch)

        def wait_for_trial(self, index):
            events.append("-")
            return super().wait_for_trial(index)

    runner = RecordingRunner(make_objective(Neighbours()), InlineWorkers(), journal, synthetic=True)
    run_search(Bayes(ahead=2), WIDE, SearchSettings(5, 4), 0, runner, Progress())
    assert "".join(events) == "+++-+-+---"


@pytest.mark.parametrize("optimizer", [Iwoa(), Bayes()], ids=["iwoa", "bayes"])
def test_truncated_journal_resumes_to_same_trials(journal, optimizer):
    expected = run_test_search(journal, Neighbours(), optimizer=optimizer)
    content = journal.path.read_bytes()
    first_end = content.index(b"\n")
    for cut in [*range(0, len(content), 173), first_end, first_end + 1, len(content) - 1]:
        journal.path.write_bytes(content[:cut])
        model, kept = RecordingModel(), content[:cut].count(b"\n")
        assert run_test_search(journal, model, optimizer=optimizer) == expected
        assert len(model.fits) == sum(trial.status != "cached" for trial in expected[kept:])


def test_a_journal_of_another_search_is_refused(journal):
    run_test_search(journal, Neighbours())
    with pytest.raises(UserError, match="does not propose what trial 0"):
        run_test_search(journal, Neighbours(), seed=1)


def test_damaged_line_is_reported_and_preserved(journal):
    run_test_search(journal, Neighbours())
    damaged = journal.path.read_text().replace('"trial": 2,', "oops")
    journal.path.write_text(damaged)
    with pytest.raises(UserError, match="Line 3 of"):
        run_test_search(journal, Neighbours())
    assert journal.path.read_text() == damaged


def test_a_refit_that_collapses_falls_back_on_the_trials_model():
    trial = Trial(0, DEFAULTS, accuracy=0.9)
    assert make_objective(RecordingModel()).refit(trial).trained_on == "train+validation"
    refit = make_objective(RecordingModel(collapses_on=40)).refit(trial)
    assert (refit.trained_on, list(refit.files)) == ("train", ["memory.npz"])
    assert refit.note == "it scored only 46.7% on the validation images"


def test_the_fallback_is_the_trials_own_model_also_on_a_subset():
    class StableOnFew(RecordingModel):
        def fit(self, params, task, should_stop):
            self.fits.append(len(task.train))
            task = task if len(task.train) < 20 else replace(task, train=task.train.select([0]))
            return Neighbours.fit(self, params, task, should_stop)

    model = StableOnFew()
    objective = replace(make_objective(model), subset=10)
    assert objective.refit(Trial(0, DEFAULTS, accuracy=0.9)).trained_on == "train"
    assert model.fits == [40, 10]


def test_a_baseline_that_the_search_tried_is_not_trained_again(journal):
    known = [Trial(7, DEFAULTS, score=0.25, loss=1, status=TrialStatus.COMPLETE, position=[0.5])]
    model = RecordingModel()
    runner = TrialRunner(make_objective(model), InlineWorkers(), journal, True, known)
    other = DEFAULTS | {"sharpness": 3}
    first, second = runner.run_trials([Trial(0, DEFAULTS), Trial(1, other)])
    assert (first.trial, first.score, second.status, model.fits) == (0, 0.25, "complete", [other])


def test_a_default_that_is_no_choice_starts_from_the_nearest():
    batch = Dimension("categorical", choices=(32, 64, 128))
    assert [batch.decode(batch.encode(size)) for size in (15, 64, 500)] == [32, 64, 128]
