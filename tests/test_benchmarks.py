"""The benchmarks run, and their peers do the same sums as we do. Nothing here judges a time."""

import json
import math
from argparse import Namespace
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from scipy.sparse import csr_matrix

from benchmarks import accuracy, amazon_part, composing, peers, results, scaling, serving, timing
from benchmarks.__main__ import PARTS
from benchmarks.data import both_ways
from benchmarks.shelves import ndcg
from benchmarks.study import plan, report
from benchmarks.study import run as study
from tests.support import (
    RATES,
    close,
    mirrored,
    normalized,
    polynomial,
    python,
    random_edges,
    same_gradients,
)
from tgl_lightgcn import LightGCN


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.sparse] * ("SparseTensor" in n)) for n in peers.PEERS],
)
def test_a_peer_computes_lightgcns_loss(data, name):
    table, rows = torch.nn.Parameter(torch.randn(420, 64)), torch.randperm(420)[:90].view(3, -1)
    a = normalized(mirrored(data[RATES].edge_index, None, 240, 180))
    user, positive, negative = polynomial(a, table, [0.25] * 4)[rows]
    l2 = 1e-4 if name.startswith("PyG") else 0.5e-4
    loss = F.softplus((user * (negative - positive)).sum(1)).mean()
    loss = loss + l2 * table[rows].square().sum() / 30
    same_gradients(peers.PEERS[name](table, both_ways(data))(rows), loss, [table])


def test_the_ranking_peer_gives_our_lists():
    seen, model = random_edges(50, 40, 300).unique(dim=1), LightGCN((50, 40), 8, 1)
    lists = serving._chunked(*model.get_embedding(seen).detach().split([50, 40]), seen, 16)
    assert torch.equal(torch.cat(lists), model.recommend(seen, k=20))


def test_the_peers_on_amazon_book_are_their_formulas():
    x = (torch.rand(20, 30) < 0.2).double()
    x[0], x[:, 0], everyone = 1, 1, torch.arange(20)
    inverse, rows = (x.T @ x + 3 * torch.eye(30)).inverse(), csr_matrix(x.numpy())
    unseen = x == 0
    close(amazon_part.ease(rows, 3)(everyone)[unseen], (x @ (-inverse / inverse.diag()))[unseen])
    walk = (x / x.sum(0)).T.sqrt() @ (x / x.sum(1, keepdim=True)).sqrt() / x.sum(0) ** 0.3
    close(amazon_part.rp3beta(rows, 0.5, 0.3, 30)(everyone), x @ walk.fill_diagonal_(0))


def test_a_shelf_is_scored_against_the_best_possible_list():
    assert ndcg(["a", "b"], {"a", "b"}) == 1 and ndcg(["c"], ["a"]) == 0
    assert ndcg(["c", "b", "a"], ["a"]) == pytest.approx(0.5)


def test_each_way_to_compose_is_timed(data):
    found = dict(figures(composing.compare(data, 1, 0)))
    assert {"subclass", "edge dropout", "HeteroConv / ours"} <= found.keys()
    assert all(0 <= value < math.inf for value in found.values())


def figures(found):
    """Each number in nested dicts, with its own key."""
    for key, value in found.items():
        yield from figures(value) if isinstance(value, dict) else [(key, value)]


# The other parts start processes, each of which takes seconds to import torch.
@pytest.mark.parametrize(
    ("part", "contestants"),
    [
        ("drop_in", {"ours", "PyG"}),
        ("product", {"ours", "torch CSR"}),
        ("layer", {"ours", "PyG"}),
        ("new_graph", {"ours", "PyG"}),
        ("losses", {"ours", "autograd"}),
        ("evaluation", {"ours", "mm and topk by 128"}),
        ("latency", {"recommend", "mv and topk"}),
        ("reading", {"ours", "pandas.read_csv"}),
        ("parquet", {"ours", "duckdb"}),
    ],
)
def test_a_part_measures_us_and_a_peer(part, contestants):
    options = Namespace(datasets=["tiny"], root="", device="cpu", rounds=1, burst=0, quick=True)
    found = list(figures(PARTS[part](options)))
    assert contestants <= dict(found).keys()
    assert all(0 < value < math.inf for key, value in found if key != "added_mb")


def test_a_rank_of_the_sharding_part_counts_its_table_and_adam(tmp_path):
    found = scaling._rank("tiny", "", tmp_path, 1, 1, 0)
    assert found["table_and_adam_mb"] == round(3 * 420 * 64 * 4 / 1e6, 1)


def test_a_race_gives_each_call_its_own_median(monkeypatch):
    clock, costs = [0.0], {"slow": iter([9, 3, 50, 4]), "quick": iter([9, 1, 2, 1])}
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[-1])
    calls = {k: lambda v=v: clock.append(clock[-1] + next(v) / 1000) for k, v in costs.items()}
    assert timing.race(calls, 3, 0) == {"slow": 4, "quick": 1}


def test_folded_in_users_are_scored_beside_trained_ones():
    options = Namespace(datasets=["tiny"], root="", device="cpu", rounds=1, burst=0, quick=True)
    recalls = [value for _, value in figures(PARTS["fold_in"](options))]
    assert len(set(recalls)) == 2 and all(0.1 < recall < 1 for recall in recalls)


def test_the_command_writes_json_and_a_chart(tmp_path):
    python("-m", "benchmarks", "step", "--quick", "--out", tmp_path)
    assert set(results.read(tmp_path / "results.json")["step"]["tiny"]) == {
        *peers.OURS,
        *peers.PEERS,
    }
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("stops", [[2], [3], [1, 4], [5]])
def test_a_resumed_run_keeps_its_curve_and_its_clock(data, tmp_path, stops):
    def points(epochs, resume):
        options = Namespace(epochs=epochs, precision=None, every=2, resume=resume, out=tmp_path)
        return accuracy.preset("paper", "gowalla", data, 0, options)

    for epochs in stops:
        points(epochs, True)
    history = tmp_path / "gowalla-paper-0" / "history.jsonl"
    resumed, whole = points(5, True), points(5, False)
    trained = sum(json.loads(line)["seconds"] for line in history.read_text().splitlines())
    assert resumed[-1]["seconds"] >= round(trained, 1)
    assert [point["epoch"] for point in resumed] == [2, 4, 5]
    assert [{**point, "seconds": 0} for point in resumed] == [{**p, "seconds": 0} for p in whole]
    assert (tmp_path / "gowalla-paper-0.png").read_bytes().startswith(b"\x89PNG")


def test_the_accuracy_chart_names_the_lines_of_every_panel(monkeypatch, tmp_path):
    drawn, run = [], {"points": [{"seconds": 1, "recall@20": 0.1}]}
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    accuracy.draw(dict.fromkeys(["a paper 0", "a als 0", "b als 0"], run), tmp_path / "chart.png")
    assert [text.get_text() for text in drawn[0].legends[0].texts] == ['"paper"', "implicit ALS"]


def test_the_study_fills_every_table(tmp_path):
    options = Namespace(dataset="tiny", root="", core=5, full=False, epochs=1)
    data, config = study.prepared(options), replace(study.schedule(options), device="cpu")
    assert min(side.bincount().min() for side in data[RATES].edge_index) >= 5
    done = {
        name: study.run(run, data, replace(config, **run.settings), tmp_path / name)
        for name, run in plan.RUNS.items()
    }
    assert report.tables(done).count("###") == len(plan.TABLES) + 1
    report.draw(done, tmp_path / "study.png")
    assert (tmp_path / "study.png").stat().st_size
