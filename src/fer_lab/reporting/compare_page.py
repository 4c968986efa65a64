"""Writes a comparison's `report.html`, `compare.json`, `figures/` and `tables/`."""

from dataclasses import asdict, dataclass
from pathlib import Path

from matplotlib.figure import Figure

from fer_lab.errors import OutputConflictError
from fer_lab.evaluation.comparison import Comparison, ProblemResult
from fer_lab.io.files import write_json
from fer_lab.io.ownership import OutputDirectory
from fer_lab.reporting import compare_figures, compare_text, ranks
from fer_lab.reporting.caveats import merge_caveats
from fer_lab.reporting.style import (
    RenderedFigure,
    list_figure_patterns,
    save_figure,
    use_plot_style,
    write_page,
)
from fer_lab.reporting.summary import SYNTHETIC_DATA_WARNING
from fer_lab.reporting.tables import Section, Table, list_table_patterns
from fer_lab.runs.directory import RunDirectory

FORMAT = 1
"""The version of `compare.json`."""

_RECORD_FILE = "compare.json"
_FIGURE_STEMS = ("means", "convergence", "ranks")
_TABLE_STEMS = ("summary", "pairs", "baselines", "ranks")
_SUFFIX_PATTERNS = ("", "-[0-9]", "-[0-9][0-9]", "-across")  # see `_SectionWriter.suffix`
_OUTPUT_PATTERNS = [
    _RECORD_FILE,
    "report.html",
    *list_figure_patterns(stem + suffix for stem in _FIGURE_STEMS for suffix in _SUFFIX_PATTERNS),
    *list_table_patterns(stem + suffix for stem in _TABLE_STEMS for suffix in _SUFFIX_PATTERNS),
    *list_table_patterns(["left-out"]),
]


def open_output_directory(path: Path) -> OutputDirectory:
    """Return the output directory at `path`, once it is known to be safe to write to.

    Raises:
        OutputConflictError: A comparison would overwrite anything but an earlier comparison.
    """
    if RunDirectory(path).is_started:
        raise OutputConflictError(
            f"out: {path} holds a run, whose report a comparison would overwrite."
        )
    outputs = OutputDirectory(path, "compare")
    outputs.require_patterns_replaceable(_OUTPUT_PATTERNS)
    return outputs


@dataclass(frozen=True)
class _SectionWriter:
    """Saves the figures and tables of one section.

    `suffix` ends their file stems. It is empty if there is one problem, and otherwise holds the
    problem's number, or is "-across" for the section across problems.
    """

    directory: Path
    suffix: str
    synthetic: bool

    def save_figure(self, figure: Figure, stem: str, title: str, caption: str) -> RenderedFigure:
        path = self.directory / "figures" / f"{stem}{self.suffix}"
        return save_figure(figure, path, title, caption, self.synthetic)

    def save_table(self, table: Table, stem: str) -> Table:
        return table.save(self.directory / "tables", f"{stem}{self.suffix}", self.synthetic)


def _write_problem_figures(
    problem: ProblemResult,
    styles: compare_figures.LineStyles,
    shared_baselines: bool,
    writer: _SectionWriter,
) -> list[RenderedFigure]:
    figures = [
        writer.save_figure(
            compare_figures.plot_means(problem, styles),
            stem="means",
            title="Means",
            caption="Bars are confidence intervals, and small dots are single runs.",
        ),
        writer.save_figure(
            compare_figures.plot_convergence(problem, styles, shared_baselines),
            stem="convergence",
            title="Convergence",
            caption="Lines are medians over runs, and bands span the quartiles.",
        ),
    ]
    if problem.ranking:
        diagram = ranks.plot_critical_difference(problem.ranking)
        title = f"Mean ranks over {problem.ranking.block_count} run(s)"
        figures.append(writer.save_figure(diagram, "ranks", title, ranks.CAPTION))
    return figures


def _write_test_tables(problem: ProblemResult, writer: _SectionWriter) -> list[Table]:
    tables = []
    for stem, title, contrasts in (
        ("pairs", "Every pair of methods, in percentage points", problem.between_methods),
        ("baselines", "Against the baselines, in percentage points", problem.against_baselines),
    ):
        if contrasts:
            table = compare_text.make_contrast_table(title, contrasts)
            tables.append(writer.save_table(table, stem))
    if problem.ranking:
        tables.append(writer.save_table(ranks.make_rank_table(problem.ranking), "ranks"))
    return tables


