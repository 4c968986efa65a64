import json
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import run_command, wait_until

from fer_lab.function_benchmark.functions import FUNCTIONS
from fer_lab.function_benchmark.runner import run_units
from fer_lab.function_benchmark.summary import compute_origin_bias
from fer_lab.function_benchmark.units import Unit, run_unit
from fer_lab.io.files import read_arrays
from fer_lab.optimizers import METHODS, minimize
from fer_lab.progress import Progress


@pytest.mark.slow
def test_benchmark_runs_plug_in_and_resumes(tmp_path):
    overrides = ["experiment=benchmark_functions", "scale=smoke", "optimizer=climber", "out=run"]
    overrides += ["benchmark.suites=[published,moved]", "benchmark.functions=[F1,F6]"]
    assert "Origin bias" in run_command(*overrides)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert set(metrics["origin_bias"]) == {*METHODS, "climber"}
    assert metrics["origin_bias"]["iwoa"] > 3 > 1 > abs(metrics["origin_bias"]["random"])
    figures = {path.stem for path in tmp_path.glob("run/figures/*.pdf")}
    expected = {"moved-convergence", "published-iterations", "moved-diversity", "moved-ranks"}
    assert expected <= figures
    for name in ("report.html", "curves/moved/F1-gwo.npz"):
        (tmp_path / "run" / name).unlink()
    assert "Optimizing 1/1" in run_command(*overrides)
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == metrics


def test_completed_unit_is_saved_while_earlier_unit_is_pending(tmp_path):
    unit = Unit(
        "moved", "F1", METHODS["woa"](), dimensions=2, population=4, budget=8, seeds=range(1)
    )
    units = {tmp_path / f"{name}.npz": unit for name in ("failing", "completed", "queued")}
    failing, completed, queued = Future(), Future(), Future()
    futures = iter([failing, completed, queued])
    workers = SimpleNamespace(is_synchronous=False, submit=lambda function, item: next(futures))
    curves = run_unit(unit)
    completed.set_result(curves)
    with ThreadPoolExecutor(1) as threads:
        job = threads.submit(run_units, units, workers, Progress())
        try:
            wait_until((tmp_path / "completed.npz").exists)
        finally:
            failing.set_exception(MemoryError())
        with pytest.raises(MemoryError):
            job.result()
    assert queued.cancelled()
    assert [path.name for path in tmp_path.glob("*.npz")] == ["completed.npz"]
    assert np.array_equal(read_arrays(tmp_path / "completed.npz")["error"], curves["error"])


def test_curves_match_history_of_minimize():
    unit = Unit(
        "published",
        "F1",
        METHODS["ngo"](),
        dimensions=4,
        population=10,
        budget=95,
        seeds=range(3, 5),
    )
    curves = run_unit(unit)
    assert curves["evaluations"].tolist() == [10, 30, 50, 70, 90, 95]
    sizes = {"budget": 95, "population": 10, "seed": 4, "vectorized": True}
    history = minimize(FUNCTIONS["F1"].formula, [(-100, 100)] * 4, "ngo", **sizes).history
    assert curves["error"][1].tolist() == history[curves["evaluations"] - 1].tolist()


def test_random_search_has_diversity_of_uniform_distribution():
    unit = Unit(
        "moved",
        "F9",
        METHODS["random"](),
        dimensions=10,
        population=500,
        budget=2000,
        seeds=range(1),
    )
    curves = run_unit(unit)
    np.testing.assert_allclose(curves["diversity"], 3**-0.5, atol=0.02)


def test_bbob_errors_are_measured_from_the_optimum():
    pytest.importorskip("ioh", reason="needs the bbob extra")
    unit = Unit(
        "bbob", "f1", METHODS["pso"](), dimensions=2, population=20, budget=3000, seeds=range(2)
    )
    errors = run_unit(unit)["error"]
    assert (errors[:, 0] > 1e-3).all() and (errors[:, -1] < 1e-8).all()


def test_origin_bias_is_median_log_ratio_without_f8():
    def make_errors(**medians):
        return {function: {"x": {"median": median}} for function, median in medians.items()}

    published = make_errors(F1=0, F2=1, F3=5, F8=1)
    moved = make_errors(F1=100, F2=100, F3=5, F8=1)
    # The log ratios are 10 (from the tolerance of 1e-8), 2 and 0. F8 is excluded.
    assert compute_origin_bias(published, moved, ["x"]) == {"x": 2}
