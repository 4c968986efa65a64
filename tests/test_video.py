import os
import struct
import subprocess
import sys
import textwrap
import weakref
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import draw_scene, write_clip

from fer_lab.errors import DataError, MissingFileError
from fer_lab.faces.video import Frame, read_frames, select_key_frame

JPEG_START_MARKER = b"\xff\xd8\xff"


def write_numbered_clip(name):
    """Write 30 frames. The top left quarter of frame n is red, and the rest has grey level 8n."""
    images = [np.full((48, 64, 3), 8 * number, np.uint8) for number in range(30)]
    for image in images:
        image[:24, :32] = (255, 0, 0)
    return write_clip(Path(name), images, fps=20)


def read_frame_numbers(path):
    return [round(frame.pixels[36:, 48:].mean() / 8) for frame in read_frames(path)]


def make_frames(images):
    return (Frame(index, index / 30, (index + 1) / 30, image) for index, image in enumerate(images))


@pytest.mark.parametrize("name", ["a.mp4", "take:1 犬 %d.mp4", os.fsdecode(b"H\xfcnd.mp4")])
def test_frames_are_ordered_rgb_with_timestamps(name):
    path = write_numbered_clip("plain.mp4").rename(name)
    frames = list(read_frames(path))
    assert [frame.index for frame in frames] == read_frame_numbers(path) == list(range(30))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(30) / 20)
    assert frames[0].pixels[5, 5] == pytest.approx([255, 0, 0], abs=12)
    assert [frame.end_seconds for frame in frames] == pytest.approx(np.arange(1, 31) / 20)


@pytest.mark.parametrize(
    ("cosine", "sine", "expected_shape", "red_pixel"),
    [(0, 1, (64, 48), (5, -5)), (-1, 0, (48, 64), (-5, -5)), (0, -1, (64, 48), (-5, 5))],
)
def test_rotation_metadata_is_applied(cosine, sine, expected_shape, red_pixel):
    path = write_numbered_clip("a.mp4")
    content = bytearray(path.read_bytes())
    # The track header's display matrix holds 16.16 fixed-point numbers.
    matrix = [value << 16 for value in (cosine, sine, 0, -sine, cosine)]
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, *matrix)
    path.write_bytes(content)
    pixels = next(read_frames(path)).pixels
    assert pixels.shape[:2] == expected_shape
    assert pixels[red_pixel][0] > 200


@pytest.mark.parametrize("declared_count", [0, 7, 5000])
def test_incorrect_frame_count_in_header_is_ignored(declared_count):
    path = write_numbered_clip("a.avi")
    content = bytearray(path.read_bytes())
    for tag, offset in ((b"avih", 24), (b"strh", 40)):
        assert struct.unpack_from("<I", content, content.index(tag) + offset) == (30,)
        struct.pack_into("<I", content, content.index(tag) + offset, declared_count)
    path.write_bytes(content)
    assert read_frame_numbers(path) == list(range(30))


def test_damaged_segment_loses_only_its_own_frames():
    path = write_numbered_clip("a.avi")
    content = bytearray(path.read_bytes())
    frame_offsets = [
        offset for offset in range(len(content)) if content.startswith(JPEG_START_MARKER, offset)
    ]
    for start, next_start in pairwise(frame_offsets[10:14]):
        end = next_start - 10  # keeps the next chunk's header
        content[start:end] = bytes(end - start)
    path.write_bytes(content)
    assert read_frame_numbers(path) == [*range(10), *range(13, 30)]
    assert list(read_frames(path))[10].seconds == pytest.approx(13 / 20)


def test_truncated_files_and_absent_camera_write_nothing_to_stderr():
    content = write_numbered_clip("a.avi").read_bytes()
    truncated_length = content.rindex(JPEG_START_MARKER, 0, -3000) + 150
    Path("truncated.avi").write_bytes(content[:truncated_length])
    Path("truncated.mp4").write_bytes(write_numbered_clip("a.mp4").read_bytes()[:900])
    code = textwrap.dedent("""
        from pathlib import Path
        from fer_lab.errors import UserError
        from fer_lab.faces.video import read_frames
        for source in (Path("truncated.avi"), Path("truncated.mp4"), 63):
            try:
                print(5 < len(list(read_frames(source))) < 30)
            except UserError as error:
                print(error)
    """)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENCV")}
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=environment, timeout=60
    )
    assert process.stderr == ""
    assert process.stdout.splitlines() == [
        "True",
        "truncated.mp4 holds no readable frame: it is damaged, or not a video.",
        "Camera 63 is absent, or another program is using it.",
    ]


def test_file_without_frames_raises_data_error():
    Path("empty.mp4").touch()
    content = write_numbered_clip("a.avi").read_bytes()
    Path("header.avi").write_bytes(content[: content.index(b"movi") + 4])
    for name in ("empty.mp4", "header.avi"):
        with pytest.raises(DataError, match="no readable frame"):
            next(read_frames(Path(name)))


def test_absent_file_raises_missing_file_error():
    with pytest.raises(MissingFileError, match="There is no video file"):
        next(read_frames(Path("absent.mp4")))


def test_real_clip_yields_only_decodable_frames(real):
    assert sum(1 for _ in read_frames(real("video/no_face.mp4"))) == 95  # its header declares 98


def test_truncated_real_clip_has_increasing_timestamps(real, tmp_path):
    path = tmp_path / "truncated.mp4"
    path.write_bytes(real("video/crying_then_smiling.mp4").read_bytes()[:300_000])
    timestamps = [frame.seconds for frame in read_frames(path)]
    assert 30 < len(timestamps) < 200
    assert (np.diff(timestamps) > 0).all()


def test_key_frame_is_stable_frame_with_most_edges():
    sharp = np.kron(draw_scene(0, (30, 40)) // 128 * 255, np.ones((8, 8, 1), np.uint8))
    blurred = cv2.blur(sharp, (15, 15))
    striped = sharp.copy()
    striped[::4, :160] = 255
    almost_sharp = np.maximum(sharp, 1)
    images = [blurred, blurred, striped, sharp, almost_sharp, blurred, blurred]
    assert select_key_frame(make_frames(images)).index == 4
    assert select_key_frame(make_frames(images), tolerance=0).index == 1
    assert select_key_frame(make_frames(images), tolerance=255).index == 2


def test_key_frame_prefers_least_motion_to_stable_blank_frame():
    black = np.zeros((240, 320, 3), np.uint8)
    image = draw_scene(0)
    images = [black, black, image, np.roll(image, 3, axis=1), draw_scene(1)]
    assert select_key_frame(make_frames(images)).index == 3


def test_key_frame_requires_one_frame():
    assert select_key_frame(make_frames([draw_scene(0)])).index == 0
    with pytest.raises(DataError, match="without frames"):
        select_key_frame([])


def test_key_frame_selection_does_not_retain_frames():
    live_frames = weakref.WeakSet()
    live_counts = []

    def track_frames():
        for frame in read_frames(write_numbered_clip("a.mp4")):
            live_frames.add(frame)
            live_counts.append(len(live_frames))
            yield frame

    select_key_frame(track_frames())
    assert 0 < max(live_counts) <= 3
