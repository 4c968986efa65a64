import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from helpers import ROOT


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    directories = (
        path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/__init__.py")
    )
    assert set(listed) == {
        "fer_lab.configs",
        *(".".join(directory.parts) for directory in directories),
    }


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_copy_runs_from_any_directory(tmp_path, source):
    def call(*arguments, **options):
        return subprocess.check_output(
            [sys.executable, *arguments], text=True, timeout=400, **options
        )

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "results")
        call("-m", "build", "--outdir", "dist", shutil.copytree(ROOT, "copy", ignore=ignored))
        [requirement] = (tmp_path / "dist").glob("*.whl")
    call("-m", "pip", "install", "--no-deps", "--target", "site", requirement)
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in call(
        "-c", "import fer_lab.configs as c; print(c.__file__)", **installed
    )
    call("-m", "fer_lab.run", "experiment=iwoa_cnn_dogs", "scale=smoke", "out=run", **installed)
    assert (tmp_path / "run/report.html").exists()
