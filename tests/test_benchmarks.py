"""The benchmarks run, and their peers do the same sums as we do. Nothing here judges a time."""

import json
import math
from argparse import Namespace
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from scipy.sparse import csr_matrix
from torch_geometric import nn as pyg

import tgl_lightgcn
from benchmarks import __main__ as command
from benchmarks import (
    accuracy,
    amazon_part,
    composing,
    contest,
    links,
    results,
    scaling,
    serving,
    timing,
)
from benchmarks import report as step_report
from benchmarks.__main__ import PARTS
from benchmarks.data import MOVIES, both_ways, load
from benchmarks.programs import PROGRAMS
from benchmarks.shelves import ndcg
from benchmarks.study import plan, report
from benchmarks.study import run as study
from tests.support import (
    RATES,
    adjacency,
    close,
    mirrored,
    normalized,
    polynomial,
    random_edges,
)
from tgl_lightgcn import LightGCN


def quick(**more):
    return Namespace(
        datasets=["tiny"], root="", device="cpu", rounds=1, burst=0, quick=True, **more
    )


@pytest.mark.parametrize("library", [pyg, tgl_lightgcn])
def test_the_plain_programs_compute_lightgcns_loss(data, library):
    table, rows = torch.randn(420, 64), torch.randint(420, (3, 30))
    a = normalized(mirrored(data[RATES].edge_index, None, 240, 180))
    user, positive, negative = polynomial(a, table, [0.25] * 4)[rows]
    ranking = F.softplus((user * (negative - positive)).sum(1)).mean()
    for name, l2 in (("own_module", 0), ("lightgcn", 0.5e-4)):
        model = PROGRAMS[name](library, table, both_ways(data), False)
        expected = ranking + l2 * table[rows].square().sum() / 30
        close(model.loss(model, both_ways(data), rows), expected)


@pytest.mark.parametrize(
    ("program", "form"),
    [
        *((name, "CSR") for name in PROGRAMS),
        pytest.param("lightgcn", "SparseTensor", marks=pytest.mark.sparse),
    ],
)
def test_every_way_to_run_a_program_agrees_and_is_timed(data, program, form, threads, monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda model, **_: compiled.append(model) or model)
    threads(2)
    ms = contest.at_their_best(program, data, quick())
    ways = {"", ", compiled", ", one thread", ", compiled, one thread"}
    assert {library + way for library in ("PyG", "ours") for way in ways} <= ms.keys()
    assert (f"PyG on {form}" in ms) == (program not in ("learned_weights", "dropped_edges"))
    assert ("Trainer" in ms) == (program == "lightgcn")
    assert len(compiled) == 4 and torch.get_num_threads() == 2


def test_a_contestant_with_other_sums_is_refused(data, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda model, **_: model)
    monkeypatch.setattr(tgl_lightgcn, "LGConv", partial(tgl_lightgcn.LGConv, norm="l1-left"))
    monkeypatch.setattr(contest, "FORMATS", {})
    with pytest.raises(AssertionError, match=r"first losses .* for ours"):
        contest.at_their_best("own_module", data, quick())


def test_the_table_sets_each_librarys_best_way_side_by_side():
    ms = {"PyG": 90, "PyG on CSR": 60, "PyG as it comes": 400, "ours": 20, "ours, compiled": 15}
    ms |= {"Trainer": 6, "Trainer, mixed": 5, "tuned torch": 1}
    assert step_report.table({"g": {"lightgcn": ms}}).splitlines()[2:] == [
        "| g | Trainer | **10.0** | 6.0 | 60.0 | 400 |",
        "| g | Trainer, mixed precision | **12.0** | 5.0 | 60.0 | 400 |",
        "| g | LightGCN loop | **4.0** | 15.0 | 60.0 | 400 |",
    ]


def test_every_rating_is_an_edge(tmp_path):
    (tmp_path / MOVIES).mkdir()
    (tmp_path / MOVIES / "ratings.csv").write_text("userId,movieId,rating\n7,5,1\n7,9,4\n2,9,5\n")
    assert both_ways(load(MOVIES, tmp_path)).tolist() == [[0, 0, 1, 2, 3, 3], [2, 3, 3, 0, 0, 1]]


