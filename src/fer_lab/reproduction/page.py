"""Writes a study's `report.html`, and its `figures/`, `tables/` and `photos/`."""

import base64
import glob
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fer_lab.errors import ConfigError
from fer_lab.io.ownership import OutputDirectory
from fer_lab.reporting.caveats import join_caveat_tags, merge_caveats
from fer_lab.reporting.style import (
    RenderedFigure,
    list_figure_patterns,
    save_figure,
    use_plot_style,
    write_page,
)
from fer_lab.reporting.summary import SYNTHETIC_DATA_WARNING
from fer_lab.reporting.tables import Section, Table, format_number, list_table_patterns
from fer_lab.reproduction.figures import IMAGE_FIGURES, RESULT_FIGURES
from fer_lab.reproduction.quantities import QUANTITIES
from fer_lab.reproduction.study import Artifact, Study
from fer_lab.reproduction.study_runs import StudyRun
from fer_lab.reproduction.tables import TABLES
from fer_lab.runs.directory import RunDirectory

_FIGURES = RESULT_FIGURES | IMAGE_FIGURES
_COPY_KIND = "copy"  # copies the function benchmark's figure that `values` names
_KINDS = [*TABLES, *_FIGURES, _COPY_KIND]
_KINDS_WITHOUT_QUANTITIES = ("curves", _COPY_KIND)
_SUBDIRECTORIES = ("figures", "tables", "photos")
_REPORT_NAME = "report.html"


@dataclass
class StudyResults:
    """The state of a study's steps. Each mapping is indexed by step name.

    Attributes:
        runs: The runs of each finished step on a dataset.
        benchmarks: The directory of each finished function benchmark.
        skip_reasons: The reason why each other step has no results.
    """

    runs: dict[str, list[StudyRun]] = field(default_factory=dict)
    benchmarks: dict[str, RunDirectory] = field(default_factory=dict)
    skip_reasons: dict[str, str] = field(default_factory=dict)


def validate_artifacts(study: Study) -> None:
    """Raise ConfigError for an artifact with an unknown `draw` or unknown `values`."""
    for name, artifact in study.exhibits.items():
        if artifact.draw not in _KINDS:
            raise ConfigError(f"{name}: there is no draw={artifact.draw}. Use {', '.join(_KINDS)}.")
        if artifact.draw in _KINDS_WITHOUT_QUANTITIES:
            continue
        if unknown := set(artifact.values) - set(QUANTITIES):
            raise ConfigError(
                f"{name}: its values must be among {', '.join(QUANTITIES)}, not {min(unknown)}."
            )


def _select_runs(artifact: Artifact, runs_by_step: Mapping[str, list[StudyRun]]) -> list[StudyRun]:
    """Return the runs of `artifact.steps` that pass the filter `artifact.where`."""
    return [
        run
        for step in artifact.steps
        for run in runs_by_step.get(step, [])
        if all(run.labels[factor] in levels for factor, levels in artifact.where.items())
    ]


def _has_synthetic_data(runs: Sequence[StudyRun]) -> bool:
    return any(run.plan.dataset.synthetic for run in runs)


def _get_figure_subdirectory(artifact: Artifact) -> str:
    return "photos" if artifact.draw in IMAGE_FIGURES else "figures"


def _copy_benchmark_figure(
    name: str, artifact: Artifact, benchmark: RunDirectory, output_directory: Path
) -> RenderedFigure:
    figure_directory = output_directory / "figures"
    figure_directory.mkdir(exist_ok=True)
    for suffix in ("pdf", "png"):
        source = benchmark.figures / f"{artifact.values[0]}.{suffix}"
        shutil.copyfile(source, figure_directory / f"{name}.{suffix}")
    png = (figure_directory / f"{name}.png").read_bytes()
    return RenderedFigure(artifact.title, artifact.caption, base64.b64encode(png).decode())


def _write_artifact(
    name: str, artifact: Artifact, runs: Sequence[StudyRun], output_directory: Path
) -> Table | RenderedFigure:
    is_synthetic = _has_synthetic_data(runs)
    if artifact.draw in TABLES:
        table = Table(artifact.caption, TABLES[artifact.draw](artifact, runs))
        return table.save(output_directory / "tables", name, is_synthetic)
    figure = _FIGURES[artifact.draw](artifact, runs)
    stem = output_directory / _get_figure_subdirectory(artifact) / name
    return save_figure(figure, stem, artifact.title, artifact.caption, is_synthetic)


