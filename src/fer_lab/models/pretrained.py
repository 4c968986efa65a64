"""A classification head on a frozen backbone's features of the face, the frame, or both."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from fer_lab.data.encoding import Encoder
from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.features.backbone import Backbone
from fer_lab.models.base import Classifier, Fit, Model, ShouldStop
from fer_lab.models.heads import Head
from fer_lab.models.parameters import validate_params
from fer_lab.types import Params, PositiveFloat, RecordArray

_FIELDS_BY_VIEW = {"frame": ["frame"], "face": ["face"], "both": ["face", "frame"]}
_SVM_GAMMA = 0.5  # about scikit-learn's default, for features of unit norm
_SVM_C_FACTOR = 0.2  # scales `c`, so that one search range suits both heads

# Encoding one image takes about this long at this size, and the time grows with the area.
_REFERENCE_ENCODING_SECONDS = 0.17
_REFERENCE_SIZE = 168


@dataclass(frozen=True)
class PretrainedParams:
    """The parameters of one candidate.

    Attributes:
        view: The features to use: those of the whole image, of the face crop, or both.
        head: Logistic regression or an RBF SVM.
        c: The inverse of the head's regularization strength.
    """

    view: Literal["frame", "face", "both"]
    head: Literal["linear", "svm"]
    c: PositiveFloat


@dataclass(frozen=True)
class Pretrained(Model):
    """Trains only the head. The backbone's features are computed once and cached.

    Attributes:
        backbone: A repository name on the Hugging Face hub, or a directory.
        size: The side of the backbone's input, in pixels.
        margin: The fraction of its side by which the face box is expanded.
        enlarge_to: Augmented copies are added up to about this many training rows.
    """

    backbone: str = "facebook/dinov2-small"
    size: Annotated[int, Interval(ge=28, le=1024)] = 224
    margin: Annotated[float, Interval(ge=0, le=2)] = 0.3
    enlarge_to: Annotated[int, Ge(0)] = 0

    @property
    def input(self) -> InputSpec:
        return InputSpec(self.size, colour=True, margin=self.margin, with_frame=True)

    def encoder(self, weights: Path, saved: Path | None = None) -> Encoder:
        return Backbone.resolve(self.backbone, self.size, weights, saved)

    def check(self, params: Params) -> None:
        validate_params(params, PretrainedParams)

    def uses_face_crop(self, params: Params) -> bool:
        return params["view"] != "frame"

    def estimate_seconds(self, task: Task) -> float:
        row_count = len(task.train)
        return 0.1 + 3e-4 * row_count + 5e-8 * row_count**2  # an empirical cost model

    @property
    def seconds_to_encode(self) -> float:
        return _REFERENCE_ENCODING_SECONDS * (self.size / _REFERENCE_SIZE) ** 2

    def fit(self, params: Params, task: Task[RecordArray], should_stop: ShouldStop) -> Fit:
        candidate = validate_params(params, PretrainedParams)
        fields = _FIELDS_BY_VIEW[candidate.view]
        if candidate.head == "linear":
            return Fit(Head.fit(task, fields, candidate.c))
        return Fit(Head.fit(task, fields, _SVM_C_FACTOR * candidate.c, _SVM_GAMMA))

    def load(self, directory: Path) -> Classifier:
        return Head.load(directory)
