"""Past one process, and up to 42 million edges."""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, Graph, LightGCN, Recommender, Trainer
from tgl_lightgcn.datasets import Synthetic
from tgl_lightgcn.training.memory import training_bytes

from .data import RATES, SYNTHETIC, load
from .peers import steps_of
from .timing import added_memory, apart, finish, race, start, timed


def sharding(options: Namespace) -> dict[str, Any]:
    """A step in one process of one thread and in two, and what each process holds and sends."""
    found = {}
    for name in dict.fromkeys([options.datasets[0], options.datasets[-1]]):
        for count in (1, 2):
            with tempfile.TemporaryDirectory() as folder:
                arguments = name, options.root, folder, 1 if options.quick else 60, count
                ranks = [start(_rank, *arguments, n, OMP_NUM_THREADS="1") for n in range(count)]
                found[f"{name}, {count}"] = next(iter([finish(rank) for rank in ranks]))
    return found


def large(options: Namespace) -> dict[str, Any]:
    """A million users: preparing the graph, then an epoch of "fast" and serving."""
    users, items, edges = SYNTHETIC["tiny"] if options.quick else (1_000_000, 300_000, 42_000_000)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges")
        made = Synthetic(users, items, edges, test_fraction=0)[0]
        save_file({"edges": made[RATES].edge_index}, path)
        del made
        found = {job.__name__[1:]: apart(job, path, users, items) for job in (_prepare, _train)}
    predicted = training_bytes(Config.preset("fast"), (users, items), edges)
    return {**found, "predicted_mb": round(predicted / 1e6)}


def _rank(name: str, root: str, folder: str, steps: int, count: int, rank: int) -> dict[str, Any]:
    data, found = load(name, root), {}
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=count)
    with added_memory(found):
        trainer = Trainer(data, Config.preset("paper", device="cpu"))
        step = steps_of(trainer)
        with mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as spy:
            step()
    # Every process must take the same number of steps, so a turn is one step.
    found |= race({"ms": step}, steps, 0)
    found["sent_kb"] = sum(call.args[1].nbytes for call in spy.call_args_list) * (count - 1) / 1e3
    parts = [part for part in trainer._steps.step._adam if part is not None]
    found["table_and_adam_mb"] = round(sum(part.nbytes for part in parts) / 1e6, 1)
    dist.destroy_process_group()
    return found


def _prepare(path: str, users: int, items: int) -> dict[str, Any]:
    edge_index, found = load_file(path)["edges"].clone(), {}
    model = LightGCN((users, items), 1, 1)  # one column, so that the graph is all it holds
    with added_memory(found):
        found["seconds"] = timed(
            lambda: model.get_embedding(Graph(edge_index, None, (users, items)))
        )[0]
    return found


def _train(path: str, users: int, items: int) -> dict[str, Any]:
    data, found = HeteroData(), {}
    data["user"].num_nodes, data["item"].num_nodes = users, items
    data[RATES].edge_index = load_file(path)["edges"].clone()
    config = Config.preset("fast", epochs=1, refit=False, device="cpu")
    with added_memory(found), torch.no_grad():
        found["fit_seconds"], recommender = timed(lambda: Recommender.fit(data, config))
        found["epoch"] = recommender.history[0]
        calls = {"one_user_ms": lambda: recommender.recommend(7)}
        calls["1000_users_ms"] = lambda: recommender.recommend(range(min(users, 1000)))
        found |= race(calls, 5, 0)
    return found
