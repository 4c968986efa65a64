"""Audits a dataset, and writes a report and an editable table of groups to train from."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from fer_lab.components import build_component
from fer_lab.data.cache import Cache
from fer_lab.data.crop_selection import select_crop
from fer_lab.data.dataset_index import index_dataset
from fer_lab.data.detections import detect_faces
from fer_lab.data.samples import Dataset, Sample, Store
from fer_lab.errors import MissingWeightsError, OutputConflictError
from fer_lab.evaluation.audit import Audit
from fer_lab.execution import LocalExecutor
from fer_lab.faces.boxes import Box, InputSpec
from fer_lab.faces.crop import Crop, FaceDetector, WholeFrame
from fer_lab.faces.detectors import AutoCrop
from fer_lab.io.files import hash_value, write_json
from fer_lab.io.ownership import OutputDirectory
from fer_lab.io.tables import write_table
from fer_lab.pipeline.config import DEFAULT_MIN_FACE_FRACTION
from fer_lab.progress import Progress
from fer_lab.types import ImageArray, IntArray, PositiveInt
from fer_lab.validation import ConfigNode, build_settings

AUDIT_FILE = "audit.json"
_COPIED_IMAGES = "pictures"
_THUMBNAIL_SPEC = InputSpec(96, colour=True)


@dataclass(frozen=True)
class AuditSettings:
    out: Path
    workers: PositiveInt | None = None
    cache: Path | None = None


@dataclass(frozen=True)
class AuditOutput:
    """What an audit shows, and where it wrote its table.

    Attributes:
        class_table: Image counts by class, with the header first.
        groups_table: A CSV file that `data=table` reads.
        crop_overrides: The settings with which to train from `groups_table`.
    """

    headline: str
    findings: list[str]
    class_table: list[list[str]]
    groups_table: Path
    crop_overrides: list[str]


def open_output_directory(out: Path) -> OutputDirectory:
    """Check that an audit in `out` would overwrite nothing but an earlier one."""
    from fer_lab.reporting.audit_page import OUTPUT_PATTERNS

    if not (out / AUDIT_FILE).exists() and any(out.glob("[!.]*")):
        raise OutputConflictError(f"out: {out} holds other files. Choose a new or empty directory.")
    outputs = OutputDirectory(out, "audit")
    outputs.require_patterns_replaceable([AUDIT_FILE, *OUTPUT_PATTERNS])
    return outputs


def _select_detector(
    dataset: Dataset, crop: Crop, store: Store, progress: Progress
) -> tuple[FaceDetector, str]:
    """Also return the setting to train with. Under `crop=auto`, weights may be unavailable."""
    try:
        selection = select_crop(dataset, crop, store)
        detector = selection.crop.create_detector(store.weights)
    except MissingWeightsError as error:
        if not isinstance(crop, AutoCrop):
            raise
        progress.log_message(f"Faces were not looked for. {error}")
        return WholeFrame(), "crop=none"
    if description := selection.describe():
        progress.log_message(description)
    if selection.cropped:
        return detector, "data.cropped=true"
    return detector, f"crop={detector.signature['detector']}"


def _link_image(sample: Sample, digest: str, out: Path, staging: Path, cache: Path) -> str:
    """Return the image's path relative to `out`. Without a permanent file, it is saved."""
    source = sample.source
    if isinstance(source, Path) and not (source.is_relative_to(cache) and source.is_file()):
        return os.path.relpath(source, out)
    (staging / _COPIED_IMAGES).mkdir(exist_ok=True)
    # Named by content, so that a later audit changes no image that an edited table points at.
    stem = f"{_COPIED_IMAGES}/{hash_value([digest, sample.path])[:20]}"
    if isinstance(source, Path):
        shutil.copyfile(source, staging / f"{stem}{source.suffix}")
        return f"{stem}{source.suffix}"
    Image.fromarray(source).save(staging / f"{stem}.bmp", "BMP")
    return f"{stem}.bmp"


