"""Shows progress and results in a terminal, or as plain lines in a log or a notebook."""

import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from rich import box
from rich import progress as rich_progress
from rich.console import Console
from rich.table import Table

from fer_lab.progress import Progress, format_duration

_LOG_INTERVAL_SECONDS = 10
_MIN_TABLE_WIDTH = 200  # wider than most terminals, since a truncated number would mislead


def get_python_command() -> str:
    """Return the interpreter as the user named it. `make run` activates no environment."""
    return shlex.quote(sys.orig_argv[0])


def _escape_control_characters(text: str) -> str:
    """A file name must not be able to control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def _create_console(width: int | None = None, soft_wrap: bool = False) -> Console:
    return Console(
        width=width,
        soft_wrap=soft_wrap,
        markup=False,
        highlight=False,
        emoji=False,
        force_jupyter=False,
    )


def _describe_timing(
    elapsed: float,
    step_count: int,
    remaining_count: int,
    costs: Sequence[float],
    timeout: float | None,
) -> str:
    if not remaining_count:
        return f"took {format_duration(elapsed)}"
    if timeout is not None and elapsed >= timeout:
        return "timeout reached"
    if costs:
        remaining_ratio = sum(costs[step_count:]) / sum(costs[:step_count])
    else:
        remaining_ratio = remaining_count / step_count
    seconds = elapsed * remaining_ratio
    if timeout is not None:
        seconds = min(seconds, max(timeout - elapsed, elapsed / step_count))
    return f"{format_duration(seconds)} left"


class Terminal(Progress):
    def __init__(self) -> None:
        self._console = _create_console(soft_wrap=True)

    def log_message(self, message: str, style: str | None = None) -> None:
        self._console.print(_escape_control_characters(message), style=style)

    def print_table(self, rows: Sequence[Sequence[str]]) -> None:
        """`rows` has the header first."""
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
        for index, title in enumerate(rows[0]):
            table.add_column(
                _escape_control_characters(title), justify="right" if index else "left"
            )
        for row in rows[1:]:
            table.add_row(*map(_escape_control_characters, row))
        _create_console(width=max(self._console.width, _MIN_TABLE_WIDTH)).print(table)

    def print_section(
        self, title: str, findings: Sequence[str], rows: Sequence[Sequence[str]]
    ) -> None:
        self.log_message(f"\n{title}", style="bold")
        if rows:
            self.print_table(rows)
        for finding in findings:
            self.log_message(f"- {finding}")

    @contextmanager
    def count_steps(
        self,
        title: str,
        total: int,
        done: int = 0,
        costs: Sequence[float] = (),
        timeout: float | None = None,
    ) -> Iterator[Callable[[str], None]]:
        if done:
            self.log_message(f"Resuming after {done} of {total}.")
        # Jupyter sets FORCE_COLOR, which Rich takes for a terminal, but cannot move the cursor.
        is_live = self._console.is_terminal and self._console.file.isatty()
        display = rich_progress.Progress(
            "{task.description}",
            rich_progress.BarColumn(20),
            rich_progress.MofNCompleteColumn(),
            rich_progress.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            disable=not is_live,
        )
        task = display.add_task(title, total=total, completed=done, status="")
        start_time = last_log_time = time.monotonic()
        step_count = 0

        def advance(detail: str) -> None:
            nonlocal step_count, last_log_time
            step_count += 1
            now = time.monotonic()
            remaining_count = total - done - step_count
            status = _describe_timing(now - start_time, step_count, remaining_count, costs, timeout)
            if detail:
                status += f", {detail}"
            display.update(task, advance=1, status=status)
            is_log_due = not remaining_count or now - last_log_time > _LOG_INTERVAL_SECONDS
            if is_log_due and not is_live:
                last_log_time = now
                self.log_message(f"{title} {done + step_count}/{total}, {status}")

        with display if is_live else nullcontext():
            yield advance
