import itertools
import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from helpers import (
    PLUG_INS,
    ROOT,
    TOY,
    compose_config,
    plan_run,
    read_outcome,
    run_command,
    run_inline,
)
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from fer_lab.cli.arguments import quote_for_hydra
from fer_lab.cli.config import read_settings
from fer_lab.cli.terminal import Terminal
from fer_lab.io.tables import read_table

FIGURES = "augmentations confusion convergence crops curves mistakes occlusion parameters"


def test_main_job_writes_report_once(tmp_path):
    job = ["experiment=iwoa_cnn_dogs", "scale=smoke"]
    output = run_command(*job, "workers=2", plug_ins=None)
    [directory] = (tmp_path / "results/iwoa_cnn_dogs").iterdir()
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
    assert not re.search("tensorflow|absl|cuda|onednn|warning", output, re.IGNORECASE)
    assert "width 0.125 (paper: 1.0)" in output
    assert output.rstrip().endswith("experiment=best data.root=my_dogs")

    metrics = json.loads((directory / "metrics.json").read_text())
    rows = read_table(directory / "predictions.csv")
    tested = [row["path"] for row in read_table(directory / "split.csv") if row["part"] == "test"]
    assert [row["path"] for row in rows] == tested
    correct_count = sum(row["label"] == row["predicted"] for row in rows)
    assert metrics["test"]["accuracy"] == correct_count / len(rows)
    assert metrics["test"]["majority_baseline"] == 0.2
    assert metrics["defaults"]["params"]["learning_rate"] == 0.05
    assert len(read_outcome(directory)[0]) == 6
    for suffix in ("png", "pdf"):
        assert (
            sorted(path.stem for path in directory.glob(f"figures/*.{suffix}")) == FIGURES.split()
        )
    names = "report.html metrics.json config.yaml split.csv predictions.csv trials.jsonl".split()
    for name in names:
        assert "synthetic" in (directory / name).read_text().lower()
    assert not re.search(r"""(src|href)=["'](?!data:)""", (directory / "report.html").read_text())

    written = (directory / "report.html").stat().st_mtime_ns
    assert "already finished" in run_command(*job, plug_ins=None)
    assert (directory / "report.html").stat().st_mtime_ns == written
    assert "seed cannot change" in run_command("--config-path", directory, "seed=1", status=1)


@pytest.mark.slow
def test_recorded_config_repeats_main_job_on_one_worker(tmp_path):
    run_command("experiment=iwoa_cnn_dogs", "scale=smoke", "workers=2", "out=run", plug_ins=None)
    run_command("--config-path", tmp_path / "run", "workers=1", "out=again", plug_ins=None)
    assert read_outcome(tmp_path / "again") == read_outcome(tmp_path / "run")


