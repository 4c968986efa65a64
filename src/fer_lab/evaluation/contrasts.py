"""Paired tests between methods on one problem, corrected for the data that their runs share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fer_lab.metrics.intervals import compute_wilson_interval
from fer_lab.metrics.statistics import Estimate, adjust_holm, count_wins_ties_losses, estimate_mean
from fer_lab.types import FloatArray

MIN_REPEATS = 5
"""With fewer repeats than this, no difference counts as significant."""

RESPLIT_TEST = "corrected resampled t-test (Nadeau and Bengio)"
FIXED_TEST = "paired t-test over seeds, with the test split's own variance added"
VALIDATION_TEST = "paired t-test over seeds, on a single validation split"

_MIN_DEVIATION = 1e-12  # a smaller standard deviation is rounding error


@dataclass(frozen=True)
class Score:
    """One run's score on held-out images, or the difference between two runs' scores.

    Attributes:
        value: The score, as a fraction.
        split_id: An identifier of the held-out images, equal for runs that share them.
        held_out_ratio: The number of held-out images over that of training images, which is
            the term of Nadeau and Bengio's correction.
        resample: Returns the score on bootstrap resamples of the held-out images. Runs with the
            same `split_id` use the same resamples. None if no predictions are stored.
        sample_size: The effective number of independent held-out images.
    """

    value: float
    split_id: str
    held_out_ratio: float
    resample: Callable[[], FloatArray] | None = None
    sample_size: float = math.inf


Repeat = tuple[int, ...]
"""The seeds and outer fold of a run. Runs of different methods are paired by it."""

Scores = Mapping[Repeat, Score]
"""The scores of one method."""


@dataclass(frozen=True)
class Summary:
    """The mean of several scores or differences.

    Attributes:
        estimate: The mean, its interval, and its p-value against zero.
        repeats: The number of distinct splits, or of seeds if there is only one split.
        test: The name of the statistical test.
        effect_size: Cohen's dz, or None if the values do not vary.
    """

    estimate: Estimate
    repeats: int
    test: str
    effect_size: float | None


def _pool_sample_sizes(scores: Sequence[Score]) -> float:
    """Return the effective sample size of all splits together, capped at that of the dataset."""
    split_count = len({score.split_id for score in scores})
    held_out_ratio = float(np.mean([score.held_out_ratio for score in scores]))
    sample_size = float(np.mean([score.sample_size for score in scores]))
    max_disjoint_splits = 1 + 1 / held_out_ratio
    return sample_size * min(split_count, max_disjoint_splits)


def _estimate_split_variance(scores: Sequence[Score]) -> float:
    """Return the bootstrap variance that the choice of one shared test split adds to the mean."""
    if len(scores) < 2:  # one score gets no t interval, so skip the resampling
        return 0
    resamples = [score.resample() for score in scores if score.resample]
    return float(np.var(np.mean(resamples, axis=0))) if resamples else 0


def summarize_scores(scores: Sequence[Score], alpha: float) -> Summary:
    """Estimate the mean of `scores` with a 1 - `alpha` interval, using the test that fits them.

    With several splits, the runs on each split are averaged and count as one repeat.
    """
    # Even if all runs have the same score, the mean is uncertain by about one image.
    min_error = 1 / _pool_sample_sizes(scores)
    values_by_split = defaultdict(list)
    for score in scores:
        values_by_split[score.split_id].append(score.value)

    if len(values_by_split) > 1:
        values = np.array([np.mean(split_values) for split_values in values_by_split.values()])
        held_out_ratio = float(np.mean([score.held_out_ratio for score in scores]))
        estimate = estimate_mean(values, alpha, overlap=held_out_ratio, min_error=min_error)
        test_name = RESPLIT_TEST
    else:
        values = np.array([score.value for score in scores])
        split_variance = _estimate_split_variance(scores)
        estimate = estimate_mean(values, alpha, shared_variance=split_variance, min_error=min_error)
        test_name = FIXED_TEST if scores[0].resample else VALIDATION_TEST

    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else 0
    effect_size = estimate.mean / deviation if deviation > _MIN_DEVIATION else None
    return Summary(estimate, len(values), test_name, effect_size)


def summarize_method(scores: Sequence[Score], alpha: float) -> Summary:
    """Summarize one method's scores, with an interval that includes the Wilson interval."""
    summary = summarize_scores(scores, alpha)
    estimate = summary.estimate
    bounds = compute_wilson_interval(estimate.mean, _pool_sample_sizes(scores), alpha)
    bounds += [bound for bound in (estimate.low, estimate.high) if bound is not None]
    return replace(summary, estimate=replace(estimate, low=min(bounds), high=max(bounds)))


@dataclass(frozen=True)
class Contrast:
    """Method `first` minus method `second`, over the repeats that both have.

    `p` is the p-value after Holm's correction. `compare.json` stores these fields by name.
    """

    first: str
    second: str
    summary: Summary
    wins_ties_losses: tuple[int, int, int]
    p: float | None = None
    significant: bool = False

    @property
    def has_too_few_repeats(self) -> bool:
        """Whether the methods share fewer than `MIN_REPEATS` repeats."""
        return self.summary.repeats < MIN_REPEATS

    @property
    def winner(self) -> str | None:
        """The better method, or None if the difference is not significant."""
        if not self.significant:
            return None
        return self.first if self.summary.estimate.mean > 0 else self.second


def _subtract_scores(first: Score, second: Score) -> Score:
    difference = replace(first, value=first.value - second.value, resample=None)
    resample_first, resample_second = first.resample, second.resample
    if resample_first is None or resample_second is None:
        return difference
    return replace(difference, resample=lambda: resample_first() - resample_second())


def _apply_holm_correction(contrasts: Sequence[Contrast], alpha: float) -> list[Contrast]:
    """Set `p` and `significant` on each contrast that has enough repeats for a p-value."""
    p_values = {
        index: contrast.summary.estimate.p
        for index, contrast in enumerate(contrasts)
        if contrast.summary.estimate.p is not None
    }
    corrected = list(contrasts)
    for index, p_value in zip(p_values, adjust_holm(list(p_values.values())), strict=True):
        is_significant = p_value < alpha and not contrasts[index].has_too_few_repeats
        corrected[index] = replace(contrasts[index], p=p_value, significant=is_significant)
    return corrected


def compute_contrasts(
    scores_by_method: Mapping[str, Scores], pairs: Iterable[tuple[str, str]], alpha: float
) -> list[Contrast]:
    """Test each pair of methods, at a family-wise error rate of `alpha`.

    A pair with no repeat in common is omitted.
    """
    contrasts = []
    for first, second in pairs:
        first_scores, second_scores = scores_by_method[first], scores_by_method[second]
        differences = [
            _subtract_scores(first_scores[repeat], second_scores[repeat])
            for repeat in first_scores
            if repeat in second_scores
        ]
        if not differences:
            continue
        counts = count_wins_ties_losses(np.array([difference.value for difference in differences]))
        contrasts.append(Contrast(first, second, summarize_scores(differences, alpha), counts))
    return _apply_holm_correction(contrasts, alpha)
