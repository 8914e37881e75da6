"""Dense float64 formulas that share no code with the package, and small helpers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

from tgl_lightgcn import kernels

ROOT = Path(__file__).parent.parent
RATES = ("user", "rates", "item")
MACHINES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]  # without a GPU, and with one


def seed(number):
    """``torch.manual_seed``, less the stack trace that it keeps for each absent kind of device."""
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(number)


def adjacency(edge_index, weight, sources, targets):
    """``[targets, sources]``."""
    weight = torch.ones(edge_index.size(1)) if weight is None else weight
    source, target = edge_index.long()
    zeros = torch.zeros(targets, sources, dtype=torch.float64)
    return zeros.index_put((target, source), weight.double(), accumulate=True)


def power(degree, exponent):
    if exponent == 0:
        return torch.ones_like(degree)
    return torch.where(degree > 0, torch.where(degree > 0, degree, 1) ** -exponent, 0)


def normalized(a, left=0.5, right=0.5, bipartite=False):
    return power(a.sum(1), left)[:, None] * a * power(a.sum(0 if bipartite else 1), right)


def mirrored(edge_index, weight, users, items):
    r = adjacency(edge_index, weight, users, items).T
    zeros = r.new_zeros
    return torch.cat(
        [torch.cat([zeros(users, users), r], 1), torch.cat([r.T, zeros(items, items)], 1)]
    )


def polynomial(a, x, alpha):
    layers = [x.double()]
    for _ in range(len(alpha) - 1):
        layers.append(a @ layers[-1])
    return sum(c * layer for c, layer in zip(alpha, layers, strict=True))


def compress(row, col, weight, left, right, mirror=None):
    """The kernels' matrix with ``left[row] * weight * right[col]`` at each edge."""
    backend = kernels.backend(left)
    places = backend.sort(row, col, (len(left), len(right)), mirror, weight is not None)
    return backend.fill(places, weight, left, right)


def close(actual, expected, tolerance=2e-5):
    scale = max(1.0, float(expected.detach().abs().max())) if expected.numel() else 1.0
    actual, expected = actual.double().cpu(), expected.double().cpu()
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale)


def same_gradients(actual, expected, inputs, tolerance=2e-5):
    """The two results agree, and so do their gradients along a random direction."""
    close(actual, expected, tolerance)
    direction = torch.randn(actual.shape)
    ours, theirs = (
        torch.autograd.grad(
            out, inputs, direction.to(out), retain_graph=True, materialize_grads=True
        )
        for out in (actual, expected)
    )
    for one, other in zip(ours, theirs, strict=True):
        close(one, other, tolerance)


def random_edges(sources, targets, count):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))])


def undirected(nodes, count):
    edge_index = random_edges(nodes, nodes, count)
    return torch.cat([edge_index, edge_index.flip(0)], 1)


@st.composite
def graphs(draw, bipartite=False):
    """``(edge_index, weight or None, sources, targets)`` with repeats, loops and lone nodes."""
    seed(draw(st.integers(0, 10_000)))
    sources = draw(st.integers(1, 14))
    targets = draw(st.integers(1, 14)) if bipartite else sources
    edge_index = random_edges(sources, targets, draw(st.integers(0, 60)))
    weight = torch.rand(edge_index.size(1)) + 0.1 if draw(st.booleans()) else None
    return edge_index, weight, sources, targets


def python(*arguments, cwd=None, **environment):
    """Run Python in a new process, and return it once it has ended well."""
    path = filter(None, [str(ROOT / "tests/startup"), os.environ.get("PYTHONPATH")])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd or ROOT,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(path), **environment},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def is_fused(trainer):
    return type(trainer._steps.step).__name__ == "FusedStep"
