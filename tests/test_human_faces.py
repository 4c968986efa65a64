import numpy as np
import pytest
from helpers import draw_scene, rotate_clockwise

from fer_lab.data.augmentation import Augment
from fer_lab.data.images import read_image
from fer_lab.data.readers.synthetic.drawn_faces import DrawnFaces
from fer_lab.data.samples import Store
from fer_lab.errors import DataError
from fer_lab.faces.boxes import Box, Face, InputSpec, resize_image
from fer_lab.faces.detectors import DEFAULT_CROPS
from fer_lab.faces.framing import crop_face, find_all_faces, transform_points
from fer_lab.faces.geometry import (
    MIRRORED_INDICES,
    compute_expressional_vector,
    fill_by_symmetry,
    make_face_mask,
)
from fer_lab.faces.video import read_frames
from fer_lab.faces.viola_jones import ViolaJones
from fer_lab.faces.yunet import YuNetCrop

# The outer corners of the eyes, on the image's left and right.
LEFT_EYE_CORNER = 36
RIGHT_EYE_CORNER = 45


@pytest.fixture
def synthetic_samples():
    return DrawnFaces(people=6).read(Store.from_environment()).samples


@pytest.fixture
def portrait(real):
    return read_image(real("london") / "neutral/001_03.jpg")


def test_viola_jones_detects_90_percent_of_genki(real):
    paths = sorted(real("genki").glob("*/*.jpg"))[3::16]
    assert np.mean([bool(ViolaJones()(read_image(path))) for path in paths]) >= 0.9


def test_viola_jones_returns_largest_face_first(portrait):
    half_size_portrait = np.pad(portrait[::2, ::2], ((0, 225), (0, 0), (0, 0)), mode="edge")
    first, second = ViolaJones()(np.hstack([half_size_portrait, portrait]))
    assert second.box.right < 225 < first.box.left


def test_viola_jones_detects_face_truncated_by_image_edge(portrait):
    [(box, _)] = ViolaJones()(portrait)
    first_column = round(box.left + 0.12 * box.width)
    [(truncated_box, _)] = ViolaJones()(portrait[:, first_column:])
    assert truncated_box.left < 0


def test_viola_jones_finds_nothing_in_thin_blank_image():
    assert ViolaJones()(np.zeros((3, 900, 3), np.uint8)) == []


@pytest.mark.parametrize("degrees", [-10, 10])
def test_alignment_levels_eyes(portrait, degrees):
    detector = ViolaJones(align=True)
    rotated = rotate_clockwise(portrait, degrees)
    [upright_face] = detector(portrait)
    [tilted_face] = detector(rotated)
    assert tilted_face.tilt - upright_face.tilt == pytest.approx(degrees, abs=3)
    [cropped_face] = detector(crop_face(rotated, tilted_face, InputSpec(256, True, margin=1)))
    assert cropped_face.tilt == pytest.approx(0, abs=3)


@pytest.fixture
def yunet(weights_directory):
    return YuNetCrop().create_detector(weights_directory)


def test_yunet_detects_genki_with_boxes_like_viola_jones(real, yunet):
    images = [read_image(path) for path in sorted(real("genki").glob("*/*.jpg"))[5::64]]
    assert all(map(yunet, images))
    ious = [
        yunet(image)[0].box.compute_iou(faces[0].box)
        for image in images
        if (faces := ViolaJones()(image))
    ]
    assert np.median(ious) > 0.8


@pytest.mark.parametrize("degrees", [-30, -15, 15, 30])
def test_yunet_measures_rotation(real, yunet, degrees):
    portraits = [read_image(path) for path in sorted(real("london").glob("neutral/*"))[70:76]]
    tilts = [yunet(rotate_clockwise(portrait, degrees))[0].tilt for portrait in portraits]
    assert np.mean(tilts) == pytest.approx(degrees, abs=4)


def test_yunet_finds_nothing_in_clip_without_face(real, yunet):
    frames = list(read_frames(real("video/no_face.mp4")))[::12]
    assert frames
    assert not any(find_all_faces(yunet, frame.pixels, 640) for frame in frames)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3)])
def test_yunet_finds_nothing_in_blank_image(yunet, shape):
    assert find_all_faces(yunet, np.zeros((*shape, 3), np.uint8), 2048) == []


