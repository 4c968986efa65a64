"""`data=drawn_faces`: synthetic people, each drawn once in every expression."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Interval
from PIL import Image

from fer_lab.data.readers.synthetic import face_drawing
from fer_lab.data.readers.synthetic.caching import cache_drawn_dataset
from fer_lab.data.readers.synthetic.canvas import IMAGE_SIZE
from fer_lab.data.readers.synthetic.face_drawing import EXPRESSIONS, Person, draw_face
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.faces.geometry import make_face_mask
from fer_lab.io.files import write_arrays
from fer_lab.types import Seed

_ANNOTATIONS_FILE = "annotations.npz"


def _format_path(person_index: int, label: str) -> str:
    return f"{label}/synthetic_face_{person_index:05}.png"


@dataclass(frozen=True)
class DrawnFaces:
    """Generates `people` individuals. The images of each depend only on `seed` and on its index."""

    people: Annotated[int, Interval(ge=5, le=5_000)] = 120
    seed: Seed = 0

    def read(self, store: Store) -> Dataset:
        root = cache_drawn_dataset(self, face_drawing, store)
        with np.load(root / _ANNOTATIONS_FILE) as annotations:
            landmarks = annotations["landmarks"]
        samples = []
        for class_index, label in enumerate(EXPRESSIONS):
            for person_index in range(self.people):
                path = _format_path(person_index, label)
                sample = Sample(
                    path,
                    label,
                    root / path,
                    subject=str(person_index),
                    landmarks=landmarks[person_index, class_index],
                )
                samples.append(sample)
        return Dataset(tuple(samples), cropped=True, synthetic=True, species="human")

    def write(self, directory: Path) -> None:
        """Save the images as PNG files, in one subdirectory of `directory` per class.

        `annotations.npz` gets the arrays `landmarks`, with shape (people, 7, 68, 2), and `masks`,
        with shape (people, 7, 96, 96). Their second axis follows `EXPRESSIONS`.
        """
        for label in EXPRESSIONS:
            (directory / label).mkdir(parents=True, exist_ok=True)
        landmarks = []
        masks = []
        for person_index in range(self.people):
            rng = np.random.default_rng([self.seed, person_index])
            person = Person.sample(rng)
            person_landmarks = []
            for label in EXPRESSIONS:
                drawing = draw_face(person, label, rng)
                image = Image.fromarray(drawing.pixels)
                image.save(directory / _format_path(person_index, label), compress_level=1)
                person_landmarks.append(drawing.landmarks)
            landmarks.append(person_landmarks)
            masks.append([make_face_mask(points, IMAGE_SIZE) for points in person_landmarks])
        write_arrays(directory / _ANNOTATIONS_FILE, {"landmarks": landmarks, "masks": masks})
