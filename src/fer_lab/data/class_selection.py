"""Renames, merges and selects a dataset's classes, and takes a stratified subsample."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from fer_lab.data.samples import Dataset, Sample
from fer_lab.errors import ConfigError
from fer_lab.types import PositiveInt

# The least that `data.limit` keeps of a class.
_MIN_CLASS_SIZE = 10  # some will be copies, or have no detected face
_MIN_GROUPS = 5  # for a 60/20/20 split
_MIN_HELD_OUT_GROUPS = 2  # in a given validation or test split


def _normalize_name(name: object) -> str:
    """Return a comparison key that ignores letter case, padding and the Unicode form."""
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


class NameCanonicalizer:
    """Maps names that differ only in case, padding or Unicode form to their first occurrence."""

    def __init__(self) -> None:
        self._canonical_names: dict[str, str] = {}

    def canonicalize(self, name: str) -> str:
        stripped_name = unicodedata.normalize("NFC", name).strip()
        return self._canonical_names.setdefault(_normalize_name(name), stripped_name)


def _validate_class_names(setting: str, names: Iterable[object], classes: Iterable[str]) -> None:
    """Raise ConfigError unless each of `names`, from the key `setting`, is among `classes`."""
    known_names = sorted(set(classes))
    known_keys = set(map(_normalize_name, known_names))
    for name in names:
        if _normalize_name(name) not in known_keys:
            raise ConfigError(f"{setting}: there is no class '{name}' in {', '.join(known_names)}.")


def _rename_classes(dataset: Dataset, rename: dict[str | int, str | int]) -> Dataset:
    _validate_class_names("data.rename", rename, dataset.classes)
    requested_names = {_normalize_name(old): str(new) for old, new in rename.items()}
    canonicalizer = NameCanonicalizer()
    new_labels = {}
    for label in dataset.classes:
        new_name = requested_names.get(_normalize_name(label), label)
        new_labels[label] = canonicalizer.canonicalize(new_name)
    samples = tuple(replace(sample, label=new_labels[sample.label]) for sample in dataset.samples)
    return replace(dataset, samples=samples)


def _select_classes(dataset: Dataset, classes: tuple[str | int, ...]) -> Dataset:
    _validate_class_names("data.classes", classes, dataset.classes)
    selected_keys = set(map(_normalize_name, classes))
    excluded = [label for label in dataset.classes if _normalize_name(label) not in selected_keys]
    if not excluded:
        return dataset
    class_sizes = Counter(sample.label for sample in dataset.samples)
    summary = ", ".join(f"{label} {class_sizes[label]:,}" for label in excluded)
    return replace(
        dataset,
        samples=tuple(sample for sample in dataset.samples if sample.label not in excluded),
        notes=(*dataset.notes, f"Left out by data.classes: {summary}."),
    )


def _drop_stray_labels(dataset: Dataset, named_labels: Iterable[object]) -> Dataset:
    named_keys = set(map(_normalize_name, named_labels))
    notes = {
        label: note
        for label, note in dataset.stray_labels.items()
        if _normalize_name(label) not in named_keys
    }
    samples = tuple(sample for sample in dataset.samples if sample.label not in notes)
    return replace(dataset, samples=samples, notes=(*dataset.notes, *notes.values()))


def _hash_path(sample: Sample) -> bytes:
    return hashlib.sha256(ascii(sample.path).encode()).digest()


def _select_required_samples(ordered_samples: list[Sample]) -> set[Sample]:
    """Return, for each class and given split, the first sample of as many groups as it needs."""
    selected = set()
    keys_by_stratum: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for sample in ordered_samples:
        keys = keys_by_stratum[sample.label, sample.part]
        key = sample.subject or sample.group or sample.original or sample.path
        is_held_out = sample.part in ("validation", "test")
        if key not in keys and len(keys) < (_MIN_HELD_OUT_GROUPS if is_held_out else _MIN_GROUPS):
            keys.add(key)
            selected.add(sample)
    return selected


def _subsample_dataset(dataset: Dataset, limit: int) -> Dataset:
    """Keep about `limit` samples in the classes' proportions, and enough of each class to split.

    Samples are taken in the order of their path hashes, so a larger `limit` gives a superset.
    """
    sample_count = len(dataset.samples)
    class_sizes = Counter(sample.label for sample in dataset.samples)
    min_quota = min(_MIN_CLASS_SIZE, limit // len(class_sizes))
    quotas = {
        label: max(round(limit * size / sample_count), min_quota)
        for label, size in class_sizes.items()
    }
    ordered_samples = sorted(dataset.samples, key=_hash_path)
    selected = _select_required_samples(ordered_samples)
    for sample in ordered_samples:
        if quotas[sample.label] > 0:
            quotas[sample.label] -= 1
            selected.add(sample)
    return replace(
        dataset,
        samples=tuple(sample for sample in dataset.samples if sample in selected),
        notes=(*dataset.notes, f"data.limit keeps {len(selected):,} of {sample_count:,} images."),
    )


@dataclass(frozen=True)
class ClassSelection:
    """The `data` settings that apply after any reader: `rename`, then `classes`, then `limit`.

    Attributes:
        classes: The classes to keep, by their new names. None keeps all.
        rename: New names by old name. Classes that get the same name are merged.
        limit: The approximate number of samples to keep. None keeps all.
    """

    classes: tuple[str | int, ...] | None = None
    rename: dict[str | int, str | int] | None = None
    limit: PositiveInt | None = None

    def __call__(self, dataset: Dataset, known_labels: Sequence[str] = ()) -> Dataset:
        """Apply the settings. A label in `known_labels` is kept, however few samples it has."""
        if dataset.stray_labels:
            rename = self.rename or {}
            named_labels = [*rename, *rename.values(), *(self.classes or ()), *known_labels]
            dataset = _drop_stray_labels(dataset, named_labels)
        if self.rename or self.classes is not None:
            # Without `rename`, this still merges the labels that `classes` cannot distinguish.
            dataset = _rename_classes(dataset, self.rename or {})
        if self.classes is not None:
            dataset = _select_classes(dataset, self.classes)
        if self.limit and self.limit < len(dataset.samples):
            dataset = _subsample_dataset(dataset, self.limit)
        return dataset
