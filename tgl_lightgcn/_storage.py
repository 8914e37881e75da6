"""Atomic writes, and the versioned container that every stored format uses.

Nothing here loads torch, unless it is given tensors or asked for them.
"""

import errno
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open

StrPath = str | os.PathLike[str]
Array = Any  # a NumPy array or a torch tensor
VERSIONS = {"recommender": 3, "checkpoint": 3, "dataset": 1}  # the newest; all older ones open
_CONTENT = "content.json"  # a tensor of UTF-8, because safetensors limits the size of its header
_SCRATCH = ".tgl-lightgcn-part-"
_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)  # these name no file
_WRITE_FAILURE = "Cannot write {}, which is left as it was: {}"
_DAY = 86_400
# Windows cannot replace a file that is open, so a save tries for a minute while a server reads it.
_RETRIES = 600 if os.name == "nt" else 0


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` if the block ends without an error.

    Writers to one path do not disturb each other, and the last to finish wins. What killed writers
    left in the same folder a day ago is removed. A symbolic link is followed, and stays a link.
    """
    target = real_file(path)
    try:
        # A folder, and not a file, so that it also catches the temporary files that libraries make.
        with tempfile.TemporaryDirectory(
            prefix=_SCRATCH, dir=target.parent, ignore_cleanup_errors=True
        ) as folder:
            part = Path(folder, Path(path).name)
            part.touch()
            _remove_abandoned(target.parent, part.stat().st_mtime)
            # Read now, because some writers put a private file of their own in the place of `part`.
            wanted = (target if target.is_file() else part).stat()
            yield part
            with part.open("rb+") as file:
                os.fsync(file.fileno())
            for owner in (-1, wanted.st_uid):  # the group alone, since only root may set the owner
                with suppress(OSError, AttributeError):  # the second: Windows has no chown
                    os.chown(part, owner, wanted.st_gid)
            with suppress(OSError):  # some file systems have no permissions
                part.chmod(wanted.st_mode)
            _rename(part, target)
    except OSError as error:
        if error.errno in _WRITE_FAULTS or _SCRATCH in str(error.filename):
            raise OSError(error.errno, _WRITE_FAILURE.format(path, error.strerror)) from error
        raise


def real_file(path: StrPath) -> Path:
    """The file that a write to ``path`` changes, in a folder that exists."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    return target


def save(path: StrPath, kind: str, arrays: Mapping[str, Array], content: dict[str, Any]) -> None:
    """Write NumPy arrays, or else torch tensors, and JSON-compatible ``content`` as one file."""
    text = np.frombuffer(bytearray(json.dumps(content).encode()), np.uint8)
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        writer = import_module("safetensors.numpy")
        stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        stored[_CONTENT] = text
    else:
        writer = import_module("safetensors.torch")
        # Copies, because safetensors refuses tensors that share memory.
        stored = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in arrays.items()}
        stored[_CONTENT] = import_module("torch").from_numpy(text)
    header = {
        "format": f"tgl_lightgcn.{kind}",
        "version": str(VERSIONS[kind]),
        "sha256": digest(stored),
    }
    with replacing(path) as part:
        try:
            writer.save_file(stored, part, header)
        except SafetensorError as error:
            raise OSError(_WRITE_FAILURE.format(path, error)) from error


def load(
    path: StrPath, kind: str, framework: Literal["torch", "numpy"] = "torch"
) -> tuple[dict[str, Array], dict[str, Any]]:
    """What :func:`save` wrote, or a ``ValueError`` that says why the file cannot be trusted.

    The content gains the file's ``format_version``, by which the caller reads an older one.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(errno.ENOENT, f"No such {kind} file", str(path))
    try:
        with safe_open(path, framework) as file:
            header = file.metadata() or {}
            version = _checked_version(path, kind, header)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if framework == "torch":  # whose tensors are mapped to a file that may be overwritten
                arrays = {name: tensor.clone() for name, tensor in arrays.items()}
    except (SafetensorError, TypeError) as error:  # the second: a dtype that NumPy lacks
        raise ValueError(
            f"{path} is cut short or is not a {kind} file ({error}). Copy or save it again."
        ) from error
    if header.get("sha256") != digest(arrays):
        raise ValueError(f"{path} was altered: its checksum does not match. Copy or save it again.")
    content = json.loads(_bytes_of(arrays.pop(_CONTENT)).tobytes())
    return arrays, {**content, "format_version": version}


def digest(arrays: Mapping[str, Array]) -> str:
    """The SHA-256 of the names, dtypes, shapes and bytes, in the order of the names.

    An array and a tensor of the same values have the same digest.
    """
    total = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        dtype = str(array.dtype).removeprefix("torch.")
        total.update(f"{name} torch.{dtype} {list(array.shape)}\n".encode())
        if 0 not in array.shape:
            total.update(_bytes_of(array).data)
    return total.hexdigest()


def _bytes_of(array: Array) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array.ravel().view(np.uint8)
    return array.detach().cpu().contiguous().view(-1).view(import_module("torch").uint8).numpy()


def _checked_version(path: StrPath, kind: str, header: dict[str, str]) -> int:
    if (found := header.get("format")) != f"tgl_lightgcn.{kind}":
        raise ValueError(f"{path} is not a {kind} file of tgl_lightgcn: its format is {found}.")
    if (version := header.get("version", "")) not in map(str, range(1, VERSIONS[kind] + 1)):
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{VERSIONS[kind]}. Upgrade tgl_lightgcn."
        )
    return int(version)


def _remove_abandoned(parent: Path, now: float) -> None:
    """Remove the scratch folders in which nothing has changed for a day.

    Age tells what a lock cannot: on NFS, a lock on a folder does not reach other machines. ``now``
    is the time of a new file there, because a file server's clock may differ from ours.
    """
    for folder in parent.glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            if all(path.stat().st_mtime < now - _DAY for path in (folder, *folder.iterdir())):
                shutil.rmtree(folder)


def _rename(part: Path, target: Path) -> Path:
    for _ in range(_RETRIES):
        with suppress(PermissionError):
            return part.replace(target)
        time.sleep(0.1)
    return part.replace(target)
