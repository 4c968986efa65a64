"""The contract of `Workers`, for local processes and for a Dask cluster on loopback."""

import gc
import os
import signal
import subprocess
import sys
import time
import types
import weakref
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial

import psutil
import pytest
from helpers import TOY, count_lines, plan_run, run_command, wait_until

from fer_lab.errors import MissingDependencyError, UserError
from fer_lab.execution import InlineWorkers, LocalExecutor, LocalWorkers, WorkerLostError
from fer_lab.execution.cluster import DaskExecutor
from fer_lab.pipeline.stages import run_stages
from fer_lab.progress import Progress
from fer_lab.search.objective import Objective

EXECUTOR_NAMES = ["local", "dask"]


def make_executor(name, **settings):
    if name == "local":
        return LocalExecutor(**settings)
    pytest.importorskip("distributed")
    return DaskExecutor(**settings)


@pytest.fixture(params=EXECUTOR_NAMES)
def workers(request):
    with closing(make_executor(request.param).start(2)) as started_workers:
        yield started_workers


def test_map_returns_results_in_order_from_reused_single_threaded_workers(workers):
    def describe_worker(delay):
        time.sleep(delay)
        thread_count = os.environ["OMP_NUM_THREADS"]
        return delay, os.getpid(), thread_count, os.environ["TF_ENABLE_ONEDNN_OPTS"]

    results = workers.map(describe_worker, [0.5, 0, 0.1, 0])
    delays, pids, thread_counts, onednn_flags = zip(*results, strict=True)
    assert delays == (0.5, 0, 0.1, 0)
    assert len(set(pids) - {os.getpid()}) == 2
    assert set(thread_counts) == set(onednn_flags) == {"1"}
    workers.close()
    wait_until(lambda: not any(map(psutil.pid_exists, pids)), seconds=5)


def test_inline_map_runs_each_task_on_demand():
    calls = []
    results = InlineWorkers().map(calls.append, range(3))
    assert calls == []
    next(results)
    assert calls == [0]


def test_inline_future_holds_task_error():
    future = InlineWorkers().submit(lambda divisor: 1 / divisor, 0)
    assert isinstance(future.exception(), ZeroDivisionError)


def test_crash_is_retried_and_fails_only_its_own_task(workers, tmp_path):
    def crash_by_name(name):
        with (tmp_path / name).open("a") as attempts:
            attempts.write("attempt\n")
        is_first_attempt = (tmp_path / name).read_text().count("\n") == 1
        if name == "always" or (name == "once" and is_first_attempt):
            os.kill(os.getpid(), signal.SIGKILL)
        return name

    names = ["once", "always", "never"]
    futures = {name: workers.submit(crash_by_name, name) for name in names}
    with pytest.raises(WorkerLostError) as raised:
        futures["always"].result()
    assert str(raised.value) == (
        "Task failed after 3 attempts: the worker exited with code -9. "
        "If it ran out of memory, reduce `workers` (now 2)."
    )
    assert futures["once"].result() == "once"
    assert futures["never"].result() == "never"
    assert [count_lines(tmp_path / name) for name in names] == [2, 3, 1]


@pytest.mark.parametrize("executor_name", EXECUTOR_NAMES)
def test_hanging_task_times_out(executor_name):
    with (
        closing(make_executor(executor_name, timeout=0.2).start(1)) as workers,
        pytest.raises(WorkerLostError, match=r"executor\.timeout=0\.2 s"),
    ):
        list(workers.map(time.sleep, [600]))


def test_task_error_reaches_caller(workers):
    with pytest.raises(ZeroDivisionError):
        list(workers.map(lambda divisor: 1 / divisor, [0]))


def test_close_cancels_running_and_queued_tasks(workers, tmp_path):
    def hang(_):
        (tmp_path / f"pid-{os.getpid()}").touch()
        time.sleep(600)

    futures = [workers.submit(hang, index) for index in range(3)]
    wait_until(lambda: len(list(tmp_path.glob("pid-*"))) == 2)
    workers.close()
    for future in futures:
        with pytest.raises(CancelledError):
            future.result(timeout=0)
    pids = [int(path.name.removeprefix("pid-")) for path in tmp_path.glob("pid-*")]
    wait_until(lambda: not any(map(psutil.pid_exists, pids)), seconds=5)


