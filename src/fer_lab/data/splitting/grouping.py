"""Infers from their paths which images show one individual, or come from one clip.

Directory names give subjects. File names then give groups to the samples that still have neither.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fer_lab.data.names import (
    CLIP_WORDS,
    INDIVIDUAL_WORDS,
    PERSON_WORDS,
    are_period_names,
    format_examples,
    is_batch_name,
    is_expression_name,
    is_numbered_individual,
    parse_identifier,
    parse_roboflow_name,
    remove_batch_words,
    remove_label,
    remove_suffix,
)
from fer_lab.data.samples import Sample, remove_face_number
from fer_lab.data.splitting.given_split import get_directories, separate_split_directories

OPT_OUT_HINT = "data.infer_groups=false turns this off."
_MIN_GROUP_COUNT = 5  # the minimum for a 60/20/20 split
_MAX_CLASS_FRACTION = 2 / 3  # of a class in one group
_MIN_PREFIX_COVERAGE = 0.2  # of the files; far fewer random names have a prefix in common

_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|webp))?\.rf\.[0-9a-z]+$")
_FRAME_NUMBER = re.compile(r"(?<![a-z])frames?[-_ ]?(\d+)")
_FINAL_NUMBER = re.compile(r"(\d+)\)?$")
_CLIP_WORD = re.compile(rf"(?<![a-z])({CLIP_WORDS}|seq|track|mp4|mov|avi)s?(?![a-z])")
# The number in `dog_12.jpg` may be a file counter, unlike in `dog_12_left.jpg` or `subject12.jpg`.
_NUMBERED_INDIVIDUAL = re.compile(
    rf"(?<![a-z])(?:({PERSON_WORDS})[-_ ]?(\d+)|({INDIVIDUAL_WORDS})[-_ ]?(\d+)[-_ ]\w"
    r"|^([sp])(\d\d+)[-_][a-z])"
)
_COUNTER = re.compile(rf"(?:(?:{CLIP_WORDS}|seq|track)[-_ ]?)?(\d+)")

GroupKeys = list[str | None]
"""A key per sample. Samples with equal keys form a group, and None is no group."""


class _FileNameKey(NamedTuple):
    """`is_explicit` means that the file name has a word such as `subject`, `clip` or `frame`."""

    key: str | None
    is_explicit: bool = False


def _summarize_keys(keys: GroupKeys) -> str:
    return format_examples(sorted(set(filter(None, keys))))


def _find_dominant_keys(samples: Sequence[Sample], keys: GroupKeys) -> set[str]:
    """Return the keys that cover more than `_MAX_CLASS_FRACTION` of any class."""
    labels = [sample.label for sample in samples]
    class_sizes = Counter(labels)
    counts = Counter(zip(keys, labels, strict=True))
    return {
        key
        for (key, label), count in counts.items()
        if key and count > _MAX_CLASS_FRACTION * class_sizes[label]
    }


def _has_restarted_counters(samples: Sequence[Sample], keys: GroupKeys) -> bool:
    """Return whether all keys are counters, and every given split has the same first numbers."""
    numbers_by_split = defaultdict(set)
    for sample, key in zip(samples, keys, strict=True):
        if not key:
            continue
        match = _COUNTER.fullmatch(key)
        if match is None:
            return False
        numbers_by_split[sample.part].add(int(match[1]))
    if len(numbers_by_split) < 2:
        return False
    sequences = [sorted(numbers) for numbers in numbers_by_split.values()]
    longest = max(sequences, key=len)
    return all(sequence == longest[: len(sequence)] for sequence in sequences)


def _separate_restarted_counters(
    samples: Sequence[Sample], keys: GroupKeys
) -> tuple[GroupKeys, list[str]]:
    """Prefix the keys with their split if the numbering restarts in each. Also return notes."""
    if not _has_restarted_counters(samples, keys):
        return keys, []
    prefixed_keys = [
        f"{sample.part} {key}" if key else None for sample, key in zip(samples, keys, strict=True)
    ]
    note = (
        "The numbering of individuals or clips restarts in each given split, so equal numbers were "
        "treated as unrelated. If they are the same individuals, set data.subject."
    )
    return prefixed_keys, [note]


def _list_candidate_directories(samples: Sequence[Sample]) -> list[list[str]]:
    """Return each sample's directory names that could be an individual's, in lower case.

    That excludes splits, batches, the sample's class, and names that occur in every path.
    """
    locations = [(get_directories(sample), sample.label) for sample in samples]
    separated_paths = separate_split_directories(path for path, _ in locations)
    names_by_path = {
        path: [name.casefold() for name in separated.directories]
        for path, separated in separated_paths.items()
    }
    common_names = set.intersection(*map(set, names_by_path.values()))
    candidates = {}
    for path, label in set(locations):
        names = names_by_path[path].copy()
        if label.casefold() in names:
            names.remove(label.casefold())  # only once: `happy/happy/` has an individual, Happy
        names = [remove_label(name, label) or name for name in names if name not in common_names]
        candidates[path, label] = [name for name in names if not is_batch_name(name)]
    return [candidates[location] for location in locations]


def _are_individuals(samples: Sequence[Sample], keys: GroupKeys) -> bool:
    """Return whether the directory names in `keys` are numbered individuals, or allow a split."""
    names = set(filter(None, keys))
    if all(map(is_numbered_individual, names)):
        return True
    dominant_keys = _find_dominant_keys(samples, keys)
    if len(names) >= _MIN_GROUP_COUNT:
        return dominant_keys != names  # if equal, each class has one directory
    group_count = len(names) + keys.count(None)
    return group_count >= _MIN_GROUP_COUNT and not dominant_keys


def _set_subjects(samples: list[Sample], keys: GroupKeys) -> tuple[list[Sample], list[str]]:
    note = (
        f"Directory names were read as individuals: {_summarize_keys(keys)}. The images of "
        f"each stay in one split. {OPT_OUT_HINT}"
    )
    keys, counter_notes = _separate_restarted_counters(samples, keys)
    samples = [replace(sample, subject=key) for sample, key in zip(samples, keys, strict=True)]
    return samples, [note, *counter_notes]


def _infer_subjects(samples: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Take the subjects from the outermost directory level that names individuals."""
    candidates = _list_candidate_directories(samples)
    notes: list[str] = []
    for level in range(max(map(len, candidates))):
        keys = [parse_identifier(path[level]) if level < len(path) else None for path in candidates]
        names = set(filter(None, keys))
        if not names or are_period_names(names):
            continue
        if sum(map(is_expression_name, names)) > len(names) / 2:
            continue  # class directories, for which a table has different labels
        if _are_individuals(samples, keys):
            return _set_subjects(samples, keys)
        if not notes:
            notes.append(
                f"Directory names were read as batches, since a split needs {_MIN_GROUP_COUNT} "
                f"individuals across the classes: {_summarize_keys(keys)}. If each is one "
                "individual, the scores apply only to those individuals."
            )
    return samples, notes


