"""Classifies images and clips into a table with a row per face, in constant memory."""

import signal
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile, tee
from pathlib import Path

import numpy as np

from fer_lab.data.images import read_image
from fer_lab.errors import DataError, UserError
from fer_lab.faces.video import Frame, read_frames, select_key_frame
from fer_lab.inference.annotation import annotate_image
from fer_lab.inference.config import NamedSources, PredictSettings, replace_output
from fer_lab.inference.inputs import FileOrCamera, is_camera, is_clip
from fer_lab.inference.prediction import SECONDS_DIGITS, Prediction, Status, format_columns
from fer_lab.inference.predictor import Predictor
from fer_lab.inference.timeline import Timeline
from fer_lab.inference.video.bouts import BOUT_COLUMNS, TIME_BUDGET_COLUMNS, TimeBudget, find_bouts
from fer_lab.inference.video.writer import VideoWriter
from fer_lab.io.tables import open_table, write_table
from fer_lab.progress import Progress
from fer_lab.types import ImageArray

_RowWriter = Callable[[Mapping[str, object]], None]

_FRAMES_PER_LOG_MESSAGE = 300
_JPEG_QUALITY = 90


@dataclass
class BatchResult:
    """What `predict_sources` wrote.

    Attributes:
        row_counts: The number of rows for each pair of status and predicted class.
        timelines: The timeline of each clip, by name.
        time_budgets: The time that each clip's tracks spend in each class, by name.
        is_interrupted: Whether Ctrl-C ended the job before its inputs did.
    """

    row_counts: Counter[tuple[Status, str | None]] = field(default_factory=Counter)
    timelines: dict[str, Timeline] = field(default_factory=dict)
    time_budgets: dict[str, TimeBudget] = field(default_factory=dict)
    is_interrupted: bool = False


def predict_sources(
    predictor: Predictor, sources: NamedSources, settings: PredictSettings, progress: Progress
) -> BatchResult:
    """Classify the still images and then the clips, and write each output that `settings` names.

    Ctrl-C, which is the normal way to stop a camera, keeps the rows and frames so far.
    """
    if settings.annotated or settings.plot:
        _report_missing_fonts(predictor.classes, progress)
    with (
        _open_output_table(settings.out, "out") as write_row,
        _open_output_table(settings.bouts, "bouts", BOUT_COLUMNS) as write_bout,
    ):
        result = _BatchJob(predictor, settings, progress, write_row, write_bout).run(sources)
    with _open_output_table(settings.time_budget, "time_budget", TIME_BUDGET_COLUMNS) as write_row:
        for name, time_budget in result.time_budgets.items():
            for row in time_budget.format_rows(name):
                write_row(row)
    if settings.clips:
        _write_clip_table(settings.clips, result.timelines)
    if settings.plot:
        _write_plot(settings.plot, result.timelines)
    return result


def _report_missing_fonts(classes: Iterable[str], progress: Progress) -> None:
    from fer_lab.reporting.fonts import make_drawable

    for name in classes:
        if (drawn_name := make_drawable(name)) != unicodedata.normalize("NFC", name):
            progress.log_message(
                f"No installed font has the characters of {name}, so it is drawn as {drawn_name}. "
                "The Noto fonts cover most scripts."
            )


@contextmanager
def _open_output_table(
    file: Path | None, key: str, columns: Sequence[str] = ()
) -> Iterator[_RowWriter]:
    """Yield a function that adds a row to `file`, or discards it if `file` is None."""
    if file is None:
        yield lambda row: None
        return
    with replace_output(file, key) as path, open_table(path, columns) as write_row:
        yield write_row


