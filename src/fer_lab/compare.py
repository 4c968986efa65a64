"""`python -m fer_lab.compare`: test which of several runs' methods is better."""

from omegaconf import DictConfig

from fer_lab.cli.command import launch_command
from fer_lab.cli.config import resolve_config
from fer_lab.cli.errors import exit_on_error
from fer_lab.cli.terminal import Terminal
from fer_lab.pipeline.comparison import run_comparison
from fer_lab.reporting.summary import SYNTHETIC_DATA_WARNING
from fer_lab.reporting.text_section import TextSection


def _compare_runs(config: DictConfig) -> None:
    comparison, sections = run_comparison(resolve_config(config))
    terminal = Terminal()
    for section in sections:
        text = TextSection.from_page_section(section)
        terminal.print_section(text.title, text.findings, text.rows)
    if any(run.metrics["synthetic"] for run in comparison.runs):
        terminal.log_message(SYNTHETIC_DATA_WARNING, style="yellow")
    terminal.log_message(f"Report: {comparison.settings.out / 'report.html'}", style="bold")


if __name__ == "__main__":
    with exit_on_error():
        launch_command(_compare_runs, "compare")
