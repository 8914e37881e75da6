"""A checkpoint refuses another class or shape, and warns of other values in a model or loss."""

from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric import nn as pyg

from tests.support import RATES
from tests.training.losses import Learned, hinge
from tests.training.test_trainer import SMALL, fitted, table
from tgl_lightgcn import Config, Graph, LightGCN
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


def with_graph(weight):
    model = LightGCN(SIDES, 16)
    model.side = Graph(torch.arange(60).view(2, -1) + int(weight), num_nodes=SIDES)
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
    "global": lambda w: script("made = lambda *parts: W * hinge(*parts)", W=w),
    "dict": lambda w: script("made = lambda *parts: c['w'] * hinge(*parts)", c={"w": w}),
    "tensor": lambda w: partial(weighted, weight=torch.tensor(w)),
    "helper": lambda w: script("f = lambda x: W * x\nmade = lambda *p: f(hinge(*p))", W=w),
}
MODELS = {
    "method's strength": lambda w: XSimGCL(SIDES, 16, strength=w),
    "alpha": lambda w: LightGCN(SIDES, 16, alpha=w),
    "PyG's alpha": lambda w: pyg.LightGCN(420, 16, 3, alpha=w),
    "norm": lambda w: LightGCN(SIDES, 16, norm=(w, 0.5)),
    "dropout": lambda w: LightGCN(SIDES, 16, edge_dropout=w / 4),
    "class": lambda w: partial(XSimGCL, strength=w),
    "side graph": with_graph,
    "features": lambda w: with_buffer(torch.full((180, 4), w)),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", [*LOSSES, *MODELS])
def test_the_same_resumes_in_silence_and_a_changed_value_is_warned_of(data, tmp_path, name):
    def new_epochs(weight):
        torch.manual_seed(0)
        new = []
        own = {"loss": LOSSES[name](weight)} if name in LOSSES else {"model": MODELS[name](weight)}
        fitted(data, CONFIG, **own, checkpoint=tmp_path, callback=new.append)
        return len(new)

    assert [new_epochs(0.5), new_epochs(0.5)] == [1, 0]
    with pytest.warns(UserWarning, match="The run in"):
        assert new_epochs(2.0) == 0


def test_the_warning_names_the_setting(data, tmp_path):
    fitted(data, CONFIG, loss=partial(weighted, weight=0.5), checkpoint=tmp_path)
    with pytest.warns(UserWarning, match=r"had loss\['weight'\]=0\.5,"):
        fitted(data, CONFIG, loss=partial(weighted, weight=2.0), checkpoint=tmp_path)


def test_other_shapes_are_refused(data, tmp_path):
    fitted(data, Config(epochs=1), LightGCN(SIDES, 16), checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"another shape of embedding\.weight"):
        fitted(data, Config(epochs=1), LightGCN(SIDES, 8), checkpoint=tmp_path)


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
