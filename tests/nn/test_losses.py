import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn.models.lightgcn import BPRLoss as PygBPRLoss

from tests.support import close, same_gradients
from tgl_lightgcn import BPRLoss
from tgl_lightgcn.nn import bpr_loss, l2_penalty, softmax_loss


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("strength", [0, 0.3])
def test_bpr_loss_on_scores_is_pygs(strength):
    inputs = leaves((7,), (7,), (5, 3))
    same_gradients(BPRLoss(strength)(*inputs), PygBPRLoss(strength)(*inputs), inputs)


@pytest.mark.parametrize("candidates", [1, 4])
def test_bpr_takes_the_hardest_candidate(candidates):
    user, positive, negative = inputs = leaves((7, 5), (7, 5), (7, candidates, 5))
    margin = (user * positive).sum(1) - torch.einsum("bf,bnf->bn", user, negative).amax(1)
    same_gradients(
        bpr_loss(user, positive, negative.squeeze(1)), -margin.sigmoid().log().mean(), inputs
    )


def test_l2_penalty_is_the_authors():
    close(l2_penalty(*torch.ones(3, 4, 5)), torch.tensor(3 * 4 * 5 / 2 / 4))


@given(
    st.integers(1, 4),
    st.integers(1, 9),
    st.integers(1, 7),
    st.sampled_from([0.005, 0.1, 2]),
    st.sampled_from([8, 64, 1 << 18]),
)
def test_softmax_equals_cross_entropy_on_cosines(
    monkeypatch, groups, run, count, temperature, tile
):
    monkeypatch.setattr("tgl_lightgcn.kernels.cosine_losses._TILE", tile)
    torch.manual_seed(0)
    inputs = leaves((groups * run, 6), (groups * run, 6), (groups, count, 6))
    user, positive, negative = (part.double() for part in inputs)
    items = torch.cat([positive[:, None], negative.repeat_interleave(run, 0)], 1)
    logits = F.cosine_similarity(user[:, None], items, dim=2) / temperature
    expected = F.cross_entropy(logits, torch.zeros(len(user), dtype=torch.long))
    same_gradients(
        softmax_loss(*inputs[:2], inputs[2].squeeze(0), temperature), expected, inputs, 1e-4
    )


@pytest.mark.parametrize("loss", [bpr_loss, softmax_loss])
@pytest.mark.parametrize(
    "shapes",
    [
        ((4, 3), (1, 3), (4, 3)),
        ((4, 3), (4, 3), (3, 2, 3)),
        ((4, 3), (4, 3), (4, 2)),
        ((0, 3),) * 3,
    ],
)
def test_shapes_that_are_no_batch_are_refused(loss, shapes):
    with pytest.raises(ValueError, match="no batch"):
        loss(*leaves(*shapes))
