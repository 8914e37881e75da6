import json
import os
import re
import resource
import shutil
import signal
import warnings
from dataclasses import replace

import pytest
import torch

from tests.forks import forked
from tests.support import RATES, ROOT, close
from tests.training.test_trainer import SMALL, fitted, table
from tgl_lightgcn import Config, Trainer, baselines
from tgl_lightgcn.datasets.edges import Edges
from tgl_lightgcn.nn import bpr_loss
from tgl_lightgcn.training import Sampler

CONFIG = Config.preset("fast", epochs=3, **SMALL)
KILLED_WHILE_SAVING = """
import os, signal, sys
import safetensors.torch
from tgl_lightgcn import Trainer
from tgl_lightgcn.datasets import Synthetic
from tests.training.test_checkpoint import CONFIG

def half(tensors, path, header):
    whole(tensors, path, header)
    if len(os.listdir(sys.argv[1])) > 1:
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

whole, safetensors.torch.save_file = safetensors.torch.save_file, half
Trainer(Synthetic(240, 180, 3600)[0], CONFIG).fit(sys.argv[1])
"""


def without_times(history):
    return [{key: value for key, value in record.items() if key != "seconds"} for record in history]


@pytest.mark.parametrize("name", [None, "renumbered", "ngcf", "mult-vae", "sgl", "xsimgcl"])
@pytest.mark.filterwarnings("ignore:embedding_dim=16 cannot apply")
def test_a_resumed_run_is_the_run_never_stopped(data, tmp_path, monkeypatch, name):
    if name == "renumbered":
        monkeypatch.setattr("tgl_lightgcn.kernels.backends._CACHE_BYTES", 0)
        name = None
    options = {"hidden": 32, "latent": 8} if name == "mult-vae" else {}

    def trainer():
        return Trainer(data, CONFIG, name and baselines.build(name, data, CONFIG, **options))

    def stop(record):
        new.append(record)
        if len(new) in (1, 3, 4):  # inside the first phase, at its end, and inside the refit
            raise KeyboardInterrupt

    whole, resumed, new = trainer(), trainer(), []
    expected = whole.fit(progress=False)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            trainer().fit(tmp_path, callback=stop, progress=False)
    history = resumed.fit(tmp_path, callback=stop, progress=False)
    assert without_times(history) == without_times(expected) and new == history
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert list(map(json.loads, (tmp_path / "history.jsonl").read_text().splitlines())) == history


def test_a_trainer_stopped_inside_an_epoch_goes_on_only_from_its_checkpoint(
    data, tmp_path, monkeypatch
):
    def cut(sampler, number):
        yield next(whole(sampler, number))
        if number == 1:
            raise KeyboardInterrupt
        yield from list(whole(sampler, number))[1:]

    trainer, whole = Trainer(data, CONFIG), Sampler.epoch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sampler, "epoch", cut)
        trainer.fit(tmp_path, progress=False)
    with pytest.raises(RuntimeError, match="stopped inside"):
        trainer.train_epoch()
    trainer.fit(tmp_path, progress=False)
    assert torch.equal(table(trainer), table(fitted(data, CONFIG)[0]))


def test_kill_9_in_the_middle_of_a_save(data, tmp_path):
    assert forked(KILLED_WHILE_SAVING, tmp_path) == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 3
    for path in tmp_path.rglob("*"):  # what a killed writer left is removed once it is a day old
        os.utime(path, (0, 0))
    new = []
    trainer, _ = fitted(data, CONFIG, checkpoint=tmp_path, callback=new.append)
    assert new[0]["epoch"] == 2 and len(list(tmp_path.iterdir())) == 2
    assert torch.equal(table(trainer), table(fitted(data, CONFIG)[0]))


def test_a_full_disk_keeps_the_last_checkpoint(data, tmp_path):
    config, limits = Config(epochs=1, **SMALL), resource.getrlimit(resource.RLIMIT_FSIZE)
    fitted(data, config, checkpoint=tmp_path)
    trainer = Trainer(data, longer := replace(config, epochs=3))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="left as it was"):
            trainer.fit(tmp_path, progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(tmp_path.iterdir())) == 2
    assert torch.equal(
        table(fitted(data, longer, checkpoint=tmp_path)[0]), table(fitted(data, longer)[0])
    )


