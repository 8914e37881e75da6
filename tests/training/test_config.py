import dataclasses
import json

import numpy as np
import pytest

from tgl_lightgcn import Config
from tgl_lightgcn.training.presets import DATASETS, PRESETS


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
        ({"name": "quick"}, "paper, fast, best"),
        ({"name": "fast", "dataset": "ml"}, "gowalla"),
        ({"name": "fast", "epoch": 3}, "Did you mean epochs"),
        ({"name": "fast", "candidates": 3}, "cannot apply"),
        ({"name": "fast", "epochs": 2.5}, "whole number"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        Config.preset(**arguments)
