"""Tracks, smoothed labels, bouts and time budgets, on clips whose truth is known."""

import io
import tracemalloc
from dataclasses import replace
from itertools import count, islice, pairwise, product
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ROOT, draw_scene, write_clip
from PIL import Image

import fer_lab
from fer_lab.errors import ConfigError, DataError
from fer_lab.faces.boxes import Box, Face
from fer_lab.faces.video import read_frames
from fer_lab.inference.batch import predict_sources
from fer_lab.inference.config import PredictSettings
from fer_lab.inference.prediction import Prediction
from fer_lab.inference.predictor import Predictor
from fer_lab.inference.saved_model import SavedModel
from fer_lab.inference.video.settings import VideoSettings
from fer_lab.inference.video.smoothing import smooth_labels
from fer_lab.inference.video.tracking import Tracker, describe_appearance
from fer_lab.io.tables import read_table
from fer_lab.progress import Progress

BACKGROUNDS = [draw_scene(seed) for seed in range(2)]
FACES = [draw_scene(seed, (64, 64)) for seed in range(10, 13)]


def track_faces(frames, fps=10, max_gap=2):
    """Return each individual's track numbers, in order of appearance.

    A frame is a background with a dict from an individual's face index to its (x, size).
    """
    tracker = Tracker(max_gap)
    numbers = {}
    for index, (background, faces) in enumerate(frames):
        pixels = background.copy()
        boxes = {}
        for individual, (x, size) in sorted(faces.items(), key=lambda item: item[1][1]):
            pixels[80 : 80 + size, x : x + size] = cv2.resize(FACES[individual], (size, size))
            box = Box(x, 80, x + size, 80 + size)
            # The larger face hides one that it overlaps.
            visible = {key: other for key, other in boxes.items() if other.compute_iou(box) < 0.3}
            boxes = {individual: box, **visible}
        appearance = describe_appearance(pixels, list(boxes.values()))
        tracks = tracker.assign_tracks(
            index / fps, (index + 1) / fps, [*boxes.values()], appearance
        )
        for individual, track in zip(boxes, tracks, strict=True):
            numbers.setdefault(individual, {})[track] = None
    return {individual: list(tracks) for individual, tracks in numbers.items()}


