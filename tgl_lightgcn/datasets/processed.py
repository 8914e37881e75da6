"""A processed ``HeteroData`` on disk, with no pickle."""

from pathlib import Path
from typing import Any

from torch import Tensor
from torch_geometric.data import HeteroData

from .. import _storage


def save(path: Path, data: HeteroData, source: dict[str, Any]) -> None:
    """Store ``data`` with a description of what it was made from."""
    tensors: dict[str, Tensor] = {}
    stores = []
    for number, (key, store) in enumerate(data.to_dict().items()):
        dense = {name: value for name, value in store.items() if type(value) is Tensor}
        tensors |= {f"{number}.{name}": value for name, value in dense.items()}
        plain = {name: value for name, value in store.items() if name not in dense}
        stores.append({"key": key, "tensors": list(dense), "values": plain})
    path.parent.mkdir(exist_ok=True)
    _storage.save(path, "dataset", tensors, {"source": source, "stores": stores})


def load(path: Path, source: dict[str, Any]) -> HeteroData | None:
    """The stored data, if there is any and it was made from ``source``."""
    if not path.exists():
        return None
    try:
        tensors, content = _storage.load(path, "dataset")
    except ValueError as error:
        raise ValueError(f"{error} To rebuild it, pass force_reload=True.") from error
    if content["source"] != source:
        return None
    mapping = {}
    for number, store in enumerate(content["stores"]):
        key = store["key"] if isinstance(store["key"], str) else tuple(store["key"])
        dense = {name: tensors[f"{number}.{name}"] for name in store["tensors"]}
        mapping[key] = {**store["values"], **dense}
    shared = mapping.pop("_global_store", {})
    return HeteroData(mapping, **shared)
