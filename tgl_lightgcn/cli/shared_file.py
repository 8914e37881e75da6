"""A model file that commands and servers share: its lock, and its block list."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tgl_lightgcn as tgl

from .._storage import real_file, replacing
from .output import tell


@contextmanager
def changing(source: Path, out: Path, device: str | None) -> "Iterator[tgl.Recommender]":
    """Load ``source``, let the block change it, and save it as ``out``, under the lock."""
    with locked(out):
        before = identity(out)
        recommender = tgl.Recommender.load(source, device)
        if identity(source) != before:
            recommender.block(block_list(out))
        yield recommender
        if identity(out) != before:  # a Python program saves without the lock
            raise OSError(f"{out} was replaced meanwhile, so nothing is saved. Run this again.")
        recommender.save(out)


def block_list(path: Path) -> list[str | int]:
    """The blocked items of any model at ``path``, which the model that replaces it must keep."""
    try:
        return tgl.Recommender.load(path).blocked if path.exists() and path.stat().st_size else []
    except ValueError as error:
        advice = f"To replace {path} and lose any block list in it, delete it first."
        raise ValueError(f"{error} {advice}") from error


def try_saving(path: Path) -> None:
    """Meet before a fit whatever would stop its save: take the lock, and save the old file again.

    Only a real save shows whether a file may be replaced, and whether there is room beside it.
    """
    with locked(path):
        if path.exists():
            with replacing(path) as part:
                shutil.copyfile(path, part)
                with suppress(OSError):
                    shutil.copystat(path, part)  # so that it does not look newly trained


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock of ``path``, so that no other change comes between a load and the next save."""
    from filelock import FileLock, Timeout  # noqa: PLC0415  (answering needs no lock)

    path = real_file(path)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        with suppress(Timeout):
            lock.acquire(timeout=1)
        if not lock.is_locked:
            tell(f"Waiting for the lock of {path}.")
            lock.acquire()
    except (OSError, NotImplementedError) as error:
        advice = "Save to a folder of your own, on a file system that has locks."
        raise OSError(f"Cannot lock {path}: {error}. {advice}") from error
    try:
        # Other users must be able to take it too. FileLock's own mode= fails where chmod does.
        with suppress(OSError):
            os.chmod(lock.lock_file, 0o666)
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
