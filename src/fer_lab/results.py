"""What the Python API returns. Each result displays its summary in Jupyter and under `print`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from fer_lab.errors import MissingFileError
from fer_lab.pipeline.audit import AUDIT_FILE, AuditOutput
from fer_lab.reporting.summary import SYNTHETIC_DATA_WARNING
from fer_lab.reporting.text_section import TextSection, summarize_run
from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.schemas import Metrics
from fer_lab.search.trial import Trial

if TYPE_CHECKING:
    from fer_lab.evaluation.comparison import Comparison
    from fer_lab.inference.predictor import Predictor
    from fer_lab.reporting.tables import Section

_TRIAL_COLUMNS = (
    "trial generation status score accuracy loss seconds parameter_count reason same_as".split()
)


def _to_frame(rows: Sequence[Sequence[str]]) -> pd.DataFrame:
    return pd.DataFrame(rows[1:], columns=rows[0])


@dataclass(frozen=True, repr=False)
class _Result(ABC):
    output_directory: Path

    @property
    def report(self) -> Path:
        """The path of the full report, a self-contained HTML page."""
        return self.output_directory / "report.html"

    @abstractmethod
    def _list_sections(self) -> Sequence[TextSection]: ...

    def __repr__(self) -> str:
        lines = []
        for section in self._list_sections():
            lines.append(section.title)
            if section.rows:
                lines.append(_to_frame(section.rows).to_string(index=False))
            lines += [f"- {finding}" for finding in section.findings]
        return "\n".join([*lines, f"Output directory: {self.output_directory}"])

    def _repr_html_(self) -> str:
        elements = []
        for section in self._list_sections():
            elements.append(f"<p><strong>{escape(section.title)}</strong></p>")
            if section.rows:
                elements.append(_to_frame(section.rows).to_html(index=False, border=0))
            items = "".join(f"<li>{escape(finding)}</li>" for finding in section.findings)
            elements.append(f"<ul>{items}</ul>")
        elements.append(
            f"<p>Output directory: <code>{escape(str(self.output_directory))}</code></p>"
        )
        # These classes keep Jupyter from reading dollar signs in class names as formulas.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'


def _to_row(trial: Trial) -> dict[str, Any]:
    values = asdict(trial) | {"status": trial.status.value}
    row = {column: values[column] for column in _TRIAL_COLUMNS}
    return row | {f"param_{name}": value for name, value in trial.params.items()}


@dataclass(frozen=True, repr=False)
class ExperimentResult(_Result):
    """A run, read from `output_directory`. `plug_ins` holds its model, if that is a plug-in."""

    plug_ins: Path | None = None

    @property
    def _directory(self) -> RunDirectory:
        return RunDirectory(self.output_directory)

    @property
    def metrics(self) -> Metrics:
        """The content of `metrics.json`, as in `metrics["test"]["accuracy"]`."""
        if not self._directory.metrics.exists():
            raise MissingFileError(f"{self.output_directory} holds no finished run.")
        return self._directory.read_metrics()

    @property
    def trials(self) -> pd.DataFrame:
        """A row per trial, with a `param_<name>` column per parameter, and any outer `fold`."""
        rows = [_to_row(trial) for trial in self._directory.trials.read()]
        for number in self._directory.list_fold_numbers():
            trials = self._directory.get_fold(number).trials.read()
            rows += [{"fold": number} | _to_row(trial) for trial in trials]
        return pd.DataFrame(rows)

    def load_model(self, **options: Any) -> "Predictor":
        """Return the saved model. `options` are those of `fer_lab.load`."""
        from fer_lab.inference.predictor import load

        options.setdefault("plug_ins", self.plug_ins)
        return load(self.output_directory, **options)

    def _list_sections(self) -> list[TextSection]:
        if not self._directory.is_finished:
            return [TextSection("This run has not finished.", [], [])]
        sections = summarize_run(self._directory)
        if self.metrics["synthetic"]:
            sections.append(TextSection(SYNTHETIC_DATA_WARNING, [], []))
        return sections


@dataclass(frozen=True, repr=False)
class AuditResult(_Result):
    """`summary` is the content of `audit.json`, and `groups_table` a CSV file for `data=table`."""

    summary: dict[str, Any]
    groups_table: Path
    _section: TextSection

    @classmethod
    def from_output(cls, output: AuditOutput) -> "AuditResult":
        groups_table = output.groups_table.absolute()
        summary = json.loads(groups_table.with_name(AUDIT_FILE).read_bytes())
        section = TextSection(f"{output.headline}.", output.findings, output.class_table)
        return cls(groups_table.parent, summary, groups_table, section)

    @property
    def findings(self) -> list[str]:
        return list(self._section.findings)

    def _list_sections(self) -> list[TextSection]:
        return [self._section]


@dataclass(frozen=True, repr=False)
class ComparisonResult(_Result):
    """`summary` is the content of `compare.json`."""

    summary: dict[str, Any]
    _sections: list[TextSection]

    @classmethod
    def from_comparison(
        cls, comparison: "Comparison", sections: Sequence["Section"]
    ) -> "ComparisonResult":
        output_directory = comparison.settings.out.absolute()
        summary = json.loads((output_directory / "compare.json").read_bytes())
        texts = [TextSection.from_page_section(section) for section in sections]
        if summary["synthetic"]:
            texts.append(TextSection(SYNTHETIC_DATA_WARNING, [], []))
        return cls(output_directory, summary, texts)

    def _list_sections(self) -> list[TextSection]:
        return self._sections