def _get_stem(sample: Sample) -> str:
    """Return the file's stem in lower case, without the hash that a Roboflow export appends."""
    file_name = sample.path.rpartition("/")[2]
    stem = remove_suffix(file_name).casefold()
    return _ROBOFLOW_SUFFIX.sub("", stem)


def split_frame_number(sample: Sample) -> tuple[str, int] | None:
    """Return the file's stem without its label and frame number, and that number.

    The frame number follows the word `frame`, or else ends the stem. Without one, return None.
    """
    stem = remove_label(_get_stem(sample), sample.label)
    match = _FRAME_NUMBER.search(stem) or _FINAL_NUMBER.search(stem)
    if match is None:
        return None
    start, end = match.span(1)
    return f"{stem[:start]} {stem[end:]}", int(match[1])


def _parse_file_name_key(sample: Sample) -> _FileNameKey:
    if match := _NUMBERED_INDIVIDUAL.search(_get_stem(sample)):
        word, number = filter(None, match.groups())
        return _FileNameKey(f"{word}_{int(number)}", is_explicit=True)
    numbered_stem = split_frame_number(sample)
    if numbered_stem is None:
        return _FileNameKey(None)
    prefix, _ = numbered_stem
    key = parse_identifier(remove_batch_words(prefix))
    if not key or not _CLIP_WORD.sub("", key).strip("_"):
        return _FileNameKey(None)  # `img_12` and `video_12` have only a counter
    is_explicit = "frame" in prefix or bool(_CLIP_WORD.search(prefix))
    return _FileNameKey(key, is_explicit)


