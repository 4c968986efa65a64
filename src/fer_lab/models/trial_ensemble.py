"""The mean of several trials' classifiers, and the loading of any saved classifier.

An ensemble's first member is saved as a single classifier is. Member N lies in `members/N/`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fer_lab.data.task import ModelInput
from fer_lab.models.base import Classifier, Inspection, Model
from fer_lab.models.class_weights import load_weighted_classifier
from fer_lab.types import FloatArray

MEMBERS_DIRECTORY = "members"


def get_member_path(index: int) -> Path:
    """Return the directory of member `index`, from 0, relative to the saved model's."""
    return Path(MEMBERS_DIRECTORY, str(index + 1)) if index else Path()


@dataclass(frozen=True, eq=False)
class TrialEnsemble(Classifier):
    """Averages the probabilities of `members`."""

    members: Sequence[Classifier]

    def predict(self, images: ModelInput) -> FloatArray:
        return np.asarray(np.mean([member.predict(images) for member in self.members], axis=0))

    def save(self, directory: Path) -> None:
        for index, member in enumerate(self.members):
            member_directory = directory / get_member_path(index)
            member_directory.mkdir(parents=True, exist_ok=True)
            member.save(member_directory)

    def inspect(self, images: ModelInput) -> Inspection | None:
        return self.members[0].inspect(images)

    def to_keras(self, shape: tuple[int, ...]) -> Any:
        networks = [member.to_keras(shape) for member in self.members]
        if any(network is None for network in networks):
            return None
        import keras

        [member_input] = networks[0].inputs  # with an encoder, its shape is not `shape`
        images = keras.Input(member_input.shape[1:], name=member_input.name)
        outputs = [network(images, training=False) for network in networks]
        return keras.Model(images, keras.layers.Average()(outputs))


def load_classifier(model: Model, directory: Path, member_count: int = 1) -> Classifier:
    """Load a saved classifier, which is an ensemble if `member_count` is above 1."""
    members = [
        load_weighted_classifier(model, directory / get_member_path(index))
        for index in range(member_count)
    ]
    return TrialEnsemble(members) if member_count > 1 else members[0]
