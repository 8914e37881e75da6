import runpy
import shutil
import sys
from functools import partial

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from tests.support import MACHINES, ROOT
from tgl_lightgcn import datasets, evaluate
from tgl_lightgcn.ranking import MostPopular


def run(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def resize_data(monkeypatch, size):
    monkeypatch.setattr(datasets, "Synthetic", partial(datasets.Synthetic, *size))


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("own_loop", (400, 300)),
        pytest.param("neighbour_sampling", (2000, 1200), marks=pytest.mark.sparse),
    ],
)
@pytest.mark.parametrize("machine", MACHINES)
def test_learns(name, size, machine, monkeypatch, capsys):
    resize_data(monkeypatch, size)
    popular = evaluate(MostPopular(size), run(name)["data"])["recall@20"]
    assert float(capsys.readouterr().out.split()[-1]) > 1.5 * popular


def test_side_data_gives_a_table(capsys):
    run("side_data")
    means = {
        line.split()[1]: float(line.split()[3]) for line in capsys.readouterr().out.splitlines()
    }
    assert len(means) == 5 and means["all"] > means["nothing"]


def test_link_prediction_beside_gae(monkeypatch, capsys):
    source = torch.randint(120, (500,))
    edges = torch.stack([source, source // 20 * 20 + (source + torch.randint(1, 20, (500,))) % 20])
    graph = Data(torch.eye(6).repeat_interleave(20, 0) + torch.rand(120, 6), to_undirected(edges))
    monkeypatch.setattr("torch_geometric.datasets.Planetoid", lambda root, name: [graph])
    monkeypatch.setattr(sys, "argv", [""])
    run("link_prediction")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert [row[0] for row in rows] == ["GAE", "LightGCN"]
    assert all(float(row[1]) > 0.7 for row in rows)


def test_migrating_changes_no_number(monkeypatch, capsys):
    resize_data(monkeypatch, (400, 300))
    run("migrate_from_pyg")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4


def test_one_epoch_on_the_real_gowalla(real_data, tmp_path, monkeypatch, capsys):
    shutil.copytree(real_data / "gowalla/raw", tmp_path / "gowalla/raw")
    arguments = ["gowalla", "--root", str(tmp_path), "--epochs", "1"]
    monkeypatch.setattr(sys, "argv", ["", *arguments])
    run("train_benchmark")
    assert float(capsys.readouterr().out.split()[1]) > 0.13
