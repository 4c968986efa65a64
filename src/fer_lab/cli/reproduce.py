"""Plans the runs of studies, prints a time estimate, executes them and writes the reports."""

import copy
import os
import shlex
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import hydra

from fer_lab.cli.arguments import quote_for_hydra
from fer_lab.cli.benchmark import BenchmarkJob, read_benchmark
from fer_lab.cli.config import read_settings, resolve_config
from fer_lab.cli.errors import translate_hydra_errors
from fer_lab.cli.search_path import use_built_in_configs
from fer_lab.cli.session import Session
from fer_lab.cli.study_request import DatasetSelection, StudyRequest, select_datasets
from fer_lab.errors import ConfigError, ExecutionError, MissingWeightsError
from fer_lab.pipeline import multirun
from fer_lab.pipeline.plan import Plan
from fer_lab.progress import format_duration
from fer_lab.reproduction.page import StudyResults, open_output_directory, write_study
from fer_lab.reproduction.study import Step, Study
from fer_lab.reproduction.study_runs import DATASET_FACTOR, StudyRun
from fer_lab.validation import ConfigNode

_BENCHMARK_OVERRIDE_PREFIXES = ("workers", "executor", "benchmark")
_MAX_LISTED_FAILURES = 10


@dataclass
class StudyPlan:
    """A study whose steps are planned. Each step's name is a key of one of the three mappings.

    Attributes:
        dataset_notes: Which datasets were selected, for each role.
    """

    study: Study
    output_directory: Path
    dataset_notes: list[str]
    runs: dict[str, list[StudyRun]] = field(default_factory=dict)
    benchmarks: dict[str, BenchmarkJob] = field(default_factory=dict)
    skip_reasons: dict[str, str] = field(default_factory=dict)

    @property
    def run_parent_directory(self) -> Path:
        return self.output_directory / "runs"

    def list_pending_plans(self, step_names: list[str]) -> list[Plan]:
        """Return the unfinished runs of these steps. A run that steps share is listed once."""
        runs = [run for name in step_names for run in self.runs.get(name, [])]
        plans_by_directory = {run.plan.directory: run.plan for run in runs}
        return [plan for plan in plans_by_directory.values() if not plan.is_finished]

    def collect_results(self) -> StudyResults:
        outcome = StudyResults(skip_reasons=dict(self.skip_reasons))
        for name, runs in self.runs.items():
            if not self.list_pending_plans([name]):
                outcome.runs[name] = runs
        for name, job in self.benchmarks.items():
            if job.benchmark.directory.is_finished:
                outcome.benchmarks[name] = job.benchmark.directory
        for name in self.study.steps:
            if name not in outcome.runs and name not in outcome.benchmarks:
                outcome.skip_reasons.setdefault(name, "its runs are not finished.")
        return outcome


def _compose_config(overrides: list[str], output_directory: Path) -> ConfigNode:
    overrides = [*overrides, f"out={output_directory}"]
    quoted_overrides = [quote_for_hydra(override, sweeping=False) for override in overrides]
    with translate_hydra_errors("config", quoted_overrides):
        return resolve_config(hydra.compose("config", quoted_overrides))


def _copy_with_seed(config: ConfigNode, seed: int, keep_split_seed: bool) -> ConfigNode:
    """Composing the config again for each seed would take ten times as long."""
    config = copy.deepcopy(config)
    config["seed"] = seed
    if not keep_split_seed:
        config["split"]["seed"] = seed
    return config


def _plan_runs(
    study_plan: StudyPlan,
    step: Step,
    datasets: DatasetSelection,
    request: StudyRequest,
    session: Session,
) -> Iterator[StudyRun]:
    """Yield a run for each dataset, variant and seed of `step`."""
    study_overrides = shlex.split(" ".join(study_plan.study.settings))
    user_overrides = [
        override for override in request.overrides if not override.startswith("benchmark")
    ]
    for dataset_label, data_overrides in datasets.overrides_by_label.items():
        for labels, step_overrides in step.iter_variants():
            overrides = [
                *data_overrides,
                *study_overrides,
                *step_overrides,
                f"scale={request.scale}",
                *user_overrides,
            ]
            config = _compose_config(["figures=false", *overrides], study_plan.run_parent_directory)
            has_split_seed = any(override.startswith("split.seed=") for override in step_overrides)
            for seed in range(request.seed_count or step.seeds):
                seeded_config = _copy_with_seed(config, seed, keep_split_seed=has_split_seed)
                plan = session.make_plan(read_settings(seeded_config, in_sweep=True))
                command = "python -m fer_lab.run " + shlex.join([*overrides, f"seed={seed}"])
                yield StudyRun({DATASET_FACTOR: dataset_label, **labels}, plan, command)


def _plan_benchmark(study_plan: StudyPlan, step: Step, request: StudyRequest) -> BenchmarkJob:
    _, step_overrides = next(step.iter_variants())
    user_overrides = [
        override
        for override in request.overrides
        if override.startswith(_BENCHMARK_OVERRIDE_PREFIXES)
    ]
    overrides = [*step_overrides, f"scale={request.scale}", *user_overrides]
    config = _compose_config(overrides, study_plan.run_parent_directory)
    return read_benchmark(config, overrides, in_sweep=True)


