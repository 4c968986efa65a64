import importlib
import json
import shutil
from dataclasses import dataclass

import pytest
from helpers import TOY, plan_run, read_outcome, run_inline
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fer_lab.errors import UserError
from fer_lab.execution import InlineWorkers
from fer_lab.io.files import make_partial_path
from fer_lab.io.tables import read_table, write_table
from fer_lab.pipeline.stages import run_stages
from fer_lab.plug_ins import hash_plug_in_sources
from fer_lab.progress import Progress
from fer_lab.runs.identity import Identity
from fer_lab.runs.split_file import read_assignments
from fer_lab.search.objective import Objective

pytestmark = pytest.mark.usefixtures("no_report")
DIRECTORY_JOB = ["data=folder", "data.root=dogs", "crop=none", *TOY]


def test_identity_covers_settings_and_content_but_not_paths(dogs, tmp_path):
    def digest(*overrides):
        return plan_run(*DIRECTORY_JOB, *overrides).identity.digest

    shutil.copytree(dogs, tmp_path / "moved")
    assert digest() == digest(
        "data.root=moved", "workers=7", "out=x", "executor.timeout=9", "cache=c"
    )
    changes = (
        "seed=1 split.seed=1 protocol=paper optimizer=random optimizer.ahead=1 augment.flip=false"
    )
    changes += (
        " search.budget=7 model.params.sharpness=2 model.space.sharpness.high=9 model.pause=1"
    )
    digests = [digest(), *map(digest, changes.split())]
    image = dogs / "sad/synthetic_dog_00001.png"
    shutil.copy(dogs / "sad/synthetic_dog_00002.png", image)
    digests.append(digest())
    image = image.rename(dogs / "happy/other.png")
    digests.append(digest())
    image.unlink()
    digests.append(digest())
    assert len(set(digests)) == len(digests)


def test_new_option_at_default_keeps_digest():
    def make_model_class(**fields):
        annotations = dict.fromkeys(fields, int)
        return dataclass(type("Model", (), {"__annotations__": annotations, **fields}))

    old, new = make_model_class(width=1), make_model_class(width=1, added=0)
    assert (
        Identity.from_settings({"m": old(2)}).digest == Identity.from_settings({"m": new(2)}).digest
    )
    assert (
        Identity.from_settings({"m": old(2)}).digest
        != Identity.from_settings({"m": new(2, added=1)}).digest
    )


def test_another_run_in_out_is_refused_and_fresh_keeps_it(tmp_path):
    first = read_outcome(run_inline(*TOY, "out=run").path)
    with pytest.raises(UserError, match=r"holds another run \(seed was 0, split.seed was 0\)"):
        run_inline(*TOY, "out=run", "seed=1")
    assert read_outcome(run_inline(*TOY, "out=run", "seed=1", "fresh=true").path) != first
    assert read_outcome(tmp_path / "run/.previous/1") == first


def test_directory_with_foreign_files_is_refused(dogs):
    with pytest.raises(UserError, match="holds other files"):
        run_inline(*TOY, "out=dogs", "fresh=true")


def test_bad_data_neither_claims_out_nor_moves_a_run(dogs):
    before = read_outcome(run_inline(*DIRECTORY_JOB, "out=old").path)
    (dogs / "rare").mkdir()
    shutil.copy(dogs / "sad/synthetic_dog_00001.png", dogs / "rare")
    for overrides in (["out=new"], ["out=old", "fresh=true"]):
        with pytest.raises(UserError, match="'rare' is too small"):
            run_inline(*DIRECTORY_JOB, *overrides)
    shutil.rmtree(dogs / "rare")
    assert (
        read_outcome(run_inline(*DIRECTORY_JOB, "out=new").path)
        == read_outcome(dogs.parent / "old")
        == before
    )


def test_run_interrupted_at_any_stage_gives_same_result():
    directory = run_inline(*TOY)
    expected = read_outcome(directory.path)
    newest_first = "metrics.json pictures.npz predictions.csv baselines.jsonl baselines model"
    names = [*newest_first.split(), "trials.jsonl", "split.csv", "config.yaml"]
    for count in range(len(names) + 1):
        for path in (directory.path / name for name in ["report.html", *names[:count]]):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        make_partial_path(directory.path).mkdir()
        assert read_outcome(run_inline(*TOY).path) == expected
        assert not list(directory.path.glob(".partial*"))


