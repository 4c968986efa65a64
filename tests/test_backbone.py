"""A backbone's signature, normalization and converted file. The hub is a mock."""

import json
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import ROOT

from fer_lab.data.encoding import encode_images, prepare_encoder
from fer_lab.data.samples import Store
from fer_lab.errors import DataError, MissingFileError, MissingWeightsError, UserError
from fer_lab.features.backbone import Backbone
from fer_lab.inference.saved_model import SavedModel
from fer_lab.io.files import hash_file, hash_value, write_files
from fer_lab.progress import Progress

huggingface_hub = pytest.importorskip("huggingface_hub")
if not find_spec("keras_hub"):  # importing it would load TensorFlow
    pytest.skip("needs the pretrained extra", allow_module_level=True)

LEGACY_MODELS = ROOT / "tests/saved_runs/legacy_models"
REPOSITORY_NAME = "owner/model"
REVISION = "a" * 40
PREPROCESSOR_FILE = "preprocessor_config.json"
DINOV2 = {"model_type": "dinov2", "hidden_size": 16}
VIT = {"model_type": "vit", "hidden_size": 16}
RESNET = {"architecture": "resnet18", "num_features": 16}
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]
CUSTOM_MEAN = [0.3, 0.5, 0.7]
CUSTOM_STD = [0.2, 0.4, 0.3]
CUSTOM_PREPROCESSOR = {"image_mean": CUSTOM_MEAN, "image_std": CUSTOM_STD}


class ExpectedNormalization(NamedTuple):
    """The backbone's input is (pixel * rescale_factor - mean) / std."""

    mean: float | list[float]
    std: float | list[float]
    rescale_factor: float = 1 / 255


IMAGENET = ExpectedNormalization(IMAGENET_MEAN, IMAGENET_STD)
CUSTOM = ExpectedNormalization(CUSTOM_MEAN, CUSTOM_STD)


def write_backbone_files(directory, config, preprocessor=None):
    files = {"config.json": json.dumps(config), "model.safetensors": "weights"}
    if preprocessor is not None:
        files[PREPROCESSOR_FILE] = json.dumps(preprocessor)
    write_files(directory, files)
    return directory


def resolve_backbone(name):
    return Backbone.resolve(str(name), 56, Store.from_environment().weights)


def assert_normalization(backbone, expected):
    pixels = np.array([[0], [100], [255]])
    actual_inputs = (pixels - backbone.normalization.mean) / backbone.normalization.std
    expected_inputs = (pixels * expected.rescale_factor - expected.mean) / expected.std
    expected_inputs = np.broadcast_to(expected_inputs, (3, 3))
    np.testing.assert_allclose(actual_inputs, expected_inputs, rtol=1e-5, atol=1e-5)


