"""Runs the experiments of one command on shared workers, and prints their results."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fer_lab.cli.errors import add_shell_advice
from fer_lab.cli.terminal import Terminal, get_python_command
from fer_lab.data.samples import Dataset
from fer_lab.errors import JOB_ERRORS, ExecutionError, format_error
from fer_lab.execution import Executor, Workers
from fer_lab.pipeline.config import Options, Settings
from fer_lab.pipeline.experiment import run_plan
from fer_lab.pipeline.plan import Plan, make_plan
from fer_lab.pipeline.run_summary import estimate_seconds
from fer_lab.progress import format_duration
from fer_lab.reporting.caveats import join_caveat_tags, merge_caveats
from fer_lab.reporting.summary import SYNTHETIC_DATA_WARNING, format_headline
from fer_lab.reporting.text_section import summarize_run
from fer_lab.runs.directory import RunDirectory


class ExperimentJob(NamedTuple):
    overrides: list[str]
    settings: Settings


def _make_job_labels(jobs: Sequence[ExperimentJob]) -> list[str]:
    """Label each job by the overrides that not all jobs have."""
    common = set.intersection(*(set(job.overrides) for job in jobs))
    return [" ".join(item for item in job.overrides if item not in common) for job in jobs]


def _describe_total_time(estimates: Sequence[float | None]) -> str:
    if None in estimates:
        return "an unknown time"
    return f"up to about {format_duration(sum(filter(None, estimates)))}"


@dataclass
class Session:
    """Reads each dataset once, and keeps workers running from one job to the next."""

    terminal: Terminal = field(default_factory=Terminal)
    _workers: dict[str, Workers] = field(default_factory=dict)
    _datasets: dict[str, Dataset] = field(default_factory=dict)

    def make_plan(self, settings: Settings) -> Plan:
        key = repr((settings.data, settings.selection, settings.store))
        if key not in self._datasets:
            self._datasets[key] = settings.read_dataset()
        return make_plan(settings, self._datasets[key])

    def get_workers(self, executor: Executor, options: Options) -> Workers:
        """Return the running workers, or replace them if `executor` or their count differs."""
        key = repr((executor, options.workers))
        if key not in self._workers:
            self.close()
            self._workers = {key: executor.start(options.workers)}
        return self._workers[key]

    def get_plan_workers(self, plan: Plan) -> Workers:
        return self.get_workers(plan.settings.executor, plan.settings.options)

    def close(self) -> None:
        for workers in self._workers.values():
            workers.close()

    def run_jobs(self, jobs: Sequence[ExperimentJob]) -> None:
        """Plan all jobs, which checks them, before any starts."""
        plans = [self.make_plan(job.settings) for job in jobs]
        if len(plans) > 1:
            self._run_sweep(_make_job_labels(jobs), plans)
        elif plans and self._run_plan(plans[0]):
            self._print_result(plans[0].directory)
            if plans[0].dataset.synthetic:
                self._print_synthetic_notice()

    def _run_plan(self, plan: Plan) -> bool:
        try:
            return run_plan(plan, lambda: self.get_plan_workers(plan), self.terminal)
        except KeyboardInterrupt as interrupt:
            if plan.directory.trials.path.exists() and not plan.settings.in_sweep:
                interrupt.add_note(
                    "With search.timeout=0, it saves a model from the trials so far."
                )
            raise

    def _estimate_seconds(self, plan: Plan) -> float | None:
        if plan.is_finished:
            return 0
        return estimate_seconds(plan, self.get_plan_workers(plan).count)

    def _print_sweep_overview(self, labels: list[str], estimates: list[float | None]) -> None:
        log = self.terminal.log_message
        for number, (label, seconds) in enumerate(zip(labels, estimates, strict=True), 1):
            if seconds is None:
                log(f"{number:3}. {label}: no time estimate")
            else:
                log(f"{number:3}. {label}: {format_duration(seconds) if seconds else 'finished'}")
        log(f"{len(labels)} jobs, {_describe_total_time(estimates)} in all.")

    def _run_sweep(self, labels: list[str], plans: list[Plan]) -> None:
        log = self.terminal.log_message
        estimates = [self._estimate_seconds(plan) for plan in plans]
        self._print_sweep_overview(labels, estimates)
        if all(plan.settings.options.dry_run for plan in plans):
            return
        finished = []
        failures = []
        for index, (label, plan) in enumerate(zip(labels, plans, strict=True)):
            remaining = _describe_total_time(estimates[index:])
            log(f"\nJob {index + 1} of {len(plans)}, {remaining} to go: {label}", style="bold")
            try:
                if self._run_plan(plan):
                    self._print_headline(plan.directory)
                    finished.append(plan.directory)
            except JOB_ERRORS as error:
                message = add_shell_advice(format_error(error), error)
                log(f"Error: {message}", style="red")
                failures.append(f"\n  {label}: {message}")
        if caveats := merge_caveats(finished):
            self.terminal.print_section("Caveats", caveats, [])
        if any(plan.dataset.synthetic for plan in plans):
            self._print_synthetic_notice()
        parents = ",".join(dict.fromkeys(str(plan.directory.path.parent) for plan in plans))
        log(
            f"\nNext:\n  {get_python_command()} -m fer_lab.compare {shlex.quote('runs=' + parents)}"
        )
        if failures:
            raise ExecutionError(f"{len(failures)} of {len(plans)} jobs failed.{''.join(failures)}")

    def _print_headline(self, directory: RunDirectory) -> None:
        self.terminal.log_message(
            f"{format_headline(directory.read_metrics())}: {directory.report}"
        )
        if tags := join_caveat_tags([directory]):
            self.terminal.log_message(f"Caveats: {tags}.")

    def _print_result(self, directory: RunDirectory) -> None:
        for section in summarize_run(directory):
            self.terminal.print_section(section.title, section.findings, section.rows)
        self.terminal.log_message(f"Report: {directory.report}", style="bold")

    def _print_synthetic_notice(self) -> None:
        command = f"{get_python_command()} -m fer_lab.run"
        self.terminal.log_message(f"\n{SYNTHETIC_DATA_WARNING}", style="yellow")
        self.terminal.log_message(
            "For real images, in one subdirectory per class:\n"
            f"  {command} experiment=iwoa_cnn_dogs data=folder data.root=my_dogs\n"
            'For the most accurate model, after pip install ".[pretrained]":\n'
            f"  {command} experiment=best data.root=my_dogs"
        )
