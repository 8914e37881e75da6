import pytest

from tests.support import ROOT
from tgl_lightgcn import Interactions
from tgl_lightgcn.cli import main
from tgl_lightgcn.datasets import Synthetic

STORED = ROOT / "tests/stored/recommender-v1.safetensors"


@pytest.fixture(scope="session")
def logs():
    data = Synthetic(240, 180, 3600)[0]
    return {
        name: Interactions.from_hetero_data(data, test=test).to_frame().to_csv(index=False)
        for name, test in (("log.csv", False), ("test.csv", True))
    }


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, logs):
    """Runs a command in a folder that holds log.csv, and gives its status and both outputs."""
    monkeypatch.chdir(tmp_path)
    for name, text in logs.items():
        (tmp_path / name).write_bytes(text.encode())

    def run(command):
        try:
            status = main([str(STORED) if word == "STORED" else word for word in command.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
