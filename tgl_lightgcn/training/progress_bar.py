"""The progress bar of one phase, on standard error."""

from tqdm import tqdm

from .history import Progress, Record
from .validation import CHOSEN_BY

_FORMAT = "{desc} {bar:24} epoch {n:.1f}/{total} [{elapsed}, {remaining} left{postfix}]"


class ProgressBar(tqdm):
    """Counts epochs, in fractions."""

    def __init__(self, progress: Progress, last_epoch: int, shown: bool) -> None:
        super().__init__(
            desc=progress.phase,
            initial=progress.epoch,
            total=max(last_epoch, progress.epoch),
            bar_format=_FORMAT,
            mininterval=0.5,
            smoothing=0.05,
            disable=not shown,
        )

    def advance(self, share: float) -> None:
        """Count a share of an epoch."""
        self.update(max(0, min(share, self.total - self.n)))

    def show(self, record: Record, last_epoch: int) -> None:
        """Show an epoch's loss and validation score, and where the phase now looks like ending."""
        self.total = last_epoch
        shown = {name: f"{record[name]:.4f}" for name in ("loss", CHOSEN_BY) if name in record}
        self.set_postfix(shown, False)
