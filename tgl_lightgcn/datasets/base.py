"""Download, check and read a published split."""

import os
import re
import warnings
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import ClassVar

from torch_geometric.data import HeteroData, InMemoryDataset

from .._storage import StrPath
from . import processed
from .adjacency_list import parse_edges, parse_ids
from .download import blob_id, fetch
from .hetero_data import build_data

Transform = Callable[[HeteroData], HeteroData] | None


class PublishedDataset(InMemoryDataset):
    """A split in the paper's four files. A subclass gives their folder, counts and hashes."""

    url = (
        "https://raw.githubusercontent.com/gusye1234/LightGCN-PyTorch/"
        "947ca2b3b1d2d3545b114145710cb06c4e57b3d2/data"
    )
    raw_file_names = ("train.txt", "test.txt", "user_list.txt", "item_list.txt")
    processed_file_names = "data.safetensors"
    _folder: ClassVar[str]
    _counts: ClassVar[tuple[int, int, int, int]]  # in the order of raw_file_names
    _blob_ids: ClassVar[tuple[str, str, str, str]]

    def __init__(
        self,
        root: StrPath,
        transform: Transform = None,
        pre_transform: Transform = None,
        force_reload: bool = False,
    ) -> None:
        """Open the data set, which is one ``HeteroData``.

        ``("user", "rates", "item")`` has the training edges as ``edge_index`` and the test edges
        as ``edge_label_index``; ``("item", "rated_by", "user")`` has the training edges reversed.
        ``data["user"].ids`` and ``data["item"].ids`` are the original ids.

        Args:
            root: The data set's own folder. Files missing from ``root/raw`` are downloaded.
            transform: Applied at every access.
            pre_transform: Applied once; its result is kept in ``root/processed``.
            force_reload: Whether to read the raw files again in any case.
        """
        super().__init__(os.fspath(root), transform, pre_transform, force_reload=force_reload)
        # There is no process(): PyG unpickles files of its own around that method.
        path = Path(self.processed_paths[0])
        source = {
            "raw": [blob_id(Path(raw)) for raw in self.raw_paths],
            "counts": list(self._counts),
            "pre_transform": re.sub(r" at 0x\w+", "", repr(pre_transform)),
        }
        data = None if force_reload else processed.load(path, source)
        if data is None:
            data = pre_transform(self._read()) if pre_transform else self._read()
            try:
                processed.save(path, data, source)
            except (AttributeError, OSError, TypeError, ValueError, RuntimeError) as error:
                message = f"The processed data was not kept, and will be made again: {error}"
                warnings.warn(message, stacklevel=2)
        self.data, self.slices = self.collate([data])

    def download(self) -> None:
        """Fetch the raw files that are missing."""
        folder = f"{self.url}/{self._folder}/"
        for path, expected in zip(map(Path, self.raw_paths), self._blob_ids, strict=True):
            try:
                if not path.exists():
                    fetch(folder + path.name, path, expected)
            except (OSError, HTTPException) as error:
                missing = [raw.name for raw in map(Path, self.raw_paths) if not raw.exists()]
                raise OSError(
                    f"Could not download {path.name} ({error}). Try again, or put "
                    f"{', '.join(missing)} from {folder} in {self.raw_dir}."
                ) from error

    def _read(self) -> HeteroData:
        paths = list(map(Path, self.raw_paths))
        train, test = (parse_edges(path, *self._counts[2:]) for path in paths[:2])
        users, items = map(parse_ids, paths[2:])
        counts = train.size(1), test.size(1), len(users), len(items)
        for path, count, expected in zip(paths, counts, self._counts, strict=True):
            if count != expected:
                raise ValueError(
                    f"{path} has {count:,} entries, and the published file has {expected:,}. "
                    "Replace it, or delete it to download it again."
                )
        return build_data(users, items, train, test=test)
