"""`width` is a parameter of the VGGs and of LeNet-5 only where the user names it."""

import weakref

import numpy as np
import pytest
from helpers import compose_config

from fer_lab.cli.config import read_settings
from fer_lab.data.augmentation import Augment
from fer_lab.data.task import Examples, Task
from fer_lab.errors import ConfigError, ImpossibleCandidate

SEARCHED_WIDTH = "+model.space.width={kind: categorical, choices: [0.25, 0.5]}"
parametrize_models = pytest.mark.parametrize(
    "name", ["slim_vgg", "modern_vgg", "vgg16", "improved_vgg16", "lenet5"]
)


def make_task(model):
    images = np.zeros((2, *model.input.shape), np.uint8)
    return Task(Examples(images, np.arange(2)), None, 10, Augment(), seed=0)


@parametrize_models
def test_one_override_makes_width_searchable(name):
    overrides = [f"model={name}", "model.width=0.125"]
    assert "width" not in read_settings(compose_config(*overrides)).space.defaults
    settings = read_settings(compose_config(*overrides, SEARCHED_WIDTH))
    model, space = settings.model, settings.space
    candidates = [space.defaults, *(space.decode(np.full(len(space), x)) for x in (-1.0, 1.0))]
    widths = [model.design(params, make_task(model))[0].width for params in candidates]
    assert widths == [0.125, 0.25, 0.5]
    with pytest.raises(ImpossibleCandidate, match="width is 100"):
        model.check(space.defaults | {"width": 100})


def test_model_without_width_refuses_it():
    with pytest.raises(ConfigError, match=r"model\.space\.width is not in model\.params"):
        read_settings(compose_config("model=bilstm", SEARCHED_WIDTH))


@pytest.mark.xdist_group("tensorflow")
def test_width_scales_every_hidden_layer_of_lenet5():
    settings = read_settings(compose_config("model=lenet5"))
    params = settings.space.defaults | {"width": 2}
    expected = 12 * 26 + 32 * 301 + 240 * 801 + 168 * 241 + 10 * 169
    assert settings.model.count_parameters(params, make_task(settings.model)) == expected


@pytest.mark.xdist_group("tensorflow")
def test_cached_networks_are_evicted_by_their_total_size(monkeypatch):
    from fer_lab.training import state

    monkeypatch.setattr(state, "_cached_states", {})
    monkeypatch.setattr(state, "_MAX_CACHED_PARAMETERS", 400_000)
    settings = read_settings(compose_config("model=lenet5"))
    task = make_task(settings.model)

    def prepare_network(width):
        design = settings.model.design(settings.space.defaults | {"width": width}, task)
        return weakref.ref(state.prepare_training_state(*design, task).trainer.network)

    large = prepare_network(2)  # 243,000 parameters
    small = prepare_network(1)  # 62,000
    assert prepare_network(2)() is large()
    assert prepare_network(1)() is small()
    prepare_network(1.5)  # 140,000
    assert large() is None
    assert prepare_network(1)() is small()
