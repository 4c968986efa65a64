"""The tables and findings of a comparison."""

from collections.abc import Sequence

import numpy as np

from fer_lab.evaluation.comparison import ProblemResult
from fer_lab.evaluation.contrasts import MIN_REPEATS, Contrast
from fer_lab.evaluation.run_collection import Run
from fer_lab.metrics.statistics import Estimate
from fer_lab.reporting.caveats import join_caveat_tags, merge_caveats
from fer_lab.reporting.tables import Table, format_number

_COST_COLUMNS = ("Evaluations", "Generations", "Trainings", "Seconds")
_CONTRAST_COLUMNS = (
    "Method",
    "Against",
    "Difference",
    "Low",
    "High",
    "Cohen's dz",
    "Holm p",
    "Wins",
    "Ties",
    "Losses",
    "Verdict",
)
_MAX_UNFOLDED_CONTRASTS = 6


def _format_estimate(estimate: Estimate, minimum: float) -> list[str]:
    """Return the mean and its bounds in percentage points, each clipped to [`minimum`, 1]."""
    return [
        "" if value is None else f"{100 * min(max(value, minimum), 1):.1f}"
        for value in (estimate.mean, estimate.low, estimate.high)
    ]


def _format_mean_count(counts: Sequence[int | None]) -> str:
    """Return the mean to one decimal, or an empty cell if any count is None."""
    mean = np.array(counts, float).mean()
    return "" if np.isnan(mean) else f"{round(mean, 1):g}"


def _format_mean_costs(runs: Sequence[Run]) -> list[str]:
    """Return the cells of `_COST_COLUMNS`, which are empty for a baseline, as it has no runs."""
    if not runs:
        return [""] * len(_COST_COLUMNS)
    searches = [run.metrics["search"] for run in runs]
    seconds = np.mean([sum(trial.seconds for trial in run.trials) for run in runs])
    return [
        _format_mean_count([search["evaluations"] for search in searches]),
        _format_mean_count([search["generations"] for search in searches]),
        _format_mean_count([search["trainings"] for search in searches]),
        f"{seconds:.1f}",
    ]


def make_summary_table(problem: ProblemResult, alpha: float) -> Table:
    """Return a row per method and baseline: its mean score, interval, cost and caveats."""
    rows = [["Method", "Runs", "Mean %", "Low", "High", *_COST_COLUMNS, "Caveats"]]
    for label, summary in problem.summaries.items():
        runs = problem.runs.get(label, [])
        rows.append(
            [
                label,
                str(len(problem.scores[label])),
                *_format_estimate(summary.estimate, minimum=0),
                *_format_mean_costs(runs),
                join_caveat_tags([run.directory for run in runs]),
            ]
        )
    title = (
        f"Mean {problem.split_name} {problem.metric} with its {1 - alpha:.0%} interval, and per "
        "run: completed generations, distinct trainings, and worker seconds spent on them. "
        "Baselines are in brackets."
    )
    return Table(title, rows)


def _format_verdict(contrast: Contrast) -> str:
    if contrast.has_too_few_repeats:
        return "too few seeds"
    return f"{contrast.winner} is better" if contrast.winner else "not significant"


def make_contrast_table(title: str, contrasts: Sequence[Contrast]) -> Table:
    """Return a row per contrast, with differences in percentage points."""
    rows = [list(_CONTRAST_COLUMNS)]
    for contrast in contrasts:
        rows.append(
            [
                contrast.first,
                contrast.second,
                *_format_estimate(contrast.summary.estimate, minimum=-1),
                format_number(contrast.summary.effect_size, ".2f"),
                format_number(contrast.p, ".2g"),
                *(str(count) for count in contrast.wins_ties_losses),
                _format_verdict(contrast),
            ]
        )
    return Table(title, rows, folded=len(contrasts) > _MAX_UNFOLDED_CONTRASTS)


def _describe_best_method(problem: ProblemResult, best_method: str) -> list[str]:
    """Give the highest mean, and the result of each test of that method against another."""
    mean = problem.summaries[best_method].estimate.mean
    article = "the highest" if len(problem.runs) > 1 else "a"
    findings = [
        f"{best_method} has {article} mean {problem.split_name} {problem.metric}, {mean:.1%}."
    ]

    worse, better, indistinguishable = [], [], []
    for contrast in problem.contrasts:
        if contrast.first != best_method:
            continue
        other = f"{contrast.second} ({100 * contrast.summary.estimate.mean:+.1f} points)"
        if contrast.winner == best_method:
            worse.append(other)
        elif contrast.winner:
            better.append(other)
        elif not contrast.has_too_few_repeats:
            indistinguishable.append(other)
    if worse:
        findings.append(f"{best_method} is significantly better than {', '.join(worse)}.")
    if better:
        findings.append(f"{best_method} is significantly worse than {', '.join(better)}.")
    if indistinguishable:
        others = ", ".join(indistinguishable)
        findings.append(f"The difference is not significant between {best_method} and {others}.")
    return findings


def _describe_missing_repeats(problem: ProblemResult, best_method: str) -> list[str]:
    findings = []
    contrasts = problem.contrasts
    repeat_counts = [
        contrast.summary.repeats for contrast in contrasts if contrast.has_too_few_repeats
    ]
    if repeat_counts:
        findings.append(
            f"The seeds are too few to name a winner in {len(repeat_counts)} of {len(contrasts)} "
            f"pairs: they share as few as {min(repeat_counts)} split(s) or seed(s). "
            f"Run at least {MIN_REPEATS}."
        )
    repeat_sets = {frozenset(problem.scores[method]) for method in problem.runs}
    if len(repeat_sets) > 1:
        findings.append(
            "The methods were not all run on the same seeds, so their means are not strictly "
            "comparable. A pair is tested on the seeds that it shares, if any."
        )
    for label, scores in problem.scores.items():
        is_baseline = label not in problem.runs
        if is_baseline and len(scores) < len(problem.scores[best_method]):
            findings.append(f"{label} has scores on {len(scores)} seed(s) only.")
    return findings


def list_findings(problem: ProblemResult, alpha: float) -> list[str]:
    """Return one problem's result as sentences, followed by its limits and its runs' caveats."""
    best_method = next(iter(problem.runs))
    findings = _describe_best_method(problem, best_method)
    findings += _describe_missing_repeats(problem, best_method)
    if problem.split_name == "validation":
        findings.append(
            "Some runs have evaluate_test=false, so these are validation scores. They are "
            "optimistic, and more so with more trials, so baselines and unequal searches are not "
            "tested."
        )
    if test_names := sorted({contrast.summary.test for contrast in problem.contrasts}):
        findings.append(
            f"Test: {'; '.join(test_names)}, two-sided at {alpha:g} with Holm's correction."
        )
    return findings + merge_caveats([run.directory for run in problem.all_runs])