def _write_section(
    name: str, artifact: Artifact, outcome: StudyResults, output_directory: Path
) -> Section:
    """Write the artifact's files, if it has results, and return its section of the page."""
    runs = _select_runs(artifact, outcome.runs)
    notes = [
        f"Without {step}: {outcome.skip_reasons[step]}"
        for step in artifact.steps
        if step in outcome.skip_reasons
    ]
    if artifact.draw not in IMAGE_FIGURES:
        caveat_tags = join_caveat_tags([run.plan.directory for run in runs])
        if caveat_tags:
            notes.append(f"Caveats of some or all of these runs: {caveat_tags}.")
    items: list[Table | RenderedFigure] = []
    if artifact.draw == _COPY_KIND:
        if benchmark := outcome.benchmarks.get(artifact.steps[0]):
            items.append(_copy_benchmark_figure(name, artifact, benchmark, output_directory))
    elif runs:
        items.append(_write_artifact(name, artifact, runs, output_directory))
    return Section(artifact.title, notes, items)


def _format_scores(run: StudyRun) -> list[str]:
    """Return the validation accuracy, the test accuracy and its interval's ends, in percent."""
    scores = [QUANTITIES["validation"].read(run), QUANTITIES["test"].read(run)]
    if test_scores := run.metrics["test"]:
        scores += [100 * bound for bound in test_scores["accuracy_interval"]]
    else:
        scores += [None, None]
    return [format_number(score, ".1f") for score in scores]


def _make_run_table(runs_by_step: Mapping[str, Sequence[StudyRun]]) -> Table:
    rows = [["Step", "Run", "Seed", "Validation %", "Test %", "Low", "High", "Caveats", "Command"]]
    for step, runs in runs_by_step.items():
        for run in runs:
            label = ", ".join(run.labels.values())
            caveat_tags = join_caveat_tags([run.plan.directory])
            rows.append(
                [step, label, str(run.seed), *_format_scores(run), caveat_tags, run.command]
            )
    return Table("Each run, with the 95% interval of its test accuracy", rows, folded=True)


def _write_run_section(
    runs_by_step: Mapping[str, Sequence[StudyRun]], is_synthetic: bool, output_directory: Path
) -> Section:
    directories = (run.plan.directory for runs in runs_by_step.values() for run in runs)
    caveats = merge_caveats(list(dict.fromkeys(directories)))  # steps may share a run
    table = _make_run_table(runs_by_step).save(output_directory / "tables", "runs", is_synthetic)
    return Section("Runs", caveats, [table])


def open_output_directory(study: Study, path: Path) -> OutputDirectory:
    """Return the directory at `path`, if the study would overwrite no foreign or edited file."""
    patterns = [_REPORT_NAME, *list_table_patterns(["runs"])]
    for name, artifact in study.exhibits.items():
        stems = [glob.escape(name)]
        if artifact.draw in TABLES:
            patterns += list_table_patterns(stems)
        else:
            patterns += list_figure_patterns(stems, _get_figure_subdirectory(artifact))
    directory = OutputDirectory(path, "reproduce")
    directory.require_patterns_replaceable(patterns)
    return directory


def write_study(
    study: Study, outcome: StudyResults, output_directory: Path, notes: list[str]
) -> Path:
    """Write the artifacts and the page, which opens with `notes`. Return the page's path."""
    is_synthetic = any(_has_synthetic_data(runs) for runs in outcome.runs.values())
    directory = open_output_directory(study, output_directory)
    with directory.stage_files(pruned=_SUBDIRECTORIES) as staging_directory:
        sections = [Section("", notes)]
        with use_plot_style():
            for name, artifact in study.exhibits.items():
                sections.append(_write_section(name, artifact, outcome, staging_directory))
        sections.append(_write_run_section(outcome.runs, is_synthetic, staging_directory))
        write_page(
            staging_directory / _REPORT_NAME,
            "sections.html",
            title=study.title,
            subtitle=(
                "Numbered as in the paper. ± and error bars are standard deviations over seeds."
            ),
            warning=SYNTHETIC_DATA_WARNING if is_synthetic else None,
            sections=sections,
        )
    return output_directory / _REPORT_NAME
