"""Test accuracy against wall time: fer_lab, and Optuna and mealpy around stock Keras."""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.search.live import LIVE_TASK, run_live
from benchmarks.search.optuna_study import PRUNER_NAMES
from benchmarks.search.portfolio import learn_portfolio
from benchmarks.search.recorder import record_trials
from benchmarks.search.replay import ReplayTask, replay_tasks
from benchmarks.search.tasks import DEVELOPMENT_TASKS, TASK_NAMES, TaskData, make_overrides
from benchmarks.search.timings import measure_timings
from fer_lab.errors import ConfigError
from fer_lab.execution import LocalExecutor
from fer_lab.io.files import write_json

_STEPS = {
    "replay": "replay the recorded trials, which needs no data",
    "live": f"run fer_lab and Optuna for real, on {LIVE_TASK}",
    "record": "train the trials that --recordings lacks, in 35 core-minutes for all",
    "time": "measure the durations that the replay charges",
    "portfolio": "select the model's portfolio on the development tasks' validation images",
}


def _parse_count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive integer")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_argument_group("steps (default: --replay, and --live if its data exists)")
    for name, description in _STEPS.items():
        steps.add_argument(f"--{name}", action="store_true", help=description)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASK_NAMES, default=TASK_NAMES)
    add("--seeds", type=_parse_count, default=100, help="of the replay, on each task")
    add("--seconds", type=_parse_count, default=120, help="the horizon of the replay")
    add("--swarm-seeds", type=int, default=50, help="of the swarms against TPE, on each task")
    add(
        "--develop",
        action="store_true",
        help="replay only the development tasks, on two halves of their validation images",
    )
    add("--live-seeds", type=_parse_count, default=5)
    add("--live-seconds", type=_parse_count, default=70, help="the time that each side has")
    add("--live-timeout", type=float, default=45, help="search.timeout; running trials then finish")
    add("--pruner", choices=PRUNER_NAMES, help="of the live Optuna (default: the replay's best)")
    add("--trials", type=_parse_count, default=24, help="to record on each task")
    add("--training-size", type=_parse_count, default=800, help="images to --record and --time")
    add("--workers", type=_parse_count, help="processes that record or replay")
    add("--gpus", type=_parse_count, help="that the recording processes share")
    add("--recordings", type=Path, default=Path("results/published/search"))
    add("--out", type=Path, default=Path("results/search_benchmark"))
    add(
        "--arrays",
        type=Path,
        default=Path("results/search_benchmark/arrays"),
        help="keeps the tasks' crops, with which another machine can --record without the data",
    )


def _replay(arguments: argparse.Namespace) -> dict[str, Any]:
    names = DEVELOPMENT_TASKS if arguments.develop else arguments.tasks
    with_test = not arguments.develop
    tasks = {
        name: ReplayTask.read(name, arguments.recordings, arguments.seconds, with_test)
        for name in names
    }
    seed_counts = (arguments.seeds, arguments.swarm_seeds)
    return replay_tasks(tasks, seed_counts, arguments.out, arguments.workers)


def _find_best_pruner(output_directory: Path) -> str:
    path = output_directory / "replay.json"
    pruners = json.loads(path.read_text())["pruners"] if path.exists() else {}
    if LIVE_TASK not in pruners:
        raise ConfigError(
            f"--live needs --pruner, or a --replay of {LIVE_TASK} into the same --out."
        )
    return str(pruners[LIVE_TASK])


def _run_step(step: str, arguments: argparse.Namespace) -> Any:
    if step == "replay":
        return _replay(arguments)
    if step == "live":
        pruner = arguments.pruner or _find_best_pruner(arguments.out)
        sizes = (arguments.live_seeds, arguments.live_seconds, arguments.live_timeout)
        return run_live(pruner, *sizes, arguments.out)
    if step == "portfolio":
        return learn_portfolio(arguments.recordings)
    data = {
        name: TaskData.load(name, arguments.arrays, arguments.training_size)
        for name in arguments.tasks
    }
    if step == "time":
        return measure_timings(data, arguments.recordings)
    with closing(LocalExecutor(gpus=arguments.gpus).start(arguments.workers)) as workers:
        return record_trials(data, arguments.recordings, arguments.trials, workers)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    order = ("record", "time", "portfolio", "replay", "live")
    steps = [step for step in order if getattr(arguments, step)]
    if not steps:
        steps = ["replay"]
        includes_live = LIVE_TASK in arguments.tasks and not arguments.develop
        if includes_live and make_overrides(LIVE_TASK)["data.root"].exists():
            steps.append("live")
        elif includes_live:
            print(f"FER_LAB_DATA holds no {LIVE_TASK}/, so nothing runs live.")
    results: dict[str, Any] = {}
    for step in steps:
        results[step] = _run_step(step, arguments)
        if step in ("replay", "live"):
            write_json(arguments.out / f"{step}.json", results[step])
    if "replay" in results:
        speedups = [results["replay"][peer]["all"]["speedup"][0] for peer in ("optuna", "mealpy")]
        results["ratio"] = min(speedups)
    return results
