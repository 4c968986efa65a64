"""The schemas of `metrics.json` and of a model's `manifest.json`, in the current format."""

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast, get_args

import pydantic

from fer_lab.errors import DamagedFileError
from fer_lab.search.selection import BaselineName
from fer_lab.validation import get_type_adapter

BASELINES: tuple[BaselineName, ...] = get_args(BaselineName)

ReferenceName = Literal["single", "defaults", "centre"]
REFERENCE_MODELS: tuple[ReferenceName, ...] = get_args(ReferenceName)
"""What the saved model is compared with: an ensemble's single winner, and the baselines."""

StoredParams = dict[str, Any]
"""A plug-in's parameters may be any JSON value, such as a list."""


class ValidationScores(TypedDict):
    """`score` is in the search's metric. All are None if training gave no usable model."""

    accuracy: float | None
    loss: float | None
    score: float | None


class AttributeScores(TypedDict):
    """Scores on the images that share one value of an attribute."""

    images: int
    accuracy: float
    accuracy_interval: list[float]


class ClassificationScores(TypedDict):
    """`confusion` has a row per true class. Intervals are 95% [low, high] pairs."""

    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    accuracy_interval: list[float]
    confusion: list[list[int]]


class BaselineScores(ClassificationScores):
    """`gain` is the saved model's accuracy minus the baseline's."""

    gain: float
    gain_interval: list[float]


class PredictionScores(ClassificationScores):
    """Scores of the saved model. `groups` counts the independent groups among `images`."""

    images: int
    groups: int
    by_attribute: NotRequired[dict[str, dict[str, AttributeScores]]]


class TestScores(PredictionScores):
    """`assigned_images` includes the test images that were skipped for having no face."""

    majority_baseline: float
    face_found: float
    assigned_images: int


class Winner(TypedDict):
    """`source` is "search" or a baseline's name. `trial` is None for a baseline."""

    source: str
    trial: int | None
    params: StoredParams


class EnsembleSummary(TypedDict):
    """`members` begins with the single winner. Unless `refitted`, the weights are the trials'."""

    members: list[Winner]
    refitted: bool


class BaselineResult(TypedDict):
    """`params` is absent from the pooled result of outer folds."""

    params: NotRequired[StoredParams]
    validation: ValidationScores
    test: BaselineScores | None


class FoldResult(TypedDict):
    fold: int
    best: Winner
    ensemble: NotRequired[EnsembleSummary]
    validation: ValidationScores
    test: TestScores | None


class SearchSummary(TypedDict):
    """`generations` is None for an optimizer that has none. `lost` includes the baselines.

    `stopped_by` is the key under `search` that ended the search. `restarted_at` is the trial at
    which a larger budget restarted the optimizer's schedule, or None.
    """

    optimizer: str
    metric: str
    folds: int
    repeats: int
    subset: int | None
    equal_priors: bool
    evaluations: int
    lost: int
    generations: int | None
    trainings: int
    statuses: dict[str, int]
    stopped_by: str
    restarted_at: int | None
    kept_defaults: bool


class ModelSummary(TypedDict):
    """`inspection` holds a classifier's diagnostic figures, and under `part` their split."""

    name: str
    scaled_down: str
    augmented: bool
    inspection: NotRequired[dict[str, Any] | None]


class DataSummary(TypedDict):
    """`per_class` counts each class's images by split, and under `skipped` and `no_face`."""

    name: str
    images: int
    groups: int
    subjects_known: bool
    on_miss: str
    per_class: dict[str, dict[str, int]]
    notes: list[str]


class Metrics(TypedDict):
    """`metrics.json`. With outer folds, `best` is None and `folds` has each fold's winner.

    `validation` and `test` score the saved model. If that is an `ensemble`, `best` is the single
    winner, and `single` has its scores.
    """

    format: NotRequired[int]
    synthetic: bool
    protocol: str
    best: Winner | None
    validation: ValidationScores
    test: TestScores | None
    ensemble: NotRequired[EnsembleSummary]
    single: NotRequired[BaselineResult]
    defaults: NotRequired[BaselineResult]
    centre: NotRequired[BaselineResult]
    search: SearchSummary
    model: ModelSummary
    data: DataSummary
    folds: NotRequired[list[FoldResult]]
    refit_all_rejected: NotRequired[str | None]


class Manifest(TypedDict):
    """`manifest.json`: all that is needed to use the model files beside it.

    An image with a side above `cropped_up_to` is searched for faces; None means that the run has
    a detector. `trained_on` is None if training failed, and `note` then gives the reason. Only an
    ensemble has `members`, the parameters of each, of which `params` is the first.
    """

    format: NotRequired[int]
    synthetic: bool
    classes: list[str]
    crop: dict[str, Any]
    species: Literal["dog", "human"] | None
    cropped_up_to: int | None
    input: dict[str, Any]
    encoder: Any
    model: dict[str, Any]
    params: StoredParams
    members: NotRequired[list[StoredParams]]
    trained_on: str | None
    note: str | None
    curve: dict[str, list[float | None]]


class Timings(TypedDict, total=False):
    """`timings.json`. `prediction_seconds` is per image, for an ensemble and its single winner.

    `min_trial_count` is the length that the journal had before a lost trial was retried. The search
    reaches it again whatever its timeout.
    """

    format: int
    search_seconds: float
    min_trial_count: int
    prediction_seconds: dict[str, float]


def list_member_params(manifest: Manifest) -> list[StoredParams]:
    """Return the parameters of each member of a saved model, which may have only one."""
    return manifest.get("members", [manifest["params"]])


def has_trial_weights(manifest: Manifest) -> bool:
    """Whether a saved model was never refitted. A rejected refit leaves a note instead."""
    return manifest["trained_on"] == "train" and not manifest["note"]


def validate_record[T](record: dict[str, Any], schema: type[T], path: Path) -> T:
    """Return `record`, which was read from `path`, if it has exactly the fields of `schema`."""
    try:
        get_type_adapter(cast(Any, schema)).validate_python(record, extra="forbid")
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise DamagedFileError(f"{path} is damaged at {key}: {first['msg']}.") from error
    return cast(T, record)
