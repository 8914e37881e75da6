"""Fetch a file whose contents are known, so that no partial or wrong one is ever kept."""

import hashlib
import shutil
import sys
import time
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from .._storage import replacing

_TIMEOUT = 30  # seconds without a byte
_PAUSES = (1, 4)  # seconds before each further try


def blob_id(path: Path) -> str:
    """What ``git hash-object`` prints for the file."""
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def fetch(url: str, path: Path, expected_blob_id: str) -> None:
    """Download ``url`` to ``path``, and try again after a failure that may pass."""
    print(f"Downloading {url}", file=sys.stderr)
    for pause in _PAUSES:
        try:
            return _fetch_once(url, path, expected_blob_id)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429):
                raise
            print(f"Trying again in {pause} s: {error}", file=sys.stderr)
            time.sleep(pause)
    return _fetch_once(url, path, expected_blob_id)


def _fetch_once(url: str, path: Path, expected_blob_id: str) -> None:
    with replacing(path) as part:
        with urlopen(url, timeout=_TIMEOUT) as reply, part.open("wb") as file:
            shutil.copyfileobj(reply, file)
        if blob_id(part) != expected_blob_id:
            raise OSError("the reply was cut off or corrupt: its hash is not the published file's")
