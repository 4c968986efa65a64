"""`python -m fer_lab.audit`: find the duplicates, leaks and shortcuts in a dataset."""

import shlex

from omegaconf import DictConfig

from fer_lab.cli.command import launch_command
from fer_lab.cli.config import read_dataset, resolve_config
from fer_lab.cli.errors import exit_on_error
from fer_lab.cli.terminal import Terminal, get_python_command
from fer_lab.pipeline.audit import run_audit


def _audit_dataset(composed: DictConfig) -> None:
    config = resolve_config(composed)
    terminal = Terminal()
    output = run_audit(config, lambda store: read_dataset(config["data"], store), terminal)
    table = output.groups_table
    terminal.print_section(f"{output.headline}.", output.findings, output.class_table)
    terminal.log_message(f"Report: {table.with_name('report.html')}", style="bold")
    overrides = shlex.join(
        ["experiment=best", "data=table", f"data.root={table}", *output.crop_overrides]
    )
    terminal.log_message(
        f"To train from {table.name}, once you have corrected labels, groups or rows in it:\n  "
        f"{get_python_command()} -m fer_lab.run {overrides}"
    )


if __name__ == "__main__":
    with exit_on_error():
        launch_command(_audit_dataset, "audit")