def test_invalid_yunet_file_is_named_in_error(tmp_path):
    (tmp_path / "invalid.onnx").write_bytes(b"not a model")
    with pytest.raises(DataError, match=r"invalid\.onnx does not hold a YuNet model"):
        YuNetCrop(tmp_path / "invalid.onnx").create_detector(tmp_path)


@pytest.mark.parametrize("name", ["viola_jones", "yunet"])
def test_small_faces_are_found_beside_large_one(real, weights_directory, name):
    portraits = [read_image(path) for path in sorted(real("london").glob("neutral/*"))[:5]]
    image = np.full((900, 1400, 3), 200, np.uint8)
    image[:, :900] = resize_image(portraits[0], 900, 900)
    for index, portrait in enumerate(portraits[1:]):
        image[200 * index :][:100, 1100:1200] = resize_image(portrait, 100, 100)
    detector = DEFAULT_CROPS[name].create_detector(weights_directory)
    large_face, *small_faces = find_all_faces(detector, image, 2048)
    assert detector(image) == [large_face]
    assert sorted(face.box.centre.imag // 200 for face in small_faces) == [0, 1, 2, 3]
    assert all(1100 < face.box.centre.real < 1200 for face in small_faces)


def test_transformed_point_matches_its_position_in_crop():
    image = draw_scene(0) // 4
    image[88:93, 188:193] = 255  # a marker at (190, 90)
    face = Face(Box(100, 60, 220, 180), tilt=25)
    spec = InputSpec(84, margin=0.4)
    crop = crop_face(image, face, spec)[..., 0]
    marker_y, marker_x = np.argwhere(crop > 160).mean(axis=0)
    [point] = transform_points(np.array([[190.0, 90]]), image, face, spec)
    assert point == pytest.approx([marker_x, marker_y], abs=0.6)


def test_augmented_landmarks_match_image_and_keep_their_sides(synthetic_samples):
    landmarks = synthetic_samples[0].landmarks
    mask = 255 * make_face_mask(landmarks, 96)[..., None]
    augment = Augment(rotation=15, shift=0.03, zoom=0.05, flip=True)
    rng = np.random.default_rng(0)
    for _ in range(8):
        warped_mask, warped_landmarks = augment.apply_with_landmarks(mask, landmarks, rng)
        assert np.mean(make_face_mask(warped_landmarks, 96) != (warped_mask[..., 0] > 127)) < 0.04
        assert warped_landmarks[LEFT_EYE_CORNER, 0] < warped_landmarks[RIGHT_EYE_CORNER, 0]


def test_mirroring_landmarks_twice_is_identity():
    assert MIRRORED_INDICES[MIRRORED_INDICES].tolist() == list(range(68))


def test_expressional_vector_is_symmetric_and_scale_invariant(synthetic_samples):
    landmarks = synthetic_samples[0].landmarks
    vector = compute_expressional_vector(landmarks, 96)
    np.testing.assert_allclose(vector[:12], vector[12:], atol=1e-6)  # synthetic faces are symmetric
    np.testing.assert_allclose(compute_expressional_vector(landmarks / 2 + 9, 96), vector)


def test_distances_outside_image_are_filled_by_symmetry(synthetic_samples):
    landmarks = synthetic_samples[0].landmarks
    expected_vector = compute_expressional_vector(landmarks, 96)
    shifted_landmarks = landmarks - [landmarks[LEFT_EYE_CORNER, 0] + 2, 0]
    vector = compute_expressional_vector(shifted_landmarks, 96)
    assert np.isnan(vector[:12]).any()
    np.testing.assert_allclose(fill_by_symmetry(vector), expected_vector, atol=1e-6)


def test_synthetic_landmarks_match_rendered_pupil(synthetic_samples):
    surprised_samples = [sample for sample in synthetic_samples if sample.label == "surprise"]
    for sample in surprised_samples:
        grey = read_image(sample.source).mean(axis=2)
        pupil_x, pupil_y = map(round, sample.landmarks[36:42].mean(axis=0))
        cheek_x, cheek_y = map(round, sample.landmarks[[2, 30]].mean(axis=0))
        assert grey[pupil_y, pupil_x] < grey[cheek_y, cheek_x] - 15