class MockHub:
    """A real cache directory that holds the required files, with downloads from `remote`."""

    def __init__(self, directory):
        self.remote = directory / "remote"
        self.cache = directory / "hub"
        self.repository = self.cache / "models--owner--model"
        self.snapshot = self.repository / "snapshots" / REVISION
        self.online = True
        self.request_count = 0

    def publish(self, config, preprocessor=None, cached=True):
        write_backbone_files(self.remote, config, preprocessor)
        write_backbone_files(self.snapshot, config, preprocessor if cached else None)
        write_files(self.repository, {"refs/main": REVISION})

    def download_file(self, name, file_name, revision):
        assert (name, revision) == (REPOSITORY_NAME, REVISION)
        self.request_count += 1
        if not self.online:
            raise huggingface_hub.errors.LocalEntryNotFoundError("offline")
        if not (self.remote / file_name).exists():
            write_files(self.repository, {f".no_exist/{revision}/{file_name}": ""})
            raise huggingface_hub.errors.EntryNotFoundError("404")
        return shutil.copy(self.remote / file_name, self.snapshot)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    mock = MockHub(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(mock.cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.download_file)
    monkeypatch.setenv("FER_LAB_DATA", str(tmp_path / "store"))
    return mock


@pytest.fixture
def stub_conversion(monkeypatch):
    def write_network(command, **options):
        output_path = Path(command[-1])
        write_files(output_path.parent, {output_path.name: "network"})
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr("fer_lab.features.backbone.subprocess.run", write_network)


def save_model(signature):
    """Write and return a model directory that pins the mock hub's revision."""
    manifest = json.loads((LEGACY_MODELS / "pretrained/manifest.json").read_text())
    manifest["model"]["backbone"] = REPOSITORY_NAME
    manifest["encoder"] = signature
    files = {"manifest.json": json.dumps(manifest), "backbone/revision.txt": REVISION}
    write_files(Path("model"), files)
    return Path("model")


def make_legacy_signature(snapshot):
    paths = [snapshot / name for name in ("config.json", PREPROCESSOR_FILE, "model.safetensors")]
    digest = hash_value([hash_file(path) for path in paths if path.exists()])
    return {"encoder": "backbone", "weights": digest, "size": 56}


def open_encoder(directory):
    return SavedModel.open(directory).load_encoder(Store.from_environment(), Progress())


@pytest.mark.parametrize("config", [DINOV2, VIT])
def test_incomplete_cache_changes_neither_signature_nor_normalization(config, hub):
    hub.publish(config, CUSTOM_PREPROCESSOR)
    expected = resolve_backbone(REPOSITORY_NAME).signature
    (hub.snapshot / PREPROCESSOR_FILE).unlink()
    backbone = resolve_backbone(REPOSITORY_NAME)
    assert backbone.signature == expected
    assert_normalization(backbone, CUSTOM)


def test_incomplete_cache_raises_with_file_name_when_offline(hub):
    hub.publish(DINOV2, CUSTOM_PREPROCESSOR, cached=False)
    hub.online = False
    with pytest.raises(MissingWeightsError, match=PREPROCESSOR_FILE):
        resolve_backbone(REPOSITORY_NAME)


@pytest.mark.parametrize(("config", "preprocessor"), [(VIT, CUSTOM_PREPROCESSOR), (RESNET, None)])
def test_complete_cache_needs_no_request(config, preprocessor, hub):
    hub.publish(config, preprocessor)
    resolve_backbone(REPOSITORY_NAME)
    assert hub.request_count == 0


def test_file_absent_from_repository_is_requested_once(hub):
    hub.publish(DINOV2)
    assert (
        resolve_backbone(REPOSITORY_NAME).signature == resolve_backbone(REPOSITORY_NAME).signature
    )
    assert hub.request_count == 1


def test_file_absent_from_cached_listing_is_not_requested(hub):
    tree_cache = pytest.importorskip("huggingface_hub._tree_cache")
    hub.publish(DINOV2)
    listing = {"config.json": tree_cache.TreeCacheEntry(size=1, blob_id="b" * 40)}
    tree_cache.write_tree_cache(str(hub.repository), REVISION, listing)
    assert_normalization(resolve_backbone(REPOSITORY_NAME), IMAGENET)
    assert hub.request_count == 0


def test_signature_depends_on_weights_config_and_resolved_normalization(tmp_path):
    def get_signature(name, config, preprocessor=None):
        return resolve_backbone(
            write_backbone_files(tmp_path / name, config, preprocessor)
        ).signature

    signature = get_signature("default", DINOV2)
    explicit_defaults = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD, "resample": 3}
    assert get_signature("explicit", DINOV2, explicit_defaults) == signature
    assert get_signature("custom", DINOV2, CUSTOM_PREPROCESSOR) != signature
    assert get_signature("deeper", DINOV2 | {"num_hidden_layers": 2}) != signature
    (tmp_path / "default/model.safetensors").write_text("other weights")
    assert resolve_backbone(tmp_path / "default").signature != signature
    custom_path = resolve_backbone(tmp_path / "custom").onnx_path
    assert custom_path != resolve_backbone(tmp_path / "explicit").onnx_path


