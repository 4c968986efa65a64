"""Real processes, really killed."""

import os
import resource
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import (
    TOY,
    count_lines,
    finish_command,
    read_outcome,
    run_command,
    run_inline,
    start_command,
    wait_until,
)
from toy_plug_ins import Neighbours

JOB = [*TOY, "model.pause=0.1", "search.budget=24", "search.population=4", "workers=2"]


@pytest.fixture
def uninterrupted(no_report):
    return read_outcome(run_inline(*JOB, "out=unbroken").path)


@pytest.fixture
def default_sigint():
    """A shell's background job ignores SIGINT, and the commands under test would inherit that."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def start_search(out, trials, job=JOB):
    process = start_command(*job, f"out={out}")
    wait_until(lambda: count_lines(out / "trials.jsonl") >= trials or process.poll() is not None)
    return process, psutil.Process(process.pid).children(recursive=True)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_run_resumes_after_kill_and_interrupt(default_sigint, uninterrupted, tmp_path):
    out = tmp_path / "run"
    process, children = start_search(out, 3)
    process.kill()
    finish_command(process, -signal.SIGKILL)
    assert len(children) == 2
    wait_until(lambda: all(map(has_exited, children)), seconds=10)
    with (out / "trials.jsonl").open("a") as journal:
        journal.write('{"trial": 99, "par')

    process, children = start_search(out, count_lines(out / "trials.jsonl") + 2)
    os.killpg(process.pid, signal.SIGINT)
    assert "Stopped. The same command resumes from here." in finish_command(process, 130)
    assert children and all(map(has_exited, children))

    assert "Resuming after" in run_command(*JOB, "workers=1", f"out={out}")
    assert read_outcome(out) == uninterrupted


def test_a_second_launch_is_refused_and_a_killed_worker_changes_nothing(uninterrupted, tmp_path):
    process, children = start_search(tmp_path / "run", 2)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "Another process is running in" in run_command(
            *JOB, "out=run", "fresh=true", status=1
        )
        children[0].kill()
    finally:
        process.send_signal(signal.SIGCONT)
    finish_command(process)
    assert read_outcome(tmp_path / "run") == uninterrupted


@dataclass(frozen=True)
class BlockingModel(Neighbours):
    """While `block` exists, the defaults never finish training. Each finished fit is logged."""

    def fit(self, params, task, should_stop):
        while params["sharpness"] == 100 and Path("block").exists():
            time.sleep(0.05)
        if task.validation is not None:
            with Path("fits.txt").open("a") as log:
                log.write(f"{params}\n")
        return super().fit(params, task, should_stop)


def test_kill_keeps_trials_that_finished_behind_slower_one(no_report, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    job = [*TOY, "model._target_=test_interruptions.BlockingModel", "figures=false", "workers=2"]
    job += ["optimizer=bayes", "optimizer.ahead=3", "search.budget=6", "search.population=4"]
    Path("block").touch()
    process = start_command(*job, "out=run")  # Bayes proposes the defaults first
    try:
        wait_until(lambda: count_lines(tmp_path / "run/checkpoints/pending.jsonl") == 3)
    finally:
        process.kill()
    finish_command(process, -signal.SIGKILL)
    assert count_lines(tmp_path / "run/trials.jsonl") == 0
    Path("block").unlink()

    resumed = run_inline(*job, "out=run")
    fits = Path("fits.txt").read_text().splitlines()
    assert len(fits) == len(set(fits)) == 6
    assert not resumed.checkpoints.exists()
    assert read_outcome(resumed.path) == read_outcome(run_inline(*job, "out=uninterrupted").path)


@pytest.mark.parametrize("tuning", ["published", "standard"])
def test_failed_partial_write_is_resumable(tuning, no_report, tmp_path):
    """The first file to exceed the limit is the journal, or else a trial's kept weights."""

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))

    job = [*JOB, f"tuning={tuning}"]
    assert "Free some space" in run_command(*job, "out=run", preexec_fn=limit_file_size, status=1)
    if tuning == "published":
        assert (tmp_path / "run/trials.jsonl").stat().st_size == 7000
    expected = read_outcome(run_inline(*job, "out=uninterrupted").path)
    assert read_outcome(run_inline(*job, "out=run").path) == expected


@pytest.mark.slow
def test_runs_fill_one_cache_at_once(no_report, tmp_path):
    job = [*TOY, "optimizer=none", "workers=1"]
    for process in [start_command(*job, "cache=cold", f"out=run{n}") for n in range(3)]:
        finish_command(process)
    alone = read_outcome(run_inline(*job).path)
    assert all(read_outcome(tmp_path / f"run{n}") == alone for n in range(3))


@pytest.mark.slow
def test_network_run_survives_random_kills(tmp_path):
    job = ["scale=smoke", "search.budget=40", "search.population=4", "workers=2"]
    run_command(*job, "workers=1", "out=unbroken")
    for pause in np.random.default_rng(0).uniform(0.5, 22, 8):
        process = start_command(*job, "out=run", "cache=cold")
        time.sleep(pause)
        process.kill()
        process.communicate()
    run_command(*job, "out=run", "cache=cold")
    assert read_outcome(tmp_path / "run") == read_outcome(tmp_path / "unbroken")


@pytest.mark.slow
def test_memory_stays_flat_over_200_trials(tmp_path):
    job = ["scale=smoke", "optimizer=random", "search.budget=210", "workers=1"]
    process, children = start_search(tmp_path / "run", 10, job)
    process_tree = [psutil.Process(process.pid), *children]
    early = sum(member.memory_info().rss for member in process_tree)
    wait_until(lambda: count_lines(tmp_path / "run/trials.jsonl") >= 200, seconds=300)
    late = sum(member.memory_info().rss for member in process_tree)
    finish_command(process)
    print(f"{early / 2**20:.0f} MiB after 10 trials, {late / 2**20:.0f} MiB after 200")
    assert late < 1.05 * early
