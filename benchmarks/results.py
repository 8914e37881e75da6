"""A JSON file of results that grows as they come, and the machine that gave them."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llvmlite.binding
import torch

from tgl_lightgcn._storage import replacing


def read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def record(path: Path, name: str, result: dict[str, Any]) -> None:
    """Print one result, less its history, and put it in the file beside the others."""
    print(name, json.dumps({key: result[key] for key in result if key != "history"}), flush=True)
    store(path, name, result)


def store(path: Path, name: str, result: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as part:
        part.write_text(json.dumps({**read(path), name: result}, indent=1))


def machine() -> dict[str, Any]:
    return {
        "cpu": llvmlite.binding.get_host_cpu_name(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "python": platform.python_version(),
        **{name: version(name) for name in ("torch", "torch_geometric", "numba")},
    }
