import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import adjacency, graphs
from tgl_lightgcn.training import Sampler

# User 0 has one item, user 1 three, and user 2 all six.
EDGES = torch.tensor([[0, 1, 1, 1, *[2] * 6], [3, 0, 2, 5, *range(6)]])


def drawn(sampler, epochs=1):
    batches = [batch for epoch in range(epochs) for batch in sampler.epoch(epoch)]
    return [torch.cat(part) for part in zip(*batches, strict=True)]


@given(graphs(bipartite=True), st.sampled_from(["user", "edge"]), st.integers(1, 9))
def test_positives_are_seen_and_negatives_are_not(graph, by, size):
    edge_index, _, users, items = graph
    seen = adjacency(edge_index, None, users, items).T > 0
    usable = seen & ~seen.all(1, keepdim=True)
    if not usable.any():
        with pytest.raises(ValueError, match="nothing to learn"):
            Sampler(edge_index, (users, items))
        return
    sampler = Sampler(edge_index, (users, items), size, by=by, negatives=3)
    user, positive, negative = drawn(sampler)
    assert len(user) == usable.sum() and len(sampler) == len(list(sampler.epoch(0)))
    assert seen[user, positive].all() and not seen[user[:, None], negative].any()
    if by == "edge":
        assert torch.equal(
            adjacency(torch.stack([user, positive]), None, users, items).T, usable.double()
        )


@pytest.mark.parametrize(("by", "share"), [("user", 1 / 2), ("edge", 1 / 4)])
def test_draws_are_uniform(by, share):
    user, positive, negative = drawn(Sampler(EDGES, (3, 6), by=by, negatives=4), 800)
    assert (user == 0).float().mean() == pytest.approx(share, abs=0.03)
    for items, expected in ((positive, [1, 0, 1, 0, 0, 1]), (negative, [0, 1, 0, 1, 1, 0])):
        counts = items[user == 1].flatten().bincount(minlength=6)
        assert (3 * counts / counts.sum()).tolist() == pytest.approx(expected, abs=0.12)


def test_shared_negatives_follow_the_degrees():
    sampler = Sampler(EDGES, (3, 6), 7, by="edge", negatives=500, shared_by=4, power=2.0)
    assert [(len(b.user), len(b.negative)) for b in sampler.epoch(0)] == [(8, 2), (4, 1)]
    counts, expected = drawn(sampler, 20)[2].flatten().bincount(), EDGES[1].bincount() ** 2
    assert (counts / counts.sum()).tolist() == pytest.approx(
        (expected / expected.sum()).tolist(), abs=0.01
    )


def test_the_seed_and_the_epoch_fix_the_batches():
    def negatives(seed, epoch):
        return next(Sampler(EDGES, (3, 6), negatives=20, seed=seed).epoch(epoch)).negative.tolist()

    assert negatives(0, 1) == negatives(0, 1)
    assert negatives(0, 0) != negatives(0, 1) != negatives(1, 0)


def test_weighted_edges_are_drawn_by_their_summed_weights():
    index, weight = torch.tensor([[0, 1, 0, 1], [1, 0, 1, 2]]), torch.tensor([1.0, 1, 2, 0])
    user, positive, _ = drawn(Sampler(index, (2, 3), by="edge", edge_weight=weight), 1000)
    shares = torch.bincount(user * 3 + positive, minlength=6) / len(user)
    assert shares.tolist() == pytest.approx([0, 0.75, 0, 0.25, 0, 0], abs=0.03)
    for wrong, by in ((weight, "user"), (0 * weight, "edge"), (-weight, "edge")):
        with pytest.raises(ValueError, match="edge_weight"):
            Sampler(index, (2, 3), by=by, edge_weight=wrong)


def test_draws_from_a_long_list_of_weights_are_the_same(monkeypatch):
    index = torch.cartesian_prod(torch.arange(30), torch.arange(20)).T
    drawn = {"by": "edge", "negatives": 8, "shared_by": 8, "power": 0.5}
    sampler = Sampler(index, (30, 20), 600, edge_weight=torch.rand(600), **drawn)
    expected = next(sampler.epoch(0))
    monkeypatch.setattr("tgl_lightgcn.training.sampler._CACHED_SUMS", 0)
    assert all(map(torch.equal, next(sampler.epoch(0)), expected))
