"""A damaged cache entry is recomputed, and a damaged model file is named."""

import importlib
import shutil
import sys

import numpy as np
import pytest
from helpers import PLUG_INS, ROOT, TOY, draw_scene, read_outcome, run_inline, write_clip

import fer_lab
from fer_lab.data.augmentation import Augment
from fer_lab.data.cache import CacheStep
from fer_lab.data.detections import detect_faces
from fer_lab.data.encoding import Encoding
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.readers.fer2013 import read_rows
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.errors import DamagedFileError
from fer_lab.faces.boxes import InputSpec
from fer_lab.faces.crop import WholeFrame
from fer_lab.training.checkpoint import Checkpoint

RUN_OVERRIDES = [*TOY, "optimizer=none", "figures=false"]
DATASET = Dataset(
    tuple(Sample(str(index), "a", np.full((4, 4), index, np.uint8)) for index in range(6))
)
INDICES = np.arange(6)


def flip_byte(content):
    damaged = bytearray(content)
    damaged[len(content) // 2] ^= 1
    return bytes(damaged)


def truncate_half(content):
    return content[: len(content) // 2]


DAMAGE_FUNCTIONS = {"flipped": flip_byte, "truncated": truncate_half}


def test_pack_damaged_at_any_offset_gives_correct_records(cache):
    step = CacheStep("", lambda image: (image.sum(),), np.dtype([("total", np.int64)]), "total")
    cache.apply_step(step, DATASET, INDICES)
    [pack] = cache.root.rglob("*.pack")
    content = pack.read_bytes()
    for offset in range(0, len(content), 4):
        truncated = content[:offset]
        overwritten = truncated + b"\xff" + content[offset + 1 :]
        for damaged in (truncated, overwritten):
            for path in pack.parent.iterdir():
                path.unlink()
            pack.write_bytes(damaged)
            assert cache.apply_step(step, DATASET, INDICES)[0]["total"].tolist() == list(
                16 * INDICES
            )


def damage_cache(root, damage):
    files = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".json"]
    assert len(files) > 1
    for path in files:
        path.write_bytes(DAMAGE_FUNCTIONS[damage](path.read_bytes()))


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_run_on_damaged_cache_gives_same_result(tmp_path, damage):
    expected = read_outcome(run_inline(*RUN_OVERRIDES, "cache=c", "out=a").path)
    damage_cache(tmp_path / "c", damage)
    assert read_outcome(run_inline(*RUN_OVERRIDES, "cache=c", "out=b").path) == expected


def test_parsed_table_and_key_frames_are_recomputed(tmp_path):
    (tmp_path / "t.csv").write_text(f"emotion,pixels,Usage\n3,{'7 ' * 2304},Training\n")
    (tmp_path / "clips/a").mkdir(parents=True)
    write_clip(tmp_path / "clips/a/x.avi", [draw_scene(0)] * 2, fps=2)
    store = Store(tmp_path, tmp_path / "c")
    read_rows(tmp_path / "t.csv", store.cache)
    expected = DirectoryReader(tmp_path / "clips").read(store).digest
    damage_cache(store.cache, "flipped")
    assert (read_rows(tmp_path / "t.csv", store.cache).pixels == 7).all()
    assert DirectoryReader(tmp_path / "clips").read(store).digest == expected


def test_damaged_checkpoint_restarts_training(tmp_path):
    (tmp_path / "state").write_bytes(b"PK\x03\x04 truncated")
    assert Checkpoint(tmp_path / "state", []).restore() == {}


@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_each_damaged_model_file_is_named(damage):
    run_directory = run_inline(*RUN_OVERRIDES)
    for path in run_directory.get_model_path().iterdir():
        content = path.read_bytes()
        path.write_bytes(DAMAGE_FUNCTIONS[damage](content))
        with pytest.raises(DamagedFileError, match=path.name):
            fer_lab.load(run_directory.path, plug_ins=PLUG_INS)
        path.write_bytes(content)


def test_damaged_network_of_earlier_format_is_named(tmp_path):
    model = shutil.copytree(ROOT / "tests/saved_runs/format_2/model", tmp_path / "model")
    (model / "network.keras").write_bytes(flip_byte((model / "network.keras").read_bytes()))
    with pytest.raises(DamagedFileError, match=r"network\.keras"):
        fer_lab.load(model)


PLUG_IN_SOURCE = """
import numpy as np
from fer_lab.faces.boxes import Box, Face

class Encoder:
    dtype = np.dtype([("value", np.int64)])
    signature = "constant"

    def __call__(self, image, landmarks=None):
        return (VALUE,)

class Detector:
    signature = {"detector": "constant"}

    def __call__(self, image):
        return [Face(Box(0, 0, VALUE, VALUE))]
"""


def test_edited_plug_in_invalidates_cache(cache, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for value in (2, 3):
        (tmp_path / "edited_plug_in.py").write_text(PLUG_IN_SOURCE.replace("VALUE", str(value)))
        monkeypatch.delitem(sys.modules, "edited_plug_in", raising=False)
        module = importlib.import_module("edited_plug_in")
        assert detect_faces(DATASET, module.Detector(), cache).faces[0].box.right == value
        detections = detect_faces(DATASET, WholeFrame(), cache)
        encoding = Encoding(module.Encoder(), InputSpec(4))
        assert (
            encoding.encode_samples(detections, INDICES, Augment(), range(1))[0]["value"] == value
        ).all()
