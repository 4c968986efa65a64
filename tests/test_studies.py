import csv
import os
import shlex
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from helpers import ROOT, finish_command, run_command

from fer_lab.cli.study_request import read_request
from fer_lab.errors import UserError
from fer_lab.reproduction import tables
from fer_lab.reproduction.study import SCALES, Artifact

STUDY_DIRECTORY = ROOT / "experiments"
STUDY_NAMES = ["ebagging", "ferc", "improved_vgg", "iwoa_cnn", "ngo_bilstm"]
CUSTOM_STUDY = {
    "title": "<b>Mine</b>",
    "data": {"dogs": {"paper": ["dog_emotion"], "drawn": "drawn_dogs", "crop": "none"}},
    "steps": {
        "svm": {
            "data": "dogs",
            "seeds": {"smoke": 2, "quick": 1, "paper": 1},
            "settings": ["model=hog_svm optimizer=none augment=none"],
            "vary": {"cell": {6: "model.params.cell=6", 8: ""}},
        },
        "backbone": {
            "data": "dogs",
            "settings": ["model=pretrained model.backbone=absent/model"],
        },
    },
    "exhibits": {
        "table-1": {"title": "T", "draw": "scores", "steps": ["svm"], "by": ["cell"]},
        "figure-1": {"title": "F", "draw": "lines", "steps": ["svm"], "by": ["cell"]},
        "figure-2": {"title": "G", "draw": "crop_steps", "steps": ["svm"]},
        "table-2": {"title": "U", "draw": "scores", "steps": ["backbone"]},
    },
}


def run_reproduce(*arguments, status=0, timeout=400):
    process = subprocess.Popen(
        [sys.executable, ROOT / "scripts/reproduce.py", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": os.path.abspath("hub")},
    )
    return finish_command(process, status, timeout)


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture
def study_file(tmp_path):
    (tmp_path / "custom.yaml").write_text(yaml.safe_dump(CUSTOM_STUDY, sort_keys=False))
    return "custom.yaml"


@pytest.mark.slow
def test_study_runs_resumes_and_reports_skipped_steps(study_file, tmp_path):
    assert "backbone: skipped, as it lacks weights" in run_reproduce(study_file, "scale=smoke")
    study_directory = tmp_path / "results/studies/custom-smoke"
    runs = read_rows(study_directory / "tables/runs.csv")
    [cell_6_row, _] = read_rows(study_directory / "tables/table-1.csv")
    scores = [float(run["Test %"]) for run in runs if run["Run"] == "drawn_dogs, 6"]
    assert cell_6_row["Test accuracy %"] == f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
    assert (len(runs), cell_6_row["Seeds"], cell_6_row["Synthetic data"]) == (4, "2", "yes")
    figures = sorted(
        str(path.relative_to(study_directory)) for path in study_directory.glob("*/*.png")
    )
    assert figures == ["figures/figure-1.png", "photos/figure-2.png"]
    page = (study_directory / "report.html").read_text()
    assert "&lt;b&gt;Mine" in page and "Without backbone: it lacks weights" in page

    modification_times = {
        path: path.stat().st_mtime_ns for path in study_directory.glob("runs/*/metrics.json")
    }
    assert "svm: finished" in run_reproduce(study_file, "scale=smoke")
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    # The table's command reproduces that run, here on two workers.
    output = run_command(*shlex.split(runs[1]["Command"])[3:], "figures=false", "out=alone")
    assert f"Test accuracy {runs[1]['Test %']}%" in output


@pytest.mark.slow
def test_missing_dataset_is_reported_and_not_substituted(study_file, dogs, tmp_path):
    output = run_reproduce(study_file, status=1)
    assert "There is no data for dogs (the paper's: dog_emotion)" in output
    output = run_reproduce(study_file, "dogs=dogs", "dry_run=true")
    assert "dogs: dogs, as you named (the paper's: dog_emotion)" in output
    assert "svm: 2 run(s), up to about" in output
    assert not (tmp_path / "results").exists()
    assert "cats is not a directory, a table or one of" in run_reproduce(
        study_file, "dogs=cats", status=1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["svm"], "There is no study svm. Choose from: all, ebagging"),
        (["ferc", "scale=big"], "There is no scale=big"),
        (["ferc", "data=jaffe"], "named with faces=SET"),
        (["ferc", "only=layer"], "There is no step layer"),
        (["ferc", "seeds=0,1"], "how many seeds"),
        (["ferc", "smoke"], "Cannot read 'smoke'"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(UserError, match=message):
        read_request(arguments[0], arguments[1:], STUDY_DIRECTORY)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": ["none"]}, "takes the step none"),
        ({"by": ["colour"]}, "needs colour, which svm does not vary"),
        ({"draw": "pie"}, "no draw=pie"),
        ({"values": ["unknown"]}, "its values must be among test"),
    ],
)
def test_invalid_artifact_is_rejected_before_any_run(tmp_path, change, message):
    artifacts = {"table-1": CUSTOM_STUDY["exhibits"]["table-1"] | change}
    (tmp_path / "bad.yaml").write_text(yaml.safe_dump(CUSTOM_STUDY | {"exhibits": artifacts}))
    with pytest.raises(UserError, match=message):
        read_request("bad.yaml", [], STUDY_DIRECTORY)


@pytest.mark.parametrize("scale", SCALES)
def test_each_paper_has_a_study_at_every_scale(scale):
    assert list(read_request("all", [f"scale={scale}"], STUDY_DIRECTORY).studies) == STUDY_NAMES


def test_pairwise_tables_match_known_values():
    accuracies = {"a": {"x": [0.9, 0.7], "y": [0.5, 0.5]}, "b": {"x": [0.6, 0.6], "y": [0.5, 0.7]}}
    runs = [
        SimpleNamespace(
            labels={"set": dataset, "method": method}, metrics={"test": {"accuracy": accuracy}}
        )
        for method, accuracies_by_dataset in accuracies.items()
        for dataset, seed_accuracies in accuracies_by_dataset.items()
        for accuracy in seed_accuracies
    ]
    artifact = Artifact("", "", (), across="method")
    assert tables.make_win_table(artifact, runs)[1:] == [["a", "", "2/1/1"], ["b", "1/1/2", ""]]
    # a over b: 20/40 on x and 50/40 on y. b over a: 40/20 and 40/50.
    assert tables.make_error_ratio_table(artifact, runs)[1:] == [["a", "", "88"], ["b", "140", ""]]


@pytest.mark.slow
def test_every_study_runs_offline_at_smoke(tmp_path):
    output = run_reproduce("all", "scale=smoke", timeout=1500)
    skipped = [line.split(":")[0].strip() for line in output.splitlines() if ": skipped" in line]
    assert skipped == ["resnet", "optimizers"]
    for name, study in read_request("all", ["scale=smoke"], STUDY_DIRECTORY).studies.items():
        stems = {path.stem for path in tmp_path.glob(f"results/studies/{name}-smoke/*/*.*")}
        expected_stems = {
            stem for stem, artifact in study.exhibits.items() if set(artifact.steps) - set(skipped)
        }
        assert stems == expected_stems | {"runs"}
