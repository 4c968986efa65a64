"""The timing and geometry of decoded video, and the annotated video, image and plot."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image, ImageColor

from fer_lab.errors import DataError
from fer_lab.faces.boxes import Box
from fer_lab.faces.video import read_frames
from fer_lab.inference.annotation import annotate_image
from fer_lab.inference.prediction import Prediction
from fer_lab.inference.video.writer import ANNOTATED_VIDEO_SUFFIXES, VideoWriter
from fer_lab.reporting import fonts
from fer_lab.reporting.style import assign_class_colours
from fer_lab.reporting.timeline_figure import write_timeline

VARIABLE_SECONDS = [0, 0.02, 0.04, 0.5, 0.52, 1.5, 2, 2.1]
ORANGE = (220, 120, 30)


def encode_clip(name, seconds, pixel_aspect_ratio=1, is_mirrored=False):
    """Write H.264 with B-frames, of 64x48 pixels whose left quarter is white."""
    with av.open(name, "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.cctx.width, stream.cctx.height = 64, 48
        stream.cctx.time_base = Fraction(1, 1000)
        stream.cctx.sample_aspect_ratio = Fraction(pixel_aspect_ratio)
        stream.set_display_rotation(0, hflip=is_mirrored)
        pixels = np.zeros((48, 64, 3), np.uint8)
        pixels[:, :16] = 255
        for time in seconds:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(name)


def write_variable_rate_video(name):
    """Write 2.5 s of orange frames with odd sides."""
    with closing(VideoWriter(Path(name))) as video:
        for start, end in zip(VARIABLE_SECONDS, [*VARIABLE_SECONDS[1:], 2.5], strict=True):
            video.write_frame(np.full((47, 63, 3), ORANGE, np.uint8), start, end)
    return Path(name)


@pytest.mark.parametrize(("name", "offset"), [("a.mp4", 0), ("a.mkv", 0), ("a.mts", 100)])
def test_stride_and_duration_keep_variable_timestamps(name, offset):
    path = encode_clip(name, np.add(VARIABLE_SECONDS, offset))
    assert [frame.seconds for frame in read_frames(path)] == pytest.approx(VARIABLE_SECONDS)
    frames = read_frames(path, stride=3, duration=1.6)
    actual = [(frame.index, frame.seconds, frame.end_seconds) for frame in frames]
    np.testing.assert_allclose(actual, [(0, 0, 0.5), (3, 0.5, 2)])


@pytest.mark.parametrize(("ratio", "expected_shape"), [("2", (48, 128)), ("3/4", (64, 64))])
def test_anamorphic_pixels_are_stretched(ratio, expected_shape):
    path = encode_clip("a.mp4", [0], pixel_aspect_ratio=ratio)
    assert next(read_frames(path)).pixels.shape[:2] == expected_shape


def test_repeated_timestamp_does_not_delay_later_frames():
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10)
        stream.cctx.width = stream.cctx.height = 16
        for index, tenths in enumerate([0, 1, 1, 2, 3]):
            frame = av.VideoFrame.solid(16, 16)
            frame.pts = index
            [packet] = stream.encode(frame)
            packet.pts = packet.dts = tenths
            container.mux(packet)
    seconds = [frame.seconds for frame in read_frames(Path("a.mkv"))]
    assert seconds == pytest.approx([0, 0.1, 0.101, 0.2, 0.3])


def test_mirroring_metadata_is_applied():
    pixels = next(read_frames(encode_clip("a.mp4", [0], is_mirrored=True))).pixels
    assert pixels[:, -8:].min() > 200 > pixels[:, :8].max()


def test_playlist_is_not_followed():
    encode_clip("other.mts", VARIABLE_SECONDS)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlists = {
            "remote.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n",
            "local.mp4": "ffconcat version 1.0\nfile other.mts\n",
        }
        for name, text in playlists.items():
            Path(name).write_text(text)
            with pytest.raises(DataError, match="not a video"):
                next(read_frames(Path(name)))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("suffix", ANNOTATED_VIDEO_SUFFIXES)
def test_written_video_has_given_timestamps_according_to_opencv(suffix):
    """OpenCV bundles another build of FFmpeg, so this also uses both in one process."""
    name = os.fsdecode(b"take:1 %d \xfc") + suffix
    path = write_variable_rate_video(name).rename("plain" + suffix)
    capture = cv2.VideoCapture(str(path))
    seconds = []
    while (pixels := capture.read()[1]) is not None:
        assert pixels.shape == (48, 64, 3)
        seconds.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    assert seconds == pytest.approx(VARIABLE_SECONDS, abs=1e-3)
    assert next(read_frames(path)).pixels[20, 20] == pytest.approx(ORANGE, abs=4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
def test_written_video_plays_in_chromium(name, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    write_variable_rate_video(name)
    Path("page.html").write_text(f"""
        <video src="{name}" muted autoplay></video>
        <script>
        const video = document.querySelector("video");
        video.onerror = () => console.log("RESULT", JSON.stringify([video.error.message]));
        video.onended = () => {{
            const canvas = new OffscreenCanvas(64, 48).getContext("2d");
            canvas.drawImage(video, 0, 0);
            const colour = canvas.getImageData(20, 20, 1, 1).data.slice(0, 3);
            console.log("RESULT", JSON.stringify([video.currentTime, video.videoWidth, ...colour]));
        }};
        </script>""")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files "
        "--enable-logging=stderr --remote-debugging-port=0"
    ).split()
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *flags, f"--user-data-dir={tmp_path}/profile", f"{tmp_path}/page.html"]
    with subprocess.Popen(
        ["timeout", "120", *command], stderr=subprocess.PIPE, text=True
    ) as process:
        matches = (re.search(r"RESULT (\[.*\])", line) for line in process.stderr)
        match = next(filter(None, matches), None)
        process.terminate()
    end_seconds, width, *colour = json.loads(match[1])
    assert (end_seconds, width) == (pytest.approx(2.5, abs=0.01), 64)
    assert colour == pytest.approx(ORANGE, abs=6)  # Chromium approximates the blue coefficient


def draw_label(name, classes, track=1):
    probabilities = dict.fromkeys(classes, 0.5)
    box = Box(100, 100, 200, 200)
    prediction = Prediction("ok", classes[0], 0.5, probabilities, box, track=track, smoothed=name)
    return np.asarray(annotate_image(np.zeros((360, 640, 3), np.uint8), [prediction], classes))


def draw_plot(classes, bouts=()):
    probabilities = np.full((2, len(classes)), 0.5)
    write_timeline(Path("plot.png"), "clip", classes, np.arange(2.0), probabilities, bouts)
    return np.asarray(Image.open("plot.png").convert("RGB"))


def test_line_break_in_class_name_is_drawn_as_space():
    actual = draw_label("very\nhappy", ["very\nhappy"])
    assert (actual == draw_label("very happy", ["very happy"])).all()


def test_smoothed_class_has_one_colour_in_frame_and_plot():
    classes = list("abcdefghijkl")
    assert len(set(assign_class_colours(classes).values())) == 12
    box_colour = tuple(draw_label("l", classes)[150, 100].tolist())
    assert box_colour == ImageColor.getrgb(assign_class_colours(classes)["l"])
    is_box_colour = (draw_plot(classes, [(1, "l", 0, 1)]) == box_colour).all(axis=2)
    assert is_box_colour.sum() > 10_000  # the bout's bar
    assert (draw_label("l", classes, track=2) != draw_label("l", classes)).any()


@pytest.fixture
def system_fonts(monkeypatch):
    """A list that replaces the installed fonts."""
    paths = []
    monkeypatch.setattr(fonts, "_list_system_fonts", lambda: paths)
    fonts.split_by_font.cache_clear()
    yield paths
    fonts.split_by_font.cache_clear()


def build_font(path, character):
    """Write a font whose only glyph is a filled rectangle, ten times as wide as it is high."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 700), (7000, 700), (7000, 0)):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "bar"])
    builder.setupCharacterMap({ord(character): "bar"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "bar": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (500, 0), "bar": (7000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Bar", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return path


def has_bar(is_ink):
    return cv2.erode(is_ink.astype(np.uint8), np.ones((8, 90), np.uint8)).any()


def test_installed_font_draws_its_script_in_frame_and_plot(system_fonts, tmp_path):
    Path("damaged.ttf").write_text("no font")
    system_fonts += [tmp_path / "damaged.ttf", build_font(tmp_path / "bar.ttf", "행")]
    assert has_bar((draw_label("행", ["행"]) == 255).all(axis=2))
    assert has_bar((draw_plot(["행"]) < 60).all(axis=2))
    assert not has_bar((draw_label("a", ["a"]) == 255).all(axis=2))


def test_script_without_font_is_transliterated(system_fonts):
    assert fonts.make_drawable("행복 é") == "HaengBog é"
    np.testing.assert_equal(draw_label("행복", ["행복"]), draw_label("HaengBog", ["HaengBog"]))