@contextmanager
def _defer_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first Ctrl-C sets, and raise KeyboardInterrupt after the block."""
    is_interrupted = threading.Event()

    def handle_signal(*_: object) -> None:
        if is_interrupted.is_set():
            raise KeyboardInterrupt
        is_interrupted.set()

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            is_main_thread = threading.current_thread() is threading.main_thread()
            if is_main_thread and signal.getsignal(number) is signal.default_int_handler:
                stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield is_interrupted
    if is_interrupted.is_set():
        raise KeyboardInterrupt


def _write_clip_table(file: Path, timelines: dict[str, Timeline]) -> None:
    rows = ({"path": name, **timeline.summarize()} for name, timeline in timelines.items())
    with replace_output(file, "clips") as path:
        write_table(path, rows)


def _write_plot(file: Path, timelines: dict[str, Timeline]) -> None:
    """Plot the only clip, unless none of its frames was read."""
    from fer_lab.reporting.timeline_figure import write_timeline

    for name, timeline in timelines.items():
        if timeline.summarize()["frames"]:
            seconds, probabilities = timeline.compute_curves()
            with replace_output(file, "plot") as path:
                write_timeline(
                    path, name, timeline.classes, seconds, probabilities, timeline.list_bouts()
                )


class _BatchJob:
    """An unreadable file is a row if the input is a directory, and otherwise an error."""

    def __init__(
        self,
        predictor: Predictor,
        settings: PredictSettings,
        progress: Progress,
        write_row: _RowWriter,
        write_bout: _RowWriter,
    ) -> None:
        self._predictor = predictor
        self._settings = settings
        self._progress = progress
        self._write_row = write_row
        self._write_bout = write_bout
        self._result = BatchResult()
        self._has_clips = False

    def run(self, sources: NamedSources) -> BatchResult:
        images = {
            name: source
            for name, source in sources.items()
            if isinstance(source, Path) and not is_clip(source)
        }
        self._has_clips = len(images) < len(sources)
        try:
            self._process_images(images)
            for name, source in sources.items():
                if name not in images:
                    self._process_clip(name, source)
        except KeyboardInterrupt:
            self._result.is_interrupted = True
        return self._result

    def _process_images(self, images: dict[str, Path]) -> None:
        settings = self._settings
        inputs = ((file, None) for file in images.values())
        results = self._predictor.predict_images(inputs, settings.min_confidence, settings.faces)
        results = self._progress.track(results, "Classifying images", len(images))
        for (name, file), predictions in zip(images.items(), results, strict=True):
            is_unreadable = predictions[0].status == "unreadable"
            if is_unreadable and not settings.is_input_directory:
                raise DataError(f"input={file} cannot be read: {predictions[0].reason}.")
            self._record_predictions(name, predictions)
            annotated_path = settings.get_annotated_path(name, file)
            if annotated_path and not is_unreadable:
                self._save_annotated_image(annotated_path, read_image(file), predictions)

    def _process_clip(self, name: str, source: FileOrCamera) -> None:
        settings = self._settings
        self._result.timelines[name] = Timeline(self._predictor.classes, settings.min_confidence)
        frames = read_frames(source, settings.stride, settings.duration)
        try:
            frames = chain([next(frames)], frames)  # an unreadable clip raises here
        except UserError as error:
            if not settings.is_input_directory:
                raise
            self._record_predictions(name, [Prediction("unreadable", reason=str(error))])
            return
        if settings.key_frame:
            self._process_key_frame(name, source, select_key_frame(frames))
            return
        # Ctrl-C ends the input, so that the frames in the pipeline still reach every output.
        with _defer_interrupt() as is_interrupted:
            frames = takewhile(lambda _: not is_interrupted.is_set(), frames)
            self._process_frames(name, source, frames)

    def _process_key_frame(self, name: str, source: FileOrCamera, frame: Frame) -> None:
        settings = self._settings
        results = self._predictor.predict_frame(
            frame.pixels, settings.min_confidence, settings.faces
        )
        predictions = [replace(face, frame=frame.index, seconds=frame.seconds) for face in results]
        self._record_predictions(name, predictions)
        self._result.timelines[name].add_frame(frame.seconds, predictions[0])
        annotated_path = settings.get_annotated_path(name, source)
        if annotated_path and predictions[0].status != "unreadable":
            self._save_annotated_image(annotated_path, frame.pixels, predictions)

    def _process_frames(self, name: str, source: FileOrCamera, frames: Iterator[Frame]) -> None:
        settings = self._settings
        time_budget = self._result.time_budgets[name] = TimeBudget(self._predictor.classes)
        is_live = is_camera(source)
        annotated_path = settings.get_annotated_path(name, source)
        if annotated_path and is_live:
            frames, frames_to_draw = tee(frames)
        else:  # decoding again takes less memory than holding the frames until they are labelled
            frames_to_draw = read_frames(source, settings.stride, settings.duration)
        results = self._predictor.predict_frames(
            frames, settings.min_confidence, settings.faces, settings, is_live=is_live
        )
        if annotated_path:
            results = self._annotate_frames(annotated_path, results, frames_to_draw)
        with closing(results):  # an error must also remove the partial video
            for bout in find_bouts(self._record_frames(name, results)):
                self._write_bout(bout.format_row(name))
                time_budget.add_bout(bout)
                self._result.timelines[name].add_bout(bout)

    def _annotate_frames(
        self, file: Path, results: Iterable[list[Prediction]], frames: Iterable[Frame]
    ) -> Generator[list[Prediction]]:
        """Yield each of `results`, after drawing it on its frame in the video `file`."""
        with (
            self._settings.annotated_directory.replace_file(file) as path,
            closing(VideoWriter(path)) as video,
        ):
            for predictions, frame in zip(results, frames, strict=False):
                image = annotate_image(frame.pixels, predictions, self._predictor.classes)
                video.write_frame(np.asarray(image), frame.seconds, frame.end_seconds)
                yield predictions

    def _record_frames(
        self, name: str, results: Iterable[list[Prediction]]
    ) -> Iterator[Prediction]:
        """Yield each prediction in `results`, after adding it to the table and the timeline."""
        for frame_count, predictions in enumerate(results, start=1):
            self._record_predictions(name, predictions)
            self._result.timelines[name].add_frame(predictions[0].interval[0], predictions[0])
            if frame_count % _FRAMES_PER_LOG_MESSAGE == 0:
                self._progress.log_message(f"{name}: {frame_count:,} frames")
            yield from predictions

    def _record_predictions(self, name: str, predictions: list[Prediction]) -> None:
        for face_index, prediction in enumerate(predictions):
            seconds = prediction.seconds
            row: dict[str, object] = {
                "path": name,
                "frame": "" if prediction.frame is None else prediction.frame,
                "seconds": "" if seconds is None else round(seconds, SECONDS_DIGITS),
                "face": face_index if prediction.box else "",
                **format_columns(prediction, self._predictor.classes),
            }
            if self._has_clips:
                row |= {"track": prediction.track or "", "smoothed": prediction.smoothed or ""}
            self._write_row(row)
            self._result.row_counts[prediction.status, prediction.predicted] += 1
            if prediction.reason:
                self._progress.log_message(f"{name}: {prediction.reason}")

    def _save_annotated_image(
        self, file: Path, pixels: ImageArray, predictions: list[Prediction]
    ) -> None:
        image = annotate_image(pixels, predictions, self._predictor.classes)
        with self._settings.annotated_directory.replace_file(file) as path:
            image.save(path, quality=_JPEG_QUALITY)
