"""Compares finished runs: each method's mean score, paired tests, and mean ranks.

`run_collection` defines the terms factor, method, problem and repeat.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from fer_lab.errors import DataError
from fer_lab.evaluation.contrasts import (
    Contrast,
    Repeat,
    Score,
    Scores,
    Summary,
    compute_contrasts,
    summarize_method,
)
from fer_lab.evaluation.prediction_scores import resample_scores
from fer_lab.evaluation.run_collection import (
    Factor,
    Run,
    find_runs,
    find_varying_factor,
    group_runs,
)
from fer_lab.io.files import hash_value
from fer_lab.io.tables import read_table
from fer_lab.metrics.intervals import count_effective_groups, estimate_sample_size
from fer_lab.metrics.scores import CountMetric
from fer_lab.metrics.statistics import Ranking, compute_mean_ranks, run_friedman_holm
from fer_lab.runs.predictions import Outcomes, read_outcomes
from fer_lab.runs.schemas import BASELINES, BaselineResult, Metrics

HeldOutSplit = Literal["validation", "test"]

_MAX_LISTED_EXCLUSIONS = 10
_TIE_DECIMALS = 12  # means are rounded before ranking, so that rounding error breaks no tie


@dataclass(frozen=True, kw_only=True)
class SignificanceSettings:
    """The test-split metric to compare, and the significance level."""

    metric: CountMetric = "accuracy"
    alpha: Annotated[float, Interval(gt=0, lt=0.5)] = 0.05


@dataclass(frozen=True)
class CompareSettings(SignificanceSettings):
    """The keys of `fer_lab.compare`. If `by` is None, the first factor that varies is used."""

    runs: tuple[Path, ...]
    out: Path
    by: Factor | None = None


@dataclass(frozen=True)
class ProblemResult:
    """The comparison of the methods on one problem.

    Attributes:
        title: The problem's label.
        split_name: The split that was scored: "validation" if any run has no test score.
        metric: The metric that was compared.
        runs: The runs by method, highest mean first.
        scores: The scores of the methods in that order, then of the baselines, whose labels are
            in square brackets.
        summaries: The means, with the same keys as `scores`.
        between_methods: The tests between pairs of methods.
        against_baselines: The tests of each method against its baselines.
        ranking: The mean ranks over repeats, if two or more methods share a repeat.
    """

    title: str
    split_name: HeldOutSplit
    metric: str
    runs: dict[str, list[Run]]
    scores: dict[str, Scores]
    summaries: dict[str, Summary]
    between_methods: list[Contrast]
    against_baselines: list[Contrast]
    ranking: Ranking | None

    @property
    def all_runs(self) -> list[Run]:
        return [run for method_runs in self.runs.values() for run in method_runs]

    @property
    def contrasts(self) -> list[Contrast]:
        return self.between_methods + self.against_baselines


@dataclass(frozen=True)
class Comparison:
    """The results on every problem.

    `overall_ranking` is across datasets, if there are several. `excluded` gives, by path, the
    reason why a run was not compared.
    """

    settings: CompareSettings
    factor: Factor
    problems: list[ProblemResult]
    overall_ranking: Ranking | None
    excluded: dict[Path, str]

    @property
    def runs(self) -> list[Run]:
        return [run for problem in self.problems for run in problem.all_runs]


def _estimate_test_size(outcomes: Outcomes, model_name: str, metric: CountMetric) -> float:
    """Return the effective number of independent test images for `metric`."""
    is_correct = outcomes.predicted[model_name] == outcomes.labels
    sample_size = estimate_sample_size(is_correct, outcomes.groups)
    if metric == "accuracy":
        return sample_size
    # A mean over classes is less precise than accuracy if some classes are rare.
    class_fractions = np.unique(outcomes.labels, return_counts=True)[1] / len(outcomes.labels)
    return float(sample_size * len(class_fractions) ** 2 / np.sum(1 / class_fractions))


def _get_model_results(metrics: Metrics) -> dict[str, Metrics | BaselineResult]:
    results: dict[str, Metrics | BaselineResult] = {"best": metrics}
    for name in BASELINES:
        if name in metrics:
            results[name] = metrics[name]
    return results


def _read_scores(run: Run, split_name: HeldOutSplit, metric: CountMetric) -> dict[str, Score]:
    """Return the scores of the run's winner, as "best", and of each baseline that was trained.

    On the validation split only accuracy is stored, so `metric` applies to the test split.
    """
    rows = read_table(run.directory.split)
    held_out_rows = [row for row in rows if row["part"] == split_name]
    training_splits = ("train", "validation") if split_name == "test" else ("train",)
    held_out_ratio = len(held_out_rows) / sum(row["part"] in training_splits for row in rows)
    split_digest = hash_value([row["path"] for row in held_out_rows])
    results = _get_model_results(run.metrics)

    scores = {}
    if split_name == "validation":
        # No predictions are stored, so assume that the images of a group are fully correlated.
        sample_size = count_effective_groups(np.array([row["group"] for row in held_out_rows]))
        for name, result in results.items():
            accuracy = result["validation"]["accuracy"]
            if accuracy is not None:
                scores[name] = Score(accuracy, split_digest, held_out_ratio, None, sample_size)
        return scores

    outcomes = read_outcomes(run.directory)
    for name, result in results.items():
        test = result["test"]
        if test is not None:
            resample = cache(partial(resample_scores, outcomes, name, metric))
            sample_size = _estimate_test_size(outcomes, name, metric)
            scores[name] = Score(test[metric], split_digest, held_out_ratio, resample, sample_size)
    return scores


def _collect_scores(
    runs_by_method: Mapping[str, list[Run]],
    factor: Factor,
    split_name: HeldOutSplit,
    metric: CountMetric,
) -> tuple[dict[str, dict[Repeat, Score]], set[tuple[str, str]]]:
    """Return the scores by method or baseline label, and the (method, baseline label) pairs."""
    scores: dict[str, dict[Repeat, Score]] = {}
    baseline_pairs = set()
    for method, runs in runs_by_method.items():
        # For one seed, all optimizers have the same baselines.
        label_suffix = "" if factor == "optimizer" else f" of {method}"
        for run in runs:
            # Without a search, the winner is the defaults baseline, and would be listed twice.
            was_tuned = run.metrics["search"]["optimizer"] != "none"
            for name, score in _read_scores(run, split_name, metric).items():
                if name == "best":
                    scores.setdefault(method, {})[run.repeat] = score
                elif was_tuned:
                    label = f"[{name}{label_suffix}]"
                    scores.setdefault(label, {})[run.repeat] = score
                    baseline_pairs.add((method, label))
    return scores, baseline_pairs


def _find_shared_repeats(method_scores: Sequence[Scores]) -> list[Repeat]:
    return sorted(set.intersection(*(set(scores) for scores in method_scores)))


def _rank_over_repeats(
    scores_by_method: Mapping[str, Scores], contrasts: Sequence[Contrast]
) -> Ranking | None:
    """Rank the methods on the repeats that all of them have.

    Splits of one dataset are not independent, as Friedman's test would require, so `contrasts`
    decide which methods differ.
    """
    method_scores = list(scores_by_method.values())
    repeats = _find_shared_repeats(method_scores)
    if len(method_scores) < 2 or not repeats:
        return None
    values = np.array([[scores[repeat].value for scores in method_scores] for repeat in repeats])
    mean_ranks = dict(zip(scores_by_method, compute_mean_ranks(values).tolist(), strict=True))
    significant_pairs = set()
    for contrast in contrasts:
        if contrast.winner == contrast.first:
            significant_pairs.add((contrast.first, contrast.second))
        elif contrast.winner == contrast.second:
            significant_pairs.add((contrast.second, contrast.first))
    return Ranking(mean_ranks, frozenset(significant_pairs), len(repeats))


def _have_equal_selection_bias(first: Run, second: Run) -> bool:
    """Return whether the validation scores of two runs can be compared.

    The best of more trials scores higher on validation by chance alone, so the searches must have
    the same size and validate in the same way.
    """
    first_search, second_search = first.metrics["search"], second.metrics["search"]
    return (
        first.metrics["protocol"] == second.metrics["protocol"]
        and first_search["evaluations"] == second_search["evaluations"]
        and first_search["metric"] == second_search["metric"]
        and first_search["folds"] == second_search["folds"]
        and first_search["repeats"] == second_search["repeats"]
        and first.settings["search.ensemble_size"] == second.settings["search.ensemble_size"]
    )


def compute_comparison(
    title: str, runs_by_method: dict[str, list[Run]], factor: Factor, settings: SignificanceSettings
) -> ProblemResult:
    """Compare the methods on one problem.

    If any run has no test score, validation accuracy is compared instead. Baselines and unequal
    searches are then not tested, because selection inflates the winner's validation score.
    """
    is_tested = all(run.metrics["test"] for runs in runs_by_method.values() for run in runs)
    split_name: HeldOutSplit = "test" if is_tested else "validation"
    metric: CountMetric = settings.metric if is_tested else "accuracy"
    scores, baseline_pairs = _collect_scores(runs_by_method, factor, split_name, metric)
    summaries = {
        label: summarize_method(list(scores_by_repeat.values()), settings.alpha)
        for label, scores_by_repeat in scores.items()
    }
    ranked_labels = sorted(scores, key=lambda label: (-summaries[label].estimate.mean, label))
    methods = [label for label in ranked_labels if label in runs_by_method]
    baselines = [label for label in ranked_labels if label not in runs_by_method]

    method_pairs = [
        (first, second)
        for first, second in combinations(methods, 2)
        if is_tested
        or _have_equal_selection_bias(runs_by_method[first][0], runs_by_method[second][0])
    ]
    between_methods = compute_contrasts(scores, method_pairs, settings.alpha)
    against_baselines = []
    if is_tested:
        pairs = sorted(baseline_pairs, key=lambda pair: (pair[1], methods.index(pair[0])))
        against_baselines = compute_contrasts(scores, pairs, settings.alpha)
    return ProblemResult(
        title=title,
        split_name=split_name,
        metric=metric,
        runs={method: runs_by_method[method] for method in methods},
        scores={label: scores[label] for label in methods + baselines},
        summaries={label: summaries[label] for label in methods + baselines},
        between_methods=between_methods,
        against_baselines=against_baselines,
        ranking=_rank_over_repeats({method: scores[method] for method in methods}, between_methods),
    )


def _have_same_images(first: Run, second: Run) -> bool:
    """Return whether two runs share their dataset, or over a tenth of their training images.

    A relabelled or subsampled dataset shares most images with its source, while unrelated
    datasets may share a few, such as blank ones.
    """
    if first.settings["data.content"] == second.settings["data.content"]:
        return True
    shared_count = len(first.training_digests & second.training_digests)
    return shared_count > min(len(first.training_digests), len(second.training_digests)) / 10


def _rank_across_datasets(problems: Sequence[ProblemResult], alpha: float) -> Ranking | None:
    """Run Friedman's test over the datasets on which every method has test scores.

    A problem's means are over the repeats that all methods share. Problems on the same images are
    not independent, so they are averaged into one block.
    """
    methods = sorted({method for problem in problems for method in problem.runs})
    blocks: dict[Run, list[list[np.float64]]] = defaultdict(list)  # by the block's first run
    for problem in problems:
        method_scores = [problem.scores.get(method, {}) for method in methods]
        repeats = _find_shared_repeats(method_scores)
        if problem.split_name != "test" or not repeats:
            continue
        means = [np.mean([scores[repeat].value for repeat in repeats]) for scores in method_scores]
        run = problem.runs[methods[0]][0]
        block_key = next((other for other in blocks if _have_same_images(other, run)), run)
        blocks[block_key].append(means)
    if len(blocks) < 2 or len(methods) < 2:
        return None
    block_means = [np.mean(block, axis=0) for block in blocks.values()]
    return run_friedman_holm(methods, np.round(block_means, _TIE_DECIMALS), alpha)


def build_comparison(settings: CompareSettings) -> Comparison:
    """Find the runs under `settings.runs`, group them into problems, and compare each.

    Raises:
        MissingFileError: An entry of `settings.runs` is not a directory.
        DataError: No run is finished.
    """
    runs, excluded = find_runs(settings.runs)
    if not runs:
        roots = ", ".join(map(str, settings.runs))
        examples = islice(excluded.items(), _MAX_LISTED_EXCLUSIONS)
        reasons = "".join(f"\n  {path}: {reason}" for path, reason in examples)
        raise DataError(f"There is no finished run in {roots}.{reasons}")
    factor = settings.by or find_varying_factor(runs)
    problems = [
        compute_comparison(title, runs_by_method, factor, settings)
        for title, runs_by_method in group_runs(runs, factor).items()
    ]
    overall_ranking = _rank_across_datasets(problems, settings.alpha)
    return Comparison(settings, factor, problems, overall_ranking, excluded)
