"""The SLURM launcher: in submitit's local mode, and as far as a fake sbatch."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from helpers import (
    TOY,
    count_lines,
    finish_command,
    plan_run,
    read_outcome,
    run_command,
    run_inline,
    start_command,
    wait_until,
)
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from fer_lab.cli.launcher import apply_fresh_once, get_launcher
from fer_lab.errors import UserError

pytest.importorskip("submitit")
JOB = [*TOY, "data=stripes", "model.pause=0.05", "search.budget=16", "workers=1"]
LOCAL_LAUNCHER = ["-m", "hydra/launcher=slurm_local"]


def test_fresh_applies_only_to_first_start_of_job(no_report, monkeypatch, tmp_path):
    job = [*TOY, "data=stripes", "optimizer=none", "out=run"]
    run_inline(*job)
    fresh_plan = plan_run(*job, "fresh=true")
    for job_id, archived_count in (("7", 1), ("7", 1), ("8", 2)):
        hydra = OmegaConf.create({"job": {"id": job_id}, "runtime": {"output_dir": "launch"}})
        monkeypatch.setattr(HydraConfig, "get", lambda hydra=hydra: hydra)
        apply_fresh_once(fresh_plan.directory, fresh_plan.identity, fresh_plan.config)
        assert not fresh_plan.directory.is_finished
        assert len(list(tmp_path.glob("run/.previous/*"))) == archived_count


@pytest.mark.slow
def test_a_requeued_job_resumes_and_starts_afresh_only_once(no_report, tmp_path):
    directory = run_inline(*JOB).path.absolute()
    uninterrupted, journal = read_outcome(directory), directory / "trials.jsonl"
    process = start_command(*JOB, "fresh=true", *LOCAL_LAUNCHER)
    try:
        wait_until(
            lambda: (
                process.poll()
                or ((directory / ".previous").exists() and 3 <= count_lines(journal) < 16)
            )
        )
        process_tree = psutil.Process(process.pid).children(recursive=True)
        [job] = [item for item in process_tree if "submitit.core._submit" in item.cmdline()]
        job.send_signal(signal.SIGUSR2)
    finally:
        output = finish_command(process)
    [launch] = (tmp_path / "results/launches").iterdir()
    [log] = launch.glob(".submitit/*/*log.out")
    assert str(launch) in output
    assert "Requeued job" in log.read_text() and "Resuming after" in log.read_text()
    assert [path.name for path in (directory / ".previous").iterdir()] == ["1"]
    assert read_outcome(directory) == uninterrupted


def test_settings_are_checked_before_any_job_is_submitted(tmp_path):
    assert "search.budget=0" in run_command(*LOCAL_LAUNCHER, *JOB, "search.budget=4,0", status=1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_dry_run_submits_nothing_and_a_jobs_error_comes_back(tmp_path):
    assert "2 jobs" in run_command("-m", "hydra/launcher=slurm", *JOB, "seed=0,1", "dry_run=true")
    assert list(tmp_path.iterdir()) == []
    output = run_command(*LOCAL_LAUNCHER, *TOY, "data=folder", "data.root=nowhere", status=1)
    assert "there is no directory" in output.splitlines()[-1]


def test_sbatch_script_has_requested_flags(tmp_path):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(
            '#!/bin/sh\ncp "$1" script\necho "no such queue" >&2\nexit 1\n'
        )
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    job = ["hydra/launcher=slurm", "hydra.launcher.partition=big", "executor.gpus=2", "seed=0,1"]
    assert "no such queue" in run_command("-m", *JOB, *job, env=environment, status=1)
    script = (tmp_path / "script").read_text()
    for flag in "requeue partition=big gpus-per-node=2 signal=USR2@120 array=0-1".split():
        assert f"#SBATCH --{flag}" in script
    assert script.index("export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK") < script.index("\nsrun")
    assert f"#SBATCH --output={tmp_path}/results/launches/" in script


def test_launcher_requirements_are_checked(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="needs -m"):
        get_launcher(["hydra/launcher=slurm"], sweeping=False)
    with pytest.raises(UserError, match="no sbatch"):
        get_launcher(["hydra/launcher=slurm"], sweeping=True)
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(UserError, match=r"\[cluster\]"):
        get_launcher(["hydra/launcher=slurm_local"], sweeping=True)


@pytest.mark.slow
def test_local_launcher_keeps_the_visible_gpus():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "5"}
    output = run_command(*LOCAL_LAUNCHER, *JOB, "executor.gpus=2", env=environment, status=1)
    logs = [path.read_text() for path in Path("results/launches").rglob("*.out")]
    assert "given 1 (CUDA_VISIBLE_DEVICES=5)" in "".join([output, *logs])
