"""The stages of a run, in order. Each stage skips the work that the run directory already holds."""

from collections.abc import Mapping
from concurrent.futures import Future, wait

from fer_lab.data.cache import Cache
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.preprocessing import PreprocessedDataset
from fer_lab.data.samples import SplitName
from fer_lab.evaluation.data_warnings import find_data_warnings
from fer_lab.execution import Workers
from fer_lab.io.ownership import remove_checkpoints
from fer_lab.pipeline.config import Settings
from fer_lab.pipeline.data_summary import log_data_summary, summarize_data
from fer_lab.pipeline.inputs import compute_inputs, is_augmented, split_and_detect
from fer_lab.pipeline.plan import Plan
from fer_lab.pipeline.refit import ModelWriter, refit_on_all_images, save_models
from fer_lab.pipeline.scoring import make_metrics, score_run
from fer_lab.pipeline.tuning import tune_model
from fer_lab.pipeline.validation import plan_validation
from fer_lab.progress import Progress
from fer_lab.runs.lifecycle import initialize_run, lock_run
from fer_lab.runs.split_file import read_assignments, write_split


def _start_imports(settings: Settings, workers: Workers) -> list[Future[None]]:
    """Have local workers import the model's libraries, as many as will train at once."""
    if workers.local is not workers:
        return []
    optimizer = settings.search_optimizer
    trial_count = optimizer.count_concurrent_trials(settings.search.population) if optimizer else 1
    model = settings.model
    worker_count = min(trial_count, workers.count)
    return [workers.submit(lambda _: model.import_libraries(), None) for _ in range(worker_count)]


def run_stages(plan: Plan, workers: Workers, progress: Progress) -> None:
    """Run or resume `plan` on one split, from its images to its report."""
    worker_imports = _start_imports(plan.settings, workers)  # they overlap the next import
    from fer_lab.reporting.run_page import OUTPUT_PATTERNS, write_report

    settings = plan.settings
    options = settings.options
    directory = plan.directory
    with lock_run(directory, plan.identity, options.fresh, OUTPUT_PATTERNS):
        data = prepare_data(plan, Cache(settings.store.cache, workers, progress))
        warnings = find_data_warnings(plan.dataset, data.split)
        summary = summarize_data(
            settings.names["data"], data.split, data.detections, plan.inputs, warnings
        )
        log_data_summary(summary, data.split, plan.dataset, warnings, progress)
        augmented = is_augmented(data, plan.inputs, settings.augment)
        if settings.augment.changes_pixels and not augmented:
            progress.log_message(
                "This model uses no augmentation here. A larger model.enlarge_to adds it."
            )
        validation = plan_validation(settings, data, directory.checkpoints.absolute())
        objective = validation.objective

        initialize_run(directory, plan.identity, plan.config, options.fresh)
        with directory.outputs.replace_file(directory.split) as path:
            write_split(path, plan.dataset, data.split, data.found, warnings.attributes)

        wait(worker_imports)  # an error in them recurs in the first trial
        synthetic = plan.dataset.synthetic
        result = tune_model(validation, settings, synthetic, directory, workers, progress)
        writer = ModelWriter(directory, data, plan.inputs, settings.config["model"])
        save_models(result, objective, writer, workers, progress)
        metrics = make_metrics(result, validation, settings, summary, augmented, synthetic)
        score_run(metrics, directory, data, plan.inputs, settings, workers, progress)
        if options.refit_all:
            members = result.models["best"]
            refit_on_all_images(members, objective, settings, writer, workers, progress)

        remove_checkpoints(directory.checkpoints / "all")
        remove_checkpoints(directory.checkpoints)
        progress.log_message("Drawing the report.")
        write_report(directory, options.figures)


def read_fixed_splits(plan: Plan) -> Mapping[str, SplitName]:
    """A resumed run keeps its stored split, which an upgraded library might assign differently."""
    if plan.directory.split.exists() and not plan.settings.options.fresh:
        return read_assignments(plan.directory.split)
    return plan.fixed_splits


def prepare_data(plan: Plan, cache: Cache) -> PreprocessedDataset:
    """Index, split and preprocess the dataset. This writes only to `cache`."""
    settings = plan.settings
    fixed_splits = read_fixed_splits(plan)
    index = index_dataset(plan.dataset, cache, settings.split.copies)
    split, detections = split_and_detect(
        plan.dataset, index, fixed_splits, plan.inputs, settings, cache
    )
    is_strict = settings.options.protocol == "strict"
    max_training_rows = settings.model.enlarge_to if is_strict else None
    return compute_inputs(split, detections, plan.inputs, settings.augment, max_training_rows)
