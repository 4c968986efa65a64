"""`fer_lab.load`: a finished run's model, with the crop and preprocessing that it trained with."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import batched, chain, groupby, starmap, tee, zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from fer_lab.errors import ConfigError, UserError
from fer_lab.faces.boxes import Box
from fer_lab.faces.crop import Crop, OnMiss
from fer_lab.faces.detectors import DEFAULT_CROPS
from fer_lab.faces.video import Frame, read_frames
from fer_lab.inference.inputs import FileOrCamera, StillImage, expand_inputs, is_camera, is_clip
from fer_lab.inference.prediction import FaceSelection, Prediction
from fer_lab.inference.prefetch import map_ahead
from fer_lab.inference.preprocessing import FrameSearch, PreprocessedFace, Preprocessor
from fer_lab.inference.saved_model import SavedModel
from fer_lab.inference.video.settings import (
    DEFAULT_MAX_GAP_SECONDS,
    DEFAULT_SMOOTHING_SECONDS,
    VideoSettings,
)
from fer_lab.inference.video.smoothing import smooth_labels
from fer_lab.inference.video.tracking import Appearance, Tracker, describe_appearance
from fer_lab.progress import Progress
from fer_lab.types import FloatArray, ImageArray
from fer_lab.validation import build_settings

_IMAGES_PER_BATCH = 32
_PREPROCESSING_THREAD_COUNT = 4


class _PreprocessedFrame(NamedTuple):
    """What the later stages need of a frame, which excludes its pixels."""

    frame_index: int
    seconds: float
    end_seconds: float
    faces: list[PreprocessedFace]
    appearance: Appearance


def _assign_tracks(
    tracker: Tracker, frame: _PreprocessedFrame, predictions: list[Prediction]
) -> list[Prediction]:
    """Return `predictions` with the frame's position in its clip, and with their tracks."""
    index, seconds, end_seconds, _, appearance = frame
    boxes = [prediction.box for prediction in predictions if prediction.box]
    tracks = tracker.assign_tracks(seconds, end_seconds, boxes, appearance)
    return [
        replace(prediction, frame=index, seconds=seconds, end_seconds=end_seconds, track=track)
        for prediction, track in zip_longest(predictions, tracks)
    ]


