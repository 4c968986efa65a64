"""The schema of a study file in `experiments/`, and its reader."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import pydantic
import yaml

from fer_lab.errors import ConfigError
from fer_lab.types import PositiveInt
from fer_lab.validation import build_settings

SCALES = ("smoke", "quick", "paper")

Labels = dict[str, str]
"""The level of each factor, by the factor's name. A factor is a key of a step's `vary`."""

_Level = Annotated[str, pydantic.BeforeValidator(str)]  # YAML may parse a level as a number
_FORBID_EXTRA_KEYS = pydantic.ConfigDict(extra="forbid")


@pydantic.with_config(_FORBID_EXTRA_KEYS)
@dataclass(frozen=True)
class DataRole:
    """A named input of a study, such as `dogs`, for which the user may supply datasets.

    Attributes:
        paper: The datasets that the paper used.
        drawn: The synthetic dataset for `scale=smoke`.
        crop: The `crop` option for a directory or a table that the user supplies.
    """

    paper: tuple[str, ...]
    drawn: str
    crop: str


@pydantic.with_config(_FORBID_EXTRA_KEYS)
@dataclass(frozen=True)
class Step:
    """A grid of runs: one for each dataset, seed and combination of levels.

    Attributes:
        settings: Overrides, in the syntax of `python -m fer_lab.run`.
        data: A key of the study's `data`. None selects the function benchmark.
        seeds: The number of seeds.
        vary: The overrides of each level, indexed by factor and then by level.
    """

    settings: tuple[str, ...] = ()
    data: str | None = None
    seeds: PositiveInt = 1
    vary: dict[str, dict[_Level, str]] = field(default_factory=dict)

    def iter_variants(self) -> Iterator[tuple[Labels, list[str]]]:
        """Yield the labels and the overrides of each combination of levels."""
        for levels in product(*self.vary.values()):
            labels = dict(zip(self.vary, levels, strict=True))
            level_overrides = [self.vary[factor][level] for factor, level in labels.items()]
            yield labels, shlex.split(" ".join([*self.settings, *level_overrides]))


@pydantic.with_config(_FORBID_EXTRA_KEYS)
@dataclass(frozen=True)
class Artifact:
    """A figure or a table: an entry of a study's `exhibits`.

    Attributes:
        draw: The kind of figure or table.
        steps: The steps whose runs it uses.
        where: A filter: the levels to keep, by factor.
        by: The factors that group the runs, after the dataset.
        across: The factor whose levels are the columns or colours.
        values: The quantities to show. Without `across`, these are the columns or colours.
    """

    title: str
    draw: str
    steps: tuple[str, ...]
    caption: str = ""
    where: dict[str, tuple[_Level, ...]] = field(default_factory=dict)
    by: tuple[str, ...] = ()
    across: str | None = None
    values: tuple[str, ...] = ("test",)

    @property
    def factors(self) -> set[str]:
        """The factors that each of `steps` has to vary."""
        factors = {*self.by, *self.where}
        if self.across:
            factors.add(self.across)
        return factors


@dataclass(frozen=True)
class Study:
    """A study file, at one scale.

    Attributes:
        exhibits: The artifacts, by the stem of their file names.
        settings: Overrides for every run on a dataset.
    """

    title: str
    data: dict[str, DataRole]
    steps: dict[str, Step]
    exhibits: dict[str, Artifact]
    settings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, step in self.steps.items():
            if step.data and step.data not in self.data:
                raise ValueError(f"steps.{name}.data={step.data} is not a key of data")
        for name, artifact in self.exhibits.items():
            if unknown_steps := set(artifact.steps) - set(self.steps):
                raise ValueError(f"{name} takes the step {min(unknown_steps)}, which is undefined")
            for step_name in artifact.steps:
                if unknown_factors := artifact.factors - set(self.steps[step_name].vary):
                    raise ValueError(
                        f"{name} needs {min(unknown_factors)}, which {step_name} does not vary"
                    )


def _select_scale(node: Any, scale: str) -> Any:
    """Return `node` with each mapping whose keys are `SCALES` replaced by its value at `scale`."""
    if isinstance(node, list):
        return [_select_scale(item, scale) for item in node]
    if not isinstance(node, dict):
        return node
    if set(node) == set(SCALES):
        return _select_scale(node[scale], scale)
    return {key: _select_scale(value, scale) for key, value in node.items()}


def read_study(path: Path, scale: str) -> Study:
    """Read and validate the study file at `path`, with the values for `scale`."""
    if scale not in SCALES:
        raise ConfigError(f"There is no scale={scale}. Choose from: {', '.join(SCALES)}.")
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from error
    return build_settings(Study, _select_scale(content, scale), path.stem)