@pytest.fixture
def split(tmp_path):
    """Twelve groups of ten nodes, each with a feature of its own."""
    group, nodes = torch.randint(12, (400,)), torch.arange(120)
    edges = 10 * group + torch.randint(10, (2, 400))
    features = torch.stack([nodes, nodes // 10])
    arrays = {"edges": edges[:, edges[0] != edges[1]], "features": features}
    np.savez(tmp_path / "graph.npz", nodes=120, width=12, **arrays)
    return links.load(tmp_path)


def test_the_walks_are_resource_allocation_and_page_rank(split):
    edges, everyone = split.train.edge_index, torch.arange(120)
    a = adjacency(edges, None, 120, 120)
    move = a / a.sum(1, keepdim=True).clamp(min=1)
    close(links.resource_allocation(split).scorer(edges)(everyone), a @ move)
    five_steps = a @ sum((0.3 * move).matrix_power(k) for k in range(5))
    close(next(links.page_ranks(split)).scorer(edges)(everyone), five_steps)


@pytest.mark.parametrize("method", links.METHODS)
def test_each_method_finds_the_planted_links(split, method):
    found = links.measure(method, split)
    assert found["auc"] > 0.7 and found["recall@20"] > 0.5  # chance gives 0.5 and 0.17


def test_tuning_chooses_for_each_metric(monkeypatch):
    monkeypatch.setattr(
        links, "evaluate", lambda pair, _: dict(zip(links.METRICS, pair, strict=True))
    )
    candidates = [(1, 3), (2, 1), (0, 0)]
    assert links.tuned(candidates, None) == {"auc": (2, 1), "recall@20": (1, 3)}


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
    assert {"subclass", "edge dropout", "learned / fixed"} <= found.keys()
    assert all(0 <= value < math.inf for value in found.values())


def figures(found):
    """Each number in nested dicts, with its own key."""
    for key, value in found.items():
        yield from figures(value) if isinstance(value, dict) else [(key, value)]


# The other parts start processes, each of which takes seconds to import torch.
@pytest.mark.parametrize(
    ("part", "contestants"),
    [
        ("product", {"ours", "torch CSR"}),
        ("layer", {"ours", "PyG"}),
        ("losses", {"ours", "autograd"}),
        ("evaluation", {"ours", "mm and topk by 128"}),
        ("latency", {"recommend", "mv and topk"}),
        ("reading", {"ours", "pandas.read_csv"}),
        ("parquet", {"ours", "duckdb"}),
    ],
)
def test_a_part_measures_us_and_a_peer(part, contestants):
    found = list(figures(PARTS[part](quick())))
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
    recalls = [value for _, value in figures(PARTS["fold_in"](quick()))]
    assert len(set(recalls)) == 2 and all(0.1 < recall < 1 for recall in recalls)


def test_the_command_adds_the_chosen_rows_to_its_json_and_draws_them(tmp_path, monkeypatch):
    path, earlier = tmp_path / "results.json", {"dropped_edges": {"PyG": 2, "ours": 1}}
    results.store(path, "step", {"tiny": earlier})
    monkeypatch.setattr(torch, "compile", lambda model, **_: model)
    monkeypatch.setattr(contest, "apart", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(command, "keep_memory", lambda: None)  # it would outlast the test
    arguments = ["--quick", "--programs", "own_module", "--out", str(tmp_path)]
    monkeypatch.setattr("sys.argv", ["benchmarks", *arguments])
    command.main()
    rows = results.read(path)["step"]["tiny"]
    assert list(rows) == ["dropped_edges", "own_module"]
    assert {"PyG as it comes", "ours as it comes", "PyG", "ours"} <= rows["own_module"].keys()
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("stops", [[2], [3], [1, 4], [5]])
def test_a_resumed_run_keeps_its_curve_and_its_clock(data, tmp_path, monkeypatch, stops):
    def points(epochs, resume):
        options = Namespace(epochs=epochs, precision=None, every=2, resume=resume, out=tmp_path)
        return accuracy.preset("paper", "gowalla", data, 0, options)

    monkeypatch.setattr(accuracy, "plot_history", lambda *_: None)  # it takes longer than the run
    for epochs in stops:
        points(epochs, True)
    history = tmp_path / "gowalla-paper-0" / "history.jsonl"
    resumed, whole = points(5, True), points(5, False)
    trained = sum(json.loads(line)["seconds"] for line in history.read_text().splitlines())
    assert resumed[-1]["seconds"] >= round(trained, 1)
    assert [point["epoch"] for point in resumed] == [2, 4, 5]
    assert [{**point, "seconds": 0} for point in resumed] == [{**p, "seconds": 0} for p in whole]


def test_a_resumed_run_is_drawn_again(data, tmp_path):
    for epochs in (1, 3):
        options = Namespace(epochs=epochs, precision=None, every=2, resume=True, out=tmp_path)
        (tmp_path / "gowalla-paper-0.png").unlink(missing_ok=True)
        accuracy.preset("paper", "gowalla", data, 0, options)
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
