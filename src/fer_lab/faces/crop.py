"""The interfaces of a `crop` config and of its face detector, and `crop=none`."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol

from annotated_types import Interval, MinLen

from fer_lab.faces.boxes import Face, Species
from fer_lab.types import ImageArray

OnMiss = Literal["skip", "whole"]
"""Whether an image in which no face is found is skipped or used whole."""

SearchSides = Annotated[tuple[Annotated[int, Interval(ge=80, le=2048)], ...], MinLen(1)]
"""The lengths to which an image's longest side is resized in turn, until a face is found."""


_MAX_UPSCALE_FACTOR = 2


def limit_sides(sides: Iterable[int], image: ImageArray) -> list[int]:
    """Return the distinct `sides`, each reduced so that it enlarges `image` at most twofold."""
    max_side = _MAX_UPSCALE_FACTOR * max(image.shape[:2])
    return list(dict.fromkeys(min(side, max_side) for side in sides))


class FaceDetector(Protocol):
    """Detects faces. It is sent to worker processes, so it must be picklable."""

    def __call__(self, image: ImageArray) -> list[Face]:
        """Return the faces in an RGB image at the coarsest scale that has any, largest first."""

    def find_small_faces(self, image: ImageArray, side: int) -> list[Face]:
        """Return the faces that are found with the image's longest side at `side` or more."""

    @property
    def signature(self) -> dict[str, Any]:
        """Everything that determines the boxes, with digests instead of paths.

        The key "detector" holds the detector's name.
        """

    @property
    def files(self) -> list[Path]:
        """The weight files, which are saved with a model."""


class Crop(Protocol):
    """The settings that a `crop` config builds."""

    @property
    def on_miss(self) -> OnMiss: ...

    @property
    def species(self) -> Species | None:
        """The species that the detector is restricted to, if any."""

    @abstractmethod
    def create_detector(self, weights_directory: Path) -> FaceDetector:
        """Return the detector, after fetching and verifying its weights. Called before a run."""


@dataclass(frozen=True)
class WholeFrame:
    """`crop=none`: a `Crop` and a `FaceDetector` that treats the whole image as the face."""

    species: ClassVar[Species | None] = None
    files: ClassVar[list[Path]] = []

    @property
    def on_miss(self) -> OnMiss:
        return "whole"

    @property
    def signature(self) -> dict[str, Any]:
        return {"detector": "none"}

    def create_detector(self, weights_directory: Path) -> FaceDetector:
        return self

    def __call__(self, image: ImageArray) -> list[Face]:
        return [Face()]

    def find_small_faces(self, image: ImageArray, side: int) -> list[Face]:
        return []
