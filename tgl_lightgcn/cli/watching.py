"""A model that follows its file."""

import threading
import warnings
from datetime import datetime, timezone
from pathlib import Path

from ..recommender import Recommender

_POLL_SECONDS = 0.5


def identity(path: Path) -> tuple[int, ...] | None:
    """What changes when the file is written or replaced."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class WatchedModel:
    """``recommender`` is the last model that opened from ``path``, and ``error`` why none since."""

    def __init__(self, path: Path, device: str | None) -> None:
        self._path, self._device = path, device
        self._seen = self._tried = identity(path)
        self._load()

    def watch(self, stopped: threading.Event) -> None:
        while not stopped.wait(_POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Open the file if it has changed, and has stood still since the last poll."""
        before, self._seen = self._seen, identity(self._path)
        if self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        try:
            self._load()
        except Exception as error:  # whatever is wrong with the new file, the old model serves
            self.error: str | None = str(error)
            warnings.warn(f"Keeping the model of {self.loaded_at}. {error}", stacklevel=1)

    def _load(self) -> None:
        recommender = Recommender.load(self._path, self._device)
        # Builds the tables of ids here, and not in the first request.
        recommender.recommend(recommender.user_ids[0], deny=recommender.item_ids[0])
        self.recommender, self.error = recommender, None
        self.loaded_at = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
