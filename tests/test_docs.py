"""The docs' commands run as they are written, at `smoke`, and their links resolve."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT, finish_command, run_command
from nbclient import NotebookClient
from tiny_backbone import write_backbone

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# Hardware, other machines, or a test of their own: test_robot.py and test_studies.py.
EXCLUDED_COMMANDS = re.compile(
    r"gpus=|benchmark.py population|HOST|launcher=slurm|input=0|\.robot|stand_in|reproduce.py all"
)
MEASUREMENTS = ("results", "claims")


def list_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    selected = (
        line for line in lines if line.startswith("python ") and not EXCLUDED_COMMANDS.search(line)
    )
    return [shlex.split(line, comments=True)[1:] for line in selected]


def write_listed_files(page):
    listed = re.findall(r"`(mine/\S+)`:\n\n```\w+\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    for name, text in listed:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def copy_images(source, name, selection):
    for label in source.iterdir():
        Path(name, label.name).mkdir(parents=True)
        for image in sorted(label.iterdir())[selection]:
            shutil.copy(image, Path(name, label.name))


def create_input(name, real):
    """Create an input that the docs assume the reader has."""
    if Path(name).exists():
        return
    if name in ("my_dogs", "more_dogs", "photos"):
        shutil.copytree(real("weights"), "store/weights", dirs_exist_ok=True)
        selection = slice(30) if name == "my_dogs" else slice(30, 33)
        copy_images(real("dog_emotion"), name, selection)
    elif name == "faces":
        copy_images(real("genki"), name, slice(30))
    elif name == "clip.mp4":
        shutil.copy(real("video/no_face.mp4"), name)
    elif name == "labels.csv":
        create_input("my_dogs", real)
        rows = (f"{image},{image.parent.name}\n" for image in Path("my_dogs").glob("*/*"))
        Path(name).write_text("path,label\n" + "".join(rows))
    elif name == "archive.zip":
        create_input("my_dogs", real)
        shutil.make_archive("archive", "zip", ".", "my_dogs")
    elif name == "RUN":
        create_input("my_dogs", real)
        run_command("data=folder", "data.root=my_dogs", "optimizer=none", "scale=smoke", "out=RUN")


def add_smoke_scale(arguments):
    if arguments[0] == "scripts/reproduce.py":
        return [str(ROOT / arguments[0]), *arguments[1:], "scale=smoke", "seeds=1"]
    if arguments[1] != "fer_lab.run":
        return arguments
    if "experiment=best" in arguments:
        pytest.importorskip("keras_hub")
        if not Path("backbone").exists():
            write_backbone(Path("backbone"))
        return [*arguments, "scale=smoke", "model.backbone=backbone"]
    return [*arguments, "scale=smoke"]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if list_commands(p) and p not in MEASUREMENTS])
def test_page_commands_run_in_order(page, real, monkeypatch):
    monkeypatch.setenv("FER_LAB_DATA", "store")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_listed_files(page)
    for arguments in list_commands(page):
        settings = dict(item.split("=", 1) for item in arguments if "=" in item)
        for key in ("data.root", "input", "run", "dogs", "faces"):
            create_input(settings.get(key, "."), real)
        process = subprocess.Popen(
            [sys.executable, *add_smoke_scale(arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        finish_command(process, seconds=900)
        for key in settings.keys() & {"out", "annotated", "plot"}:
            assert Path(settings[key]).exists()


@pytest.mark.slow
def test_tutorial_notebook_runs():
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    NotebookClient(notebook, timeout=400).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = [output.data["text/html"] for output in outputs if "data" in output]
    _, run_summary, trial_table, comparison = pages
    assert "Test accuracy" in run_summary and "param_" in trial_table and "random" in comparison
    assert outputs[-1].text.count(" ok ") == 3
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert not [output for output in outputs if "\x1b" in output.get("text", "")]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", item).lower().replace(" ", "-") for item in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_resolve(page):
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)[)"]', page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link
