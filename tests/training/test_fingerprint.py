"""A checkpoint knows a user's model and loss by what they are, and not by their random start."""

from argparse import Namespace
from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric import nn as pyg

from tests.support import RATES
from tests.training.losses import Learned, hinge
from tests.training.test_trainer import SMALL, fitted, table
from tgl_lightgcn import Config, LightGCN
from tgl_lightgcn.baselines import XSimGCL

CONFIG, SIDES = Config(epochs=1, batch_size=4096, **SMALL), (240, 180)


def script(source, **variables):
    """What a user's script calls ``made``."""
    names = {"__name__": "script", "hinge": hinge, "LightGCN": LightGCN, **variables}
    exec(source, names)
    return names["made"]


PRIVATE = """
class Loss:
    def __init__(self, w): self._w = w
    def __call__(self, *parts): return self._w * hinge(*parts)
made = Loss(w)
"""
SUBCLASS = """
class Mine(LightGCN):
    def penalty(self, batch, edge_index): return {} * self.embedding.weight.square().mean()
made = Mine((240, 180), 16)
"""


def weighted(*parts, weight):
    return weight * hinge(*parts)


class Installed:
    """Stands for another package's loss, whose code is not read."""

    __module__ = "json"

    def __init__(self, weight):
        self.strength = weight

    def __call__(self, *parts):
        return self.strength * hinge(*parts)


def with_buffer(values):
    torch.manual_seed(0)
    model = LightGCN(SIDES, 16)
    model.register_buffer("features", values)
    return model


LOSSES = {
    "attribute": Learned,
    "private attribute": lambda w: script(PRIVATE, w=w),
    "another package's": Installed,
    "decorated": lambda w: torch.enable_grad()(lambda *parts: w * hinge(*parts)),
    "array": lambda w: partial(lambda *parts, c: c[0] * hinge(*parts), c=np.full(99, w)),
    "sparse": lambda w: partial(
        lambda *parts, c: c.sum() * hinge(*parts), c=torch.full((99,), w).to_sparse()
    ),
    "closure": lambda w: lambda *parts: w * hinge(*parts),
    "default": lambda w: lambda u, p, n, weight=w: weight * hinge(u, p, n),
    "partial": lambda w: partial(weighted, weight=w),
    "method": lambda w: Learned(w).forward,
    "literal": lambda w: script(f"made = lambda *parts: {w} * hinge(*parts)"),
    "operator": lambda w: script(f"made = lambda *parts: 2 {'+*'[w > 1]} hinge(*parts)"),
    "global": lambda w: script("made = lambda *parts: W * hinge(*parts)", W=w),
    "dict": lambda w: script("made = lambda *parts: c['w'] * hinge(*parts)", c={"w": w}),
    "long list": lambda w: script("made = lambda *parts: c[0] * hinge(*parts)", c=[w] * 999),
    "tensor": lambda w: partial(weighted, weight=torch.tensor(w)),
    "flags": lambda w: script(
        "made = lambda *parts: flags.w * hinge(*parts)",
        flags=Namespace(w=w, unread=torch.rand(()).item()),
        w=torch.rand(()).item(),
    ),
    "helper": lambda w: script(f"f = lambda x: {w} * x\nmade = lambda *parts: f(hinge(*parts))"),
}
MODELS = {
    "method's strength": lambda w: XSimGCL(SIDES, 16, strength=w),
    "alpha": lambda w: LightGCN(SIDES, 16, alpha=w),
    "PyG's alpha": lambda w: pyg.LightGCN(420, 16, 3, alpha=w),
    "norm": lambda w: LightGCN(SIDES, 16, norm=(w, 0.5)),
    "dropout": lambda w: LightGCN(SIDES, 16, edge_dropout=w / 4),
    "subclass": lambda w: script(SUBCLASS.format(w)),
    "features": lambda w: with_buffer(torch.full((180, 4), w)),
}


@pytest.mark.filterwarnings("ignore:The run in .* began from other weights")
@pytest.mark.parametrize("name", [*LOSSES, *MODELS])
def test_the_same_resumes_and_a_changed_weight_is_refused(data, tmp_path, name):
    def new_epochs(weight):
        new = []
        own = {"loss": LOSSES[name](weight)} if name in LOSSES else {"model": MODELS[name](weight)}
        fitted(data, CONFIG, **own, checkpoint=tmp_path, callback=new.append)
        return len(new)

    assert [new_epochs(0.5), new_epochs(0.5)] == [1, 0]
    with pytest.raises(ValueError, match="another run"):
        new_epochs(2.0)


def test_the_refusal_names_the_setting(data, tmp_path):
    fitted(data, CONFIG, loss=Learned(0.5), checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"with loss\.weight=0\.5\."):
        fitted(data, CONFIG, loss=Learned(2.0), checkpoint=tmp_path)


def test_other_validation_edges_are_refused(data, tmp_path):
    item = data[RATES].edge_index[1]
    fitted(data, CONFIG, validation=item % 7 == 0, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other validation edges"):
        fitted(data, CONFIG, validation=item % 7 == 1, checkpoint=tmp_path)


@pytest.mark.parametrize("epochs_done", [1, 2, 3])
def test_an_unseeded_script_resumes_as_the_run_never_stopped(data, tmp_path, epochs_done):
    def run(seed, **options):
        torch.manual_seed(seed)
        model, loss = LightGCN(SIDES, 16), Learned()
        model.register_buffer("queue", torch.rand(99))
        trainer, _ = fitted(data, Config.preset("fast", epochs=2, **SMALL), model, loss, **options)
        return torch.cat([table(trainer).view(-1), loss.margin.detach().view(1), model.queue])

    def stop(record, seen=[]):  # noqa: B006
        seen.append(record)
        if len(seen) == epochs_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(1, checkpoint=tmp_path, callback=stop)
    with pytest.warns(UserWarning, match="began from other weights"):
        assert torch.equal(run(2, checkpoint=tmp_path), run(1))
