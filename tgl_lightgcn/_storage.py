"""Atomic writes, and the versioned container that every stored format uses.

Nothing here loads torch, unless it is given tensors or asked for them.
"""

import errno
import hashlib
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
from safetensors import SafetensorError, safe_open

if sys.platform != "win32":
    import fcntl

logger = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]
Array = Any  # a NumPy array or a torch tensor
VERSIONS = {"recommender": 3, "checkpoint": 3, "dataset": 1}  # the newest; all older ones open
_CONTENT = "content.json"  # a tensor of UTF-8, because safetensors limits the size of its header
_SCRATCH = ".tgl-lightgcn-part-"
_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)  # these name no file
_DAY = 86_400


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A temporary path that takes the place of ``path`` if the block ends without an error.

    Writers to one path do not disturb each other, and the last to finish wins. What killed writers
    left in the same folder is removed. A symbolic link is followed, and stays a link.
    """
    name, path = Path(path).name, Path(os.path.realpath(path) if os.path.islink(path) else path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
    try:
        with _scratch_folder(path.parent) as folder:
            part = folder / name
            part.touch()
            mode = (path if path.is_file() else part).stat().st_mode
            yield part
            with part.open("rb+") as file:
                os.fsync(file.fileno())
            part.chmod(mode)  # some writers put a private file of their own in its place
            part.replace(path)
    except OSError as error:
        if error.errno in _WRITE_FAULTS or _SCRATCH in str(error.filename):
            raise OSError(error.errno, _write_failure(path, error.strerror)) from error
        raise


@contextmanager
def editing(path: StrPath) -> Iterator[None]:
    """Hold the lock of ``path``, so that no other edit comes between a load and the next save."""
    from filelock import FileLock, Timeout  # noqa: PLC0415  (a model that only answers needs none)

    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():  # which FileLock would create
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(path.parent))
    lock = FileLock(path.with_name(f".{path.name}.lock"), mode=0o666)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        logger.info("Waiting for another command that is changing %s.", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def identity(path: Path) -> tuple[int, ...] | None:
    """A value that changes when the file is written or replaced, or None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def save(path: StrPath, kind: str, arrays: Mapping[str, Array], content: dict[str, Any]) -> None:
    """Write NumPy arrays, or else torch tensors, and JSON-compatible ``content`` as one file."""
    text = np.frombuffer(bytearray(json.dumps(content).encode()), np.uint8)
    if all(isinstance(array, np.ndarray) for array in arrays.values()):
        stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        stored[_CONTENT], writer = text, "safetensors.numpy"
    else:
        # Copies, because safetensors refuses tensors that share memory.
        stored = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in arrays.items()}
        stored[_CONTENT], writer = import_module("torch").from_numpy(text), "safetensors.torch"
    header = {"format": f"tgl_lightgcn.{kind}", "version": str(VERSIONS[kind])}
    with replacing(path) as part:
        try:
            import_module(writer).save_file(stored, part, {**header, "sha256": digest(stored)})
        except SafetensorError as error:
            raise OSError(_write_failure(path, error)) from error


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
            version = _checked_version(path, kind, header := file.metadata() or {})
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
    found, version = header.get("format"), header.get("version")
    if found != f"tgl_lightgcn.{kind}":
        raise ValueError(f"{path} is not a {kind} file of tgl_lightgcn: its format is {found}.")
    if version not in [str(number) for number in range(1, VERSIONS[kind] + 1)]:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to version "
            f"{VERSIONS[kind]}. Upgrade tgl_lightgcn."
        )
    return int(str(version))


def _write_failure(path: StrPath, cause: object) -> str:
    return f"Cannot write {path}, which is left as it was: {cause}"


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder, which also catches the temporary files that libraries make."""
    for other in parent.glob(f"{_SCRATCH}*"):
        # An empty folder may belong to a writer that has not locked it yet.
        with suppress(OSError):
            if any(other.iterdir()):
                with _locked(other) as unused:
                    if unused:
                        shutil.rmtree(other)
    with tempfile.TemporaryDirectory(None, _SCRATCH, parent) as name, _locked(Path(name)):
        yield Path(name)


@contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Hold a lock that ends with the process, and tell whether nobody else held it."""
    if sys.platform == "win32":  # which cannot lock a folder
        yield time.time() - folder.stat().st_mtime > _DAY
        return
    descriptor, taken = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):  # held by another, or a file system without locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            taken = True
        yield taken
    finally:
        os.close(descriptor)
