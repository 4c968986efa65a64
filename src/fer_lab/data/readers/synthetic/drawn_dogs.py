"""`data=drawn_dogs`: synthetic dogs, each drawn once in every expression."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Interval
from PIL import Image

from fer_lab.data.readers.synthetic import dog_drawing
from fer_lab.data.readers.synthetic.caching import cache_drawn_dataset
from fer_lab.data.readers.synthetic.dog_drawing import EXPRESSIONS, Dog, draw_dog
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.types import Seed


def _format_path(dog_index: int, label: str) -> str:
    return f"{label}/synthetic_dog_{dog_index:05}.png"


@dataclass(frozen=True)
class DrawnDogs:
    """Generates `dogs` individuals. The images of each depend only on `seed` and on its index."""

    dogs: Annotated[int, Interval(ge=5, le=20_000)] = 200
    seed: Seed = 0

    def read(self, store: Store) -> Dataset:
        root = cache_drawn_dataset(self, dog_drawing, store)
        samples = []
        for label in sorted(EXPRESSIONS):
            for dog_index in range(self.dogs):
                path = _format_path(dog_index, label)
                samples.append(Sample(path, label, root / path, subject=str(dog_index)))
        return Dataset(tuple(samples), cropped=True, synthetic=True, species="dog")

    def write(self, directory: Path) -> None:
        """Save the images as PNG files, in one subdirectory of `directory` per class."""
        for label in EXPRESSIONS:
            (directory / label).mkdir(parents=True, exist_ok=True)
        for dog_index in range(self.dogs):
            rng = np.random.default_rng([self.seed, dog_index])
            dog = Dog.sample(rng)
            for label in EXPRESSIONS:
                image = Image.fromarray(draw_dog(dog, label, rng).pixels)
                image.save(directory / _format_path(dog_index, label), compress_level=1)
