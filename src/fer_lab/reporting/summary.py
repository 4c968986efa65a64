"""Headlines, score tables and findings of a finished run, for the terminal and the report."""

from collections.abc import Mapping
from typing import Any, Literal

from fer_lab.reporting.caveats import BASELINE_DESCRIPTIONS, list_caveats
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.schemas import (
    REFERENCE_MODELS,
    AttributeScores,
    BaselineResult,
    BaselineScores,
    ClassificationScores,
    Metrics,
    PredictionScores,
    has_trial_weights,
)
from fer_lab.types import Params

SYNTHETIC_DATA_WARNING = (
    "Synthetic data: these images are drawn, and the scores say nothing about real faces."
)
_REFERENCE_TITLES = {
    "single": "Single winner",
    "defaults": "Untuned defaults",
    "centre": "Search space's centre",
}


def format_percent(fraction: float | None) -> str:
    """Format 0.123 as "12.3%", and None as "-"."""
    return "-" if fraction is None else f"{100 * fraction:.1f}%"


def describe_params(params: Params) -> str:
    """Return comma-separated `name=value` pairs."""
    return ", ".join(f"{name}={value}" for name, value in params.items())


def _format_interval(scores: ClassificationScores | AttributeScores) -> str:
    low, high = scores["accuracy_interval"]
    return f"{100 * low:.1f} to {100 * high:.1f}"


def was_tuned(metrics: Metrics) -> bool:
    """Return whether the run searched for parameters, as opposed to training the defaults."""
    return metrics["search"]["optimizer"] != "none"


def _did_baseline_win(metrics: Metrics) -> bool:
    winner = metrics["best"]
    is_baseline = winner is not None and winner["source"] in BASELINE_DESCRIPTIONS
    return is_baseline and "ensemble" not in metrics


def format_headline(metrics: Metrics) -> str:
    """Return the run's main score, with its interval and the number of images that it covers."""
    test = metrics["test"]
    if test is None:
        accuracy = format_percent(metrics["validation"]["accuracy"])
        return f"Validation accuracy {accuracy}; the test split was not scored"
    text = f"Test accuracy {format_percent(test['accuracy'])} ({_format_interval(test)})"
    if metrics["search"]["equal_priors"]:
        text += f", balanced {format_percent(test['balanced_accuracy'])},"
    scored_count = test["images"]
    assigned_count = test["assigned_images"]
    if scored_count == assigned_count:
        return f"{text} on all {assigned_count:,} test images"
    coverage = scored_count / assigned_count
    return f"{text} on {scored_count:,} of {assigned_count:,} test images ({coverage:.1%})"


def _make_score_row(
    title: str, result: Metrics | BaselineResult, validation_key: Literal["accuracy", "score"]
) -> list[str]:
    row = [title, format_percent(result["validation"][validation_key])]
    test = result["test"]
    if test is None:
        return [*row, "-", "-", "-", "-"]
    return [
        *row,
        format_percent(test["accuracy"]),
        _format_interval(test),
        format_percent(test["balanced_accuracy"]),
        f"{test['macro_f1']:.3f}",
    ]


def _make_model_title(metrics: Metrics) -> str:
    optimizer = metrics["search"]["optimizer"]
    if "ensemble" in metrics:
        return f"Ensemble of {len(metrics['ensemble']['members'])}, tuned by {optimizer}"
    return "Saved model" if _did_baseline_win(metrics) else f"Tuned by {optimizer}"


def make_score_table(metrics: Metrics) -> list[list[str]]:
    """Return a header, then a row for the tuned model, each baseline and the majority class.

    If the test split was not scored, the table has only the validation column.
    """
    search = metrics["search"]
    validation_key: Literal["accuracy", "score"] = "accuracy"
    validation_title = "Validation"
    if search["equal_priors"]:  # accuracy would not show why the winner was selected
        validation_key = "score"
        validation_title = f"Validation {search['metric']}"

    rows = [["Model", validation_title, "Test", "95% interval", "Balanced", "Macro-F1"]]
    if was_tuned(metrics):
        rows.append(_make_score_row(_make_model_title(metrics), metrics, validation_key))
    for name in REFERENCE_MODELS:
        if name in metrics:
            rows.append(_make_score_row(_REFERENCE_TITLES[name], metrics[name], validation_key))
    if metrics["test"] is None:
        return [row[:2] for row in rows]
    majority_accuracy = format_percent(metrics["test"]["majority_baseline"])
    return [*rows, ["Majority class", "-", majority_accuracy, "-", "-", "-"]]