def _write_problem_sections(comparison: Comparison, directory: Path) -> list[Section]:
    alpha = comparison.settings.alpha
    methods = sorted({method for problem in comparison.problems for method in problem.runs})
    styles = compare_figures.assign_line_styles(methods)
    shared_baselines = comparison.factor == "optimizer"
    is_numbered = len(comparison.problems) > 1

    sections = []
    for number, problem in enumerate(comparison.problems, 1):
        title = f"{number}. {problem.title}" if is_numbered else problem.title
        suffix = f"-{number}" if is_numbered else ""
        writer = _SectionWriter(directory, suffix, problem.all_runs[0].metrics["synthetic"])
        items: list[Table | RenderedFigure] = [
            writer.save_table(compare_text.make_summary_table(problem, alpha), "summary"),
            *_write_problem_figures(problem, styles, shared_baselines, writer),
            *_write_test_tables(problem, writer),
        ]
        sections.append(Section(title, compare_text.list_findings(problem, alpha), items))
    return sections


def _write_overall_section(comparison: Comparison, directory: Path, synthetic: bool) -> Section:
    findings = [
        f"These runs make {len(comparison.problems)} problems, which differ in more than the "
        f"{comparison.factor} and the seeds. Each has its own section, and is analysed separately."
    ]
    items: list[Table | RenderedFigure] = []
    if ranking := comparison.overall_ranking:
        findings.append(ranks.describe_friedman(ranking, comparison.settings.alpha))
        writer = _SectionWriter(directory, "-across", synthetic)
        diagram = ranks.plot_critical_difference(ranking)
        items = [
            writer.save_figure(diagram, "ranks", "Mean ranks over problems", ranks.CAPTION),
            writer.save_table(ranks.make_rank_table(ranking), "ranks"),
        ]
    else:
        findings.append(
            "Ranks across problems need test scores of all methods on two or more datasets."
        )
    return Section("Across problems", findings, items)


def _write_excluded_section(excluded: dict[Path, str], directory: Path) -> Section:
    rows = [[str(path), reason] for path, reason in excluded.items()]
    table = Table("", [["Run", "Why"], *rows]).save(directory / "tables", "left-out")
    finding = f"{len(excluded)} run(s) are unfinished, failed or duplicated, and are in no figure."
    return Section("Excluded runs", [finding], [table])


def _make_problem_record(problem: ProblemResult) -> dict[str, object]:
    methods = {}
    for label, summary in problem.summaries.items():
        directories = [run.directory for run in problem.runs.get(label, [])]
        methods[label] = {
            "mean": summary.estimate.mean,
            "low": summary.estimate.low,
            "high": summary.estimate.high,
            "runs": [str(directory.path) for directory in directories],
            "caveats": merge_caveats(directories),
        }
    contrasts = [asdict(contrast) | {"winner": contrast.winner} for contrast in problem.contrasts]
    return {
        "title": problem.title,
        "score": f"{problem.split_name}.{problem.metric}",
        "methods": methods,
        "contrasts": contrasts,
    }


def write_comparison(comparison: Comparison, directory: Path) -> list[Section]:
    """Write all of the comparison's files into a staging directory, and return the sections."""
    runs = comparison.runs
    synthetic = any(run.metrics["synthetic"] for run in runs)
    record = {
        "format": FORMAT,
        "synthetic": synthetic,
        "by": comparison.factor,
        "problems": [_make_problem_record(problem) for problem in comparison.problems],
        "left_out": {str(path): reason for path, reason in comparison.excluded.items()},
    }
    write_json(directory / _RECORD_FILE, record)

    sections = []
    with use_plot_style():
        if len(comparison.problems) > 1:
            sections.append(_write_overall_section(comparison, directory, synthetic))
        sections += _write_problem_sections(comparison, directory)
    if comparison.excluded:
        sections.append(_write_excluded_section(comparison.excluded, directory))
    write_page(
        directory / "report.html",
        "sections.html",
        title=f"Comparison by {comparison.factor}",
        subtitle=f"{len(runs)} finished runs; {len(comparison.excluded)} excluded",
        warning=SYNTHETIC_DATA_WARNING if synthetic else None,
        sections=sections,
    )
    return sections
