"""Trials that go to a worker as a population, with a model that needs no Keras."""

import pytest
from helpers import TOY, read_outcome, run_inline
from toy_plug_ins import Neighbours

pytestmark = pytest.mark.usefixtures("no_report")
JOB = [*TOY, "optimizer=random", "search.population=13", "search.budget=19", "search.folds=2"]
JOB += ["search.baselines=false", "search.initial_points=[]"]


@pytest.fixture
def population_sizes(monkeypatch):
    """Lets the model train populations, last candidate first, and lists their sizes."""
    sizes = []

    def fit_population(model, candidates, task, should_stop):
        sizes.append(len(candidates))
        for index in reversed(range(len(candidates))):
            yield index, model.fit(candidates[index], task, should_stop)

    monkeypatch.setattr(Neighbours, "supports_population", True, raising=False)
    monkeypatch.setattr(Neighbours, "fit_population", fit_population, raising=False)
    return sizes


def run_on_back_end(monkeypatch, backend):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    return read_outcome(run_inline(*JOB, f"out={backend}").path)[0]


def test_populations_give_the_trials_of_serial_training(population_sizes, monkeypatch):
    expected = run_on_back_end(monkeypatch, "tensorflow")
    assert population_sizes == []
    assert run_on_back_end(monkeypatch, "jax") == expected
    assert population_sizes == [10, 10, 6, 6]  # once per fold; the other three train alone


def test_error_in_a_population_fails_only_its_candidate(population_sizes, monkeypatch):
    original_fit = Neighbours.fit

    def fit(model, params, task, should_stop):
        if params["coarseness"] == 4:
            raise ValueError("too coarse")
        return original_fit(model, params, task, should_stop)

    monkeypatch.setattr(Neighbours, "fit", fit)
    trials = run_on_back_end(monkeypatch, "jax")
    outcomes = {(trial["params"]["coarseness"] == 4, trial["status"]) for trial in trials}
    assert population_sizes
    assert outcomes == {(True, "failed"), (False, "complete")}