@pytest.mark.parametrize("step", [2, 8, 24])
def test_tracks_survive_crossing_and_change_of_size_order(step):
    frames = [
        (BACKGROUNDS[0], {0: (x, 60 - x // 12), 1: (240 - x, 40 + x // 12)})
        for x in range(0, 241, step)
    ]
    assert track_faces(frames, fps=60 / step) == {0: [1], 1: [2]}


def test_tracks_survive_meeting_and_turning_back():
    positions = [*range(0, 120, 6), *range(120, 0, -6)]
    frames = [(BACKGROUNDS[0], {0: (x, 52), 1: (240 - x, 50)}) for x in positions]
    assert track_faces(frames) == {0: [1], 1: [2]}


@pytest.mark.parametrize(("miss_count", "expected"), [(1, [1]), (19, [1]), (21, [1, 2])])
@pytest.mark.parametrize("gap_background", [BACKGROUNDS[0], np.zeros_like(BACKGROUNDS[0])])
def test_track_ends_after_max_gap(miss_count, expected, gap_background):
    present = [(BACKGROUNDS[0], {0: (100, 50)})] * 5
    assert track_faces([*present, *[(gap_background, {})] * miss_count, *present]) == {0: expected}


@pytest.mark.parametrize("fps", [1, 30])
def test_other_face_at_same_position_after_cut_has_new_track(fps):
    frames = [(BACKGROUNDS[shot], {shot: (100, 50)}) for shot in (0, 1) for _ in range(5)]
    assert track_faces(frames, fps) == {0: [1], 1: [2]}


def test_other_face_at_distant_position_has_new_track():
    frames = [{0: (0, 40)}] * 5 + [{}] * 15 + [{1: (270, 40)}] * 5
    assert track_faces((BACKGROUNDS[0], faces) for faces in frames) == {0: [1], 1: [2]}


def test_panning_camera_is_not_a_cut():
    frames = [
        (np.roll(BACKGROUNDS[0], 15 * index, 1), {index % 2: (100, 50)}) for index in range(9)
    ]
    assert track_faces(frames) == {0: [1], 1: [1]}


def make_face(probabilities, start, end, track=1):
    probabilities = dict(zip("abc", probabilities, strict=False))
    return Prediction(
        "ok", probabilities=probabilities, frame=0, seconds=start, end_seconds=end, track=track
    )


def smooth_rows(rows, fps, min_confidence=0, **settings):
    frames = ([make_face(row, index / fps, (index + 1) / fps)] for index, row in enumerate(rows))
    classes = "abc"[: len(rows[0])]
    results = smooth_labels(frames, classes, min_confidence, VideoSettings(**settings))
    return "".join(face.smoothed or "?" for [face] in results)


@pytest.mark.parametrize("seed", range(10))
def test_smoothing_equals_exhaustive_search(seed):
    rows = np.random.default_rng(seed).dirichlet([0.5] * 3, 7)

    def score_path(path):
        change_count = sum(first != second for first, second in pairwise(path))
        return rows[range(7), path].sum() / 10 - change_count * 0.1 / 2

    expected = max(product(range(3), repeat=7), key=score_path)
    assert smooth_rows(rows, fps=10, smoothing=0.1) == "".join("abc"[state] for state in expected)
    assert smooth_rows(rows, fps=10, smoothing=0) == "".join("abc"[i] for i in rows.argmax(axis=1))


@pytest.mark.parametrize("fps", [10, 30, 240])
def test_smoothing_keeps_half_second_expression_at_any_frame_rate(fps):
    def expand(tenths):
        return "".join(label * (fps // 10) for label in tenths)

    rows = [(0.9, 0.1) if label == "a" else (0.1, 0.9) for label in expand("aaaabbaaaaabbbbbaaaa")]
    assert smooth_rows(rows, fps) == expand("aaaaaaaaaaabbbbbaaaa")


def test_smoothing_does_not_alternate_in_tie_and_follows_lasting_small_margin():
    tie = 0.5 + np.random.default_rng(0).normal(0, 0.03, 600)
    labels = smooth_rows([(p, 1 - p) for p in (*tie, *[0.9] * 30, *[0.49] * 600)], fps=30)
    assert sum(first != second for first, second in pairwise(labels)) <= 2
    assert labels[615] + labels[-1] == "ab"


def test_smoothing_abstains_only_in_lasting_uncertainty():
    confidences = [0.9] * 10 + [0.55] + [0.9] * 10 + [0.55] * 20
    labels = smooth_rows([(p, 1 - p) for p in confidences], fps=10, min_confidence=0.7)
    assert labels == "a" * 21 + "?" * 20


def test_endless_stream_has_bounded_delay_and_memory():
    read_counts = count()
    frames = (
        [make_face((0.5, 0.5), index / 10, (index + 1) / 10, track=index // 3 + 1)]
        for index in read_counts
    )
    bouts = fer_lab.find_bouts(face for [face] in smooth_labels(frames, "ab", 0, VideoSettings()))
    tracemalloc.start()
    assert sum(1 for _ in islice(bouts, 500)) == 500
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert next(read_counts) < 1500 + 35  # 2.4 s of delay, and 0.5 s for a bout to end
    assert allocated_bytes < 100_000


def test_bouts_bridge_only_short_gaps_and_never_span_clips():
    faces = [
        replace(make_face((), index / 4, (index + 1) / 4), smoothed=label, image=clip)
        for clip, labels in enumerate(["aa  ab   bb", "b"])
        for index, label in enumerate(labels)
        if label != " "
    ]
    bouts = fer_lab.find_bouts([Prediction("ok"), *faces])
    assert [(bout.label, bout.start, bout.end, bout.frames) for bout in bouts] == [
        ("a", 0, 1.25, 3),
        ("b", 1.25, 1.5, 1),
        ("b", 2.25, 2.75, 2),
        ("b", 0, 0.25, 1),
    ]


class SquareDetector:
    """Finds bright squares: those of 20 pixels or fewer only in the search for small faces."""

    small_search_count = 0

    def __call__(self, image):
        return [face for face in self._find_squares(image) if face.box.width > 20]

    def find_small_faces(self, image, side):
        self.small_search_count += 1
        return self._find_squares(image)

    def _find_squares(self, image):
        statistics = cv2.connectedComponentsWithStats((image[..., 1] > 60).astype(np.uint8))[2]
        boxes = [Box(x, y, x + w, y + h) for x, y, w, h, _ in statistics[1:].tolist()]
        return [Face(box) for box in sorted(boxes, key=lambda box: -box.area)]


class BrightnessClassifier:
    def predict(self, images):
        is_light = images.reshape(len(images), -1).max(axis=1) > 190
        return np.where(is_light[:, np.newaxis], [0.1, 0.9], [0.9, 0.1])


@pytest.fixture
def predictor(monkeypatch):
    """A predictor that finds squares, and classifies them as dark or light."""
    monkeypatch.setattr(SavedModel, "load_classifier", lambda *_: BrightnessClassifier())
    monkeypatch.setattr(SavedModel, "load_detector", lambda *_: SquareDetector())
    saved = SavedModel.open(ROOT / "tests/saved_runs/format_5")
    manifest = saved.manifest | {"classes": ["dark", "light"], "cropped_up_to": None}
    return Predictor(replace(saved, manifest=manifest))


def draw_squares(large, small=" "):
    pixels = np.zeros((96, 160, 3), np.uint8)
    levels = {" ": 0, "d": 130, "l": 250}
    pixels[16:64, 16:64] = levels[large]
    pixels[32:48, 128:144] = levels[small]
    return pixels


def predict_tables(predictor, source, **options):
    outputs = {key: Path(f"{key}.csv") for key in ("out", "bouts", "time_budget")}
    settings = PredictSettings(Path("run"), Path(source), **outputs, **options)
    sources = settings.list_sources()
    settings.check_outputs(sources)
    predict_sources(predictor, sources, settings, Progress())
    return [read_table(path) for path in outputs.values()]


@pytest.mark.parametrize("stride", [1, 2])
def test_tables_and_annotated_video_have_true_times(predictor, stride):
    large = "ddddddlddd" + "dd  dddddd" + "llllllllll" + "dddddddddd"
    small = " " * 20 + "l" * 20
    write_clip(Path("clip.avi"), list(map(draw_squares, large, small)), fps=10)
    rows, bouts, time_budget = predict_tables(
        predictor, "clip.avi", stride=stride, annotated=Path("marked.mp4")
    )
    [flicker] = [row for row in rows if row["frame"] == "6"]
    assert (flicker["predicted"], flicker["p_light"], flicker["smoothed"]) == (
        "light",
        "0.9",
        "dark",
    )
    assert sorted(list(bout.values())[1:6] for bout in bouts) == [
        ["1", "dark", "0.0", "2.0", "2.0"],
        ["1", "dark", "3.0", "4.0", "1.0"],
        ["1", "light", "2.0", "3.0", "1.0"],
        ["2", "light", "2.0", "4.0", "2.0"],
    ]
    assert [list(row.values()) for row in time_budget] == [
        ["clip.avi", "1", "dark", "2", "3.0", "0.75"],
        ["clip.avi", "1", "light", "1", "1.0", "0.25"],
        ["clip.avi", "2", "dark", "0", "0.0", "0.0"],
        ["clip.avi", "2", "light", "1", "2.0", "1.0"],
    ]
    frames = list(read_frames(Path("marked.mp4")))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(0, 40, stride) / 10)
    assert frames[-1].end_seconds == pytest.approx(4)

    predictions = predictor.predict("clip.avi", faces="all", stride=stride)
    assert [face.smoothed or "" for face in predictions] == [row["smoothed"] for row in rows]


def test_clip_is_only_probed_for_small_faces_until_one_appears(predictor):
    write_clip(Path("clip.avi"), [draw_squares("d")] * 16, fps=8)
    predictor.predict("clip.avi", faces="all")
    assert predictor._preprocessor._detector.small_search_count == 4


def test_clip_without_face_gives_tables_with_only_header(predictor):
    write_clip(Path("clip.avi"), [draw_squares(" ")] * 3, fps=10)
    predict_tables(predictor, "clip.avi")
    assert Path("bouts.csv").read_text() == "path,track,label,start,end,seconds,frames\n"
    assert Path("time_budget.csv").read_text() == "path,track,label,bouts,seconds,fraction\n"


class FakeCamera:
    """Replaces `cv2.VideoCapture`. Its clock advances by an eighth of a second for each frame."""

    def __init__(self):
        self.frame_count = 0
        self.is_released = False

    def read(self):
        self.frame_count += 1
        return True, draw_squares("d" if self.frame_count <= 8 else "l")

    def get(self, name):
        return 30

    def monotonic(self):
        return self.frame_count / 8

    def release(self):
        self.is_released = True


@pytest.fixture
def camera(monkeypatch):
    camera = FakeCamera()
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    monkeypatch.setattr("fer_lab.faces.video.time", camera)
    return camera


def test_camera_stream_yields_bout_soon_after_its_end(predictor, camera):
    predictions = predictor.stream(0)
    bout = next(fer_lab.find_bouts(predictions))
    assert (bout.track, bout.label, bout.start, bout.end) == (1, "dark", 0, 1)
    assert camera.frame_count <= 14
    predictions.close()
    assert camera.is_released


def test_camera_is_annotated_until_duration(predictor, camera):
    _, bouts, _ = predict_tables(predictor, "0", duration=2, annotated=Path("marked.mp4"))
    assert [(bout["label"], bout["end"]) for bout in bouts] == [("dark", "1.0"), ("light", "2.0")]
    assert [frame.seconds for frame in read_frames(Path("marked.mp4"))] == [*np.arange(16) / 8]


@pytest.mark.parametrize("options", [{"stride": 0}, {"smoothing": -1}, {"max_gap": float("nan")}])
def test_invalid_video_setting_is_named(predictor, options):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))}="):
        predictor.predict("clip.avi", **options)


def test_image_is_read_from_bytes_file_objects_and_any_name(predictor):
    written = io.BytesIO()
    Image.fromarray(draw_squares("l")).save(written, "png")
    names = ["image", "image.dat", "image.mp4"]
    for name in names:
        Path(name).write_bytes(written.getvalue())
        settings = PredictSettings(Path("run"), Path(name), Path("out.csv"))
        predict_sources(predictor, settings.list_sources(), settings, Progress())
        [row] = read_table(settings.out)
        assert (row["frame"], row["predicted"]) == ("", "light")
    with open("image", "rb") as file:
        inputs = [written, written.getvalue(), file, *names]
        assert [predictor.predict(item)[0].predicted for item in inputs] == ["light"] * 6
        assert [face.predicted for face in predictor.predict(inputs)] == ["light"] * 6
    assert predictor.predict(b"no image")[0].status == "unreadable"


@pytest.mark.parametrize(
    ("item", "message"),
    [(None, "cv2.imread"), ([None], "one is None"), (True, "one is True"), (io.StringIO(), '"rb"')],
)
def test_input_of_other_type_is_named(predictor, item, message):
    with pytest.raises(DataError, match=message):
        predictor.predict(item)
