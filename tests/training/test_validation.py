"""Cutting the rate on a plateau, validating on last visits, and ranking by cosines."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.support import RATES, close, mirrored, normalized, polynomial
from tests.training.test_trainer import SMALL, fitted, table, validation_split
from tgl_lightgcn import Config, Trainer
from tgl_lightgcn.datasets.edges import Edges, train_edges
from tgl_lightgcn.training.steps import Steps

PLATEAU = Config(lr=0.08, lr_plateau=0.5, validation=0.2, patience=3, refit=True, **SMALL)


def test_each_plateau_cuts_the_rate_and_a_refit_repeats_the_cuts(data, monkeypatch):
    scores, rates, plain = iter([0.1, 0.2, 0.2005, 0.3, 0.25, 0.4, 0.39]), [], Steps.losses

    def losses(steps, epoch, own, history):
        rates.append(next(own))
        return plain(steps, epoch, own, history)

    monkeypatch.setattr(Steps, "losses", losses)
    monkeypatch.setattr(Trainer, "_measure", lambda _: {"ndcg@20": next(scores)})
    fitted(data, PLATEAU)
    until_the_best = [0.08, 0.08, 0.08, 0.04, 0.04, 0.02]
    assert rates == [*until_the_best, 0.02, *until_the_best]


def test_a_resumed_run_repeats_the_cuts(data, tmp_path):
    def stop(record):
        raise KeyboardInterrupt

    whole, history = fitted(data, PLATEAU)
    for _ in history:  # an epoch at a time
        with pytest.raises(KeyboardInterrupt):
            fitted(data, PLATEAU, checkpoint=tmp_path, callback=stop)
    assert torch.equal(table(fitted(data, PLATEAU, checkpoint=tmp_path)[0]), table(whole))


def test_times_hold_out_the_whole_last_visit_of_each_user_who_came_back():
    pairs = torch.tensor([[0, 0, 0, 1, 1, 2, 3, 3], [0, 1, 2, 0, 1, 2, 3, 0]])
    edges = Edges(pairs, None, (4, 4), torch.tensor([9, 1, 9, 5, 5, 7, 3, 2]))
    train, held = validation_split(Config(validation=0.1), edges)
    assert held.pairs.T.tolist() == [[0, 0], [0, 2], [3, 3]]
    assert train.time.tolist() == [1, 5, 5, 7, 2]


def test_times_that_tell_no_visits_apart_leave_the_split_random(data):
    config, edges = Config(validation=0.2), train_edges(data)
    timed = edges._replace(time=edges.pairs[0].clone())
    assert torch.equal(*(validation_split(config, one)[1].pairs for one in (edges, timed)))


def test_a_checkpoint_of_other_times_is_refused(data, tmp_path):
    config, edges, order = Config(epochs=1, **SMALL), train_edges(data), data[RATES].edge_index[1]
    fitted(edges._replace(time=order), config, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other data"):
        fitted(edges._replace(time=-order), config, checkpoint=tmp_path)


def test_cosine_scoring_adds_the_popularity_that_the_negatives_took(data):
    config = Config(loss="softmax", temperature=0.2, negative_power=0.75, **SMALL)
    model, index = Trainer(data, replace(config, scoring="cosine")).model, data[RATES].edge_index
    a = normalized(mirrored(index, None, 240, 180))
    units = F.normalize(polynomial(a, model.embedding.weight, [0.25] * 4))
    expected = units[:240] @ units[240:].T + 0.15 * index[1].bincount(minlength=180).clamp(1).log()
    users, items = model.get_vectors(index)
    close(*(scores - scores.mean() for scores in (users @ items.T, expected)))
