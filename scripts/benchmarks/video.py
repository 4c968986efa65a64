"""Frames per second and peak memory of `predict` on a clip, and the label changes in its table."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from fer_lab.cli.errors import suppress_native_stderr
from fer_lab.data.samples import Store
from fer_lab.faces.video import read_frames
from fer_lab.inference.batch import predict_sources
from fer_lab.inference.config import PredictSettings
from fer_lab.inference.predictor import load
from fer_lab.inference.video.writer import VideoWriter
from fer_lab.io.tables import read_table
from fer_lab.progress import Progress

_DEFAULT_CLIP = "video/crying_then_smiling.mp4"
_RSS_UNITS_PER_MB = 10**6 if sys.platform == "darwin" else 10**6 / 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", type=Path, required=True, help="a finished run")
    parser.add_argument("--clip", type=Path, help=f"default: {_DEFAULT_CLIP} in FER_LAB_DATA")
    parser.add_argument("--repeats", type=int, default=5, help="copies in the longer clip")
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--faces", choices=("all", "largest"), default="all")


def _write_repeated_clip(clip: Path, repeat_count: int, path: Path) -> None:
    end_seconds = 0.0
    with closing(VideoWriter(path)) as video:
        for _ in range(repeat_count):
            offset = end_seconds
            for frame in read_frames(clip):
                end_seconds = offset + frame.end_seconds
                video.write_frame(frame.pixels, offset + frame.seconds, end_seconds)


def _count_label_changes(rows: list[dict[str, str]], column: str) -> int:
    labels_by_track = defaultdict(list)
    for row in rows:
        labels_by_track[row["track"]].append(row[column])
    pairs = (pair for labels in labels_by_track.values() for pair in pairwise(labels))
    return sum(first != second for first, second in pairs)


def _measure_prediction(settings: PredictSettings) -> dict[str, Any]:
    """Time everything after loading the model. The process must be new, for its peak memory."""
    load_start = time.perf_counter()
    with suppress_native_stderr():
        predictor = load(settings.run)
    start, cpu_start = time.perf_counter(), time.process_time()
    predict_sources(predictor, settings.list_sources(), settings, Progress())
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _RSS_UNITS_PER_MB
    rows = read_table(settings.out)
    frame_count = len({row["frame"] for row in rows})
    return {
        "frames": frame_count,
        "load_seconds": round(start - load_start, 1),
        "frames_per_second": round(frame_count / seconds, 1),
        "cpu_ms_per_frame": round(1000 * cpu_seconds / frame_count, 1),
        "peak_memory_mb": round(peak_memory),
        "tracks": len({row["track"] for row in rows} - {""}),
        "label_changes": _count_label_changes(rows, "predicted"),
        "smoothed_label_changes": _count_label_changes(rows, "smoothed"),
    }


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    clip = arguments.clip or Store.from_environment().root / _DEFAULT_CLIP
    context = multiprocessing.get_context("spawn")
    results = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        clips = {1: clip}
        if arguments.repeats > 1:
            clips[arguments.repeats] = directory / "repeated.mp4"
            _write_repeated_clip(clip, arguments.repeats, clips[arguments.repeats])
        defaults = PredictSettings(
            arguments.run, clip, directory / "out.csv", arguments.faces, stride=arguments.stride
        )
        for annotated, repeat_count in product((None, directory / "marked.mp4"), clips):
            settings = replace(defaults, input=clips[repeat_count], annotated=annotated)
            with ProcessPoolExecutor(1, context) as pool:
                result = pool.submit(_measure_prediction, settings).result()
            results.append({"repeats": repeat_count, "annotated": bool(annotated), **result})
            print(", ".join(f"{key}={value}" for key, value in results[-1].items()), flush=True)
    return {"clip": clip.name, "results": results}
