"""The checks that compare a table's rows: repeated images, missing files and stray labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from fer_lab.data.readers.tables.labels import find_stray_labels
from fer_lab.data.readers.tables.row_log import RowLog, format_lines, format_value
from fer_lab.data.samples import Sample
from fer_lab.errors import MissingFileError

_MAX_LISTED_FILES = 10


class Entry(NamedTuple):
    """A sample, with the log of its table and its line there."""

    sample: Sample
    log: RowLog
    line: int
    is_missing: bool

    def reject(self, reason: str) -> None:
        self.log.reject_line(self.line, reason, self.sample.path)


def _group_entries[K: Hashable](
    entries: Iterable[Entry], get_key: Callable[[Entry], K]
) -> dict[K, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[get_key(entry)].append(entry)
    return groups


def _describe_lines(entries: Iterable[Entry]) -> str:
    return "; ".join(
        f"{log.table}, {format_lines(entry.line for entry in group)}"
        for log, group in _group_entries(entries, lambda entry: entry.log).items()
    )


def _select_entry(repeats: list[Entry], use_majority: bool) -> Entry | None:
    """Return the first entry with the agreed label, or None if there is none or splits differ."""
    if len(repeats) == 1:
        return repeats[0]
    [(label, count)] = Counter(entry.sample.label for entry in repeats).most_common(1)
    is_agreed = count > len(repeats) / 2 if use_majority else count == len(repeats)
    if not is_agreed or len({entry.sample.part for entry in repeats}) > 1:
        return None
    return next(entry for entry in repeats if entry.sample.label == label)


def merge_repeated_entries(entries: list[Entry], use_majority: bool) -> list[Entry]:
    """Keep one entry for each file and box, and reject all of them if they contradict each other.

    Args:
        entries: The entries of all tables.
        use_majority: Whether the label of more than half of an image's entries is enough.
    """
    merged_entries = []
    good_counts = Counter(entry.log for entry in entries)
    outvoted_entries = []
    groups = _group_entries(entries, lambda entry: (str(entry.sample.source), entry.sample.box))
    for repeats in groups.values():
        if selected := _select_entry(repeats, use_majority):
            merged_entries.append(selected)
            outvoted_entries += [e for e in repeats if e.sample.label != selected.sample.label]
            continue
        for entry in repeats:
            good_counts[entry.log] -= 1
            reason = f"the table lists {format_value(entry.sample.path)} twice"
            entry.log.reject_line(entry.line, f"{reason}, with a different label or split")
    for log, good_count in good_counts.items():
        log.require_mostly_good_rows(good_count)
    if outvoted_entries:
        outvoted_entries[0].log.notes.append(
            f"An image with several annotations has the label of their majority. Outvoted: "
            f"{_describe_lines(outvoted_entries)}."
        )
    return merged_entries


def drop_missing_classes(entries: list[Entry]) -> list[Entry]:
    """Report the missing files, and drop the entries of a label whose files are all missing.

    The other missing files stay in the dataset, so that `split.csv` lists them as skipped.

    Raises:
        MissingFileError: Most files are missing, which suggests a wrong directory.
    """
    missing_entries = [entry for entry in entries if entry.is_missing]
    if len(missing_entries) > len(entries) / 2:
        first = missing_entries[0]
        message = (
            f"{len(missing_entries)} of the {len(entries)} images in {first.log.table} are "
            f"missing, such as {first.sample.source} (line {first.line}). Set data.images to the "
            "directory that holds them."
        )
        raise MissingFileError(" ".join([message, *first.log.list_notes()]))
    for log, group in _group_entries(missing_entries, lambda entry: entry.log).items():
        descriptions = [
            f"line {entry.line}, {format_value(entry.sample.path)}"
            for entry in group[:_MAX_LISTED_FILES]
        ]
        if other_entries := group[_MAX_LISTED_FILES:]:
            descriptions.append(f"also {format_lines(entry.line for entry in other_entries)}")
        log.notes.append(
            f"Rows of {log.table} whose image is missing were left out: {len(group):,} "
            f"({'; '.join(descriptions)})."
        )
    present_labels = {entry.sample.label for entry in entries if not entry.is_missing}
    return [entry for entry in entries if entry.sample.label in present_labels]


def describe_stray_labels(entries: list[Entry]) -> dict[str, str]:
    """Return a note for each label that is probably mistyped, with its rows and likely class."""
    entries_by_label = _group_entries(entries, lambda entry: entry.sample.label)
    counts = Counter({label: len(group) for label, group in entries_by_label.items()})
    notes = {}
    for label, likely_class in find_stray_labels(counts).items():
        name = format_value(label)
        note = f"The label '{name}' ({_describe_lines(entries_by_label[label])}) was left out"
        if likely_class:
            notes[label] = (
                f"{note}, as a likely typo for '{likely_class}'. Correct it, or set "
                f"'data.rename={{{name}: {likely_class}}}'. If it is a class, list it in "
                "data.classes."
            )
        else:
            notes[label] = f"{note}: it has too few rows for a class."
    return notes