def test_module_missing_in_worker_is_named(monkeypatch):
    module = types.ModuleType("parent_only")
    module.__file__ = "parent_only.py"
    monkeypatch.setitem(sys.modules, "parent_only", module)
    with (
        closing(LocalWorkers(1)) as workers,
        pytest.raises(MissingDependencyError, match="import parent_only"),
    ):
        list(workers.map(lambda _: module, [0]))


UNGUARDED_SCRIPT = """
import asyncio, sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from fer_lab.execution import LocalExecutor
from fer_lab.execution.cluster import DaskExecutor

@dataclass
class Number:
    value: int

def add_in_worker():
    executor = {"local": LocalExecutor, "dask": DaskExecutor}[sys.argv[1]]()
    with closing(executor.start(1)) as workers:
        shared = workers.share(Number(1))
        future = workers.submit(lambda item: Number(shared.get().value + item.value), Number(2))
        return future.result() == Number(3)

async def run_notebook_cell():
    return add_in_worker()

print("started")
print(ThreadPoolExecutor().submit(add_in_worker).result(), asyncio.run(run_notebook_cell()))
"""


@pytest.mark.parametrize(
    ("executor_name", "source"),
    [("local", ["script.py"]), ("local", ["-c", UNGUARDED_SCRIPT]), ("dask", ["script.py"])],
    ids=["local-file", "local-no-file", "dask-file"],
)
def test_workers_start_from_unguarded_main_in_thread_and_event_loop(
    tmp_path, executor_name, source
):
    """As in a notebook kernel, `-c` gives a `__main__` without a file."""
    make_executor(executor_name)
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, *source, executor_name]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert process.stdout.split() == ["started", "True", "True"], process.stderr


def test_shared_value_is_sent_once_per_process_and_again_to_replacement(workers, tmp_path):
    dump_log = tmp_path / "dumps"
    load_log = tmp_path / "loads"

    def append_line(path):
        with path.open("a") as file:
            file.write("line\n")

    def load_list():
        append_line(load_log)
        return []

    class LoggedList:
        def __reduce__(self):
            append_line(dump_log)
            return load_list, ()

    def append_item(shared, pid_to_kill):
        if os.getpid() == pid_to_kill:
            os.kill(pid_to_kill, signal.SIGKILL)
        shared.get().append(None)
        (tmp_path / f"pid-{os.getpid()}").touch()
        process_count = 3 if pid_to_kill else 2
        while len(list(tmp_path.glob("pid-*"))) < process_count:
            time.sleep(0.01)
        return os.getpid(), len(shared.get())

    is_local = isinstance(workers, LocalWorkers)  # Dask's workers copy a value from each other
    value = LoggedList()
    shared = workers.share(value)
    assert shared.get() is value
    results = list(workers.map(partial(append_item, shared), [None] * 3))
    results += workers.map(partial(append_item, workers.share(value)), [None] * 3)
    assert count_lines(load_log) == len(dict(results)) == 2
    assert count_lines(dump_log) == (2 if is_local else 1)
    final_length_by_pid = dict(sorted(results))  # the tasks may have run in any order
    assert sum(final_length_by_pid.values()) == 6  # each process kept its one list

    first_pid = results[0][0]
    results += workers.map(partial(append_item, shared), [first_pid] * 2)
    assert count_lines(load_log) == len(dict(results)) == 3
    assert count_lines(dump_log) == (3 if is_local else 1)


def test_shared_value_is_evicted_after_parent_drops_it(workers):
    class Value:
        pass

    def count_values(_):
        return sum(type(instance) is Value for instance in gc.get_objects())

    shared = workers.share(Value())
    assert workers.submit(count_values, shared).result() == 1
    reference = weakref.ref(shared)
    del shared
    wait_until(lambda: reference() is None, seconds=5)
    wait_until(lambda: workers.submit(count_values, None).result() == 0, seconds=20)


