"""Sweeps, and `fer_lab.compare`: how runs are found, grouped, tested and reported."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TOY, run_command, run_inline

from fer_lab.errors import DataError, MissingFileError
from fer_lab.evaluation.comparison import CompareSettings, build_comparison
from fer_lab.evaluation.contrasts import FIXED_TEST, RESPLIT_TEST
from fer_lab.io.tables import read_table
from fer_lab.reporting.compare_page import write_comparison
from fer_lab.reporting.compare_text import list_findings
from fer_lab.reporting.tables import Table

pytestmark = pytest.mark.usefixtures("no_report")


def compare_runs(root=Path("results")):
    return build_comparison(CompareSettings(runs=(root,), out=Path("out")))


def read_trial_positions(run_path):
    lines = (run_path / "trials.jsonl").read_text().splitlines()
    return [json.loads(line)["position"] for line in lines]


@pytest.mark.slow
def test_sweep_and_compare_commands_write_one_report(tmp_path):
    sweep = ["-m", *TOY, "optimizer=woa,tpe", "seed=0,1", "out=my runs"]
    dry_run_output = run_command(*sweep, "dry_run=true")
    assert re.search(r"4\. optimizer=tpe seed=1: \d+ s\n4 jobs, up to about", dry_run_output)
    assert list(tmp_path.iterdir()) == []
    assert "fer_lab.compare 'runs=my runs'" in run_command(*sweep)
    assert run_command(*sweep).count("already finished") == 4

    # For one seed, both optimizers have the same split and initial population.
    woa_path = next(tmp_path.glob("my runs/*woa-seed1*"))
    tpe_path = next(tmp_path.glob("my runs/*tpe-seed1*"))
    assert (woa_path / "split.csv").read_text() == (tpe_path / "split.csv").read_text()
    woa_positions = read_trial_positions(woa_path)
    tpe_positions = read_trial_positions(tpe_path)
    assert woa_positions[:2] == tpe_positions[:2]
    assert woa_positions != tpe_positions

    output = run_command("runs=my runs", "out=page", module="compare", plug_ins=None)
    assert "The seeds are too few" in output
    assert "Nadeau and Bengio" in output
    rows = {row["Method"]: row for row in read_table(tmp_path / "page/tables/summary.csv")}
    woa_accuracies = [
        json.loads(path.read_text())["test"]["accuracy"]
        for path in tmp_path.glob("my runs/*woa*/metrics.json")
    ]
    assert float(rows["woa"]["Mean %"]) == pytest.approx(100 * np.mean(woa_accuracies), abs=0.05)
    assert rows["woa"]["Generations"] == "2"
    assert rows["[centre]"]["Runs"] == "2"
    assert {path.suffix for path in tmp_path.glob("page/tables/pairs.*")} == {".csv", ".md", ".tex"}
    assert (tmp_path / "page/report.html").read_text().count("<img") == 3

    output = run_command("runs=my runs", f"out={woa_path}", module="compare", status=1)
    assert "would overwrite" in output


def test_sweep_with_invalid_job_does_not_start(tmp_path):
    assert "search.budget=0" in run_command("-m", *TOY, "search.budget=3,0", status=1)
    assert list(tmp_path.iterdir()) == []


def test_sweep_continues_after_failed_job_and_comparison_excludes_it():
    output = run_command("-m", *TOY, "optimizer=none", "model.crash_above=0,null", status=1)
    assert "1 of 2 jobs failed" in output
    assert "Test accuracy" in output
    [reason] = compare_runs().excluded.values()
    assert reason.startswith("failed: All 1 trials failed")
    assert "worker exited" in reason


@pytest.mark.parametrize(
    "override",
    [
        "data.seed=1",
        "protocol=paper",
        "model.space.sharpness.high=9",
        "search.budget=5",
        "search.early_stopping=false",
    ],
)
def test_runs_with_different_settings_form_separate_problems(override):
    for optimizer in ("woa", "random"):
        run_inline(*TOY, f"optimizer={optimizer}")
        run_inline(*TOY, f"optimizer={optimizer}", "seed=1", override)
    comparison = compare_runs()
    first, second = comparison.problems
    for problem in (first, second):
        assert [len(runs) for runs in problem.runs.values()] == [1, 1]
    assert first.title != second.title
    # Problems on one dataset are one block, and a ranking needs two blocks.
    has_two_datasets = override.startswith("data")
    assert (comparison.overall_ranking is not None) == has_two_datasets


def test_comparison_labels_varying_setting_and_lists_excluded_runs(tmp_path):
    overrides = [*TOY, "optimizer=iwoa"]
    original = run_inline(*overrides)
    run_inline(*overrides, "optimizer.mutation=false")
    run_inline(*overrides, "seed=1").report.unlink()  # a run with no report is unfinished
    shutil.copytree(original.path, tmp_path / "results/zz <copy>")

    comparison = compare_runs()
    assert set(comparison.problems[0].runs) == {"iwoa", "iwoa (mutation=False)"}
    duplicate_reason, unfinished_reason = sorted(comparison.excluded.values())
    assert duplicate_reason.startswith("the same run")
    assert unfinished_reason.startswith("unfinished: ")
    write_comparison(comparison, comparison.settings.out)
    assert "zz &lt;copy&gt;" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("split_seed", "expected_test"), [("${seed}", RESPLIT_TEST), ("0", FIXED_TEST)]
)
def test_known_difference_between_models_is_significant(split_seed, expected_test):
    overrides = [*TOY, "data=stripes", "data.count=200", "optimizer=none"]
    for seed in range(5):
        for coarseness in (1, 24):  # 24 reduces each image to one pixel
            run_inline(
                *overrides,
                f"model.params.coarseness={coarseness}",
                f"seed={seed}",
                f"split.seed={split_seed}",
            )
    comparison = compare_runs()
    [contrast] = comparison.problems[0].between_methods
    assert comparison.factor == "model"
    assert contrast.summary.test == expected_test
    assert contrast.winner == "neighbours (params.coarseness=1)"
    assert contrast.wins_ties_losses == (5, 0, 0)


def test_folds_count_as_repeats_and_untested_runs_use_validation():
    for optimizer in ("woa", "random"):
        run_inline(*TOY, f"optimizer={optimizer}", "split.folds=3", "evaluate_test=false")
    [problem] = compare_runs().problems
    assert problem.split_name == "validation"
    assert problem.between_methods[0].summary.repeats == 3
    assert problem.against_baselines == []

    # The finished folds of an unfinished run are excluded.
    next(Path("results").glob("*/*woa*/report.html")).unlink()
    assert list(compare_runs().problems[0].runs) == ["random"]


def test_duplicate_run_without_test_scores_is_excluded():
    run_inline(*TOY, "evaluate_test=false", "out=results/developed")
    run_inline(*TOY, "model.params.sharpness=100", "out=results/final")
    assert list(compare_runs().excluded) == [Path("results/developed")]


def test_directory_without_runs_raises_data_error(tmp_path):
    (tmp_path / "results").mkdir()
    with pytest.raises(DataError, match="no finished run"):
        compare_runs()


def test_missing_directory_raises_missing_file_error():
    with pytest.raises(MissingFileError, match="runs: there is no directory results"):
        compare_runs()


@pytest.mark.parametrize(
    "format_name", ["format_1", "format_2", "format_3", "format_4", "format_5", "format_6"]
)
def test_run_in_earlier_format_can_be_compared(format_name):
    [problem] = compare_runs(ROOT / "tests/saved_runs" / format_name).problems
    assert set(problem.summaries) == {"iwoa", "[defaults]", "[centre]"}
    assert any("test split holds only 10" in finding for finding in list_findings(problem, 0.05))


def test_table_escapes_markdown_and_latex():
    table = Table("", [["Method", "Mean %"], ["a_b|$x$\\", "1"]])
    assert table.to_markdown().splitlines()[2] == r"| a\_b\|\$x\$\\ | 1 |"
    assert r"Method & Mean \% \\" in table.to_latex()
    assert r"a\_b\textbar{}\$x\$\textbackslash{} & 1 \\" in table.to_latex()


def test_relabelled_dataset_is_not_a_second_block_of_overall_ranking():
    def run_both_optimizers(*overrides):
        for optimizer in ("woa", "random"):
            run_inline(*TOY, *overrides, f"optimizer={optimizer}", "search.baselines=false")

    run_both_optimizers()
    run_both_optimizers("data.rename={sad: angry}")
    comparison = compare_runs()
    assert len(comparison.problems) == 2
    assert comparison.overall_ranking is None

    run_both_optimizers("data.seed=1")
    assert compare_runs().overall_ranking is not None
