import bz2
import hashlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import dlib
import numpy as np
import pytest
from helpers import draw_scene, plan_run, rotate_clockwise, run_inline
from PIL import Image

from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.dog_drawing import EXPRESSIONS, Dog, draw_dog
from fer_lab.errors import DataError, MissingWeightsError
from fer_lab.faces.boxes import Box, InputSpec, crop_box, resize_image
from fer_lab.faces.dog import DOG_WEIGHTS, DogCrop, DogDetector
from fer_lab.faces.dog_landmarks import adjust_box, fit_square
from fer_lab.faces.framing import crop_face, find_all_faces
from fer_lab.faces.landmarks import find_landmarks, load_predictor
from fer_lab.faces.mmod import MmodDetector
from fer_lab.faces.mmod_file import parse_mmod_weights
from fer_lab.faces.weights import Download
from fer_lab.io.tables import read_table

WEIGHTS = "weights/dogHeadDetector.dat"


def find_image_with_detection(detector, dataset_root):
    images = (read_image(path) for path in sorted(dataset_root.glob("happy/*")))
    return next(image for image in images if detector(image))


def test_iou_matches_known_values():
    assert Box(0, 0, 4, 4).compute_iou(Box(2, 2, 6, 6)) == pytest.approx(4 / 28)
    assert Box(0, 0, 1, 1).compute_iou(Box(5, 5, 6, 6)) == 0


def test_crop_beyond_image_replicates_edge():
    image = np.repeat(np.array([[10, 20], [30, 40]], np.uint8)[..., None], 3, axis=2)
    crop = crop_box(image, Box(-1, 0, 2, 3), InputSpec(3))
    assert crop[..., 0].tolist() == [[10, 10, 20], [30, 30, 40], [30, 30, 40]]


@pytest.mark.slow
def test_detector_matches_dlib(real):
    detector = MmodDetector(parse_mmod_weights(real(WEIGHTS).read_bytes()))
    dlib_detector = dlib.cnn_face_detection_model_v1(str(real(WEIGHTS)))
    ious = []
    for path in sorted(real("dog_emotion").glob("*/*"))[::300]:
        image = read_image(path)
        detections = detector(image)
        for expected in dlib_detector(image.copy(), 0):
            rectangle = expected.rect
            box = Box(rectangle.left(), rectangle.top(), rectangle.right(), rectangle.bottom())
            if expected.confidence > 0.5:
                closest = max(detections, key=lambda detection: detection.box.compute_iou(box))
                assert closest.confidence == pytest.approx(expected.confidence, abs=0.15)
                ious.append(closest.box.compute_iou(box))
    assert len(ious) >= 5
    assert min(ious) > 0.5
    assert np.median(ious) > 0.9


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3), (320, 21), (21, 320), (2000, 3000)])
def test_detector_finds_nothing_in_blank_image(real, shape):
    detector = DogDetector(real(WEIGHTS), None, (320,))
    assert detector(np.zeros((*shape, 3), np.uint8)) == []


def test_detection_scales_with_image(real):
    detector = DogDetector(real(WEIGHTS), None, (320,))
    image = find_image_with_detection(detector, real("dog_emotion"))
    enlarged = image.repeat(4, axis=0).repeat(4, axis=1)
    expected_box = detector(image)[0].box.scale(4)
    assert detector(enlarged)[0].box.compute_iou(expected_box) > 0.9


@pytest.mark.usefixtures("no_report")
def test_misses_are_counted_and_skipped_or_kept(real, tmp_path):
    for label in ("happy", "relaxed"):
        (tmp_path / "images" / label).mkdir(parents=True)
        for path in sorted(real("dog_emotion").glob(f"{label}/*"))[:25]:
            (tmp_path / "images" / label / path.name).symlink_to(path)
    Image.fromarray(draw_scene(0)).save(tmp_path / "images/happy/no dog.png")
    overrides = ["data=folder", "data.root=images", f"crop.weights={real(WEIGHTS)}"]
    overrides += ["model=neighbours", "optimizer=none"]
    skipping_run = run_inline(*overrides)
    keeping_run = run_inline(*overrides, "crop.on_miss=whole")

    rows = read_table(skipping_run.split)
    missed_rows = [row for row in rows if row["reason"] == "no face found"]
    assert len(rows) == 51
    assert "happy/no dog.png" in {row["path"] for row in missed_rows}
    assert {row["part"] for row in missed_rows} == {"skipped"}
    for run in (skipping_run, keeping_run):
        counts = run.read_metrics()["data"]["per_class"]
        assert counts["happy"]["no_face"] == sum(row["label"] == "happy" for row in missed_rows)
    assigned_splits = [row["assigned"] for row in rows]
    assert [row["part"] for row in read_table(keeping_run.split)] == assigned_splits
    has_face = [row["face_found"] == "1" for row in rows if row["assigned"] == "test"]
    assert skipping_run.read_metrics()["test"]["face_found"] == pytest.approx(np.mean(has_face))