def _find_file_name_keys(samples: Sequence[Sample]) -> GroupKeys:
    """Return the keys that repeat. A plain prefix counts only if there are many such prefixes."""
    parsed_keys = [_parse_file_name_key(sample) for sample in samples]
    keys = [parsed.key for parsed in parsed_keys]
    key_counts = Counter(keys)
    repeated_keys = {key for key, count in key_counts.items() if key and count > 1}
    accepted_keys = repeated_keys & {parsed.key for parsed in parsed_keys if parsed.is_explicit}
    # A prefix on most of a class is a naming convention.
    prefixes = repeated_keys - accepted_keys - _find_dominant_keys(samples, keys)
    file_count = sum(key_counts[prefix] for prefix in prefixes)
    if len(prefixes) >= _MIN_GROUP_COUNT and file_count >= _MIN_PREFIX_COVERAGE * len(samples):
        accepted_keys |= prefixes
    return [key if key in accepted_keys else None for key in keys]


def _infer_clips(samples: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Group by file name the samples that have neither a subject nor a group."""
    indices = [
        index for index, sample in enumerate(samples) if not (sample.subject or sample.group)
    ]
    ungrouped_samples = [samples[index] for index in indices]
    keys = _find_file_name_keys(ungrouped_samples)
    if not any(keys):
        return samples, []
    note = (
        f"File names were read as clips or individuals: {_summarize_keys(keys)}. The images of "
        f"each stay in one split. {OPT_OUT_HINT}"
    )
    keys, counter_notes = _separate_restarted_counters(ungrouped_samples, keys)
    grouped_samples = list(samples)
    for index, key in zip(indices, keys, strict=True):
        group = f"file name {key}" if key else None
        grouped_samples[index] = replace(samples[index], group=group)
    return grouped_samples, [note, *counter_notes]


def _infer_originals(samples: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Link the files that Roboflow made from one image. They differ only in a hash.

    The label is part of the key, since each class may have had its own `1.jpg`.
    """
    names = [parse_roboflow_name(sample.path) for sample in samples]
    keys = [name and f"{sample.label}/{name}" for sample, name in zip(samples, names, strict=True)]
    files_by_key = defaultdict(set)
    for sample, key in zip(samples, keys, strict=True):
        if key:
            files_by_key[key].add(remove_face_number(sample.path))
    keys = [key if key and len(files_by_key[key]) > 1 else None for key in keys]
    if not any(keys):
        return samples, []
    note = (
        f"Roboflow's file names show augmented copies of these images: {_summarize_keys(keys)}. "
        f"The copies of each stay in one split. {OPT_OUT_HINT}"
    )
    samples = [replace(sample, original=key) for sample, key in zip(samples, keys, strict=True)]
    return samples, [note]


def infer_groups(samples: list[Sample]) -> tuple[list[Sample], list[str]]:
    """Set the subjects, groups and originals that the paths imply.

    Subjects are inferred only if no sample has one.

    Returns:
        The samples, and notes for the user on what was inferred.
    """
    subject_notes: list[str] = []
    if not any(sample.subject for sample in samples):
        samples, subject_notes = _infer_subjects(samples)
    samples, clip_notes = _infer_clips(samples)
    samples, copy_notes = _infer_originals(samples)
    return samples, subject_notes + clip_notes + copy_notes
