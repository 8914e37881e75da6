"""What users install, outside the checkout and with no constraints file.

Only ``make test-wheel`` runs these tests, as they need the package index.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, python
from tests.test_docs import blocks, write_logs

pytestmark = pytest.mark.wheel
# These need a network or minutes, or never end.
NOT_RUN = {"--dataset", "--seconds", "serve"}


class Environment:
    """A new virtual environment with these packages."""

    def __init__(self, folder, *packages):
        subprocess.check_call([sys.executable, "-m", "venv", folder])
        self.scripts = folder / ("Scripts" if os.name == "nt" else "bin")
        self.install(*packages)

    def install(self, *arguments):
        self.run(self.scripts, "python", "-m", "pip", "install", "--no-compile", *arguments)

    def run(self, folder, program, *arguments):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.scripts / program, *arguments]
        return subprocess.check_output(command, cwd=folder, env=clean, text=True)

    def recommend(self, folder):
        arguments = "recommend", "model", "--user", "1", "--json"
        return [row["item"] for row in json.loads(self.run(folder, "tgl-lightgcn", *arguments))]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "build", "--outdir", folder, ROOT)  # the sdist, then the wheel from it
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def full(wheel, tmp_path_factory):
    """One environment for every test, as torch takes minutes to install."""
    return Environment(tmp_path_factory.mktemp("full"), wheel)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_works(source, wheel, full, data, tmp_path):
    url = wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}"
    full.install("--force-reinstall", "--no-deps", url)
    home = Path(full.run(tmp_path, "python", "-c", "import tgl_lightgcn as t; print(t.__file__)"))
    assert full.scripts.parent in home.parents and home.with_name("py.typed").exists()

    write_logs(data, tmp_path)
    readme = blocks(ROOT / "README.md")
    snippets = [code for kind, code in readme if kind == "python"]
    lines = re.findall(r"^tgl-lightgcn (.*)", "".join(code for _, code in readme), re.MULTILINE)
    commands = [shlex.split(line, comments=True) for line in lines]
    commands = [command for command in commands if NOT_RUN.isdisjoint(command)]
    assert snippets and commands
    full.run(tmp_path, "python", "-c", "".join(snippets))
    for command in commands:
        full.run(tmp_path, "tgl-lightgcn", *command)


def test_a_model_is_served_where_torch_is_not_installed(wheel, full, data, tmp_path):
    write_logs(data, tmp_path)
    full.run(tmp_path, "tgl-lightgcn", "train", "ratings.csv", "--out", "model")
    small = Environment(tmp_path / "small", "numpy", "pandas", "safetensors")
    small.install("--no-deps", wheel)
    assert len(expected := full.recommend(tmp_path)) == 10
    assert small.recommend(tmp_path) == expected
