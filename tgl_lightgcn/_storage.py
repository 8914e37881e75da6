"""Files that are whole or absent, and the versioned container that every stored format uses."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

StrPath = str | os.PathLike[str]
VERSIONS = {"recommender": 1, "checkpoint": 1, "dataset": 1}
_CONTENT = "content.json"  # a tensor of UTF-8, because safetensors limits the size of its header


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` if the block ends without an error."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
    part = path.with_name(f".part-{os.getpid()}-{path.name}")
    try:
        part.touch()
        mode = part.stat().st_mode
        yield part
        part.chmod(mode)  # some writers put a private file of their own in its place
        with part.open("rb+") as file:
            os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def save(path: StrPath, kind: str, tensors: dict[str, Tensor], content: dict[str, Any]) -> None:
    """Write tensors and JSON-compatible ``content`` as one safetensors file."""
    # Copies, because safetensors refuses tensors that share memory.
    stored = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    stored[_CONTENT] = torch.frombuffer(bytearray(json.dumps(content).encode()), dtype=torch.uint8)
    header = {"format": f"tgl_lightgcn.{kind}", "version": str(VERSIONS[kind])}
    with replacing(path) as part:
        try:
            save_file(stored, part, {**header, "sha256": digest(stored)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}, which is left as it was: {error}") from error


def load(path: StrPath, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """What :func:`save` wrote, or a ``ValueError`` that says why the file cannot be trusted."""
    if not Path(path).is_file():
        raise FileNotFoundError(errno.ENOENT, f"No such {kind} file", str(path))
    try:
        with safe_open(path, "pt") as file:
            _check_header(path, kind, header := file.metadata() or {})
            # Copies, so that nothing stays mapped to a file that may be overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"{path} is cut short or is not a {kind} file ({error}). Copy or save it again."
        ) from error
    if header.get("sha256") != digest(tensors):
        raise ValueError(f"{path} was altered: its checksum does not match. Copy or save it again.")
    return tensors, json.loads(tensors.pop(_CONTENT).numpy().tobytes())


def digest(tensors: dict[str, Tensor]) -> str:
    """The SHA-256 of the tensors' names, dtypes, shapes and bytes, in the order of the names."""
    total = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        if tensor.numel():
            total.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def _check_header(path: StrPath, kind: str, header: dict[str, str]) -> None:
    found, version = header.get("format"), header.get("version")
    if found != f"tgl_lightgcn.{kind}":
        raise ValueError(f"{path} is not a {kind} file of tgl_lightgcn: its format is {found}.")
    if version != str(VERSIONS[kind]):
        raise ValueError(
            f"{path} has format version {version}, newer than the version {VERSIONS[kind]} that "
            "this release reads. Upgrade tgl_lightgcn."
        )
