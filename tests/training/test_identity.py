"""A checkpoint refuses another class, shape or setting, and warns of another start."""

from functools import partial

import pytest
import torch
from torch_geometric import nn as pyg

from tests.support import RATES
from tests.training.losses import Learned, hinge
from tests.training.test_trainer import SMALL, fitted, table
from tgl_lightgcn import Config, LightGCN, Trainer
from tgl_lightgcn.baselines import NGCF, XSimGCL

CONFIG, SIDES = Config(epochs=1, batch_size=4096, **SMALL), (240, 180)


def weighted(*parts, weight):
    return weight * hinge(*parts)


def with_buffer(values):
    torch.manual_seed(0)
    model = LightGCN(SIDES, 16)
    model.register_buffer("features", values)
    return model


SETTINGS = {
    "loss.weight": lambda w: {"loss": Learned(w)},
    "loss.margin": lambda w: {"loss": torch.nn.TripletMarginLoss(w)},
    "loss.weight=": lambda w: {"loss": partial(weighted, weight=w)},
    "model.strength": lambda w: {"model": XSimGCL(SIDES, 16, strength=w)},
    "model.noise": lambda w: {"model": partial(XSimGCL, noise=w)},
    "model.convs.0.message_dropout.p": lambda w: {"model": NGCF(SIDES, 16, message_dropout=w)},
    "optimizer.momentum": lambda w: {"optimizer": partial(torch.optim.SGD, momentum=w)},
}
STARTS = {
    "alpha": lambda w: LightGCN(SIDES, 16, alpha=w),
    "PyG's alpha": lambda w: pyg.LightGCN(420, 16, 3, alpha=w),
    "features": lambda w: with_buffer(torch.full((180, 4), w)),
}


def new_epochs(data, folder, make):
    torch.manual_seed(0)
    new = []
    Trainer(data, CONFIG, **make()).fit(folder, callback=new.append, progress=False)
    return len(new)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", SETTINGS)
def test_the_same_setting_resumes_and_another_is_refused(data, tmp_path, name):
    assert [new_epochs(data, tmp_path, partial(SETTINGS[name], 0.5)) for _ in range(2)] == [1, 0]
    with pytest.raises(ValueError, match=f"with {name.rstrip('=')}=0.5"):
        new_epochs(data, tmp_path, partial(SETTINGS[name], 0.25))


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_attribute_that_is_no_argument_may_differ(data, tmp_path):
    def make(started):
        loss = Learned()
        loss.started = started
        return {"loss": loss}

    assert [new_epochs(data, tmp_path, partial(make, clock)) for clock in (1.0, 2.0)] == [1, 0]


@pytest.mark.parametrize("name", STARTS)
def test_another_first_state_is_warned_of(data, tmp_path, name):
    assert new_epochs(data, tmp_path, lambda: {"model": STARTS[name](0.5)}) == 1
    with pytest.warns(UserWarning, match="began from other weights"):
        assert new_epochs(data, tmp_path, lambda: {"model": STARTS[name](2.0)}) == 0


def test_other_shapes_are_refused(data, tmp_path):
    def with_head(width):
        model = LightGCN(SIDES, 16)
        model.head = torch.nn.Parameter(torch.ones(width))
        return model

    fitted(data, CONFIG, with_head(3), checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"another shape of head"):
        fitted(data, CONFIG, with_head(4), checkpoint=tmp_path)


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
