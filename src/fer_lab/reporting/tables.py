"""Report tables and sections. A table is saved as CSV, Markdown and LaTeX, escaped for each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fer_lab.io.files import write_atomically
from fer_lab.io.tables import write_table
from fer_lab.reporting.style import RenderedFigure

_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\|*_`<>\[\]$&]")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the preceding \\.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
    }
)


def _format_markdown_row(row: list[str]) -> str:
    cells = [_MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", cell) for cell in row]
    return f"| {' | '.join(cells)} |".replace("\n", " ")


def _format_latex_row(row: list[str]) -> str:
    return " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\"


@dataclass(frozen=True)
class Table:
    """The first of `rows` is the header. A `folded` table is collapsed when its page opens."""

    title: str
    rows: list[list[str]]
    folded: bool = False

    def to_markdown(self) -> str:
        """Return a pipe table with the first column aligned left and the others right."""
        header, *body = self.rows
        alignments = [":--"] + ["--:"] * (len(header) - 1)
        return "".join(_format_markdown_row(row) + "\n" for row in (header, alignments, *body))

    def to_latex(self) -> str:
        """Return a `tabular` environment, which needs the booktabs package."""
        header, *body = self.rows
        alignments = "l" + "r" * (len(header) - 1)
        lines = [
            r"\begin{tabular}{" + alignments + "}",
            r"\toprule",
            _format_latex_row(header),
            r"\midrule",
            *(_format_latex_row(row) for row in body),
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"

    def save(self, directory: Path, stem: str, synthetic: bool = False) -> Self:
        """Write `stem` with the suffixes .csv, .md and .tex, and return this table.

        If `synthetic`, each file is marked as holding results on synthetic data.
        """
        header, *body = self.rows
        records = [dict(zip(header, row, strict=True)) for row in body]
        markdown = self.to_markdown()
        latex = self.to_latex()
        if synthetic:
            records = [record | {"Synthetic data": "yes"} for record in records]
            markdown = f"Synthetic data.\n\n{markdown}"
            latex = f"% Synthetic data.\n\n{latex}"
        write_table(directory / f"{stem}.csv", records)
        write_atomically(directory / f"{stem}.md", markdown)
        write_atomically(directory / f"{stem}.tex", latex)
        return self


@dataclass(frozen=True)
class Section:
    """A section of `sections.html`: an optional heading, a bullet list, then tables and figures."""

    title: str
    findings: list[str]
    items: list[Table | RenderedFigure] = field(default_factory=list)

    @property
    def first_table(self) -> list[list[str]]:
        """The rows of the first table, or no rows if the section has none."""
        return next((item.rows for item in self.items if isinstance(item, Table)), [])


def list_table_patterns(stems: Iterable[str]) -> list[str]:
    """Return glob patterns for the files that `Table.save` writes."""
    return [f"tables/{stem}.{suffix}" for stem in stems for suffix in ("csv", "md", "tex")]


def format_number(value: float | None, format_spec: str) -> str:
    """Format `value` for a table cell, which is empty for None."""
    return "" if value is None else format(value, format_spec)