def make_attribute_table(metrics: Metrics | Mapping[str, Any]) -> list[list[str]]:
    """Return a header and the test accuracy for each attribute value, or no rows without any.

    Args:
        metrics: A run's metrics, or its scores on a second dataset. Only `test` is read.
    """
    test: PredictionScores | None = metrics["test"]
    if test is None:
        return []
    rows = []
    for attribute, scores_by_value in test.get("by_attribute", {}).items():
        for value, scores in scores_by_value.items():
            image_count = f"{scores['images']:,}"
            accuracy = format_percent(scores["accuracy"])
            rows.append([attribute, value, image_count, accuracy, _format_interval(scores)])
    if not rows:
        return []
    return [["Attribute", "Value", "Images", "Test", "95% interval"], *rows]


def _describe_gain(cause: str, reference: str, test: BaselineScores) -> str:
    low, high = (100 * bound for bound in test["gain_interval"])
    qualifier = ", which may be chance" if low <= 0 <= high else ""
    return (
        f"{cause} changed test accuracy by {100 * test['gain']:+.1f} points against {reference} "
        f"(95% interval {low:+.1f} to {high:+.1f}, for this seed){qualifier}."
    )


def _describe_tuning_gain(metrics: Metrics) -> list[str]:
    if "centre" not in metrics:  # only a search with baselines has this entry
        return []
    defaults = metrics["defaults"]
    test = defaults["test"]
    winner = metrics["best"]
    has_default_params = winner is not None and winner["params"] == defaults["params"]
    if test is None or (has_default_params and "ensemble" not in metrics):
        return []
    cause = "The saved baseline" if _did_baseline_win(metrics) else "Tuning"
    return [_describe_gain(cause, "the defaults", test)]


def _describe_ensemble(directory: RunDirectory, metrics: Metrics) -> list[str]:
    if "ensemble" not in metrics:
        return []
    findings = []
    if metrics["search"]["kept_defaults"]:
        findings.append(
            "No trial beat the defaults on validation by more than chance, so they are the single "
            "winner."
        )
    if test := metrics["single"]["test"]:
        findings.append(_describe_gain("The ensemble", "the single winner", test))
    ensemble = metrics["ensemble"]
    count = len(ensemble["members"])
    cost = f"about {count} times as long as the single winner"
    if test and (seconds := directory.read_timings().get("prediction_seconds")):
        cost = (
            f"{1000 * seconds['best']:.3g} ms a prepared image, against the single winner's "
            f"{1000 * seconds['single']:.3g} ms"
        )
    findings.append(
        f"The saved model averages {count} trials, and takes {cost}. search.ensemble_size=1 saves "
        "a single model."
    )
    return findings


def _is_refit_skipped(directory: RunDirectory) -> bool:
    return directory.get_model_path().exists() and has_trial_weights(directory.read_manifest())


def _describe_search_end(metrics: Metrics) -> list[str]:
    search = metrics["search"]
    if search["stopped_by"] == "budget":
        return []
    return [
        f"search.{search['stopped_by']} ended the search after {search['evaluations']} "
        "evaluation(s). A larger value extends it."
    ]


def _describe_background_removal(directory: RunDirectory, metrics: Metrics) -> list[str]:
    inspection = metrics["model"].get("inspection")
    if not inspection or "mask_iou" not in inspection:
        return []
    split_name = inspection["part"]
    is_held_out = split_name == "test" or _is_refit_skipped(directory)
    qualifier = "" if is_held_out else ", which the refit was trained on"
    return [
        f"On the {split_name} images{qualifier}, the background removal has an IoU of "
        f"{inspection['mask_iou']:.3f} with the landmarks' outline; the skin threshold has "
        f"{inspection['skin_threshold_iou']:.3f} and the mean training mask "
        f"{inspection['mean_mask_iou']:.3f}. The expressional vector has an R² of "
        f"{inspection['vector_r2']:.2f}."
    ]


