"""Runs `fer_lab.run` and Optuna around stock Keras in turn, and scores their models afterwards."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from benchmarks import stock_keras
from benchmarks.search import summary
from benchmarks.search.deployment import FinishedTrial, History, compute_history, sample_history
from benchmarks.search.optuna_study import create_study, make_distributions
from benchmarks.search.tasks import WORKER_COUNT, TaskData, make_overrides, read_task_settings
from fer_lab.errors import ExecutionError
from fer_lab.execution import LocalExecutor
from fer_lab.io.files import write_json
from fer_lab.models.network_model import NetworkModel
from fer_lab.models.trial_ensemble import load_classifier
from fer_lab.pipeline.config import Settings
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.schemas import list_member_params
from fer_lab.search.candidate_store import CandidateStore
from fer_lab.search.objective import deserialize_classifier
from fer_lab.search.trial import Trial
from fer_lab.search.validation_set import ValidationSet
from fer_lab.types import FloatArray

LIVE_TASK = "genki"

_POLL_SECONDS = 0.2


@dataclass(frozen=True, eq=False)
class _LiveSeed:
    """One seed's data, and the directory that receives both sides' files."""

    settings: Settings
    data: TaskData
    directory: Path

    @property
    def model(self) -> NetworkModel:
        return cast(NetworkModel, self.settings.model)

    @property
    def run_directory(self) -> RunDirectory:
        return RunDirectory(self.directory / "run")


def _run_optuna_worker(live: _LiveSeed, pruner_name: str, worker_index: int) -> None:
    """Write each completed trial's weights and score, until the process is killed."""
    from optuna.storages.journal import JournalFileBackend, JournalStorage
    from optuna.trial import TrialState

    live.model.import_libraries()
    space, task, validation = live.settings.space, live.data.task, live.data.validation
    storage = JournalStorage(JournalFileBackend(str(live.directory / "study.log")))
    epoch_count = live.model.design(space.defaults, task)[1].epochs
    study = create_study(space, pruner_name, epoch_count, task.seed, worker_index, storage)

    def run_trial(trial: Any) -> None:
        params = space.defaults | trial.params
        architecture, recipe = live.model.design(params, task)
        is_pruned = False

        def should_prune(epoch: int, classifier: stock_keras.StockClassifier) -> bool:
            nonlocal is_pruned
            if pruner_name != "no pruner" and epoch < recipe.epochs:
                trial.report(classifier.measure_accuracy(validation, view_count=1), epoch)
                is_pruned = trial.should_prune()
            return is_pruned

        classifier = stock_keras.fit_network(architecture, recipe, task, should_prune)
        if is_pruned:
            study.tell(trial, state=TrialState.PRUNED)
            return
        score = classifier.measure_accuracy(validation)
        stem = live.directory / f"optuna-{trial.number}"
        classifier.save_weights(stem.with_suffix(".npz"))
        result = {"time": time.time(), "score": score, "params": params}
        write_json(stem.with_suffix(".json"), result)
        study.tell(trial, score)

    while True:
        run_trial(study.ask(make_distributions(space)))


def _run_optuna(live: _LiveSeed, pruner_name: str, horizon: float) -> float:
    """Return the start time. The crops are in memory by then, which favours Optuna."""
    start_time = time.time()
    with closing(LocalExecutor().start(WORKER_COUNT)) as workers:
        run_worker = partial(_run_optuna_worker, live, pruner_name)
        futures = [workers.submit(run_worker, index) for index in range(WORKER_COUNT)]
        for future in futures:
            with suppress(TimeoutError):
                future.result(max(start_time + horizon - time.time(), 0))
    return start_time


def _score_optuna(live: _LiveSeed, start_time: float) -> History:
    results = {path: json.loads(path.read_text()) for path in live.directory.glob("optuna-*.json")}
    history = []
    best_score = -1
    for path, result in sorted(results.items(), key=lambda item: item[1]["time"]):
        if result["score"] > best_score:
            best_score = result["score"]
            architecture, recipe = live.model.design(result["params"], live.data.task)
            network = architecture.build(live.data.task.classes)
            classifier = stock_keras.StockClassifier(network, recipe.views)
            classifier.load_weights(path.with_suffix(".npz"))
            history.append(
                (result["time"] - start_time, classifier.measure_accuracy(live.data.test))
            )
    return history


