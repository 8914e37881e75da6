"""What users install. Only ``make test-wheel`` runs it, as it needs the package index."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, python
from tests.test_docs import blocks, write_ratings


@pytest.mark.wheel
def test_the_wheel_works_in_a_new_environment(data, tmp_path):
    def run(program, *arguments):
        command = [tmp_path / "env/bin" / program, *arguments]
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=tmp_path, env=clean, text=True)

    python("-m", "build", "--outdir", tmp_path, ROOT)  # the sdist, then the wheel from it
    subprocess.check_call([sys.executable, "-m", "venv", tmp_path / "env"])
    run("pip", "install", "-c", ROOT / "constraints.txt", *tmp_path.glob("*.whl"))
    assert list(tmp_path.glob("env/lib/*/site-packages/tgl_lightgcn/py.typed"))
    write_ratings(data, tmp_path)
    run(
        "python",
        "-c",
        "".join(code for kind, code in blocks(ROOT / "README.md") if kind == "python"),
    )
    run("tgl-lightgcn", "train", "ratings.csv", "--out", "model")
    assert len(json.loads(run("tgl-lightgcn", "recommend", "model", "--user", "1", "--json"))) == 10
