import warnings

import pytest
from torch_geometric import nn as pyg

from tests.training.losses import hinge
from tgl_lightgcn import Config, LightGCN, Trainer, baselines
from tgl_lightgcn.presets import DATASETS, PRESETS


def warned(data, config, model=None, loss=None):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = baselines.build(model, data, config) if isinstance(model, str) else model
        Trainer(data, config, model, loss=loss)
    return [str(one.message) for one in seen if one.category is UserWarning]


@pytest.mark.parametrize(
    ("preset", "setting", "own"),
    [
        ("paper", {"temperature": 0.15}, {}),
        ("paper", {"negatives": 8}, {}),
        ("paper", {"patience": 3}, {}),
        ("paper", {"refit": True}, {}),
        ("fast", {"filter_beta": 0.1}, {}),
        ("fast", {"negatives": 8}, {"loss": hinge}),
        ("paper", {"loss": "softmax"}, {"loss": hinge}),
        ("fast", {"embedding_dim": 8}, {"model": LightGCN((240, 180), 16)}),
        ("fast", {"num_layers": 2}, {"model": pyg.LightGCN(420, 16, 3)}),
        ("fast", {"num_layers": 0}, {"model": LightGCN((240, 180))}),
        ("fast", {"alpha": 0.5}, {"model": LightGCN((240, 180))}),
        ("fast", {"norm": "left"}, {"model": LightGCN((240, 180))}),
        ("fast", {"precision": "mixed"}, {"model": "ngcf"}),
        ("paper", {"init": "smooth"}, {"model": "ngcf"}),
        ("paper", {"num_layers": 2}, {"model": "mf"}),
        ("paper", {"l2": 0.5}, {"model": "mult-vae"}),
        ("directau", {"temperature": 0.3}, {"model": "directau"}),
        ("xsimgcl", {"candidates": 3}, {"model": "xsimgcl"}),
        ("xsimgcl", {"init_scale": 0.3}, {"model": "xsimgcl"}),
    ],
)
def test_a_setting_that_cannot_apply_is_named(data, preset, setting, own):
    name, value = next(iter(setting.items()))
    (message,) = warned(data, Config.preset(preset, **setting), **own)
    assert message.startswith(f"{name}={value!r} cannot apply")


@pytest.mark.parametrize(
    ("preset", "settings", "own"),
    [
        ("fast", {"loss": "bpr"}, {}),
        ("fast", {"validation": 0.0}, {}),
        ("fast", {"precision": "mixed", "temperature": 0.3, "patience": 1}, {}),
        ("paper", {"candidates": 3}, {"loss": hinge}),
        ("best", {}, {"model": pyg.LightGCN(420, 128, 3), "loss": hinge}),
        ("paper", {"norm": "left", "alpha": 0.5}, {"model": LightGCN(420, alpha=0.5, norm="left")}),
        ("fast", {"precision": "mixed", "num_layers": 0, "alpha": 1.0}, {"model": LightGCN}),
        ("fast", {"embedding_dim": 16, "num_layers": 2}, {"model": pyg.LightGCN(420, 16, 2)}),
        ("paper", {"embedding_dim": 8, "num_layers": 2, "init_scale": 0.3}, {"model": "ngcf"}),
        ("sgl", {"edge_dropout": 0.3, "temperature": 0.3}, {"model": "sgl"}),
    ],
)
def test_one_that_applies_or_that_the_preset_chose_is_not(data, preset, settings, own):
    assert warned(data, Config.preset(preset, **settings), **own) == []


def test_a_presets_depth_and_width_are_not_dropped_in_silence(data):
    width, alpha = warned(data, Config.preset("best", "gowalla"), LightGCN((240, 180)))
    assert width.startswith("embedding_dim=128 cannot apply")
    assert alpha.startswith("alpha=(0.4, 0.25, 0.2, 0.15) cannot apply")


@pytest.mark.parametrize("preset", PRESETS)
def test_no_preset_is_warned_of(data, preset):
    for config in {Config.preset(preset, dataset) for dataset in (None, *DATASETS)}:
        assert warned(data, config, None if config.model == "lightgcn" else config.model) == []
