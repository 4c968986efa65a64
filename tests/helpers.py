import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import hydra
import numpy as np
from PIL import Image

from fer_lab.cli.config import read_settings, resolve_config
from fer_lab.execution import InlineWorkers
from fer_lab.pipeline.experiment import run_plan
from fer_lab.pipeline.plan import make_plan
from fer_lab.progress import Progress

ROOT = Path(__file__).parents[1]
PLUG_INS = ROOT / "tests" / "plug_ins"
TOY = ["model=neighbours", "scale=smoke"]


def compose_config(*overrides, name="config"):
    with hydra.initialize_config_module("fer_lab.configs", version_base="1.3"):
        return resolve_config(hydra.compose(name, [f"hydra.searchpath=['{PLUG_INS}']", *overrides]))


def plan_run(*overrides):
    settings = read_settings(compose_config(*overrides))
    return make_plan(settings, settings.read_dataset())


def run_inline(*overrides):
    """Run an experiment in this process, and return its directory."""
    plan = plan_run(*overrides)
    run_plan(plan, InlineWorkers, Progress())
    return plan.directory


def start_command(*arguments, module="run", plug_ins=PLUG_INS, **options):
    """Start a command as a user would, in a new process session."""
    flags = ["--config-dir", plug_ins] if plug_ins else []
    return subprocess.Popen(
        [sys.executable, "-m", f"fer_lab.{module}", *map(str, [*flags, *arguments])],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def finish_command(process, status=0, seconds=400):
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def run_command(*arguments, status=0, **options):
    return finish_command(start_command(*arguments, **options), status)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {seconds} s"
        time.sleep(0.01)


def count_lines(path):
    return path.read_bytes().count(b"\n") if os.path.exists(path) else 0


def read_outcome(directory):
    """Return the results that must not depend on workers or interruptions."""
    trials = [json.loads(line) for line in (directory / "trials.jsonl").read_text().splitlines()]
    files = {name: (directory / name).read_text() for name in ("metrics.json", "predictions.csv")}
    return [trial | {"seconds": None} for trial in trials], files


def rotate_clockwise(image, degrees):
    return np.asarray(Image.fromarray(image).rotate(-degrees, Image.BILINEAR))


def draw_scene(seed, size=(240, 320)):
    """Return an image with detail at every scale, like a photograph."""
    rng = np.random.default_rng(seed)
    layers = [rng.normal(0, 22, (n, n, 3 if n < 12 else 1)) for n in (3, 8, 20, 45, 90)]
    layers = [cv2.resize(x, size[::-1], interpolation=cv2.INTER_CUBIC) for x in layers]
    image = sum(map(np.atleast_3d, layers)) + rng.uniform(70, 180, 3)
    return image.clip(0, 255).astype(np.uint8)


def write_clip(path, images, fps):
    codec = cv2.VideoWriter_fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), codec, fps, images[0].shape[1::-1])
    for image in images:
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    writer.release()
    return path
