"""What a network model gives the training loop: an architecture and its hyperparameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from fer_lab.training.schedules import Schedule
from fer_lab.types import IntArray

LossName = Literal["classes", "mask", "values"]
"""Cross-entropy for integer labels, binary cross-entropy for masks, or mean squared error."""


class Architecture(ABC):
    """Builds a Keras network and its optimizer.

    A plug-in need not subclass this, and needs only the abstract members. Instances are cache
    keys: they must be hashable, and equal only if they build the same network and optimizer. A
    frozen dataclass meets both conditions.

    Attributes:
        loss: The loss function, named by the type of its targets.
        l2_everywhere: Whether `Recipe.weight_penalty` also applies to Conv2D kernels.
    """

    loss: ClassVar[LossName] = "classes"
    l2_everywhere: ClassVar[bool] = False

    @abstractmethod
    def build(self, classes: int) -> Any:
        """Return a new Keras model from pixels (0 to 255) to `classes` probabilities.

        It trains as written, with its own dropout rates, random layers, regularizers, constraints
        and frozen layers. A custom layer must draw from its own `keras.random.SeedGenerator` to
        be reproducible, and be registered with `keras.saving.register_keras_serializable` when
        the plug-in is imported to be loadable.
        """

    @abstractmethod
    def optimizer(self) -> Any:
        """Return a new Keras optimizer. `Recipe.learning_rate` replaces its learning rate."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """The hyperparameters of one fit.

    A network whose input is smaller than the task's images trains on random crops of them, and
    needs `views` of its input size.

    Attributes:
        learning_rate: Maps the zero-based index of a step to its learning rate.
        keep_probability: If given, the rate of every Dropout and SpatialDropout layer is replaced
            by `1 - keep_probability`. By default each layer keeps its own rate.
        weight_penalty: Multiplies the sum of the squared Dense kernels, which is added to the
            loss beside the network's own regularizers.
        label_smoothing: The weight of the uniform distribution in each label.
        optimizer_settings: Values for attributes of the optimizer, such as "beta_1". Unlike a
            change to the architecture, a change to these needs no new trace.
        views: The test-time augmentation, from `fer_lab.training.views.make_views`.
        augment_strength: Multiplies the limits of the task's augmentation. See `Augment.scale`.
        cpu_kernels: Whether TensorFlow on a CPU may replace stock layers with faster kernels.
    """

    epochs: int
    steps_per_epoch: int
    batch_size: int
    learning_rate: Schedule
    keep_probability: float | None = None
    weight_penalty: float = 0.0
    label_smoothing: float = 0.0
    optimizer_settings: Mapping[str, float] = field(default_factory=dict)
    views: IntArray | None = None
    augment_strength: float = 1.0
    cpu_kernels: bool = True
