"""Runs one plan. The `run` command and `run_experiment` both start here."""

from collections.abc import Callable
from contextlib import suppress

from fer_lab.errors import OutputConflictError
from fer_lab.execution import Workers
from fer_lab.pipeline.cross_validation import run_cross_validation
from fer_lab.pipeline.plan import Plan
from fer_lab.pipeline.run_summary import log_run_summary
from fer_lab.pipeline.stages import run_stages
from fer_lab.progress import Progress
from fer_lab.runs.lifecycle import copy_run


def run_plan(plan: Plan, get_workers: Callable[[], Workers], progress: Progress) -> bool:
    """Run or resume `plan`, and return whether it has a result, which a dry run has not.

    `get_workers` is not called for a finished run, which therefore needs no cluster.
    """
    if plan.is_finished:
        progress.log_message("This run has already finished. Set fresh=true to run it again.")
        return True
    workers = get_workers()
    log_run_summary(plan, workers.count, progress)
    if plan.settings.options.dry_run:
        return False
    if plan.extended_run:
        with suppress(OutputConflictError):  # it is still running, so this run starts anew
            copy_run(plan.extended_run, plan.directory)
            progress.log_message(f"This run extends a copy of {plan.extended_run.path}.")
    if plan.settings.split.folds:
        run_cross_validation(plan, workers, progress)
    else:
        run_stages(plan, workers, progress)
    return True