def _run_fer_lab(live: _LiveSeed, timeout: float) -> tuple[float, float]:
    """Return the command's start and end times. Hard links keep the weights that it deletes."""
    run_directory = live.run_directory
    overrides = make_overrides(LIVE_TASK, live.data.task.seed) | {"out": run_directory.path}
    overrides |= {"search.timeout": timeout, "evaluate_test": "false", "figures": "false"}
    arguments = [f"{key}={value}" for key, value in overrides.items()]
    log_path = live.directory / "run.log"
    start_time = time.time()
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [sys.executable, "-m", "fer_lab.run", *arguments], stdout=log, stderr=log
        ) as process,
    ):
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            for path in run_directory.candidates.glob("[!.]*.npz"):
                with suppress(FileExistsError, FileNotFoundError):
                    (live.directory / path.name).hardlink_to(path)
    if process.returncode:
        raise ExecutionError(f"fer_lab.run failed: {log_path.read_text()[-1000:]}")
    return start_time, time.time()


class _KeptPredictions:
    """The predictions of a finished run's trials."""

    def __init__(self, live: _LiveSeed) -> None:
        data = live.data
        self.validation = ValidationSet(data.validation.labels, data.groups[: len(data.validation)])
        self.test_labels = data.test.labels
        self._live = live
        self._store = CandidateStore(live.directory, live.run_directory.outputs, kept_count=0)
        self._test_predictions: dict[str, FloatArray] = {}

    def predict_validation(self, trial: Trial) -> FloatArray:
        return self._store.read_predictions(trial)

    def predict_test(self, trial: Trial) -> FloatArray:
        if trial.key not in self._test_predictions:
            classifier = deserialize_classifier(self._live.model, self._store.read_files(trial))
            self._test_predictions[trial.key] = classifier.predict(self._live.data.test.images)
        return self._test_predictions[trial.key]


def _score_fer_lab(live: _LiveSeed, start_time: float, end_time: float) -> History:
    """The last entry is the saved model's. Earlier ones are charged the same time to finish."""

    def find_end(trial: Trial) -> FinishedTrial:
        path = live.directory / f"{trial.key}-predictions.npz"
        return FinishedTrial(trial, path.stat().st_mtime - start_time)

    directory = live.run_directory
    trials = directory.trials.read()
    finished = [find_end(trial) for trial in trials if trial.is_reusable and trial.score]
    baseline_trials = zip(live.settings.baselines, directory.baseline_trials.read(), strict=True)
    baselines = {name: find_end(trial) for name, trial in baseline_trials if trial.score}
    last_end = max(entry.end_seconds for entry in (*finished, *baselines.values()))
    finishing_seconds = end_time - start_time - last_end
    history = compute_history(
        finished[:-1], live.settings.search, _KeptPredictions(live), baselines, finishing_seconds
    )
    member_count = len(list_member_params(directory.read_manifest("best")))
    saved = load_classifier(live.model, directory.get_model_path("best"), member_count)
    is_correct = saved.predict(live.data.test.images).argmax(axis=1) == live.data.test.labels
    return [*history, (end_time - start_time, float(is_correct.mean()))]


def run_live(
    pruner_name: str, seed_count: int, horizon: int, timeout: float, output_directory: Path
) -> dict[str, Any]:
    """Compare the two sides up to `horizon`. `timeout` is fer_lab's `search.timeout`."""
    scorers = []
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(seed_count):
            data = TaskData.prepare(LIVE_TASK, seed)
            live = _LiveSeed(read_task_settings(LIVE_TASK, seed), data, Path(directory, str(seed)))
            live.directory.mkdir()
            scorers.append(partial(_score_fer_lab, live, *_run_fer_lab(live, timeout)))
            scorers.append(partial(_score_optuna, live, _run_optuna(live, pruner_name, horizon)))
            print(f"Ran seed {seed} live.", flush=True)
        with closing(LocalExecutor().start(WORKER_COUNT)) as workers:
            histories = list(workers.map(lambda score: score(), scorers))
    sampled = np.array([sample_history(history, horizon) for history in histories])
    ours, peer = sampled[::2], sampled[1::2]
    panels = {f"{LIVE_TASK}; Optuna: {pruner_name}": {"fer_lab": ours, "Optuna": peer}}
    summary.plot_curves(panels, output_directory / "live", f"{seed_count} live seeds")
    comparison = summary.compare_curves(ours, peer)
    summary.print_comparisons("fer_lab against Optuna, live", {LIVE_TASK: comparison})
    return comparison | {
        "pruner": pruner_name,
        "fer_lab": histories[::2],
        "optuna": histories[1::2],
    }
