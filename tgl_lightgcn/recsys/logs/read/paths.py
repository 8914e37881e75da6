"""The files that a path, a folder, a glob, a zip or a list of them stands for."""

import errno
import glob
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]

# Files beside the data that are not data. Each pattern is a whole name, of a file or a folder.
_NOT_DATA = re.compile(
    r"\..*|_+[a-z][^.]*|.*\.(md|rst|crc)|(readme[^.]*|licen[sc]e)(\.txt|\.html|\.pdf)?"
    r"|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)


class File(NamedTuple):
    path: Path
    name: str  # for messages: a member of a zip has the zip's path in front
    requested: bool  # named by the user, and not just found in a folder, a zip or by a glob

    def partitions(self) -> dict[str, str | None]:
        """The columns that folders such as ``date=2024-01-31`` give to the file's rows."""
        named = (folder.split("=", 1) for folder in Path(self.name).parent.parts if "=" in folder)
        nulls = ("__HIVE_DEFAULT_PARTITION__", "NULL")
        return {unquote(key): None if text in nulls else unquote(text) for key, text in named}


def as_list(paths: Paths) -> list[Path]:
    some = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(some, Iterable) or hasattr(some, "columns") or hasattr(some, "read"):
        raise TypeError(f"path must be a path or a list of paths, not a {type(paths).__name__}.")
    return [Path(path).expanduser() for path in some]


def on_disk(path: Path) -> list[Path]:
    """The files that ``path`` stands for, with zips unopened. A name that exists is no glob."""
    if path.is_file():
        return [path]
    if path.is_dir():
        return _data_in(path)
    if zips := [up for up in path.parents if _is_zip(up) and up.is_file()]:
        return zips
    matches = map(Path, sorted(glob.glob(str(path), recursive=True)))
    kept = (one for one in matches if one.exists() and not _NOT_DATA.fullmatch(one.name))
    return list(dict.fromkeys(file for one in kept for file in on_disk(one)))


def find_files(paths: list[Path], scratch: Path, may_be_empty: bool = False) -> list[File]:
    """Each file once, in order. Zips are unpacked into ``scratch``."""
    files: dict[Path, File] = {}
    unpacked: dict[Path, Path] = {}
    for path in paths:
        found = []
        for file in on_disk(path):
            if not _is_zip(file):
                found.append(File(file, str(file), file == path))
                continue
            if file not in unpacked:
                unpacked[file] = _unpack(file, scratch)
            root = unpacked[file]
            inner = root / path.relative_to(file) if file in path.parents else root
            entries = list(inner.glob("*"))
            members = entries if len(entries) == 1 and entries[0].is_file() else on_disk(inner)
            alone = len(members) == 1 and (file == path or file in path.parents)
            found += [File(one, str(file / one.relative_to(root)), alone) for one in members]
        if not found and not path.exists():
            raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
        if not found and not may_be_empty:
            raise ValueError(f"{path} holds no data file.")
        files |= {file.path.resolve(): file for file in found}
    if not paths:
        raise ValueError("The list of files is empty.")
    return list(files.values())


def _data_in(folder: Path) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error  # os.walk would pass over a folder that it cannot open

    found = []
    for place, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not _NOT_DATA.fullmatch(name)]
        found += [Path(place, name) for name in names if not _NOT_DATA.fullmatch(name)]
    return sorted(found)


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _unpack(path: Path, scratch: Path) -> Path:
    folder = tempfile.mkdtemp(dir=scratch)
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except Exception as error:  # each decompressor has an error of its own
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise ValueError(f"{path}: The zip cannot be unpacked ({error}). Copy it again.") from error
    return Path(folder)
