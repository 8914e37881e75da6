import runpy

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import MessagePassing

from tests.support import (
    ROOT,
    adjacency,
    close,
    mirrored,
    normalized,
    random_edges,
    same_gradients,
    undirected,
)
from tests.training.test_trainer import SMALL, fitted
from tgl_lightgcn import Config, evaluate
from tgl_lightgcn.baselines import GRMF, MODELS, NGCF, MultVAE, NGCFConv, build
from tgl_lightgcn.presets import METHODS
from tgl_lightgcn.ranking import MostPopular
from tgl_lightgcn.training import Batch


@pytest.mark.parametrize("combine", ["concat", "sum"])
@pytest.mark.parametrize("transform", [True, False])
@pytest.mark.parametrize("activation", [True, False])
def test_ngcf_equals_its_formula_with_a_message_for_each_pair(combine, transform, activation):
    model = NGCF((5, 6), 4, 2, combine, transform=transform, activation=activation).eval()
    a = normalized(mirrored(edge_index := random_edges(5, 6, 14), None, 5, 6))
    layers = [x := model.embedding.weight.double()]
    for conv in model.convs:
        w1, w2 = (
            lin.weight.double().T if transform else torch.eye(4).double()
            for lin in (conv.lin1, conv.lin2)
        )
        x = x @ w1 + (a[:, :, None] * (x[None] @ w1 + (x[None] * x[:, None]) @ w2)).sum(1)
        x = F.leaky_relu(x, 0.2) if activation else x
        layers.append(x / x.norm(dim=1, keepdim=True))
    expected = torch.cat(layers, 1) if combine == "concat" else sum(layers)
    same_gradients(model.get_embedding(edge_index), expected, list(model.parameters()))


@pytest.mark.parametrize("dropout", ["node_dropout", "message_dropout"])
def test_ngcf_dropout_is_unbiased_and_for_training_only(dropout):
    conv, x, edge_index = (
        NGCFConv(3, False, False, **{dropout: 0.3}),
        torch.rand(9, 3),
        undirected(9, 20),
    )
    samples = torch.stack([conv(x, edge_index) for _ in range(1000)])
    assert isinstance(conv, MessagePassing) and samples.std(0).mean() > 0.1
    close(samples.mean(0), conv.eval()(x, edge_index), 0.06)


@pytest.mark.parametrize("normalize", [False, True])
def test_grmf_penalty_is_the_laplacian_form(normalize):
    edge_index = (torch.eye(5, 6) + torch.rand(5, 6) > 0.6).nonzero().T
    model, a = GRMF((5, 6), 4, 0.3, normalize), mirrored(edge_index, None, 5, 6)
    laplacian = (a.sum(1) > 0).double().diag() - normalized(a) if normalize else a.sum(1).diag() - a
    x = model.embedding.weight.double()
    expected = 0.3 * (x.T @ laplacian @ x).trace() / edge_index.size(1)
    same_gradients(
        model.penalty(Batch(*edge_index, None), edge_index), expected, [model.embedding.weight]
    )


def test_mult_vae_loss_is_the_annealed_bound(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.full_like(like, 0.5))
    model, edge_index = MultVAE((5, 6), 7, 3, 0.0, 0.2, 4), random_edges(5, 6, 14)
    rows = adjacency(edge_index, None, 5, 6).T.float()
    w1, b1, w2, b2, w3, b3, w4, b4 = parameters = list(model.parameters())
    mean, log_variance = ((F.normalize(rows) @ w1.T + b1).tanh() @ w2.T + b2).split(3, 1)
    q, normal = (
        torch.distributions.Normal(mean, log_variance.exp().sqrt()),
        torch.distributions.Normal(0, 1),
    )
    probabilities = (((mean + 0.5 * q.scale) @ w3.T + b3).tanh() @ w4.T + b4).softmax(1)
    for beta in (0, 0.05, 0.1, 0.15, 0.2, 0.2):
        bound = (
            beta * torch.distributions.kl_divergence(q, normal).sum()
            - (rows * probabilities.log()).sum()
        )
        same_gradients(next(model.epoch_losses(edge_index)), bound / 5, parameters)


def test_mult_vae_embeds_its_scores():
    model, edge_index = MultVAE((5, 6), 7, 3, batch_size=2).eval(), random_edges(5, 6, 14)
    users, items = model.get_embedding(edge_index).split([5, 6])
    close(users @ items.T, model.scorer(edge_index)(torch.arange(5)))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore:.* cannot apply")
def test_each_learns(data, name):
    config = Config(epochs=20, lr=0.02, batch_size=1024, l2=0.01, **SMALL)
    if name in METHODS:
        config = Config.preset(name, epochs=8, lr=0.04, batch_size=256, validation=0.0, **SMALL)
    options = {"hidden": 64, "latent": 16, "batch_size": 64} if name == "mult-vae" else {}
    if name == "simgcl":  # its published strength is too much for so few nodes
        options = {"strength": 0.1}
    model = fitted(data, config, build(name, data, config, **options))[0].model
    assert (
        evaluate(model, data)["recall@20"]
        > 1.25 * evaluate(MostPopular((240, 180)), data)["recall@20"]
    )


def test_the_example_of_a_new_loss_and_method_learns(capsys):
    data = runpy.run_path(str(ROOT / "examples/own_method.py"))["data"]
    popular = evaluate(MostPopular((600, 400)), data)["recall@20"]
    recalls = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(recalls) == 4 and min(recalls) > 1.5 * popular
