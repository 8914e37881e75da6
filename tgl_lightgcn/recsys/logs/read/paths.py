"""The files that a path, a folder, a glob, a zip or a list of them stands for."""

import errno
import glob
import os
import re
import tempfile
import zipfile
from collections.abc import Iterable
from functools import cache, partial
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
# Real logs unpack to at most about 50 times their size. Small files may be more regular than that.
_MOST_RATIO = 200
_ALWAYS_ALLOWED = 64 * 10**6


def check_ratio(unpacked: int, path: Path) -> None:
    """Refuse the file at ``path`` once it has given this many bytes."""
    if unpacked > max(_MOST_RATIO * path.stat().st_size, _ALWAYS_ALLOWED):
        raise ValueError(
            f"It unpacks to more than {_MOST_RATIO} times its size, which is the limit. If it is a "
            "true log, unpack it or save it as CSV first."
        )


class File(NamedTuple):
    path: Path
    name: str  # for messages: a member of a zip has the zip's path in front
    requested: bool  # named by the user, and not just found in a folder, a zip or by a glob

    def partitions(self) -> dict[str, str]:
        """The columns that folders such as ``date=2024-01-31`` give to the file's rows."""
        named = (folder.split("=", 1) for folder in Path(self.name).parent.parts if "=" in folder)
        return {unquote(key): unquote(text) for key, text in named}


def as_list(paths: Paths) -> list[Path]:
    some = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(some, Iterable) or hasattr(some, "columns") or hasattr(some, "read"):
        raise TypeError(f"path must be a path or a list of paths, not a {type(paths).__name__}.")
    return [Path(path).expanduser() for path in some]


def on_disk(path: Path) -> list[Path]:
    """The files that ``path`` stands for, with zips unopened. A name that exists is no glob."""
    if path.is_dir():
        entries = [*path.iterdir()]
    elif os.path.lexists(path):
        return [path]
    elif zips := [up for up in path.parents if _is_zip(up) and up.is_file()]:
        return zips
    else:
        entries = [*map(Path, glob.glob(str(path), recursive=True))]
    kept = (one for one in sorted(entries) if not _NOT_DATA.fullmatch(one.name))
    return list(dict.fromkeys(file for one in kept for file in on_disk(one)))


def find_files(paths: list[Path], scratch: Path, may_be_empty: bool = False) -> list[File]:
    """Each file once, in order. Zips are unpacked into ``scratch``."""
    files: dict[Path, File] = {}
    unpacked = cache(partial(_unpack, scratch=scratch))
    for path in paths:
        found = []
        for file in on_disk(path):
            if not _is_zip(file):
                found.append(File(file, str(file), file == path))
                continue
            root = unpacked(file)
            inner = root / path.relative_to(file) if file in path.parents else root
            for one in on_disk(inner):
                found.append(File(one, str(file / one.relative_to(root)), one == inner))
        if not found and not path.exists():
            raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
        files |= {file.path.resolve(): file for file in found}
    if not files and not (may_be_empty and paths):
        raise ValueError(f"There is no data file in {[*map(str, paths)]}.")
    return list(files.values())


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _unpack(path: Path, scratch: Path) -> Path:
    folder = tempfile.mkdtemp(dir=scratch)
    try:
        with zipfile.ZipFile(path) as archive:
            check_ratio(sum(member.file_size for member in archive.infolist()), path)
            archive.extractall(folder)  # which stops at the size that a member declares
    except Exception as error:  # each decompressor has an error of its own
        if getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise ValueError(f"{path}: The zip cannot be unpacked. {error}") from error
    return Path(folder)
