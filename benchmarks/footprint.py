"""The memory of a training step."""

from argparse import Namespace
from typing import Any

from torch_geometric import nn as pyg

from . import peers
from .contest import program_step
from .data import load
from .timing import added_memory, apart


def memory(options: Namespace) -> dict[str, Any]:
    """The memory that setting up and three steps add to the loaded data, on a CPU."""
    peers.trainer_step(load("tiny", ""), "cpu")()  # fills the compile cache
    name = options.datasets[0]
    return {who: apart(_footprint, who, name, options.root) for who in ("Trainer", "PyG")}


def _footprint(who: str, name: str, root: str) -> dict[str, Any]:
    data, found = load(name, root), {}
    with added_memory(found):
        is_ours = who == "Trainer"
        call = peers.trainer_step(data, "cpu") if is_ours else program_step("lightgcn", pyg, data)
        for _ in range(3):
            call()
    return found
