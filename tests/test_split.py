import io
from collections import Counter

import numpy as np
import pytest
from helpers import draw_scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fer_lab.data.augmentation import Augment
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.preprocessing import split_samples
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.samples import Dataset, Sample
from fer_lab.data.splitting.assignment import assign_splits, extend_splits, find_leaks, join_groups
from fer_lab.errors import DataError


def find_duplicate_pairs(images, cache):
    """Return the sorted index pairs of copies and of similar images, in a two-class dataset."""
    samples = [
        Sample(str(index), "ab"[index % 2], np.array(image)) for index, image in enumerate(images)
    ]
    dataset_index = index_dataset(Dataset(tuple(samples)), cache)
    return np.unique(
        np.concatenate([dataset_index.copy_pairs, dataset_index.similar_pairs]), axis=0
    )


def split_directory(directory, cache):
    dataset = DirectoryReader(directory).read(None)
    return split_samples(dataset, index_dataset(dataset, cache), 0, {})


def recompress_image(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=60)
    return Image.open(buffer)


CENTRED_TRANSFORMS = {
    "identical": lambda image: image,
    "flipped": ImageOps.mirror,
    "rotated": lambda image: image.rotate(17, Image.BILINEAR),
    "flipped and rotated": lambda image: ImageOps.mirror(image).rotate(-25, Image.BILINEAR),
    "rotated by 90 degrees": lambda image: image.transpose(Image.ROTATE_90),
    "rescaled": lambda image: ImageOps.scale(image, 1.4),
    "recompressed": recompress_image,
}
OFF_CENTRE_TRANSFORMS = {
    "rotated on a larger canvas": lambda image: image.rotate(20, Image.BILINEAR, expand=True),
    "stretched": lambda image: image.resize((280, 240)),
    "reduced to a square": lambda image: image.resize((90, 90)),
    "cropped and flipped": lambda image: ImageOps.mirror(image.crop((40, 10, 310, 220))),
}


@pytest.mark.parametrize(
    ("size", "transforms"),
    [((320, 240), CENTRED_TRANSFORMS | OFF_CENTRE_TRANSFORMS), ((48, 48), CENTRED_TRANSFORMS)],
)
def test_copies_match_only_their_originals(cache, size, transforms):
    originals = [Image.fromarray(draw_scene(seed)).resize(size) for seed in range(40)]
    copies = [transform(originals[index]) for index, transform in enumerate(transforms.values())]
    pairs = find_duplicate_pairs(originals + copies, cache)
    assert pairs.tolist() == [[index, 40 + index] for index in range(len(transforms))]


def test_preaugmented_small_images_are_grouped_by_original(cache):
    originals = np.array([Image.fromarray(draw_scene(seed)).resize((48, 48)) for seed in range(20)])
    augment = Augment(rotation=10, shift=0.05, zoom=0.05, crop=0.1, flip=True)
    copies = augment(originals.repeat(10, axis=0), np.random.default_rng(0))
    pairs = find_duplicate_pairs(copies, cache)
    assert join_groups([None] * 200, pairs).tolist() == np.arange(20).repeat(10).tolist()


def test_many_identical_images_form_one_group_with_their_mirror_image(cache):
    image = draw_scene(0)
    pairs = find_duplicate_pairs([image] * 30 + [image[:, ::-1], draw_scene(1)], cache)
    assert join_groups([None] * 32, pairs).tolist() == [0] * 31 + [1]


def test_subjects_and_copies_join_transitively():
    groups = join_groups(["a", "b", "a", None, "c", None], np.array([[2, 3], [3, 1]]))
    assert groups.tolist() == [0, 0, 0, 0, 1, 2]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 25)), min_size=1, max_size=90))
def test_no_group_spans_two_splits(rows):
    labels, groups = np.array(rows).T
    splits = assign_splits(labels, groups, [None] * len(rows), seed=0)
    assert all(len(set(splits[groups == group])) == 1 for group in groups)


def test_each_class_is_split_60_20_20_by_seed():
    labels = np.repeat([0, 1], [200, 50])
    groups = np.arange(250)
    splits = assign_splits(labels, groups, [None] * 250, seed=0)
    assert Counter(splits[:200]) == {"train": 120, "validation": 40, "test": 40}
    assert Counter(splits[200:]) == {"train": 30, "validation": 10, "test": 10}
    assert list(assign_splits(labels, groups, [None] * 250, seed=0)) == list(splits)
    assert list(assign_splits(labels, groups, [None] * 250, seed=1)) != list(splits)


def test_official_test_split_is_kept_and_its_training_copies_leak():
    official_splits = ["train"] * 40 + ["test"] * 10
    groups = np.r_[np.arange(49), 0]  # the last test image is a copy of the first training image
    splits = assign_splits(np.arange(50) % 2, groups, official_splits, seed=0)
    assert list(np.flatnonzero(splits == "test")) == list(range(40, 50))
    assert Counter(splits)["validation"] == 10
    assert find_leaks(splits, groups) == {0: "copy or subject of a test image"}


def test_added_images_do_not_change_previous_assignments():
    labels = np.arange(60) % 2
    # Of the 20 added images, 10 join existing groups and 10 form new ones.
    groups = np.r_[np.arange(40), np.arange(10), np.arange(40, 50)]
    previous_splits = list(assign_splits(labels[:40], groups[:40], [None] * 40, seed=0))
    splits = list(extend_splits(previous_splits + [None] * 20, labels, groups, [None] * 60, seed=1))
    assert splits[:50] == previous_splits + previous_splits[:10]
    assert Counter(splits[50:]) == {"train": 6, "validation": 2, "test": 2}


def test_added_training_images_stay_out_of_official_test_split():
    official_splits = ["test"] * 10 + ["train"] * 60
    previous_splits = ["test"] * 10 + ["train"] * 20 + [None] * 40
    labels = np.arange(70) % 2
    splits = extend_splits(previous_splits, labels, np.arange(70), official_splits, seed=0)
    assert Counter(splits[30:]) == {"train": 30, "validation": 10}


def test_class_too_small_to_split_is_named_in_error(dogs, cache):
    for path in sorted((dogs / "sad").iterdir())[2:]:
        path.unlink()
    with pytest.raises(DataError, match="Class 'sad' is too small to split: its 2 usable"):
        split_directory(dogs, cache)


def test_unreadable_image_is_skipped_with_reason(dogs, cache):
    (dogs / "angry/0.jpg").write_text("not an image")
    assert split_directory(dogs, cache).skipped == {0: "unreadable: empty, or not an image"}
