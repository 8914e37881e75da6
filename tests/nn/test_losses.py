import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn.models.lightgcn import BPRLoss as PygBPRLoss

from tests.support import close, same_gradients
from tgl_lightgcn import BPRLoss
from tgl_lightgcn.nn import (
    alignment_loss,
    bpr_loss,
    info_nce,
    l2_penalty,
    softmax_loss,
    uniformity_loss,
)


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


@pytest.fixture(params=["fused", "torch", "torch in small tiles"])
def backend(request, monkeypatch):
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", "torch" if "torch" in request.param else "auto")
    if "small" in request.param:
        monkeypatch.setattr("tgl_lightgcn.kernels.cosine_losses._TILE", 3000)


SIZES = st.sampled_from([1, 2, 7, 16, 65, 131])
WIDTHS = st.sampled_from([2, 6, 32, 70])
TEMPERATURES = st.sampled_from([0.005, 0.1, 2])


def cosines(a, b):
    return F.normalize(a.double(), dim=-1) @ F.normalize(b.double(), dim=-1).mT


@given(st.integers(1, 4), SIZES, SIZES, WIDTHS, TEMPERATURES)
def test_softmax_equals_cross_entropy_on_cosines(backend, groups, run, count, width, temperature):
    torch.manual_seed(0)
    user, positive, negative = inputs = leaves(*[(groups * run, width)] * 2, (groups, count, width))
    own = cosines(user[:, None], positive[:, None])[:, 0]
    others = cosines(user.view(groups, run, -1), negative).flatten(0, 1)
    logits = torch.cat([own, others], 1) / temperature
    expected = F.cross_entropy(logits, torch.zeros(len(user), dtype=torch.long))
    found = softmax_loss(user, positive, negative.squeeze(0), temperature)
    same_gradients(len(user) * found, len(user) * expected, inputs, 2e-4)


@given(SIZES | st.just(530), WIDTHS, TEMPERATURES)
def test_info_nce_equals_cross_entropy_on_cosines(backend, size, width, temperature):
    torch.manual_seed(0)
    inputs = leaves((size, width), (size, width))
    expected = F.cross_entropy(cosines(*inputs) / temperature, torch.arange(size))
    same_gradients(size * info_nce(*inputs, temperature), size * expected, inputs, 2e-4)


@given(SIZES, WIDTHS)
def test_alignment_and_uniformity_are_directaus(backend, size, width):
    torch.manual_seed(0)
    inputs = leaves((size + 1, width), (size + 1, width))
    a, b = (F.normalize(part.double()) for part in inputs)
    same_gradients(alignment_loss(*inputs), (a - b).norm(dim=1).square().mean(), inputs)
    expected = (-2 * torch.pdist(a).square()).exp().mean().log()
    same_gradients(size * uniformity_loss(inputs[0]), size * expected, inputs[:1])


def test_rows_of_zeros_repeats_and_a_batch_of_one(backend):
    x = torch.randn(5, 6)
    x[1], x[3] = 0, x[2]
    close(uniformity_loss(x), (-2 * torch.pdist(F.normalize(x)).square()).exp().mean().log())
    close(info_nce(x, x, 0.2), F.cross_entropy(cosines(x, x) / 0.2, torch.arange(5)))
    (one,) = leaves((1, 6))
    for loss in (uniformity_loss(one), info_nce(one, 2 * one)):
        same_gradients(loss, 0 * one.sum(), [one])


def test_a_kept_graph_gives_its_gradient_again():
    a, b = leaves((9, 16), (9, 16))
    loss, (expected,) = info_nce(a, b), torch.autograd.grad(info_nce(a, b), a)
    for scale in (1, 3, 1, 1):
        (scale * loss).backward(retain_graph=True)
        close(a.grad, scale * expected)
        a.grad.zero_()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("part", range(3))
def test_a_run_that_diverges_shows_in_the_loss(backend, value, part):
    inputs = torch.randn(3, 40, 6)
    inputs[part, 17, 2] = value
    assert softmax_loss(*inputs).isnan()
    assert uniformity_loss(inputs[part]).isnan()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes_are_summed_in_at_least_float32(dtype):
    a, b = (part.to(dtype) for part in leaves((90, 6), (90, 6)))
    expected = F.cross_entropy(cosines(a, b) / 0.1, torch.arange(90))
    with torch.autocast("cpu"):
        found = info_nce(a, b, 0.1)
    close(found, expected)
    same_gradients(found, expected, [a, b], 1e-3)


@pytest.mark.parametrize("loss", [info_nce, alignment_loss])
@pytest.mark.parametrize("shapes", [((4, 3), (5, 3)), ((4,), (4,)), ((0, 3), (0, 3))])
def test_views_that_do_not_match_are_refused(loss, shapes):
    with pytest.raises(ValueError, match="no batch"):
        loss(*leaves(*shapes))


@pytest.mark.parametrize("value", [0, -1, torch.nan, torch.tensor(0.2, requires_grad=True)])
def test_a_wrong_temperature_is_refused(value):
    with pytest.raises(ValueError, match="temperature"):
        info_nce(*leaves((4, 3), (4, 3)), value)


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


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(("batch", "nodes"), [(1, 1), (300, 70), (70, 20_000)])
def test_info_nce_takes_all_nodes_as_the_other_side(backend, batch, nodes, monkeypatch):
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", backend)
    a, b = torch.randn(batch, 9, requires_grad=True), torch.randn(nodes, 9, requires_grad=True)
    index = torch.randint(nodes, (batch,))
    logits = F.normalize(a.double()) @ F.normalize(b.double()).T / 0.1
    same_gradients(info_nce(a, b, 0.1, index), F.cross_entropy(logits, index), [a, b])
    with pytest.raises(IndexError, match="index"):
        info_nce(a, b, 0.1, index + nodes)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("nodes", [1, 40])
def test_info_nce_counts_a_repeated_id_once(device, nodes):
    tables, ids = torch.randn(2, nodes, 9, requires_grad=True), torch.randint(nodes, (90,))
    a, b = F.normalize(tables[:, ids.unique()].double(), dim=2)
    expected = F.cross_entropy(a @ b.T / 0.2, torch.arange(len(a)))
    same_gradients(info_nce(*tables[:, ids].to(device), ids=ids.to(device)), expected, [tables])
