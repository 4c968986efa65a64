"""`executor=dask` against a real scheduler and real worker processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import psutil
import pytest
from helpers import (
    TOY,
    count_lines,
    finish_command,
    plan_run,
    read_outcome,
    run_inline,
    start_command,
    wait_until,
)

from fer_lab.errors import ExecutionError, MissingDependencyError, TransientError
from fer_lab.execution import WorkerLostError
from fer_lab.execution.cluster import DaskExecutor
from fer_lab.pipeline.stages import run_stages
from fer_lab.progress import Progress

pytest.importorskip("distributed")
RUN_OVERRIDES = [*TOY, "data=stripes", "model.pause=0.1", "search.budget=24", "search.population=4"]


class Cluster:
    """Multi-threaded Dask workers, whose environment has the wrong values for a trial."""

    def __init__(self, directory, worker_count):
        self.processes = []
        file = directory / "scheduler.json"
        self.scheduler = self._start_process("scheduler", "--port=0", f"--scheduler-file={file}")
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        options = [self.address, "--nthreads=3", "--no-nanny", f"--local-directory={directory}"]
        self.workers = [self._start_process("worker", *options) for _ in range(worker_count)]

    def _start_process(self, role, *options):
        loopback = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *loopback, *options]
        environment = os.environ | {"OMP_NUM_THREADS": "7", "TF_ENABLE_ONEDNN_OPTS": "0"}
        self.processes.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))
        return psutil.Process(self.processes[-1].pid)

    def list_task_processes(self):
        return [child for worker in self.workers for child in worker.children()]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("dask"), worker_count=1)) as cluster:
        yield cluster


def test_trials_equal_local_run_after_losing_worker_and_scheduler(no_report, tmp_path):
    journal = tmp_path / "run/trials.jsonl"
    with closing(Cluster(tmp_path, worker_count=2)) as cluster:
        process = start_command(
            *RUN_OVERRIDES,
            "executor=dask",
            f"executor.address={cluster.address}",
            "workers=2",
            "out=run",
        )
        try:
            wait_until(lambda: process.poll() or count_lines(journal))
            wait_until(lambda: process.poll() or len(cluster.list_task_processes()) >= 2)
            [task_process] = cluster.workers[0].children()
            task_process.suspend()  # so that it surely holds a trial when its worker dies
            time.sleep(0.4)
            cluster.workers[0].kill()
            task_process.kill()
            trial_count = count_lines(journal)
            wait_until(lambda: process.poll() or count_lines(journal) >= trial_count + 4)
            cluster.scheduler.kill()
        finally:
            output = finish_command(process, status=1)
    assert output.splitlines()[-1] == (
        f"Error: The Dask scheduler at {cluster.address} was lost. "
        "The same command resumes from here."
    )
    assert "distributed" not in output
    assert trial_count + 4 <= count_lines(journal) < 24
    with closing(DaskExecutor().start(2)) as workers:
        run_stages(plan_run(*RUN_OVERRIDES, "out=run"), workers, Progress())
    assert read_outcome(tmp_path / "run") == read_outcome(
        run_inline(*RUN_OVERRIDES, "out=local").path
    )


def test_shared_value_survives_loss_of_worker_that_received_it(tmp_path):
    def describe_worker(shared):
        return os.getppid(), shared.get()

    with (
        closing(Cluster(tmp_path, worker_count=2)) as cluster,
        closing(DaskExecutor(cluster.address).start(1)) as workers,
    ):
        shared = workers.share("value")
        first_pid, _ = workers.submit(describe_worker, shared).result()
        [first_worker] = [worker for worker in cluster.workers if worker.pid == first_pid]
        first_worker.kill()
        wait_until(lambda: first_worker.status() == psutil.STATUS_ZOMBIE)
        second_pid, value = workers.submit(describe_worker, shared).result(timeout=60)
    assert second_pid != first_pid
    assert value == "value"


def test_multi_threaded_worker_runs_one_single_threaded_task_at_a_time(shared_cluster, monkeypatch):
    def time_task(_):
        start_time = time.time()
        time.sleep(0.1)
        names = "OMP_NUM_THREADS", "TF_ENABLE_ONEDNN_OPTS", "KERAS_BACKEND"
        return start_time, time.time(), [os.environ[name] for name in names]

    monkeypatch.setenv("KERAS_BACKEND", "jax")
    with closing(DaskExecutor(shared_cluster.address).start(3)) as workers:
        first, second, third = sorted(workers.map(time_task, range(3)))
        assert list(workers.local.map(lambda _: os.getppid(), [0])) == [os.getpid()]
    assert first[1] <= second[0] and second[1] <= third[0]
    assert first[2] == ["1", "1", "jax"]
    wait_until(lambda: not shared_cluster.list_task_processes(), seconds=10)


@pytest.mark.slow
def test_killed_run_leaves_no_process_on_cluster(shared_cluster):
    process = start_command(
        *RUN_OVERRIDES,
        "model.pause=600",
        "executor=dask",
        f"executor.address={shared_cluster.address}",
    )
    try:
        wait_until(lambda: process.poll() or shared_cluster.list_task_processes())
    finally:
        process.kill()
    assert "on 1 " in finish_command(process, status=-9)
    wait_until(lambda: not shared_cluster.list_task_processes(), seconds=10)


def test_worker_with_different_version_is_rejected(shared_cluster):
    with closing(DaskExecutor(shared_cluster.address).start(None)) as workers:
        workers._config = replace(workers._config, package_versions={"numpy": "0.1"})
        with pytest.raises(ExecutionError, match=r"it has numpy \S+ and the run has 0.1"):
            workers.map(print, [0])


def test_default_cluster_listens_only_on_loopback():
    def list_listening_addresses():
        connections = psutil.Process().net_connections()
        return {connection.laddr for connection in connections if connection.status == "LISTEN"}

    before = list_listening_addresses()
    with closing(DaskExecutor().start(1)) as workers:
        assert list(workers.map(abs, [-1])) == [1]
        assert {address.ip for address in list_listening_addresses() - before} == {"127.0.0.1"}


def test_unreachable_scheduler_raises_transient_error():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        for _ in ("refusing", "silent"):
            with pytest.raises(TransientError, match=f"No Dask scheduler answers at {address}"):
                DaskExecutor(address, patience=0.3).start(None)
            server.listen()


def test_dashboard_address_is_rejected():
    with pytest.raises(ValueError, match="tcp://HOST:8786"):
        DaskExecutor("http://127.0.0.1:8787")


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingDependencyError, match=r"\[cluster\]"):
        DaskExecutor().start(None)


@pytest.mark.slow
def test_cluster_without_fer_lab_is_rejected(tmp_path, monkeypatch):
    (tmp_path / "fer_lab.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with (
        closing(Cluster(tmp_path, 1)) as cluster,
        closing(DaskExecutor(cluster.address).start(None)) as workers,
        pytest.raises(MissingDependencyError, match="need the same fer_lab installed"),
    ):
        workers.map(print, [0])


@pytest.mark.slow
def test_cluster_without_workers_times_out(tmp_path):
    with (
        closing(Cluster(tmp_path, 0)) as cluster,
        pytest.raises(TransientError, match="no worker for") as raised,
    ):
        DaskExecutor(cluster.address, patience=2).start(None)
    assert not isinstance(raised.value, WorkerLostError)


@pytest.mark.slow
def test_network_trains_identically_on_cluster(shared_cluster, tmp_path):
    finish_command(
        start_command(
            "scale=smoke",
            "executor=dask",
            f"executor.address={shared_cluster.address}",
            "out=remote",
        )
    )
    finish_command(start_command("scale=smoke", "out=local"))
    assert read_outcome(tmp_path / "remote") == read_outcome(tmp_path / "local")
