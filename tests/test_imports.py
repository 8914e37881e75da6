import importlib
import inspect

import pytest
from torch_geometric.nn import MessagePassing

from tests.forks import forked

PUBLIC = ["", ".nn", ".datasets", ".training", ".ranking", ".baselines", ".analysis"]
FROM_PYG = {*dir(MessagePassing), "collect"}  # PyG adds the last to a class when it is first used
QUIETLY = """
import logging, sys, warnings, numpy, torch, torch_geometric.nn
def state():
    seeds = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
    return torch.get_num_threads(), seeds, list(warnings.filters), list(logging.root.handlers)
before, loaded = state(), set(sys.modules)
from tgl_lightgcn import LGConv, LightGCN
assert state() == before
added = set(sys.modules) - loaded
assert "tgl_lightgcn.nn.conv" in added
assert not added & {"numba", "pandas", "duckdb", "triton", "tgl_lightgcn.cli"}, added
"""


def test_a_layer_loads_nothing_heavy_and_changes_no_global_state():
    assert forked(QUIETLY) == 0


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_docstring(name):
    module = importlib.import_module(f"tgl_lightgcn{name}")
    for thing in filter(callable, (getattr(module, public) for public in module.__all__)):
        members = {k: v for k, v in vars(thing).items() if k not in FROM_PYG}
        own = [v for k, v in members.items() if inspect.isfunction(v) and k[0] != "_"]
        assert [part for part in (thing, *own) if not part.__doc__] == []
