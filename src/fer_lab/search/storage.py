"""Append-only files of trials, with one JSON line per trial."""

import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from fer_lab.errors import DamagedFileError
from fer_lab.models.base import Curve
from fer_lab.search.trial import Trial, TrialStatus


def serialize_curve(curve: Curve) -> dict[str, list[float | None]]:
    """Round to six digits, and replace NaN and infinity, which JSON lacks, with None."""
    return {
        name: [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]
        for name, values in curve.items()
    }


def _parse_trial(line: bytes) -> Trial:
    record = json.loads(line)
    record["status"] = TrialStatus(record["status"])
    record["curve"] = {
        name: [math.nan if value is None else value for value in values]
        for name, values in record["curve"].items()
    }
    return Trial(**record)


@dataclass(frozen=True)
class TrialFile:
    """Trials in any order. A last line without a newline is ignored, and then overwritten."""

    path: Path

    def read(self) -> list[Trial]:
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        trials = []
        for line_index, line in enumerate(lines):
            try:
                trial = _parse_trial(line)
                self._check_index(trial, line_index)
            except (ValueError, TypeError, KeyError) as error:
                raise DamagedFileError(
                    f"Line {line_index + 1} of {self.path} is damaged ({error}). Delete it and the "
                    "lines after it, and the run resumes from there."
                ) from error
            trials.append(trial)
        return trials

    def _check_index(self, trial: Trial, line_index: int) -> None:
        """Raise ValueError if `trial` does not belong on that line."""

    def append(self, trial: Trial) -> None:
        """Write `trial` through to the disk."""
        line = json.dumps(asdict(trial) | {"curve": serialize_curve(trial.curve)}, allow_nan=False)
        with self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.truncate(self.path.read_bytes().rfind(b"\n") + 1)
            file.write(line.encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


class JournalFile(TrialFile):
    """Trials in the order in which they were proposed."""

    def _check_index(self, trial: Trial, line_index: int) -> None:
        if trial.trial != line_index:
            raise ValueError(f"it holds trial {trial.trial}")

    def truncate_at_first_lost(self, archive: TrialFile) -> None:
        """Remove the first lost trial and all after it, so that a resumed search retries it.

        Later proposals may then differ. The removed trials go to `archive`, for reuse.
        """
        trials = self.read()
        lost_indices = [trial.trial for trial in trials if trial.status == TrialStatus.LOST]
        if not lost_indices:
            return
        kept_count = lost_indices[0]
        archived_params = [trial.params for trial in archive.read()]
        for trial in trials[kept_count:]:
            if trial.is_reusable and trial.params not in archived_params:
                archive.append(trial)
                archived_params.append(trial.params)
        kept_lines = self.path.read_bytes().splitlines(keepends=True)[:kept_count]
        os.truncate(self.path, sum(map(len, kept_lines)))
