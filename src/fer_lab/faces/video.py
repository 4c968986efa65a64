"""Streams the frames of a video file or a camera, and selects the key frame of a clip."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from fer_lab.errors import DataError, MissingFileError, UserError
from fer_lab.types import ImageArray

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = frozenset(
    ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .webm .wmv".split()
)
# An allowlist: FFmpeg selects the format by content, and a playlist names other files and URLs.
_CONTAINER_OPTIONS = {
    "format_whitelist": (
        "asf,avi,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,ogg"
    ),
    "protocol_whitelist": "file",
}
_DEFAULT_FRAME_RATE = 30.0
_MAX_FRAME_RATE = 1000
_MAX_PIXEL_ASPECT_RATIO = 4  # a larger ratio is taken for a damaged header
_MAX_REORDER_SECONDS = 0.25  # timestamps repeat or step back this far around damaged frames
_MAX_DEMUX_ATTEMPTS = 100

_CANNY_THRESHOLDS = (100, 200)
_MAX_BLANK_RANGE = 16  # grey levels from the darkest pixel to the lightest
_MOTION_THUMBNAIL_SIZE = (96, 96)  # small enough that sensor noise averages out


@dataclass(frozen=True, eq=False)
class Frame:
    """A decoded video frame.

    Attributes:
        index: The position among the readable frames, from 0.
        seconds: The time since the start of the video.
        end_seconds: The time of the next frame that is yielded, or of the video's end.
        pixels: Upright RGB with square pixels, of shape (height, width, 3).
    """

    index: int
    seconds: float
    end_seconds: float
    pixels: ImageArray


class _SourceFrame(NamedTuple):
    """A frame that is not yet converted to RGB, since a stride may skip it."""

    timestamp: float  # NaN if the frame has none
    duration: float
    convert_pixels: Callable[[], ImageArray]


def _make_unreadable_error(source: Path | int) -> UserError:
    if isinstance(source, int):
        return MissingFileError(f"Camera {source} is absent, or another program is using it.")
    if not source.is_file():
        return MissingFileError(f"There is no video file {source}.")
    return DataError(f"{source} holds no readable frame: it is damaged, or not a video.")


def _get_frame_interval(frame_rate: float) -> float:
    return 1 / (frame_rate if 0 < frame_rate < _MAX_FRAME_RATE else _DEFAULT_FRAME_RATE)


def _convert_bgr(pixels: ImageArray) -> ImageArray:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def _read_camera(index: int) -> Generator[_SourceFrame]:
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        capture = cv2.VideoCapture(index)
    finally:
        cv2.utils.logging.setLogLevel(log_level)
    try:
        interval = _get_frame_interval(capture.get(cv2.CAP_PROP_FPS))
        start_time = None
        while (pixels := capture.read()[1]) is not None:
            now = time.monotonic()
            start_time = start_time or now
            yield _SourceFrame(
                now - start_time, interval, partial(_convert_bgr, np.asarray(pixels))
            )
    finally:
        capture.release()


class _PixelConverter:
    """Converts the frames of a stream to RGB as a player shows them: stretched, then rotated."""

    def __init__(self, stream: "av.VideoStream", first_frame: "av.VideoFrame") -> None:
        from av.video.reformatter import VideoReformatter

        self._reformatter = VideoReformatter()
        ratio = float(stream.sample_aspect_ratio or 1)
        is_plausible = 1 / _MAX_PIXEL_ASPECT_RATIO <= ratio <= _MAX_PIXEL_ASPECT_RATIO
        ratio = ratio if is_plausible else 1
        # The first frame sets the size, so that boxes stay comparable if the resolution changes.
        self._width = round(first_frame.width * max(ratio, 1))
        self._height = round(first_frame.height / min(ratio, 1))
        matrix = first_frame.side_data.get("DISPLAYMATRIX")
        self._matrix = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3) if matrix else np.eye(3)

    def convert_frame(self, frame: "av.VideoFrame") -> ImageArray:
        pixels = self._reformatter.reformat(
            frame, self._width, self._height, "rgb24", interpolation="BICUBIC"
        ).to_ndarray()
        # The display matrix maps (x, y) to (a x + c y, b x + d y).
        (a, b), (c, d) = self._matrix[:2, :2].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return np.ascontiguousarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1], np.uint8)


def _decode_stream(
    container: "av.container.InputContainer", stream: "av.VideoStream"
) -> Iterator["av.VideoFrame"]:
    """Yield the frames before, between and after any damaged packets."""
    import av

    failure_count = 0
    while failure_count < _MAX_DEMUX_ATTEMPTS:
        try:
            for packet in container.demux(stream):
                if packet.size:  # an empty packet would put the decoder in its final state
                    failure_count = 0
                    yield from stream.decode(packet)
            break
        except av.FFmpegError:
            failure_count += 1
    with suppress(av.FFmpegError):
        yield from stream.decode(None)


def _read_file(path: Path) -> Generator[_SourceFrame]:
    import av

    try:
        container = av.open(path, container_options=_CONTAINER_OPTIONS)  # a Path is never a URL
    except av.FFmpegError as error:
        raise _make_unreadable_error(path) from error
    with container:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.cctx is None:
            return
        time_base = float(stream.time_base)
        interval = _get_frame_interval(float(stream.guessed_rate or 0))
        converter = None
        for frame in _decode_stream(container, stream):
            converter = converter or _PixelConverter(stream, frame)
            ticks = frame.best_effort_timestamp
            timestamp = (
                math.nan if ticks is None else (ticks - (stream.start_time or 0)) * time_base
            )
            duration = frame.duration * time_base if frame.duration > 0 else interval
            yield _SourceFrame(timestamp, duration, partial(converter.convert_frame, frame))


def read_frames(
    source: Path | int, stride: int = 1, duration: float | None = None
) -> Iterator[Frame]:
    """Yield the decodable frames of a video file, or of the camera with index `source`.

    Args:
        source: The file or the camera.
        stride: Only frames whose index is a multiple of this are yielded.
        duration: The time in seconds from which no frame is read, except the first.

    Raises:
        MissingFileError: The file does not exist, or the camera is unavailable.
        DataError: The file holds no readable frame.
    """
    source_frames = _read_camera(source) if isinstance(source, int) else _read_file(source)
    pending: tuple[int, float, ImageArray] | None = None  # its end is the next frame's start
    seconds = end_seconds = 0.0
    with closing(source_frames):
        for index, (timestamp, frame_duration, convert_pixels) in enumerate(source_frames):
            if timestamp > seconds:  # phones record at a variable rate
                seconds = timestamp
            elif pending and timestamp > seconds - _MAX_REORDER_SECONDS:
                seconds += 1 / _MAX_FRAME_RATE  # a whole frame would delay all later frames
            else:  # the timestamp is absent, or the clock was reset
                seconds = end_seconds
            if pending and seconds >= (duration or math.inf):
                end_seconds = seconds
                break
            end_seconds = seconds + frame_duration
            if index % stride == 0:
                if pending:
                    yield Frame(pending[0], pending[1], seconds, pending[2])
                pending = index, seconds, convert_pixels()
    if pending is None:
        raise _make_unreadable_error(source)
    yield Frame(pending[0], pending[1], end_seconds, pending[2])


class _FrameStatistics(NamedTuple):
    frame: Frame
    motion: float  # the mean absolute difference from the previous frame, in grey levels
    edge_pixel_count: int


def _measure_frames(frames: Iterable[Frame]) -> Iterator[_FrameStatistics]:
    previous_thumbnail = None
    for frame in frames:
        grey = cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2GRAY)
        thumbnail = cv2.resize(grey, _MOTION_THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
        if previous_thumbnail is None:
            motion = np.inf
        else:
            motion = float(cv2.absdiff(thumbnail, previous_thumbnail).mean())
        edge_pixel_count = cv2.countNonZero(cv2.Canny(grey, *_CANNY_THRESHOLDS))
        yield _FrameStatistics(frame, motion, edge_pixel_count)
        previous_thumbnail = thumbnail


def select_key_frame(frames: Iterable[Frame], tolerance: float = 1.0) -> Frame:
    """Return the stable frame with the most edge pixels, after Mehendale (2020).

    If no frame is stable, the one with the least motion is selected. A blank frame, as in a fade
    from black, is selected only if all frames are blank.

    Args:
        frames: The frames of a clip. They are consumed one at a time, and not retained.
        tolerance: The largest mean difference from the previous frame, in grey levels, that counts
            as stable. The paper requires 0, which a camera never produces.

    Raises:
        DataError: `frames` is empty.
    """

    def rank_frame(statistics: _FrameStatistics) -> tuple[bool, float, int]:
        frame, motion, edge_pixel_count = statistics
        has_content = bool(edge_pixel_count > 0 or np.ptp(frame.pixels) > _MAX_BLANK_RANGE)
        return has_content, -max(motion, tolerance), edge_pixel_count

    best = max(_measure_frames(frames), key=rank_frame, default=None)
    if best is None:
        raise DataError("A clip without frames has no key frame.")
    return best.frame