@pytest.mark.parametrize(
    ("config", "preprocessor", "expected"),
    [
        (VIT, {}, ExpectedNormalization(0.5, 0.5)),
        (VIT, {"image_mean": None, "do_normalize": None}, ExpectedNormalization(0.5, 0.5)),
        (VIT, {"image_mean": 0, "image_std": 0.25}, ExpectedNormalization(0, 0.25)),
        (VIT, CUSTOM_PREPROCESSOR, CUSTOM),
        (VIT, CUSTOM_PREPROCESSOR | {"do_normalize": False}, ExpectedNormalization(0, 1)),
        (
            VIT,
            CUSTOM_PREPROCESSOR | {"do_rescale": False},
            ExpectedNormalization(CUSTOM_MEAN, CUSTOM_STD, 1),
        ),
        (VIT, {"do_rescale": False, "do_normalize": False}, ExpectedNormalization(0, 1, 1)),
        (VIT, {"rescale_factor": 1 / 127.5}, ExpectedNormalization(0.5, 0.5, 1 / 127.5)),
        (DINOV2, None, IMAGENET),
        (DINOV2, CUSTOM_PREPROCESSOR, CUSTOM),
        (RESNET, None, IMAGENET),
        (RESNET | {"pretrained_cfg": {"mean": CUSTOM_MEAN, "std": CUSTOM_STD}}, None, CUSTOM),
        (RESNET | {"mean": CUSTOM_MEAN, "std": CUSTOM_STD}, None, CUSTOM),
    ],
)
def test_normalization_follows_config_files(config, preprocessor, expected, tmp_path):
    directory = write_backbone_files(tmp_path / "backbone", config, preprocessor)
    assert_normalization(resolve_backbone(directory), expected)


@pytest.mark.parametrize(
    "preprocessor",
    [
        None,
        [],
        {"image_std": 0},
        {"image_mean": [1, 2]},
        {"image_mean": "a"},
        {"rescale_factor": 0},
    ],
)
def test_vit_without_valid_preprocessor_config_is_rejected(preprocessor, tmp_path):
    expected_error = MissingFileError if preprocessor is None else DataError
    with pytest.raises(expected_error, match=PREPROCESSOR_FILE):
        resolve_backbone(write_backbone_files(tmp_path / "backbone", VIT, preprocessor))


@pytest.mark.usefixtures("stub_conversion")
def test_saved_model_opens_offline_without_preprocessor_config(hub):
    hub.publish(VIT, CUSTOM_PREPROCESSOR)
    model = save_model(resolve_backbone(REPOSITORY_NAME).signature)
    (hub.snapshot / PREPROCESSOR_FILE).unlink()
    assert_normalization(open_encoder(model), CUSTOM)
    assert hub.request_count == 0


@pytest.mark.usefixtures("stub_conversion")
@pytest.mark.parametrize("cached_in_training", [False, True])
@pytest.mark.parametrize("cached_now", [False, True])
def test_legacy_model_keeps_its_normalization(cached_in_training, cached_now, hub):
    preprocessor = CUSTOM_PREPROCESSOR | {"do_normalize": False}
    hub.publish(VIT, preprocessor, cached_in_training)
    model = save_model(make_legacy_signature(hub.snapshot))
    shutil.rmtree(hub.snapshot)
    hub.publish(VIT, preprocessor, cached_now)
    assert_normalization(open_encoder(model), CUSTOM if cached_in_training else IMAGENET)
    assert hub.request_count == int(cached_in_training and not cached_now)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_saved_model_rejects_changed_weights(is_legacy, hub):
    hub.publish(VIT, CUSTOM_PREPROCESSOR)
    if is_legacy:
        signature = make_legacy_signature(hub.snapshot)
    else:
        signature = resolve_backbone(REPOSITORY_NAME).signature
    (hub.snapshot / "model.safetensors").write_text("other weights")
    with pytest.raises(UserError, match="weights are not those"):
        open_encoder(save_model(signature))


def test_legacy_model_keeps_its_probabilities():
    model = LEGACY_MODELS / "pretrained"
    with np.load(LEGACY_MODELS / "pretrained_expected.npz") as expected:
        records = encode_images(open_encoder(model), expected["images"])
        actual = SavedModel.open(model).load_classifier().predict(records)
        np.testing.assert_allclose(actual, expected["probabilities"], atol=1e-4)


@pytest.mark.usefixtures("stub_conversion")
@pytest.mark.parametrize("content", [b"", b"net", b"netwOrk", None])
def test_damaged_onnx_file_is_converted_again(content, tmp_path):
    backbone = resolve_backbone(write_backbone_files(tmp_path / "backbone", DINOV2))
    prepare_encoder(backbone, Progress())
    assert backbone.ready
    backbone.onnx_path.unlink()
    if content is not None:
        backbone.onnx_path.write_bytes(content)
    prepare_encoder(backbone, Progress())
    assert backbone.onnx_path.read_bytes() == b"network"
