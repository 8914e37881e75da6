"""Real processes on the loopback interface."""

import json
import signal
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from tests.forks import together
from tests.support import close, python
from tests.training.losses import Learned
from tests.training.test_trainer import fitted, table
from tests.training.worker import CONFIGS, with_side
from tgl_lightgcn import Recommender, evaluate

WORKER = "from tests.training.worker import main; main()"
LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "OMP_NUM_THREADS": "1",
}


def run(folder, count, *jobs):
    """Each process's exit status."""
    ranks = [{**LOOPBACK, "WORLD_SIZE": str(count), "RANK": str(n)} for n in range(count)]
    return together(WORKER, folder, *jobs, environments=ranks)


def alike(one, other):
    """Equal to rounding, which Adam magnifies in the few places where a gradient is nearly 0."""
    assert (one - other).abs().quantile(0.99) < 1e-5
    close(one, other, 2e-3)


def test_several_processes_match_one_and_another_count_resumes_after_a_kill(data, tmp_path):
    """One test, because starting a process takes longer than all of its jobs."""
    expected = table(fitted(data, CONFIGS["softmax"])[0])  # first, so that one process compiles
    survivor, killed = run(tmp_path, 2, "side", "die")
    assert killed == -signal.SIGKILL and survivor != 0
    assert run(tmp_path, 3, "resume", "train") == [0] * 3
    alike(load_file(tmp_path / "resumed-2")["embedding.weight"], expected)
    check_training(data, tmp_path, 3)
    check_side_data(data, tmp_path)


def check_training(data, tmp_path, count):
    for name, config in CONFIGS.items():
        trainer, history = fitted(data, config)
        expected = {"loss": history[-1]["loss"], "ndcg": evaluate(trainer.model, data)["ndcg@20"]}
        for rank in range(count):
            with safe_open(tmp_path / f"{name}-{rank}", "pt") as file:
                alike(file.get_tensor("embedding.weight"), table(trainer))
                assert {k: float(v) for k, v in file.metadata().items()} == pytest.approx(
                    expected, abs=1e-4
                )
    torch.manual_seed(0)
    trainer, _ = fitted(data, CONFIGS["bpr"], loss=(loss := Learned()))
    metrics = evaluate(trainer.model, data, popularity=True)
    for rank in range(count):
        with safe_open(tmp_path / f"own-{rank}", "pt") as file:
            alike(file.get_tensor("embedding.weight"), table(trainer))
            close(file.get_tensor("margin"), loss.margin)
            for name, value in json.loads(file.metadata()["metrics"]).items():
                assert value == pytest.approx(metrics[name], rel=0.02)


def check_side_data(data, tmp_path):
    (alone := with_side(data)).fit(progress=False)
    (resumed := with_side(data)).fit(tmp_path / "side", progress=False)
    for state in (load_file(tmp_path / "side-1"), resumed.model.state_dict()):
        for name in ("embedding.weight", "projections.item.weight"):
            alike(state[name], alone.model.state_dict()[name])


def test_torchrun_trains_and_only_the_first_process_reports(tmp_path):
    launcher = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 "
    launcher += "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    command = "-m tgl_lightgcn train --epochs 1 --json --device cpu --out"
    printed = python(*launcher.split(), *command.split(), tmp_path / "m", **LOOPBACK).stdout
    result = json.loads(printed[printed.index("{") :])  # torch 2.9's gloo greets on standard output
    assert result["test"]["model"]["recall@20"] > result["test"]["most popular"]["recall@20"]
    assert len(Recommender.load(tmp_path / "m").user_ids) == 2000
