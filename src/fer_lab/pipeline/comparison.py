"""Compares finished runs, and writes the page, figures and tables."""

import glob
import os
from typing import TYPE_CHECKING

from fer_lab.validation import ConfigNode, build_settings

if TYPE_CHECKING:
    from fer_lab.evaluation.comparison import Comparison
    from fer_lab.reporting.tables import Section


def _expand_pattern(pattern: str) -> list[str]:
    """Return the matching directories, or else the pattern, which an error will then name."""
    pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern):
        return [pattern]
    return sorted(glob.glob(pattern + os.sep)) or [pattern]


def run_comparison(config: ConfigNode) -> tuple["Comparison", list["Section"]]:
    """Compare the runs that `config`, the resolved configs/compare.yaml, names."""
    from fer_lab.evaluation.comparison import CompareSettings, build_comparison
    from fer_lab.reporting.compare_page import open_output_directory, write_comparison

    patterns = config["runs"] if isinstance(config["runs"], list) else [config["runs"]]
    runs = [path for pattern in patterns for path in _expand_pattern(str(pattern))]
    out = os.path.expanduser(config["out"])
    settings = build_settings(CompareSettings, config | {"runs": runs, "out": out})
    outputs = open_output_directory(settings.out)
    comparison = build_comparison(settings)
    with outputs.stage_files(pruned=["figures", "tables"]) as staging:
        return comparison, write_comparison(comparison, staging)
