"""Decides which files a command may replace or delete: its own output, if nobody has edited it.

An output directory holds a hidden record, with a line for each file that a command wrote there.
"""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fer_lab.errors import OutputConflictError
from fer_lab.io.files import PARTIAL_PREFIX, hash_file, make_partial_path, report_unwritable

RECORD_FILE = ".fer_lab_outputs"
PENDING_TRIALS_FILE = "pending.jsonl"
_GENERATED_NAME = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class OutputDirectory:
    """A directory that `command` writes to. `key` is the setting that errors name."""

    path: Path
    command: str
    key: str = "out"

    @cached_property
    def _record_lines(self) -> set[str]:
        record = self.path / RECORD_FILE
        return set(record.read_text(errors="replace").splitlines()) if record.is_file() else set()

    def _format_line(self, name: str, file: Path) -> str:
        return json.dumps([self.command, name, hash_file(file)])

    def owns(self, file: Path) -> bool:
        """Whether this command wrote `file` with its current content."""
        if file.is_symlink() or not file.is_file():
            return False
        name = file.relative_to(self.path).as_posix()
        return self._format_line(name, file) in self._record_lines

    def is_replaceable(self, file: Path) -> bool:
        """Whether `file` is absent, empty (as from `mktemp`), or this command's unedited output."""
        if file.is_symlink():
            return False
        if not file.exists():
            return True
        is_empty = file.is_file() and file.stat().st_size == 0
        return is_empty or self.owns(file)

    def require_replaceable(self, files: Iterable[Path]) -> None:
        """Raise OutputConflictError if any of `files` exists, and is edited or foreign."""
        for file in files:
            ancestor = next(parent for parent in file.parents if os.path.lexists(parent))
            if not ancestor.is_dir():
                raise OutputConflictError(
                    f"{self.key}: {ancestor} is a file, and must be a directory."
                )
            if not self.is_replaceable(file):
                raise OutputConflictError(
                    f"{self.key}: {file} would be overwritten, and it is not unedited output of "
                    f"fer_lab's {self.command} command. Move it, or choose another {self.key}."
                )

    def require_patterns_replaceable(self, patterns: Iterable[str]) -> None:
        """Check the files that match glob `patterns`, which are relative to this directory."""
        for pattern in patterns:
            self.require_replaceable([self.path / pattern, *sorted(self.path.glob(pattern))])

    def remove_owned_files(self, files: Iterable[Path]) -> None:
        """Delete those of `files` that this command owns."""
        for file in files:
            if self.owns(file):
                file.unlink()

    @contextmanager
    def stage_files(self, pruned: Iterable[str] = ()) -> Iterator[Path]:
        """Yield a staging directory, then move its files to `path`. A conflict moves none.

        In the subdirectories named by `pruned`, earlier output that is not rewritten is deleted.
        """
        staging = make_partial_path(self.path)
        with report_unwritable(self.path):
            staging.mkdir()
        try:
            yield staging
            self._commit_staged_files(staging, pruned)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    @contextmanager
    def replace_file(self, file: Path) -> Iterator[Path]:
        """Yield a path to write, which then replaces `file`."""
        with self.stage_files() as staging:
            staged_file = staging / file.relative_to(self.path)
            staged_file.parent.mkdir(parents=True, exist_ok=True)
            yield staged_file

    def _commit_staged_files(self, staging: Path, pruned: Iterable[str]) -> None:
        moves = dict(_list_moves(staging, self.path))
        self.require_replaceable(moves)
        # Recorded before the move, so that a crash leaves the old or the new file owned.
        self._record_staged_files(staging)
        for name in pruned:
            directory = self.path / name
            self.remove_owned_files([file for file in directory.glob("*") if file not in moves])
            if not (staging / directory.name).exists():
                with suppress(OSError):  # it is absent, or not empty
                    directory.rmdir()
        for target in sorted(moves, key=_get_commit_order):
            shutil.move(moves[target], target)

    def _record_staged_files(self, staging: Path) -> None:
        lines = []
        for directory, _, names in staging.walk():
            prefix = "".join(f"{parent}/" for parent in directory.relative_to(staging).parts)
            lines += [self._format_line(prefix + name, directory / name) for name in names]
        self._append_lines(lines)

    def _append_lines(self, lines: list[str]) -> None:
        """Append only, so that concurrent commands can share a directory without a lock."""
        new_lines = [line for line in lines if line not in self._record_lines]
        if not new_lines:
            return
        with (self.path / RECORD_FILE).open("ab") as record:
            # The leading newline ends a line that a full disk truncated.
            record.write("".join(f"\n{line}" for line in new_lines).encode())
            record.flush()
            os.fsync(record.fileno())
        self._record_lines.update(new_lines)


def _list_moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Yield (target, source) pairs. A directory that does not exist yet moves as a whole."""
    for path in source.iterdir():
        if path.is_dir() and os.path.lexists(target / path.name):
            yield from _list_moves(path, target / path.name)
        else:
            yield target / path.name, path


def _get_commit_order(path: Path) -> tuple[bool, bool]:
    """Sort JSON first, since it identifies the output, and HTML last: it marks completion."""
    return path.suffix == ".html", path.suffix != ".json"


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files and staging directories that a killed process left behind."""
    for path in list(directory.rglob(PARTIAL_PREFIX + "*")):
        if not _GENERATED_NAME.fullmatch(path.name.removeprefix(PARTIAL_PREFIX)):
            continue
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def remove_checkpoints(directory: Path) -> None:
    """Delete the checkpoints in `directory`, and the directory too if it holds nothing else."""
    for path in directory.glob("*"):
        is_checkpoint = _GENERATED_NAME.fullmatch(path.name) or path.name == PENDING_TRIALS_FILE
        if is_checkpoint and path.is_file():
            path.unlink()
    with suppress(OSError):
        directory.rmdir()
