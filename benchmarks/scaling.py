"""Past one process, and up to 100 million edges."""

import tempfile
from argparse import Namespace
from itertools import islice
from pathlib import Path
from time import process_time
from typing import Any
from unittest import mock

import duckdb
import pandas as pd
import torch
import torch.distributed as dist
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, Interactions, Recommender, Trainer
from tgl_lightgcn.training import Sampler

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
    """10 and 100 million edges: from a Parquet file, through an epoch of "fast", to a list."""
    found = {}
    for edges in (5000,) if options.quick else (10**7, 10**8):
        num_nodes = edges // 50, edges // 200
        with tempfile.TemporaryDirectory() as folder:
            apart(_write_log, path := Path(folder, "log.parquet"), *num_nodes, edges)
            found[f"{edges:,} edges"] = apart(_from_file_to_list, path, options.steps)
    return found


def edge_bytes(options: Namespace) -> dict[str, Any]:
    """The bytes that each further edge adds to the peak of "fast", with validation and refit."""
    users, items, edges = SYNTHETIC["tiny"] if options.quick else (300_000, 20_000, 10_000_000)
    # With this, glibc returns freed blocks at once, so resident memory is what is still held.
    runs = (
        start(_short_fit, users, items, n * edges, MALLOC_MMAP_THRESHOLD_="131072") for n in (1, 2)
    )
    once, twice = (finish(run)["added_mb"] for run in runs)
    return {"added_mb": [once, twice], "bytes an edge": round((twice - once) * 1e6 / edges, 1)}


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


def _random_edges(users: int, items: int, count: int) -> torch.Tensor:
    """In no order and with repeats. Item popularity has a long tail."""
    torch.manual_seed(0)
    return torch.stack(
        [torch.randint(users, (count,)), torch.rand(count).square_().mul_(items).long()]
    )


def _epochs_cut_to(steps: int | None) -> Any:
    epoch = Sampler.epoch
    return mock.patch.object(Sampler, "epoch", lambda *given: islice(epoch(*given), steps))


def _short_fit(users: int, items: int, edges: int) -> dict[str, Any]:
    data, found = HeteroData(), {}
    data["user"].num_nodes, data["item"].num_nodes = users, items
    data[RATES].edge_index = _random_edges(users, items, edges)
    config = Config.preset("fast", embedding_dim=4, batch_size=4096, epochs=1, device="cpu")
    with added_memory(found), _epochs_cut_to(2):
        Trainer(data, config).fit(progress=False)
    return found


def _write_log(path: str, users: int, items: int, edges: int) -> None:
    user, item = _random_edges(users, items, edges).int().numpy()
    with duckdb.connect() as db:
        db.from_df(pd.DataFrame({"user": user, "item": item}, copy=False)).write_parquet(path)


def _from_file_to_list(path: str, steps: int | None) -> dict[str, Any]:
    reading, fitting, serving = {}, {}, {}
    with added_memory(reading):
        reading["seconds"], log = timed(lambda: Interactions.read(path))
    config = Config.preset("fast", epochs=1, refit=False, device="cpu")
    with added_memory(fitting), _epochs_cut_to(steps):
        fitting["seconds"], recommender = timed(lambda: Recommender.fit(log, config))
    with added_memory(serving):
        users = recommender.user_ids[:1000]
        calls = {"one_user_ms": lambda: recommender.recommend(users[7])}
        serving |= race({**calls, "1000_users_ms": lambda: recommender.recommend(users)}, 5, 0)
    found = {"reading": reading, "fitting": fitting, "serving": serving}
    return {**found, "epoch": recommender.history[0], "cpu_seconds": round(process_time())}
