"""Fetch a file whose contents are known, so that no partial or wrong one is ever kept."""

import hashlib
import shutil
from pathlib import Path
from urllib.request import urlopen

from .._storage import replacing

_TIMEOUT = 30  # seconds without a byte


def blob_id(path: Path) -> str:
    """What ``git hash-object`` prints for the file."""
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def fetch(url: str, path: Path, expected_blob_id: str) -> None:
    """Download ``url`` to ``path``."""
    with replacing(path) as part:
        with urlopen(url, timeout=_TIMEOUT) as reply, part.open("wb") as file:
            shutil.copyfileobj(reply, file)
        if blob_id(part) != expected_blob_id:
            raise OSError("the reply was cut off or corrupt: its hash is not the published file's")