def test_sweep_leaves_no_data_in_worker(no_report):
    def count_objectives(_):
        return sum(isinstance(instance, Objective) for instance in gc.get_objects())

    gc.disable()  # a reference cycle in the parent would keep the data until a later collection
    try:
        with closing(LocalWorkers(1)) as workers:
            for seed in range(2):
                run_stages(plan_run(*TOY, "data=stripes", f"seed={seed}"), workers, Progress())
            assert list(workers.map(count_objectives, [0])) == [0]
            shared = workers.share(Objective(None, ()))
            assert list(workers.map(lambda _: count_objectives(shared.get()), [0])) == [1]
    finally:
        gc.enable()


@pytest.mark.parametrize(("slurm_limit", "expected"), [("3", 3), ("64", 8), ("", 8)])
def test_default_worker_count_respects_slurm_limit(monkeypatch, slurm_limit, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm_limit)
    assert LocalExecutor().start(None).count == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_default_worker_count_respects_cpu_affinity():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        assert LocalExecutor().start(None).count == 1
    finally:
        os.sched_setaffinity(0, cpus)


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """Give new processes a fake Keras that finds two GPUs."""
    (tmp_path / "keras.py").write_text(
        "from types import SimpleNamespace as Fake\n"
        "distribution = Fake(list_devices=lambda: ['gpu:0', 'gpu:1'])\n"
        "backend = Fake(backend=lambda: 'jax')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(
    ("executor_name", "visible_devices", "worker_count", "expected"),
    [
        ("local", None, None, ["0", "1"]),
        ("local", "5,GPU-ab,7", 3, ["5", "5", "GPU-ab"]),
        ("dask", "5,3", None, ["3", "5"]),
    ],
)
def test_each_worker_gets_one_visible_gpu(
    two_gpus, monkeypatch, tmp_path, executor_name, visible_devices, worker_count, expected
):
    def get_gpu(index):
        if index == 1 and not (tmp_path / "crashed").exists():  # its replacement gets its GPU
            (tmp_path / "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        (tmp_path / f"started-{index}").touch()
        while len(list(tmp_path.glob("started-*"))) < len(expected):
            time.sleep(0.01)
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        return os.environ["CUDA_VISIBLE_DEVICES"]

    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    executor = make_executor(executor_name, gpus=2, timeout=30)
    with closing(executor.start(worker_count)) as workers:
        assert sorted(workers.map(get_gpu, range(workers.count))) == expected


@pytest.mark.parametrize(
    ("executor_name", "visible_devices", "message"),
    [
        ("local", None, "executor.gpus=3, but Keras finds 2 on its jax back end"),
        ("local", "0,1,9", "Keras finds 2"),
        ("local", "", "this job was given 0"),
        ("dask", "4", "The Dask worker at tcp://127.0.0.1:.* was given 1"),
    ],
)
def test_missing_gpu_raises_before_any_task(
    two_gpus, monkeypatch, executor_name, visible_devices, message
):
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    workers = make_executor(executor_name, gpus=3).start(1)
    with closing(workers), pytest.raises(UserError, match=message):
        workers.map(print, [0])


def test_workers_see_no_gpu_without_executor_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with closing(LocalExecutor().start(1)) as workers:
        assert workers.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == ""


def test_gpu_workers_are_deterministic_and_leave_preprocessing_to_every_cpu(two_gpus, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_to=dump")
    monkeypatch.setattr("fer_lab.execution.local.count_cpus", lambda: 5)
    with closing(LocalExecutor(gpus=1).start(None)) as workers:
        assert (workers.count, workers.local.count) == (1, 5)
        flags, is_deterministic = workers.map(os.getenv, ["XLA_FLAGS", "TF_DETERMINISTIC_OPS"])
        assert flags.split() == ["--xla_gpu_deterministic_ops=true", "--xla_dump_to=dump"]
        assert is_deterministic == "1"
        assert workers.local.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == ""
        pid = workers.local.submit(lambda _: os.getpid(), None).result()
    assert not os.path.exists(f"/proc/{pid}")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_real_keras_reports_missing_gpu(backend):
    environment = os.environ | {"KERAS_BACKEND": backend, "CUDA_VISIBLE_DEVICES": "99"}
    output = run_command(*TOY, "executor.gpus=1", "out=run", env=environment, status=1)
    assert f"Keras finds 0 on its {backend} back end" in output
    assert not os.path.exists("run/trials.jsonl")
