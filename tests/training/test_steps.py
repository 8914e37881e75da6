"""Whatever a user changes, and whenever, ``Trainer`` gives what a plain loop gives."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from torch.nn.utils import parametrize
from torch_geometric import nn as pyg

from tests.support import RATES, close, is_fused
from tests.training.test_trainer import SMALL, fitted
from tgl_lightgcn import Config, LightGCN, Trainer, evaluate
from tgl_lightgcn.nn import bpr_loss, l2_penalty
from tgl_lightgcn.training import Batch, Sampler
from tgl_lightgcn.training.capture import Replay

CONFIG = Config(batch_size=1024, l2=0.1, **SMALL)


def swap_table(model):
    weight = model.embedding.weight.detach().flip(0)
    model.embedding = torch.nn.Embedding.from_pretrained(weight, freeze=False)


def override(model):
    plain = model.get_embedding
    model.get_embedding = lambda *graph: plain(*graph).tanh()


def add_penalty(model):
    model.penalty = lambda batch, _: model.embedding.weight[batch.user].mean()


def halve_layer(model):
    return model.convs[1].register_forward_hook(lambda *call: call[-1] / 2)


def mask_gradient(model):
    return model.embedding.weight.register_hook(lambda gradient: gradient * (torch.arange(16) < 8))


def clip_gradient(model):
    def clip(weight):
        weight.grad.clamp_(min=0)

    return model.embedding.weight.register_post_accumulate_grad_hook(clip)


def parametrise(model):
    parametrize.register_parametrization(model.embedding, "weight", torch.nn.Tanh())


def swap_storage(model):
    model.embedding.weight.data = model.embedding.weight.detach() * 2


def fewer_layers(model):
    model.num_layers = 1


def other_alpha(model):
    model.alpha.mul_(torch.arange(4))


CHANGES = [
    *(swap_table, override, add_penalty, halve_layer, mask_gradient, clip_gradient),
    *(parametrise, swap_storage, fewer_layers, other_alpha),
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("before_epoch", [-1, 1], ids=["at first", "between epochs"])
def test_a_change_gives_the_result_of_pygs_model_in_a_plain_loop(
    data, monkeypatch, change, before_epoch
):
    monkeypatch.setattr("tgl_lightgcn.kernels.backends._CACHE_BYTES", 0)  # trains a copy
    ours, theirs = LightGCN((240, 180), 16), pyg.LightGCN(420, 16, 3)
    theirs.load_state_dict(ours.state_dict())
    index = data[RATES].edge_index
    both = torch.cat([one_way := index + torch.tensor([[0], [240]]), one_way.flip(0)], 1)
    handles = [change(model) for model in (ours, theirs)] if before_epoch < 0 else []
    trainer, sampler, adams = Trainer(data, CONFIG, ours), Sampler(index, (240, 180), 1024), {}
    for epoch in range(3):
        if epoch == before_epoch:
            handles = [change(model) for model in (ours, theirs)]
        for handle in filter(None, handles if epoch == 2 else []):
            handle.remove()
        trainer.train_epoch()
        (weight,) = theirs.parameters()
        adam = adams.setdefault(weight, torch.optim.Adam([weight]))
        for batch in sampler.epoch(epoch):
            rows, final = torch.stack(batch.rows(240)), theirs.get_embedding(both)
            loss = bpr_loss(*final[rows]) + 0.1 * l2_penalty(*theirs.embedding.weight[rows])
            adam.zero_grad()
            (loss + getattr(theirs, "penalty", lambda *_: 0)(batch, both)).backward()
            adam.step()
    close(ours.embedding.weight, theirs.embedding.weight)
    assert is_fused(trainer) == (change not in (override, add_penalty, parametrise))


def test_a_model_changed_after_the_trainer_was_made_resumes_with_its_adam_state(data, tmp_path):
    def run(epochs, folder):
        trainer = Trainer(data, Config(epochs=epochs, **SMALL))
        parametrise(trainer.model)
        trainer.fit(folder, progress=False)
        return trainer.model.embedding.weight

    run(1, tmp_path)
    assert torch.equal(run(2, tmp_path), run(2, None))


def test_a_parameter_that_is_thawed_later_is_trained(data):
    model = LightGCN((240, 180), 16, alpha="learned")
    trainer = Trainer(data, CONFIG, model)
    for trained in (False, True):
        model.alpha.requires_grad_(trained)
        trainer.train_epoch()
        assert bool((model.alpha != 0.25).any()) == trained
    model.requires_grad_(False)
    with pytest.raises(ValueError, match="nothing to train"):
        trainer.train_epoch()


def test_a_model_prepares_each_epoch_of_each_phase(data):
    model, seen = LightGCN((240, 180), 16), []
    model.before_epoch = lambda epoch, graph: seen.append((epoch, graph.num_edges))
    history = fitted(data, Config.preset("fast", epochs=2, **SMALL), model)[1]
    assert [epoch + 1 for epoch, _ in seen] == [record["epoch"] for record in history]
    assert seen[0][1] < seen[-1][1] == data[RATES].num_edges


def test_a_subclass_that_loops_over_its_convs_is_right_or_refused(data):
    class Looping(LightGCN):
        def get_embedding(self, edge_index, edge_weight=None):
            layers = [self.embedding.weight]
            for conv in self.convs:
                layers.append(conv(layers[-1], edge_index, edge_weight))
            return torch.stack(layers).mean(0)

    config, plain, looping = Config(epochs=1, **SMALL), LightGCN((240, 180), 16), Looping(420, 16)
    looping.load_state_dict(plain.state_dict())
    close(*(fitted(data, config, model)[0].model.embedding.weight for model in (plain, looping)))
    for use in (lambda model: fitted(data, config, model), lambda model: evaluate(model, data)):
        with pytest.raises(ValueError, match="mirror"):
            use(Looping((240, 180), 16))


def test_pygs_model_is_blended_as_ours_is(data):
    config = Config.preset("best", epochs=1, validation=0.0, **SMALL)
    ours, theirs = LightGCN((240, 180), 16), pyg.LightGCN(420, 16, 3)
    theirs.load_state_dict(ours.state_dict())
    one, other = (evaluate(fitted(data, config, model)[0].model, data) for model in (ours, theirs))
    assert one == pytest.approx(other, abs=2e-3)


def test_a_replay_works_on_the_tables_device(monkeypatch):
    """CUDA is a mock here: this checks which device is asked for, and no more."""
    current, cuda = ["cuda:0"], mock.MagicMock()

    @contextmanager
    def device(chosen):
        current.append(str(chosen))
        yield
        current.pop()

    cuda.device, cuda.stream = device, nullcontext
    monkeypatch.setattr(torch, "cuda", cuda)
    replay, devices = Replay(torch.device("cuda", 1)), []
    for _ in range(5):
        replay(lambda _: devices.append(current[-1]) or torch.ones(()), Batch(*torch.ones(3, 2)))
    assert devices == ["cuda:1"] * 4
    cuda.Stream.assert_called_once_with(torch.device("cuda", 1))
