"""Reads Roboflow's exports that have a table in the directory of each split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fer_lab.data.class_selection import NameCanonicalizer
from fer_lab.data.names import format_examples, parse_roboflow_name
from fer_lab.data.readers.listing import get_sample_path
from fer_lab.data.readers.table import TableReader
from fer_lab.data.samples import Sample
from fer_lab.data.splitting.given_split import assign_given_splits

_TABLE_NAMES = ("_classes.csv", "_annotations.csv")


def read_roboflow_tables(
    root: Path, images: Sequence[Path]
) -> tuple[list[Sample], list[str]] | None:
    """Return the samples and notes for the user, or None if no table lies beside the images."""
    tables = []
    for directory in dict.fromkeys(image.parent for image in images):
        tables += [directory / name for name in _TABLE_NAMES if (directory / name).is_file()][:1]
    if not tables:
        return None
    samples = []
    notes = []
    class_names = NameCanonicalizer()
    for table in tables:
        table_path = get_sample_path(table, root)
        prefix = table_path.removesuffix(table.name)
        table_samples, table_notes = TableReader(table, box_units="pixels").read_samples()
        notes += [note.replace(f" {table.name}", f" {table_path}") for note in table_notes]
        for sample in table_samples:
            label = class_names.canonicalize(sample.label)
            samples.append(replace(sample, path=prefix + sample.path, label=label))
    sources = {sample.source for sample in samples if isinstance(sample.source, Path)}
    if paths := [get_sample_path(image, root) for image in images if image not in sources]:
        notes.append(f"Images that no table labels were left out: {format_examples(paths)}.")
    samples, split_notes = assign_given_splits(sorted(samples, key=lambda item: item.path), root)
    return samples, split_notes + notes


def remove_unlabelled_samples(samples: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Remove the class `Unlabeled`, under which Roboflow exports the images that have none."""
    unlabelled = {
        sample: sample.path
        for sample in samples
        if sample.label.casefold() == "unlabeled" and parse_roboflow_name(sample.path)
    }
    if not unlabelled:
        return samples, []
    note = f"Unlabeled images were left out: {format_examples(list(unlabelled.values()))}."
    return [sample for sample in samples if sample not in unlabelled], [note]
