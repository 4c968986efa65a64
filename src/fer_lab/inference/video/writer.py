"""Encodes frames with their own timestamps, in formats that browsers play."""

from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fer_lab.types import ImageArray

if TYPE_CHECKING:
    import av


class _Encoding(NamedTuple):
    container: str
    codec: str
    codec_options: dict[str, str]
    container_options: dict[str, str]
    ticks_per_second: int = 90_000


# Without B-frames, packets are in display order, and each keeps its own duration.
_H264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "crf": "28", "b": "0"}
_INDEX_FIRST = {"movflags": "+faststart"}
_ENCODINGS = {
    ".mp4": _Encoding("mp4", "libx264", _H264_OPTIONS, _INDEX_FIRST),
    ".mov": _Encoding("mov", "libx264", _H264_OPTIONS, _INDEX_FIRST),
    ".mkv": _Encoding("matroska", "libx264", _H264_OPTIONS, {}, 1000),
    ".webm": _Encoding("webm", "libvpx-vp9", _VP9_OPTIONS, {}, 1000),
    # AVI has no timestamps: it stores an empty frame for each tick without one.
    ".avi": _Encoding("avi", "libx264", _H264_OPTIONS, {}, 600),
}
ANNOTATED_VIDEO_SUFFIXES = tuple(_ENCODINGS)


class VideoWriter:
    """Writes a video file, in the format of its suffix. The first frame sets the size."""

    def __init__(self, path: Path) -> None:
        import av
        from av.video.reformatter import VideoReformatter

        self._encoding = _ENCODINGS[path.suffix.lower()]
        self._container = av.open(
            path, "w", self._encoding.container, container_options=self._encoding.container_options
        )
        self._reformatter = VideoReformatter()
        self._stream: av.VideoStream | None = None
        self._next_tick = 0
        self._durations: dict[int | None, int] = {}  # by timestamp, of the frames in the encoder

    def write_frame(self, pixels: ImageArray, seconds: float, end_seconds: float) -> None:
        """Add RGB `pixels`. An odd side gains one pixel, since 4:2:0 chroma needs even sides."""
        import av
        from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        ticks_per_second = self._encoding.ticks_per_second
        start_tick = max(round(seconds * ticks_per_second), self._next_tick)
        self._next_tick = max(round(end_seconds * ticks_per_second), start_tick + 1)
        # The colour space is declared, since players otherwise guess it from the frame's size.
        frame = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            dst_color_trc=ColorTrc.IEC61966_2_1,
            dst_color_primaries=ColorPrimaries.BT709,
        )
        frame.time_base = Fraction(1, ticks_per_second)
        frame.pts = start_tick
        self._durations[start_tick] = self._next_tick - start_tick
        self._stream = self._stream or self._add_stream(frame)
        self._write_packets(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._stream:
                self._write_packets(self._stream.encode(None))

    def _write_packets(self, packets: "list[av.Packet[av.VideoStream]]") -> None:
        """Encoders drop a frame's duration, without which the video would end early."""
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            self._container.mux(packet)

    def _add_stream(self, frame: "av.VideoFrame") -> "av.VideoStream":
        import av

        stream = self._container.add_stream(
            self._encoding.codec, options=self._encoding.codec_options
        )
        assert isinstance(stream, av.VideoStream)
        context = stream.cctx
        context.width, context.height, context.pix_fmt = frame.width, frame.height, "yuv420p"
        stream.time_base = context.time_base = frame.time_base
        context.colorspace, context.color_range = frame.colorspace, frame.color_range
        context.color_trc, context.color_primaries = frame.color_trc, frame.color_primaries
        return stream