def test_special_characters_in_names_stay_text(dogs, tmp_path):
    names = ["<script>alert(1)", "=1+1", r"$\nope$ 犬", "[bold]path", "NA"]
    for directory, name in zip(sorted(dogs.iterdir()), names, strict=True):
        directory.rename(dogs / name)
    (dogs / "NA/<b>\x1b[2J.png").touch()
    root = dogs.rename(tmp_path / "Hündchen (1), [it's] ${x}")
    output = run_command("data=folder", f"data.root={root.name}", "crop=none", *TOY, "out=2024")
    page = (tmp_path / "2024/report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page
    assert "\x1b" not in output
    assert {row["label"] for row in read_table(tmp_path / "2024/predictions.csv")} == set(names)
    assert "\n=" not in (tmp_path / "2024/split.csv").read_text()
    assert OmegaConf.load(tmp_path / "2024/config.yaml").data.root == str(root)


@given(st.text(" aé1,()[]{}$\\'=:*+", min_size=1).filter(lambda text: text[0] != "'"))
def test_any_path_reaches_the_config_as_typed(text):
    override = OverridesParser.create().parse_override(
        quote_for_hydra(f"out={text}", sweeping=True)
    )
    assert OmegaConf.create({"out": override.value()}).out == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serch.budget=3", "There is no setting serch.budget. Did you mean search.budget?"),
        ("+model.epoch=3", "There is no setting model.epoch. Did you mean model.epochs?"),
        ("optimiser=random", "Did you mean optimizer?"),
        ("optimizer=iwao", "There is no optimizer=iwao. Choose from: "),
        ("data=folder", "data.root needs a value"),
        ("data=folder data.root=nowhere", "there is no directory"),
        ("data.root=dogs", "Set data=folder"),
        ("search.budget=0", "search.budget=0: Input should be greater than or equal to 1"),
        ("model.epochs=many", "model.epochs=many: Input should be a valid integer"),
        (
            "model=slim_vgg model.space.decay.low=2",
            "model.space.decay: low (2.0) must be below high (0.99)",
        ),
        (
            "model=slim_vgg model.params.keep_probability=0",
            "keep_probability is 0 and must be above 0",
        ),
        ("optimizer=null", "Did you mean optimizer=none?"),
        ("split=5", "split holds keys"),
        ("model.params.learning_rate=inf", "must be finite"),
        ("split.folds=subjects", "or Input should be 'subject'"),
        ("experiment=benchmark_functions search.budget=9", "benchmark.iterations"),
        ("seed=0,1", "Add -m"),
        ("smoke", "Write key=value"),
        ("split.from=nowhere", "split.from takes the directory of an earlier run"),
    ],
)
def test_invalid_setting_prints_one_line_and_writes_nothing(tmp_path, arguments, message):
    output = run_command(*arguments.split(), status=1)
    assert message in output
    assert len(output.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_start_up_imports_nothing_heavy():
    heavy = "{'tensorflow', 'keras', 'sklearn', 'scipy', 'pandas', 'matplotlib', 'onnxruntime'}"
    code = f"import sys, fer_lab.run, fer_lab.models.slim_vgg; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def list_options(group):
    return [f"{group}={path.stem}" for path in (ROOT / "configs" / group).glob("*.yaml")]


@pytest.mark.slow
def test_every_option_composes():
    groups = [path.name for path in (ROOT / "configs").iterdir() if list(path.glob("*.yaml"))]
    singles = [(option,) for group in groups for option in list_options(group)]
    own_data_options = {"data=folder", "data=table", "experiment=best", "experiment=compact_cnn"}
    for choice in [*singles, *itertools.product(list_options("model"), list_options("scale"))]:
        needs_root = own_data_options & set(choice)
        config = compose_config(*choice, *(["data.root=x"] if needs_root else []))
        settings = read_settings(config)
        for group, name in (option.split("=") for option in choice):
            if group not in ("augment", "tuning"):  # their files have no name key
                assert settings.names.get(group, config[group]) == name


def test_plug_ins_run_and_an_edit_makes_a_new_run(tmp_path):
    mine = shutil.copytree(PLUG_INS, tmp_path / "my plug-ins")
    job = ["data=stripes", "optimizer=climber", *TOY, "out=run"]
    assert "Test accuracy 100.0%" in run_command(*job, plug_ins=mine)
    source = mine / "toy_plug_ins.py"
    source.write_text(source.read_text().replace("costs.argmin()", "costs.argmax()"))
    assert "optimizer.source.toy_plug_ins differs" in run_command(*job, plug_ins=mine, status=1)
    (mine / "optimizer/iwoa.yaml").touch()
    assert "has a built-in's name" in run_command(*job, plug_ins=mine, status=1)


def test_a_dry_run_writes_no_run(tmp_path):
    assert re.search(
        r"about \d+ (h|days)",
        run_command("model=slim_vgg", "scale=paper", "dry_run=true", "workers=2"),
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_figures_can_be_left_out_and_drawn_later_without_a_new_search():
    directory = run_inline(*TOY, "figures=false", "out=run")
    assert "<img" not in directory.report.read_text() and not directory.figures.exists()
    trials, metrics = directory.trials.path.read_bytes(), directory.read_metrics()
    assert plan_run(*TOY, "figures=false", "out=run").is_finished
    run_inline(*TOY, "out=run")
    assert (directory.figures / "occlusion.png").exists() and "<img" in directory.report.read_text()
    assert (directory.trials.path.read_bytes(), directory.read_metrics()) == (trials, metrics)


def test_remaining_time_is_weighted_by_cost(monkeypatch, capsys):
    clock = iter([0, 60, 75, 80])
    monkeypatch.setattr("fer_lab.cli.terminal.time", SimpleNamespace(monotonic=clock.__next__))
    list(Terminal().track("abc", "Runs", 3, costs=[12, 3, 1]))
    predicted = ["Runs 1/3, 20 s left", "Runs 2/3, 5 s left", "Runs 3/3, took 80 s"]
    assert capsys.readouterr().out.splitlines() == predicted


def test_remaining_time_is_limited_by_timeout(monkeypatch, capsys):
    clock = iter([0, 40, 110])
    monkeypatch.setattr("fer_lab.cli.terminal.time", SimpleNamespace(monotonic=clock.__next__))
    with Terminal().count_steps("Searching", 30, timeout=100) as advance:
        advance("")
        advance("")
    expected = ["Searching 1/30, 60 s left", "Searching 2/30, timeout reached"]
    assert capsys.readouterr().out.splitlines() == expected