def generate_dogs_with_jittered_boxes(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        drawing = draw_dog(Dog.sample(rng), rng.choice(list(EXPRESSIONS)), rng)
        x, y = rng.uniform(41, 55, 2)
        yield drawing, Box.from_square(x, y, rng.uniform(72, 92))


@pytest.fixture(scope="module")
def predictor_file(tmp_path_factory):
    """A small shape predictor, trained on synthetic dogs."""
    images = []
    shapes = []
    for drawing, box in generate_dogs_with_jittered_boxes(seed=0, count=200):
        points = [dlib.point(round(x), round(y)) for x, y in drawing.landmarks]
        images.append(drawing.pixels)
        shapes.append([dlib.full_object_detection(dlib.rectangle(*map(round, box)), points)])
    options = dlib.shape_predictor_training_options()
    options.cascade_depth = 8
    options.num_trees_per_cascade_level = 60
    options.tree_depth = 3
    options.oversampling_amount = 5
    path = tmp_path_factory.mktemp("weights") / "landmarkDetector.dat"
    dlib.train_shape_predictor(images, shapes, options).save(str(path))
    return path


def test_landmarks_correct_jittered_boxes_of_unseen_dogs(predictor_file):
    original_ious = []
    adjusted_ious = []
    for drawing, box in generate_dogs_with_jittered_boxes(seed=1, count=40):
        expected_box = adjust_box(box, drawing.landmarks)
        landmarks = find_landmarks(load_predictor(predictor_file), drawing.pixels, box)
        original_ious.append(box.compute_iou(expected_box))
        adjusted_ious.append(adjust_box(box, landmarks).compute_iou(expected_box))
    assert np.mean(adjusted_ious) > max(0.83, np.mean(original_ious) + 0.08)


def test_adjusted_box_matches_known_values():
    landmarks = np.array([[20.0, 20], [70, 20], [45, 50]])
    assert adjust_box(Box(5, 5, 85, 85), landmarks) == pytest.approx(Box(10, 10, 80, 80))
    assert adjust_box(Box(5, 5, 85, 85), landmarks / 50) == Box(5, 5, 85, 85)


def test_given_predictor_adjusts_box(real, predictor_file, tmp_path):
    without_predictor = DogCrop(real(WEIGHTS)).create_detector(tmp_path)
    with_predictor = DogCrop(real(WEIGHTS), predictor_file).create_detector(tmp_path)
    image = find_image_with_detection(without_predictor, real("dog_emotion"))
    assert with_predictor(image)[0] != without_predictor(image)[0]
    assert with_predictor.signature != without_predictor.signature


def test_batch_normalization_folds_to_published_affine_layers(real, weights_directory):
    actual = parse_mmod_weights(DOG_WEIGHTS.fetch(weights_directory).read_bytes())
    expected = parse_mmod_weights(real(WEIGHTS).read_bytes())
    for actual_layer, expected_layer in zip(actual.layers, expected.layers, strict=True):
        np.testing.assert_allclose(actual_layer.kernel, expected_layer.kernel, atol=1e-6)
        np.testing.assert_allclose(actual_layer.bias, expected_layer.bias, atol=1e-6)


@pytest.mark.parametrize("degrees", [0, 90])
def test_aligned_head_matches_known_values(degrees):
    # The RMS distance from the mean is 32, which gives a head the size of the detection: 100.
    crown, nose = -32j, 48j
    points = np.array([crown, 32, 16 - 8j, nose, -32, -16 - 8j])
    points = points * 32 / points.std()
    eye_y, nose_y = points[2].imag, points[3].imag
    expected_centre = 1j * (eye_y + 0.25 * (nose_y - eye_y) + 0.2 * 100)
    rotation = np.exp(1j * np.radians(degrees))
    rotated = points * rotation
    face = fit_square(Box(0, 0, 100, 100), np.column_stack([rotated.real, rotated.imag]))
    assert face.tilt == pytest.approx(degrees)
    assert face.box.centre == pytest.approx(expected_centre * rotation)
    assert (face.box.width, face.box.height) == pytest.approx((110, 110))


@pytest.fixture
def dog_detector(weights_directory):
    return DogCrop().create_detector(weights_directory)


@pytest.fixture
def dog_portraits(real, weights_directory):
    """Square images, each with one upright head at its centre that fills half of its side."""
    detector = DogCrop(retry=False).create_detector(weights_directory)
    images = (read_image(path) for path in sorted(real("dog_emotion").glob("happy/*")))
    spec = InputSpec(240, colour=True, margin=0.7)
    portraits = (
        crop_face(image, faces[0], spec) for image in images if len(faces := detector(image)) == 1
    )
    return list(islice(portraits, 5))


@pytest.mark.parametrize("degrees", [-60, -20, 40])
def test_rotated_head_is_found_and_levelled(dog_detector, dog_portraits, degrees):
    # The head is off the image's centre, about which the detector rotates.
    images = [
        np.pad(rotate_clockwise(portrait, degrees), ((0, 60), (80, 0), (0, 0)))
        for portrait in dog_portraits
    ]
    faces = [face for image in images for face in dog_detector(image)[:1]]
    assert len(faces) >= 3
    assert np.median([face.tilt for face in faces]) == pytest.approx(degrees, abs=8)
    assert np.median([abs(face.box.centre - (200 + 120j)) for face in faces]) < 12


def test_retry_rejects_human_faces(real, dog_detector):
    """Without that check, most of these portraits yield a weak detection."""
    portraits = [read_image(path) for path in sorted(real("london").glob("neutral/*"))[:4]]
    crops = [resize_image(portrait[100:380, 85:365], 160, 160) for portrait in portraits]
    assert not any(map(dog_detector, crops))


def test_retry_finds_small_head(dog_detector, dog_portraits, weights_directory):
    image = np.full((240, 320, 3), 128, np.uint8)
    image[100:190, 200:290] = resize_image(dog_portraits[0], 90, 90)
    assert DogCrop(retry=False).create_detector(weights_directory)(image) == []
    [face] = dog_detector(image)
    assert abs(face.box.centre - (245 + 145j)) < 8


def test_small_heads_are_found_beside_large_one(dog_detector, dog_portraits):
    image = np.full((600, 800, 3), 128, np.uint8)
    image[:, :600] = resize_image(dog_portraits[0], 600, 600)
    for index, portrait in enumerate(dog_portraits[1:4]):
        image[200 * index :][:180, 610:790] = resize_image(portrait, 180, 180)
    large_face, *small_faces = find_all_faces(dog_detector, image, 2048)
    assert dog_detector(image) == [large_face]
    assert sorted(face.box.centre.imag // 200 for face in small_faces) == [0, 1, 2]


def test_earlier_dog_crop_keeps_its_signature(real, tmp_path):
    """The expected value is what a format 5 run stored, and what its identity depends on."""
    assert DogCrop(real(WEIGHTS), retry=False).create_detector(tmp_path).signature == {
        "detector": "dog",
        "weights": "578100645954228f2ddbb8ce9885625cba92e73ebc4773836c14048b9da3e461",
        "landmarks": None,
        "sides": [320],
    }


def test_invalid_weight_file_is_named_in_error(tmp_path, dogs):
    (tmp_path / "invalid.dat").write_bytes(b"\x01\x01\x01\x0aloss_mmod_\x01\x01")
    with pytest.raises(DataError, match=r"invalid\.dat does not hold the dog-head detector"):
        plan_run("data=folder", "data.root=dogs", "crop.weights=invalid.dat")
    with pytest.raises(DataError, match="not a dlib shape predictor"):
        load_predictor(tmp_path / "invalid.dat")


@pytest.fixture
def server_url(tmp_path):
    """A loopback HTTP server for the directory `site`, which holds `w.dat`."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/w.dat").write_bytes(b"weights")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_weights_are_fetched_once_and_verified(server_url, tmp_path):
    download = Download("w.dat", f"{server_url}/w.dat", hashlib.sha256(b"weights").hexdigest())
    assert download.fetch(tmp_path / "weights").read_bytes() == b"weights"
    (tmp_path / "site/w.dat").unlink()
    download.fetch(tmp_path / "weights").write_bytes(b"edited by the user")
    with pytest.raises(DataError, match="not the expected file"):
        download.fetch(tmp_path / "weights")
    assert (tmp_path / "weights/w.dat").read_bytes() == b"edited by the user"


def test_concurrent_first_downloads_all_succeed(server_url, tmp_path):
    download = Download("w.dat", f"{server_url}/w.dat", hashlib.sha256(b"weights").hexdigest())
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(download.fetch, [tmp_path / "weights"] * 4))
    assert {path.read_bytes() for path in paths} == {b"weights"}
    assert list((tmp_path / "weights").iterdir()) == paths[:1]


def test_archive_is_decompressed_and_verified(server_url, tmp_path):
    (tmp_path / "site/w.dat.bz2").write_bytes(bz2.compress(b"weights"))
    download = Download("w.dat", f"{server_url}/w.dat.bz2", hashlib.sha256(b"weights").hexdigest())
    assert download.fetch(tmp_path / "weights").read_bytes() == b"weights"


@pytest.mark.parametrize(("name", "cause"), [("w.dat", "not the expected"), ("missing.dat", "404")])
def test_failed_download_leaves_no_file(server_url, tmp_path, name, cause):
    with pytest.raises(MissingWeightsError, match=f"{cause}.*save it as"):
        Download("w.dat", f"{server_url}/{name}", "0" * 64).fetch(tmp_path / "weights")
    assert list(tmp_path.glob("weights/*")) == []
