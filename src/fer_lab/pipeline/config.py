"""The validated settings of a run."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval

from fer_lab.data.augmentation import Augment
from fer_lab.data.class_selection import ClassSelection
from fer_lab.data.readers.archive import run_reader
from fer_lab.data.samples import Dataset, Reader, Store
from fer_lab.data.splitting.protocols import ProtocolName
from fer_lab.errors import ConfigError
from fer_lab.execution import Executor
from fer_lab.faces.crop import Crop
from fer_lab.models.base import Model
from fer_lab.optimizers.base import Optimizer
from fer_lab.optimizers.surrogate import SurrogateScreening
from fer_lab.search.selection import BaselineName, list_baselines
from fer_lab.search.settings import SearchSettings
from fer_lab.search.space import Space
from fer_lab.types import Params, PositiveInt, Seed

DEFAULT_MIN_FACE_FRACTION = 0.5
MIN_IMBALANCE_RATIO = 4  # the largest class's size over the smallest's


@dataclass(frozen=True)
class SplitSettings:
    """The keys under `split`. `source` is the key `from`."""

    seed: Seed
    source: Path | None = None
    folds: Annotated[int, Ge(2)] | Literal["subject"] | None = None
    copies: bool = True


@dataclass(frozen=True)
class Options:
    """The top-level keys."""

    experiment: str
    scale: str
    protocol: ProtocolName
    seed: Seed
    workers: PositiveInt | None
    evaluate_test: bool
    dry_run: bool
    fresh: bool
    out: Path | None
    cache: Path | None
    refit_all: bool = False
    figures: bool = True
    min_face_fraction: Annotated[float, Interval(ge=0, le=1)] = DEFAULT_MIN_FACE_FRACTION


@dataclass(frozen=True)
class Settings:
    """The components and the settings that a config describes.

    Attributes:
        config: The resolved config, as the run records it.
        names: The option chosen in each group, such as {"model": "slim_vgg"}.
        optimizer_label: The optimizer's name, with any constants that differ from its defaults.
        scaled_down: How the model's sizes differ from the published ones, or "".
        unset: The keys that are null in the config, which `adapt_to_classes` decides.
        equal_priors: Whether predictions give every class an equal prior.
    """

    options: Options
    data: Reader
    selection: ClassSelection
    crop: Crop
    augment: Augment
    split: SplitSettings
    model: Model
    space: Space
    optimizer: Optimizer | None
    search: SearchSettings
    executor: Executor
    store: Store
    config: dict[str, Any]
    names: dict[str, str]
    optimizer_label: str
    scaled_down: str
    in_sweep: bool = False
    unset: frozenset[str] = frozenset()
    equal_priors: bool = False

    def __post_init__(self) -> None:
        if self.options.protocol == "paper" and (self.search.folds or 1) > 1:
            raise ConfigError(
                "protocol=paper tunes on one random 20%, so it takes no search.folds."
            )
        if self.search_optimizer is None and self.search.surrogate:
            raise ConfigError("search.surrogate=true requires a swarm, such as optimizer=pso.")
        if self.split.folds and self.split.source:
            raise ConfigError("split.from keeps one split and split.folds makes many. Choose one.")
        if self.options.refit_all and (self.split.folds or not self.options.evaluate_test):
            raise ConfigError(
                "refit_all trains on the test images once they are scored, so it needs "
                "evaluate_test=true and takes no split.folds."
            )

    @property
    def baselines(self) -> dict[BaselineName, Params]:
        """The parameters to evaluate beside the search's candidates, by name."""
        return list_baselines(self.space) if self.optimizer and self.search.baselines else {}

    @property
    def search_optimizer(self) -> Optimizer | None:
        """`optimizer`, behind a surrogate with `search.surrogate`."""
        if self.optimizer and self.search.surrogate:
            return SurrogateScreening(self.optimizer)
        return self.optimizer

    def keeps_trial_weights(self, fit_count: int) -> bool:
        """Whether a trial of `fit_count` fits leaves a model that can be saved without a refit."""
        is_ensembled = self.optimizer is not None and self.search.ensemble_size > 1
        return is_ensembled and fit_count == 1 and self.search.subset is None

    @property
    def compares_predictions(self) -> bool:
        """Whether the selection of the saved model reads the trials' validation predictions."""
        search = self.search
        return self.optimizer is not None and (search.keep_defaults or search.ensemble_size > 1)

    def adapt_to_classes(self, dataset: Dataset) -> "Settings":
        """Return settings under which a badly imbalanced dataset's rare classes are predicted."""
        counts = Counter(sample.label for sample in dataset.samples if sample.part != "test")
        if max(counts.values(), default=0) < MIN_IMBALANCE_RATIO * min(counts.values(), default=1):
            return self
        search = self.search
        augment = self.augment
        if "search.metric" in self.unset:
            search = replace(search, metric="balanced_accuracy")
        if search.metric not in ("balanced_accuracy", "macro_f1"):
            return self
        if "augment.balance" in self.unset:
            augment = replace(augment, balance=True)
        return replace(self, search=search, augment=augment, equal_priors=True)

    def read_dataset(self) -> Dataset:
        """Read the dataset, and apply `data.rename`, `data.classes` and `data.limit`."""
        return self.selection(run_reader(self.data, self.store))
