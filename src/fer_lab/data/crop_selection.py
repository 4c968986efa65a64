"""Chooses a dataset's face detector from a sample, and rejects one that misses most faces."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fer_lab.data.cache import Cache
from fer_lab.data.detections import FaceDetections, detect_faces
from fer_lab.data.duplicates.fingerprints import FINGERPRINT_STEP
from fer_lab.data.samples import Dataset, Store
from fer_lab.errors import ConfigError, DataError, MissingWeightsError
from fer_lab.execution import InlineWorkers
from fer_lab.faces.boxes import Box, Species
from fer_lab.faces.crop import Crop, WholeFrame
from fer_lab.faces.detectors import UNALIGNED_CROPS, AutoCrop
from fer_lab.faces.yunet import YUNET_WEIGHTS, YuNetCrop
from fer_lab.io.files import hash_value
from fer_lab.progress import Progress
from fer_lab.registry import get_component_name
from fer_lab.types import IntArray

_PROBE_SIZE = 32  # images
_MAX_CROP_SIDE = 100  # pixels; smaller images are treated as already cropped
_YUNET_PROBE_CONFIDENCE = 0.85  # at its default, YuNet finds a face in a third of dogs' images
# Fractions of the probed images with a face. Each detector finds about 0.1 in the other species.
_CONCLUSIVE_DETECTION_RATE = 0.6
_MIN_DETECTION_RATE = 0.35
_MIN_CROP_AREA_FRACTION = 0.5  # of the image; a face fills under 0.3 of an ordinary portrait
_CROP_SETTINGS: dict[Species, str] = {"dog": "crop=dog", "human": "crop=viola_jones or crop=yunet"}
_SUBJECT_NOUNS: dict[Species, str] = {"dog": "dogs", "human": "people"}


@dataclass(frozen=True)
class CropSelection:
    """The resolved `crop` setting of a dataset.

    Attributes:
        crop: The crop to apply, which is never an `AutoCrop`.
        cropped: Whether the images are already cropped to the face.
        species: The species in the images, if known.
        reason: The evidence for the selection, if it was made from a sample of the images or is
            a fallback.
    """

    crop: Crop
    cropped: bool = False
    species: Species | None = None
    reason: str | None = None

    @property
    def setting(self) -> str:
        """The override that makes this selection, such as `crop=dog`."""
        if isinstance(self.crop, WholeFrame):
            return "crop=none"
        return f"crop={get_component_name(type(self.crop))}"

    def describe(self) -> str | None:
        """Return a note on what `crop=auto` selected, or None if it had no `reason`."""
        if self.reason is None:
            return None
        return f"crop=auto chose {self.setting}: {self.reason}. crop= overrides it."


class _DetectionStatistics(NamedTuple):
    species: Species
    detection_rate: float  # the fraction of images with a face
    area_fraction: float  # the median fraction of an image that its face fills


@dataclass(frozen=True, eq=False)
class _Probe:
    """A sample of readable images. `sizes` holds a (width, height) row for each."""

    dataset: Dataset
    sizes: IntArray
    cache: Cache

    def measure_detector(self, crop: Crop, species: Species, store: Store) -> _DetectionStatistics:
        detector = crop.create_detector(store.weights)
        faces = detect_faces(self.dataset, detector, self.cache).faces
        area_fractions = [
            face.box.compute_intersection(Box(0, 0, width, height)) / (width * height)
            for face, (width, height) in zip(faces, self.sizes.tolist(), strict=True)
            if face.box
        ]
        median_fraction = float(np.median(area_fractions)) if area_fractions else 0.0
        return _DetectionStatistics(species, len(area_fractions) / len(faces), median_fraction)


def _sample_probe(dataset: Dataset, store: Store) -> _Probe | None:
    """Sample images without a given box, deterministically. Return None if none is readable."""
    cache = Cache(store.cache, InlineWorkers(), Progress())
    unboxed = [sample for sample in dataset.samples if sample.box is None]
    samples = tuple(sorted(unboxed, key=lambda sample: hash_value(sample.path))[:_PROBE_SIZE])
    fingerprints, unreadable = cache.apply_step(
        FINGERPRINT_STEP, Dataset(samples), np.arange(len(samples))
    )
    readable_indices = [index for index in range(len(samples)) if index not in unreadable]
    if not readable_indices:
        return None
    readable_dataset = Dataset(tuple(samples[index] for index in readable_indices))
    return _Probe(readable_dataset, fingerprints["size"][readable_indices], cache)


def _select_for_species(species: Species, auto_crop: AutoCrop, store: Store) -> CropSelection:
    """Return the crop for `species`. Viola-Jones replaces YuNet if its weights are unavailable."""
    crop = auto_crop.build_crop(species)
    if isinstance(crop, YuNetCrop):
        try:
            YUNET_WEIGHTS.fetch(store.weights)
        except MissingWeightsError:
            crop = replace(auto_crop, human_detector="viola_jones").build_crop(species)
            path = store.weights / YUNET_WEIGHTS.name
            reason = f"YuNet finds more faces, but {YUNET_WEIGHTS.url} could not be saved as {path}"
            return CropSelection(crop, species=species, reason=reason)
    return CropSelection(crop, species=species)


def _measure_best_detector(
    probe: _Probe, human_crop: Crop, auto_crop: AutoCrop, store: Store
) -> _DetectionStatistics:
    """Try the human detector, and the dog detector only if that result is inconclusive."""
    if isinstance(human_crop, YuNetCrop):
        human_crop = replace(human_crop, confidence=_YUNET_PROBE_CONFIDENCE)
    human = probe.measure_detector(human_crop, "human", store)
    if human.detection_rate >= _CONCLUSIVE_DETECTION_RATE:
        return human
    try:
        dog_crop = replace(auto_crop, retry=False, align=False).build_crop("dog")
        dog = probe.measure_detector(dog_crop, "dog", store)
    except MissingWeightsError as error:
        if human.detection_rate < _MIN_DETECTION_RATE:
            raise MissingWeightsError(f"{error} For whole images, set crop=none.") from error
        return human
    return dog if dog.detection_rate > human.detection_rate else human


def _select_from_sample(dataset: Dataset, auto_crop: AutoCrop, store: Store) -> CropSelection:
    probe = _sample_probe(dataset, store)
    if probe is None:
        return CropSelection(WholeFrame(), reason="no sampled image is readable")

    median_side = np.median(probe.sizes.max(axis=1))
    if median_side <= _MAX_CROP_SIDE:
        human = probe.measure_detector(UNALIGNED_CROPS["human"], "human", store)
        species = human.species if human.detection_rate >= _MIN_DETECTION_RATE else None
        reason = f"the images are already cropped, to about {median_side:.0f} pixels"
        return CropSelection(WholeFrame(), cropped=True, species=species, reason=reason)

    human_selection = _select_for_species("human", auto_crop, store)
    best = _measure_best_detector(probe, human_selection.crop, auto_crop, store)
    image_count = len(probe.sizes)
    count_text = f"{best.detection_rate * image_count:.0f} of {image_count} sampled images"
    if best.detection_rate < _MIN_DETECTION_RATE:
        reason = f"the detectors found a face in at most {count_text}, so whole images are used"
        return CropSelection(WholeFrame(), reason=reason)

    noun = _SUBJECT_NOUNS[best.species]
    if best.area_fraction >= _MIN_CROP_AREA_FRACTION:
        reason = (
            f"the images of {noun} are already cropped, "
            f"as the face fills {best.area_fraction:.0%} of each"
        )
        return CropSelection(WholeFrame(), cropped=True, species=best.species, reason=reason)
    selection = human_selection
    if best.species == "dog":
        selection = _select_for_species("dog", auto_crop, store)
    reasons = filter(None, [f"{count_text} show {noun}", selection.reason])
    return replace(selection, reason="; ".join(reasons))


def select_crop(dataset: Dataset, crop: Crop, store: Store) -> CropSelection:
    """Resolve the `crop` setting for `dataset`.

    Raises:
        ConfigError: `crop` detects another species than the one that `dataset` declares.
        MissingWeightsError: `crop=auto` needs the dog detector, whose weights are unavailable.
    """
    species = dataset.species or crop.species
    if dataset.cropped or dataset.has_boxes:
        return CropSelection(WholeFrame(), cropped=dataset.cropped, species=species)
    if species and crop.species not in (None, species):
        raise ConfigError(
            f"This dataset's faces are not {crop.species} faces. Use {_CROP_SETTINGS[species]}."
        )
    if not isinstance(crop, AutoCrop):
        return CropSelection(crop, species=species)
    if species:
        return _select_for_species(species, crop, store)
    return _select_from_sample(dataset, crop, store)


def _suggest_crop_setting(detections: FaceDetections, store: Store) -> str:
    """Return advice on a setting that suits the dataset better than the detector in use."""
    try:
        selection = _select_from_sample(detections.dataset, AutoCrop(), store)
        detector = selection.crop.create_detector(store.weights)
    except MissingWeightsError:
        return "Use crop=dog for dogs, or crop=none for images that are already cropped"
    if detector.signature["detector"] == detections.detector_name:
        return "Set crop.on_miss=whole to use those images whole"
    return f"Use {selection.setting}, since {selection.reason}"


def require_detections(
    detections: FaceDetections, readable_indices: IntArray, min_fraction: float, store: Store
) -> None:
    """Raise DataError if under `min_fraction` of the images at `readable_indices` have a face."""
    found_count = int(detections.found[readable_indices].sum())
    if found_count >= min_fraction * len(readable_indices):
        return
    advice = _suggest_crop_setting(detections, store)
    raise DataError(
        f"crop={detections.detector_name} found a face in only {found_count:,} of "
        f"{len(readable_indices):,} images. {advice}. "
        "min_face_fraction=0 trains on the detections alone."
    )
