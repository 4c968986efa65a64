"""`python -m fer_lab.run`: tune a model on a dataset, and report on it."""

from contextlib import closing
from dataclasses import replace

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from fer_lab.cli.benchmark import BenchmarkJob, read_benchmark
from fer_lab.cli.command import launch_command
from fer_lab.cli.config import read_settings, resolve_config
from fer_lab.cli.errors import exit_on_error
from fer_lab.cli.launcher import apply_fresh_once, is_queued_job
from fer_lab.cli.session import ExperimentJob, Session
from fer_lab.cli.terminal import Terminal
from fer_lab.pipeline.plan import make_plan


def _read_job(composed: DictConfig) -> BenchmarkJob | ExperimentJob:
    hydra = HydraConfig.get()
    config = resolve_config(composed)
    overrides = list(hydra.overrides.task)
    in_sweep = hydra.mode == RunMode.MULTIRUN
    if "benchmark" in config:
        return read_benchmark(config, overrides, in_sweep)
    return ExperimentJob(overrides, read_settings(config, in_sweep))


def _run_experiments(jobs: list[ExperimentJob]) -> None:
    with closing(Session()) as session:
        session.run_jobs(jobs)


def _run_queued_benchmark(job: BenchmarkJob) -> None:
    benchmark = job.benchmark
    if benchmark.options.fresh:
        apply_fresh_once(benchmark.directory, benchmark.identity, benchmark.config)
        benchmark = replace(benchmark, options=replace(benchmark.options, fresh=False))
    replace(job, benchmark=benchmark).run(Terminal())


def _run_queued_experiment(job: ExperimentJob) -> None:
    settings = job.settings
    if settings.options.fresh:
        plan = make_plan(settings, settings.read_dataset())
        apply_fresh_once(plan.directory, plan.identity, plan.config)
        settings = replace(settings, options=replace(settings.options, fresh=False))
    _run_experiments([ExperimentJob(job.overrides, settings)])


def main() -> None:
    # A sweep's experiments are collected first, so that all are checked before any trains.
    experiments: list[ExperimentJob] = []

    def dispatch_job(composed: DictConfig) -> None:
        job = _read_job(composed)
        if isinstance(job, BenchmarkJob):
            if is_queued_job():
                _run_queued_benchmark(job)
            else:
                job.run(Terminal())
        elif is_queued_job():
            _run_queued_experiment(job)
        else:
            experiments.append(job)

    with exit_on_error():
        launch_command(dispatch_job, "config", check=_read_job)
        _run_experiments(experiments)


if __name__ == "__main__":
    main()
