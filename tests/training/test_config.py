import dataclasses
import json
import pickle

import numpy as np
import pytest
import torch

from tests.support import python
from tgl_lightgcn import Config
from tgl_lightgcn import config as config_module
from tgl_lightgcn.datasets import PUBLISHED
from tgl_lightgcn.graph.matrix import NORMS
from tgl_lightgcn.nn import alpha
from tgl_lightgcn.presets import DATASETS, PRESETS


def test_paper_is_the_authors_recipe():
    config = Config.preset("paper", dataset="gowalla")
    recipe = (config.embedding_dim, config.lr, config.l2, config.batch_size, config.epochs)
    assert recipe == (64, 1e-3, 1e-4, 2048, 1000) and (config.loss, config.sample_by) == (
        "bpr",
        "user",
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.lr = 1


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("dataset", [None, *DATASETS])
@pytest.mark.parametrize("layers", [0, 2, 3])
def test_every_preset_survives_json_and_another_depth(name, dataset, layers):
    config = Config.preset(name, dataset, num_layers=np.int64(layers), norm=[0.5, 0.5])
    assert Config(**json.loads(json.dumps(dataclasses.asdict(config)))) == config


@pytest.mark.parametrize("field", [field.name for field in dataclasses.fields(Config)])
@pytest.mark.parametrize("value", ["wrong", float("nan"), {}])
def test_every_field_is_checked(field, value):
    with pytest.raises(ValueError, match=field):
        Config(**{field: value})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"name": "quick"}, "'paper', 'fast', 'best'"),
        ({"name": "fast", "dataset": "ml"}, "gowalla"),
        ({"name": "fast", "epoch": 3}, "Did you mean epochs"),
        ({"name": "fast", "candidates": 3}, "cannot apply"),
        ({"name": "fast", "epochs": 2.5}, "whole number"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        Config.preset(**arguments)


def test_a_config_needs_no_torch():
    python("-c", "import sys, tgl_lightgcn as t; t.Config(); assert 'torch' not in sys.modules")


def test_it_takes_what_the_model_takes():
    assert (tuple(NORMS), alpha.NAMES) == (config_module.NORMS, config_module.ALPHAS)
    assert Config(num_layers=alpha.MAX_LAYERS, device=torch.device("cuda", 1)).device == "cuda:1"
    assert Config(num_layers=1, alpha=torch.tensor([0.5, 1])).alpha == (0.5, 1)
    for wrong in ({"num_layers": alpha.MAX_LAYERS + 1}, {"alpha": [1, 1]}, {"alpha": 1e39}):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            Config(**wrong)


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("dataset", [None, *DATASETS])
def test_a_config_tells_what_the_user_gave(name, dataset):
    def given(config):
        return set(config_module.given_settings(config))

    preset = Config.preset(name, dataset)
    assert given(preset) == set()
    same = Config.preset(name, dataset, lr=preset.lr)
    assert same == preset
    assert given(same) == given(pickle.loads(pickle.dumps(same))) == {"lr"}
    assert given(same.replace(seed=0)) == given(dataclasses.replace(same, seed=1)) == {"lr", "seed"}
    assert given(config_module.adjust(same, seed=1, norm=[1, 0])) == {"lr"}
    assert given(config_module.restore(json.loads(json.dumps(dataclasses.asdict(same))))) == set()
    assert given(Config(**dataclasses.asdict(Config(l2=0.5)))) == {"l2"}


def test_only_an_optional_setting_may_be_none():
    assert Config(patience=None, batch_size=None, temperature=None).batch_size is None
    for name in ("epochs", "lr", "metric", "norm", "refit"):
        with pytest.raises(ValueError, match=name):
            Config(**{name: None})


def test_each_published_data_set_has_settings():
    assert DATASETS.keys() == PUBLISHED.keys()