def _describe_procedure(directory: RunDirectory, metrics: Metrics) -> list[str]:
    """Describe how the saved models were trained and selected."""
    search = metrics["search"]
    findings = []
    if _is_refit_skipped(directory):
        findings.append(
            "The scored models were not refitted: each has its trials' weights, from the training "
            "split alone."
        )
    if subset_size := search["subset"]:
        findings.append(f"Trials trained on at most {subset_size:,} images (search.subset).")
    if directory.get_model_path("all").exists():
        findings.append(
            "model_all/ was then refitted on every image, and is what predict uses. The scores "
            "are those of model/, which was not trained on the test split."
        )
    if reason := metrics.get("refit_all_rejected"):
        findings.append(
            f"The refit on every image was rejected ({reason}), so predict uses model/."
        )
    if metrics["protocol"] != "paper" and was_tuned(metrics):
        scope = f" over {search['folds']} inner folds" if search["folds"] > 1 else ""
        if search["repeats"] > 1:
            scope += f", repeated {search['repeats']} times"
        findings.append(
            f"The model was selected by its validation {search['metric']}{scope}, so that score "
            "is optimistic."
        )
    if ensemble_count := sum("ensemble" in fold for fold in metrics.get("folds", [])):
        findings.append(f"In {ensemble_count} fold(s), the saved model is an ensemble of trials.")
    if "folds" in metrics:
        findings.append(
            f"The search was repeated in each of {len(metrics['folds'])} folds, and each image "
            "was tested once. Each fold's directory holds its own model and report."
        )
    return findings


def list_findings(directory: RunDirectory) -> list[str]:
    """Return what a reader must know before quoting the run's scores, with its caveats last."""
    metrics = directory.read_metrics()
    return [
        *_describe_tuning_gain(metrics),
        *_describe_ensemble(directory, metrics),
        *_describe_search_end(metrics),
        *_describe_background_removal(directory, metrics),
        *_describe_procedure(directory, metrics),
        *(caveat.text for caveat in list_caveats(directory)),
    ]


def describe_second_dataset(scores: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return the headline and the findings for a run's scores on a second dataset.

    Args:
        scores: Has `test` (`PredictionScores`), `statuses` (image counts by status) and
            `missing_training_images` (a count, or None if no training image was found).
    """
    test: PredictionScores = scores["test"]
    status_counts: Mapping[str, int] = scores["statuses"]
    total_count = sum(status_counts.values())
    headline = (
        f"Accuracy {format_percent(test['accuracy'])} ({_format_interval(test)}) on "
        f"{test['images']:,} of {total_count:,} images ({test['images'] / total_count:.1%})."
    )

    balanced_accuracy = format_percent(test["balanced_accuracy"])
    statuses = ", ".join(f"{count:,} {status}" for status, count in status_counts.items())
    findings = [
        f"Balanced accuracy {balanced_accuracy}, macro-F1 {test['macro_f1']:.3f}.",
        f"Images by status: {statuses}.",
    ]
    missing_count = scores["missing_training_images"]
    if missing_count is None:
        findings.append(
            "The run's training images were not found, so the dataset may contain some of them."
        )
    elif missing_count:
        findings.append(
            f"{missing_count:,} of the run's training images were not found, so cropped or rotated "
            "copies of those may inflate the score. training_data=DIR gives their new location."
        )
    return headline, findings


def make_origin_bias_table(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return a header and a row per optimizer of a function benchmark, most biased first.

    The last two columns are the median errors on the first function, as an example.

    Args:
        summary: The content of the benchmark's `metrics.json`.
    """
    errors = summary["errors"]
    bias_by_optimizer = summary["origin_bias"]
    function = next(iter(errors["published"]))
    rows = [["Optimizer", "Origin bias", f"{function} as published", f"{function} moved"]]
    for optimizer, bias in sorted(bias_by_optimizer.items(), key=lambda item: -item[1]):
        published_error = errors["published"][function][optimizer]["median"]
        moved_error = errors["moved"][function][optimizer]["median"]
        rows.append([optimizer, f"{bias:.1f}", f"{published_error:.2g}", f"{moved_error:.2g}"])
    return rows
