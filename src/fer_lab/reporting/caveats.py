"""The caveats that qualify a run's score, wherever that score is shown."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fer_lab.runs.directory import RunDirectory
from fer_lab.runs.extension import read_history
from fer_lab.runs.schemas import REFERENCE_MODELS, FoldResult, Metrics
from fer_lab.search.trial import TrialStatus

BASELINE_DESCRIPTIONS = {"defaults": "the untuned defaults", "centre": "the search space's centre"}

_MIN_TEST_GROUPS = 20
# By a manifest's `trained_on`, how the model that replaces a rejected refit was trained.
_FALLBACK_DESCRIPTIONS = {
    "train": "without the validation images",
    "inner fold": "without the images of the first inner fold",
}
# `metrics.json` stores data notes as text, so their tags are derived from how they begin.
_TAGS_BY_NOTE_PREFIX = {"Shortcut:": "shortcut", "The classes are unbalanced": "imbalanced"}
_NUMBER_PATTERN = re.compile(r"\d[\d.,]*")


class Caveat(NamedTuple):
    """`tag` fits in a table cell, and is empty if `text` only gives context."""

    tag: str
    text: str


def _list_split_caveats(metrics: Metrics) -> Iterator[Caveat]:
    data = metrics["data"]
    test = metrics["test"]
    if metrics["protocol"] == "paper":
        yield Caveat(
            "validation leaks",
            "protocol=paper splits validation images at random, so copies or subjects of training "
            "images inflate the validation score. That score is comparable with the paper's, and "
            "the test score is the unbiased one.",
        )
    if test and test["groups"] < _MIN_TEST_GROUPS:
        yield Caveat(
            "small test split",
            f"The test split holds only {test['images']:,} image(s) in {test['groups']} "
            "independent group(s), so quote the interval with the score.",
        )
    if test and test["face_found"] < 1:
        detection_rate = f"A face was found in {test['face_found']:.1%} of the test images"
        if data["on_miss"] == "skip":
            yield Caveat("detected faces only", f"{detection_rate}; the scores cover those only.")
        else:
            yield Caveat("", f"{detection_rate}; the rest were scored uncropped.")
    if not data["subjects_known"]:
        yield Caveat(
            "subjects unknown",
            "Detected copies were kept in one split, but subjects are unknown, so one individual "
            "may be in several splits. data.subject names them.",
        )


def _list_saved_sources(metrics: Metrics) -> list[str]:
    """Return the source of the run's saved model, or of each outer fold's. It may be "ensemble"."""
    results: Sequence[Metrics | FoldResult] = metrics.get("folds", [metrics])
    return [
        "ensemble" if "ensemble" in result else result["best"]["source"]
        for result in results
        if result["best"]
    ]


def _list_search_caveats(metrics: Metrics) -> Iterator[Caveat]:
    search = metrics["search"]
    if lost_count := search["lost"]:
        yield Caveat(
            "lost trials",
            f"{lost_count} trial(s) were lost to an out-of-memory error, a timeout or a dead "
            f"worker, of {search['evaluations']} and the baselines. Resuming the run retries them.",
        )
    if failed_count := search["statuses"].get(TrialStatus.FAILED):
        yield Caveat(
            "failed trials",
            f"{failed_count} of {search['evaluations']} trials failed with an error. "
            "trials.jsonl has the reasons.",
        )
    if restarted_at := search["restarted_at"]:
        yield Caveat(
            "extended",
            f"The run was extended to a larger budget after {restarted_at} trials. The optimizer's "
            "schedule depends on the budget, so it restarted from the best of those, and the "
            "trials differ from an unbroken run's. fresh=true gives that run.",
        )
    sources = _list_saved_sources(metrics)
    for name, description in BASELINE_DESCRIPTIONS.items():
        if win_count := sources.count(name):
            scope = f" in {win_count} of {len(sources)} folds" if "folds" in metrics else ""
            margin = (
                " by more than chance" if name == "defaults" and search["kept_defaults"] else ""
            )
            yield Caveat(
                "a baseline won",
                f"No trial beat {description} on validation{margin}{scope}, so the saved model is "
                "that baseline.",
            )
    if search["equal_priors"]:
        yield Caveat(
            "equal class priors",
            "The model gives every class an equal prior, so that it predicts the rare ones too, at "
            "a cost in plain accuracy. search.metric=accuracy turns this off.",
        )


def _list_rejected_refits(
    directory: RunDirectory, subset_size: int | None, scope: str = ""
) -> Iterator[Caveat]:
    """Yield a caveat for each rejected refit in `directory`. `scope` names its fold, if any."""
    for model_name in ("best", *REFERENCE_MODELS):
        if not directory.get_model_path(model_name).exists():
            continue
        manifest = directory.read_manifest(model_name)
        fallback = _FALLBACK_DESCRIPTIONS.get(manifest["trained_on"] or "")
        if fallback is None or not manifest["note"]:
            continue
        if subset_size:
            fallback = f"on at most {subset_size:,} images (search.subset), {fallback}"
        winner = "a member of the ensemble" if "members" in manifest else "the winner"
        model = BASELINE_DESCRIPTIONS.get(model_name, winner)
        yield Caveat(
            "refit rejected" if model_name == "best" else "",
            f"The refit of {model}{scope} did worse than its trial ({manifest['note']}), so that "
            f"trial's model is kept, trained {fallback}.",
        )


def _list_refit_caveats(directory: RunDirectory, metrics: Metrics) -> Iterator[Caveat]:
    subset_size = metrics["search"]["subset"]
    if "folds" not in metrics:
        yield from _list_rejected_refits(directory, subset_size)
        return
    for fold in metrics["folds"]:
        fold_directory = directory.get_fold(fold["fold"])
        yield from _list_rejected_refits(fold_directory, subset_size, f" in fold {fold['fold']}")


def _list_test_reuse_caveats(directory: RunDirectory, metrics: Metrics) -> Iterator[Caveat]:
    if metrics["test"] and (count := read_history(directory).earlier_test_scores):
        yield Caveat(
            "test split reused",
            f"The test split had scored {count} earlier result(s) of this run when it was "
            "extended. If those scores decided that, this one is optimistic.",
        )


def _get_note_tag(note: str) -> str:
    for prefix, tag in _TAGS_BY_NOTE_PREFIX.items():
        if note.startswith(prefix):
            return tag
    return ""


def _list_data_caveats(metrics: Metrics) -> Iterator[Caveat]:
    if changes := metrics["model"]["scaled_down"]:
        yield Caveat("", f"These are not the published sizes; {changes}.")
    for note in metrics["data"]["notes"]:
        yield Caveat(_get_note_tag(note), note)


def list_caveats(directory: RunDirectory) -> list[Caveat]:
    """Return the caveats of a finished run: on its split, search, refits and data."""
    metrics = directory.read_metrics()
    return [
        *_list_split_caveats(metrics),
        *_list_search_caveats(metrics),
        *_list_test_reuse_caveats(directory, metrics),
        *_list_refit_caveats(directory, metrics),
        *_list_data_caveats(metrics),
    ]


def join_caveat_tags(directories: Sequence[RunDirectory]) -> str:
    """Return the distinct tags of the runs' caveats, separated by semicolons."""
    caveats = [caveat for directory in directories for caveat in list_caveats(directory)]
    return "; ".join(dict.fromkeys(caveat.tag for caveat in caveats if caveat.tag))


def merge_caveats(directories: Sequence[RunDirectory]) -> list[str]:
    """Return each caveat once, with the number of runs that have it.

    Caveats that differ only in their numbers count as one, and the first run's text is shown.
    """
    texts_by_template = defaultdict(list)
    for directory in directories:
        texts = [caveat.text for caveat in list_caveats(directory)]
        # A run counts once, even if several of its folds have the caveat.
        distinct_texts = {_NUMBER_PATTERN.sub("", text): text for text in texts}
        for template, text in distinct_texts.items():
            texts_by_template[template].append(text)
    if len(directories) == 1:
        return [variants[0] for variants in texts_by_template.values()]
    merged = []
    for variants in texts_by_template.values():
        qualifier = ", for example" if len(set(variants)) > 1 else ""
        merged.append(f"In {len(variants)} of {len(directories)} runs{qualifier}: {variants[0]}")
    return merged
