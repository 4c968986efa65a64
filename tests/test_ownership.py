"""Commands replace or delete only their own unedited output."""

import bz2
import shutil
from functools import partial
from hashlib import sha256
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, TOY, read_outcome, run_command, run_inline

import fer_lab
from fer_lab.errors import UserError
from fer_lab.faces.weights import Download
from fer_lab.inference.config import PredictSettings
from fer_lab.inference.export import export_model
from fer_lab.inference.saved_model import SavedModel
from fer_lab.io.ownership import RECORD_FILE, OutputDirectory
from fer_lab.reproduction import page
from fer_lab.reproduction.study import Artifact, Step, Study

QUICK = [*TOY, "optimizer=none", "figures=false"]
DIRECTORY_JOB = [*QUICK, "data=folder", "data.root=dogs", "crop=none"]


def write_file(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def stage_outputs(files, owner="compare"):
    with OutputDirectory(Path("out"), owner).stage_files(pruned=["figures"]) as staging:
        for name, text in files.items():
            write_file(staging / name, text)


def read_tree(directory="out"):
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {str(f.relative_to(directory)): f.read_text() for f in files if f.name != RECORD_FILE}


def test_only_unedited_output_of_same_command_is_pruned():
    stage_outputs({"figures/old": "1", "figures/edited": "1", "figures/renewed": "1"})
    stage_outputs({"figures/other": "1"}, owner="predict")
    write_file("out/figures/edited")
    write_file("out/figures/foreign")
    stage_outputs({"figures/renewed": "2"})
    assert read_tree() == {
        "figures/edited": "mine",
        "figures/foreign": "mine",
        "figures/other": "1",
        "figures/renewed": "2",
    }


@pytest.mark.parametrize("obstacle", ["edited", "foreign", "other command", "link", "parent"])
def test_conflict_changes_no_file(obstacle):
    stage_outputs({"a": "1"} | ({"tables/b": "1"} if obstacle == "edited" else {}))
    if obstacle == "other command":
        stage_outputs({"tables/b": "1"}, owner="audit")
    elif obstacle == "link":
        Path("out/tables").mkdir()
        Path("out/tables/b").symlink_to(write_file("target", "").absolute())
    else:
        write_file("out/tables" if obstacle == "parent" else "out/tables/b")
    expected = read_tree()
    with pytest.raises(UserError, match="out/tables"):
        stage_outputs({"a": "2", "tables/b": "2"})
    assert read_tree() == expected


def test_output_stays_owned_after_move_and_truncated_record():
    stage_outputs({"a": "1"})
    with Path("out", RECORD_FILE).open("a") as record:
        record.write('\n["compare", "b", "12')
    stage_outputs({"a": "2"})
    assert OutputDirectory(Path("out").rename("moved"), "compare").owns(Path("moved/a"))


@pytest.mark.slow
def test_compare_shares_directory_with_paper():
    run_inline(*QUICK, "out=runs/a")
    own_files = [write_file(f"paper/{name}") for name in ("tables/data.tex", "figures/means-x.pdf")]
    for _ in range(2):
        run_command("runs=runs", "out=paper", module="compare")
    edited = write_file("paper/tables/summary.tex")
    assert "summary.tex would be overwritten" in run_command(
        "runs=absent", "out=paper", module="compare", status=1
    )
    assert {path.read_text() for path in [*own_files, edited]} == {"mine"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "labels.csv"}, "labels.csv would be overwritten"),
        ({"annotated": "marked"}, "00003.png.jpg would be overwritten"),
        (
            {"input": "dogs/sad/synthetic_dog_00001.png", "annotated": "photo.png"},
            "photo.png would",
        ),
        ({"input": "clip.mp4", "annotated": "other.mp4"}, "other.mp4 would"),
        ({"input": "clip.mp4", "plot": "photo.png"}, "photo.png would"),
        ({"input": "clip.mp4", "clips": "labels.csv"}, "labels.csv would"),
    ],
)
def test_predict_checks_every_output_first(dogs, options, message):
    names = "labels.csv photo.png clip.mp4 other.mp4 marked/sad/synthetic_dog_00003.png.jpg"
    for name in names.split():
        write_file(name)
    paths = {"run": "run", "input": "dogs", "out": "new.csv"} | options
    settings = PredictSettings(**{key: Path(path) for key, path in paths.items()})
    with pytest.raises(UserError, match=message):
        settings.check_outputs(settings.list_sources())


def test_predict_repeats_and_stays_out_of_training_data(dogs):
    run_inline(*DIRECTORY_JOB, "out=run")
    job = "run=run", f"input={shutil.copy(dogs / 'sad/synthetic_dog_00001.png', 'new.png')}"
    for _ in range(2):
        run_command(*job, "annotated=marked.png", module="predict")
    output = run_command(*job, "annotated=dogs/sad/marked.png", module="predict", status=1)
    assert "into the training data" in output and not (dogs / "sad/marked.png").exists()


