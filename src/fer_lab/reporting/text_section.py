"""A summary without figures, as the terminal and a notebook show it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fer_lab.reporting import summary
from fer_lab.runs.directory import RunDirectory

if TYPE_CHECKING:
    from fer_lab.reporting.tables import Section


class TextSection(NamedTuple):
    """`rows` is a table with its header first, or is empty."""

    title: str
    findings: Sequence[str]
    rows: Sequence[Sequence[str]]

    @classmethod
    def from_page_section(cls, section: "Section") -> "TextSection":
        rows = section.first_table
        if rows and rows[0][-1] == "Caveats":  # too wide, and the findings give them in full
            rows = [row[:-1] for row in rows]
        return cls(section.title, section.findings, rows)


def summarize_run(directory: RunDirectory) -> list[TextSection]:
    """Return a finished run's scores and findings, then its scores by attribute if it has any."""
    metrics = directory.read_metrics()
    findings = summary.list_findings(directory)
    if metrics["best"]:
        title = "The single winner's parameters" if "ensemble" in metrics else "Parameters"
        findings.insert(0, f"{title}: {summary.describe_params(metrics['best']['params'])}")
    headline = f"{summary.format_headline(metrics)}."
    sections = [TextSection(headline, findings, summary.make_score_table(metrics))]
    if attribute_rows := summary.make_attribute_table(metrics):
        sections.append(TextSection("By attribute", [], attribute_rows))
    return sections
