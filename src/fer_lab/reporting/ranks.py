"""Presents mean ranks as a critical-difference diagram, a table and a sentence."""

from itertools import combinations

from matplotlib.figure import Figure

from fer_lab.metrics.statistics import Ranking
from fer_lab.reporting.style import COLOURS, FIGURE_WIDTH, truncate_label
from fer_lab.reporting.tables import Table

CAPTION = "Rank 1 is best. A bar joins methods that do not differ significantly."

_BAR_SPACING = 0.4  # in rows of method labels
_MIN_PROBLEMS_FOR_POWER = 6  # below it, even a sign test with no losses has p > 0.05


def find_cliques(ranking: Ranking) -> list[tuple[int, int]]:
    """Find the maximal ranges of two or more methods in which no pair differs significantly.

    Returns:
        The first and last index in `ranking.order` of each range.
    """
    order = ranking.order
    significant_pairs = {frozenset(pair) for pair in ranking.significant_pairs}

    def is_clique(first: int, last: int) -> bool:
        pairs = combinations(order[first : last + 1], 2)
        return not any(frozenset(pair) in significant_pairs for pair in pairs)

    cliques = []
    previous_last = 0
    for first in range(len(order)):
        last = first
        while last + 1 < len(order) and is_clique(first, last + 1):
            last += 1
        if last > first and last > previous_last:
            cliques.append((first, last))
            previous_last = last
    return cliques


def plot_critical_difference(ranking: Ranking) -> Figure:
    """Plot the methods on an axis of mean rank, with a bar under each clique.

    The better half of the methods is labelled on the left, and the other half on the right.
    """
    order = ranking.order
    mean_ranks = [ranking.ranks[method] for method in order]
    cliques = find_cliques(ranking)
    method_count = len(order)
    left_count = (method_count + 1) // 2
    # The y axis points down: first the bars, then one unit for each row of labels.
    bars_height = 0.5 + _BAR_SPACING * len(cliques)
    total_height = bars_height + left_count

    figure = Figure((FIGURE_WIDTH, 1.2 + 0.25 * total_height))
    axes = figure.subplots()
    for index, (method, rank) in enumerate(zip(order, mean_ranks, strict=True)):
        is_left = index < left_count
        row = index if is_left else method_count - 1 - index
        label_x = 1 if is_left else method_count
        label_y = bars_height + row + 0.3
        axes.plot(
            [rank, rank, label_x], [0, label_y, label_y], color="0.35", linewidth=1, clip_on=False
        )
        label = f" {truncate_label(method, 44)} ({rank:.2f}) "
        axes.text(label_x, label_y, label, ha="right" if is_left else "left", va="center")
    for level, (first, last) in enumerate(cliques):
        bar_x = [mean_ranks[first], mean_ranks[last]]
        bar_y = _BAR_SPACING + _BAR_SPACING * level
        axes.plot(bar_x, [bar_y, bar_y], color=COLOURS[0], linewidth=4, clip_on=False)

    axes.set(xlim=(1, method_count), ylim=(total_height, 0))
    axes.set(xticks=range(1, method_count + 1), yticks=[])
    axes.xaxis.tick_top()
    axes.grid(False)
    axes.spines[["left", "right", "bottom"]].set_visible(False)
    axes.spines["top"].set_color("0.2")
    if ranking.critical_difference:
        axes.set_xlabel(f"Nemenyi's critical difference: {ranking.critical_difference:.2f}")
    return figure


def make_rank_table(ranking: Ranking) -> Table:
    """Return a row per method, best first, with the methods that it significantly beats."""
    rows = [["Method", "Mean rank", "Significantly better than"]]
    for method in ranking.order:
        worse_methods = ranking.list_worse_methods(method)
        rows.append([method, f"{ranking.ranks[method]:.2f}", ", ".join(worse_methods)])
    return Table("Mean ranks", rows, folded=True)


def describe_friedman(ranking: Ranking, alpha: float) -> str:
    """Describe the result of `run_friedman_holm` at the significance level `alpha`."""
    assert ranking.p is not None
    best_method = ranking.order[0]
    test_name = "Friedman's test"
    if len(ranking.ranks) == 2:
        test_name = "The sign test (Friedman's, for two methods)"
    text = (
        f"{test_name} over {ranking.block_count} problems: p = {ranking.p:.2g}, Kendall's W = "
        f"{ranking.concordance:.2f}. {best_method} has the best mean rank"
    )
    if worse_methods := ranking.list_worse_methods(best_method):
        return f"{text}, and under Holm's correction it beats {', '.join(worse_methods)}."
    text += f", but under Holm's correction it beats no method significantly at {alpha:g}."
    if ranking.block_count < _MIN_PROBLEMS_FOR_POWER:
        text += " With so few problems, the test has little power."
    return text
