import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import RATES
from tgl_lightgcn.datasets import Synthetic


@given(st.integers(1, 30), st.integers(1, 40), st.floats(0, 1))
def test_any_size_has_exactly_its_distinct_edges(users, items, density):
    edges = users + int(density * users * (max(1, items // 2) - 1))
    data = Synthetic(users, items, edges)[0]
    pairs = torch.cat([data[RATES].edge_index, data[RATES].edge_label_index], 1)
    assert data.validate() and pairs.unique(dim=1).size(1) == pairs.size(1) == edges
    assert data[RATES].edge_index[0].unique().numel() == users


def test_is_seeded_skewed_and_has_tastes():
    data, again, other = (Synthetic(seed=seed)[0] for seed in (0, 0, 1))
    user, item = edge_index = data[RATES].edge_index
    assert torch.equal(edge_index, again[RATES].edge_index)
    assert not torch.equal(edge_index, other[RATES].edge_index)
    assert all(side.bincount().max() > 5 * side.bincount().median() for side in (user, item))
    genres = [[one.split("-")[0] for one in data[kind].ids] for kind in ("user", "item")]
    assert sum(genres[0][u] == genres[1][i] for u, i in edge_index.T.tolist()) > 0.5 * len(user)
    assert "jazz-017" in data["item"].ids


@pytest.mark.parametrize("arguments", [(0, 5), (5, 10, 4), (5, 10, 26)])
def test_impossible_sizes_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        Synthetic(*arguments)
