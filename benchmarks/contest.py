"""A training step of each program, with every contestant at its best.

A contestant is a library and a way to run it. Each first takes two or three steps, which compile
it, give the losses that must agree, and show its pace. Ours and the quickest of PyG's then take
turns. PyG's other ways take seconds a step, so they keep the time of their best first step.
"""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from time import perf_counter
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.typing import Adj, SparseTensor

import tgl_lightgcn

from . import peers, report, results
from .data import both_ways, load, sizes
from .programs import PROGRAMS
from .timing import apart, race, using_threads

FORMATS: dict[str, Callable[[Tensor], Adj]] = {"CSR": peers.csr}
if find_spec("torch_sparse"):
    FORMATS["SparseTensor"] = SparseTensor.from_torch_sparse_coo_tensor
_LIBRARIES = {"PyG": pyg, "ours": tgl_lightgcn}
_TRAINERS = {"Trainer": "float32", "Trainer, mixed": "mixed"}
_IN_REACH = 1.5  # times PyG's best first step: a slower way of PyG's takes no turns


class Contestant(NamedTuple):
    name: str
    step: peers.Step
    threads: int
    first_steps: int = 2

    def __call__(self) -> Tensor:
        with using_threads(self.threads):
            return self.step()


def step(options: Namespace) -> report.Steps:
    """Milliseconds a step, by data set, program and contestant. Earlier runs' other rows stay."""
    path = options.out / "results.json"
    found = results.read(path).get("step", {})
    for name in options.datasets:
        data, plain = load(name, options.root), {}
        if options.device == "cpu":  # in a new process, because this one's malloc has been changed
            plain = apart(as_they_come, name, options.root, options.programs)
        for program in options.programs:
            row = at_their_best(program, data, options) | plain.get(program, {})
            found.setdefault(name, {})[program] = row
            results.store(path, "step", found)
            print(name, program, row, flush=True)
    return found


def as_they_come(name: str, root: str, programs: list[str]) -> dict[str, dict[str, float]]:
    """Milliseconds a step of both libraries: eager, on all threads, and with malloc's defaults."""
    data, found = load(name, root), {}
    for program in programs:
        theirs, ours = (program_step(program, library, data) for library in _LIBRARIES.values())
        found[program] = {
            report.PLAIN_PYG: _first_steps(theirs, 2)[1],
            **race({report.PLAIN_OURS: ours}, 5, 0),
        }
    return found


def at_their_best(program: str, data: HeteroData, options: Namespace) -> dict[str, float]:
    """Milliseconds a step of each contestant, once their first losses are seen to agree."""
    torch.compiler.reset()
    # All share the program's code, and past this limit torch would run the later ones eagerly.
    with torch._dynamo.config.patch(cache_size_limit=64):
        everyone = list(_contestants(program, data, options))
        losses, ms = {}, {}
        for one in everyone:
            losses[one.name], ms[one.name] = _first_steps(one, one.first_steps)
        require_agreement(losses)
        reach = _IN_REACH * report.best(ms, "PyG")
        final = [one for one in everyone if ms[one.name] < reach or "PyG" not in one.name]
        return ms | race({one.name: one for one in final}, options.rounds, options.burst / 3)


def require_agreement(losses: dict[str, list[float]]) -> None:
    """The second loss follows an update, so it also depends on the gradient."""
    expected = losses["PyG"]
    for name, own in losses.items():
        tolerance = 1e-3 if "mixed" in name else 1e-4
        if not all(abs(a - b) < tolerance for a, b in zip(own, expected, strict=False)):
            raise AssertionError(f"The first losses are {own} for {name}, and {expected} for PyG.")


def program_step(
    program: str,
    library: ModuleType,
    data: HeteroData,
    device: str = "cpu",
    compiler: str | None = None,
    matrix: Adj | None = None,
) -> peers.Step:
    """A step on the edges, or on the ``matrix`` that was normalised once."""
    table, edge_index = _first_table(data, device), both_ways(data).to(device)
    model = PROGRAMS[program](library, table, edge_index, matrix is not None)
    forward = torch.compile(model, backend=compiler) if compiler else model
    adjacency = edge_index if matrix is None else matrix
    return peers.stepping(
        lambda rows: model.loss(forward, adjacency, rows), list(model.parameters()), data
    )


def _contestants(program: str, data: HeteroData, options: Namespace) -> Iterator[Contestant]:
    device, most = options.device, torch.get_num_threads()
    compiler = "eager" if options.quick else "inductor"
    fixed = PROGRAMS[program].fixed_matrix(both_ways(data).to(device), sum(sizes(data)))
    for threads in dict.fromkeys([most, 1] if device == "cpu" else [most]):
        end = "" if threads == most else ", one thread"
        for name, library in _LIBRARIES.items():
            yield Contestant(name + end, program_step(program, library, data, device), threads)
            compiled = program_step(program, library, data, device, compiler)
            # The second step compiles again if the number of edges changes.
            yield Contestant(f"{name}, compiled{end}", compiled, threads, first_steps=3)
        # torch.compile does not trace sparse tensors, so these are eager.
        for name, convert in FORMATS.items() if fixed is not None else ():
            on_matrix = program_step(program, pyg, data, device, matrix=convert(fixed))
            yield Contestant(f"PyG on {name}{end}", on_matrix, threads)
    if program == "lightgcn":  # these compute the same loss as that loop
        for name, precision in _TRAINERS.items():
            own = peers.trainer_step(data, device, precision, _first_table(data, device))
            yield Contestant(name, own, most)
        yield Contestant(report.TUNED, peers.tuned_step(data, _first_table(data, device)), most)


def _first_table(data: HeteroData, device: str) -> Tensor:
    """The same for all. It is large, so that a wrong layer moves the loss."""
    torch.manual_seed(0)
    return torch.randn(sum(sizes(data)), peers.WIDTH).to(device)


def _first_steps(call: peers.Step, count: int) -> tuple[list[float], float]:
    """Their losses, and the milliseconds of the quickest."""
    torch.manual_seed(1)
    losses, least = [], math.inf
    for _ in range(count):
        start = perf_counter()
        losses.append(call().item())
        least = min(least, perf_counter() - start)
    return losses, float(f"{1000 * least:.4g}")
