"""`data=dog_emotion`: Daniel Shan Balico's Dog Emotion dataset, from Kaggle."""

from dataclasses import dataclass
from pathlib import Path

from fer_lab.data.readers.directory import read_class_directories
from fer_lab.data.samples import Dataset, Store, assign_subjects

_DOWNLOAD_HINT = "Download the Kaggle dataset danielshanbalico/dog-emotion"


@dataclass(frozen=True)
class DogEmotion:
    """Reads the class directories. `subject` is a regular expression that finds a path's dog."""

    root: Path | None = None
    subject: str | None = None

    def read(self, store: Store) -> Dataset:
        root = store.locate_dataset("dog_emotion", self.root, _DOWNLOAD_HINT)
        samples, notes = read_class_directories(root)
        samples = assign_subjects(samples, self.subject)
        return Dataset(tuple(samples), notes=notes, species="dog")