def _iter_table_rows(
    audit: Audit, out: Path, staging: Path, cache: Path
) -> Iterator[dict[str, object]]:
    """Yield a row per image, with the members of a group adjacent."""
    dataset = audit.dataset
    remarks = audit.collect_sample_notes()
    has_boxes = any(sample.box for sample in dataset.samples)
    for index in np.argsort(audit.index.groups, kind="stable").tolist():
        sample = dataset.samples[index]
        row: dict[str, object] = {
            "path": sample.path,
            "label": sample.label,
            "group": int(audit.index.groups[index]),
            "subject": sample.subject or "",
            "split": sample.part or "",
            "note": remarks.get(index, ""),
        }
        if has_boxes:
            row |= dict(zip(Box._fields, sample.box or [""] * 4, strict=True))
        row |= {name: values[index] for name, values in dataset.attributes.items()}
        row["file"] = _link_image(sample, dataset.digests[index], out, staging, cache)
        yield row


def _choose_table_path(outputs: OutputDirectory) -> Path:
    """Return `groups.csv`, or the first numbered alternative that holds no edits."""
    names = (f"groups-{number}.csv" if number > 1 else "groups.csv" for number in count(1))
    return next(filter(outputs.is_replaceable, (outputs.path / name for name in names)))


def _write_outputs(
    audit: Audit, findings: list[str], outputs: OutputDirectory, store: Store, cache: Cache
) -> Path:
    """Return the path of the table of groups."""
    from fer_lab.reporting.audit_page import write_audit_report

    whole_frames = detect_faces(audit.dataset, WholeFrame(), replace(cache, progress=Progress()))

    def make_thumbnails(indices: IntArray) -> ImageArray:
        thumbnails, _ = whole_frames.crop_images(indices, _THUMBNAIL_SPEC)
        return thumbnails

    table = _choose_table_path(outputs)
    with outputs.stage_files(pruned=["figures"]) as staging:
        write_json(staging / AUDIT_FILE, audit.to_json())
        rows = _iter_table_rows(audit, outputs.path.resolve(), staging, store.cache)
        write_table(staging / table.name, rows)
        write_audit_report(audit, make_thumbnails, staging, findings)
    return table


def run_audit(
    config: ConfigNode, load_dataset: Callable[[Store], Dataset], progress: Progress
) -> AuditOutput:
    """Audit a dataset under `config`, the resolved configs/audit.yaml.

    `load_dataset` is called once the settings and the output directory have been checked.
    """
    from fer_lab.reporting.audit_page import format_headline, make_class_table

    values = {key: config[key] for key in ("out", "workers", "cache")}
    settings = build_settings(AuditSettings, values)
    store = Store.from_environment(settings.cache)
    crop = build_component(config["crop"], "crop")
    outputs = open_output_directory(settings.out.expanduser())
    dataset = load_dataset(store)
    dataset.validate_class_count()
    detector, crop_override = _select_detector(dataset, crop, store, progress)
    with closing(LocalExecutor().start(settings.workers)) as workers:
        cache = Cache(store.cache, workers, progress)
        index = index_dataset(dataset, cache)
        found = detect_faces(dataset, detector, cache).found
        audit = Audit(dataset, index, detector.signature["detector"], found)
        findings = [*audit.warnings.values(), *dataset.notes, *index.notes]
        if not dataset.subjects_known:
            findings.append(
                "Subjects are unknown. data.subject, or the table's column, names them."
            )
        table = _write_outputs(audit, findings, outputs, store, cache)
    crop_overrides = [crop_override]
    if 1 - len(audit.misses) / max(len(index.readable_indices), 1) < DEFAULT_MIN_FACE_FRACTION:
        _, automatic_override = _select_detector(dataset, AutoCrop(), store, progress)
        if automatic_override == crop_override:
            crop_overrides.append("crop.on_miss=whole")
        else:
            crop_overrides = [automatic_override]
    return AuditOutput(
        format_headline(audit), findings, make_class_table(audit), table, crop_overrides
    )
