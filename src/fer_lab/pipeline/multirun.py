"""Runs many plans. If there are enough to keep all workers busy, each runs whole on one worker."""

from collections.abc import Iterator, Sequence

from fer_lab.data.cache import Cache
from fer_lab.data.samples import Dataset
from fer_lab.errors import JOB_ERRORS, format_error
from fer_lab.execution import InlineWorkers, LocalExecutor, Shared, WorkerLostError, Workers
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.plan import Plan, make_plan
from fer_lab.pipeline.run_summary import estimate_encoding_seconds, estimate_training_seconds
from fer_lab.pipeline.stages import prepare_data, run_stages
from fer_lab.progress import Progress

_SCORING_SECONDS = 2


def _estimate_serial_seconds(plan: Plan) -> float:
    return _SCORING_SECONDS + (estimate_training_seconds(plan, worker_count=1) or 0)


def estimate_seconds(plans: Sequence[Plan], worker_count: int) -> float:
    """Return the time of all `plans`. Those with the same dataset and encoder share features."""
    encoding_plans = {(plan.dataset, repr(plan.inputs.encoding)): plan for plan in plans}
    encoding_seconds = sum(map(estimate_encoding_seconds, encoding_plans.values()))
    return (sum(map(_estimate_serial_seconds, plans)) + encoding_seconds) / worker_count


def _make_inputs_key(plan: Plan) -> str:
    inputs = plan.inputs
    encoding_signature = inputs.encoding.signature if inputs.encoding else None
    settings = [plan.settings.augment, plan.settings.options.protocol]
    return repr(
        [plan.dataset.digest, inputs.detector.signature, inputs.spec, encoding_signature, settings]
    )


def fill_cache(plans: Sequence[Plan], workers: Workers, progress: Progress) -> None:
    """Preprocess each distinct input on all workers, so that bad data fails before any training."""
    prepared_keys = set()
    for plan in plans:
        key = _make_inputs_key(plan)
        if key not in prepared_keys:
            prepared_keys.add(key)
            prepare_data(plan, Cache(plan.settings.store.cache, workers, progress))


def _run_and_catch(plan: Plan, workers: Workers, progress: Progress) -> str | None:
    """Return the error message if the run fails."""
    try:
        run_stages(plan, workers, progress)
    except JOB_ERRORS as error:
        return format_error(error)
    return None


def _run_in_worker(job: tuple[Settings, Shared[Dataset]]) -> str | None:
    settings, dataset = job
    return _run_and_catch(make_plan(settings, dataset.get()), InlineWorkers(), Progress())


def _run_in_parallel(plans: Sequence[Plan], workers: Workers) -> Iterator[str | None]:
    jobs = [(plan.settings, workers.share(plan.dataset)) for plan in plans]
    for future in [workers.submit(_run_in_worker, job) for job in jobs]:
        try:
            yield future.result()
        except WorkerLostError as error:
            yield str(error)


def _can_run_in_worker(plan: Plan) -> bool:
    """A timeout applies to one trial, and a cluster's workers may not see the run directory."""
    executor = plan.settings.executor
    return isinstance(executor, LocalExecutor) and not executor.timeout


def run_plans(plans: Sequence[Plan], workers: Workers, progress: Progress) -> dict[Plan, str]:
    """Return the error message of each plan that failed. A failure does not stop the others."""
    if len(plans) >= workers.count and all(map(_can_run_in_worker, plans)):
        plans = sorted(plans, key=_estimate_serial_seconds, reverse=True)
        costs = [_estimate_serial_seconds(plan) for plan in plans]
        errors = progress.track(_run_in_parallel(plans, workers), "Runs", len(plans), costs)
    else:
        errors = (_run_and_catch(plan, workers, progress) for plan in plans)
    return {plan: error for plan, error in zip(plans, errors, strict=True) if error}
