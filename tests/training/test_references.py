"""Each way in which a loss can hold the model is seen, and a loss that does not is let through."""

import logging
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from tests.training.losses import Learned, hinge
from tgl_lightgcn import LightGCN
from tgl_lightgcn.training.references import refers_to


def script(source, held):
    """What a user's script calls ``made``."""
    names = {"__name__": "script", "held": held}
    exec(source, names)
    return names["made"]


def with_attribute(held):
    loss = Learned()
    loss._held = held
    return loss


WAYS = {
    "closure": lambda held: lambda: held,
    "default": lambda held: lambda own=held: own,
    "keyword default": lambda held: lambda *, own=held: own,
    "partial": lambda held: partial(hinge, own=held),
    "attribute": with_attribute,
    "method": lambda held: with_attribute(held).forward,
    "decorated": lambda held: torch.enable_grad()(lambda: held),
    "nested objects": lambda held: partial(hinge, SimpleNamespace(a={"b": [0] * 999 + [held]})),
    "global": partial(script, "made = lambda: held"),
    "global of inner code": partial(script, "made = lambda: [lambda: held for _ in 'a']"),
    "helper": partial(script, "helper = lambda: held\nmade = lambda: helper()"),
    "global of a method": partial(script, "class L:\n def __call__(self): held\nmade = L()"),
    "inherited": partial(script, "class A:\n own = held\nclass B(A): pass\nmade = B()"),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_model_or_its_table_is_found(way):
    model = LightGCN((3, 2), 4)
    assert refers_to(WAYS[way](model), model)
    assert refers_to(WAYS[way](model.embedding.weight), model)
    assert not refers_to(WAYS[way](LightGCN((3, 2), 4)), model)


def test_a_global_that_the_loss_does_not_name_is_not_followed():
    model = LightGCN((3, 2), 4)
    assert not refers_to(script("import torch\nmade = lambda x: torch.sum(x)", model), model)
    assert not refers_to(with_attribute(logging.Formatter()), model)
