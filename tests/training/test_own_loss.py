import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from tests.support import RATES, close, is_fused, mirrored, normalized, polynomial
from tests.training.losses import Learned, hinge
from tests.training.test_trainer import SMALL, backend, fitted, table  # noqa: F401
from tgl_lightgcn import Config, LightGCN, Trainer, baselines
from tgl_lightgcn.nn import bpr_loss, softmax_loss
from tgl_lightgcn.training import Negatives, Sampler

CONFIG = Config(epochs=2, batch_size=512, l2=0.01, **SMALL)


def wanting(loss, *negatives):
    loss = partial(loss)
    loss.negatives = Negatives(*negatives)
    return loss


def pulled(user, positive, negative):
    return (user - positive).square().sum(1).mean()


def corrected(user, positive, negative, batch, log_q):
    logits = user.view(len(negative), -1, user.size(1)) @ negative.mT
    others = (logits - log_q[batch.negative][:, None]).flatten(0, 1).logsumexp(1)
    return F.softplus(others - (user * positive).sum(1) + log_q[batch.positive]).mean()


MAKERS = {
    "function": lambda: hinge,
    "module": Learned,
    "ignores its negatives": lambda: pulled,
    "wants none": lambda: wanting(pulled, 0),
    "wants three": lambda: wanting(lambda u, p, n: hinge(u, p, n.mean(1)), 3),
    "logQ": lambda: wanting(corrected, 32, True, 0.75),
}


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", MAKERS)
def test_the_fused_step_follows_plain_torch(data, name):
    ours, theirs = MAKERS[name](), MAKERS[name]()
    own = list(theirs.parameters()) if name == "module" else []
    if own:
        theirs.load_state_dict(ours.state_dict())
    trainer, index = Trainer(data, CONFIG, loss=ours), data[RATES].edge_index
    x, a = table(trainer).double().requires_grad_(), normalized(mirrored(index, None, 240, 180))
    wanted, optimizer = getattr(ours, "negatives", Negatives()), torch.optim.Adam([x, *own])
    drawn = {"shared_by": 32, "power": 0.75} if wanted.shared else {}
    weights = index[1].bincount(minlength=180).clamp(min=1) ** 0.75
    for batch in Sampler(index, (240, 180), 512, negatives=wanted.count, **drawn).epoch(0):
        rows = batch.user, batch.positive + 240, batch.negative.squeeze(1) + 240
        extras = (batch, (weights / weights.sum()).log()) if wanted.shared else ()
        final = polynomial(a, x, [0.25] * 4)
        loss = theirs(*(final[part] for part in rows), *extras)
        l2 = sum(x[part].square().sum(-1).mean() for part in rows if part.numel())
        optimizer.zero_grad()
        (loss + 0.01 / 2 * l2).backward()
        optimizer.step()
    trainer.train_epoch()
    assert is_fused(trainer)
    close(table(trainer), x)
    if own:
        close(ours.margin, theirs.margin)


@pytest.mark.parametrize("name", MAKERS)
def test_autograd_trains_alike(data, name):
    tables = []
    for hooked in (False, True):
        torch.manual_seed(0)
        trainer = Trainer(data, CONFIG, loss=MAKERS[name]())
        if hooked:
            trainer.model.embedding.weight.register_hook(lambda gradient: gradient)
        trainer.fit(progress=False)
        assert is_fused(trainer) != hooked
        tables.append(table(trainer))
    close(*tables)


def test_a_built_in_loss_is_one_that_a_user_could_give(data):
    fast = partial(Config.preset, "fast", epochs=2, **SMALL)
    softmax = wanting(partial(softmax_loss, temperature=0.15), 256, True, 0.5)
    for loss, named in ((softmax, fast()), (bpr_loss, fast(loss="bpr"))):
        assert torch.equal(table(fitted(data, fast(), loss=loss)[0]), table(fitted(data, named)[0]))


def test_a_refit_starts_the_loss_again_and_the_best_epoch_restores_it(data):
    def margins(**changes):
        torch.manual_seed(0)
        loss, seen = Learned(), []
        config = Config(**{"lr": 0.1, "epochs": 60, **SMALL, **changes})
        fitted(data, config, loss=loss, callback=lambda _: seen.append(loss.margin.item()))
        return loss.margin.item(), seen

    last, seen = margins(validation=0.2, patience=2)
    assert last == seen[-3] != seen[-1]
    assert margins(validation=0.2, patience=2, refit=True)[0] == margins(epochs=len(seen) - 2)[0]


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("way", ["model", "table", "trainer"])
def test_a_loss_that_reads_the_table_gives_it_a_gradient(data, way):
    model = LightGCN((240, 180), 16)
    weight, before = model.embedding.weight, model.embedding.weight.detach().clone()
    read = {
        "model": lambda: model.embedding.weight,
        "table": lambda: weight,
        "trainer": lambda: trainer.model.embedding.weight,
    }[way]
    trainer = Trainer(data, Config(l2=0, **SMALL), model, loss=lambda *_: read().sum())
    trainer.train_epoch()
    close(weight, before - 2e-3)  # two steps of Adam down a constant slope


def test_a_path_to_the_table_that_cannot_be_seen_is_refused(data):
    model = LightGCN((240, 180), 16)
    read = weakref.ref(model.embedding.weight)
    with pytest.raises(ValueError, match="reads the model's table"):
        fitted(data, CONFIG, model, lambda *parts: hinge(*parts) + read().sum())


def test_mistakes_are_named(data):
    counted = partial(hinge)
    counted.negatives = 5
    for loss, words in (
        ("softmax", "named in the config"),
        (Learned, "a function or a module"),
        (counted, "Negatives"),
        (lambda user, *_: user.sum(1), r"one number.*\[512\]"),
        (lambda user, *_: user.sum().item(), "one number"),
        (lambda user, *_: user.sum().detach(), "no gradient"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            fitted(data, CONFIG, loss=loss)
    with pytest.raises(ValueError, match="its own loss"):
        Trainer(data, CONFIG, baselines.build("sgl", data, CONFIG), loss=hinge)
    for wrong in ((-1,), (0, True), (1, False, 0.5)):
        with pytest.raises(ValueError, match=r"count|shared"):
            Negatives(*wrong)