class Predictor:
    """Classifies the faces in images, videos and camera frames. `fer_lab.load` returns one.

    Args:
        saved: The run's model.
        crop: Replaces the run's face detector.
        on_miss: "whole" classifies an image with no detected face, and "skip" does not. None
            treats an image as the run did, and skips a frame.
        progress: Receives a message if the model's weights must be converted first.

    Attributes:
        classes: The class names, in the order of the classifier's outputs.
    """

    def __init__(
        self,
        saved: SavedModel,
        crop: Crop | None = None,
        on_miss: OnMiss | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.saved = saved
        self.classes = tuple(saved.manifest["classes"])
        self._preprocessor = Preprocessor(saved, crop, on_miss, progress or Progress())
        self._classifier = saved.load_classifier()
        # A warm-up call, so that all lazy initialization happens now and on one thread.
        self._classifier.predict(self._preprocessor.create_blank_inputs())

    def predict(
        self,
        images: Any,
        min_confidence: float = 0,
        faces: FaceSelection = "largest",
        *,
        stride: int = 1,
        smoothing: float = DEFAULT_SMOOTHING_SECONDS,
        max_gap: float = DEFAULT_MAX_GAP_SECONDS,
    ) -> list[Prediction]:
        """Return the predictions of `stream` as a list. It takes any input but a camera."""
        if is_camera(images):
            raise ConfigError(
                f"images={images} is a camera, whose frames never end. "
                f"Iterate over stream({images}) instead."
            )
        return list(
            self.stream(
                images, min_confidence, faces, stride=stride, smoothing=smoothing, max_gap=max_gap
            )
        )

    def stream(
        self,
        images: Any,
        min_confidence: float = 0,
        faces: FaceSelection = "largest",
        *,
        stride: int = 1,
        smoothing: float = DEFAULT_SMOOTHING_SECONDS,
        max_gap: float = DEFAULT_MAX_GAP_SECONDS,
    ) -> Iterator[Prediction]:
        """Yield at least one prediction for each image and each frame, in the order of `images`.

        Args:
            images: One input, or an iterable of inputs. An input is the path of an image, a video
                or a directory; the index of a camera; an image file as bytes or a binary file
                object; a PIL image; or a uint8 array of grey or RGB pixels, of shape
                (height, width) or (height, width, channels). `cv2.imread` returns BGR, which must
                be reversed: `array[..., ::-1]`.
            min_confidence: The model abstains if no class reaches this probability.
            faces: "largest" classifies one face per image or frame, and "all" every face.
            stride: Only every `stride`-th frame of a clip is classified.
            smoothing: The seconds that a certain class must last to interrupt a track's `smoothed`
                class. A less certain class must last longer. 0 turns smoothing off.
            max_gap: The seconds for which a face may be absent and keep its track number.
        """
        if faces not in get_args(FaceSelection):
            raise ConfigError(f'faces={faces!r}: it must be "all" or "largest".')
        if not 0 <= min_confidence <= 1:
            raise ConfigError(f"min_confidence={min_confidence}: it must be from 0 to 1.")
        values = {"stride": stride, "smoothing": smoothing, "max_gap": max_gap}
        video = build_settings(VideoSettings, values)
        results = self._predict_inputs(expand_inputs(images), min_confidence, faces, video)
        for index, (source, predictions) in enumerate(results):
            path = source if isinstance(source, Path) else None
            for prediction in predictions:
                yield replace(prediction, image=index, path=path)

    def predict_frame(
        self, frame: ImageArray, min_confidence: float = 0, faces: FaceSelection = "all"
    ) -> list[Prediction]:
        """Return the faces of one RGB frame, largest first, or one `no_face` prediction."""
        preprocessed = self._preprocessor.preprocess_image(frame, None, faces, is_frame=True)
        return self._classify_batch([preprocessed], min_confidence)[0]

    def predict_images(
        self,
        images: Iterable[tuple[StillImage, Box | None]],
        min_confidence: float,
        faces: FaceSelection,
    ) -> Iterator[list[Prediction]]:
        """Yield the predictions of each still image, in order.

        Each item of `images` is a path or pixels, with the face's box or None to detect it.
        """

        def preprocess_image(image: tuple[StillImage, Box | None]) -> list[PreprocessedFace]:
            source, box = image
            return self._preprocessor.preprocess_image(source, box, faces, is_frame=False)

        with ThreadPoolExecutor(_PREPROCESSING_THREAD_COUNT) as pool:
            for batch in batched(images, _IMAGES_PER_BATCH):
                preprocessed = list(pool.map(preprocess_image, batch))
                yield from self._classify_batch(preprocessed, min_confidence)

    def predict_frames(
        self,
        frames: Iterable[Frame],
        min_confidence: float,
        faces: FaceSelection,
        video: VideoSettings,
        *,
        is_live: bool,
    ) -> Generator[list[Prediction]]:
        """Yield the predictions of each of one clip's `frames`, with tracks and smoothed labels.

        Decoding, detection and classification overlap, unless the clip `is_live`: reading ahead
        would delay a camera's results. With `faces="largest"`, the other faces are still tracked.
        """

        def classify_frames(
            batch: Sequence[_PreprocessedFrame],
        ) -> list[tuple[_PreprocessedFrame, list[Prediction]]]:
            results = self._classify_batch([frame.faces for frame in batch], min_confidence)
            return list(zip(batch, results, strict=True))

        searches = self._preprocessor.plan_searches(frames, faces)
        thread_count = 0 if is_live else _PREPROCESSING_THREAD_COUNT
        preprocessed = map_ahead(self._preprocess_frame, searches, thread_count)
        batches = batched(preprocessed, 1 if is_live else _IMAGES_PER_BATCH)
        classified = chain.from_iterable(map_ahead(classify_frames, batches, min(thread_count, 1)))
        tracked = starmap(partial(_assign_tracks, Tracker(video.max_gap)), classified)
        for predictions in smooth_labels(tracked, self.classes, min_confidence, video):
            yield predictions if faces == "all" else predictions[:1]

    def _preprocess_frame(self, search: FrameSearch) -> _PreprocessedFrame:
        frame = search.frame
        faces = self._preprocessor.preprocess_frame(search)
        boxes = [face.prediction.box for face in faces if face.prediction.box]
        appearance = describe_appearance(frame.pixels, boxes)
        return _PreprocessedFrame(frame.index, frame.seconds, frame.end_seconds, faces, appearance)

    def _predict_inputs(
        self,
        sources: Iterable[Any],
        min_confidence: float,
        faces: FaceSelection,
        video: VideoSettings,
    ) -> Iterator[tuple[Any, Iterable[Prediction]]]:
        """Yield each source with its predictions. Consecutive still images share batches."""
        for are_clips, group in groupby(sources, is_clip):
            if are_clips:
                for clip in group:
                    yield clip, self._predict_clip(clip, min_confidence, faces, video)
            else:
                to_predict, to_yield = tee(group)
                images = ((source, None) for source in to_predict)
                results = self.predict_images(images, min_confidence, faces)
                for predictions, source in zip(results, to_yield, strict=True):
                    yield source, predictions

    def _predict_clip(
        self, clip: FileOrCamera, min_confidence: float, faces: FaceSelection, video: VideoSettings
    ) -> Iterator[Prediction]:
        """An unreadable video yields one prediction, and an unavailable camera raises."""
        frames = read_frames(clip, video.stride)
        try:
            first_frame = next(frames)
        except UserError as error:
            if isinstance(clip, int):
                raise
            yield Prediction("unreadable", reason=str(error))
            return
        frames = chain([first_frame], frames)
        for predictions in self.predict_frames(
            frames, min_confidence, faces, video, is_live=is_camera(clip)
        ):
            yield from predictions

    def _classify_batch(
        self, images: list[list[PreprocessedFace]], min_confidence: float
    ) -> list[list[Prediction]]:
        """Classify the faces of all `images` in one call of the classifier."""
        inputs = [face.inputs for faces in images for face in faces if face.inputs is not None]
        probability_rows = iter(self._classifier.predict(np.concatenate(inputs)) if inputs else ())

        def complete_prediction(face: PreprocessedFace) -> Prediction:
            if face.inputs is None:
                return face.prediction
            return self._assign_class(face.prediction, next(probability_rows), min_confidence)

        return [[complete_prediction(face) for face in faces] for faces in images]

    def _assign_class(
        self, prediction: Prediction, probabilities: FloatArray, min_confidence: float
    ) -> Prediction:
        is_confident = probabilities.max() >= min_confidence
        return replace(
            prediction,
            status=prediction.status if is_confident else "abstained",
            predicted=self.classes[probabilities.argmax()] if is_confident else None,
            confidence=float(probabilities.max()),
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
        )


def load(
    run: str | Path,
    *,
    crop: Literal["dog", "yunet", "viola_jones", "none"] | None = None,
    on_miss: OnMiss | None = None,
    held_out: bool = False,
    plug_ins: str | Path | None = None,
) -> Predictor:
    """Load the model of a finished run. Nothing in the run's directory is executed.

    Example:
        model = fer_lab.load("results/best/RUN")
        for prediction in model.predict(["rex.jpg", "bo.heic"], min_confidence=0.6):
            print(prediction.status, prediction.predicted)

    Args:
        run: The directory of a run, or a model directory that was copied from one.
        crop: Replaces the run's face detector.
        on_miss: "whole" classifies an image with no detected face, and "skip" does not. None
            treats an image as the run did, and skips a frame.
        held_out: Load `model/` even if `refit_all` also wrote `model_all/`.
        plug_ins: The directory that holds the model's code, if the model is a plug-in.
    """
    if crop not in (*DEFAULT_CROPS, None):
        raise ConfigError(f"crop={crop!r}: it must be one of {', '.join(DEFAULT_CROPS)}.")
    if on_miss not in (*get_args(OnMiss), None):
        raise ConfigError(f"on_miss={on_miss!r}: it must be one of {', '.join(get_args(OnMiss))}.")
    plug_in_directory = Path(plug_ins) if plug_ins else None
    saved = SavedModel.open(Path(run).expanduser(), plug_in_directory, held_out)
    return Predictor(saved, DEFAULT_CROPS[crop] if crop else None, on_miss)
