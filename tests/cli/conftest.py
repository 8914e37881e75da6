import pytest

from tests.support import ROOT
from tgl_lightgcn import Interactions, Recommender
from tgl_lightgcn.cli import main
from tgl_lightgcn.datasets import Synthetic


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """A small model with awkward ids, in the newest format, which opens quickest."""
    path = tmp_path_factory.mktemp("stored") / "model"
    Recommender.load(ROOT / "tests/stored/recommender-v1.safetensors").save(path)
    return str(path)


@pytest.fixture(scope="session")
def logs():
    data = Synthetic(120, 96, 1440)[0]
    return {
        name: Interactions.from_hetero_data(data, test=test).to_frame().to_csv(index=False)
        for name, test in (("log.csv", False), ("test.csv", True))
    }


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, logs, stored):
    """Runs a command in a folder that holds log.csv, and gives its status and both outputs."""
    monkeypatch.chdir(tmp_path)
    for name, text in logs.items():
        (tmp_path / name).write_bytes(text.encode())

    def run(command):
        try:
            status = main([stored if word == "STORED" else word for word in command.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