def _plan_study(name: str, study: Study, request: StudyRequest, session: Session) -> StudyPlan:
    output_directory = request.output_directory / f"{name}-{request.scale}"
    open_output_directory(study, output_directory)  # detects a conflict before any run starts
    datasets = {
        role_name: select_datasets(role_name, role, request)
        for role_name, role in study.data.items()
    }
    notes = [selection.note for selection in datasets.values()]
    study_plan = StudyPlan(study, output_directory, notes)
    for step_name, step in study.steps.items():
        if step.data is None:
            study_plan.benchmarks[step_name] = _plan_benchmark(study_plan, step, request)
        elif not datasets[step.data].overrides_by_label:
            study_plan.skip_reasons[step_name] = f"there is no data for {step.data}."
        else:
            try:
                runs = _plan_runs(study_plan, step, datasets[step.data], request, session)
                study_plan.runs[step_name] = list(runs)
            except MissingWeightsError as error:
                study_plan.skip_reasons[step_name] = f"it lacks weights. {error}"
    return study_plan


def _estimate_step(study_plan: StudyPlan, step_name: str, session: Session) -> tuple[int, float]:
    """Return the step's number of unfinished runs, and an upper estimate of their seconds."""
    if plans := study_plan.list_pending_plans([step_name]):
        worker_count = session.get_plan_workers(plans[0]).count
        return len(plans), multirun.estimate_seconds(plans, worker_count)
    job = study_plan.benchmarks.get(step_name)
    if job and not job.benchmark.directory.is_finished:
        worker_count = session.get_workers(job.executor, job.benchmark.options).count
        return 1, job.benchmark.estimate_seconds(worker_count)
    return 0, 0.0


def _print_plan(study_plan: StudyPlan, step_names: list[str], session: Session) -> float:
    """Print the datasets and the state of each requested step. Return the estimated seconds."""
    terminal = session.terminal
    terminal.log_message(f"\n{study_plan.study.title}", style="bold")
    for note in study_plan.dataset_notes:
        terminal.log_message(note)
    total_seconds = 0.0
    for name in study_plan.study.steps:
        if name not in step_names:
            continue
        if reason := study_plan.skip_reasons.get(name):
            terminal.log_message(f"  {name}: skipped, as {reason}", style="yellow")
            continue
        run_count, seconds = _estimate_step(study_plan, name, session)
        if run_count:
            duration = format_duration(seconds)
            terminal.log_message(f"  {name}: {run_count} run(s), up to about {duration}")
        else:
            terminal.log_message(f"  {name}: finished")
        total_seconds += seconds
    return total_seconds


def _run_study(study_plan: StudyPlan, request: StudyRequest, session: Session) -> list[str]:
    """Finish the requested steps and write the report. Return a message for each failed run."""
    terminal = session.terminal
    terminal.log_message(f"\n{study_plan.study.title}", style="bold")
    failures = []
    if plans := study_plan.list_pending_plans(request.step_names):
        reasons = multirun.run_plans(plans, session.get_plan_workers(plans[0]), terminal)
        failures = [f"{plan.directory.path}: {reason}" for plan, reason in reasons.items()]
    for name, job in study_plan.benchmarks.items():
        if name in request.step_names and not job.benchmark.directory.is_finished:
            job.run(terminal)
    notes = [f"scale={request.scale}.", *study_plan.dataset_notes]
    outcome = study_plan.collect_results()
    report_path = write_study(study_plan.study, outcome, study_plan.output_directory, notes)
    terminal.log_message(f"Report: {report_path}", style="bold")
    return failures


def _run_studies(study_plans: list[StudyPlan], request: StudyRequest, session: Session) -> None:
    plans = []
    for study_plan in study_plans:
        plans += study_plan.list_pending_plans(request.step_names)
    if plans:
        multirun.fill_cache(plans, session.get_plan_workers(plans[0]), session.terminal)
    failures = []
    for study_plan in study_plans:
        failures += _run_study(study_plan, request, session)
    if failures:
        details = "".join(f"\n  {failure}" for failure in failures[:_MAX_LISTED_FAILURES])
        raise ExecutionError(
            f"{len(failures)} run(s) failed, so their steps are not drawn. A study does not accept "
            f"fresh=true: delete a run's directory to restart it.{details}"
        )


def reproduce_studies(request: StudyRequest) -> None:
    """Run the requested studies, resuming unfinished runs, and write each study's report.

    Raises:
        ConfigError: No step has data.
        ExecutionError: A run failed. All other runs and all reports are completed first.
    """
    if request.scale == "smoke":
        os.environ["HF_HUB_OFFLINE"] = "1"
    with closing(Session()) as session:
        with use_built_in_configs():
            study_plans = [
                _plan_study(name, study, request, session)
                for name, study in request.studies.items()
            ]
        total_seconds = 0.0
        for study_plan in study_plans:
            total_seconds += _print_plan(study_plan, request.step_names, session)
        runnable_plans = [plan for plan in study_plans if plan.runs or plan.benchmarks]
        if not runnable_plans:
            raise ConfigError(
                "There is no data to run on. Name a dataset as above, or add scale=smoke."
            )
        duration = format_duration(total_seconds)
        session.terminal.log_message(f"\nUp to about {duration} in all, on a CPU.")
        if not request.dry_run:
            _run_studies(runnable_plans, request, session)