def test_another_runs_checkpoint_is_refused(data, tmp_path):
    fitted(data, CONFIG, checkpoint=tmp_path)
    other = data.clone()
    other[RATES].edge_index = other[RATES].edge_index[:, 1:]
    for arguments, words in (
        ((data, replace(CONFIG, lr=0.5)), f"lr={CONFIG.lr}"),
        ((data, replace(CONFIG, epochs=4)), "epochs=3"),
        ((other, CONFIG), "other data"),
        ((data, CONFIG, baselines.build("mf", data, CONFIG)), "other model"),
    ):
        with pytest.raises(ValueError, match=words):
            fitted(*arguments, checkpoint=tmp_path)


def test_a_run_that_stopped_early_goes_on_with_more_patience_and_epochs(data, tmp_path):
    brief = Config(lr=0.1, epochs=40, validation=0.2, patience=1, **SMALL)
    longer, new = replace(brief, epochs=50, patience=4), []
    done = len(fitted(data, brief, checkpoint=tmp_path)[1])
    resumed, history = fitted(data, longer, checkpoint=tmp_path, callback=new.append)
    whole, expected = fitted(data, longer)
    assert without_times(history) == without_times(expected) and new == history[done:] != []
    assert torch.equal(table(resumed), table(whole))
    with pytest.raises(ValueError, match="patience=4"):
        fitted(data, brief, checkpoint=tmp_path)


def test_other_files_in_the_folder_are_left_alone(data, tmp_path):
    mine = [tmp_path / name for name in (".tmp_notes", ".tmpabcdef", ".part-0.crc", "notes.txt")]
    for path in mine:
        path.write_text("mine")
    for epochs in (1, 2):
        fitted(data, Config(epochs=epochs, **SMALL), checkpoint=tmp_path)
    assert [path.read_text() for path in mine] == ["mine"] * 4


def stored_run(name):
    """The arguments of the run whose first two epochs ``tests/stored`` has."""
    edges = Edges(torch.tensor([[0, 0, 1, 2], [0, 1, 1, 2]]), None, (3, 3))
    config = Config(
        embedding_dim=4, epochs=3, device="cpu", clip_norm=0.1 if name == "v3" else None
    )
    model = None if name == "v1" else baselines.build("grmf", edges, config)
    return edges, config, model, torch.nn.TripletMarginLoss() if name == "v2" else None


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["v1", "v1-model", "v2", "v3"])
def test_a_stored_checkpoint_resumes(tmp_path, name):
    stored, new = ROOT / f"tests/stored/checkpoint-{name}.safetensors", []
    shutil.copy(stored, tmp_path / "checkpoint.safetensors")
    edges, config, model, loss = stored_run(name)
    with pytest.raises(ValueError, match="other loss"):
        fitted(edges, config, model, bpr_loss, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other model"):
        fitted(edges, config, baselines.build("mf", edges, config), loss, checkpoint=tmp_path)
    trainer, history = fitted(*stored_run(name), checkpoint=tmp_path, callback=new.append)
    assert (len(history), len(new)) == (3, 1)
    close(table(trainer), table(fitted(*stored_run(name))[0]))


@pytest.mark.parametrize("preset", [("paper",), ("fast", "gowalla"), ("best",), ("auto",)])
def test_a_refusal_has_the_config_that_resumes_the_run(data, tmp_path, preset):
    began, history = fitted(
        data, Config.preset(*preset, epochs=1, l2=0.3, **SMALL), checkpoint=tmp_path
    )
    with pytest.raises(ValueError, match=r"another run, with .*l2=0\.3") as refusal:
        fitted(data, Config.preset(*preset, **SMALL), checkpoint=tmp_path)
    pasted = eval(re.search(r"Config\(.*\)", str(refusal.value))[0]).replace(device="cpu")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* cannot apply")
        resumed, kept = fitted(data, pasted, checkpoint=tmp_path)
    assert resumed.config == began.config
    assert kept == history