def test_a_winner_that_is_a_baseline_is_refitted_once(monkeypatch):
    refitted, refit = [], Objective.refit
    monkeypatch.setattr(Objective, "refit", lambda *a: refitted.append(a[1].params) or refit(*a))
    directory = run_inline(
        *TOY, "optimizer=bayes", "search.budget=2", "search.ensemble_size=1"
    )  # the defaults and the centre
    assert len(refitted) == 2
    assert all(directory.get_model_path(name).exists() for name in ("best", "defaults", "centre"))


def test_a_resumed_run_keeps_its_split(monkeypatch):
    directory = run_inline(*TOY)
    expected = read_outcome(directory.path)
    directory.report.unlink()
    monkeypatch.setattr("fer_lab.data.splitting.assignment.assign_splits", None)
    assert read_outcome(run_inline(*TOY).path) == expected


def test_a_damaged_cache_entry_is_made_again(tmp_path):
    expected = read_outcome(run_inline(*TOY, "cache=c", "out=a").path)
    entries = list((tmp_path / "c").rglob("*.pack"))
    assert len(entries) >= 2
    for number, entry in enumerate(entries):
        entry.write_bytes(entry.read_bytes()[:-1] if number % 2 else b"")
    assert read_outcome(run_inline(*TOY, "cache=c", "out=b").path) == expected


def test_a_newer_format_asks_for_an_upgrade():
    record = run_inline(*TOY, "out=run").path / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match=r"format 99\. Upgrade"):
        run_inline(*TOY, "out=run")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("'=+-@\t\r\n,\" a1é", min_size=1))
def test_text_survives_a_table(tmp_path, text):
    write_table(tmp_path / "t.csv", [{"name": text}])
    assert read_table(tmp_path / "t.csv") == [{"name": text}]


def test_formulas_are_not_written_as_formulas(tmp_path):
    write_table(tmp_path / "t.csv", [{"a": "=1+1", "b": "@x", "c": "-1", "d": -2.5, "e": "-1+2"}])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,'@x,-1,-2.5,'-1+2"


def test_a_plug_ins_identity_covers_what_it_imports(tmp_path, monkeypatch):
    (tmp_path / "own_moves").mkdir()
    sources = {
        "own_swarm.py": "from own_step import STEP\nclass Swarm:\n def f(s): import own_moves.dive",
        "own_step.py": "STEP = 1",
        "own_moves/dive.py": "from . import depth",
        "own_moves/depth.py": "",
        "unrelated.py": "",
    }
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    digests = hash_plug_in_sources(importlib.import_module("own_swarm").Swarm())
    assert set(digests) == {"own_swarm", "own_step", "own_moves/dive", "own_moves/depth"}


def test_image_modified_during_run_is_not_cached(dogs):
    plan = plan_run(*DIRECTORY_JOB, "cache=c")
    shutil.copy(dogs / "sad/synthetic_dog_00002.png", dogs / "sad/synthetic_dog_00001.png")
    with pytest.raises(UserError, match=r"00001\.png changed during the run"):
        run_stages(plan, InlineWorkers(), Progress())


@pytest.mark.parametrize(
    "text",
    [
        "path,part,assigned\na.png,test,train\nb.png,skipped,train\nc.png,skipped,\n",
        "\ufeffMy split\r\nPath;Part\r\na.png;Test\r\n;\r\nb.png;train\r\n",
        "part\t path\ntest\t a.png\n  \ntrain\t b.png",
    ],
)
def test_a_split_edited_in_a_spreadsheet_is_read(tmp_path, text):
    (tmp_path / "split.csv").write_bytes(text.encode())
    assert read_assignments(tmp_path / "split.csv") == {"a.png": "test", "b.png": "train"}


def test_limit_keeps_class_fractions_and_smaller_samples():
    small, large, expected = (plan_run(*TOY, f"data.limit={n}").dataset for n in (30, 60, 1000))
    assert [sum(s.label == name for s in small.samples) for name in expected.classes] == [6] * 5
    assert {s.path for s in small.samples} < {s.path for s in large.samples}
    assert expected.digest == plan_run(*TOY).dataset.digest != large.digest