def test_export_keeps_foreign_network():
    saved = SavedModel.open(ROOT / "tests/saved_runs/format_2")
    network = write_file("exported/model.onnx")
    with pytest.raises(UserError, match=r"model\.onnx would be overwritten"):
        export_model(saved, network.parent)


def test_audit_keeps_foreign_and_edited_files(dogs):
    audit = partial(fer_lab.audit_dataset, {"data.root": dogs, "crop": "none", "out": "audit"})

    audit()
    foreign = write_file("audit/figures/setup.png")
    audit()
    assert foreign.read_text() == "mine"
    write_file("audit/figures/balance.pdf")
    with pytest.raises(UserError, match=r"balance\.pdf would be overwritten"):
        audit()


def test_study_keeps_foreign_and_edited_files():
    study = Study("S", {}, {"step": Step()}, {"table-1": Artifact("T", "scores", ("step",))})
    foreign = write_file("study/figures/diagram.pdf")
    for _ in range(2):
        page.write_study(study, page.StudyResults(), Path("study"), [])
    assert foreign.read_text() == "mine"
    write_file("study/tables/table-1.tex")
    with pytest.raises(UserError, match=r"table-1\.tex would be overwritten"):
        page.open_output_directory(study, Path("study"))


def test_run_keeps_foreign_files_when_resumed_or_restarted():
    run_inline(*QUICK, "out=run", "evaluate_test=false")
    names = ["notes.txt", ".partial-draft", "checkpoints/mine", "figures/mine.png"]
    files = [write_file(f"run/{name}") for name in names]
    run_inline(*QUICK, "out=run")
    assert all(path.exists() for path in files)
    run_inline(*QUICK, "out=run", "fresh=true")
    assert files[0].exists() and Path("run/.previous/1/figures/mine.png").exists()


@pytest.mark.parametrize("name", ["split.csv", "config.yaml", "report.html", "figures/crops.pdf"])
def test_resumed_run_refuses_to_overwrite_edit(name):
    run_inline(*QUICK, "out=run", "evaluate_test=false")
    edited = write_file(f"run/{name}")
    with pytest.raises(UserError, match="would be overwritten"):
        run_inline(*QUICK, "out=run")
    assert edited.read_text() == "mine"


def test_cache_does_not_tag_its_parent():
    write_file("thesis/chapter.tex")
    run_inline(*QUICK, "cache=thesis")
    assert sorted(path.name for path in Path("thesis").iterdir()) == [
        "chapter.tex",
        "fer_lab-cache",
    ]
    assert Path("thesis/fer_lab-cache/CACHEDIR.TAG").exists()


def test_resuming_keeps_recorded_versions(monkeypatch):
    directory = run_inline(*QUICK, "evaluate_test=false")
    original = directory.read_config()["versions"]
    monkeypatch.setattr("fer_lab.pipeline.plan.get_package_versions", lambda: {"numpy": "9"})
    config = yaml.safe_load((run_inline(*QUICK).path / "config.yaml").read_text())
    assert (config["versions"], config["resumed_versions"]) == (original, [{"numpy": "9"}])


def test_refusal_after_added_images_gives_working_command(dogs):
    expected = read_outcome(run_inline(*DIRECTORY_JOB, "out=run").path)[1]["predictions.csv"]
    shutil.copy(ROOT / "docs/report.png", dogs / "sad/new.png")
    with pytest.raises(UserError, match=r"split\.from=run out=run-2") as error:
        run_inline(*DIRECTORY_JOB, "out=run")
    advised = str(error.value).splitlines()[1].split()
    actual = run_inline(*DIRECTORY_JOB, "out=run", *advised).predictions.read_text()
    assert all(line.split(",")[0] in actual for line in expected.splitlines())


def test_archive_that_user_downloaded_is_kept(tmp_path):
    (tmp_path / "a.dat.bz2").write_bytes(bz2.compress(b"weights"))
    download = Download("a.dat", "http://127.0.0.1:9/a.dat.bz2", sha256(b"weights").hexdigest())
    assert download.fetch(tmp_path).read_bytes() == b"weights"
    assert (tmp_path / "a.dat.bz2").exists()


def test_predict_stays_out_of_class_directory_of_unknown_dataset(dogs):
    Path("new").mkdir()
    shutil.copy(dogs / "sad/synthetic_dog_00001.png", "new/a.png")
    settings = PredictSettings(Path("run"), Path("new"), Path("a.csv"), annotated=dogs / "sad")
    with pytest.raises(UserError, match="into the training data"):
        settings.protect_training_data(settings.list_sources(), None, ["Sad"])
