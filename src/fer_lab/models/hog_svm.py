"""HOG features and an RBF SVM, a baseline of Mao and Liu (2023)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar

from annotated_types import Ge, Interval, MinLen

from fer_lab.data.encoding import Encoder
from fer_lab.data.task import Task
from fer_lab.faces.boxes import InputSpec
from fer_lab.features.hog import IMAGE_SIZE, HogEncoder, get_hog_field_name
from fer_lab.models.base import Classifier, Fit, Model, ShouldStop
from fer_lab.models.heads import MAX_PRECOMPUTED_KERNEL_ROWS, Head
from fer_lab.models.parameters import validate_choice, validate_params
from fer_lab.types import Params, PositiveFloat, RecordArray

# The time of a fit per kernel entry, that is per squared row count.
_PRECOMPUTED_ENTRY_SECONDS = 1.2e-7
_LIBSVM_ENTRY_SECONDS = 1e-6

CellSize = Annotated[int, Interval(ge=3, le=24)]


@dataclass(frozen=True)
class HogSvmParams:
    """The parameters of one candidate.

    Attributes:
        c: The inverse of the SVM's regularization strength.
        gamma: The RBF kernel coefficient.
        cell: The side of a HOG cell in pixels. It must equal one of `HogSvm.cells`.
    """

    c: PositiveFloat
    gamma: PositiveFloat
    cell: float


@dataclass(frozen=True)
class HogSvm(Model):
    """An RBF SVM on the HOG descriptor of a greyscale face crop.

    Attributes:
        cells: The choices for the parameter `cell`. Features are computed once for each.
        enlarge_to: Augmented copies are added up to about this many training rows.
    """

    cells: Annotated[tuple[CellSize, ...], MinLen(1)] = (6, 8)
    enlarge_to: Annotated[int, Ge(0)] = 4000
    input: ClassVar[InputSpec] = InputSpec(IMAGE_SIZE)

    def encoder(self, weights: Path, saved: Path | None = None) -> Encoder:
        return HogEncoder(tuple(sorted(set(self.cells))))

    def check(self, params: Params) -> None:
        candidate = validate_params(params, HogSvmParams)
        validate_choice("cell", candidate.cell, self.cells)

    def estimate_seconds(self, task: Task) -> float:
        image_count = len(task.train)
        row_count = max(image_count, min(self.enlarge_to, image_count * task.augment.copies))
        if row_count <= MAX_PRECOMPUTED_KERNEL_ROWS:
            return row_count**2 * _PRECOMPUTED_ENTRY_SECONDS
        return row_count**2 * _LIBSVM_ENTRY_SECONDS

    def fit(self, params: Params, task: Task[RecordArray], should_stop: ShouldStop) -> Fit:
        candidate = validate_params(params, HogSvmParams)
        fields = [get_hog_field_name(int(candidate.cell))]
        return Fit(Head.fit(task, fields, candidate.c, candidate.gamma))

    def load(self, directory: Path) -> Classifier:
        return Head.load(directory)
