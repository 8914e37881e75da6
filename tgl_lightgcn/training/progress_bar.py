"""A phase's progress on standard error: a bar in a terminal, and elsewhere a line an epoch."""

import logging
import sys

from tqdm import tqdm

from .records import Progress, Record

_log = logging.getLogger(__name__)


def report(line: str, shown: bool) -> None:
    """Show a line of progress, or else log it."""
    if shown:
        print(line, file=sys.stderr, flush=True)
    else:
        _log.debug(line)


class ProgressBar(tqdm):
    """Counts epochs, in fractions. It gives the time left only if the last epoch ``is_fixed``."""

    def __init__(self, progress: Progress, last_epoch: int, is_fixed: bool, shown: bool) -> None:
        self._first_epoch, self._is_fixed, self._shown = progress.epoch + 1, is_fixed, shown
        super().__init__(
            desc=progress.phase,
            initial=progress.epoch,
            total=max(last_epoch, progress.epoch),
            bar_format="{desc} {bar:24} epoch {n:.1f}/{total} [{elapsed}{postfix}]",
            mininterval=0.5,
            disable=None if shown else True,  # None: unless standard error is a terminal
        )

    def advance(self, share: float) -> None:
        """Count a share of an epoch."""
        self.update(max(0, min(share, self.total - self.n)))

    def show(self, record: Record, metric: str, last_epoch: int) -> None:
        """Show an epoch's loss and validation score."""
        epoch, self.total = record["epoch"], last_epoch
        parts = [f"{name} {record[name]:.4f}" for name in ("loss", metric) if name in record]
        if self._is_fixed and self._first_epoch < epoch < last_epoch:  # the first also compiles
            parts.append(f"{self.format_interval(record['seconds'] * (last_epoch - epoch))} left")
        if self.disable:
            report(f"{record['phase']} epoch {epoch}/{last_epoch}: {', '.join(parts)}", self._shown)
        else:
            self.set_postfix_str(", ".join(parts), False)
