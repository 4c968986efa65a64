"""The built-in crops by name and by species, and the settings of `crop=auto`."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from fer_lab.faces.boxes import Species
from fer_lab.faces.crop import Crop, FaceDetector, OnMiss, SearchSides, WholeFrame
from fer_lab.faces.dog import DogCrop
from fer_lab.faces.viola_jones import ViolaJones
from fer_lab.faces.yunet import YuNetCrop

DEFAULT_CROPS: dict[str, Crop] = {
    "dog": DogCrop(),
    "yunet": YuNetCrop(),
    "viola_jones": ViolaJones(),
    "none": WholeFrame(),
}
"""Each built-in crop with its default settings, by config name."""

UNALIGNED_CROPS: dict[Species, Crop] = {
    "dog": DogCrop(retry=False, align=False),
    "human": ViolaJones(),
}
"""For each species, the crop that gives a detector's own box, as ready crops usually have it."""


@dataclass(frozen=True)
class AutoCrop:
    """`crop=auto`: settings for the detector that `data.crop_selection` selects from the data.

    Attributes:
        human_detector: The crop for people.
        sides: Passed to the selected detector, as are `align` and `on_miss`. None uses its default.
        retry: A setting of `DogCrop`.
        weights: A setting of `DogCrop`. Setting it selects that detector.
        landmarks: A setting of `DogCrop`. Setting it selects that detector.
    """

    human_detector: Literal["yunet", "viola_jones"] = "yunet"
    sides: SearchSides | None = None
    align: bool | None = None
    on_miss: OnMiss = "skip"
    retry: bool = True
    weights: Path | None = None
    landmarks: Path | None = None

    @property
    def species(self) -> Species | None:
        return "dog" if self.weights or self.landmarks else None

    def create_detector(self, weights_directory: Path) -> FaceDetector:
        raise TypeError("AutoCrop has no detector. Resolve it with select_crop first.")

    def build_crop(self, species: Species) -> Crop:
        """Return the crop for `species`, with those of these settings that it has."""
        crop_class: Any = type(DEFAULT_CROPS["dog" if species == "dog" else self.human_detector])
        names = {field.name for field in fields(crop_class)}
        settings = {k: v for k, v in vars(self).items() if k in names and v is not None}
        crop: Crop = crop_class(**settings)
        return crop
