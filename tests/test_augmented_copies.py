import io

import cv2
import numpy as np
import pytest
from helpers import draw_scene
from PIL import Image, ImageEnhance, ImageOps

from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.images import read_image
from fer_lab.data.readers.directory import DirectoryReader
from fer_lab.data.samples import Dataset, Sample


def find_groups(images, cache):
    samples = (Sample(str(index), "a", np.array(image)) for index, image in enumerate(images))
    return index_dataset(Dataset(tuple(samples)), cache).groups.tolist()


def make_image(seed, size):
    return Image.fromarray(draw_scene(seed)).resize(size)


def augment_image(image, rng):
    """Apply a random rotation, crop, flip and change of colour, then JPEG compression."""
    width, height = image.size
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-20, 20), 1)
    border = int(rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT]))
    image = Image.fromarray(cv2.warpAffine(np.asarray(image), warp, image.size, borderMode=border))
    fraction = rng.uniform(0.65, 0.9)
    left, top = rng.uniform(0, 1 - fraction, 2) * image.size
    crop_box = left, top, left + fraction * width, top + fraction * height
    image = image.resize(image.size, box=crop_box)
    for transform in (ImageOps.mirror, ImageOps.grayscale):
        if rng.random() < 0.5:
            image = transform(image)
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(rng.uniform(0.7, 1.3))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return Image.open(buffer).convert("RGB")


@pytest.mark.parametrize("size", [(48, 48), (96, 96), (320, 240)])
@pytest.mark.parametrize("with_original", [True, False])
def test_augmented_copies_form_one_group_per_original(cache, size, with_original):
    rng = np.random.default_rng(0)
    images = []
    for seed in range(15):
        original = make_image(seed, size)
        images.append(original if with_original else augment_image(original, rng))
        images += [augment_image(original, rng) for _ in range(3)]
    assert find_groups(images, cache) == np.arange(15).repeat(4).tolist()


def test_small_copies_join_large_originals(cache):
    rng = np.random.default_rng(0)
    originals = [make_image(seed, (240, 240)) for seed in range(12)]
    copies = [augment_image(original, rng).resize((64, 64)) for original in originals]
    assert find_groups(originals + copies, cache) == list(range(12)) * 2


def test_crops_with_another_aspect_ratio_join_their_originals(cache):
    originals = [make_image(seed, (320, 240)) for seed in range(12)]
    copies = [original.resize((160, 160), box=(10, 40, 250, 230)) for original in originals]
    assert find_groups(originals + copies, cache) == list(range(12)) * 2


def test_clusters_of_similar_crops_join_each_other(cache):
    rng = np.random.default_rng(0)
    images = []
    for seed in range(5):
        original = make_image(seed, (128, 128))
        for box in ((0, 0, 100, 100), (15, 15, 128, 128)):
            crop = original.crop(box)
            images += [crop.rotate(rng.uniform(-2, 2), Image.BICUBIC) for _ in range(5)]
    assert find_groups(images, cache) == np.arange(5).repeat(10).tolist()


def test_different_subjects_on_one_background_form_separate_groups(cache):
    rng = np.random.default_rng(0)
    images = []
    for seed in range(1, 11):
        original = make_image(0, (160, 160))
        original.paste(make_image(seed, (70, 90)), (45, 35))
        images.append(original)
        images += [augment_image(original, rng) for _ in range(3)]
    assert find_groups(images, cache) == np.arange(10).repeat(4).tolist()


@pytest.mark.parametrize(("similar_count", "expected_group_count"), [(2, 1), (5, 5)])
def test_similar_images_join_only_without_competing_matches(
    cache, similar_count, expected_group_count
):
    unrelated_images = [make_image(seed, (96, 96)) for seed in range(40)]
    similar_images = []
    for seed in range(40, 40 + similar_count):
        image = make_image(99, (96, 96))
        image.paste(make_image(seed, (96, 96)).crop((0, 0, 30, 96)))
        similar_images.append(image)
    groups = find_groups(unrelated_images + similar_images, cache)
    assert groups[:40] == list(range(40))
    assert len(set(groups[40:]) - set(groups[:40])) == expected_group_count


@pytest.mark.parametrize("textured_count", [0, 1, 2])
def test_blank_and_tiny_images_join_nothing(cache, textured_count):
    tiny_sizes = [(1, 1), (2, 400), (400, 3), (9, 9)]
    images = [np.full((60, 60, 3), level, np.uint8) for level in (0, 128)]
    images += [draw_scene(seed, size) for seed, size in enumerate(tiny_sizes)]
    images += [draw_scene(10 + seed) for seed in range(textured_count)]
    assert find_groups(images, cache) == list(range(len(images)))


def test_augmented_studio_portraits_join_their_own_subject_only(real, cache):
    rng = np.random.default_rng(0)
    samples = DirectoryReader(real("london")).read(None).samples
    neutral_samples = [sample for sample in samples if sample.label == "neutral"]
    images = []
    for sample in neutral_samples[:30]:
        original = Image.fromarray(read_image(sample.source)).resize((160, 160))
        images.append(original)
        images += [augment_image(original, rng) for _ in range(3)]
    assert find_groups(images, cache) == np.arange(30).repeat(4).tolist()
