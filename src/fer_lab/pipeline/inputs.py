"""Turns a dataset into a model's inputs: split, detect faces, then crop or encode them."""

from collections.abc import Mapping
from dataclasses import dataclass

from fer_lab.data.augmentation import Augment
from fer_lab.data.cache import Cache
from fer_lab.data.crop_selection import CropSelection, require_detections, select_crop
from fer_lab.data.dataset_index import DatasetIndex
from fer_lab.data.detections import FaceDetections, detect_faces
from fer_lab.data.encoding import Encoding, prepare_encoder
from fer_lab.data.preprocessing import (
    PreprocessedDataset,
    SplitAssignment,
    crop_faces,
    encode_faces,
    skip_samples_without_face,
    split_samples,
)
from fer_lab.data.samples import SPLIT_NAMES, Dataset, SplitName, Store
from fer_lab.errors import ConfigError
from fer_lab.faces.boxes import InputSpec
from fer_lab.faces.crop import FaceDetector, OnMiss
from fer_lab.faces.landmarks import fetch_human_predictor
from fer_lab.models.base import Model, create_encoder
from fer_lab.pipeline.config import Settings


@dataclass(frozen=True, eq=False)
class InputPipeline:
    """How an image becomes a model's input. `encoding` is None for a model that takes pixels."""

    crop: CropSelection
    detector: FaceDetector
    spec: InputSpec
    encoding: Encoding | None

    @property
    def on_miss(self) -> OnMiss:
        """A model that also sees the whole frame needs no face to be detected."""
        return "whole" if self.spec.with_frame else self.crop.crop.on_miss

    @property
    def crop_signature(self) -> dict[str, object]:
        return {**self.detector.signature, "on_miss": self.on_miss}


def _create_encoding(model: Model, dataset: Dataset, store: Store) -> Encoding | None:
    encoder = create_encoder(model, store.weights)
    if encoder is None:
        return None
    predictor = None
    if model.input.landmarks and any(sample.landmarks is None for sample in dataset.samples):
        predictor = fetch_human_predictor(store.weights)
    return Encoding(encoder, model.input, predictor)


def build_input_pipeline(settings: Settings, dataset: Dataset) -> InputPipeline:
    """Resolve `crop=auto`, and fetch the weights of the detector and the encoder."""
    selection = select_crop(dataset, settings.crop, settings.store)
    spec = settings.model.input
    if selection.species and spec.species not in (None, selection.species):
        raise ConfigError(
            f"model={settings.names['model']} measures {spec.species} faces, and this data or its "
            f"crop is for {selection.species} faces. For images of people, set crop=auto."
        )
    detector = selection.crop.create_detector(settings.store.weights)
    encoding = _create_encoding(settings.model, dataset, settings.store)
    return InputPipeline(selection, detector, spec, encoding)


def split_and_detect(
    dataset: Dataset,
    index: DatasetIndex,
    fixed_splits: Mapping[str, SplitName],
    inputs: InputPipeline,
    settings: Settings,
    cache: Cache,
) -> tuple[SplitAssignment, FaceDetections]:
    """Assign the splits, then detect the faces. Unusable data raises its error here.

    `fixed_splits` holds, by path, the images whose split is already decided.
    """
    # An outer fold's test split, such as one subject, need not hold every class.
    complete_splits = SPLIT_NAMES[:2] if settings.split.folds else SPLIT_NAMES
    split = split_samples(dataset, index, settings.split.seed, fixed_splits, complete_splits)
    detections = detect_faces(dataset, inputs.detector, cache)
    if inputs.crop.crop.on_miss == "skip":
        min_fraction = settings.options.min_face_fraction
        require_detections(detections, index.readable_indices, min_fraction, settings.store)
    if inputs.on_miss == "skip":
        split = skip_samples_without_face(split, detections, complete_splits)
    return split, detections


def compute_inputs(
    split: SplitAssignment,
    detections: FaceDetections,
    inputs: InputPipeline,
    augment: Augment,
    max_training_rows: int | None,
) -> PreprocessedDataset:
    """Return the crops or, for a model with an encoder, their features.

    `max_training_rows` limits the augmented copies that are encoded. None encodes them all.
    """
    if inputs.encoding is None:
        return crop_faces(split, detections, inputs.spec)
    prepare_encoder(inputs.encoding.encoder, detections.cache.progress)
    copy_count = augment.copies
    if max_training_rows is not None:
        max_copies = max_training_rows // len(split.get_indices("train"))
        copy_count = max(min(copy_count, max_copies), 1) if augment.changes_pixels else 1
    return encode_faces(split, detections, inputs.encoding, augment, copy_count)


def is_augmented(data: PreprocessedDataset, inputs: InputPipeline, augment: Augment) -> bool:
    """A model with an encoder is augmented only if more than one copy was encoded."""
    has_copies = inputs.encoding is None or data.inputs.shape[1] > 1
    return augment.changes_pixels and has_copies
