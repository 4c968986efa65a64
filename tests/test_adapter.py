"""Duck-typed plug-ins get the defaults that their interface declares."""

import pickle
from dataclasses import dataclass, replace

import pytest
from helpers import TOY, plan_run, run_inline
from toy_plug_ins import Climber, Neighbours

from fer_lab import registry
from fer_lab.adapter import adapt_plug_in, unwrap_plug_in
from fer_lab.components import INTERFACES
from fer_lab.errors import ConfigError
from fer_lab.models.base import Stop
from fer_lab.optimizers import Optimizer


class PipelinedClimber(Climber):
    ahead = 3


class BrokenClimber(Climber):
    @property
    def ahead(self):
        return self.misspelled


@dataclass(frozen=True)
class IncompleteModel:
    pause: float = 0.0
    crash_above: float | None = None


def test_defaults_fill_absent_members_and_read_present_ones():
    assert adapt_plug_in(Climber(), Optimizer).count_concurrent_trials(population=10) == 10
    assert adapt_plug_in(PipelinedClimber(), Optimizer).count_concurrent_trials(population=10) == 4


def test_adapter_pickles_and_compares_as_its_plug_in():
    adapted = pickle.loads(pickle.dumps(adapt_plug_in(Climber(0.7), Optimizer)))
    assert unwrap_plug_in(adapted) == Climber(0.7)
    assert adapted == adapt_plug_in(Climber(0.7), Optimizer) != adapt_plug_in(Climber(), Optimizer)


def test_error_in_plug_in_property_is_not_replaced_by_default():
    with pytest.raises(AttributeError, match="misspelled"):
        _ = adapt_plug_in(BrokenClimber(), Optimizer).ahead


def test_members_of_delegating_plug_in_are_not_replaced_by_defaults():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(PipelinedClimber(), name)

    adapted = adapt_plug_in(Wrapper(), Optimizer)
    assert (adapted.ahead, adapted.evaluations_per_agent) == (3, 1)


def test_subclass_may_declare_optional_member_as_field():
    @dataclass(frozen=True)
    class Pipelined(Optimizer):
        ahead: int
        propose = Climber.propose

    assert Pipelined(ahead=2).count_concurrent_trials(population=10) == 3


@dataclass(frozen=True)
class UnconventionalModel(Neighbours):
    """Takes a list parameter, modifies its parameters, and stops under a status of its own."""

    def fit(self, params, task, should_stop):
        assert params.pop("layers") == [64, 32]
        fit = super().fit(params, task, should_stop)
        return replace(fit, stop=Stop("converged", "the loss is flat"))


def test_unconventional_plug_in_model_finishes(no_report):
    overrides = ["model._target_=test_adapter.UnconventionalModel", "+model.params.layers=[64,32]"]
    directory = run_inline(*TOY, "data=stripes", "figures=false", *overrides)
    trial = directory.trials.read()[0]
    assert (trial.status, trial.reason, trial.score) == ("stopped", "the loss is flat", 1)
    assert directory.read_manifest()["params"]["layers"] == [64, 32]
    assert directory.read_metrics()["test"]["accuracy"] == 1


def test_missing_required_members_are_named():
    with pytest.raises(ConfigError, match="model: IncompleteModel lacks fit, input, load"):
        plan_run(*TOY, "model._target_=test_adapter.IncompleteModel")


@pytest.mark.parametrize("group", [*INTERFACES, "settings"])
def test_registered_names_and_classes_map_to_each_other(group):
    for name in registry.list_registered_names(group):
        assert registry.get_component_name(registry.get_registered_class(group, name)) == name
